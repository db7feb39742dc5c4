"""Drops the steps whose outputs nothing needs."""

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.tensors import INTEGERS
from gradwire_server.compiler.bodies import may_change_its_carry, may_refuse_values
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import Shapes


def drop_dead_steps(program: Program, shapes: Shapes) -> Program:
    needed, steps = set(program.result_slots), []
    for step in reversed(program.steps):
        if not needed.isdisjoint(step.outputs) or _may_refuse(step, shapes):
            needed.update(step.input_slots)
            steps.append(step)
    return program if len(steps) == len(program.steps) else program.with_steps(steps[::-1])


def _may_refuse(step: Step, shapes: Shapes) -> bool:
    if shapes.way(step) is None:
        return True
    if step.op.refuses:
        return shapes.form(step.input_slots[0]).dtype in INTEGERS
    if isinstance(step.op, LoopOp) and may_change_its_carry(step, shapes):
        return True
    return may_refuse_values(step)
