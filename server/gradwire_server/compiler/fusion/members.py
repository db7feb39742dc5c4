"""Describes a step as nodes of a graph, if it can be part of a generated kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from gradwire._shared.declarations.activations import channel_axis
from gradwire._shared.declarations.quantize import PER_TENSOR
from gradwire._shared.declarations.reductions import summed_axes
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOATS, INTEGERS, DType
from gradwire_server.compiler.checks import Way
from gradwire_server.compiler.program import Step
from gradwire_server.compiler.references import MASK, ONES_LIKE, SNAP
from gradwire_server.compiler.shapes import MANY, Shapes
from gradwire_server.ops.elementwise.formulas import BATCH_NORM, CAST_TO, OF_OP
from gradwire_server.ops.elementwise.graph import Builder, Extent, Kind, cost_of
from gradwire_server.ops.losses.graphs import add_softmax
from gradwire_server.ops.quantize.graphs import MASK_COST, SNAP_COST, add_mask, add_snap

MOST_INPUTS = 16
_REDUCTIONS = {"Sum": Kind.SUM, "Mean": Kind.MEAN, "Max": Kind.MAX, "Min": Kind.MAX}
_REDUCTIONS |= {"SumToShape": Kind.SUM, "BiasAddGrad": Kind.SUM}
_REDUCTION_COST, _SOFTMAX_COST = 3, 30

# Takes its operands' nodes, adds its own, and gives that of its output.
_Build: TypeAlias = Callable[[Builder, Sequence[int]], int]


class Rows(NamedTuple):
    """A row is that tensor's axes from that one on."""

    slot: int
    axis: int


class Broadcast(NamedTuple):
    # Tensors with the shapes before and after. The first gains so many axes of length 1 at its end.
    source: int
    target: int
    padding: int


class Operand(NamedTuple):
    slot: int
    extent: Extent
    broadcast: Broadcast | None = None
    # For one that is broadcast: the rows for which it has one value each, if there are such.
    rows: Rows | None = None


class Member(NamedTuple):
    step: Step
    operands: list[Operand]
    build: _Build
    cost: int
    # A tensor with an element for each of the domain's, and the extent of the output there.
    domain: int
    extent: Extent = Extent.FULL
    rows: Rows | None = None
    # How many loops over a row it needs before the last.
    loops: int = 0
    numbers: tuple[float, ...] = ()


def viewed_slots(steps: Sequence[Step], shapes: Shapes) -> dict[int, int]:
    """For each view: the tensor that has its memory."""
    viewed: dict[int, int] = {}
    for step in steps:
        if step.op.views and shapes.way(step) is Way.VIEW:
            viewed[step.outputs[0]] = viewed.get(step.input_slots[0], step.input_slots[0])
    return viewed


def as_member(step: Step, shapes: Shapes) -> Member | None:
    describe = _on_elements if step.op.formula else _DESCRIBERS.get(step.op.name)
    if describe is None or shapes.way(step) is not Way.KERNEL:
        return None
    forms = [shapes.form(slot) for slot in (*step.outputs, *step.tensor_slots)]
    if any(0 in x.shape or None in x.shape for x in forms):
        return None
    # Some of its elements may be known ahead, and decide shapes.
    if step.op.fold and forms[0].dtype in INTEGERS and shapes.ask(_has_values, step.outputs[0]):
        return None
    return describe(step, shapes)


def _has_values(spec: Spec) -> bool:
    return spec.values is not None


def _elementwise(
    step: Step, shapes: Shapes, slots: Sequence[int], build: _Build, cost: int
) -> Member:
    (output,) = step.outputs
    return Member(step, [_operand(shapes, slot, output) for slot in slots], build, cost, output)


def _operand(shapes: Shapes, slot: int, target: int, padding: int = 0) -> Operand:
    own, wide = shapes.form(slot).shape + (1,) * padding, shapes.form(target).shape
    if own.count(MANY) == wide.count(MANY):
        return Operand(slot, Extent.FULL)
    if MANY not in own:
        return Operand(slot, Extent.SCALAR)
    axis = len(wide) - own[::-1].index(MANY)
    rows = Rows(target, axis) if wide[:axis].count(MANY) == own.count(MANY) else None
    return Operand(slot, Extent.BROADCAST, Broadcast(slot, target, padding), rows)


def _on_elements(step: Step, shapes: Shapes) -> Member | None:
    # An error must name the op, and shapes that do not broadcast have no formula.
    may_refuse = step.op.refuses and shapes.form(step.input_slots[0]).dtype in INTEGERS
    if may_refuse or not getattr(step.attrs, "incompatible_shape_error", True):
        return None
    formula = OF_OP[step.op.name]
    member = _elementwise(step, shapes, step.input_slots, formula.add_to, cost_of(formula.text))
    return member._replace(numbers=tuple([getattr(step.attrs, x) for x in formula.numbers]))


def _cast(step: Step, shapes: Shapes) -> Member | None:
    build = CAST_TO[step.attrs.DstT].add_to
    return None if step.attrs.Truncate else _elementwise(step, shapes, step.input_slots, build, 2)


def _batch_norm_part(step: Step, shapes: Shapes) -> Member | None:
    # Those on vectors take numbers, some of which follow the batch's size.
    if (formula := BATCH_NORM[step.attrs.formula]).numbers:
        return None
    return _elementwise(step, shapes, step.tensor_slots, formula.add_to, cost_of(formula.text))


def _bias_add(step: Step, shapes: Shapes) -> Member:
    (value, bias), (output,) = step.input_slots, step.outputs
    rank = len(shapes.form(value).shape)
    padding = rank - 1 - channel_axis(rank, step.attrs.data_format)
    operands = [Operand(value, Extent.FULL), _operand(shapes, bias, output, padding)]
    return Member(step, operands, OF_OP["AddV2"].add_to, 1, output)


def _snap(step: Step, shapes: Shapes) -> Member:
    input, _, _, *grid = step.input_slots
    build = partial(add_snap, step.attrs.round_mode == "HALF_UP")
    return _by_channel(step, shapes, [input], grid, build, SNAP_COST)


def _mask(step: Step, shapes: Shapes) -> Member:
    slots = step.input_slots
    return _by_channel(step, shapes, slots[:2], slots[2:], add_mask, MASK_COST)


def _by_channel(
    step: Step, shapes: Shapes, whole: list[int], vectors: list[int], build: _Build, cost: int
) -> Member:
    (output,), axis = step.outputs, step.attrs.axis
    padding = 0 if axis == PER_TENSOR else len(shapes.form(output).shape) - 1 - axis
    operands = [Operand(slot, Extent.FULL) for slot in whole]
    operands += [_operand(shapes, slot, output, padding) for slot in vectors]
    return Member(step, operands, build, cost, output)


def _add_n(step: Step, shapes: Shapes) -> Member | None:
    terms, dtype = step.input_slots, shapes.form(step.outputs[0]).dtype
    if len(terms) > MOST_INPUTS:
        return None
    return _elementwise(step, shapes, terms, partial(Builder.sum_of, dtype=dtype), len(terms) - 1)


def _broadcast(step: Step, shapes: Shapes) -> Member:
    return _elementwise(step, shapes, step.tensor_slots, lambda builder, nodes: nodes[0], 0)


def _ones_like(step: Step, shapes: Shapes) -> Member:
    dtype = shapes.form(step.outputs[0]).dtype
    return _elementwise(step, shapes, [], lambda builder, _: builder.formula("1", dtype), 0)


def _softmax(step: Step, shapes: Shapes) -> Member | None:
    (logits,), is_logarithm = step.input_slots, step.op.name == "LogSoftmax"
    *outer, depth = shapes.form(logits).shape
    if depth != MANY or MANY not in outer:
        return None

    def build(builder: Builder, nodes: Sequence[int]) -> int:
        return add_softmax(builder, nodes[0], is_logarithm)

    member = _elementwise(step, shapes, [logits], build, _SOFTMAX_COST)
    return member._replace(rows=Rows(logits, len(outer)), loops=2)


def _reduction(step: Step, shapes: Shapes) -> Member | None:
    input, kind = step.input_slots[0], _REDUCTIONS[step.op.name]
    dtype, shape, _ = shapes.form(input)
    axes = {axis % len(shape) for axis in _reduced_axes(step, shapes)}
    long = [axis for axis, length in enumerate(shape) if length == MANY]
    kept = [axis for axis in long if axis not in axes]
    if dtype not in FLOATS or kept == long:
        return None
    if kept and kept == long[: len(kept)]:
        extent, rows = Extent.ROW, Rows(input, kept[-1] + 1)
    elif kind is not Kind.MAX and kept == long[-1:]:
        extent, rows = Extent.COLUMN, Rows(input, kept[0])
    elif kind is not Kind.MAX and not kept and shapes.device == "cpu":
        extent, rows = Extent.TOTAL, None
    else:
        return None
    build = partial(_add_minimum, dtype) if step.op.name == "Min" else partial(_add, kind, extent)
    operands, loops = [Operand(input, Extent.FULL)], int(extent is Extent.ROW)
    return Member(step, operands, build, _REDUCTION_COST, input, extent, rows, loops)


def _add(kind: Kind, extent: Extent, builder: Builder, nodes: Sequence[int]) -> int:
    return builder.reduce(kind, nodes[0], extent)


def _add_minimum(dtype: DType, builder: Builder, nodes: Sequence[int]) -> int:
    greatest = builder.reduce(Kind.MAX, builder.formula("-x", dtype, x=nodes[0]))
    return builder.formula("-x", dtype, x=greatest)


def _reduced_axes(step: Step, shapes: Shapes) -> Sequence[int]:
    shape = shapes.form(step.input_slots[0]).shape
    if step.op.name == "SumToShape":
        return summed_axes(shape, shapes.form(step.outputs[0]).shape)
    if step.op.name == "BiasAddGrad":
        return [
            x for x in range(len(shape)) if x != channel_axis(len(shape), step.attrs.data_format)
        ]
    return shapes.elements(step.input_slots[1])


_DESCRIBERS: dict[str, Callable[[Step, Shapes], Member | None]] = {
    "AddN": _add_n,
    "BatchNormPart": _batch_norm_part,
    "BiasAdd": _bias_add,
    "BroadcastTo": _broadcast,
    "Cast": _cast,
    "Fill": _broadcast,
    "LogSoftmax": _softmax,
    "Softmax": _softmax,
    MASK.name: _mask,
    ONES_LIKE.name: _ones_like,
    SNAP.name: _snap,
    **dict.fromkeys(_REDUCTIONS, _reduction),
}
