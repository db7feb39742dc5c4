import numpy as np
from numba import types

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.cpu.scalars import line_length, prefetch
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import require_within

_PREFETCH_AHEAD = 8
# The CPU follows a longer row by itself.
_MOST_PREFETCHED_LINES = 4


def checked_places(space: Workspace, indices: Array, limit: int) -> Array:
    require_within("indices", indices, limit)
    return indices.ravel()


def gather(space: Workspace, rows: Array, places: Array, output: Array, *layout: int) -> None:
    words = f"u{rows.itemsize}"
    arrays = rows.view(words), places, output.view(words)
    space.launch(len(output), max(1, jit.STEP // rows.shape[1]), _gather, *arrays, *layout)


@jit.shared(
    (reads(word, 2), reads(index), writes(word, 2), *[SIZE] * 3)
    for word in (types.uint8, *jit.WORD_TYPES)
    for index in jit.INDEX_TYPES
)
def _gather(
    rows: Array,
    places: Array,
    output: Array,
    outer: int,
    limit: int,
    count: int,
    start: int,
    stop: int,
) -> None:
    width, lanes = rows.shape[1], line_length(rows)
    lines = min(_MOST_PREFETCHED_LINES, width // lanes)
    for plane in range(start // count, (stop + count - 1) // count):
        source, target = rows[plane * limit :], output[plane * count :]
        chosen = places[plane // outer * count :]
        first, end = max(0, start - plane * count), min(count, stop - plane * count)
        if width == 1:
            for i in range(first, end):
                target[np.uint64(i), 0] = source[np.uint64(chosen[np.uint64(i)]), 0]
            continue
        for i in range(first, end):
            ahead = chosen[min(i + _PREFETCH_AHEAD, end - 1)] * width
            for line in range(lines):
                prefetch(source, ahead + line * lanes)
            row, result = source[chosen[i]], target[i]
            for column in range(width):
                result[column] = row[column]
