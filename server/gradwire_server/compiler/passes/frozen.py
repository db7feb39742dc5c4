"""Moves to the front the steps that only lay a frozen weight out anew, and marks them.

Their outputs then stay with the variable, for every later call until it changes.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import accumulate

from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.passes.repeats import identity
from gradwire_server.compiler.program import Derivation, Program, Step, slots_of
from gradwire_server.compiler.shapes import Shapes

# A smaller one is quicker to make again than to look up.
_LEAST_BYTES = 16 << 10


def hoist_frozen(program: Program, shapes: Shapes) -> Program:
    assigned = {assignment.name for assignment in program.assignments}
    # By slot. That of a variable itself says only what it is.
    derivations = {
        slot: Derivation(slot, ())
        for slot, name in program.variables.items()
        if name not in assigned
    }
    if not derivations or not shapes.derived_bytes:
        return program
    results = program.with_viewed(set(program.result_slots))
    layouts = list[Step]()
    for step in program.steps:
        source = step.tensor_slots[0] if len(step.tensor_slots) == 1 else None
        if source not in derivations or len(step.outputs) != 1 or step.outputs[0] in results:
            continue
        way = shapes.way(step)
        if way is Way.VIEW or (way is Way.KERNEL and step.op.lays_out):
            layouts += [step] * (way is Way.KERNEL)
            variable, how = derivations[source]
            derivations[step.outputs[0]] = Derivation(variable, (*how, _recipe(step, shapes)))
    # They are all alive at once from then on, so their size is bounded.
    outputs = [step.outputs[0] for step in layouts]
    is_kept = shapes.ask(partial(_worth_keeping, shapes.derived_bytes), *outputs)
    kept = {step for step, keeps in zip(layouts, is_kept, strict=True) if keeps}
    needed, first = {step.outputs[0] for step in kept}, set[Step]()
    for step in reversed(program.steps if kept else ()):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.input_slots)
            first.add(step)
    steps = sorted(program.steps, key=lambda step: step not in first)
    derived = {step.outputs[0]: derivations[step.outputs[0]] for step in kept}
    return replace(program, steps=steps, derived=derived) if kept else program


def _recipe(step: Step, shapes: Shapes) -> Hashable:
    """The same in any program."""
    read = [slot for at in step.op.read_positions for slot in slots_of(step.inputs[at])]
    return identity(step, dict.fromkeys(step.input_slots) | {x: shapes.elements(x) for x in read})


def _worth_keeping(most_bytes: int, *outputs: Spec) -> tuple[bool, ...]:
    totals = accumulate(spec.nbytes for spec in outputs)
    pairs = zip(outputs, totals, strict=True)
    return tuple([spec.nbytes >= _LEAST_BYTES and total <= most_bytes for spec, total in pairs])
