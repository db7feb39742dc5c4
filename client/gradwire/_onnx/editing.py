"""Changes to a graph as its file holds it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import helper

from gradwire._shared.tensors import Array

FIRST_WITH_UNLISTED_INITIALIZERS = 4


def keep(entries: Any, is_kept: Callable[[Any], bool]) -> None:
    """In a repeated field."""
    for position in reversed(range(len(entries))):
        if not is_kept(entries[position]):
            del entries[position]


def add_initializer(model: onnx.ModelProto, name: str, like: Array) -> onnx.TensorProto:
    """It has no values yet."""
    code = helper.np_dtype_to_tensor_dtype(like.dtype)
    list_as_input(model, name, code, like.shape)
    tensor: onnx.TensorProto = model.graph.initializer.add(
        name=name, data_type=code, dims=like.shape
    )
    return tensor


def list_as_input(model: onnx.ModelProto, initializer: str, code: int, dims: Iterable[int]) -> None:
    """If the file is so old that it must."""
    if model.ir_version < FIRST_WITH_UNLISTED_INITIALIZERS:
        model.graph.input.append(helper.make_tensor_value_info(initializer, code, list(dims)))


def new_name(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 0
    while name in taken:
        name = f"{wanted}_{(number := number + 1)}"
    taken.add(name)
    return name


def names_in(graph: onnx.GraphProto) -> set[str]:
    """Of tensors, in its branches too."""
    return {name for part in graphs_in(graph) for name in defined_in(part)}


def defined_in(graph: onnx.GraphProto) -> set[str]:
    names = {x.name for x in graph.input} | {x.name for x in graph.initializer}
    return names | {name for node in graph.node for name in node.output}


def free_name(graph: onnx.GraphProto, name: str) -> str:
    """Gives the node output of that name another, and returns that."""
    new = new_name(f"old_{name}", names_in(graph))
    for part in graphs_in(graph):
        for value in (*part.output, *part.value_info):
            value.name = new if value.name == name else value.name
        for names in (x for node in part.node for x in (node.input, node.output) if name in x):
            names[:] = [new if x == name else x for x in names]
    return new


def redirect(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Has its nodes, and those of its branches, read other tensors in place of these."""
    for node in graph.node:
        if not names.keys().isdisjoint(node.input):
            node.input[:] = [names.get(x, x) for x in node.input]
        for branch in branches_of(node):
            own = defined_in(branch)
            redirect(branch, {old: new for old, new in names.items() if old not in own})


def attrs_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {x.name: helper.get_attribute_value(x) for x in node.attribute}


def set_attrs(node: onnx.NodeProto, **attrs: Any) -> None:
    """None takes one away."""
    keep(node.attribute, lambda x: x.name not in attrs)
    node.attribute.extend(helper.make_attribute(k, x) for k, x in attrs.items() if x is not None)


def prune(graph: onnx.GraphProto, also_needed: Iterable[str]) -> None:
    """Drops the nodes and initializers that lead to no output."""
    makers = {name: node for node in graph.node for name in node.output if name}
    needed, waiting = set[str](), [*also_needed, *(x.name for x in graph.output)]
    while waiting:
        if (name := waiting.pop()) not in needed and name:
            needed.add(name)
            waiting += needs_of(makers[name]) if name in makers else ()
    unread = {x.name for x in graph.initializer} - needed
    keep(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep(graph.value_info, lambda x: x.name in needed)
    for entries in graph.initializer, graph.input:
        keep(entries, lambda x: x.name not in unread)


def needs_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for part in (x for branch in branches_of(node) for x in graphs_in(branch)):
        yield from (name for inner in part.node for name in inner.input)
        yield from (x.name for x in part.output)


def branches_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attr.g for attr in node.attribute if attr.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for branch in (x for node in graph.node for x in branches_of(node)):
        yield from graphs_in(branch)
