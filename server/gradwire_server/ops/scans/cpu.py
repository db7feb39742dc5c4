import math
from typing import Any

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, reads, writes
from gradwire_server.cpu.scalars import like, zero_of_sum
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.scans.kernels import LOG_SUM_EXP, PRODUCT, SUM

# Columns that move along the axis together.
_BAND = 256
_new_band = on_stack(_BAND)


def scan(space: Workspace, factors: Array, terms: Array, output: Array, *options: int) -> None:
    outer, count, inner = output.shape
    blocks, step = outer * -(-inner // _BAND), max(1, jit.STEP // (4 * count * min(inner, _BAND)))
    space.launch(blocks, step, _scan, factors, terms, output, *options)


@jit.inlined_exactly
def _advanced(kind: int, state: Any, factor: Any, term: Any) -> Any:
    if kind == SUM:
        return state + term
    if kind == PRODUCT:
        return state * term
    if kind == LOG_SUM_EXP:
        # Two equal infinities have no difference.
        gap = 0.0 if state == term else abs(state - term)
        return like(max(state, term) + math.log1p(math.exp(-gap)), state)
    return (state if state == 0 else state * factor) + term


@jit.shared(
    (reads(t, 3), reads(t, 3), writes(t, 3), SIZE, FLAG, FLAG)
    for t in (*jit.WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)
)
def _scan(
    factors: Array,
    terms: Array,
    output: Array,
    kind: int,
    exclusive: bool,
    reverse: bool,
    start: int,
    stop: int,
) -> None:
    zero, (_, count, inner) = zero_of_sum(terms), output.shape
    states, bands = _new_band(zero), (inner + _BAND - 1) // _BAND
    empty = like(-math.inf, zero) if kind == LOG_SUM_EXP else like(kind == PRODUCT, zero)
    for block in range(start, stop):
        outer, column = block // bands, block % bands * _BAND
        a, b, out, width = factors[outer], terms[outer], output[outer], min(_BAND, inner - column)
        if inner == 1:
            state = empty
            for turn in range(count):
                at = count - 1 - turn if reverse else turn
                before, state = state, _advanced(kind, state, a[at, 0], b[at, 0])
                out[at, 0] = before if exclusive else state
            continue
        for i in range(width):
            states[i] = empty
        for turn in range(count):
            at = count - 1 - turn if reverse else turn
            by, added, target = a[at][column:], b[at][column:], out[at][column:]
            for i in range(width):
                before, states[i] = states[i], _advanced(kind, states[i], by[i], added[i])
                target[i] = before if exclusive else states[i]
