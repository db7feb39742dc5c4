"""Decides which updates of a program run in place, and copies whatever they could disturb.

Nothing that is fetched, kept or assigned may share memory with a variable, which a later call may
change in place, nor may two variables share any.
"""

from collections import Counter
from dataclasses import replace

from gradwire._shared.declarations.op import Op
from gradwire_server.compiler.program import Mode, Program, Step
from gradwire_server.compiler.references import COPY, OWN
from gradwire_server.ops.tables.declarations import READ_ROWS


def isolate(program: Program) -> Program:
    if not program.uses_variables:
        return program
    variables, arguments = program.variables, set(program.argument_slots)
    in_place, slot_count = in_place_steps(program), program.slot_count
    names, roots = _updatable(program), dict[int, int]()
    steps: list[Step] = []

    def through(op: Op, slot: int) -> int:
        nonlocal slot_count
        steps.append(Step(op, [slot], {}, [slot_count]))
        slot_count += 1
        return slot_count - 1

    def apart(slot: int) -> int:
        return through(COPY, slot) if roots.get(slot, slot) in variables else slot

    for step in program.steps:
        if step.op.views:
            roots[step.outputs[0]] = roots.get(step.input_slots[0], step.input_slots[0])
        if step in in_place:
            # It reads these while the other updates run.
            count = step.op.updates
            later = [apart(x) if isinstance(x, int) else x for x in step.inputs[count:]]
            inputs = step.inputs[:count] + later
            where = f" (the variable {names[step.input_slots[0]]!r:.300}){step.where}"
            attrs = vars(step.attrs)
            step = Step(step.op, inputs, attrs, step.outputs, step.number, where, step.parts)
            step.is_in_place = True
        steps.append(step)
    fetch, keep = list(map(apart, program.fetch)), list(map(apart, program.keep))

    taken = {*variables, *(roots.get(slot, slot) for slot in (*fetch, *keep))}
    stepped = {slot for step in in_place for slot in step.outputs}
    assignments = []
    for assignment in program.assignments:
        slot, root = assignment.slot, roots.get(assignment.slot, assignment.slot)
        if root in taken or root in arguments:
            slot = through(COPY if root in taken else OWN, slot)
        assignments.append(replace(assignment, slot=slot, is_in_place=assignment.slot in stepped))
        taken.add(root)
    return replace(
        program, steps=steps, slot_count=slot_count, fetch=fetch, keep=keep, assignments=assignments
    )


def in_place_steps(program: Program) -> set[Step]:
    """Those whose outputs go nowhere but back to the variables that they came from."""
    variables = _updatable(program)
    uses = Counter(slot for step in program.steps for slot in step.input_slots)
    uses.update([*program.fetch, *program.keep, *(x.slot for x in program.assignments)])
    targets = {x.slot: x.name for x in program.assignments if x.mode is not Mode.CREATE}
    return {
        step
        for step in program.steps
        if step.op.updates
        and all(
            uses[output] == 1 and input in variables and targets.get(output) == variables[input]
            for input, output in zip(step.input_slots, step.outputs, strict=False)
        )
    }


def _updatable(program: Program) -> dict[int, str]:
    """By slot: the variables, and the rows that stand for a keyed table."""
    reads = [step for step in program.steps if step.op is READ_ROWS] if program.tables else []
    return {**program.variables, **{x.outputs[0]: x.attrs.table + x.attrs.suffix for x in reads}}
