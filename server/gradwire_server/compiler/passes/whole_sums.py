"""On a GPU, sums a formula's whole result along its rows first, so that it is never stored.

A fused kernel there cannot end in a sum of everything, such as the gradient of a quantizer's
scale. The sum of the rows' sums, and the steps on scalars after it, wait until the formulas around
them are done, so that they part no neighbours.
"""

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOAT32, FLOAT64
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.fusion.members import as_member
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import MANY, Shapes

_SUM, _SUM_TO_SHAPE = OPS["Sum"], OPS["SumToShape"]
# Shorter rows would leave most of a warp idle, and longer ones most of the device.
_LEAST_DEPTH, _MOST_DEPTH = 16, 1 << 14


def split_whole_sums(program: Program, shapes: Shapes) -> Program:
    if shapes.device == "cpu":
        return program
    if not (chosen := {step for step in program.steps if _suits(step, program, shapes)}):
        return program
    steps, waiting, late = list[Step](), list[Step](), set[int]()
    for step in program.steps:
        if is_split := step in chosen:
            along_rows, step = _split(step, shapes)
            steps.append(along_rows)
            late.update(along_rows.outputs)
        may_fuse = shapes.way(step) is Way.VIEW or as_member(step, shapes) is not None
        is_late = not late.isdisjoint(step.input_slots)
        if is_late and (may_fuse or is_split) and _gives_a_scalar(step, shapes):
            waiting.append(step)
            late.update(step.outputs)
            continue
        if is_late or not may_fuse:
            steps += waiting
            waiting, late = [], set()
        steps.append(step)
    return program.with_steps(steps + waiting)


def _suits(step: Step, program: Program, shapes: Shapes) -> bool:
    if step.op not in (_SUM, _SUM_TO_SHAPE) or shapes.way(step) is not Way.KERNEL:
        return False
    dtype, shape, _ = shapes.form(terms := step.input_slots[0])
    # In 16 bits, the rows' sums would be rounded too much.
    if dtype not in (FLOAT32, FLOAT64) or MANY not in shape[:-1]:
        return False
    maker = program.makers.get(terms)
    is_formula = maker is not None and maker.op.formula is not None and all(shape)
    return is_formula and _gives_a_scalar(step, shapes) and shapes.ask(_has_fair_rows, terms)


def _gives_a_scalar(step: Step, shapes: Shapes) -> bool:
    return MANY not in shapes.form(step.outputs[0]).shape


def _has_fair_rows(terms: Spec) -> bool:
    return _LEAST_DEPTH <= terms.dims[-1] <= _MOST_DEPTH


def _split(step: Step, shapes: Shapes) -> tuple[Step, Step]:
    terms, rows, last_axis = step.input_slots[0], shapes.new_slot(), shapes.constant(lambda: [-1])
    first = shapes.step(_SUM, [terms, last_axis], {"keep_dims": True}, [rows], [step])
    shape = shapes.shape_of(step.outputs[0])
    return first, shapes.step(_SUM_TO_SHAPE, [rows, shape], {}, step.outputs, [step])
