"""Compiles a whole loop over tiny tensors into one kernel, whose carry stays in registers.

For a small ODE, a launch for each step of each turn would take a hundred times the arithmetic.
"""

from collections.abc import Sequence

from llvmlite import ir

from gradwire._shared.declarations.formulas import translate
from gradwire._shared.tensors import FLOATS, DType
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.plan import Plan
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.native import Local, count
from gradwire_server.ops.elementwise.cpu_functions import FUNCTIONS, narrowed, widened
from gradwire_server.runtime.loops.tape import Tape, Unsuited, spelled_out
from gradwire_server.runtime.loops.turns import Arrays, Span
from gradwire_server.runtime.workspace import CallWorkspace

# In simple instructions. A longer body takes seconds to compile.
_MOST_COST = 12_000
# About what one launch costs, in the same unit.
_COST_OF_A_LAUNCH = 150
# Fewer launches, over all turns, take less time than it would ever win back from the compiler.
_LEAST_LAUNCHES = 1 << 12
# So much runs between two looks at the deadline, which is about a millisecond.
_COST_OF_A_ROUND = 1 << 23
# A launch takes its tensors as C arguments.
_MOST_TENSORS = 512


def may_pay(plan: Plan, repeats: int) -> bool:
    """For the body as it was sent. Only shapes decide, so a call's bits never depend on others."""
    program = plan.program
    if not plan.certain or len(program.argument_slots) + len(program.keep) > _MOST_TENSORS:
        return False
    is_small = sum([spec.size for spec in plan.specs.values()]) <= 8 * _MOST_COST
    return is_small and repeats * max(1, _launches(plan)) >= _LEAST_LAUNCHES


def _launches(plan: Plan) -> int:
    return sum([checked is not None and checked.way is Way.KERNEL for checked in plan.steps])


def tape_of(plan: Plan) -> "_Hashed | None":
    """None if the body is too large for it, or has other ops. The answer stays with the plan."""
    if plan.tape is None:
        try:
            most_cost = min(_MOST_COST, _COST_OF_A_LAUNCH * max(1, _launches(plan)))
            plan.tape = _Hashed(spelled_out(plan, most_cost))
        except Unsuited:
            plan.tape = False
    return plan.tape or None


class _Hashed:
    """A tape is slow to hash, and each launch looks its kernel up."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self._hash = tape, hash(tape)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hashed) and self.tape == other.tape


class ScalarTurns:
    def __init__(self, space: CallWorkspace, tape: _Hashed, constants: Arrays) -> None:
        self._space, self._tape, self._constants = space, tape, tuple(constants)

    def run(self, span: Span, carry: Arrays, xs: Arrays, ys: Arrays) -> None:
        together = max(1, _COST_OF_A_ROUND // len(self._tape.tape.entries))
        tensors = tuple(carry), tuple(xs), self._constants, tuple(ys)
        for done in range(0, span.length, together):
            self._space.pause()
            turns = span.rows[done : done + together]
            # With a step of all the turns, no other worker takes a share.
            _loop(self._tape)(0, 0, len(turns), len(turns), *tensors, turns.start, turns.step)


@generated
def _loop(
    hashed: _Hashed,
    carry: Sequence[Memory],
    xs: Sequence[Memory],
    constants: Sequence[Memory],
    ys: Sequence[Memory],
    first_row: Lanes,
    direction: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    entries, results, sizes = hashed.tape
    code, arguments = start.code, [*carry, *xs, *constants]
    state = [
        [Local((memory + at).load(1)) for at in range(size)]
        for memory, size in zip(carry, sizes, strict=False)
    ]

    def number(dtype: DType, value: float) -> Lanes:
        return Lanes(code, ir.VectorType(stored_type(dtype), 1)(None)).like(value)

    with count(start, stop) as turn:
        row = first_row + turn * direction
        # By position on the tape: as it is stored, and as it is computed with.
        stored: dict[int, Lanes] = {}
        values: dict[int, Lanes] = {}
        for at in _needed(hashed.tape):
            dtype, text, names, operands, place, literal = entries[at]
            if place is not None:
                argument, element = place
                if argument < len(carry):
                    stored[at] = state[argument][element].get()
                else:
                    rows = row * sizes[argument] if argument < len(carry) + len(xs) else 0
                    stored[at] = (arguments[argument] + rows + element).load(1)
            elif operands:
                named = {name: values[x] for name, x in zip(names, operands, strict=True)}
                like = number(entries[operands[-1]].dtype, 0).like
                value = translate(text, named, like, lambda f, *x: FUNCTIONS[f](*x))
                stored[at] = narrowed(value, dtype)
            else:
                stored[at] = number(dtype, float(literal) if dtype in FLOATS else int(literal))
            values[at] = widened(stored[at], dtype)
        for memory, elements in zip(ys, results[len(carry) :], strict=True):
            for at, position in enumerate(elements):
                (memory + row * len(elements) + at).store(stored[position])
        for variables, elements in zip(state, results, strict=False):
            for variable, position in zip(variables, elements, strict=True):
                variable.set(stored[position])
    for memory, variables in zip(carry, state, strict=True):
        for at, variable in enumerate(variables):
            (memory + at).store(variable.get())


def _needed(tape: Tape) -> list[int]:
    needed = {position for elements in tape.results for position in elements}
    for at in reversed(range(len(tape.entries))):
        if at in needed:
            needed.update(tape.entries[at].operands)
    return sorted(needed)
