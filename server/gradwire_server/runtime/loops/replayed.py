"""Replays a body's bound launches for many turns at a time, with no Python between them.

The turns' tables are copies of one, and differ only in their addresses: each has its own rows of
xs and ys, and two buffers take turns to hold the carry.
"""

from functools import partial

import numpy as np

from gradwire._shared.errors import GradwireError
from gradwire._shared.tensors import BYTE, INT64, Array
from gradwire_server.compiler.checks import as_array
from gradwire_server.compiler.plan import Plan
from gradwire_server.cpu.generated import address_of
from gradwire_server.cpu.sharing import Launch
from gradwire_server.device.compiling import compiling_here
from gradwire_server.runtime.binding import Binder
from gradwire_server.runtime.linking import Bound
from gradwire_server.runtime.loops.turns import Arrays, PlannedTurns, Setting, Span
from gradwire_server.runtime.replay import run_launches

# The tables of so many words stay in the cache beside the tensors.
_MOST_WORDS = 1 << 14
_FIRST_WORD = Launch._fields.index("first_word")


def bound_whole(setting: Setting, plan: Plan, constants: int) -> Bound | None:
    """None unless every step is bound. The answer stays with the plan."""
    if plan.bound_for_turns is None and plan.certain:
        space, slots = setting.space, plan.program.argument_slots
        binder = Binder(plan, setting.kernels, space.workers, slots[len(slots) - constants :])
        whole = (bound := binder.bind(space.pause)).stretches.get(0)
        is_whole = whole is not None and len(whole.steps) == len(plan.steps) and whole.launches
        plan.bound_for_turns = bound if is_whole else False
    return plan.bound_for_turns or None


class ReplayedTurns:
    def __init__(
        self, setting: Setting, plan: Plan, bound: Bound, constants: Arrays, carry: Arrays
    ) -> None:
        space = self._space = setting.space
        self._bound = bound
        self._explainer = PlannedTurns(setting, plan, constants, 1)
        self._other_carry = [space.scratch(x.shape, x.dtype) for x in carry]
        program, stretch = plan.program, bound.stretches[0]
        numbers = {slot: number for number, slot in stretch.taken + stretch.made}
        changing = len(program.argument_slots) - len(constants)
        # The buffer of each, or None for an argument of which only the shape is used.
        self._arguments = [numbers.get(slot) for slot in program.argument_slots[:changing]]
        self._results = [numbers[bound.origins.get(slot, slot)] for slot in program.keep]

        self._held = [space.scratch((bound.arena_bytes + 64,), BYTE)]
        self._bases = bound.offsets + (address_of(self._held[0]) + 63) // 64 * 64
        fixed = dict(zip(program.argument_slots[changing:], constants, strict=True))
        fixed |= {slot: space.upload(as_array(plan.specs[slot])) for slot in plan.constants}
        for number, slot in stretch.made:
            if number not in self._results:
                fixed[slot] = space.scratch(plan.specs[slot].dims, plan.specs[slot].dtype)
        for slot in fixed.keys() & numbers.keys():
            self._bases[numbers[slot]] = address_of(fixed[slot])
        self._held += fixed.values()
        positions, buffers, offsets = bound.relocations
        words = bound.words.copy()
        words[positions] = self._bases[buffers] + offsets
        self._replay(bound.launches, words, bound.commit)

    def run(self, span: Span, carry: Arrays, xs: Arrays, ys: Arrays) -> None:
        bound = self._bound
        width, height = len(bound.words), bound.commit.start
        # An even number, so that every round finds the carry in the same buffer.
        together = min(span.length + 1, max(2, _MOST_WORDS // width)) // 2 * 2
        turns = np.arange(together)[:, None]
        launches = np.tile(bound.launches[:height], (together, 1, 1))
        launches[:, :, _FIRST_WORD] += turns * width

        bases, strides = np.tile(self._bases, (2, 1)), np.zeros_like(self._bases)
        count, start = len(carry), span.rows.start
        for at, pair in enumerate(zip(carry, self._other_carry, strict=True)):
            addresses = list(map(address_of, pair))
            bases[:, self._results[at]] = addresses[::-1]
            if self._arguments[at] is not None:
                bases[:, self._arguments[at]] = addresses
        numbers = self._arguments[count:] + self._results[count:]
        for number, rows in zip(numbers, [*xs, *ys], strict=True):
            if number is not None:
                row_bytes = rows.nbytes // len(rows)
                bases[:, number] = address_of(rows) + start * row_bytes
                strides[number] = span.rows.step * row_bytes
        positions, buffers, offsets = bound.relocations
        words, advance = np.tile(bound.words, (together, 1)), np.zeros(width, INT64)
        words[:, positions] = bases[turns % 2, buffers] + offsets + turns * strides[buffers]
        advance[positions] = together * strides[buffers]

        for done in range(0, span.length, together):
            stop = min(together, span.length - done) * height
            if (failed := self._replay(launches, words, range(stop))) is not None:
                self._explain(span, done + failed // height, carry, xs)
            words += advance
        if span.length % 2:
            self._explainer.carry_on(carry, self._other_carry)

    def _replay(self, launches: Array, words: Array, rows: range) -> int | None:
        tables = launches, words, np.zeros(rows.stop, INT64)
        return run_launches(self._space, tables, rows, self._bound.most_workers)

    def _explain(self, span: Span, done: int, carry: Arrays, xs: Arrays) -> None:
        """A launch can only say that it failed. The turn's carry is still there to run it again."""
        row, carry = span.rows[done], self._other_carry if done % 2 else carry
        self._space.lift_limits()
        compiling_here(
            partial(self._explainer.turn, span.first + row, carry, [x[row, ...] for x in xs])
        )
        raise GradwireError("Scan: its inputs changed while it ran")
