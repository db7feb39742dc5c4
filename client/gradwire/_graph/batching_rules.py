"""How the common ops take a whole batch of examples at once, along a new first axis.

A rule gets the batch and a use, in which each tensor that differs by example is `Mapped`. It gives
the outputs with that axis, or None to have the op run in a loop over the examples.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire._graph import builders, rule_kit
from gradwire._graph.building import outputs_of
from gradwire._graph.inference import partial_shape, spec_of
from gradwire._graph.nodes import Expression, Step
from gradwire._graph.operands import to_indices
from gradwire._shared.declarations.op import Use
from gradwire._shared.declarations.slicing import MASKS
from gradwire._shared.tensors import INT64


class Mapped(NamedTuple):
    tensor: Expression


Value: TypeAlias = Mapped | Expression


class Batch(NamedTuple):
    # An integer, or an int64 scalar.
    size: Any
    # As it was built for one example.
    step: Step
    operands: list[Value]

    def whole(self, value: Value) -> Expression:
        return for_each(value, self.size)

    def sized(self, shape: Expression, ones: int = 0) -> Any:
        """A shape with the batch's size before it, and so many ones after that."""
        front = [self.size, *[1] * ones]
        if (known := rule_kit.known(shape)) is not None:
            return [*front, *known]
        return _joined(front, shape)

    def again(self, tensors: dict[str, Any], **attrs: Any) -> list[Expression]:
        """The step with other tensors for some inputs, and the batch's axis on all the rest."""
        step, read = self.step, {x.name for x in self.step.op.inputs if x.is_read}
        operands = [
            (to_indices(name, tensors[name]) if name in read else tensors[name])
            if name in tensors
            else x
            if name in read
            else self.whole(x)
            for name, x in zip(step.names, self.operands, strict=True)
        ]
        other = step._on(tuple(operands))
        other.attrs = step.attrs | attrs
        return outputs_of(other)


def for_each(value: Value, size: Any) -> Expression:
    if isinstance(value, Mapped):
        return value.tensor
    return builders.broadcast_to(value, [size, *rule_kit.dims(value)])


def moved(x: Expression, source: int, target: int) -> Expression:
    """One axis goes to another place."""
    order = [axis for axis in range(rule_kit.rank(x)) if axis != source]
    order.insert(target, source)
    return x if source == target else builders.transpose(x, order)


def _joined(front: list[Any], vector: Expression) -> Expression:
    first = builders.pack([np.int64(n) if type(n) is int else n for n in front])
    return builders.concat_v2([first, rule_kit.as_dtype(builders.reshape(vector, [-1]), INT64)], 0)


def _rank(value: Value) -> int:
    """That of one example."""
    return rule_kit.rank(value.tensor) - 1 if isinstance(value, Mapped) else rule_kit.rank(value)


def _aligned(value: Value, rank: int) -> Expression:
    """For a broadcast among examples of this rank."""
    if not isinstance(value, Mapped):
        return value
    tensor = value.tensor
    for _ in range(rank - _rank(value)):
        tensor = builders.expand_dims(tensor, 1)
    return tensor


def _shifted(axis: int) -> int:
    return axis + (axis >= 0)


def _axis(tensor: Expression) -> int | None:
    known = rule_kit.known(tensor)
    return None if known is None else int(known[0])


def elementwise(b: Batch, u: Use) -> Any:
    if not getattr(u, "incompatible_shape_error", True):
        return None
    if not b.step.op.broadcasts:
        return b.again({})
    rank = max(map(_rank, b.operands))
    return b.again({x: _aligned(getattr(u, x), rank) for x in b.step.names})


def _on_last_axes(b: Batch, u: Use) -> Any:
    ranks = {_rank(x) for x, name in zip(b.operands, b.step.names, strict=True) if name != "k"}
    return b.again({}) if len(ranks) == 1 else None


def _along_axes(name: str, b: Batch, u: Use) -> Any:
    axes = getattr(u, name)
    if (known := rule_kit.known(axes)) is None:
        return None
    shifted = np.array([_shifted(axis) for axis in known], axes.dtype)
    return b.again({name: shifted.reshape(spec_of(axes).dims).tolist()})


def _on_rows(names: str, b: Batch, u: Use) -> Any:
    """For an op whose first axis is a batch already. Its other tensors must be shared."""
    merged, shared = names.split(), dict[str, Any]()
    if getattr(u, "data_format", "") == "NCHW" and _rank(getattr(u, merged[-1])) < 3:
        return None
    for name, value in zip(b.step.names, b.operands, strict=True):
        if name not in merged and isinstance(value, Mapped):
            return None
        shared[name] = value
    whole = {name: b.whole(shared[name]) for name in merged}
    rows = rule_kit.dims(whole[merged[0]])[1]
    for name in {"input_sizes", "orig_input_shape"} & shared.keys():
        sizes = rule_kit.as_dtype(shared[name], INT64)
        if partial_shape(sizes) != (4,):
            return None
        shared[name] = _joined([b.size * sizes[0]], sizes[1:])
    outputs = b.again(shared | {name: rule_kit.merge_leading(x, 2) for name, x in whole.items()})
    return [builders.reshape(y, [b.size, rows, *rule_kit.dims(y)[1:]]) for y in outputs]


def _product(names: str, b: Batch, u: Use) -> Any:
    x, y, flip_x, flip_y = (getattr(u, name) for name in names.split())
    rank = max(_rank(x), _rank(y))
    left, right = _aligned(x, rank), _aligned(y, rank)
    inner = partial_shape(left)[-2 if flip_x else -1], partial_shape(right)[-1 if flip_y else -2]

    def flipped(tensor: Expression, flips: bool = True) -> Expression:
        last = rule_kit.rank(tensor) - 1
        return moved(tensor, last, last - flips)

    if inner == (1, 1):
        return builders.mul(flipped(left, flip_x), flipped(right, flip_y))
    if rule_kit.rank(left) == 2 and partial_shape(right)[-2 if flip_y else -1] == 1:
        # A shared matrix times each example's column is one product of rows.
        rows = flipped(right, not flip_y)
        return flipped(builders.batch_mat_mul_v2(rows, left, adj_y=not flip_x))
    return builders.batch_mat_mul_v2(left, right, adj_x=flip_x, adj_y=flip_y)


def _bias_add(b: Batch, u: Use) -> Any:
    if u.data_format == "NCHW":
        return _on_rows("value", b, u)
    value = b.whole(u.value)
    channels = [*[-1] * isinstance(u.bias, Mapped), rule_kit.dims(value)[-1]]
    bias = builders.require_shape(_aligned(u.bias, 1), channels, label="bias")
    rank = _rank(u.value)
    return builders.add_v2(value, _aligned(Mapped(bias), rank) if len(channels) > 1 else bias)


def _bias_add_grad(b: Batch, u: Use) -> Any:
    rank = _rank(u.out_backprop)
    channels = 2 if u.data_format == "NCHW" else rank
    return builders.sum(u.out_backprop.tensor, [x for x in range(1, rank + 1) if x != channels])


def _broadcast(value: Mapped, shape: Expression, b: Batch) -> Expression:
    return builders.broadcast_to(_aligned(value, partial_shape(shape)[0] or 0), b.sized(shape))


def _sum_to_shape(b: Batch, u: Use) -> Any:
    ones = _rank(u.input) - (partial_shape(u.shape)[0] or 0)
    return builders.reshape(
        builders.sum_to_shape(u.input.tensor, b.sized(u.shape, ones)), b.sized(u.shape)
    )


def _squeeze(b: Batch, u: Use) -> Any:
    shape = partial_shape(u.input.tensor)
    axes = [*map(_shifted, u.axis)] or [at for at, size in enumerate(shape) if at and size == 1]
    return builders.squeeze(u.input.tensor, axis=axes) if axes else u.input.tensor


def _transpose(b: Batch, u: Use) -> Any:
    known = rule_kit.known(u.perm)
    return None if known is None else b.again({"perm": [0, *map(_shifted, known)]})


def _pad(b: Batch, u: Use) -> Any:
    if isinstance(u.constant_values, Mapped):
        return None
    paddings = builders.reshape(_joined([0, 0], u.paddings), [-1, 2])
    return b.again({"paddings": paddings, "constant_values": u.constant_values})


def _slice(b: Batch, u: Use) -> Any:
    bounds = {"begin": 0, "end": 0, "strides": 1}
    tensors = {name: _joined([first], getattr(u, name)) for name, first in bounds.items()}
    if "shape" in b.step.names:
        tensors["shape"] = _joined([b.size], u.shape)
    used = (1 << (partial_shape(u.begin)[0] or 0)) - 1
    masks = {x: (getattr(u, x) & used) << 1 | (x in ("begin_mask", "end_mask")) for x in MASKS}
    return b.again(tensors, **masks)


def _one_hot(b: Batch, u: Use) -> Any:
    if isinstance(u.on_value, Mapped) or isinstance(u.off_value, Mapped):
        return None
    return b.again({"on_value": u.on_value, "off_value": u.off_value}, axis=_shifted(u.axis))


def _gather(b: Batch, u: Use) -> Any:
    if (axis := _axis(u.axis)) is None or u.batch_dims < 0:
        return None
    axis %= _rank(u.params)
    if u.batch_dims == 0 and not isinstance(u.params, Mapped):
        return moved(b.again({"params": u.params})[0], axis, 0)
    if u.batch_dims == 0 and not isinstance(u.indices, Mapped):
        return b.again({"indices": u.indices, "axis": axis + 1})
    return b.again({"axis": axis + 1}, batch_dims=u.batch_dims + 1)


def _segments(b: Batch, u: Use) -> Any:
    """Each example gets its own range of segments. An id outside that must not reach the next."""
    ids, count = (rule_kit.as_dtype(x, INT64) for x in (b.whole(u.segment_ids), u.num_segments))
    starts = Mapped(builders.range(np.int64(0), b.size, 1) * count)
    inside = builders.select_v2(ids < 0, -1, ids + _aligned(starts, _rank(u.segment_ids)))
    ids = builders.select_v2(ids >= count, builders.maximum(ids, count * b.size), inside)
    (sums,) = b.again({"segment_ids": ids, "num_segments": count * b.size})
    return builders.reshape(sums, [b.size, count, *rule_kit.dims(sums)[1:]])


def _each(names: str, rule: Callable[[Batch, Use], Any]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Callable[[Batch, Use], Any]] = {
    **_each("AddN Bitcast Cast StopGradient Softmax LogSoftmax TopKV2", _on_last_axes),
    **_each("MatrixDeterminant MatrixCofactors LogMatrixDeterminant MatrixInverse", _on_last_axes),
    **_each("Cholesky MatrixSolve MatrixTriangularSolve", _on_last_axes),
    **_each("Sum Mean Prod Max Min ExpandDims ConcatV2", partial(_along_axes, "axis")),
    **_each("Cumsum Cumprod CumulativeLogsumexp LinearRecurrence", partial(_along_axes, "axis")),
    "ArgMax": partial(_along_axes, "dimension"),
    **_each("Conv2D DepthwiseConv2dNative MaxPool LRN LRNWindowSum", partial(_on_rows, "input")),
    **_each("Conv2DBackpropInput", partial(_on_rows, "out_backprop")),
    **_each("DepthwiseConv2dNativeBackpropInput", partial(_on_rows, "out_backprop")),
    **_each("MaxPoolGrad MaxPoolGradGrad", partial(_on_rows, "orig_input orig_output grad")),
    "AvgPool": partial(_on_rows, "value"),
    "AvgPoolGrad": partial(_on_rows, "grad"),
    "LRNGrad": partial(_on_rows, "input_grads input_image output_image"),
    "SparseSoftmaxCrossEntropyWithLogits": partial(_on_rows, "features labels"),
    **_each("LowerBound UpperBound", partial(_on_rows, "sorted_inputs values")),
    "MatMul": partial(_product, "a b transpose_a transpose_b"),
    "BatchMatMulV2": partial(_product, "x y adj_x adj_y"),
    "BiasAdd": _bias_add,
    "BiasAddGrad": _bias_add_grad,
    "Reshape": lambda b, u: builders.reshape(u.tensor.tensor, b.sized(u.shape)),
    "RequireShape": lambda b, u: b.again({"shape": _joined([-1], u.shape)}),
    "BroadcastTo": lambda b, u: _broadcast(u.input, u.shape, b),
    "Fill": lambda b, u: _broadcast(u.value, u.dims, b),
    "SumToShape": _sum_to_shape,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Pack": lambda b, u: b.again({}, axis=_shifted(u.axis)),
    "PadV2": _pad,
    **_each("StridedSlice StridedSliceGrad", _slice),
    "OneHot": _one_hot,
    "GatherV2": _gather,
    **_each("UnsortedSegmentSum UnsortedSegmentProd", _segments),
    **_each("UnsortedSegmentMax UnsortedSegmentMin", _segments),
}
