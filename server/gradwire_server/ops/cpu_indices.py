"""Range checks on index tensors, for every family's CPU kernels."""

import numpy as np

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.ops.faults import outside


def require_within(name: str, indices: Array, limit: int, stride: int = 1) -> None:
    """Checks every element, or with a stride the first column of a matrix."""
    position = stride * _first_outside(indices.ravel(), stride, limit)
    if position >= 0:
        raise outside(name, indices.shape, position, indices.flat[position], limit)


def require_below(name: str, indices: Array, limit: int) -> None:
    """For indices that may be negative."""
    if indices.size and int(indices.max()) >= limit:
        position = int(np.argmax(indices.ravel() >= limit))
        raise outside(name, indices.shape, position, indices.flat[position], limit)


@jit.kernel((jit.reads(t), jit.SIZE, jit.SIZE) for t in jit.INDEX_TYPES)
def _first_outside(values: Array, stride: int, limit: int) -> int:
    # As unsigned numbers, negative indices are too large as well.
    if stride == 1:
        largest = np.uint64(0)
        for i in range(values.size):
            largest = max(largest, np.uint64(np.int64(values[i])))
        if largest < np.uint64(limit):
            return -1
    for i in range(values.size // stride):
        if not 0 <= values[i * stride] < limit:
            return i
    return -1
