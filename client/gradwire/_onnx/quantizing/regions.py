"""Finds the tensors that stay in integers from one convolution to the next product.

An integer convolution gives integers. Going back to floats after each would cost more time than
its kernel saves, so the operators between them get grids too, if a runtime has them in integers.
"""

from collections.abc import Collection, Mapping

import numpy as np

from gradwire._onnx.graph import Graph, Node, constants_of
from gradwire._shared.tensors import FLOAT32, Array

# Their results need a grid of their own.
_COMPUTING = {"Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid"}
# Their results are their first input's values, or zeros.
_MOVING = {"DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GlobalMaxPool", "Identity"}
_MOVING |= {"MaxPool", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile"}
_MOVING |= {"Transpose", "Unsqueeze"}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class Regions:
    def __init__(
        self, graph: Graph, readers: Mapping[str, list[Node | None]], trained: Collection[str]
    ) -> None:
        self._graph, self._readers = graph, readers
        self._fixed = {k: x for k, x in constants_of(graph).items() if k not in trained}
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        # The results that all their readers get rounded, each to a grid of its own.
        self.rounded: set[str] = set()
        # For each tensor that lies on a grid: the result that the grid is for.
        self.grids: dict[str, str] = {}
        # What leads to a quantized product or a residual sum through integer operators alone.
        self.wanted: set[str] = set()

    def grow(self, convolutions: Collection[Node], inputs: Collection[str]) -> None:
        """From the integer convolutions, towards the inputs of the quantized products."""
        nodes, possible = self._graph.nodes, set[str]()
        sources: dict[Node, list[str]] = {}
        for node in nodes:
            moved = self._moved(node)
            if node in convolutions:
                possible.add(self.result_of(node))
            elif moved in possible:
                sources[node] = [moved]
                possible.update(_values_made(node))
            elif moved is None and self._computes(node) and possible.issuperset(node.inputs):
                sources[node] = node.inputs
                possible.add(self.result_of(node))
        # A residual sum in floats would need both its terms dequantized, wherever it leads.
        sums = [x for x in sources if x.kind == "Add" and len(sources[x]) == 2]
        self.wanted.update(inputs, map(self.result_of, sums))
        for node in reversed(sources):
            if not self.wanted.isdisjoint(self._results(node)):
                self.wanted.update(sources[node])
        for node in nodes:
            if (moved := self._moved(node)) in self.grids:
                self.grids |= dict.fromkeys(_values_made(node), self.grids[moved])
            elif moved is None and (node in convolutions or node in sources):
                name = self.result_of(node)
                if node in convolutions or name in self.wanted:
                    self.rounded.add(name)
                    self.grids[name] = name

    def result_of(self, node: Node) -> str:
        """After a Relu or a Clip from 0 that alone reads it, which a grid from 0 can replace."""
        reader, *others = self._readers[node.outputs[0]] or [None]
        if reader and not others and self.ceiling(reader.outputs[0]) is not None:
            return reader.outputs[0]
        return node.outputs[0]

    def ceiling(self, name: str) -> float | None:
        """The upper bound of a tensor that a Relu or a Clip from 0 makes, and otherwise None."""
        if (node := self._makers.get(name)) is None or node.kind not in ("Clip", "Relu"):
            return None
        low, high = [*node.inputs[1:], "", ""][:2]
        top = self._number(high) if high else np.inf
        is_from_zero = node.kind == "Relu" or self._number(low) == 0
        return top if is_from_zero and top is not None and top > 0 else None

    def _results(self, node: Node) -> list[str]:
        return [self.result_of(node)] if self._moved(node) is None else _values_made(node)

    def _computes(self, node: Node) -> bool:
        # Rounding an output of the model buys nothing.
        is_output = None in self._readers[self.result_of(node)]
        return node.kind in _COMPUTING and not is_output and not differs_in_integers(node)

    def _moved(self, node: Node) -> str | None:
        """The input whose grid the node's results lie on too.

        ONNX Runtime drops a node that does nothing, and then merges two grids that meet into a
        third. So no such node may stand between two.
        """
        kind, inputs, attrs = node.kind, node.inputs, node.attrs
        if kind in _NEUTRAL:
            for position in (1, 0) if kind in ("Add", "Mul") else (1,):
                if self._number(inputs[position]) == _NEUTRAL[kind]:
                    return inputs[1 - position]
        is_moving = (
            kind in _MOVING
            or (kind == "Cast" and attrs["to"] == FLOAT32)
            or (kind == "Resize" and attrs.get("mode", "nearest") == "nearest")
            or (kind == "Pad" and (not any(inputs[2:3]) or self._number(inputs[2]) == 0))
        )
        return inputs[0] if is_moving and not attrs.get("extrapolation_value") else None

    def _number(self, name: str) -> float | None:
        array: Array | None = self._fixed.get(name)
        return None if array is None or array.size != 1 else float(array.item())


def differs_in_integers(node: Node) -> bool:
    """Whether ONNX Runtime has an integer kernel for it that gives other values than the file's."""
    return node.kind == "Softmax" or (
        node.kind == "AveragePool" and node.attrs.get("ceil_mode") == 1
    )


def _values_made(node: Node) -> list[str]:
    """Without a MaxPool's indices, or a Dropout's mask."""
    return node.outputs if node.kind == "Split" else node.outputs[:1]
