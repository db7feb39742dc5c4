"""Decides which updates of a program run in place, and copies whatever they could disturb.

Nothing that is fetched, kept or assigned may share memory with a variable, which a later call may
change in place, nor may two variables share any.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gradwire._shared.declarations.op import Op
from gradwire_server.compiler.program import Assignment, Mode, Step
from gradwire_server.compiler.references import COPY, OWN


@dataclass
class Draft:
    """A program's parts, before its liveness is worked out."""

    steps: list[Step]
    fetch: list[int]
    keep: list[int]
    assignments: list[Assignment]
    slot_count: int

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def through(self, op: Op, slot: int) -> int:
        self.steps.append(Step(op, [slot], {}, [output := self.new_slot()]))
        return output


def isolate(draft: Draft, variables: Mapping[int, str], arguments: Collection[int]) -> None:
    """`variables` is by slot. They are among the `arguments`."""
    in_place = in_place_steps(draft, variables)
    roots: dict[int, int] = {}

    def apart(slot: int) -> int:
        return draft.through(COPY, slot) if roots.get(slot, slot) in variables else slot

    steps, draft.steps = draft.steps, []
    for step in steps:
        if step.op.views:
            roots[step.outputs[0]] = roots.get(step.input_slots[0], step.input_slots[0])
        if step in in_place:
            # It reads these while the other updates run.
            count = step.op.updates
            later = [apart(x) if isinstance(x, int) else x for x in step.inputs[count:]]
            inputs = step.inputs[:count] + later
            where = f" (the variable {variables[step.input_slots[0]]!r:.300}){step.where}"
            step = Step(step.op, inputs, vars(step.attrs), step.outputs, step.number, where)
            step.is_in_place = True
        draft.steps.append(step)
    draft.fetch, draft.keep = list(map(apart, draft.fetch)), list(map(apart, draft.keep))

    taken = {*variables, *(roots.get(slot, slot) for slot in (*draft.fetch, *draft.keep))}
    stepped = {slot for step in in_place for slot in step.outputs}
    for assignment in draft.assignments:
        assignment.is_in_place = assignment.slot in stepped
        root = roots.get(assignment.slot, assignment.slot)
        if root in taken or root in arguments:
            assignment.slot = draft.through(COPY if root in taken else OWN, assignment.slot)
        taken.add(root)


def in_place_steps(draft: Draft, variables: Mapping[int, str]) -> set[Step]:
    """Those whose outputs go nowhere but back to the variables that they came from."""
    uses = Counter(slot for step in draft.steps for slot in step.input_slots)
    uses.update([*draft.fetch, *draft.keep, *(x.slot for x in draft.assignments)])
    targets = {x.slot: x.name for x in draft.assignments if x.mode is not Mode.CREATE}
    return {
        step
        for step in draft.steps
        if step.op.updates
        and all(
            uses[output] == 1 and input in variables and targets.get(output) == variables[input]
            for input, output in zip(step.input_slots, step.outputs, strict=False)
        )
    }
