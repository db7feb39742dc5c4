"""A model while it is being rewritten: its file's graph, and its weights beside that."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from gradwire._onnx import editing, files, saving
from gradwire._onnx.graph import Graph, Reader
from gradwire._onnx.model import Model
from gradwire._onnx.weights.choosing import Choice
from gradwire._onnx.weights.deciding import Weight
from gradwire._onnx.weights.exporters import modules_of
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Array, compute_dtype

LAYERS = "Conv", "ConvTranspose", "Gemm", "MatMul"


class Draft:
    """Its nodes are in order, and no two tensors share a name, even in different branches."""

    def __init__(self, model: Model) -> None:
        """With the model's present weights, and its adapters merged into them."""
        self._model, self.opset = model, model._opset
        self.proto = onnx.ModelProto.FromString(model._skeleton)
        self.graph = self.proto.graph
        _follow(self.graph, model._graph)
        for name in model._found.origins:
            editing.add_initializer(self.proto, name, model._graph.initializers[name])
        # No runtime takes a weight for a constant while a caller may give another.
        fed = model._graph.all_inputs
        editing.keep(self.graph.input, lambda x: x.name in fed)
        self.proto.ir_version = max(self.proto.ir_version, editing.FIRST_WITH_UNLISTED_INITIALIZERS)

        arrays = saving._fetched(model, {})
        for name, adapter in model._adapters.items():
            wide = arrays[name].astype(compute_dtype(arrays[name].dtype), copy=False)
            arrays[name] = adapter.merged(wide, arrays)
        self.copies = dict(model._copies)
        # The weights that only their copies stand for in the graph.
        self.parts = {x: arrays[x] for x in model._chosen if x not in model._found.untied}
        # Every float initializer. A copy's array tells only its dtype and shape.
        self.weights = {k: _as_chosen(model, k, arrays) for k in model._found.untied}
        self._tensors = {x.name: x for x in self.graph.initializer}
        self._taken = {*editing.names_in(self.graph), *self.parts}
        self._taken.update(node.name for node in self.nodes())
        self._make_names_unique()

    def graphs(self) -> Iterator[GraphProto]:
        return editing.graphs_in(self.graph)

    def nodes(self) -> Iterator[NodeProto]:
        """Each after those that make its inputs."""
        return (node for graph in self.graphs() for node in graph.node)

    def readers(self) -> dict[str, list[NodeProto | None]]:
        """None stands for a graph's outputs."""
        found: dict[str, list[NodeProto | None]] = defaultdict(list)
        for graph in self.graphs():
            for node in graph.node:
                for name in filter(None, node.input):
                    found[name].append(node)
            for value in graph.output:
                found[value.name].append(None)
        return found

    def is_tied(self, name: str) -> bool:
        return name in self.copies or any(x.weight == name for x in self.copies.values())

    def array(self, name: str) -> Array:
        """Of a float initializer."""
        if (tie := self.copies.get(name)) is None:
            return self.weights[name].array
        is_part = tie.weight in self.parts
        return tie.array(self.parts[tie.weight] if is_part else self.weights[tie.weight].array)

    def types(self) -> dict[str, Any]:
        """Those that the file declares or ONNX can infer, as `TypeProto.Tensor`."""
        bare = copy.deepcopy(self.proto)
        editing.keep(bare.graph.initializer, lambda x: x.name not in self.weights)
        for name in self.weights.keys() - {x.name for x in bare.graph.input}:
            x = self._tensors[name]
            bare.graph.input.append(helper.make_tensor_value_info(name, x.data_type, x.dims))
        try:
            bare = onnx.shape_inference.infer_shapes(bare, data_prop=True)
        except onnx.shape_inference.InferenceError:
            # It disagrees with what the file declares.
            bare = self.proto
        graphs = editing.graphs_in(bare.graph)
        values = (x for graph in graphs for x in (*graph.value_info, *graph.output, *graph.input))
        return {x.name: x.type.tensor_type for x in values}

    def new_name(self, wanted: str) -> str:
        return editing.new_name(wanted, self._taken)

    def node(self, kind: str, inputs: Sequence[str], beside: str, **attrs: Any) -> NodeProto:
        """With a new output, which is named after the tensor that it stands beside."""
        name = self.new_name(f"{beside}/{kind}")
        return helper.make_node(kind, inputs, [name], name, **attrs)

    def constant(self, value: Array, beside: str) -> NodeProto:
        return self.node("Constant", [], beside, value=numpy_helper.from_array(value))

    def rewrite(self, rule: Callable[[NodeProto], Iterable[NodeProto]]) -> None:
        """Replaces each node by those that the rule gives for it."""
        # From the inside out, since a node's branches are copied with it.
        for graph in reversed(list(self.graphs())):
            made = GraphProto(node=[new for node in graph.node for new in rule(node)])
            del graph.node[:]
            graph.node.extend(made.node)

    def bypass(self, nodes: Iterable[NodeProto]) -> None:
        """Their readers read their first inputs instead. They come in order."""
        sources: dict[str, str] = {}
        for node in nodes:
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
        self.redirect(sources)

    def redirect(self, names: Mapping[str, str]) -> None:
        """Has every node read other tensors in place of these."""
        for node in self.nodes():
            node.input[:] = [names.get(x, x) for x in node.input]

    def set_weight(self, name: str, weight: Weight) -> None:
        """A new one, or one with another dtype or shape."""
        if name not in self._tensors:
            self._tensors[name] = self.graph.initializer.add(name=name)
        tensor, self.weights[name] = self._tensors[name], weight
        tensor.data_type = helper.np_dtype_to_tensor_dtype(weight.array.dtype)
        tensor.dims[:] = weight.array.shape
        for value in (x for graph in self.graphs() for x in graph.value_info if x.name == name):
            value.type.CopyFrom(helper.make_tensor_type_proto(tensor.data_type, tensor.dims))

    def made_from(self, array: Array, sources: Iterable[str], how: str) -> Weight:
        """A weight that trains if one of its sources did, and that their patterns match."""
        parents = {name: self.weights[name] for name in sources}
        names = [x for name, parent in parents.items() for x in (name, *parent.other_names)]
        trains = any(x.trains for x in parents.values())
        reason = f"{how} {', '.join(map(repr, parents)) or 'constants'}"
        return Weight(np.asarray(array, order="C"), trains, reason, True, [], names)

    def prune(self) -> None:
        """Drops what leads to no output. The inputs stay, and so does the weight of a copy."""
        for graph in reversed(list(self.graphs())):
            editing.prune(graph, [x.name for x in graph.input] + self._tied_to(graph))
        self._tensors = {x.name: x for x in self.graph.initializer}
        self.weights = {k: x for k, x in self.weights.items() if k in self._tensors}
        self.copies = {k: x for k, x in self.copies.items() if k in self._tensors}
        self.parts = {k: x for k, x in self.parts.items() if self.is_tied(k)}

    def finished(self) -> Model:
        """What trains and what is tied stays as it was decided for the exporter's own graph."""
        model, other = self._model, copy.copy(self._model)
        arrays = {name: x.array for name, x in self.weights.items()}
        reader = Reader(self.proto, files.TensorReader(Path(model._file), self.proto, known=arrays))
        other._graph = graph = reader.whole(self.graph)
        if reader.lacks:
            lacks = "; ".join(reader.lacks)
            raise InvalidArgumentError(
                f"in opset {self.opset} it uses what gradwire lacks: {lacks}"
            )
        padding = {x.outputs[0]: x.padding_index for x in model._graph.every_node() if x.outputs}
        for node in graph.every_node():
            node.padding_index = padding.get(node.outputs[0]) if node.kind == "Gather" else None
        other._opset, other._in_file = self.opset, arrays
        other._skeleton = self.proto.SerializeToString(deterministic=True)
        other._found = model._found.carried_over(graph, self.weights, self.copies, self.parts)
        other._head = [name for name in model._head if name in self.weights]
        other._adapters, other._adapter_weights, other._is_adapted = {}, {}, False
        other._choose(Choice())
        return other

    def _tied_to(self, graph: GraphProto) -> list[str]:
        return [x.weight for x in self.copies.values()] if graph is self.graph else []

    def _make_names_unique(self) -> None:
        seen = set[str]()
        for graph in self.graphs():
            own = editing.defined_in(graph) - {""}
            if names := {x: self.new_name(x) for x in sorted(own & seen)}:
                rename(graph, names)
            seen |= own


def rename(graph: GraphProto, names: dict[str, str]) -> None:
    """Of tensors that it defines."""
    editing.redirect(graph, names)
    values: list[Any] = [*graph.input, *graph.initializer, *graph.value_info, *graph.output]
    for value in values:
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.output[:] = [names.get(x, x) for x in node.output]


def is_idle(node: NodeProto) -> bool:
    """Whether it leaves a float32 tensor as it is."""
    is_cast = node.op_type == "Cast" and editing.attrs_of(node)["to"] == onnx.TensorProto.FLOAT
    return bool(is_cast or node.op_type == "Identity")


def rank_of(type: Any) -> int | None:
    """For an entry of `Draft.types`, or for None."""
    return len(type.shape.dim) if type is not None and type.HasField("shape") else None


def _as_chosen(model: Model, name: str, arrays: dict[str, Array]) -> Weight:
    """Its readers' names and modules become names of its own, since a reader may go."""
    own, tie = model._found.untied[name], model._copies.get(name)
    chosen = model._chosen[name if tie is None else tie.weight]
    trains = chosen.trains or name in model._head
    # A layer stays, and may come to read only a part of this weight.
    going = [node for node in own.readers if node.kind not in LAYERS]
    readers = [x for node in going for x in (node.name, *modules_of(node)) if x]
    return replace(
        own,
        array=arrays.get(name, own.array),
        trains=trains,
        reason=own.reason if chosen.trains == own.trains else chosen.reason,
        other_names=[*own.other_names, *dict.fromkeys(readers)],
    )


def _follow(proto: GraphProto, graph: Graph) -> None:
    """Makes the changes in the file that loading made in the graph, and takes its order."""
    ordered = GraphProto(node=[proto.node[node.position] for node in graph.nodes])
    for written, node in zip(ordered.node, graph.nodes, strict=True):
        written.input[:] = node.inputs
        written.domain = ""
        for attr in written.attribute:
            if isinstance(inner := node.attrs.get(attr.name), Graph):
                _follow(attr.g, inner)
    del proto.node[:]
    proto.node.extend(ordered.node)
