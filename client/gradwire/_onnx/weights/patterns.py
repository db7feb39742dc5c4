"""Patterns in a tensor's values that no initialisation or training would leave by chance.

A large weight may be mapped from its file, so each test stops at the first block that decides it.
"""

from collections.abc import Iterator

import numpy as np

from gradwire._shared import mapped
from gradwire._shared.tensors import Array

# Swin's masks hold this, and most others far less.
_LARGEST_MASKING_VALUE = -100
# A first look at so many values spares most tensors a pass over all.
_SAMPLE = 64
_BLOCK = 1 << 16
_TILE = 256
# In a large table, the row for padding is among the special tokens at either end.
_LARGEST_SEARCHED_TABLE = 1 << 22
_SPECIAL_ROWS = 1024


def _blocks(array: Array) -> Iterator[Array]:
    flat, start, length = array.reshape(-1), 0, _SAMPLE
    try:
        while start < len(flat):
            yield flat[start : start + length]
            start, length = start + length, min(2 * length, _BLOCK)
    finally:
        mapped.release(array)


def is_uniform(array: Array) -> bool:
    """As a fresh bias or a fresh norm's weight is."""
    return all((part == array.flat[0]).all() for part in _blocks(array))


def is_varied(array: Array) -> bool:
    """Whether it is too irregular to equal another tensor by chance."""
    return not is_uniform(array) and not is_binary(array)


def is_binary(array: Array) -> bool:
    return all(((part == 0) | (part == 1)).all() for part in _blocks(array))


def are_equal(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.ndim != 2:
        return all(map(np.array_equal, _blocks(a), _blocks(b)))
    # Square tiles suit a matrix that is transposed, too.
    rows, columns = ([slice(at, at + _TILE) for at in range(0, n, _TILE)] for n in a.shape)
    return all(np.array_equal(a[i, j], b[i, j]) for i in rows for j in columns)


def is_additive_mask(array: Array) -> bool:
    hiding = next((x[x != 0][0] for x in _blocks(array) if x.any()), 0)
    is_hiding = float(hiding) <= _LARGEST_MASKING_VALUE
    return is_hiding and all(((part == 0) | (part == hiding)).all() for part in _blocks(array))


def is_mixing_mask(array: Array, *, is_left: bool) -> bool:
    """Zeros and ones that say which positions see which. A layer may start as the identity."""
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or not is_binary(array):
        return False
    if is_uniform(array) or (array == np.eye(array.shape[-1])).all():
        return False
    triangle = np.tri(array.shape[-1])
    return bool(is_left or (array == triangle).all() or (array == triangle.T).all())


def is_sinusoidal(array: Array) -> bool:
    """Whether each column is a wave along the rows, as in a fixed encoding of positions."""
    rows = array.squeeze()
    if rows.ndim != 2 or len(rows) < 5:
        return False
    rows = rows[:_SAMPLE].astype(np.float64)
    if not 0.9 < np.abs(rows).max() <= 1 or not is_varied(rows):
        return False
    # In a wave, the sum of a value's two neighbours is a fixed multiple of it.
    middle, neighbours = rows[1:-1], rows[:-2] + rows[2:]
    multiple = (middle * neighbours).sum(0) / np.maximum((middle * middle).sum(0), 1e-30)
    return bool(np.abs(neighbours - multiple * middle).max() < 1e-2)


def only_zero_row(table: Array) -> int | None:
    """PyTorch starts the row of `padding_idx` so, and never changes it."""
    if table.ndim != 2 or min(table.shape) < 2:
        return None
    searched = np.arange(len(table))
    if table.size > _LARGEST_SEARCHED_TABLE:
        searched = np.union1d(searched[:_SPECIAL_ROWS], searched[-_SPECIAL_ROWS:])
    rows = [int(row) for row in searched[table[searched, 0] == 0] if not table[row].any()]
    return rows[0] if len(rows) == 1 and is_varied(table) else None
