"""Finds the tensors that only constants feed, and works out their values."""

import warnings
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from gradwire._onnx import editing
from gradwire._onnx.paths import MEASURES
from gradwire._onnx.quantizing.draft import Draft
from gradwire._onnx.quantizing.opsets import Raising
from gradwire._shared.tensors import Array

_RANDOM = "Bernoulli", "Dropout", "Multinomial", "Random"
# The reference evaluator gives some operators of older opsets their later meaning.
_EVALUATED_IN = 21


class Constants:
    """Of the draft as it is now."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._raising = draft, Raising(draft, max(draft.opset, _EVALUATED_IN))
        fed = {x.name for x in draft.graph.input}
        self._stored = {x.name: x for g in draft.graphs() for x in g.initializer}
        # For each one, the float initializers whose values it is made from.
        self.sources = {x: [x] * (x in draft.weights) for x in self._stored if x not in fed}
        self.makers: dict[str, NodeProto] = {}
        for node in draft.nodes():
            inputs = list(filter(None, node.input))
            is_fixed = not node.op_type.startswith(_RANDOM) and not editing.branches_of(node)
            if is_fixed and all(x in self.sources for x in inputs):
                read = () if node.op_type in MEASURES else inputs
                sources = list(dict.fromkeys(x for name in read for x in self.sources[name]))
                for name in filter(None, node.output):
                    self.sources[name], self.makers[name] = sources, node

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def leading_to(self, names: Iterable[str]) -> list[NodeProto]:
        """In order."""
        needed, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) in self.makers and name not in needed:
                needed.add(name)
                waiting += self.makers[name].input
        return list({id(x): x for name, x in self.makers.items() if name in needed}.values())

    def values(self, names: list[str]) -> list[Array] | None:
        """None if ONNX's reference evaluator cannot work them out."""
        nodes = [x for node in self.leading_to(names) for x in self._raising.nodes_for(node)]
        read = [*names, *(x for node in nodes for x in node.input)]
        given = {name: self._array(name) for name in read if name in self._stored}
        if not nodes:
            return [given[name] for name in names]
        inputs, outputs = ([onnx.ValueInfoProto(name=x) for x in each] for each in (given, names))
        graph = helper.make_graph(nodes, "constants", inputs, outputs)
        try:
            with warnings.catch_warnings(action="ignore"):
                found = ReferenceEvaluator(graph, opsets={"": self._raising.opset}).run(None, given)
        except Exception:
            # It raises whatever NumPy does. The nodes then stay, for the server to run.
            return None
        return [np.asarray(x) for x in found]

    def _array(self, name: str) -> Array:
        if name in self._draft.weights:
            return self._draft.array(name)
        return numpy_helper.to_array(self._stored[name])
