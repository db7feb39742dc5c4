"""Leaves the transposes around a matrix product to the product, which reads either order."""

from gradwire._shared.declarations import OPS
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Step
from gradwire_server.compiler.shapes import Shapes

# The attrs that transpose each product's two operands.
FLAGS = {OPS["MatMul"]: ("transpose_a", "transpose_b"), OPS["BatchMatMulV2"]: ("adj_x", "adj_y")}
_TRANSPOSE = OPS["Transpose"]


def fold_transposes(program: Program, shapes: Shapes) -> Program:
    steps, replaced = list[Step](), set[Step]()
    for step in program.steps:
        if step.op in FLAGS and shapes.way(step) is Way.KERNEL:
            steps.append(_folded(step, program, shapes, replaced))
        elif step not in replaced:
            steps.append(step)
    return program if steps == list(program.steps) else program.with_steps(steps)


def flips_of(product: Step) -> list[bool]:
    return [getattr(product.attrs, flag) for flag in FLAGS[product.op]]


def _folded(product: Step, program: Program, shapes: Shapes, replaced: set[Step]) -> Step:
    """Adds the Transpose of its result to `replaced`, if it gives that one's output instead."""
    operands, flips, (output,) = product.input_slots[:], flips_of(product), product.outputs
    first_rank, second_rank = (len(shapes.form(slot).shape) for slot in operands)
    # A batch times one matrix is a single tall product, but only while it is not transposed.
    is_tall, parts = first_rank > second_rank and not flips[0], [product]
    for at in range(is_tall, 2):
        maker = program.makers.get(operands[at])
        if maker is not None and maker not in replaced and _swaps_last_axes(maker, shapes):
            operands[at], flips[at] = maker.input_slots[0], not flips[at]
            parts.append(maker)
    readers = [] if output in program.result_slots else program.readers.get(output, [])
    if first_rank == second_rank and len(readers) == 1 and _swaps_last_axes(readers[0], shapes):
        operands, flips, (output,) = (
            operands[::-1],
            [not x for x in flips[::-1]],
            readers[0].outputs,
        )
        parts += readers
        replaced.update(readers)
    if len(parts) == 1:
        return product
    attrs = dict(zip(FLAGS[product.op], flips, strict=True))
    return shapes.step(product.op, [*operands], attrs, [output], parts)


def _swaps_last_axes(step: Step, shapes: Shapes) -> bool:
    if step.op is not _TRANSPOSE or shapes.way(step) is not Way.KERNEL:
        return False
    rank = len(perm := shapes.elements(step.input_slots[1]))
    return [axis % rank for axis in perm] == [*range(rank - 2), rank - 1, rank - 2]
