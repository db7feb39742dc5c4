"""Reads the arguments of `torch.nn.EmbeddingBag` into entries for the sparse segment ops."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gradwire._adapters.pytorch.tensors import to_numpy
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT32, INT64, Array


class Bags(NamedTuple):
    """Its arrays are copies, since the caller may refill its own before backward."""

    ids: Array
    # The bag of each id.
    segments: Array
    number: int
    # Which of the input's ids these are, if any was padding.
    kept: Array | None

    def chosen(self, weights: torch.Tensor) -> Array:
        flat = to_numpy(weights).reshape(-1)
        return flat.copy() if self.kept is None else flat[self.kept]


def read_bags(
    input: Any, offsets: Any, rows: int | None, padding_idx: int | None, include_last_offset: bool
) -> Bags:
    """With None for `rows`, the ids are keys, and a uint64 counts by its bits."""
    ids = _integers("input", input)
    if ids.ndim == 2:
        require(offsets is None, "EmbeddingBag: offsets", offsets, "None, since input has rank 2")
        lengths = np.full(len(ids), ids.shape[1])
    else:
        require(ids.ndim == 1, "EmbeddingBag: the shape of input", list(ids.shape), "rank 1 or 2")
        lengths = _lengths(_integers("offsets", offsets), ids.size, include_last_offset)
    ids = ids.reshape(-1)
    if rows is not None and ids.size and not (ids.min() >= 0 and ids.max() < rows):
        wrong = ids[(ids < 0) | (ids >= rows)][0]
        raise InvalidArgumentError(
            f"EmbeddingBag: input holds {wrong}, expected ids in [0, {rows})"
        )
    segments = np.repeat(np.arange(len(lengths), dtype=_narrowest(len(lengths))), lengths)
    ids = ids.astype(INT64 if rows is None else _narrowest(rows))
    if padding_idx is None:
        return Bags(ids, segments, len(lengths), None)
    kept = ids != padding_idx
    return Bags(ids[kept], segments[kept], len(lengths), kept)


def _narrowest(limit: int) -> Any:
    return INT32 if limit <= np.iinfo(INT32).max else INT64


def _integers(name: str, tensor: Any) -> Array:
    label = f"EmbeddingBag: {name}"
    require(torch.is_tensor(tensor) and not tensor.is_nested, label, tensor, "a plain tensor")
    array = to_numpy(tensor)
    require(array.dtype.kind in "iu", label, tensor.dtype, "integers")
    return array


def _lengths(offsets: Array, total: int, include_last_offset: bool) -> Array:
    label = "EmbeddingBag: offsets"
    require(offsets.ndim == 1, "EmbeddingBag: the shape of offsets", list(offsets.shape), "rank 1")
    bounds = (
        offsets.astype(INT64) if include_last_offset else np.append(offsets.astype(INT64), total)
    )
    if not (bounds.size and bounds[0] == 0 and bounds[-1] == total):
        end = " and end at it" if include_last_offset else ""
        require(False, label, offsets, f"them to start at 0, stay within input's {total} ids{end}")
    lengths = np.diff(bounds)
    require(
        (lengths >= 0).all(), label, offsets, f"them never to fall, nor pass input's {total} ids"
    )
    return lengths
