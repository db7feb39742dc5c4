"""Takes out of each loop the carries, ys and inputs that nothing needs.

A client asks for all that a gradient might want of each turn, so this runs on every program.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

from gradwire._shared.declarations.loops import LoopOp
from gradwire_server.compiler.bodies import Body, loop_op, may_change_its_carry, may_refuse_values
from gradwire_server.compiler.program import Program, Step, slots_of
from gradwire_server.compiler.shapes import Shapes


def trim_loops(program: Program, shapes: Shapes | None = None) -> Program:
    """It gets `shapes` once the steps that only measure have gone."""
    if not any(isinstance(step.op, LoopOp) for step in program.steps):
        return program
    needed, steps = set(program.result_slots), []
    for step in reversed(program.steps):
        if isinstance(step.op, LoopOp) and not (shapes and may_change_its_carry(step, shapes)):
            step = trimmed(step, needed)
        steps.append(step)
        needed.update(steps[-1].input_slots)
    return program.with_steps(steps[::-1])


def trimmed(loop: Step, needed: Collection[int]) -> Step:
    """A loop that has no checkpoints, with only what those of its outputs need."""
    program = loop.attrs.body.program
    length, init, xs, constants, _ = map(slots_of, loop.inputs)
    count, given = len(init), [*init, *xs, *constants]
    # One tensor that comes as several constants is one to the body's own passes too.
    firsts: dict[int, int] = {}
    pairs = zip(constants, program.argument_slots[len(given) - len(constants) :], strict=True)
    aliases = {
        inner: x for outer, inner in pairs if (x := firsts.setdefault(outer, inner)) != inner
    }
    renamed = [step.renamed(aliases) for step in program.steps]
    results = [aliases.get(slot, slot) for slot in program.keep]

    is_needed = [slot in needed for slot in loop.outputs]
    # A loop that is only there to refuse bad values must still run.
    is_needed[0] |= not any(is_needed)
    wanted = list(compress(results, is_needed))
    carried = dict(zip(program.argument_slots[:count], results, strict=False))
    wanted += compress(carried, is_needed)
    steps, live = _live(renamed, wanted, carried)
    # Once, and not until nothing changes, or deep nesting would take exponential time.
    steps = [trimmed(x, live) if isinstance(x.op, LoopOp) else x for x in steps]
    steps, live = _live(steps, wanted, carried)
    is_kept = [slot in live for slot in carried] + is_needed[count:]
    is_taken = is_kept[:count] + [slot in live for slot in program.argument_slots[count:]]
    if all(is_kept) and all(is_taken) and steps == list(program.steps):
        return loop
    body = replace(
        program,
        steps=steps,
        keep=list(compress(results, is_kept)),
        argument_slots=list(compress(program.argument_slots, is_taken)),
        argument_labels=list(compress(program.argument_labels, is_taken)),
    )
    remaining = iter(is_taken)
    inputs = [[slot for slot in group if next(remaining)] for group in (init, xs, constants)]
    outputs = list(compress(loop.outputs, is_kept))
    attrs = vars(loop.attrs) | {"body": Body(body)}
    rest = outputs, loop.number, loop.where, loop.parts
    return Step(loop_op(len(outputs)), [length[0], *inputs, []], attrs, *rest)


def _live(
    steps: Sequence[Step], wanted: list[int], carried: dict[int, int]
) -> tuple[list[Step], set[int]]:
    """The steps and slots that those need. A carry needs what gives its next value."""
    makers = {slot: step for step in steps for slot in step.outputs}
    # A step with no outputs is a check.
    kept = {step for step in steps if not step.outputs or may_refuse_values(step)}
    live, waiting = set[int](), [*wanted, *(x for step in kept for x in step.input_slots)]
    while waiting:
        if (slot := waiting.pop()) not in live:
            live.add(slot)
            if slot in carried:
                waiting.append(carried[slot])
            elif (step := makers.get(slot)) is not None and step not in kept:
                kept.add(step)
                waiting += step.input_slots
    return [step for step in steps if step in kept], live
