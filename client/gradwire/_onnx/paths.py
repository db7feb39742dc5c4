"""What leads to a tensor of a graph, and what follows from it."""

import difflib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from gradwire._onnx.graph import Graph, narrow_tensors
from gradwire._onnx.operators.quantize import QUANTIZE
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError

# These read only a tensor's shape.
MEASURES = "Shape", "Size"


def tensor_names(graph: Graph) -> set[str]:
    """Without those inside branches."""
    made = (name for node in graph.nodes for name in node.outputs if name)
    return {*graph.inputs, *graph.optional_inputs, *graph.initializers, *made}


def following(graph: Graph, name: str) -> set[str]:
    """That tensor, and all that are made from it."""
    reached = {name}
    for node in graph.nodes:
        if not reached.isdisjoint(node.needs):
            reached.update(node.outputs)
    return reached


def varying_with(graph: Graph, inputs: Iterable[str]) -> set[str]:
    """Those, and the tensors that depend on their values and not only on their shapes."""
    found = set(inputs)
    for node in graph.nodes:
        if node.kind not in MEASURES and not found.isdisjoint(node.needs):
            found.update(node.outputs)
    return found


def mask_for(graph: Graph, tensor: str) -> str | None:
    """The input that marks the real tokens, if the tensor comes from tokens."""

    def is_source(name: str) -> bool:
        return name in graph.inputs and tensor in following(graph, name)

    side = "decoder_" * any(map(is_source, ["decoder_input_ids", "decoder_inputs_embeds"]))
    mask = f"{side}attention_mask"
    # A bag of words may leave the mask to its pooling. CLIP's pixels have none.
    is_ours = is_source(mask) or is_source(f"{side}input_ids")
    return mask if is_ours and mask in graph.inputs else None


def leading_to(graph: Graph, outputs: Any) -> Graph:
    """The graph with these tensors as its outputs, and only the nodes that they need."""
    is_list = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names = list(outputs) if is_list else [outputs]
    is_valid = names and all(isinstance(name, str) for name in names)
    require(is_valid, "outputs", outputs, "a tensor's name, or a list of them")
    known = tensor_names(graph)
    if unknown := [name for name in names if name not in known]:
        raise InvalidArgumentError(_not_found(graph, unknown[0], known))
    needed, nodes = set(names), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.needs)
            nodes.append(node)
    part = replace(graph, nodes=nodes[::-1], outputs=names)
    narrow = set(narrow_tensors(part))
    narrow.update(name for node in nodes if node.kind == QUANTIZE for name in node.outputs)
    for name, reader, _ in part.uses():
        is_fit = reader is not None or name not in narrow
        require(is_fit, f"the tensor {name!r:.100}", "quantized", "one after its DequantizeLinear")
    return part


def _not_found(graph: Graph, name: str, known: set[str]) -> str:
    """People often give a node's name for that of its output."""
    near = [x for node in graph.nodes if node.name == name for x in node.outputs]
    near = near or difflib.get_close_matches(name[:200], sorted(known))
    hint = f"the nearest are {near!r:.400}" if near else f"its outputs are {graph.outputs!r:.400}"
    return f"the model has no tensor {name!r:.200}; {hint}"
