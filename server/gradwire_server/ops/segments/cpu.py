from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.loops import in_vectors
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.elementwise.cpu_functions import FUNCTIONS, as_type
from gradwire_server.ops.products.cpu_tile import least
from gradwire_server.ops.segments.kernels import MAX, MIN, PROD
from gradwire_server.ops.sparse_segment.cpu_sort import sort

_COMBINE = {MAX: FUNCTIONS["maximum"], MIN: FUNCTIONS["minimum"], PROD: FUNCTIONS["multiply"]}


def reduce(space: Workspace, rows: Array, segment_ids: Array, output: Array, kind: int) -> None:
    keys, order = (space.scratch((segment_ids.size,), INT64) for _ in range(2))
    sort(space, "segment_ids", segment_ids, len(output), keys, order, drops=True)
    if rows.size and output.size:
        step = max(1, jit.STEP // (4 * rows.shape[1]))
        space.launch(
            len(rows), step, _reduce(kind), rows, keys, order, output, len(rows), *output.shape
        )


@generated
def _reduce(
    kind: int,
    rows: Memory,
    keys: Memory,
    order: Memory,
    output: Memory,
    length: Lanes,
    segments: Lanes,
    width: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    """A slice takes the segments whose first entries lie in it."""
    code, element = width.code, stored_type(rows.dtype)
    wide = stored_type(FLOAT64) if kind == PROD and rows.dtype in FLOATS else element
    with count(start, stop) as first:
        key = keys[first]
        is_first = (first == 0) | (keys[(first - 1).intrinsic("smax", 0)] != key)
        with code.if_then((is_first & (key < segments)).raw):
            end = Local(first + 1)
            with repeat(
                code, lambda: (end.get() < length) & (keys[least(end.get(), length - 1)] == key)
            ):
                end.set(end.get() + 1)
            for column, lanes in in_vectors(first.like(0), width, (16, 4, 1)):
                found = Local(as_type((rows + order[first] * width + column).load(lanes), wide))
                with count(first + 1, end.get()) as entry:
                    row = as_type((rows + order[entry] * width + column).load(lanes), wide)
                    found.set(_COMBINE[kind](row, found.get()))
                (output + key * width + column).store(as_type(found.get(), element))
