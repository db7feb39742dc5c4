"""Replaces calls by the nodes that they stand for: a model's own functions, and ONNX's."""

import graphlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, helper, numpy_helper

from gradwire._onnx.editing import branches_of
from gradwire._onnx.hoisting import hoist_weights
from gradwire._onnx.inputs import Declared
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError

# A small file must not be able to fill the memory or the stack.
_MOST_NODES, _MOST_BYTES, _DEEPEST_CALL = 1_000_000, 1 << 30, 64

_Key = tuple[str, str, str]


class _Extent(NamedTuple):
    """Of a function, once all calls in it are replaced."""

    nodes: int = 0
    size: int = 0
    # How often it copies an attr of its call.
    references: int = 0
    depth: int = 0


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Edits the model, so that it has no functions of its own, sparse tensors or inner weights.

    A function's nodes get the name of their call in front of their own, and its metadata.
    """
    try:
        if model.functions:
            _inline(model)
    except UnicodeError:
        raise InvalidArgumentError("a name in its functions or calls is not UTF-8") from None
    _make_dense(model.graph)
    try:
        hoist_weights(model)
    except (UnicodeError, TypeError):
        raise InvalidArgumentError("a name in its branches or bodies is not UTF-8") from None
    return model


def has_body(kind: str, opset: int) -> bool:
    """Whether ONNX defines that operator of its default domain as a function."""
    if not onnx.defs.has(kind, opset):
        return False
    schema: Any = onnx.defs.get_schema(kind, opset)
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(call: NodeProto, opset: int, types: Sequence[Declared | None]) -> onnx.ModelProto:
    """The call as a model, for inputs of those types."""
    schema: Any = onnx.defs.get_schema(call.op_type, opset)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max([x for x in versions if x <= opset], default=min(versions))
    typed = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        if x
        else onnx.TypeProto()
        for x in types
    ]
    try:
        if schema.has_context_dependent_function:
            found = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), [x.SerializeToString() for x in typed]
            )
        else:
            found = schema.get_function_with_opset_version(version)
    except (ValueError, IndexError, RuntimeError) as error:
        raise InvalidArgumentError(f"ONNX's definition refuses it: {error!s:.300}") from None
    if not (function := FunctionProto.FromString(found)).node:
        came = ", ".join(f"{x.dtype.name}{list(x.shape or ())}" for x in types if x)
        raise InvalidArgumentError(f"ONNX does not define it for these attrs and inputs of {came}")
    inputs = [helper.make_value_info(*x) for x in zip(call.input, typed, strict=True) if x[0]]
    outputs = [onnx.ValueInfoProto(name=name) for name in call.output if name]
    opsets = function.opset_import or [helper.make_opsetid("", version)]
    defaults = [x.default_value for x in schema.attributes.values()]
    function.attribute_proto.extend(x for x in defaults if x.type)
    graph = helper.make_graph(list(_instance(function, call, "body")), "", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets)


def _inline(model: onnx.ModelProto) -> None:
    """onnx.inliner would drop the defaults of a function's attrs, and the names of its calls."""
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    _require_modest(model.graph.node, functions)
    opsets = {x.domain: x.version for f in model.functions for x in f.opset_import}
    opsets |= {x.domain: x.version for x in model.opset_import}
    # With more marks than any name in the file begins with.
    names = [name for node in every_node(model.graph.node) for name in (*node.input, *node.output)]
    names += [x.name for x in model.graph.input] + [x.name for x in model.graph.initializer]
    marks = "@" * min(1 + max((len(x) - len(str(x).lstrip("@")) for x in names), default=0), 64)
    prefixes = (f"{marks}{number}" for number in itertools.count())

    def replaced(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            if (function := functions.get(_key(node))) is not None:
                yield from replaced(_instance(function, node, next(prefixes)))
                continue
            for graph in branches_of(node):
                replace_in(graph)
            yield node

    def replace_in(graph: onnx.GraphProto) -> None:
        made = onnx.GraphProto(node=replaced(graph.node))
        del graph.node[:]
        graph.node.extend(made.node)

    for function in model.functions:
        _require_same_operators(function, opsets)
    replace_in(model.graph)
    del model.functions[:], model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())


def _instance(function: FunctionProto, call: NodeProto, prefix: str) -> Iterator[NodeProto]:
    """The function's nodes for that call. The names of its own values begin with the prefix."""
    for side in "input", "output":
        came, most = len(getattr(call, side)), len(getattr(function, side))
        require(
            came <= most, f"the count of {side}s of {call.op_type!r:.100}", came, f"up to {most}"
        )
    names = {"": ""} | dict(itertools.zip_longest(function.input, call.input, fillvalue=""))
    results = [pair for pair in zip(function.output, call.output, strict=False) if pair[1]]
    passed_on = [(own, given) for own, given in results if names.setdefault(own, given) != given]
    attrs = {x.name: x for x in (*function.attribute_proto, *call.attribute)}

    def renamed(name: str) -> str:
        return names.get(name, f"{prefix}/{name}")

    body = onnx.GraphProto(node=function.node)
    for node in every_node(body.node):
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
        if call.name:
            node.name = f"{call.name}/{str(node.name or node.op_type).rpartition('/')[2]}"
        metadata = {x.key: x.value for x in (*node.metadata_props, *call.metadata_props)}
        helper.set_metadata_props(node, metadata)
        for attr in [x for x in node.attribute if x.ref_attr_name]:
            if (given := attrs.get(attr.ref_attr_name)) is None:
                node.attribute.remove(attr)
            else:
                name = attr.name
                attr.CopyFrom(given)
                attr.name = name
        for graph in branches_of(node):
            values: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
            for value in values:
                value.name = renamed(value.name)
    yield from body.node
    yield from (helper.make_node("Identity", [names[own]], [given]) for own, given in passed_on)


def _require_same_operators(function: FunctionProto, opsets: Mapping[str, int]) -> None:
    for own in [x for x in function.opset_import if not x.domain]:
        for kind in {x.op_type for x in every_node(function.node) if not x.domain}:
            require(
                is_same_in(str(kind), own.version, opsets[""]),
                f"the opset of its function {function.name!r:.100}",
                own.version,
                f"one whose {kind!s:.100} is that of the model's opset, {opsets['']}",
            )


def is_same_in(kind: str, *opsets: int) -> bool:
    """Also if one of the opsets lacks the operator, which is for the checker to tell."""
    is_in_all = all(0 < x < 2**31 and onnx.defs.has(kind, x) for x in opsets)
    return not is_in_all or len({onnx.defs.get_schema(kind, x).since_version for x in opsets}) == 1


def _key(node: NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def every_node(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in branches_of(node):
            yield from every_node(graph.node)


def _require_modest(nodes: Iterable[NodeProto], functions: Mapping[_Key, FunctionProto]) -> None:
    calls = {k: {*map(_key, every_node(x.node))} & functions.keys() for k, x in functions.items()}
    extents: dict[_Key, _Extent] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            extents[key] = _extent(functions[key].node, functions, extents)
    except graphlib.CycleError as error:
        name = error.args[1][0][1]
        raise InvalidArgumentError(f"its function {name!r:.100} calls itself") from None
    _extent([x for x in every_node(nodes) if _key(x) in functions], functions, extents)


def _extent(
    nodes: Iterable[NodeProto],
    functions: Mapping[_Key, FunctionProto],
    extents: Mapping[_Key, _Extent],
) -> _Extent:
    count = size = references = depth = 0
    for node in every_node(nodes):
        own, inner = node.ByteSize(), extents.get(_key(node), _Extent())
        passed = sum(bool(x.ref_attr_name) for x in node.attribute)
        if function := functions.get(_key(node)):
            attrs = [*node.attribute, *function.attribute_proto]
            has_graph = any(x.HasField("g") or x.graphs for x in attrs)
            require(not has_graph, f"an attr of {node.op_type!r:.100}", "a graph", "a value")
            own += (
                sum(x.ByteSize() for x in attrs) * inner.references + len(node.name) * inner.nodes
            )
        count, size = count + 1 + inner.nodes, size + own + inner.size
        references += inner.references if passed and function else passed
        depth = max(depth, 1 + inner.depth)
    require(depth <= _DEEPEST_CALL, "the depth of its calls", depth, f"at most {_DEEPEST_CALL}")
    require(count <= _MOST_NODES, "the count of its functions' nodes", count, "at most a million")
    require(size <= _MOST_BYTES, "the size of its inlined functions", size, "at most 1 GiB")
    return _Extent(count, size, references, depth)


def _make_dense(graph: onnx.GraphProto) -> None:
    nodes = list(every_node(graph.node))
    graphs = [graph, *(inner for node in nodes for inner in branches_of(node))]
    constants = [x for node in nodes if node.op_type == "Constant" for x in node.attribute]
    attrs = [
        x for x in constants if (x.name, x.type) == ("sparse_value", AttributeProto.SPARSE_TENSOR)
    ]
    every = [x.sparse_tensor for x in attrs] + [x for g in graphs for x in g.sparse_initializer]
    count, most = sum(abs(math.prod(x.dims)) for x in every), _MOST_BYTES // 4
    require(count <= most, "the count of its sparse tensors' elements", count, f"at most {most}")
    for attr in attrs:
        attr.CopyFrom(helper.make_attribute("value", _dense(attr.sparse_tensor)))
    for each in graphs:
        each.initializer.extend(map(_dense, each.sparse_initializer))
        del each.sparse_initializer[:]


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    label, parts = f"the sparse tensor {sparse.values.name!r:.100}", (sparse.values, sparse.indices)
    is_outside = any(x.data_location == x.EXTERNAL for x in parts)
    require(not is_outside, f"the data of {label}", "external", "it in the model's file")
    try:
        values, indices = map(numpy_helper.to_array, parts)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        places = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)
        dense.flat[np.ravel_multi_index(places, dense.shape)] = values.reshape(len(indices))
        return numpy_helper.from_array(dense, sparse.values.name)
    except (ValueError, TypeError, LookupError, RuntimeError):
        raise InvalidArgumentError(f"the values or indices of {label} do not fit it") from None
