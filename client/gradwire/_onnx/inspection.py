"""What `gradwire inspect` tells of a file, which need not be one that gradwire can run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from gradwire._onnx import files
from gradwire._onnx.expanding import inlined
from gradwire._onnx.graph import Reader
from gradwire._onnx.model import Model
from gradwire._onnx.weights.choosing import Choice
from gradwire._onnx.weights.deciding import Weight, Weights
from gradwire._onnx.weights.exporters import Exporter, module_of


def describe(path: Path, choice: Choice, tuned: Model | None = None) -> dict[str, Any]:
    """In the types of JSON. `tuned` is the same model with a new head or adapters."""
    with files.naming(path):
        proto = inlined(files.read_model(path))
        reader = Reader(proto, files.TensorReader(path, proto))
        graph = reader.whole(proto.graph)
    found = Weights(graph, Exporter(proto))
    weights = choice.applied(found.by_name()) if tuned is None else _with_new_layers(tuned)
    outputs = (proto if tuned is None else onnx.ModelProto.FromString(tuned._skeleton)).graph.output
    given = proto.graph.input
    return {
        "inputs": [_declared(x) for x in given if x.name in graph.inputs],
        "optional_inputs": [_declared(x) for x in given if x.name in graph.optional_inputs],
        "outputs": [_declared(x) for x in outputs],
        "missing_operators": list(reader.missing_operators),
        "unsupported": list(reader.lacks),
        "weights": [
            {
                "name": name,
                "dtype": weight.array.dtype.name,
                "shape": list(weight.array.shape),
                "readers": [
                    {"operator": node.kind, "name": node.name, "module": module_of(node)}
                    for node in weight.readers
                ],
                "trains": weight.trains,
                "reason": weight.reason,
            }
            for name, weight in weights.items()
        ],
        "trained_parameters": sum(x.array.size for x in weights.values() if x.trains),
        "notes": list(found.notes()),
    }


def _with_new_layers(model: Model) -> dict[str, Weight]:
    weights, trainable = dict(model._chosen), set(model.trainable)
    for name, weight in model._chosen.items():
        if name in model._head:
            weights[name] = replace(weight, trains=True, reason="the new head")
        elif weight.trains and name not in trainable:
            weights[name] = replace(weight, trains=False, reason="adapters train instead")
    for matrix, adapter in model._adapters.items():
        for name in adapter.down, adapter.up:
            readers = weights[matrix].readers
            weights[name] = Weight(model.weights[name], True, "an adapter", True, readers)
    return weights


def _declared(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    dtype = files.dtype_of(tensor.elem_type)
    named = files.dtype_name(tensor.elem_type) if dtype is None else dtype.name
    dims = [
        x.dim_value if x.HasField("dim_value") else str(x.dim_param) or None
        for x in tensor.shape.dim
    ]
    return {
        "name": value.name,
        "dtype": named if value.type.HasField("tensor_type") else "not a tensor",
        "shape": dims if tensor.HasField("shape") else None,
    }
