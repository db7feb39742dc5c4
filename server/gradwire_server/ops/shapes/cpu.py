"""A strided copy goes row by row, or in squares if source and target run along different axes."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba.core import cgutils

from gradwire._shared.tensors import INT64, Array, Shape
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, shuffled
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.strides import copy_axes

# NumPy is as quick on a tensor that fits the L1 cache.
_LEAST_SHARED = 1 << 13
# A square is transposed in registers, two of them fill a cache line, and a block's pages stay in
# the TLB.
_SQUARE, _PAIR, _BLOCK = 8, 16, 64


def copy(space: Workspace, source: Array, target: Array) -> None:
    word = f"u{target.itemsize}"
    source, target = source.view(word), target.view(word)
    if target.size < _LEAST_SHARED and type(target) is np.ndarray:
        np.copyto(target, source)
        return
    views = source.shape, source.strides, target.shape, target.strides
    kernel, size, layout = _layout(*views, target.itemsize)
    space.launch(size, max(1, jit.STEP * size // target.size), kernel, source, target, layout)


@lru_cache(maxsize=1024)
def _layout(
    shape: Shape, steps: Shape, target: Shape, strides: Shape, itemsize: int
) -> tuple[Any, int, bytes]:
    """The kernel, its size, and two axes or more, each as its length and both strides."""
    first, *rest = [
        [length, step // itemsize, stride // itemsize]
        for length, step, stride in copy_axes(shape, steps, target, strides)
    ]
    across = [axis for axis in rest if axis[1] == 1 and axis[0] >= _SQUARE]
    size = int(np.prod(target))
    if across and first[0] >= _SQUARE and first[1] not in (0, 1) and first[2] == 1:
        rest.sort(key=lambda axis: axis is not across[0])
        kernel = _transpose()
        for length in first[0], across[0][0]:
            size = size // length * -(-length // _BLOCK)
    else:
        kernel = _copy(first[1] if first[1] in (0, 1) and first[2] == 1 else None)
    axes = [first, *(rest or [[1, 0, 0]])]
    return kernel, size, np.array([len(axes), *np.ravel(axes)], INT64).tobytes()


def _axis(layout: Memory, number: Lanes | int) -> list[Lanes]:
    return [layout[3 * number + entry] for entry in (1, 2, 3)]


def _offsets(layout: Memory, position: Lanes, first_axis: int) -> tuple[Local, Local]:
    """In the source and the target, for a position among the axes from that one on."""
    rest, read, written = map(Local, (position, position.like(0), position.like(0)))
    with count(position.like(first_axis), layout[0]) as axis:
        length, step, stride = _axis(layout, axis)
        place = rest.get() % length
        read.set(read.get() + place * step)
        written.set(written.get() + place * stride)
        rest.set(rest.get() / length)
    return read, written


@generated
def _copy(
    known_step: int | None,
    source: Memory,
    target: Memory,
    layout: Memory,
    start: Lanes,
    stop: Lanes,
) -> None:
    """With a known step of 0 or 1 in the source, the target's rows are contiguous."""
    (columns, step, stride), (rows, row_step, row_stride) = _axis(layout, 0), _axis(layout, 1)
    position = Local(start)
    with repeat(start.code, lambda: position.get() < stop):
        column, row = Local(position.get() % columns), Local(position.get() / columns % rows)
        read, written = _offsets(layout, position.get() / columns, 1)
        # Divisions are slow, so the rows of one plane follow each other by addition.
        with repeat(start.code, lambda: (row.get() < rows) & (position.get() < stop)):
            length = (columns - column.get()).intrinsic("smin", stop - position.get())
            x = source + (read.get() + column.get() * step)
            y = target + (written.get() + column.get() * stride)
            if known_step == 1:
                cgutils.raw_memcpy(start.code, y.raw, x.raw, length.raw, y.dtype.itemsize)
            else:
                whole = length & -_PAIR if known_step == 0 else length.like(0)
                if known_step == 0:
                    value = x[0].spread(_PAIR)
                    with count(length.like(0), whole, _PAIR) as at:
                        (y + at).store(value)
                with count(whole, length) as at:
                    y[at * stride] = x[at * step]
            position.set(position.get() + length)
            column.set(0)
            for variable, more in (row, 1), (read, row_step), (written, row_stride):
                variable.set(variable.get() + more)


@generated
def _transpose(source: Memory, target: Memory, layout: Memory, start: Lanes, stop: Lanes) -> None:
    """Over blocks. The target is contiguous along the first axis, and the source along the next."""
    (rows, step, _), (columns, _, stride) = _axis(layout, 0), _axis(layout, 1)
    down, across = ((length + _BLOCK - 1) / _BLOCK for length in (rows, columns))
    with count(start, stop) as block:
        read, written = (x.get() for x in _offsets(layout, block / down / across, 2))
        top, left = block % down * _BLOCK, block / down % across * _BLOCK
        bottom, right = (
            (top + _BLOCK).intrinsic("smin", rows),
            (left + _BLOCK).intrinsic("smin", columns),
        )
        with (
            count(left, right, _PAIR) as pair,
            count(top, bottom, _SQUARE) as row,
            count(pair, (pair + _PAIR).intrinsic("smin", right), _SQUARE) as column,
        ):
            # The last square overlaps the one before it, which writes the same values.
            i = row.intrinsic("smin", rows - _SQUARE)
            j = column.intrinsic("smin", columns - _SQUARE)
            x, y = source + (read + i * step + j), target + (written + j * stride + i)
            lines = [(x + step * at).load(_SQUARE) for at in range(_SQUARE)]
            for at, line in enumerate(transposed(lines)):
                (y + stride * at).store(line)


def transposed(lines: list[Lanes]) -> list[Lanes]:
    """A square of vectors. Each round swaps one bit of an element's row with that of its column."""
    side, lines = len(lines), list(lines)
    for bit in (1 << n for n in range(side.bit_length() - 1)):
        low = [side + (i ^ bit) if i & bit else i for i in range(side)]
        high = [side + i if i & bit else i ^ bit for i in range(side)]
        for row in (row for row in range(side) if not row & bit):
            a, b = lines[row], lines[row | bit]
            lines[row], lines[row | bit] = shuffled(a, b, low), shuffled(a, b, high)
    return lines
