"""What `gradwire inspect` tells of a file, which need not be one that gradwire can run."""

from pathlib import Path
from typing import Any

import onnx

from gradwire._onnx import files
from gradwire._onnx.graph import Reader
from gradwire._onnx.weights.choosing import Choice
from gradwire._onnx.weights.deciding import Weights
from gradwire._onnx.weights.exporters import Exporter, module_of


def describe(path: Path, choice: Choice) -> dict[str, Any]:
    """In the types of JSON."""
    with files.naming(path):
        proto = files.read_model(path)
        reader = Reader(proto, files.TensorReader(path, proto))
        graph = reader.whole(proto.graph)
    found = Weights(graph, Exporter(proto))
    weights = choice.applied(found.by_name())
    return {
        "inputs": [_declared(x) for x in proto.graph.input if x.name in graph.inputs],
        "outputs": [_declared(x) for x in proto.graph.output],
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
