"""Patterns in a tensor's values that no initialisation or training would leave by chance."""

import numpy as np

from gradwire._base.tensors import Array

# Swin's masks hold this, and most others far less.
_LARGEST_MASKING_VALUE = -100
# A first look at so many values spares most tensors a pass over all.
_SAMPLE = 64


def is_uniform(array: Array) -> bool:
    """As a fresh bias or a fresh norm's weight is."""
    flat = array.reshape(-1)
    return all((part == flat[:1]).all() for part in (flat[:_SAMPLE], flat))


def is_varied(array: Array) -> bool:
    """Whether it is too irregular to equal another tensor by chance."""
    return not is_uniform(array) and not is_binary(array)


def is_binary(array: Array) -> bool:
    flat = array.reshape(-1)
    return all(((part == 0) | (part == 1)).all() for part in (flat[:_SAMPLE], flat))


def are_equal(a: Array, b: Array) -> bool:
    is_alike = a.shape == b.shape and a.dtype == b.dtype
    return is_alike and np.array_equal(a.flat[:_SAMPLE], b.flat[:_SAMPLE]) and np.array_equal(a, b)


def is_additive_mask(array: Array) -> bool:
    hiding = array[array != 0].astype(np.float64)
    return bool(hiding.size and (hiding <= _LARGEST_MASKING_VALUE).all() and is_uniform(hiding))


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
    rows = [int(row) for row in np.flatnonzero(table[:, 0] == 0) if not table[row].any()]
    return rows[0] if len(rows) == 1 and is_varied(table) else None
