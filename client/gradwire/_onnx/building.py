"""Builds a graph's expressions, node by node."""

import itertools
from collections import ChainMap
from collections.abc import Collection, Mapping

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, INT32, Array, DType
from gradwire._declarations.spec import require
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, FreshSeed
from gradwire._graph.origins import Origin, building_for, located
from gradwire._onnx.graph import Graph, Node
from gradwire._onnx.inputs import left_out
from gradwire._onnx.operators import OPERATORS
from gradwire._onnx.operators.modes import has_batch_statistics
from gradwire._onnx.operators.quantize import NARROW
from gradwire._onnx.operators.table import Use
from gradwire._onnx.tensors import Tensor, constant, value_of, vector

# Odd, and with its bits well mixed, so that no two streams of nearby seeds meet.
_STREAM_STEP = 0x1E3779B97F4A7C15


class Builder:
    def __init__(
        self,
        file: str,
        opset: int,
        exposed: Collection[str] = (),
        *,
        training: bool = False,
        seed: Expression | None = None,
    ) -> None:
        """The caller may ask for the gradient of one of the `exposed` tensors for another.

        `seed` is an int64[2]. Without one, each call to the server draws other numbers.
        """
        self._exposed = exposed
        self._file = file
        self._opset = opset
        self._training = training
        self._seed = FreshSeed() if seed is None else seed
        self._streams = itertools.count(1)
        self._narrow: dict[Tensor | None, DType] = {}
        # What depends on the caller's inputs.
        self._fed: set[Tensor | None] = set()
        # For an initializer, and for a moving statistic that was made from it.
        self._names: dict[Tensor | None, str] = {}
        # The next values of the batch norms' moving statistics, by their initializers' names.
        self.statistics: dict[str, Tensor] = {}

    def outputs(
        self, graph: Graph, given: Mapping[str, Tensor], outside: Mapping[str, Tensor]
    ) -> list[Tensor]:
        own = {k: self._constant(x) for k, x in graph.initializers.items() if k not in given}
        values = ChainMap(own | left_out(graph, given) | dict(given), dict(outside))
        self._names |= {values[name]: name for name in graph.initializers}
        self._fed.update(given[x] for x in (*graph.inputs, *graph.optional_inputs) if x in given)
        for node in graph.nodes:
            origin = Origin(self._file, f" {node.label}")
            try:
                with building_for(origin):
                    found = zip(node.outputs, self._apply(node, values), strict=False)
                    made = {k: _junction(x) if k in self._exposed else x for k, x in found}
            except InvalidArgumentError as error:
                if f"built at {self._file}" in str(error):
                    raise
                raise InvalidArgumentError(located(f"{node.kind}: {error}", origin)) from None
            if any(values[name] in self._fed for name in node.needs):
                self._fed.update(made.values())
            values |= made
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
        # A training_mode that the caller feeds is the caller's to decide.
        training = self._training or (
            node.kind == "Dropout" and not self._fed.isdisjoint(inputs[2:])
        )
        use = Use(
            self._opset, len(node.outputs), narrow, node.padding_index, training, self._stream
        )
        if node.kind == "BatchNormalization" and training:
            return self._moving_statistics(node, inputs, use)
        return OPERATORS[node.kind].apply(inputs, node.attrs, use)

    def _stream(self) -> Expression:
        return self._seed + vector([next(self._streams) * _STREAM_STEP % 2**62, 0])

    def _moving_statistics(self, node: Node, inputs: list[Tensor | None], use: Use) -> list[Tensor]:
        if not has_batch_statistics(node.attrs.get("training_mode", 0), use):
            return OPERATORS[node.kind].apply(inputs, node.attrs, use)
        # A layer that runs twice moves its statistics twice.
        names = [self._names.get(x, "") for x in inputs[3:]]
        latest = [self.statistics.get(name, x) for name, x in zip(names, inputs[3:], strict=True)]
        results = OPERATORS[node.kind].apply([*inputs[:3], *latest], node.attrs, use)
        moved = {name: x for name, x in zip(names, results[1:], strict=False) if name}
        self.statistics |= moved
        self._names |= {x: name for name, x in moved.items()}
        return results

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
