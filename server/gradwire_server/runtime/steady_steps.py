"""Replays the steps that keep their shapes, in a program whose other steps change theirs.

A batch of bags has a new number of ids at every call, and so a new plan. But only the lookup and
the table's update see that number, so the plans can share the launches of all the other steps.
Where the batch's own length changes, they still share the optimizer's.
"""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Program
from gradwire_server.runtime.binding import Binder
from gradwire_server.runtime.linking import Bound
from gradwire_server.runtime.replay import Replay

# Going from the interpreter to a replay and back costs about as much as a step.
_LEAST_NEIGHBOURS = 3
# Each takes a binding, which is wasted if its shapes never come again.
_MOST_SETS = 4


@dataclass
class SteadySteps:
    """For each plan that has these specs, but for the varying slots."""

    specs: dict[int, Spec]
    idle: set[int]
    varying: set[int]
    positions: set[int]
    bound: Bound | None = None

    def serves(self, plan: Plan) -> bool:
        return plan.idle == self.idle and _changed(plan, self.specs) <= self.varying


@dataclass
class _History:
    last_specs: dict[int, Spec]
    sets: list[SteadySteps] = field(default_factory=list)


# No value refers to its program. Workers share it, and a race costs only a binding.
_histories: WeakKeyDictionary[Program, _History] = WeakKeyDictionary()


def steady_steps(plan: Plan) -> SteadySteps | None:
    """For a plan's first call. None unless enough of its steps were the same in an earlier plan."""
    if (history := _histories.get(plan.program)) is None:
        _histories[plan.program] = _History(plan.specs)
        return None
    last, history.last_specs, sets = history.last_specs, plan.specs, history.sets
    best = max([x for x in sets if x.serves(plan)], key=lambda x: len(x.positions), default=None)
    # With no change, an earlier call has made the variables, and this plan will come again.
    if len(sets) < _MOST_SETS and (varying := _changed(plan, last)):
        if best is None:
            # Inputs that take turns to change should not be bound again at each turn.
            varying = varying.union(*[x.varying for x in sets])
        positions = _steady_positions(plan, varying)
        if len(positions) > len(best.positions if best else ()):
            sets.append(best := SteadySteps(plan.specs, plan.idle, varying, positions))
    return best


def _changed(plan: Plan, specs: dict[int, Spec]) -> set[int]:
    differing = {slot for slot, spec in plan.specs.items() if specs.get(slot) != spec}
    return differing.union(specs.keys() - plan.specs.keys())


def _steady_positions(plan: Plan, varying: set[int]) -> set[int]:
    steps, positions = plan.program.steps, set[int]()

    def is_steady(at: int) -> bool:
        return at in plan.idle or varying.isdisjoint([*steps[at].input_slots, *steps[at].outputs])

    for are_steady, group in groupby(range(len(steps)), is_steady):
        if are_steady and len((neighbours := set(group)) - plan.idle) >= _LEAST_NEIGHBOURS:
            positions |= neighbours
    return positions


class SteadyReplay(Replay):
    def __init__(self, steady: SteadySteps, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._steady = steady

    def _begin(self) -> None:
        plan, steady, space = self._plan, self._steady, self._space
        if steady.bound is None:
            if self._binder is None:
                # The binder leaves a step with no check to the interpreter.
                steps = [x if at in steady.positions else None for at, x in enumerate(plan.steps)]
                self._binder = Binder(replace(plan, steps=steps), self._kernels, space.workers)
            steady.bound = self._binder.bind(space.pause)
        # The plan itself stays unbound, so that its second call binds all of it.
        self._plan = replace(plan, bound=steady.bound)
        super()._begin()
