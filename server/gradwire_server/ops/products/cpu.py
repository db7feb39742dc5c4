"""BLAS on one thread, in tiles that are cut by size, so that the bits ignore the worker count."""

import numpy as np
from threadpoolctl import threadpool_limits

from gradwire._base.tensors import INTEGERS, Array
from gradwire_server.backends.base import Workspace

threadpool_limits(1, "blas")

# Multiplications in a tile. BLAS packs both operands afresh for each, so a tile is cut no further
# than it must be: for cancellation at the most, and to share a small product at the least.
_MOST_WORK, _LEAST_WORK = 1 << 28, 1 << 21
_TILES = 4
_SHORTEST_SIDE = 32
# NumPy multiplies integers in a plain loop.
_INTEGER_COST = 32


def multiply(
    space: Workspace, a: Array, b: Array, output: Array, flip_a: bool, flip_b: bool
) -> None:
    a, b = (x.swapaxes(1, 2) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    tile = _tile(output.shape, a.shape[2] * (_INTEGER_COST if a.dtype in INTEGERS else 1))
    counts = [-(-size // length) for size, length in zip(output.shape, tile, strict=True)]

    def run(number: int) -> None:
        places = (
            number // (counts[1] * counts[2]),
            number // counts[2] % counts[1],
            number % counts[2],
        )
        batch, rows, columns = (
            slice(i * n, (i + 1) * n) for i, n in zip(places, tile, strict=True)
        )
        left, right = (x[batch] if len(x) > 1 else x for x in (a, b))
        with np.errstate(all="ignore"):
            np.matmul(left[:, rows], right[:, :, columns], out=output[batch, rows, columns])

    space.parallel(counts[0] * counts[1] * counts[2], run)


def _tile(shape: tuple[int, ...], depth: int) -> tuple[int, int, int]:
    batch, rows, columns = shape
    work = min(_MOST_WORK, max(_LEAST_WORK, batch * rows * columns * depth // _TILES))
    shortest = _SHORTEST_SIDE if depth * _SHORTEST_SIDE**2 <= _MOST_WORK else 1
    while rows * columns * depth > work and max(rows, columns) > shortest:
        rows, columns = (-(-rows // 2), columns) if rows >= columns else (rows, -(-columns // 2))
    return max(1, work // (rows * columns * depth)), rows, columns
