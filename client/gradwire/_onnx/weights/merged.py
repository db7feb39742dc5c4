"""Separates weights that an exporter has merged because they were equal. It edits the graph."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from gradwire._onnx.graph import Graph, every_graph
from gradwire._onnx.weights import patterns
from gradwire._onnx.weights.exporters import Exporter, call_of, module_of
from gradwire._onnx.weights.roles import Read, Roles
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOATS

_MOST_BYTES = 16 << 30
# A layer that a batch norm is folded into has that one's call.
_LAYER_CALLS = ("aten.linear.", "aten.conv", "aten.addmm.", "aten._native_batch_norm")


class Separator:
    def __init__(self, graph: Graph, exporter: Exporter) -> None:
        self._graph, self._exporter = graph, exporter
        # For each initializer that it adds: the one that stood for it in the file, if any.
        self.origins: dict[str, str | None] = {}
        # The parameter or buffer of each initializer whose readers' calls tell that.
        self.sources: dict[str, str] = {}
        self._taken = {*graph.inputs, *graph.optional_inputs, *graph.initializers}
        self._taken.update(name for node in graph.every_node() for name in node.outputs)

    def lift_constants(self) -> None:
        """For an exporter that keeps the weights in Constant nodes."""
        graph, roles = self._graph, Roles(self._graph)
        if any(roles.of(name, graph.initializers[name]).role.trains for name in self._floats()):
            return
        made = Counter(name for node in graph.every_node() for name in node.outputs)
        for part in every_graph(graph):
            inner = () if part is graph else {x for y in every_graph(part) for x in y.outputs}
            for node in [x for x in part.nodes if x.kind == "Constant" and "value" in x.attrs]:
                name, value = node.outputs[0], node.attrs["value"]
                if (
                    value.dtype not in FLOATS
                    or name in inner
                    or not roles.of(name, value).role.trains
                ):
                    continue
                # Two branches may each have a constant of that name.
                new = name if made[name] == 1 else self.new_name(name)
                for reader in part.every_node() if new != name else ():
                    reader.inputs = [new if x == name else x for x in reader.inputs]
                graph.initializers[new], self.origins[new], node.outputs = value, None, [new]
        self._drop_replaced_nodes()

    def split_identities(self) -> None:
        """The older exporter of PyTorch keeps a merged weight's name as an Identity's output."""
        graph, reads = self._graph, Roles(self._graph).reads
        outermost = set(graph.nodes)
        for name in self._floats():
            nodes = [x.node for x in reads[name] if x.node.kind == "Identity"]
            aliases = [x for x in nodes if x.outputs and x in outermost]
            # If nothing else reads the weight, the first Identity only renames it.
            for node in aliases[len(aliases) == len(reads[name]) :]:
                graph.initializers[node.outputs[0]] = graph.initializers[name]
                self.origins[node.outputs[0]] = name
        self._drop_replaced_nodes()

    def split_by_reader(self) -> None:
        """The other exporters let several nodes read the one initializer."""
        roles = Roles(self._graph)
        told = dict(self._arguments(roles))
        for name in self._floats():
            groups: dict[Hashable, list[Read]] = defaultdict(list)
            for read, owner in self._owners(name, roles, told):
                groups[owner].append(read)
            # The name stays with the readers that it rightly belongs to.
            own = self._exporter.sources(name)
            for position, owner in enumerate(sorted(groups, key=lambda x: x not in own)):
                source = told.get(groups[owner][0])
                new = self._split(name, groups[owner], source) if position else name
                if source is not None:
                    self.sources[new] = source

    def restore_biases(self) -> None:
        """PyTorch's default exporter drops a layer's bias if it is all zeros."""
        graph = self._graph
        for node in graph.every_node():
            is_layer = any(x in call_of(node) for x in _LAYER_CALLS) and len(node.inputs) == 2
            if not is_layer or node.kind not in ("Gemm", "Conv"):
                continue
            weight, arguments = (
                graph.initializers.get(node.inputs[1]),
                self._exporter.arguments(node),
            )
            biases = self._exporter.parameters(x for x in arguments if x.endswith("bias"))
            if weight is None or weight.ndim < 2 or len(biases) != 1:
                continue
            if (name := biases[0]) not in self._taken:
                axis = 0 if node.kind == "Conv" or node.attrs.get("transB") else 1
                graph.initializers[name] = np.zeros(weight.shape[axis], weight.dtype)
                self.origins[self.new_name(name)] = None
            if name in self.origins:
                node.inputs.append(name)

    def new_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def copy_arrays(self) -> None:
        """So that a change of one in place leaves the others."""
        arrays = self._graph.initializers
        names = [k for k, origin in self.origins.items() if origin and arrays[k].flags.writeable]
        size = sum(arrays[name].nbytes for name in names)
        require(size <= _MOST_BYTES, "the size of its merged weights", size, "up to 16 GiB")
        arrays |= {name: arrays[name].copy() for name in names}

    def _floats(self) -> list[str]:
        return [name for name, x in self._graph.initializers.items() if x.dtype in FLOATS]

    def _drop_replaced_nodes(self) -> None:
        for graph in every_graph(self._graph):
            graph.nodes = [x for x in graph.nodes if self.origins.keys().isdisjoint(x.outputs)]

    def _arguments(self, roles: Roles) -> Iterator[tuple[Read, str]]:
        """Pairs the initializers that the nodes of one call read with that call's arguments."""
        exporter, floats, by_call = self._exporter, set(self._floats()), defaultdict(list)
        for node in self._graph.every_node():
            for position, name in enumerate(node.inputs):
                is_constant = name in exporter.folded and not exporter.sources(name)
                if name in floats and call_of(node) and not is_constant:
                    by_call[call_of(node)].append(Read(node, position))
        for reads in by_call.values():
            left = exporter.arguments(reads[0].node)
            for key in str, lambda name: name.rpartition(".")[2]:
                for read in list(reads):
                    own = set(map(key, exporter.sources(_name(read))))
                    if (match := next((x for x in left if key(x) in own), None)) is not None:
                        yield read, match
                        left.remove(match)
                        reads.remove(read)
            if len(reads) > len(left):
                reads = [x for x in reads if self._graph.initializers[_name(x)].ndim]
            if len(reads) == len(left):
                yield from zip(reads, left, strict=True)

    def _owners(
        self, name: str, roles: Roles, told: dict[Read, str]
    ) -> Iterator[tuple[Read, Hashable]]:
        """Readers with one owner share one weight."""
        array, reads, exporter = self._graph.initializers[name], roles.reads[name], self._exporter
        is_fresh = len(reads) > 1 and patterns.is_uniform(array)
        own = next(iter(exporter.sources(name)), None)
        is_folded_parameter = name in exporter.folded and exporter.parameters(
            exporter.sources(name)
        )
        for read in reads:
            role = roles.of_read(read, array).role if is_fresh else None
            if read in told:
                yield read, told[read]
            elif role is None or (own and not is_folded_parameter):
                yield read, own
            elif not role.trains:
                yield read, None
            elif exporter.name == "tf2onnx" or is_folded_parameter:
                # Nothing but the layers' names is left, and fresh layers are seldom shared.
                yield read, (module_of(read.node), read.position)
            else:
                yield read, "what trains"

    def _split(self, name: str, reads: list[Read], source: str | None) -> str:
        if source is not None and name not in self._exporter.folded:
            new = self.new_name(source)
        else:
            node = reads[0].node
            new = self.new_name(f"{name}/{source or module_of(node) or node.position}")
        self._graph.initializers[new], self.origins[new] = self._graph.initializers[name], name
        for node, position in reads:
            node.inputs[position] = new
        return new


def _name(read: Read) -> str:
    return read.node.inputs[read.position]
