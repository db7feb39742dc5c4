from numba.core import cgutils

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.loops import in_bands
from gradwire_server.cpu.native import count
from gradwire_server.cpu.scalars import LINE_BYTES
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import checked
from gradwire_server.ops.products.cpu_tile import least, prefetch

_PREFETCH_AHEAD = 8
# The CPU follows a longer row by itself.
_MOST_PREFETCHED_LINES = 4


def checked_places(space: Workspace, indices: Array, limit: int) -> Array:
    return checked(space, "indices", indices, limit)


def gather(space: Workspace, rows: Array, places: Array, output: Array, *layout: int) -> None:
    words, width = f"u{rows.itemsize}", rows.shape[1]
    arrays = rows.view(words), places, output.view(words)
    space.launch(len(output), max(1, jit.STEP // width), _gather(), *arrays, width, *layout)


@generated
def _gather(
    rows: Memory,
    places: Memory,
    output: Memory,
    width: Lanes,
    outer: Lanes,
    limit: Lanes,
    length: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    size = rows.dtype.itemsize
    line = LINE_BYTES // size
    for plane, first, end in in_bands(start, stop, length):
        source, target = rows + plane * limit * width, output + plane * length * width
        chosen = places + plane / outer * length
        with width.code.if_else((width == 1).raw) as (of_elements, of_rows):
            with of_elements, count(first, end) as at:
                target[at] = source[chosen[at]]
            with of_rows, count(first, end) as at:
                ahead = source + chosen[least(at + _PREFETCH_AHEAD, end - 1)] * width
                with count(at.like(0), least(width, _MOST_PREFETCHED_LINES * line), line) as column:
                    prefetch(ahead + column)
                row, result = source + chosen[at] * width, target + at * width
                cgutils.raw_memcpy(width.code, result.raw, row.raw, width.raw, size)
