"""Computes a cheap value again where it is read, in place of keeping it, for `fuse` to absorb.

The backward pass of a norm then needs only the input and the rows' statistics, and that of an
activation only its input, however many steps they were spelled in. The bits stay the same.

A phase is a run of steps that could fuse, or any other one step. A value is computed again in a
later phase only from tensors that last that long anyway, or from one that takes its place.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from gradwire_server.compiler.fusion.members import Member, as_member, viewed_slots
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import MANY, Shapes
from gradwire_server.ops.elementwise.graph import Extent

# For one value: its steps, the whole tensors that they read, and their cost in all phases together.
_MOST_STEPS, _MOST_SOURCES, _MOST_COST = 12, 2, 160
# A value that is stored anyway is let go only if that frees its memory for so many phases.
_LEAST_PHASES_FREED = 8


class _Recipe(NamedTuple):
    # The values to compute again, by slot, and the whole tensors that they come from.
    values: frozenset[int]
    sources: frozenset[int]


def recompute(program: Program, shapes: Shapes) -> Program:
    chosen = _Choice(program, shapes)
    steps: list[Step] = []
    # By slot: its copy in this phase.
    copies: dict[int, int] = {}

    def copied(slot: int, values: frozenset[int]) -> int:
        if chosen.root(slot) not in values:
            return slot
        if slot not in copies:
            step = program.makers[slot]
            step = step.renamed({x: copied(x, values) for x in chosen.operands(slot)})
            copies[slot] = shapes.new_slot()
            steps.append(
                shapes.step(step.op, step.inputs, vars(step.attrs), [copies[slot]], [step])
            )
        return copies[slot]

    for step, phase in zip(program.steps, chosen.phases, strict=True):
        if step.outputs and step.outputs[0] in chosen.members:
            late = {x: chosen.recipe(x, phase) for x in chosen.operands(step.outputs[0])}
            step = step.renamed(
                {x: copied(x, recipe.values) for x, recipe in late.items() if recipe}
            )
        elif not (step.outputs and step.outputs[0] in chosen.viewed):
            copies.clear()
        steps.append(step)
    return program if len(steps) == len(program.steps) else program.with_steps(steps)


class _Choice:
    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._shapes, self._makers = shapes, program.makers
        self.viewed = viewed_slots(program.steps, shapes)
        # By the slot that each gives.
        self.members: dict[int, Member] = {}
        self.phases: list[int] = []
        # By slot: the last phase that needs it in memory, and the phases in which members read it.
        self._ends: dict[int, float] = {}
        self._reads: dict[int, dict[int, None]] = defaultdict(dict)
        self._find_phases(program)
        lasting = [*map(self.root, program.result_slots), *program.variables]
        self._ends |= dict.fromkeys(lasting, math.inf)
        # By slot: the last phase that reads it as it is, and what later ones do.
        self._recipes: dict[int, tuple[float, _Recipe]] = {}
        # The values that `fuse` may never store.
        self._passing: set[int] = set()
        # Reductions and what follows from them. These are small, and each row would wait for them.
        self._reduced: set[int] = set()
        for slot in program.argument_slots:
            self._keep(slot)
        for step, phase in zip(program.steps, self.phases, strict=True):
            for slot in step.outputs:
                self._decide(slot, phase)

    def root(self, slot: int) -> int:
        return self.viewed.get(slot, slot)

    def operands(self, slot: int) -> list[int]:
        """Of the member or the view that gives it."""
        if slot in self.viewed:
            return self._makers[slot].input_slots[:1]
        return [operand.slot for operand in self.members[slot].operands]

    def recipe(self, slot: int, phase: int) -> _Recipe | None:
        end, recipe = self._recipes.get(self.root(slot), (math.inf, None))
        return recipe if phase > end else None

    def _find_phases(self, program: Program) -> None:
        phase = 0
        for step in program.steps:
            if step.outputs and step.outputs[0] in self.viewed:
                self.phases.append(phase)
            elif (member := as_member(step, self._shapes)) is not None:
                self.phases.append(phase)
                self.members[step.outputs[0]] = member
                for operand in member.operands:
                    self._reads[self.root(operand.slot)][phase] = None
            else:
                self.phases.append(phase + 1)
                self._ends |= dict.fromkeys(map(self.root, step.input_slots), phase + 1)
                phase += 2

    def _decide(self, slot: int, phase: int) -> None:
        member, is_stored = self.members.get(slot), slot in self._ends
        if member is None:
            return self._keep(slot)
        whole = [self.root(x.slot) for x in member.operands if x.extent is Extent.FULL]
        if member.extent is not Extent.FULL or not self._reduced.isdisjoint(whole):
            self._reduced.add(slot)
        if slot in self._reduced or member.loops:
            return self._keep(slot)
        end = self._ends.get(slot, phase)
        late = [x for x in self._reads[slot] if x > end]
        if not late:
            return None if is_stored else self._passing.add(slot)
        if (is_stored and late[0] - end < 2 * _LEAST_PHASES_FREED) or not self._is_large(slot):
            return self._keep(slot)
        recipe = self._recipe_for(slot, late[-1])
        if recipe is None or not self._pays(slot, recipe, late, is_stored):
            return self._keep(slot)
        self._recipes[slot] = end, recipe
        for source in recipe.sources:
            self._ends[source] = max(self._ends.get(source, 0), late[-1])
        return None if is_stored else self._passing.add(slot)

    def _keep(self, slot: int) -> None:
        self._ends[slot] = max([self._ends.get(slot, 0), *self._reads.get(slot, ())])

    def _recipe_for(self, slot: int, phase: int) -> _Recipe | None:
        values, sources, pending = set[int](), set[int](), [slot]
        while pending and len(values) <= _MOST_STEPS:
            values.add(value := pending.pop())
            for operand in self.members[value].operands:
                source = self.root(operand.slot)
                if operand.extent is not Extent.FULL or source in values:
                    continue
                is_gone = source in self._recipes and self._ends.get(source, 0) < phase
                if is_gone or source in self._passing:
                    pending.append(source)
                else:
                    sources.add(source)
        return None if pending else _Recipe(frozenset(values), frozenset(sources))

    def _pays(self, slot: int, recipe: _Recipe, late: list[int], is_stored: bool) -> bool:
        cost, sources = sum([self.members[x].cost for x in recipe.values]), recipe.sources
        if len(sources) > _MOST_SOURCES or cost * len(late) > _MOST_COST:
            return False
        if all(self._ends.get(source, 0) >= late[-1] for source in sources):
            return True
        own, *others = (self._shapes.form(x).dtype.itemsize for x in (slot, *sources))
        return not is_stored and len(others) == 1 and others[0] <= own

    def _is_large(self, slot: int) -> bool:
        return MANY in self._shapes.form(slot).shape
