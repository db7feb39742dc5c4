"""Joins the gradients of a tensor's slices, where the chain rule pads each with zeros and adds.

It serves a projection that is split into queries, keys and values, and a rotary embedding's halves.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.slicing import read_slices
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOATS
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.compiler.shapes import Shapes


def join_slice_gradients(program: Program, shapes: Shapes) -> Program:
    joined = {x: _joined(x, program, shapes) for x in program.steps if x.op.name == "AddN"}
    if not any(joined.values()):
        return program
    return program.with_steps([new for step in program.steps for new in joined.get(step) or [step]])


def _joined(total: Step, program: Program, shapes: Shapes) -> list[Step]:
    makers = filter(None, map(program.makers.get, total.input_slots))
    pieces = [x for x in makers if x.op.name == "StridedSliceGrad" and shapes.way(x) is Way.KERNEL]
    if len(pieces) < 2 or shapes.form(pieces[0].outputs[0]).dtype not in FLOATS:
        return []
    slots = [slot for piece in pieces for slot in piece.input_slots]
    if (found := shapes.ask(partial(_tiling, [x.attrs for x in pieces]), *slots)) is None:
        return []
    axis, order = found
    padded = {piece.outputs[0] for piece in pieces}
    others = [slot for slot in total.input_slots if slot not in padded]
    whole = [shapes.new_slot()] if others else total.outputs
    values = [pieces[at].input_slots[-1] for at in order]
    inputs: list[Slots] = [values, shapes.constant(lambda: [axis], shape=())]
    steps = [shapes.step(OPS["ConcatV2"], inputs, {}, whole, pieces + [total] * (not others))]
    if others:
        steps.append(shapes.step(total.op, [[*whole, *others]], {}, total.outputs, [total]))
    return steps


def _tiling(masks: Sequence[Any], *specs: Spec) -> tuple[int, tuple[int, ...]] | None:
    """The axis along which the slices cover the tensor once, and their order there."""
    shape, spans = specs[0].elements, list[tuple[int, Any, int]]()
    for at, attrs in enumerate(masks):
        _, begin, end, strides, _ = (spec.elements for spec in specs[5 * at : 5 * at + 5])
        if attrs.new_axis_mask or attrs.shrink_axis_mask:
            return None
        taken, _ = read_slices(shape, begin, end, strides, attrs)
        spans += [(axis, x, at) for axis, x in enumerate(taken) if x != range(shape[axis])]
    if [at for _, _, at in spans] != list(range(len(masks))) or len({x[0] for x in spans}) > 1:
        return None
    spans.sort(key=lambda entry: entry[1].start)
    edges = [0, *[span.stop for _, span, _ in spans]]
    fits = all(span == range(edges[at], edges[at + 1]) for at, (_, span, _) in enumerate(spans))
    axis = spans[0][0]
    return (axis, tuple([at for _, _, at in spans])) if fits and edges[-1] == shape[axis] else None
