"""Stacks a tensor only once, and not at all if it is a row of xs that the loop already has."""

from functools import partial

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.bodies import outline_of
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Step, slots_of
from gradwire_server.compiler.shapes import Shapes


def share_stacked_rows(program: Program, shapes: Shapes) -> Program:
    """`trim_loops` then drops the outputs that nothing reads any longer."""
    aliases: dict[int, int] = {}
    steps = []
    for step in program.steps:
        if isinstance(step.op, LoopOp) and shapes.way(step) is Way.KERNEL:
            found = shapes.ask(partial(_repeats, step), *step.input_slots)
            aliases |= {slot: aliases.get(first, first) for slot, first in found}
        steps.append(step.renamed(aliases))
    return program.with_steps(steps, aliases) if aliases else program


def _repeats(loop: Step, *specs: Spec) -> tuple[tuple[int, int], ...]:
    """Each of ys that equals an earlier tensor, with that one."""
    (plan, _, is_certain), count = outline_of(loop, *specs), len(slots_of(loop.inputs[1]))
    # What is only a view for a slice of one row may be a sum for several.
    if loop.attrs.in_slices or not is_certain:
        return ()
    roots: dict[int, int] = {}
    for step, checked in zip(plan.program.steps, plan.steps, strict=True):
        if checked is not None and checked.way is Way.VIEW:
            roots[step.outputs[0]] = roots.get(step.input_slots[0], step.input_slots[0])
    rows = zip(plan.program.argument_slots[count:], slots_of(loop.inputs[2]), strict=False)
    firsts = {(inner, plan.specs[inner].shape): outer for inner, outer in rows}
    found = []
    for inner, outer in zip(plan.program.keep[count:], loop.outputs[count:], strict=True):
        first = firsts.setdefault((roots.get(inner, inner), plan.specs[inner].shape), outer)
        found += [(outer, first)] * (first != outer)
    return tuple(found)
