"""Lets an optimizer sum a sparse gradient's rows as it goes, where nothing else reads them.

The gradient's number of rows depends on values, so the steps after it can be neither replayed nor
captured. Its sorted entries have a known shape. The sums keep their order, and so their bits.
"""

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import compute_dtype
from gradwire_server.compiler.program import Program, Slots, Step
from gradwire_server.compiler.shapes import Shapes
from gradwire_server.ops.optimizers.declarations import summing
from gradwire_server.ops.sparse_segment.declarations import SORT_ENTRIES
from gradwire_server.ops.sparse_segment.forms import Reduction

_REDUCTIONS = {f"SparseSegment{x.name}GradV2": x for x in Reduction}
_REDUCTIONS["SparseSegmentWeightedSumGradV2"] = Reduction.Sum


def merge_sparse_updates(program: Program, shapes: Shapes) -> Program:
    merged: dict[Step, Step] = {}
    for step in program.steps:
        if step.op.name in _REDUCTIONS and (update := _only_update(program, shapes, step)):
            merged[step], merged[update] = _merged(shapes, step, update)
    return program.with_steps([merged.get(x, x) for x in program.steps]) if merged else program


def _only_update(program: Program, shapes: Shapes, gradient: Step) -> Step | None:
    readers = {step for slot in gradient.outputs for step in program.readers.get(slot, ())}
    if len(readers) != 1 or not program.result_slots.isdisjoint(gradient.outputs):
        return None
    (update,) = readers
    # After what it updates come the rate, the gradient and its indices.
    taken = update.inputs[update.op.updates + 1 : update.op.updates + 3]
    if not update.op.updates or taken != list(gradient.outputs):
        return None
    if sum(slot in gradient.outputs for slot in update.input_slots) > len(taken):
        return None
    if not all(map(shapes.has_rank, [*gradient.input_slots, *update.input_slots])):
        return None
    fits = shapes.ask(_has_rows, update.input_slots[0], gradient.input_slots[-1])
    return update if fits else None


def _has_rows(var: Spec, count: Spec) -> bool:
    """Whether an index that the gradient accepts is sure to be a row of the variable."""
    rows, (limit,) = var.shape[0], count.elements
    return rows is not None and limit is not None and limit <= rows


def _merged(shapes: Shapes, gradient: Step, update: Step) -> tuple[Step, Step]:
    grad, indices, ids, *weights, limit = gradient.input_slots
    keys, sources, sorted_weights = outputs = [shapes.new_slot() for _ in range(3)]
    attrs = {
        "reduction": int(_REDUCTIONS[gradient.op.name]),
        "weights_dtype": compute_dtype(shapes.form(grad).dtype),
    }
    inputs: list[Slots] = [grad, indices, ids, weights[0] if weights else None, limit]
    sort = shapes.step(SORT_ENTRIES, inputs, attrs, outputs, [gradient])
    *before, _, _, enabled = update.inputs
    inputs = [*before, grad, keys, enabled, sources, sorted_weights]
    return sort, shapes.step(
        summing(update.op), inputs, vars(update.attrs), update.outputs, [update]
    )
