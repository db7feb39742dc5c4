"""Finds the products that read a weight, and the axis of each one's output channels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from gradwire._onnx.graph import Node
from gradwire._onnx.model import Model
from gradwire._onnx.paths import varying_with
from gradwire._onnx.quantizing.plan import View

RECURRENT = ("GRU", "LSTM", "RNN")
PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", *RECURRENT)


@dataclass(frozen=True)
class Product:
    node: Node
    # Of the weight among the node's inputs.
    position: int
    weight: str
    # Of the weight itself, which the node may read transposed.
    axis: int
    # The activation, if a quantizer can stand before it.
    input: str | None


def learned_weights(model: Model, original: Model) -> list[str]:
    """Those that are no mask or fixed table, whether or not the user has frozen them."""
    usual = original._found.by_name(original._apart)
    frozen = {name for name, x in usual.items() if x.trains and not original._chosen[name].trains}
    return [
        name
        for name, x in model._chosen.items()
        if x.array.size and (x.trains or not frozen.isdisjoint([name, *x.other_names]))
    ]


def views_of(model: Model, weights: Iterable[str]) -> dict[str, View]:
    repeated = {x.weight for x in model._copies.values() if x.indices is not None}
    views = {name: View(name, name) for name in weights if name not in repeated}
    for name, copy in model._copies.items():
        if copy.weight in views:
            views[name] = View(copy.weight, name, copy.is_transposed)
    for node in model._graph.every_node():
        if node.kind in ("Identity", "Transpose") and (view := views.get(node.inputs[0])):
            if node.kind == "Identity":
                views[node.outputs[0]] = view
            elif model.weights[view.weight].ndim == 2:
                flips = list(node.attrs.get("perm", [1, 0])) == [1, 0]
                views[node.outputs[0]] = replace(view, is_transposed=view.is_transposed != flips)
    return views


def products_of(model: Model, views: Mapping[str, View]) -> Iterator[Product]:
    graph = model._graph
    # A runtime may work out the other tensors as it loads the file.
    outermost, varying = set(graph.nodes), varying_with(graph, graph.all_inputs)
    for node in graph.every_node():
        if node.kind not in PRODUCTS:
            continue
        for position in _positions(node, views):
            view = views[node.inputs[position]]
            axis = _output_axis(node, position, model.weights[view.weight].ndim)
            if axis is not None:
                axis = 1 - axis if view.is_transposed else axis
                x = None if node.kind in RECURRENT else node.inputs[1 - position]
                rounded = x if x in varying and node in outermost else None
                yield Product(node, position, view.weight, axis, rounded)


def _positions(node: Node, views: Mapping[str, View]) -> list[int]:
    if node.kind in RECURRENT:
        return [x for x in (1, 2) if node.inputs[x] in views]
    if node.kind == "Einsum" and len(node.inputs) != 2:
        return []
    possible = (1,) if node.kind.startswith("Conv") else (1, 0)
    return [x for x in possible if node.inputs[x] in views][:1]


def _output_axis(node: Node, position: int, rank: int) -> int | None:
    """None for a weight that has no such axis, such as a vector."""
    if rank < 2:
        return None
    if node.kind == "MatMul":
        return rank - 2 + position
    if node.kind == "Gemm":
        return position ^ bool(node.attrs.get("transB" if position else "transA"))
    if node.kind == "Einsum":
        return _einsum_axis(node.attrs["equation"], position, rank)
    return 0 if node.kind == "Conv" else 1


def _einsum_axis(equation: str, position: int, rank: int) -> int | None:
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != 2 or len(labels := terms[position]) != rank or "." in labels:
        return None
    own = [axis for axis, x in enumerate(labels) if x not in terms[1 - position]]
    return max([axis for axis in own if labels[axis] in output or not arrow], default=None)


def readers_of(model: Model) -> dict[str, list[Node | None]]:
    """Of the outermost graph's tensors. None stands for being an output of the model."""
    readers: dict[str, list[Node | None]] = defaultdict(list)
    for node in model._graph.nodes:
        for name in dict.fromkeys(node.needs):
            readers[name].append(node)
    for name in model._graph.outputs:
        readers[name].append(None)
    return readers
