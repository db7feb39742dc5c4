"""Replays the steps that keep their shapes, in a program whose other steps change theirs.

A batch of bags has a new number of ids at every call, and so a new plan. But only the lookup and
the table's update see that number, so the plans can share the launches of all the other steps.
"""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Program
from gradwire_server.runtime.binding import Binder
from gradwire_server.runtime.linking import Bound
from gradwire_server.runtime.replay import Replay

# Each interpreted step splits the replay, which costs about as much as a step.
_LEAST_STEADY_FOR_EACH_OTHER = 3


@dataclass
class SteadySteps:
    """It serves each plan that has these specs, but for the varying slots."""

    specs: dict[int, Spec]
    idle: set[int]
    varying: set[int]
    bound: Bound | None = None


@dataclass
class _History:
    last_specs: dict[int, Spec]
    steady: SteadySteps | None = None


# No value refers to its program. Workers share it, and a race costs only a binding.
_histories: WeakKeyDictionary[Program, _History] = WeakKeyDictionary()


def steady_steps(plan: Plan) -> SteadySteps | None:
    """For a plan's first call. None unless most of its steps were the same in an earlier plan."""
    if (history := _histories.get(plan.program)) is None:
        _histories[plan.program] = _History(plan.specs)
        return None
    last, history.last_specs, steady = history.last_specs, plan.specs, history.steady
    if steady and plan.idle == steady.idle and _changed(plan, steady.specs) <= steady.varying:
        return steady
    changed = _changed(plan, last)
    # Inputs that take turns to change should not be bound again at each turn.
    for varying in [changed | steady.varying, changed] if steady else [changed]:
        others = len(_unsteady(plan, varying))
        if len(plan.steps) - len(plan.idle) - others >= _LEAST_STEADY_FOR_EACH_OTHER * others > 0:
            history.steady = SteadySteps(plan.specs, plan.idle, varying)
            return history.steady
    return None


def _changed(plan: Plan, specs: dict[int, Spec]) -> set[int]:
    differing = {slot for slot, spec in plan.specs.items() if specs.get(slot) != spec}
    return differing.union(specs.keys() - plan.specs.keys())


def _unsteady(plan: Plan, varying: set[int]) -> set[int]:
    return {
        at
        for at, step in enumerate(plan.program.steps)
        if not (varying.isdisjoint(step.input_slots) and varying.isdisjoint(step.outputs))
    } - plan.idle


class SteadyReplay(Replay):
    def __init__(self, steady: SteadySteps, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._steady = steady

    def _begin(self) -> None:
        plan, steady, space = self._plan, self._steady, self._space
        if steady.bound is None:
            if self._binder is None:
                # The binder leaves a step with no check to the interpreter.
                others = _unsteady(plan, steady.varying)
                steps = [None if at in others else x for at, x in enumerate(plan.steps)]
                self._binder = Binder(replace(plan, steps=steps), self._kernels, space.workers)
            steady.bound = self._binder.bind(space.pause)
        # The plan itself stays unbound, so that its second call binds all of it.
        self._plan = replace(plan, bound=steady.bound)
        super()._begin()
