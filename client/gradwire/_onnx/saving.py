"""Writes a model with other weights."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from gradwire._base.drafts import replacing
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import Array, bytes_of
from gradwire._connection.session import Handle
from gradwire._connection.variables import BaseVariable
from gradwire._connection.weights import FilePath, checked_path
from gradwire._declarations.spec import require
from gradwire._graph.nodes import Constant
from gradwire._onnx import files
from gradwire._onnx.model import Model

# For each weight's length and tags.
_FIELD_BYTES = 32
_FIRST_WITH_UNLISTED_INITIALIZERS = 4


def save(model: Model, weights: Mapping[str, Any], path: FilePath) -> None:
    """Writes the model with these weights, and its own for the rest.

    A weight is an array, a `Variable` or a `RemoteTensor`. Those on one server are read in one
    view. Past 2 GiB the weights go into a second file, whose name ends in `.data`.
    """
    require(isinstance(model, Model), "save: model", model, "what gradwire.onnx.load gives")
    target = Path(os.path.realpath(checked_path("save", path)))
    arrays, proto = _fetched(model, weights), onnx.ModelProto.FromString(model._skeleton)
    _separate_weights(proto, model, arrays)
    tensors = [tensor for tensor in proto.graph.initializer if tensor.name in arrays]
    size = proto.ByteSize() + sum([x.nbytes + _FIELD_BYTES for x in arrays.values()])
    contents: dict[Path, Iterable[Any]] = {}
    if size <= files.LARGEST_FILE:
        for tensor in tensors:
            tensor.raw_data = arrays[tensor.name].tobytes()
    else:
        beside, offset = target.with_name(f"{target.name}.data"), 0
        contents[beside] = [bytes_of(arrays[tensor.name]) for tensor in tensors]
        for tensor in tensors:
            length, tensor.data_location = arrays[tensor.name].nbytes, tensor.EXTERNAL
            for key, value in ("location", beside.name), ("offset", offset), ("length", length):
                tensor.external_data.add(key=key, value=str(value))
            offset += length
    contents[target] = [proto.SerializeToString()]
    try:
        with replacing(*contents) as drafts:
            for draft, parts in zip(drafts, contents.values(), strict=True):
                draft.writelines(parts)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _fetched(model: Model, weights: Mapping[str, Any]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    by_session: dict[Any, dict[str, Any]] = {}
    for name, x in model._checked_weights(weights).items():
        if isinstance(x, Constant):
            arrays[name] = np.asarray(x.array, x.dtype, "C")
        elif isinstance(x, (BaseVariable, Handle)):
            by_session.setdefault(x._session, {})[name] = x
        else:
            raise InvalidArgumentError(
                f"save: the weight {name!r} is {x!r}, expected an array, a Variable or a "
                "RemoteTensor"
            )
    for session, remote in by_session.items():
        arrays |= session.run(remote, session.long_call(None))
    copies = {k: x.array(arrays[x.weight]) for k, x in model._copies.items() if k not in arrays}
    return {k: x for k, x in (arrays | copies).items() if k in model._graph.initializers}


def _separate_weights(proto: onnx.ModelProto, model: Model, arrays: Mapping[str, Array]) -> None:
    """Makes the changes in the file that loading made in the graph."""
    graph, nodes = proto.graph, {node.position: node for node in model._graph.nodes}
    for position in reversed(range(len(graph.node))):
        if position in nodes:
            graph.node[position].input[:] = nodes[position].inputs
        else:
            del graph.node[position]
    for name in model._found.origins:
        code, shape = onnx.helper.np_dtype_to_tensor_dtype(arrays[name].dtype), arrays[name].shape
        graph.initializer.add(name=name, data_type=code, dims=shape)
        if proto.ir_version < _FIRST_WITH_UNLISTED_INITIALIZERS:
            graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
