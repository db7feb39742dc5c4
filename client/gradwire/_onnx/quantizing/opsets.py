"""Raises a model's opset, and rewrites the nodes whose operators have changed on the way.

onnx.version_converter (1.24) changes what opset 10's Resize computes where it shrinks, with no
error, and gives a GroupNormalization that cannot run.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from gradwire._onnx.editing import attrs_of, set_attrs
from gradwire._onnx.quantizing.draft import Draft, rank_of
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, INT64, Array

# The rules write nodes for the first of these, and know of every change up to the second.
_LOWEST, _HIGHEST = 13, 21
_REDUCTIONS = "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"


def raise_opset(draft: Draft, opset: int) -> None:
    if any(node.op_type == "GroupNormalization" for node in draft.nodes()):
        # Its first version was withdrawn, and onnx.checker refuses that.
        opset = max(opset, 21)
    if opset > draft.opset:
        require(opset <= _HIGHEST, "the opset to raise it to", opset, f"at most {_HIGHEST}")
        raising = Raising(draft, max(opset, _LOWEST))
        draft.rewrite(raising.nodes_for)
        draft.opset = raising.opset
    # Loading has refused the nodes of every other domain.
    del draft.proto.opset_import[:]
    draft.proto.opset_import.append(helper.make_opsetid("", draft.opset))
    if draft.opset <= _HIGHEST:
        needed = helper.find_min_ir_version_for(list(draft.proto.opset_import))
        draft.proto.ir_version = max(draft.proto.ir_version, needed)


class Raising:
    """From the draft's opset to a later one."""

    def __init__(self, draft: Draft, opset: int) -> None:
        self._draft, self.opset = draft, opset
        self._made: list[NodeProto] = []
        self._beside = ""

    def nodes_for(self, old: NodeProto) -> list[NodeProto]:
        """A rule edits a copy of the node, and may put other nodes before it."""
        changes = _CHANGES.get(old.op_type, {}).items()
        rules = [rule for version, rule in changes if self._draft.opset < version <= self.opset]
        if not rules:
            return [old]
        node = NodeProto()
        node.CopyFrom(old)
        self._made, self._beside = [], old.name or old.output[0]
        for rule in rules:
            rule(self, node)
        return [*self._made, node]

    def add(self, kind: str, *inputs: str, **attrs: Any) -> str:
        self._made.append(self._draft.node(kind, inputs, self._beside, **attrs))
        return str(self._made[-1].output[0])

    def constant(self, value: Any, dtype: Any = INT64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def rank(self, name: str) -> int | None:
        return rank_of(self._types.get(name))

    def dtype(self, name: str) -> Any:
        """Of a tensor that holds floats."""
        code = self._types[name].elem_type if name in self._types else 0
        return helper.tensor_dtype_to_np_dtype(code or TensorProto.FLOAT)

    def value(self, name: str) -> Array | None:
        """If the file holds it."""
        if name in self._draft.weights:
            return self._draft.array(name)
        return numpy_helper.to_array(self._stored[name]) if name in self._stored else None

    def is_read(self, name: str) -> bool:
        return name in self._read

    def refuse(self, node: NodeProto, what: str) -> None:
        raise InvalidArgumentError(
            f"it needs opset {self.opset}, which has no {what} like that of its node "
            f"{node.name or node.output[0]!r:.100}; export it with opset {self.opset} or later"
        )

    @cached_property
    def _types(self) -> dict[str, Any]:
        return self._draft.types()

    @cached_property
    def _read(self) -> set[str]:
        return set(self._draft.readers())

    @cached_property
    def _stored(self) -> dict[str, onnx.TensorProto]:
        nodes = [x for x in self._draft.nodes() if x.op_type == "Constant"]
        found = {x.output[0]: x.attribute[0].t for x in nodes if x.attribute[0].HasField("t")}
        return found | {x.name: x for graph in self._draft.graphs() for x in graph.initializer}


_Rule = Callable[[Raising, NodeProto], None]


def _take(node: NodeProto, name: str, default: Any = None) -> Any:
    value = attrs_of(node).get(name, default)
    set_attrs(node, **{name: None})
    return value


def _as_inputs(*integers: str, floats: tuple[str, ...] = ()) -> _Rule:
    """For attrs that have become inputs, in this order. `floats` take the first input's dtype."""

    def move(raising: Raising, node: NodeProto) -> None:
        for name in (*integers, *floats):
            if (value := _take(node, name)) is None or value == []:
                node.input.append("")
            else:
                dtype = raising.dtype(node.input[0]) if name in floats else INT64
                node.input.append(raising.constant([value] if name == "k" else value, dtype))
        while not node.input[-1]:
            node.input.pop()

    return move


def _then_reshape(raising: Raising, node: NodeProto, x: str, **attrs: Any) -> None:
    """The node runs on `x`, and its result gets the shape of its own first input."""
    result = raising.add(node.op_type, x, *node.input[1:], **attrs_of(node) | attrs)
    node.op_type, node.input[:] = "Reshape", [result, raising.add("Shape", node.input[0])]
    del node.attribute[:]


def _softmax(raising: Raising, node: NodeProto) -> None:
    """It took all the axes from `axis` on as one."""
    axis = attrs_of(node).get("axis", 1)
    if axis == -1 or raising.rank(node.input[0]) == axis + 1:
        set_attrs(node, axis=-1)
    else:
        _then_reshape(raising, node, raising.add("Flatten", node.input[0], axis=axis), axis=-1)


def _group_normalization(raising: Raising, node: NodeProto) -> None:
    """It had a scale for each group, so each group becomes one channel."""
    shape = raising.constant([0, attrs_of(node)["num_groups"], -1])
    _then_reshape(raising, node, raising.add("Reshape", node.input[0], shape))


def _upsample(raising: Raising, node: NodeProto) -> None:
    scales = node.input[1:] or [raising.constant(_take(node, "scales"), FLOAT32)]
    node.op_type, node.input[1:] = "Resize", ["", *scales]
    set_attrs(node, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _first_resize(raising: Raising, node: NodeProto) -> None:
    """Its nearest pixel was the one before where it grew, and the one after where it shrank."""
    (x, scales), known = node.input, raising.value(node.input[1])
    is_nearest = attrs_of(node).get("mode", b"nearest") == b"nearest"
    if is_nearest and (known is None or (known < 1).any()):
        one = raising.constant(1, FLOAT32)
        attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
        shrunk = raising.add("Resize", x, "", raising.add("Min", scales, one), **attrs)
        node.input[:] = shrunk, raising.add("Max", scales, one)
    _upsample(raising, node)


def _resize(raising: Raising, node: NodeProto) -> None:
    """An empty input stood for none."""
    if len(node.input) > 3 and node.input[3]:
        sizes = raising.value(node.input[3])
        node.input[3 if sizes is not None and not sizes.size else 2] = ""
    attrs = attrs_of(node)
    if attrs.get("coordinate_transformation_mode") == b"tf_half_pixel_for_nn":
        if (attrs.get("mode", b"nearest"), attrs.get("nearest_mode")) != (b"nearest", b"floor"):
            raising.refuse(node, "Resize")
        rounding = "round_prefer_ceil"
        set_attrs(node, coordinate_transformation_mode="half_pixel", nearest_mode=rounding)


def _batch_normalization(raising: Raising, node: NodeProto) -> None:
    """More outputs were what asked for training mode."""
    if any(map(raising.is_read, node.output[3:])):
        raising.refuse(node, "BatchNormalization")
    if len(node.output) > 1:
        node.output[:] = [*node.output, ""][:3]
        set_attrs(node, training_mode=1)


def _dropout(raising: Raising, node: NodeProto) -> None:
    """Its mask had the dtype of its data."""
    if any(map(raising.is_read, node.output[1:])):
        raising.refuse(node, "Dropout")
    del node.output[1:]


def _one_hot(raising: Raising, node: NodeProto) -> None:
    """A negative index was out of range, and did not count from the end."""
    indices = raising.add("Cast", node.input[0], to=TensorProto.INT64)
    is_negative = raising.add("Less", indices, raising.constant(0))
    node.input[0] = raising.add("Where", is_negative, raising.constant(2**31 - 1), indices)


def _split(_: Raising, node: NodeProto) -> None:
    if not any(node.input[1:]):
        set_attrs(node, num_outputs=len(node.output))


def _roi_align(_: Raising, node: NodeProto) -> None:
    set_attrs(node, coordinate_transformation_mode="output_half_pixel")


def _grid_sample(_: Raising, node: NodeProto) -> None:
    set_attrs(node, mode=attrs_of(node).get("mode", b"linear").removeprefix(b"bi"))


def _scatter(_: Raising, node: NodeProto) -> None:
    node.op_type = "ScatterElements"


# By the opset in which an operator changed. Any other change only allows more.
_CHANGES: dict[str, dict[int, _Rule]] = {
    "BatchNormalization": {9: lambda _, x: set_attrs(x, spatial=None), 14: _batch_normalization},
    "Clip": {11: _as_inputs(floats=("min", "max"))},
    "Dropout": {10: _dropout, 12: lambda _, node: set_attrs(node, ratio=None)},
    "GridSample": {20: _grid_sample},
    "GroupNormalization": {21: _group_normalization},
    "OneHot": {11: _one_hot},
    "Pad": {11: _as_inputs("pads", floats=("value",))},
    "Resize": {11: _first_resize, 13: _resize},
    "RoiAlign": {16: _roi_align},
    "Scan": {9: lambda raising, node: raising.refuse(node, "Scan")},
    "Scatter": {11: _scatter},
    "Slice": {10: _as_inputs("starts", "ends", "axes")},
    "Split": {13: _as_inputs("split"), 18: _split},
    "TopK": {10: _as_inputs("k")},
    "Upsample": {10: _upsample},
    **{kind: {13: _softmax} for kind in ("Hardmax", "LogSoftmax", "Softmax")},
    **{kind: {13: _as_inputs("axes")} for kind in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{f"Reduce{kind}": {18: _as_inputs("axes")} for kind in _REDUCTIONS},
}
