import numpy as np

from gradwire._tensors import Array, compute_dtype
from gradwire_server.backends import jit
from gradwire_server.backends.base import Workspace
from gradwire_server.backends.jit import reads, writes
from gradwire_server.backends.scalars import narrow, widen

# Elements whose partial sums stay in the L2 cache.
_TILE = 1 << 15


def add_n(space: Workspace, inputs: list[Array], attrs: None) -> tuple[Array]:
    output = space.output(inputs[0].shape, inputs[0].dtype)
    total = jit.flat(output)
    terms = [jit.flat(term) for term in inputs]
    partial_dtype = compute_dtype(output.dtype)

    def run(start: int, stop: int) -> None:
        running = terms[0][start:stop]
        if len(terms) == 1:
            total[start:stop] = running
            return
        # Two buffers take turns, because LLVM does not vectorise a loop that writes its input.
        partial = np.empty((2, stop - start if len(terms) > 2 else 0), partial_dtype)
        for turn, term in enumerate(terms[1:-1]):
            _add(running, term[start:stop], partial[turn % 2])
            running = partial[turn % 2]
        _add(running, terms[-1][start:stop], total[start:stop])

    jit.in_slices(space, total.size, run, jit.SLICE if len(terms) <= 2 else _TILE)
    return (output,)


@jit.kernel(
    (reads(left), reads(t), writes(result))
    for t in (*jit.FLOAT_TYPES, *jit.INDEX_TYPES)
    for left in (t, jit.compute_type(t))
    for result in (t, jit.compute_type(t))
)
def _add(left: Array, right: Array, result: Array) -> None:
    for i in range(result.size):
        result[i] = narrow(widen(left[i]) + widen(right[i]), result)
