from numba import types

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.cpu.scalars import zero_of_sum
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import require_below
from gradwire_server.ops.segments.kernels import MAX, PROD
from gradwire_server.ops.sparse_segment import cpu_groups

# Columns whose running results stay in the L1 cache.
_BAND = 1024
_new_band = on_stack(_BAND)


def reduce(space: Workspace, rows: Array, segment_ids: Array, output: Array, kind: int) -> None:
    require_below("segment_ids", segment_ids, len(output))
    if rows.size and output.size:
        groups = cpu_groups.of_kept(space, segment_ids.ravel())
        step = max(1, jit.STEP * groups.keys.size // (4 * rows.size))
        space.launch(groups.keys.size, step, _reduce, rows, *groups, output, kind)


@jit.shared(
    (reads(t, 2), *[reads(types.int64)] * 3, writes(t, 2), SIZE)
    for t in (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)
)
def _reduce(
    rows: Array,
    keys: Array,
    offsets: Array,
    sources: Array,
    output: Array,
    kind: int,
    start: int,
    stop: int,
) -> None:
    found = _new_band(zero_of_sum(rows))
    # The ids may be in shared memory, and have changed since they were checked.
    last = len(output) - 1
    for group in range(start, stop):
        for column in range(0, rows.shape[1], _BAND):
            width = min(_BAND, rows.shape[1] - column)
            for i in range(width):
                found[i] = rows[sources[offsets[group]], column + i]
            for entry in range(offsets[group] + 1, offsets[group + 1]):
                row = rows[sources[entry]][column:]
                for i in range(width):
                    x, old = row[i], found[i]
                    wins = (x != x) | (x > old if kind == MAX else x < old)
                    found[i] = old * x if kind == PROD else x if wins else old
            target = output[max(0, min(keys[group], last))][column:]
            for i in range(width):
                target[i] = found[i]
