from typing import Any

import numpy as np

from gradwire._shared.tensors import Array, compute_dtype
from gradwire_server.cpu import jit, uncached
from gradwire_server.cpu.jit import reads, writes
from gradwire_server.cpu.scalars import narrow, widen
from gradwire_server.device.interface import Workspace

# Terms that one pass adds to the sum so far. Several streams at once keep the memory bus busy.
_GROUP = 3
# Elements whose partial sums stay in the L2 cache.
_TILE = 1 << 15


def add_n(space: Workspace, inputs: list[Array], attrs: Any) -> tuple[Array]:
    output = space.output(inputs[0].shape, inputs[0].dtype)
    total, (first, *rest) = jit.flat(output), map(jit.flat, inputs)
    groups = [rest[start : start + _GROUP] for start in range(0, max(1, len(rest)), _GROUP)]

    def run(start: int, stop: int) -> None:
        running = first[start:stop]
        # Two buffers take turns, because LLVM does not vectorise a loop that writes its input.
        spare = np.empty((min(2, len(groups) - 1), stop - start), compute_dtype(output.dtype))
        for turn, group in enumerate(groups):
            last = turn == len(groups) - 1
            result = total[start:stop] if last else spare[turn % 2]
            a, b, c = (term[start:stop] for term in group + [first] * (_GROUP - len(group)))
            _add(running, a, b, c, len(group), result, last and uncached.should_stream(output))
            running = result

    jit.in_slices(space, total.size, run, jit.SLICE if len(groups) == 1 else _TILE)
    return (output,)


@jit.kernel(
    (reads(running), reads(t), reads(t), reads(t), jit.SIZE, writes(result), jit.FLAG)
    for t in (*jit.FLOAT_TYPES, *jit.INDEX_TYPES)
    for running in (t, jit.compute_type(t))
    for result in (t, jit.compute_type(t))
)
def _add(
    running: Array, a: Array, b: Array, c: Array, count: int, result: Array, streams: bool
) -> None:
    """Adds the first `count` of a, b and c."""
    tile = uncached.new_tile(result)
    for at in range(0, result.size, tile.size):
        target = result[at : at + tile.size]
        r, x, y, z, sums = running[at:], a[at:], b[at:], c[at:], tile if streams else target
        for i in range(target.size):
            total = widen(r[i])
            total = total + widen(x[i]) if count > 0 else total
            total = total + widen(y[i]) if count > 1 else total
            sums[i] = narrow(total + widen(z[i]) if count > 2 else total, sums)
        if streams:
            uncached.stream(tile, target)


KERNELS = {"AddN": add_n}
