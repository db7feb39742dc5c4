import math
from typing import Any

import numpy as np
from numba import types

from gradwire._base.tensors import Array
from gradwire_server.backends.base import Workspace
from gradwire_server.ops.strides import collapsed
from gradwire_server.toolkit import jit
from gradwire_server.toolkit.jit import SIZE, reads, writes

_SLICE = jit.SLICE // 2
# NumPy is as quick on a tensor that fits the L1 cache.
_LEAST_TILED = 1 << 13
_TILE = 16


def copy(space: Workspace, source: Array, target: Array) -> None:
    # As words, since NumPy copies bfloat16 with the GIL held.
    word = f"u{target.itemsize}"
    source, target = source.view(word), target.view(word)
    if target.size < _LEAST_TILED:
        np.copyto(target, source)
        return
    source = np.broadcast_to(source, target.shape)
    axes = collapsed(target.shape, [source.strides, target.strides])
    shape = [axis[0] for axis in reversed(axes)]
    source, target = source.reshape(shape), target.reshape(shape)
    if (
        len(shape) in (2, 3)
        and target.flags.c_contiguous
        and source.swapaxes(-1, -2).flags.c_contiguous
    ):
        _swap_last_axes(space, source.swapaxes(-1, -2), target)
        return
    # A slice is a run along one axis, with all the axes after it.
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _SLICE)
    step = _SLICE // math.prod(shape[axis + 1 :])
    cuts = (*shape[:axis], -(-shape[axis] // step))

    def run(number: int) -> None:
        *before, cut = np.unravel_index(number, cuts)
        index: Any = (*before, slice(cut * step, (cut + 1) * step))
        np.copyto(target[index], source[index])

    space.parallel(math.prod(cuts), run)


def _swap_last_axes(space: Workspace, source: Array, target: Array) -> None:
    sources, targets = (x.reshape(-1, *x.shape[-2:]) for x in (source, target))
    _, rows, columns = sources.shape
    strips = len(sources) * -(-columns // _TILE)
    step = max(1, _SLICE // (rows * min(_TILE, columns)))
    jit.in_slices(
        space, strips, lambda start, stop: _transpose(sources, targets, start, stop), step
    )


@jit.kernel((reads(t, 3), writes(t, 3), SIZE, SIZE) for t in (types.uint8, *jit.WORD_TYPES))
def _transpose(sources: Array, targets: Array, start: int, stop: int) -> None:
    """A strip is _TILE rows of one target, written in squares so that each line is read once."""
    _, rows, columns = sources.shape
    strips = (columns + _TILE - 1) // _TILE
    for strip in range(start, stop):
        source, target, first = (
            sources[strip // strips],
            targets[strip // strips],
            strip % strips * _TILE,
        )
        for top in range(0, rows, _TILE):
            for column in range(first, min(first + _TILE, columns)):
                for row in range(top, min(top + _TILE, rows)):
                    target[np.uint64(column), np.uint64(row)] = source[
                        np.uint64(row), np.uint64(column)
                    ]
