"""Writes a model with other weights, one weight at a time."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from gradwire._connection.session import Handle
from gradwire._connection.variables import BaseVariable
from gradwire._connection.weights import FilePath, checked_path
from gradwire._graph.nodes import Constant
from gradwire._onnx import editing, files, framing
from gradwire._onnx.graph import Graph
from gradwire._onnx.model import Model, require_model
from gradwire._onnx.quantizing.grids import require_finite
from gradwire._onnx.quantizing.writing import write_quantizers
from gradwire._shared import mapped
from gradwire._shared.atomic_files import replacing
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Array

# For each weight's length and tags.
_FIELD_BYTES = 32
# A runtime can map a weight that starts on a page.
_PAGE_BYTES = 4096


def save(model: Model, weights: Mapping[str, Any], path: FilePath) -> None:
    """Writes the model with these weights, and its own for the rest. Adapters are merged.

    A quantized model becomes a QDQ file with integer weights.
    A weight is an array, a `Variable` or a `RemoteTensor`. Those on one server are read in one
    view. Past 2 GiB the weights go into a second file, whose name ends in `.data`.
    """
    require_model("save", model)
    target = Path(os.path.realpath(checked_path("save", path)))
    arrays, proto = _fetched(model, weights), onnx.ModelProto.FromString(model._skeleton)
    _separate_weights(proto, model)
    contents = {
        name: framing.Content(x.nbytes, partial(_blocks, model, arrays, name))
        for name, x in model._graph.initializers.items()
        if name in arrays or name in model._copies
    }
    if model._quantization is not None:
        contents |= write_quantizers(proto, model._quantization, arrays)
        contents = {x.name: contents[x.name] for x in proto.graph.initializer if x.name in contents}
        for name in contents.keys() & model.trainable:
            # A file may have infinities of its own, in a mask that trains.
            if np.isfinite(model._graph_weights[name]).all():
                require_finite(f"the weight {name!r:.200}", arrays[name])
            mapped.release(model._graph_weights[name])
    pieces: dict[Path, Iterable[Any]] = {}
    size = proto.ByteSize() + sum([x.size + _FIELD_BYTES for x in contents.values()])
    if size > files.LARGEST_FILE:
        beside = target.with_name(f"{target.name}.data")
        pieces[beside] = _moved_out(proto, contents, beside.name)
    pieces[target] = framing.with_weights(proto, contents)
    try:
        with replacing(*pieces) as partials:
            for file, parts in zip(partials, pieces.values(), strict=True):
                file.writelines(parts)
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
    return arrays


def _blocks(model: Model, arrays: Mapping[str, Array], name: str) -> Iterable[memoryview]:
    copy = None if name in arrays else model._copies[name]
    weight = name if copy is None else copy.weight
    array = arrays[weight]
    if weight in model._adapters:
        array = model._adapters[weight].merged(array, arrays)
    array = np.asarray(array if copy is None else copy.array(array), order="C")
    mapped.release(arrays[weight])
    return mapped.blocks_of(array)


def _moved_out(
    proto: onnx.ModelProto, contents: dict[str, framing.Content], location: str
) -> Iterable[Any]:
    """Takes the weights out of `contents`, and gives the pieces of their own file."""
    parts, end = list[framing.Content](), 0
    for tensor in proto.graph.initializer:
        if (content := contents.pop(tensor.name, None)) is not None:
            gap = -end % _PAGE_BYTES if content.size >= _PAGE_BYTES else 0
            parts += [framing.Content(gap, partial(list, [bytes(gap)])), content]
            framing.refer_to(tensor, location, end + gap, content.size)
            end += gap + content.size
    return chain.from_iterable(part.blocks() for part in parts)


def _separate_weights(proto: onnx.ModelProto, model: Model) -> None:
    """Makes the changes in the file that loading made in the graph."""
    _rewire(proto.graph, model._graph)
    for name in model._found.origins:
        editing.add_initializer(proto, name, model._graph.initializers[name])


def _rewire(proto: onnx.GraphProto, graph: Graph) -> None:
    nodes = {node.position: node for node in graph.nodes}
    for position in reversed(range(len(proto.node))):
        if (node := nodes.get(position)) is None:
            del proto.node[position]
            continue
        proto.node[position].input[:] = node.inputs
        for attr in proto.node[position].attribute:
            if isinstance(inner := node.attrs.get(attr.name), Graph):
                _rewire(attr.g, inner)
