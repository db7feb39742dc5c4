"""Cuts a file's rows into batches, in order or shuffled."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gradwire._onnx.tuning.data_files import Column
from gradwire._shared.tensors import Array

# Past this, the order is computed as it is needed, since a list takes 8 bytes a row.
_MOST_LISTED_ROWS = 1 << 20
_ROUNDS = 8
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Batch(NamedTuple):
    arrays: dict[str, Array]
    # How many times each of its rows stands in it.
    repeats: int = 1
    # Those of the arrays that are on the server already.
    sent: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Batches:
    columns: Mapping[str, Column]
    # The inputs that are the same in every batch.
    shared: Mapping[str, Array]
    rows: int
    size: int
    # Gives an array the dtype and rank of the input that it is for.
    convert: Callable[[str, Array], Array]
    # Whether the model takes no batch of another size.
    is_fixed: bool = False
    # The file's number for each row, if these are only some of its rows.
    chosen: Array | None = None
    # Gives more arrays for a batch, from the numbers of its rows and its own arrays.
    more: Callable[[Array, dict[str, Array]], Mapping[str, Array]] = lambda rows, arrays: {}

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def shuffled(self, seed: int, epoch: int) -> Iterator[Batch]:
        """If the size is fixed, the epoch's first rows come again to fill its last batch."""
        for rows in shuffled_rows(self.rows, self.size, seed, epoch, fill=self.is_fixed):
            yield self.batch(rows)

    def in_order(self) -> Iterator[Batch]:
        """If the size is fixed, each row that is left over fills a batch, so means stay exact."""
        for start in range(0, self.rows, self.size):
            rows = np.arange(start, min(start + self.size, self.rows))
            if self.is_fixed and len(rows) < self.size:
                yield from (self.batch(np.full(self.size, row), self.size) for row in rows)
            else:
                yield self.batch(rows)

    def only(self, rows: Array) -> "Batches":
        size = self.size if self.is_fixed else min(self.size, max(1, len(rows)))
        return replace(self, rows=len(rows), size=size, chosen=rows)

    def batch(self, rows: Array, repeats: int = 1) -> Batch:
        rows = rows if self.chosen is None else self.chosen[rows]
        taken = {name: self.convert(name, x.take(rows)) for name, x in self.columns.items()}
        arrays = {**self.shared, **taken}
        return Batch({**arrays, **self.more(rows, arrays)}, repeats)


def shuffled_rows(
    rows: int, size: int, seed: int, epoch: int, *, fill: bool = False
) -> Iterator[Array]:
    """The numbers of each batch's rows."""
    random = np.random.default_rng([seed, epoch])
    order = random.permutation(rows).take if rows <= _MOST_LISTED_ROWS else _cipher(rows, random)
    for start in range(0, rows, size):
        yield order(np.arange(start, start + size if fill else min(start + size, rows)) % rows)


def _cipher(rows: int, random: np.random.Generator) -> Callable[[Array], Array]:
    """A Feistel network permutes a power of four. What lands past `rows` goes through again."""
    keys = random.integers(2**64, size=_ROUNDS, dtype=np.uint64)
    bits = -(-(rows - 1).bit_length() // 2)
    half, rest, mask = np.uint64(bits), np.uint64(64 - bits), np.uint64(2**bits - 1)

    def permuted(places: Array) -> Array:
        found, is_pending = places.astype(np.uint64), np.ones(len(places), bool)
        while is_pending.any():
            left, right = found[is_pending] >> half, found[is_pending] & mask
            for key in keys:
                mixed = (right + key) * _ODD
                left, right = right, left ^ ((mixed ^ (mixed >> np.uint64(32))) * _ODD >> rest)
            found[is_pending] = left << half | right
            is_pending = found >= rows
        return found.astype(np.int64)

    return permuted
