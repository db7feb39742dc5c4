"""Moves the weights that branches and bodies hold into the outermost graph, which they all see.

Everything that finds, trains or saves weights then has one place to look.
"""

from collections import Counter

import onnx
from onnx import helper

from gradwire._onnx import editing, files
from gradwire._shared.tensors import FLOATS


def hoist_weights(model: onnx.ModelProto) -> None:
    """One keeps its name, unless another graph of the file has that name too."""
    _, *inner = editing.graphs_in(model.graph)
    if not any(graph.initializer for graph in inner):
        return
    definitions = Counter(name for x in (model.graph, *inner) for name in editing.defined_in(x))
    taken = set(definitions)
    for graph in inner:
        _hoist(model, graph, definitions, taken)


def _hoist(
    model: onnx.ModelProto, graph: onnx.GraphProto, definitions: Counter[str], taken: set[str]
) -> None:
    floats = {x.name: x for x in graph.initializer if files.dtype_of(x.data_type) in FLOATS}
    for old, tensor in floats.items():
        new = editing.new_name(old, taken) if definitions[old] > 1 else old
        _redirect(graph, old, new, taken)
        editing.list_as_input(model, new, tensor.data_type, tensor.dims)
        model.graph.initializer.append(tensor)
        model.graph.initializer[-1].name = new
    for entries in graph.initializer, graph.input:
        editing.keep(entries, lambda x: x.name not in floats)


def _redirect(graph: onnx.GraphProto, old: str, new: str, taken: set[str]) -> None:
    editing.keep(graph.value_info, lambda x: x.name != old)
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for branch in editing.branches_of(node):
            if old not in editing.defined_in(branch):
                _redirect(branch, old, new, taken)
    # ONNX Runtime wants a graph's outputs to be made within it.
    for output in [x for x in graph.output if x.name == old]:
        output.name = editing.new_name(f"{new}/Identity", taken)
        graph.node.append(helper.make_node("Identity", [new], [output.name]))
