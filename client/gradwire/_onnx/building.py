"""Builds a graph's expressions, node by node."""

from collections import ChainMap
from collections.abc import Collection, Mapping

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, INT32, Array, DType
from gradwire._declarations.spec import require
from gradwire._graph import builders as ops
from gradwire._graph.origins import Origin, building_for, located
from gradwire._onnx.graph import Graph, Node
from gradwire._onnx.operators import OPERATORS
from gradwire._onnx.operators.quantize import NARROW
from gradwire._onnx.operators.table import Use
from gradwire._onnx.tensors import Tensor, constant, value_of, vector


class Builder:
    def __init__(self, file: str, opset: int, exposed: Collection[str] = ()) -> None:
        """The caller may ask for the gradient of one of the `exposed` tensors for another."""
        self._exposed = exposed
        self._file = file
        self._opset = opset
        self._narrow: dict[Tensor | None, DType] = {}

    def outputs(
        self, graph: Graph, given: Mapping[str, Tensor], outside: Mapping[str, Tensor]
    ) -> list[Tensor]:
        own = {k: self._constant(x) for k, x in graph.initializers.items() if k not in given}
        values = ChainMap(own | dict(given), dict(outside))
        for node in graph.nodes:
            origin = Origin(self._file, f" {node.label}")
            try:
                with building_for(origin):
                    found = zip(node.outputs, self._apply(node, values), strict=False)
                    values |= {k: _junction(x) if k in self._exposed else x for k, x in found}
            except InvalidArgumentError as error:
                if f"built at {self._file}" in str(error):
                    raise
                raise InvalidArgumentError(located(f"{node.kind}: {error}", origin)) from None
        return [values[name] for name in graph.outputs]

    def _constant(self, array: Array) -> Tensor:
        if array.dtype not in NARROW:
            return Tensor(constant(array))
        self._narrow[tensor := Tensor(constant(array.astype(INT32)))] = array.dtype
        return tensor

    def _apply(self, node: Node, values: Mapping[str, Tensor]) -> list[Tensor]:
        if node.kind == "Constant":
            return [self._constant(node.attrs["value"])]
        if node.kind == "Identity":
            return [values[node.inputs[0]]]
        if node.kind == "If":
            return self._branch(node, values)
        inputs = [values[name] if name else None for name in node.inputs]
        narrow = [self._narrow.get(x) for x in inputs]
        use = Use(self._opset, len(node.outputs), narrow, node.padding_index)
        return OPERATORS[node.kind].apply(inputs, node.attrs, use)

    def _branch(self, node: Node, values: Mapping[str, Tensor]) -> list[Tensor]:
        if (condition := value_of(values[node.inputs[0]].stored)) is None:
            raise InvalidArgumentError("cond is known only at run time, expected a constant")
        graph = node.attrs["then_branch" if condition else "else_branch"]
        counts = len(graph.inputs), len(graph.outputs)
        wanted = 0, len(node.outputs)
        require(
            counts == wanted, "the count of the branch's inputs and outputs", counts, str(wanted)
        )
        return self.outputs(graph, {}, {name: values[name] for name in graph.outside})


def _junction(x: Tensor) -> Tensor:
    """One new expression that all its readers go through.

    Otherwise some would take it in another layout, unrounded, or fused with what made it.
    """
    if x.dtype not in FLOATS:
        return x
    return Tensor(ops.require_shape(x.plain, vector([-1] * x.rank)))
