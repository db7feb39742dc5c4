"""Puts a new linear layer at the end of a model, in ONNX's own operators."""

from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gradwire._onnx import editing
from gradwire._onnx.features import Features, Finder
from gradwire._onnx.model import Model, require_model
from gradwire._onnx.new_layers import LARGEST_SIDE, first_values, generator, require_count
from gradwire._onnx.paths import following, mask_for
from gradwire._shared.declarations.spec import PartialShape, require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, INT64, Array

_LOGITS = "logits"
# From these opsets on, the axes are an input.
_AXES_AS_INPUT = {"ReduceSum": 13, "ReduceMean": 18}


def head(
    model: Model,
    classes: int,
    *,
    tensor: str | None = None,
    pool: Literal["first", "mean"] | None = None,
    seed: int = 0,
) -> Model:
    """The model with a new linear layer, whose output `logits` comes first.

    It replaces the last linear layer if the first output comes from one, and otherwise follows
    that output; or it follows `tensor`. `pool` takes the first token, or the mean of the pixels or
    of the tokens under `attention_mask`. Without it, each token or pixel gets its own logits.
    """
    require_model("head", model)
    model._require_float("head")
    require_count("head: classes", classes, LARGEST_SIDE)
    require(tensor is None or isinstance(tensor, str), "head: tensor", tensor, "a tensor's name")
    require(pool in (None, "first", "mean"), "head: pool", pool, "'first', 'mean' or None")
    is_free = _LOGITS not in [*model.inputs, *model._graph.optional_inputs, *model._in_file]
    require(is_free, "head: an input or weight of the model", _LOGITS, "another name")
    random, proto = generator("head", seed), onnx.ModelProto.FromString(model._skeleton)
    finder = Finder(model, _stated_shapes(proto.graph))
    features = finder.before_last_layer(model.outputs[0]) if tensor is None else finder.at(tensor)
    if pool is not None and len(features.shape) == 2:
        raise InvalidArgumentError(
            f"head: pool is {pool!r}, but {features.name!r:.100} has one row of features for each "
            "example already; leave it out, or choose an earlier tensor with --head-on"
        )
    mask = _mask_of(model, features) if pool == "mean" else None

    gone = following(model._graph, features.replaced) if features.replaced else set()
    editing.keep(proto.graph.output, lambda x: x.name not in {*gone, _LOGITS})
    renamed = editing.free_name(proto.graph, _LOGITS)
    features = features._replace(name=renamed) if features.name == _LOGITS else features
    editing.prune(proto.graph, [features.name])

    layer, width = _Layer(proto, model._opset), features.shape[features.axis] or 0
    weight = first_values(random, (classes, width), width, features.dtype)
    bias = first_values(random, (classes,), width, features.dtype)
    shape = layer.linear(layer.pooled(features, pool, mask), weight, bias)
    code = helper.np_dtype_to_tensor_dtype(features.dtype)
    sizes = [_batch_of(proto.graph, model) if shape[0] is None else shape[0], *shape[1:]]
    proto.graph.output.insert(0, helper.make_tensor_value_info(_LOGITS, code, sizes))
    return model._with_head(proto, layer.weights)


def _stated_shapes(graph: onnx.GraphProto) -> dict[str, PartialShape]:
    return {
        x.name: tuple([max(n.dim_value, 0) or None for n in x.type.tensor_type.shape.dim])
        for x in (*graph.value_info, *graph.output)
    }


def _batch_of(graph: onnx.GraphProto, model: Model) -> str | None:
    """The name that the inputs give to it."""
    shapes = [x.type.tensor_type.shape.dim for x in graph.input if x.name in model.inputs]
    names = {dims[0].dim_param for dims in shapes if dims}
    return names.pop() or None if len(names) == 1 else None


def _mask_of(model: Model, features: Features) -> str | None:
    """The input that marks the real tokens among those of the features."""
    graph, has_tokens = model._graph, len(features.shape) == 3 and features.axis == 2
    if not has_tokens or (mask := mask_for(graph, features.name)) is None:
        return None
    shape = graph.inputs[mask].shape or ()
    require(len(shape) == 2, f"head: the shape of {mask}", list(shape), "[batch, tokens] to pool")
    return mask


class _Layer:
    """Adds nodes that are valid in every opset from 7."""

    def __init__(self, proto: onnx.ModelProto, opset: int) -> None:
        self._proto, self._opset, self._taken = proto, opset, editing.names_in(proto.graph)
        self._taken.update(node.name for node in proto.graph.node)
        self.weights: dict[str, Array] = {}

    def pooled(self, features: Features, pool: str | None, mask: str | None) -> Features:
        x, shape, axis = features.name, features.shape, features.axis
        places = [other for other in range(1, len(shape)) if other != axis]
        is_one_place = all(shape[other] == 1 for other in places)
        if pool is None and not (is_one_place and len(places) > 1):
            return features
        if pool == "first" and not is_one_place:
            label = f"head: to take the first token, the shape of {x!r:.100}"
            require(len(places) == 1, label, list(shape), "one with three axes; use the mean")
            x = self._node("Gather", x, self._integers(0), axis=places[0])
        elif mask is None:
            x = self._node("Flatten", self._reduced("ReduceMean", x, places))
        else:
            x = self._node("Flatten", self._node("MatMul", self._shares(mask, features), x))
        return features._replace(name=x, shape=(shape[0], shape[axis]), axis=1)

    def linear(self, features: Features, weight: Array, bias: Array) -> PartialShape:
        """Gives the shape of the logits, whose classes are where the features were."""
        x, shape, axis = features.name, features.shape, features.axis
        if axis < len(shape) - 1:
            require(axis == 1, "head: the axis of the features", axis, "1 or the last, or a pool")
            weight = weight.reshape(*weight.shape, *[1] * (len(shape) - 2))
        own = self._weight("head.weight", weight), self._weight("head.bias", bias)
        if len(shape) == 2:
            self._node("Gemm", x, *own, transB=1)
        elif axis == 1:
            self._node("Conv", x, *own)
        else:
            self._node("Add", self._node("MatMul", x, self._node("Transpose", own[0])), own[1])
        self._proto.graph.node[-1].output[0] = _LOGITS
        return *shape[:axis], len(bias), *shape[axis + 1 :]

    def _shares(self, mask: str, features: Features) -> str:
        """[batch, 1, tokens]: each token's share of the mean. A row with no tokens gets zeros."""
        real = self._node(
            "Cast", self._node("Cast", mask, to=TensorProto.BOOL), to=TensorProto.FLOAT
        )
        tiny = self._node("Constant", value=numpy_helper.from_array(np.array(1e-30, FLOAT32)))
        count = self._node("Add", self._reduced("ReduceSum", real, [1]), tiny)
        shares = self._node("Reshape", self._node("Div", real, count), self._integers([0, 1, -1]))
        return self._node("Cast", shares, to=helper.np_dtype_to_tensor_dtype(features.dtype))

    def _reduced(self, kind: str, x: str, axes: list[int]) -> str:
        if self._opset >= _AXES_AS_INPUT[kind]:
            return self._node(kind, x, self._integers(axes))
        return self._node(kind, x, axes=axes)

    def _node(self, kind: str, *inputs: str, **attrs: Any) -> str:
        name = editing.new_name(f"/head/{kind}", self._taken)
        output = editing.new_name(f"{name}_output", self._taken)
        self._proto.graph.node.append(helper.make_node(kind, inputs, [output], name, **attrs))
        return output

    def _integers(self, values: Any) -> str:
        name, array = editing.new_name("/head/integers", self._taken), np.array(values, INT64)
        editing.add_initializer(self._proto, name, array).raw_data = array.tobytes()
        return name

    def _weight(self, wanted: str, array: Array) -> str:
        self.weights[name := editing.new_name(wanted, self._taken)] = array
        editing.add_initializer(self._proto, name, array)
        return name
