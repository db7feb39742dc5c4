"""An ONNX graph as plain nodes in order, checked against ONNX's rules and gradwire's table."""

import graphlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, checker, helper

from gradwire._onnx.expanding import has_body, is_same_in
from gradwire._onnx.files import TensorReader, dtype_name, dtype_of
from gradwire._onnx.inputs import Declared as Declared
from gradwire._onnx.inputs import set_apart
from gradwire._onnx.operators import OPERATORS
from gradwire._onnx.operators.quantize import DEQUANTIZE, MOVE_INTEGERS, NARROW, QUANTIZE, bounds_of
from gradwire._onnx.operators.refused import REFUSED
from gradwire._onnx.operators.table import NEWEST_OPSET, OLDEST_OPSET
from gradwire._shared.declarations.spec import MAX_RANK, require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import EVERY_DTYPE, FLOAT32, INT64, Array, DType

_DOMAINS = ("", "ai.onnx")
# Before it, every initializer had to be listed as an input, and none could be given.
_FIRST_WITH_DEFAULTS = 4
# What these give is not a tensor of a dtype that gradwire has.
_ONLY_INTO: dict[str, tuple[str, ...]] = {
    QUANTIZE: (DEQUANTIZE,),
    "SplitToSequence": ("SequenceAt", "SequenceLength"),
}
_MAKE_LISTS = ("SequenceConstruct", "SequenceEmpty", "SequenceInsert")
_SCAN_ATTRS = "body directions num_scan_inputs scan_input_axes scan_input_directions "
_SCAN_ATTRS += "scan_output_axes scan_output_directions"
_CONSTANTS = {"value": None, "value_float": FLOAT32, "value_floats": FLOAT32}
_CONSTANTS |= {"value_int": INT64, "value_ints": INT64}
# These have no rule in the table: their attrs, and their limits for the manual.
STRUCTURAL: dict[str, tuple[dict[str, tuple[Any, ...]], str]] = {
    "Constant": (dict.fromkeys(_CONSTANTS, ()), ""),
    "Identity": ({}, ""),
    "If": ({"then_branch": (), "else_branch": ()}, "See [If](#if)."),
    "Loop": ({"body": ()}, "It needs a trip count or a counter. See [Loops](#loops)."),
    "Scan": (dict.fromkeys(_SCAN_ATTRS.split(), ()), "In opset 8, without `sequence_lens`."),
}


@dataclass(eq=False)
class Node:
    # Among the nodes of its graph, as the file has them.
    position: int
    name: str
    kind: str
    # An optional one that is left out has no name.
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    metadata: dict[str, str]
    # Of a Gather from a matrix: the row that gets no gradient from it.
    padding_index: int | None = None
    # Its attrs as the file has them, if ONNX's function body takes the place of a rule.
    call: bytes | None = None

    @property
    def label(self) -> str:
        return f"node {f'{self.name!r:.200}' if self.name else self.position} ({self.kind:.100})"

    @property
    def branches(self) -> list["Graph"]:
        return [x for x in self.attrs.values() if isinstance(x, Graph)]

    @property
    def needs(self) -> list[str]:
        """With what its branches, or its body, take from outside."""
        return [*filter(None, self.inputs), *(x for graph in self.branches for x in graph.outside)]


@dataclass
class Graph:
    inputs: dict[str, Declared] = field(default_factory=dict)
    initializers: dict[str, Array] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    # The names that it uses and does not define.
    outside: list[str] = field(default_factory=list)
    # Those that a caller may leave out. One with a default is among the initializers too.
    optional_inputs: dict[str, Declared] = field(default_factory=dict)
    # Of the values whose shapes the file declares.
    ranks: dict[str, int] = field(default_factory=dict)

    @property
    def all_inputs(self) -> dict[str, Declared]:
        return self.inputs | self.optional_inputs

    def every_node(self) -> Iterator[Node]:
        """In order, each after those of its branches."""
        for node in self.nodes:
            for branch in node.branches:
                yield from branch.every_node()
            yield node

    def passed_on(self, inputs: int, outputs: int, count: int) -> set[str]:
        """The values of a loop's state that its body gives back as they came.

        The state is `count` values, from those positions among the inputs and the outputs.
        """
        sources: dict[str, str] = {}
        for node in self.nodes:
            if node.kind == "Identity" and node.inputs and node.outputs:
                sources[node.outputs[0]] = sources.get(node.inputs[0], node.inputs[0])
        pairs = zip(list(self.inputs)[inputs:][:count], self.outputs[outputs:], strict=False)
        return {name for name, result in pairs if sources.get(result, result) == name}

    def uses(self) -> Iterator[tuple[str, Node | None, int]]:
        """Each value, the node that reads it and its position there. It sees through Identity."""
        sources: dict[str, str] = {}
        for node in self.nodes:
            if node.kind == "Identity" and node.inputs and node.outputs:
                sources[node.outputs[0]] = sources.get(node.inputs[0], node.inputs[0])
                continue
            for position, name in enumerate(node.inputs):
                yield sources.get(name, name), node, position
            for name, inner, position in (use for x in node.branches for use in x.uses()):
                yield sources.get(name, name), inner, position
        for position, name in enumerate(self.outputs):
            yield sources.get(name, name), None, position


class Reader:
    def __init__(self, model: onnx.ModelProto, tensors: TensorReader) -> None:
        versions = [x.version for x in model.opset_import if x.domain in _DOMAINS]
        newest = onnx.defs.onnx_opset_version()
        self.opset: int = max(versions, default=newest)
        known = f"one up to {newest}, the newest that onnx {onnx.__version__} knows"
        require(0 < self.opset <= newest, "its opset", self.opset, known)
        self._tensors = tensors
        self._has_defaults = model.ir_version >= _FIRST_WITH_DEFAULTS
        # What gradwire lacks, in the order found, and the operators among that.
        self.lacks: dict[str, None] = {}
        self.missing_operators: dict[str, None] = {}

    def whole(self, proto: onnx.GraphProto) -> Graph:
        """It can be run only if there are no `lacks` afterwards."""
        graph = self._graph(proto, is_outermost=True)
        self._check_uses(graph)
        if graph.outside and not self.lacks:
            raise InvalidArgumentError(f"nothing in it defines {graph.outside[0]!r:.100}")
        with_defaults = {
            x.name: self._declared(x.name, x.type)
            for x in (proto.input if self._has_defaults else ())
            if x.name in graph.initializers
            and dtype_of(x.type.tensor_type.elem_type) == graph.initializers[x.name].dtype
            and graph.initializers[x.name].dtype in EVERY_DTYPE
        }
        set_apart(graph, with_defaults)
        return graph

    def _lack(self, words: str) -> None:
        self.lacks[words if words.isprintable() else ascii(words)] = None

    def _graph(self, proto: onnx.GraphProto, *, is_outermost: bool = False) -> Graph:
        graph = Graph(outputs=[_text(x.name) for x in proto.output])
        typed = [(x.name, x.type.tensor_type) for x in (*proto.value_info, *proto.output)]
        graph.ranks = {name: len(x.shape.dim) for name, x in typed if x.HasField("shape")}
        if proto.sparse_initializer:
            self._lack("sparse initializers")
        for tensor in proto.initializer:
            name = _text(tensor.name)
            require(name not in graph.initializers, "an initializer", name, "each name once")
            graph.initializers[name] = self._array(tensor, "an initializer")
        for value in proto.input:
            if (name := _text(value.name)) not in graph.initializers:
                require(name not in graph.inputs, "an input", name, "each name once")
                # A body takes whatever its node gives it, and need not declare a type.
                is_typed = is_outermost or value.type.tensor_type.elem_type
                untyped = Declared(FLOAT32, None)
                graph.inputs[name] = self._declared(name, value.type) if is_typed else untyped
        _put_in_order(graph, [self._node(*entry) for entry in enumerate(proto.node)])
        return graph

    def _dtype(self, code: int, words: str, *, may_be_narrow: bool = False) -> DType:
        dtype = dtype_of(code)
        if dtype is None or not (may_be_narrow or dtype in EVERY_DTYPE):
            self._lack(f"{words} {dtype_name(code)}")
        return FLOAT32 if dtype is None else dtype

    def _array(self, tensor: onnx.TensorProto, owner: str, *, may_be_narrow: bool = True) -> Array:
        self._dtype(tensor.data_type, f"{owner} of", may_be_narrow=may_be_narrow)
        is_known = dtype_of(tensor.data_type) is not None
        return self._tensors.read(tensor) if is_known else np.zeros((), INT64)

    def _declared(self, name: str, type: onnx.TypeProto) -> Declared:
        if not type.HasField("tensor_type"):
            self._lack(f"an input that is not a tensor ({name:.100})")
            return Declared(FLOAT32, None)
        tensor = type.tensor_type
        dims = [x.dim_value if x.HasField("dim_value") else -1 for x in tensor.shape.dim]
        require(len(dims) <= MAX_RANK, f"the rank of {name!r:.100}", len(dims), "at most 32")
        shape = tuple([None if size < 0 else size for size in dims])
        dtype = self._dtype(tensor.elem_type, "an input of")
        return Declared(dtype, shape if tensor.HasField("shape") else None)

    def _node(self, position: int, proto: onnx.NodeProto) -> Node:
        kind = _text(proto.op_type)
        if _text(proto.domain) not in _DOMAINS:
            kind = f"{proto.domain}.{kind}"
        inputs, outputs = [*map(_text, proto.input)], [*map(_text, proto.output)]
        node = Node(position, _text(proto.name), kind, inputs, outputs, {}, metadata_of(proto))
        label = node.label
        if is_expanded(kind, self.opset):
            self._check_against_onnx(label, proto)
            node.attrs = {x.name: self._attr(kind, x) for x in proto.attribute}
            node.call = onnx.NodeProto(op_type=kind, attribute=proto.attribute).SerializeToString()
            return node
        if kind not in OPERATORS and kind not in STRUCTURAL:
            self._lack(f"the operator {kind:.100}")
            self.missing_operators[kind] = None
            # A graph among its attrs may read weights, and lack more.
            node.attrs = {x.name: self._graph(x.g) for x in proto.attribute if x.HasField("g")}
            return node
        if not is_same_in(kind, self.opset, min(max(self.opset, OLDEST_OPSET), NEWEST_OPSET)):
            self._lack(f"{kind} of opset {self.opset}, outside {OLDEST_OPSET} to {NEWEST_OPSET}")
            return node
        known = OPERATORS[kind].attrs if kind in OPERATORS else STRUCTURAL[kind][0]
        if unknown := [x.name for x in proto.attribute if x.name not in known]:
            for name in unknown:
                self._lack(f"{kind}'s attr {_text(name):.100}")
            return node
        self._check_against_onnx(label, proto)
        for attr in proto.attribute:
            node.attrs[attr.name] = value = self._attr(kind, attr)
            if known[attr.name] and value not in known[attr.name]:
                self._lack(f"{kind} with {attr.name}={value!r:.100}")
        if kind == "Constant":
            require(len(node.attrs) == 1, f"{label}: the attrs", list(node.attrs), "one value")
            ((name, value),) = node.attrs.items()
            node.attrs = {"value": np.asarray(value, _CONSTANTS[name])}
        return node

    def _check_against_onnx(self, label: str, proto: onnx.NodeProto) -> None:
        """Its tensors and branches are checked apart, so the checker gets empty ones."""
        bare = helper.make_node(proto.op_type, proto.input, proto.output)
        for attr in proto.attribute:
            if attr.type == AttributeProto.TENSOR:
                attr = helper.make_attribute(attr.name, helper.make_tensor("", 1, [0], []))
            elif attr.type == AttributeProto.GRAPH:
                attr = helper.make_attribute(attr.name, onnx.GraphProto(name="branch"))
            bare.attribute.append(attr)
        # The checker refuses the first GroupNormalization, which was withdrawn after it was in use.
        opset = max(self.opset, 21) if proto.op_type == "GroupNormalization" else self.opset
        context = checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
        try:
            checker.check_node(bare, context)
        except (checker.ValidationError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidArgumentError(
                f"{label} is not valid in opset {self.opset}: {reason!r:.300}"
            ) from None
        # The checker lets any entry of a list be left out.
        formal = onnx.defs.get_schema(proto.op_type, opset).inputs
        if any(x.option == onnx.defs.OpSchema.FormalParameterOption.Variadic for x in formal):
            listed = proto.input[len(formal) - 1 :]
            require(all(listed), f"an input of {label}", "", "a name")

    def _attr(self, kind: str, attr: AttributeProto) -> Any:
        require(not attr.ref_attr_name, f"{kind}'s {attr.name}", "a reference", "a value")
        if attr.type == AttributeProto.TENSOR:
            return self._array(attr.t, f"a {kind}", may_be_narrow=kind == "Constant")
        if attr.type == AttributeProto.GRAPH:
            return self._graph(attr.g)
        if attr.name in ("to", "dtype") or (attr.name == "output_dtype" and attr.i):
            return self._dtype(attr.i, f"{kind} to", may_be_narrow=kind in (QUANTIZE, "Cast"))
        if attr.type == AttributeProto.STRING:
            return attr.s.decode(errors="replace")
        return None if attr.name == "output_dtype" else helper.get_attribute_value(attr)

    def _check_uses(self, graph: Graph) -> None:
        narrow, makers = narrow_tensors(graph), _makers(graph)
        for cast in (x for x in graph.every_node() if x.kind == "Cast"):
            if (to := cast.attrs.get("to", FLOAT32)) in NARROW and cast.outputs[0] not in narrow:
                self._lack(f"Cast to {to.name}")
        for name, node, position in graph.uses():
            kind = node.kind if node else "an output"
            is_moved = kind in MOVE_INTEGERS and not position
            is_fit = is_moved or kind == DEQUANTIZE or (kind, position) == (QUANTIZE, 2)
            if name in narrow and not is_fit:
                self._lack(f"{narrow[name].name} in {kind:.100}")
            maker = makers.get(name, "")
            if maker in _ONLY_INTO and (kind not in _ONLY_INTO[maker] or position):
                self._lack(f"{maker} into {kind:.100}, not into {_ONLY_INTO[maker][0]}")
        if any(makers.get(name) in _MAKE_LISTS for name in graph.outputs):
            self._lack("an output that is a sequence")


def is_expanded(kind: str, opset: int) -> bool:
    return kind not in OPERATORS and kind not in REFUSED and has_body(kind, opset)


def every_graph(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for branch in node.branches:
            yield from every_graph(branch)


def constants_of(graph: Graph) -> dict[str, Array]:
    found = [x.initializers for x in every_graph(graph)]
    nodes = [node for node in graph.every_node() if node.kind == "Constant"]
    given = {name: x.attrs["value"] for x in nodes if x.attrs for name in x.outputs}
    return dict(ChainMap(given, *found))


def narrow_tensors(graph: Graph) -> dict[str, DType]:
    """The file's integers of the dtypes that gradwire lacks, and what is moved from them."""
    found = {name: x.dtype for name, x in constants_of(graph).items() if x.dtype in NARROW}
    for node in graph.every_node():
        if node.kind in ("Identity", *MOVE_INTEGERS) and node.inputs and node.inputs[0] in found:
            before = found[node.inputs[0]]
            if (after := node.attrs.get("to", before)) in NARROW and _holds(after, before):
                found |= dict.fromkeys(node.outputs, after)
    return found


def _holds(wider: DType, other: DType) -> bool:
    lowest, highest = bounds_of(wider)
    return all(lowest <= end <= highest for end in bounds_of(other))


def _makers(graph: Graph) -> dict[str, str]:
    return {name: x.kind for x in graph.every_node() for name in x.outputs if name}


def metadata_of(proto: Any) -> dict[str, str]:
    return {str(x.key): str(x.value) for x in proto.metadata_props}


def _text(name: str | bytes) -> str:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a name in it is {name!r:.100}, expected UTF-8")
    return name


def _put_in_order(graph: Graph, nodes: list[Node]) -> None:
    given, makers = {*graph.inputs, *graph.initializers}, dict[str, int]()
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            is_new = name not in makers and name not in given
            require(is_new, f"an output of {node.label}", name, "a name that is not taken")
            makers[name] = position
    earlier = {i: [makers[x] for x in node.needs if x in makers] for i, node in enumerate(nodes)}
    try:
        graph.nodes = [nodes[i] for i in graphlib.TopologicalSorter(earlier).static_order()]
    except graphlib.CycleError as error:
        raise InvalidArgumentError(
            f"it has a cycle through {nodes[error.args[1][0]].label}"
        ) from None
    _note_outside(graph)


def _note_outside(graph: Graph) -> None:
    own = {*graph.inputs, *graph.optional_inputs, *graph.initializers}
    own.update(name for node in graph.nodes for name in node.outputs)
    needed = dict.fromkeys([*(name for node in graph.nodes for name in node.needs), *graph.outputs])
    graph.outside = [name for name in needed if name not in own]


def note_edits(graph: Graph) -> None:
    """After nodes in its branches or bodies have been given other inputs."""
    for each in reversed(list(every_graph(graph))):
        _note_outside(each)
