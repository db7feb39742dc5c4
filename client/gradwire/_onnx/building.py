"""Builds a graph's expressions, node by node."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, cast

import onnx

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, FreshSeed
from gradwire._graph.origins import Origin, building_for, find_origin, located
from gradwire._onnx.branching import either, is_light
from gradwire._onnx.expanding import body_of
from gradwire._onnx.files import TensorReader
from gradwire._onnx.graph import Graph, Node, Reader
from gradwire._onnx.inputs import Declared, left_out
from gradwire._onnx.looping import Loop, scanned, scanned_by_example
from gradwire._onnx.operators import OPERATORS
from gradwire._onnx.operators.modes import has_batch_statistics
from gradwire._onnx.operators.quantize import NARROW
from gradwire._onnx.operators.table import Use
from gradwire._onnx.quantizing.plan import Quantizer
from gradwire._onnx.quantizing.simulating import Rule
from gradwire._onnx.tensors import NoTensor, Tensor, constant, value_of, vector
from gradwire._onnx.weights.exporters import unnamed_module_of
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, INT32, Array, DType

# Odd, and with its bits well mixed, so that no two streams of nearby seeds meet.
_STREAM_STEP = 0x1E3779B97F4A7C15
_BATCH_NORM = "BatchNormalization"
# Of their further inputs, these read only the dtype or the shape.
_INPUTS_READ = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}
# Each may build its graph up to four times.
_MOST_OPEN_GRAPHS = 6
_FIRST_SCAN_WITH_NO_BATCH = 9
# For each operator that takes sequences, the positions at which it does.
_TAKES_SEQUENCES = {"Identity": slice(1), "Loop": slice(2, None), "ConcatFromSequence": slice(1)}
_TAKES_SEQUENCES |= dict.fromkeys(("SequenceAt", "SequenceInsert", "SequenceLength"), slice(1))


class _Scope(NamedTuple):
    opset: int
    ranks: Mapping[str, int]
    outside: Mapping[str, Tensor]
    # Within a function body, that of the file's node.
    origin: Origin | None = None


class Builder:
    def __init__(
        self,
        file: str,
        opset: int,
        exposed: Collection[str] = (),
        *,
        training: bool = False,
        seed: Expression | None = None,
        quantize: Rule | None = None,
    ) -> None:
        """The caller may ask for the gradient of one of the `exposed` tensors for another.

        `seed` is an int64[2]. Without one, each call to the server draws other numbers.
        `quantize` is the rule for a quantized model's Quantizers.
        """
        self._exposed = exposed
        self._file = file
        self._opset = opset
        self._training = training
        self._seed = FreshSeed() if seed is None else seed
        self._quantize = quantize
        self._streams = 0
        self._open_graphs = 0
        self._narrow: dict[Tensor | None, DType] = {}
        # What depends on the values of the caller's inputs.
        self._fed: set[Tensor | None] = set()
        # For an initializer, and for a moving statistic that was made from it.
        self._names: dict[Tensor | None, str] = {}
        # The next values of the batch norms' moving statistics, by their initializers' names.
        self.statistics: dict[str, Tensor] = {}

    def outputs(
        self, graph: Graph, given: Mapping[str, Tensor], outside: Mapping[str, Tensor]
    ) -> list[Tensor]:
        given = left_out(graph, given) | dict(given)
        self._fed.update(given[x] for x in (*graph.inputs, *graph.optional_inputs) if x in given)
        return self._run(graph, given, _Scope(self._opset, graph.ranks, outside))

    def _run(self, graph: Graph, given: Mapping[str, Tensor], scope: _Scope) -> list[Tensor]:
        own = {k: self._constant(x) for k, x in graph.initializers.items() if k not in given}
        own |= given
        values = ChainMap(own, cast(dict[str, Tensor], scope.outside))
        self._names |= {values[name]: name for name in graph.initializers}
        exposed = () if scope.origin or self._open_graphs else self._exposed
        for node in graph.nodes:
            origin = scope.origin or Origin(
                self._file, f" {node.label}", scope=unnamed_module_of(node)
            )
            try:
                with building_for(origin):
                    found = zip(node.outputs, self._apply(node, values, scope), strict=False)
                    made = {k: _junction(x) if k in exposed else x for k, x in found}
            except InvalidArgumentError as error:
                if f"built at {self._file}" in str(error):
                    raise
                raise InvalidArgumentError(located(f"{node.kind}: {error}", origin)) from None
            if any(values[x] in self._fed for x in node.needs[: _INPUTS_READ.get(node.kind)]):
                self._fed.update(made.values())
            own |= made
        return [values[name] for name in graph.outputs]

    def _constant(self, array: Array) -> Tensor:
        if array.dtype not in NARROW:
            return Tensor(constant(array))
        self._narrow[tensor := Tensor(constant(array.astype(INT32)))] = array.dtype
        return tensor

    def _apply(self, node: Node, values: Mapping[str, Tensor], scope: _Scope) -> list[Tensor]:
        allowed = range(len(node.inputs))[_TAKES_SEQUENCES.get(node.kind, slice(0))]
        for position, name in enumerate(node.inputs):
            if isinstance(values.get(name), NoTensor) and position not in allowed:
                raise InvalidArgumentError(f"{name!r:.100} is a sequence, expected a tensor")
        if isinstance(node, Quantizer) and self._quantize:
            return [self._quantize(node, values[node.inputs[0]])]
        if node.kind == "Constant":
            return [self._constant(node.attrs["value"])]
        if node.kind == "Identity":
            return [values[node.inputs[0]]]
        if node.kind == "If":
            return self._branch(node, values, scope)
        if node.kind in ("Loop", "Scan"):
            return self._loop(node, values, scope)
        inputs = [values[name] if name else None for name in node.inputs]
        if node.call is not None:
            return self._expanded(node, inputs, scope.opset)
        narrow = [self._narrow.get(x) for x in inputs]
        # A training_mode that the caller feeds is the caller's to decide.
        training = self._training or (
            node.kind == "Dropout" and not self._fed.isdisjoint(inputs[2:])
        )
        # Weight standardization is a batch norm of weights, which keeps no statistics.
        training = training or (node.kind == _BATCH_NORM and inputs[0] not in self._fed)
        use = Use(
            scope.opset, len(node.outputs), narrow, node.padding_index, training, self._stream
        )
        if node.kind == _BATCH_NORM and training:
            return self._moving_statistics(node, inputs, use)
        return OPERATORS[node.kind].apply(inputs, node.attrs, use)

    def _stream(self) -> Expression:
        self._streams += 1
        return self._seed + vector([self._streams * _STREAM_STEP % 2**62, 0])

    def _moving_statistics(self, node: Node, inputs: list[Tensor | None], use: Use) -> list[Tensor]:
        if not has_batch_statistics(node.attrs.get("training_mode", 0), use):
            return OPERATORS[node.kind].apply(inputs, node.attrs, use)
        if self._open_graphs and inputs[0] in self._fed:
            raise InvalidArgumentError(
                "it is in training mode within a loop, or within an If that only the run decides, "
                "where its statistics cannot be kept; export the model in eval mode"
            )
        # A layer that runs twice moves its statistics twice.
        names = [self._names.get(x, "") for x in inputs[3:]]
        latest = [self.statistics.get(name, x) for name, x in zip(names, inputs[3:], strict=True)]
        results = OPERATORS[node.kind].apply([*inputs[:3], *latest], node.attrs, use)
        if self._open_graphs:
            return results
        moved = {name: x for name, x in zip(names, results[1:], strict=False) if name}
        self.statistics |= moved
        self._names |= {x: name for name, x in moved.items()}
        return results

    def _expanded(self, node: Node, inputs: list[Tensor | None], opset: int) -> list[Tensor]:
        types = tuple([x and Declared(x.dtype, x.shape) for x in inputs])
        graph, own_opset = _body(node.call, opset, types, len(node.outputs))
        given = dict(zip(graph.inputs, filter(None, inputs), strict=True))
        return self._run(graph, given, _Scope(own_opset, {}, {}, find_origin()))

    def _branch(self, node: Node, values: Mapping[str, Tensor], scope: _Scope) -> list[Tensor]:
        def branch(side: bool, outside: Mapping[str, Tensor]) -> list[Tensor]:
            graph = node.attrs["then_branch" if side else "else_branch"]
            counts, wanted = (len(graph.inputs), len(graph.outputs)), (0, len(node.outputs))
            label = "the count of the branch's inputs and outputs"
            require(counts == wanted, label, counts, str(wanted))
            given = {name: outside[name] for name in graph.outside}
            self._fed.update(x for name, x in given.items() if values[name] in self._fed)
            return self._run(graph, given, scope._replace(outside=values))

        condition = values[node.inputs[0]]
        if (known := value_of(condition.stored)) is not None:
            return branch(known, values)
        with self._opened():
            outside = {name: values[name] for x in node.branches for name in x.outside}
            ranks = [*map(scope.ranks.get, node.outputs)]
            are_light = all(map(is_light, node.branches))
            return either(condition, branch, outside, ranks, are_light=are_light)

    def _loop(self, node: Node, values: Mapping[str, Tensor], scope: _Scope) -> list[Tensor]:
        attrs, inputs = dict(node.attrs), [values[x] if x else None for x in node.inputs]
        graph, inner = attrs.pop("body"), scope._replace(outside=values)
        is_fed = any(values[name] in self._fed for name in node.needs)
        seed, streams = self._seed, self._streams + 1
        # Another odd number for each loop, so that the turns of nested loops do not meet.
        stride = pow(_STREAM_STEP, streams + 1, 2**62)

        def body(given: Sequence[Tensor], turn: Expression) -> list[Tensor]:
            # A body may be built more than once, and a turn must draw the same numbers in each.
            self._seed, self._streams = seed + vector([turn * stride, 0]), streams
            self._fed.update(x for x in given if is_fed and x not in inputs)
            return self._run(graph, dict(zip(graph.inputs, given, strict=True)), inner)

        try:
            with self._opened():
                if node.kind == "Loop":
                    loop = Loop(graph, body, inputs, len(node.outputs))
                    outside = {name: values[name] for name in graph.outside}
                    return loop.results(partial(self._apply, scope=inner), outside)
                run = scanned_by_example if scope.opset < _FIRST_SCAN_WITH_NO_BATCH else scanned
                return run(graph, body, inputs, len(node.outputs), **attrs)
        finally:
            self._seed = seed

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """For a graph that the run may skip or repeat."""
        self._open_graphs += 1
        count, most = self._open_graphs, _MOST_OPEN_GRAPHS
        try:
            label = "the depth of loops, and of Ifs that the run decides"
            require(count <= most, label, count, f"up to {most}")
            yield
        finally:
            self._open_graphs -= 1


@lru_cache(maxsize=256)
def _body(
    call: bytes, opset: int, types: tuple[Declared | None, ...], outputs: int
) -> tuple[Graph, int]:
    node = onnx.NodeProto.FromString(call)
    node.input.extend(f"input {i}" if x else "" for i, x in enumerate(types))
    node.output.extend(f"output {i}" for i in range(outputs))
    model = body_of(node, opset, types)
    reader = Reader(model, TensorReader(Path(), model))
    graph = reader.whole(model.graph)
    if reader.lacks:
        raise InvalidArgumentError(f"its body uses what gradwire lacks: {'; '.join(reader.lacks)}")
    return graph, reader.opset


def _junction(x: Tensor) -> Tensor:
    """One new expression that all its readers go through.

    Otherwise some would take it in another layout, unrounded, or fused with what made it.
    """
    if x.dtype not in FLOATS or isinstance(x, NoTensor):
        return x
    return Tensor(ops.require_shape(x.plain, vector([-1] * x.rank)))
