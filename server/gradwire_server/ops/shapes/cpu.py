from functools import lru_cache

import numpy as np
from numba import types

from gradwire._shared.tensors import INT64, Array, Shape
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import reads, writes
from gradwire_server.cpu.scalars import LINE_BYTES, line_length
from gradwire_server.cpu.vectors import SQUARE, run_at, transpose_square
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.strides import copy_axes

# NumPy is as quick on a tensor that fits the L1 cache.
_LEAST_SHARED = 1 << 13
_BLOCK = 64
_WORDS = (types.uint8, *jit.WORD_TYPES)


def copy(space: Workspace, source: Array, target: Array) -> None:
    word = f"u{target.itemsize}"
    source, target = source.view(word), target.view(word)
    if target.size < _LEAST_SHARED and type(target) is np.ndarray:
        np.copyto(target, source)
        return
    axes, planes = _layout(
        source.shape, source.strides, target.shape, target.strides, target.itemsize
    )
    if planes is None:
        space.launch(target.size, jit.STEP, _copy, _first(source), _first(target), axes)
        return
    count, columns, rows = planes
    sources, targets = source.reshape(planes).swapaxes(1, 2), target.reshape(planes)
    blocks = count * -(-columns // _BLOCK) * -(-rows // _BLOCK)
    space.launch(blocks, max(1, jit.STEP * blocks // target.size), _transpose, sources, targets)


@lru_cache(maxsize=1024)
def _layout(
    shape: Shape, steps: Shape, target: Shape, strides: Shape, size: int
) -> tuple[Array, Shape | None]:
    """Two axes or more, and the target's shape if the copy transposes contiguous matrices."""
    axes = copy_axes(shape, steps, target, strides)
    rows, columns, count = (axis[0] for axis in [*axes, [1], [1]][:3])
    plane = rows * columns * size
    swapped = [[rows, columns * size, size], [columns, size, rows * size], [count, plane, plane]]
    is_swap = len(axes) > 1 and axes == swapped[: len(axes)]
    table = np.array([*axes, [1, 0, 0]], INT64)
    table.flags.writeable = False
    return table, (count, columns, rows) if is_swap else None


def _first(array: Array) -> Array:
    return array[(0,) * array.ndim + (None,)]


@jit.shared((reads(t), writes(t), reads(types.int64, 2)) for t in _WORDS)
def _copy(source: Array, target: Array, axes: Array, start: int, stop: int) -> None:
    """Takes the first element of two views, and their axes, with strides in bytes."""
    columns, step, stride, rows = axes[0, 0], axes[0, 1], axes[0, 2], axes[1, 0]
    size = LINE_BYTES // line_length(target)
    while start < stop:
        rest, column = start // columns, start % columns
        row, read, written = rest % rows, 0, 0
        for axis in range(1, len(axes)):
            rest, place = rest // axes[axis, 0], rest % axes[axis, 0]
            read, written = read + place * axes[axis, 1], written + place * axes[axis, 2]
        # Divisions are slow, so the rows of one plane follow each other by addition.
        while row < rows and start < stop:
            count = min(columns - column, stop - start)
            x = run_at(source, read + column * step, count)
            y = run_at(target, written + column * stride, count)
            if stride == size and step == size:
                for i in range(count):
                    y[i] = x[i]
            elif stride == size and step == 0:
                value = x[0]
                for i in range(count):
                    y[i] = value
            else:
                for i in range(count):
                    run_at(y, i * stride, 1)[0] = run_at(x, i * step, 1)[0]
            start, row, column = start + count, row + 1, 0
            read, written = read + axes[1, 1], written + axes[1, 2]


@jit.shared((reads(t, 3), writes(t, 3)) for t in _WORDS)
def _transpose(sources: Array, targets: Array, start: int, stop: int) -> None:
    """In squares of _BLOCK, whose pages stay in the TLB, and in those in squares of SQUARE."""
    _, rows, columns = sources.shape
    down, across = (rows + _BLOCK - 1) // _BLOCK, (columns + _BLOCK - 1) // _BLOCK
    for block in range(start, stop):
        source, target = sources[block // down // across], targets[block // down // across]
        top, left = block % down * _BLOCK, block // down % across * _BLOCK
        for column in range(left, min(left + _BLOCK, columns), SQUARE):
            for row in range(top, min(top + _BLOCK, rows), SQUARE):
                if row + SQUARE <= rows and column + SQUARE <= columns:
                    transpose_square(source[row][column:], columns, target[column][row:], rows)
                    continue
                for j in range(column, min(column + SQUARE, columns)):
                    for i in range(row, min(row + SQUARE, rows)):
                        target[np.uint64(j), np.uint64(i)] = source[np.uint64(i), np.uint64(j)]
