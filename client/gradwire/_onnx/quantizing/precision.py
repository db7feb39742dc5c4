"""Makes a model of 16-bit or 64-bit floats compute in float32. Its inputs and outputs stay."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gradwire._onnx import editing, files
from gradwire._onnx.quantizing.draft import Draft, rename
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, FLOAT64, Array

_HALVES = TensorProto.FLOAT16, TensorProto.BFLOAT16
_DTYPE_ATTRS = "to", "dtype", "stash_type", "softmax_precision"


def compute_in_float32(draft: Draft) -> None:
    """A formula in float64 keeps its precision, unless the layers' weights are float64 too."""
    is_double = any(x.array.dtype == FLOAT64 and x.array.ndim > 1 for x in draft.weights.values())
    others = {*_HALVES, *[TensorProto.DOUBLE] * is_double}
    if others.isdisjoint(getattr(*place) for place in _dtypes(draft)):
        return
    if any(node.op_type == "BitCast" for node in draft.nodes()):
        raise InvalidArgumentError(
            "it has a BitCast, so it cannot be made to compute in float32; export it in float32"
        )
    graph = draft.graph
    fed = {x.name for x in graph.input}
    inputs, outputs = (
        {x.name: code for x in values if (code := x.type.tensor_type.elem_type) in others}
        for values in (graph.input, graph.output)
    )
    outputs = {name: code for name, code in outputs.items() if name not in fed}
    for name, weight in draft.weights.items():
        if name not in fed and helper.np_dtype_to_tensor_dtype(weight.array.dtype) in others:
            draft.set_weight(name, replace(weight, array=_as_float32(weight.array)))
    draft.parts = {name: _as_float32(x) for name, x in draft.parts.items()}
    for tensor in files.tensors_in(graph):
        if tensor.data_type in others and tensor.name not in fed:
            array = _as_float32(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for owner, field in _dtypes(draft, inside_only=True):
        if getattr(owner, field) in others:
            setattr(owner, field, TensorProto.FLOAT)
    _cast_at_the_ends(draft, inputs, outputs)


def _cast_at_the_ends(draft: Draft, inputs: Collection[str], outputs: dict[str, int]) -> None:
    graph = draft.graph
    if stored := [name for name in outputs if name in draft.weights]:
        raise InvalidArgumentError(
            f"its output {stored[0]!r:.100} is a weight that is not float32; export it in float32"
        )
    editing.keep(graph.value_info, lambda x: x.name not in inputs)
    casts = [draft.node("Cast", [name], name, to=TensorProto.FLOAT) for name in inputs]
    draft.redirect({node.input[0]: node.output[0] for node in casts})
    for node in casts:
        graph.node.insert(0, node)
    inner = {name: draft.new_name(f"{name}/float32") for name in outputs}
    declared = [x.name for x in graph.output]
    rename(graph, inner)
    for value, name in zip(graph.output, declared, strict=True):
        value.name = name
    for name, code in outputs.items():
        graph.node.append(draft.node("Cast", [inner[name]], name, to=code))
        graph.node[-1].output[0] = name


def _dtypes(draft: Draft, *, inside_only: bool = False) -> Iterator[tuple[Any, str]]:
    """Each message that names a dtype, and its field for that."""
    if not inside_only:
        yield from ((x, "data_type") for x in files.tensors_in(draft.graph))
    for graph in draft.graphs():
        ends = () if inside_only and graph is draft.graph else (*graph.input, *graph.output)
        for value in (*graph.value_info, *ends):
            is_list = value.type.HasField("sequence_type")
            type = value.type.sequence_type.elem_type if is_list else value.type
            yield type.tensor_type, "elem_type"
        yield from ((x, "i") for n in graph.node for x in n.attribute if x.name in _DTYPE_ATTRS)


def _as_float32(array: Array) -> Array:
    if array.dtype == FLOAT64:
        # A mask holds the lowest number of its dtype, and an infinity there would give NaN.
        limit = np.finfo(FLOAT32).max
        array = np.where(np.isfinite(array), array.clip(-limit, limit), array)
    return array.astype(FLOAT32, copy=False)
