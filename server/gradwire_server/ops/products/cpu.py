"""BLAS on one thread, in tiles that are cut by size, so that the bits ignore the worker count."""

from typing import Any

from numba import types

from gradwire._shared.tensors import INTEGERS, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import cpu_blas

# Multiplications in a tile. BLAS packs both operands afresh for each, so a tile is cut no further
# than it must be: for cancellation at the most, and to share a small product at the least.
_MOST_WORK, _LEAST_WORK = 1 << 28, 1 << 20
# A longer product returns to Python after each tile, to see a cancellation or a small job.
_MOST_WORK_AT_ONCE = 1 << 29
_TILES = 4
_SHORTEST_SIDE = 32
# NumPy multiplies integers, and a column by a row, in a plain loop.
_PLAIN_COST = 32
_TRIPLE = types.UniTuple(SIZE, 3)


def multiply(
    space: Workspace, a: Array, b: Array, output: Array, flip_a: bool, flip_b: bool
) -> None:
    a, b = (x.swapaxes(1, 2) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    depth = a.shape[2]
    cost = depth * (_PLAIN_COST if depth == 1 or a.dtype in INTEGERS else 1)
    tile, count = _tile(output.shape, cost), 1
    for size, length in zip(output.shape, tile, strict=True):
        count *= -(-size // length)
    addresses = tuple([x.ctypes.data for x in (a, b, output)])
    strides = tuple([(x.strides[0] * (len(x) > 1), *x.strides[1:]) for x in (a, b, output)])
    arguments = cpu_blas.loop_for(a.dtype), addresses, strides, output.shape, depth, tile
    if output.size * cost <= _MOST_WORK_AT_ONCE:
        space.launch(count, 1, _tiles, *arguments)
    else:
        space.parallel(count, lambda number: _tiles(0, number, number + 1, 1, *arguments))


@jit.shared([(SIZE, _TRIPLE, types.UniTuple(_TRIPLE, 3), _TRIPLE, SIZE, _TRIPLE)])
def _tiles(
    loop: int,
    addresses: Any,
    strides: Any,
    shape: Any,
    depth: int,
    tile: Any,
    start: int,
    stop: int,
) -> None:
    (a, b, output), down, across = strides, -(-shape[1] // tile[1]), -(-shape[2] // tile[2])
    for number in range(start, stop):
        batch = number // (down * across) * tile[0]
        row, column = number // across % down * tile[1], number % across * tile[2]
        corners = (
            addresses[0] + batch * a[0] + row * a[1],
            addresses[1] + batch * b[0] + column * b[2],
            addresses[2] + batch * output[0] + row * output[1] + column * output[2],
        )
        rows, columns = min(tile[1], shape[1] - row), min(tile[2], shape[2] - column)
        cpu_blas.run(loop, corners, (min(tile[0], shape[0] - batch), rows, depth, columns), strides)


def _tile(shape: tuple[int, ...], depth: int) -> tuple[int, int, int]:
    batch, rows, columns = shape
    work = min(_MOST_WORK, max(_LEAST_WORK, batch * rows * columns * depth // _TILES))
    shortest = _SHORTEST_SIDE if depth * _SHORTEST_SIDE**2 <= _MOST_WORK else 1
    while rows * columns * depth > work and max(rows, columns) > shortest:
        rows, columns = (-(-rows // 2), columns) if rows >= columns else (rows, -(-columns // 2))
    return max(1, work // (rows * columns * depth)), rows, columns
