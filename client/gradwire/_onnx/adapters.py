"""Low-rank adapters: what one adds to its matrix, and the nodes that apply it beside a product."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gradwire._onnx.graph import Graph, Node
from gradwire._onnx.paths import MEASURES
from gradwire._onnx.weights.tied import Copy
from gradwire._shared.tensors import Array, DType


class Adapter(NamedTuple):
    """It adds `scale * up @ down` to a matrix of [outputs, inputs]."""

    # The names of its weights, of [rank, inputs] and [outputs, rank].
    down: str
    up: str
    scale: float
    # Whether the file has the matrix as [inputs, outputs].
    is_transposed: bool

    def merged(self, matrix: Array, arrays: Mapping[str, Array]) -> Array:
        down, up = arrays[self.down], arrays[self.up] * self.scale
        total = down.T @ up.T if self.is_transposed else up @ down
        total += matrix
        return total.astype(matrix.dtype, copy=False)


class Factor(NamedTuple):
    """A matrix as one operand of a product."""

    weight: str
    dtype: DType
    # Whether the product multiplies by the matrix's transpose.
    is_transposed: bool = False
    position: int = 0

    @property
    def has_inputs_first(self) -> bool:
        return bool(self.position) != self.is_transposed


class Products:
    """Finds the products that read each matrix, as it is, transposed or cast."""

    def __init__(
        self, graph: Graph, weights: Mapping[str, Array], copies: Mapping[str, Copy]
    ) -> None:
        self.factors: dict[Node, Factor] = {}
        # For a matrix that is also read in another way: the first node that does so.
        self.other_readers: dict[str, Node | None] = {}
        views = {name: Factor(name, x.dtype) for name, x in weights.items() if x.ndim == 2}
        for name, copy in copies.items():
            if copy.indices is not None:
                self.other_readers[copy.weight] = None
            elif copy.weight in views:
                views[name] = views[copy.weight]._replace(is_transposed=copy.is_transposed)
        results = list(graph.outputs)
        for node in graph.every_node():
            results += [name for branch in node.branches for name in branch.outputs]
            for position, name in enumerate(node.inputs):
                if name in views and node.kind not in MEASURES:
                    self._follow(node, views[name]._replace(position=position), views)
        for name in filter(views.__contains__, results):
            self.other_readers.setdefault(views[name].weight, None)

    def _follow(self, node: Node, view: Factor, views: dict[str, Factor]) -> None:
        if node.kind in ("Identity", "Transpose", "Cast"):
            flips = node.kind == "Transpose" and list(node.attrs.get("perm", [1, 0])) == [1, 0]
            views[node.outputs[0]] = view._replace(
                dtype=node.attrs.get("to", view.dtype), is_transposed=view.is_transposed != flips
            )
        elif node.kind in ("MatMul", "Gemm") and view.position < 2 and node not in self.factors:
            flips = _is_flipped(node, view.position)
            self.factors[node] = view._replace(is_transposed=view.is_transposed != flips)
        elif (node.kind, view.position) != ("CastLike", 1):
            self.other_readers.setdefault(view.weight, node)


def _is_flipped(product: Node, position: int) -> bool:
    return bool(product.attrs.get("transB" if position else "transA"))


def with_adapters(
    graph: Graph, factors: Mapping[Node, Factor], adapters: Mapping[str, Adapter]
) -> Graph:
    """The thin matrices multiply the layer's input, so that no gradient has the matrix's size."""
    nodes = []
    for node in graph.nodes:
        if node in factors and factors[node].weight in adapters:
            nodes += _adapted(node, factors[node], adapters[factors[node].weight])
        elif node.branches:
            attrs = {
                name: with_adapters(x, factors, adapters) if isinstance(x, Graph) else x
                for name, x in node.attrs.items()
            }
            nodes.append(replace(node, attrs=attrs))
        else:
            nodes.append(node)
    return replace(graph, nodes=nodes)


def _adapted(product: Node, factor: Factor, adapter: Adapter) -> list[Node]:
    nodes = list[Node]()
    # No file's names can hold a lone surrogate.
    names: Iterator[str] = (f"{product.outputs[0]}\ud800{number}" for number in count())

    def add(kind: str, *inputs: str, **attrs: Any) -> str:
        nodes.append(
            replace(product, kind=kind, inputs=[*inputs], outputs=[next(names)], attrs=attrs)
        )
        return nodes[-1].outputs[0]

    x = product.inputs[1 - factor.position]
    x = add("Transpose", x) if _is_flipped(product, 1 - factor.position) else x
    # The operand grows by left @ right.
    left, right = (add("Cast", name, to=factor.dtype) for name in (adapter.up, adapter.down))
    if adapter.is_transposed != factor.is_transposed:
        left, right = add("Transpose", right), add("Transpose", left)
    thin = add("MatMul", x, left) if factor.position else add("MatMul", right, x)
    if (scale := adapter.scale * product.attrs.get("alpha", 1)) != 1:
        thin = add("Mul", thin, add("Constant", value=np.array(scale, factor.dtype)))
    change = add("MatMul", thin, right) if factor.position else add("MatMul", left, thin)
    add("Add", add(product.kind, *product.inputs, **product.attrs), change)
    nodes[-1].outputs = product.outputs
    return nodes
