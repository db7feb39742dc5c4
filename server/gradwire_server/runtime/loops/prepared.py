"""Works out how a loop runs, once for its shapes."""

from functools import cached_property
from typing import Any

from gradwire._shared.declarations.loops import body_arguments, length_of
from gradwire._shared.declarations.op import Use
from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.bodies import source_uses, with_recomputed
from gradwire_server.compiler.plan import Plan
from gradwire_server.runtime.loops.turns import Arrays, PlannedTurns, Setting, Turns


class PreparedLoop:
    """It stays with the plan that the loop is in, and holds nothing of a call."""

    def __init__(self, use: Use, outer: Plan, outer_repeats: int) -> None:
        self.use, self.length = use, length_of(use) or 0
        self._compiler, self._is_as_sent = outer.compiler, outer.is_as_sent
        self._repeats = outer_repeats * self.length
        self._whole = with_recomputed(use)
        self._plans: dict[tuple[int, bool], Plan] = {}
        self.sources = [PreparedLoop(source, outer, outer_repeats) for source in source_uses(use)]

    @cached_property
    def ys(self) -> list[Spec]:
        """One row of each. Values decide any dimension that is None."""
        results = self.use.body.infer(body_arguments(self._whole))[len(self.use.init) :]
        return [Spec(y.dtype, y.shape[self.use.in_slices :]) for y in results]

    @cached_property
    def outline(self) -> Plan:
        plan: Plan = self.use.body.outline(body_arguments(self._whole)).plan
        return plan

    def planned(self, setting: Setting, constants: Arrays, rows: int = 1) -> PlannedTurns:
        """For turns that take so many rows at once."""
        return PlannedTurns(setting, self._plan(rows), constants, self._repeats // rows)

    def quickest(self, setting: Setting, carry: Arrays, constants: Arrays) -> Turns:
        if setting.space.backend.on_host and not self._is_as_sent:
            # Not at the top, since they need LLVM, which a GPU's server may lack.
            from gradwire_server.runtime.loops import replayed, scalars

            if self._tape is not None:
                return scalars.ScalarTurns(setting.space, self._tape, constants)
            if (bound := replayed.bound_whole(setting, self._plan(), len(constants))) is not None:
                return replayed.ReplayedTurns(setting, self._plan(), bound, constants, carry)
        return self.planned(setting, constants)

    @cached_property
    def _tape(self) -> Any:
        from gradwire_server.runtime.loops import scalars

        may_pay = scalars.may_pay(self.outline, self._repeats)
        return scalars.tape_of(self._plan(may_fuse=False)) if may_pay else None

    def _plan(self, rows: int = 1, may_fuse: bool = True) -> Plan:
        if (plan := self._plans.get((rows, may_fuse))) is None:
            arguments, repeats = body_arguments(self._whole, rows), may_fuse * self._repeats // rows
            plan = self._compiler.plan_body(self.use.body, arguments, self._is_as_sent, repeats)
            # A slice's size follows the free memory, so only the compiler's cache holds those.
            if rows == 1:
                self._plans[rows, may_fuse] = plan
        return plan
