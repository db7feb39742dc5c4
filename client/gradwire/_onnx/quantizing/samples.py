"""The rows that calibrate, train and judge a quantized model, with the float model's outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count, islice

import numpy as np

from gradwire._onnx.tuning.batches import Batch, Batches, shuffled_rows
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Array

USUAL_BATCH_SIZE = 16
_FEWEST_ROWS, _CALIBRATED_ROWS = 8, 256
_HELD_OUT_SHARE, _MOST_HELD_OUT = 8, 256
_MOST_KEPT_BYTES = 1 << 30


def require_enough(label: str, rows: int) -> None:
    if rows < _FEWEST_ROWS:
        raise InvalidArgumentError(
            f"{label} has {rows} row{'s' * (rows != 1)}, too few to find ranges on; give at least "
            f"{_FEWEST_ROWS}, and better some hundreds"
        )


def split(data: Batches, steps: int, seed: int, *, holds_out: bool) -> tuple[Batches, Batches]:
    """As many rows as the run can use, at random, and others that it never sees."""
    held = min(max(2, data.rows // _HELD_OUT_SHARE), _MOST_HELD_OUT) * holds_out
    rows = next(shuffled_rows(data.rows, held + max(_CALIBRATED_ROWS, steps * data.size), seed, 0))
    return data.only(rows[held:]), data.only(rows[:held])


def for_calibration(data: Batches) -> list[Array]:
    """The rows of each batch."""
    return list(_rows_of_batches(data)[: -(-_CALIBRATED_ROWS // data.size)])


def _rows_of_batches(data: Batches) -> Array:
    """The first rows fill the last batch, so that all have one shape."""
    return np.resize(np.arange(data.rows), (len(data), data.size))


@dataclass
class Targets:
    """Runs the float model on a batch, and keeps what it gives while there is room."""

    run: Callable[[dict[str, Array]], dict[str, Array]]
    _kept: dict[bytes, dict[str, Array]] = field(default_factory=dict)
    _kept_bytes: int = 0

    def of(self, rows: Array, arrays: dict[str, Array]) -> dict[str, Array]:
        if (found := self._kept.get(key := rows.tobytes())) is None:
            found = self.run(arrays)
            size = self._kept_bytes + sum(x.nbytes for x in found.values())
            if size <= _MOST_KEPT_BYTES:
                self._kept[key], self._kept_bytes = {k: x.copy() for k, x in found.items()}, size
        return found


@dataclass(frozen=True)
class Steps:
    """So many batches, as one long epoch.

    The same rows always share a batch, since a model's outputs for a row may depend on the others.
    """

    data: Batches
    steps: int

    def __len__(self) -> int:
        return self.steps

    def shuffled(self, seed: int, epoch: int) -> Iterator[Batch]:
        random, rows = np.random.default_rng([seed, epoch]), _rows_of_batches(self.data)
        passes = (random.permutation(rows) for _ in count())
        return map(self.data.batch, islice(chain.from_iterable(passes), self.steps))
