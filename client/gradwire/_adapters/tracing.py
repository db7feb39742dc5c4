"""The user's function of expressions, read once and then run on arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradwire._adapters.computations import ExpressionGraph
from gradwire._adapters.nesting import TensorFinder
from gradwire._connection.client import Client
from gradwire._graph import builders
from gradwire._graph.inference import known_shape
from gradwire._graph.nodes import (
    Constant,
    Expression,
    FreshSeed,
    Node,
    Placeholder,
    in_order,
    rewrite,
)
from gradwire._graph.operands import adopting, index_dtype, supported_dtype, to_expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._graph.unapplied import refusing_dropped
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import leaves
from gradwire._shared.tensors import FLOATS, Array, compute_dtype

_ABOUT_UPDATES = "a layer applies none, so run it outside fn with client.run, or call its discard()"


class Framework(NamedTuple):
    arguments: TensorFinder
    # Whether a tensor that the function closes over becomes an input. The rest are constants.
    adopts: Callable[[Any], bool]
    # From a label and a tensor to what stands for it.
    stand_in: Callable[[str, Any], Expression]
    # Two random integers. As one more input, they give backward the mask of its forward call.
    draw_seed: Callable[[], Any]


class LayerCall(NamedTuple):
    fn: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


def require_remote(client: object, fn: object) -> None:
    require(isinstance(client, Client), "remote: client", client, "a gradwire.Client")
    require(callable(fn), "remote: fn", fn, "a function of expressions")


def is_numeric_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def placeholder(label: str, dtype: Any, shape: Sequence[int | None] | None) -> Placeholder:
    given = np.dtype(dtype)
    usable = index_dtype(given) if given.kind in "iu" else supported_dtype(label, given)
    return Placeholder(usable, shape, given)


def read(
    call: LayerCall, framework: Framework, *, runs_later: bool = True, mixed_precision: bool = False
) -> "LayerTrace":
    """Under mixed precision, 16-bit tensors that the ops refuse reach them as float32."""
    try:
        return LayerTrace(call, framework, runs_later, widens=False)
    except InvalidArgumentError:
        if not mixed_precision:
            raise
    return LayerTrace(call, framework, runs_later, widens=True)


class LayerTrace(ExpressionGraph):
    """One reading of the function, which may give something else if it is called again."""

    def __init__(
        self, call: LayerCall, framework: Framework, runs_later: bool, widens: bool
    ) -> None:
        self._framework, self._widens = framework, widens
        # The framework's tensors, which the adapter takes: arguments, those closed over, seeds.
        self._tensors: list[Any] = []
        self._adopted: dict[int, Expression] = {}
        self.inputs = []
        self.draws_seeds = False
        self._results = framework.arguments._replace(is_tensor=_is_expression)
        with refusing_dropped("remote: fn", _ABOUT_UPDATES):
            self._structure = self._called(call)
        found = self._results.tensors(self._structure)
        self._require_results(found)
        self.outputs = [to_expression("remote: a result", output) for output in found]
        self.shapes = [known_shape(output) for output in self.outputs]
        if any(isinstance(node, FreshSeed) for node in in_order(self.outputs)):
            self.outputs, self.draws_seeds = rewrite(self.outputs, self._seed_as_input), True
        if runs_later:
            self.outputs = rewrite(self.outputs, _copier(self.inputs))

    def take_tensors(self) -> list[Any]:
        """Once only: a trace outlasts its call, and must not keep them alive."""
        tensors, self._tensors = self._tensors, []
        return tensors

    def nested(self, results: Sequence[Any]) -> Any:
        """One for each output, in the nesting that the function returned."""
        remaining = iter(results)
        return self._results.replaced(lambda _: next(remaining), self._structure)

    def _called(self, call: LayerCall) -> Any:
        def replaced(name: int | str, value: Any) -> Any:
            return self._framework.arguments.replaced(partial(self._input, repr(name)), value)

        args = [replaced(position, value) for position, value in enumerate(call.args)]
        kwargs = {name: replaced(name, value) for name, value in call.kwargs.items()}
        outside = adopting.set(self._adopt)
        try:
            return call.fn(*args, **kwargs)
        finally:
            adopting.reset(outside)

    def _input(self, name: str, tensor: Any) -> Expression:
        input = self._framework.stand_in(f"remote: input {name}", tensor)
        self._tensors.append(tensor)
        self.inputs.append(input)
        if self._widens and input.dtype in FLOATS:
            input = as_dtype(input, compute_dtype(input.dtype))
        return input

    def _seed_as_input(self, node: Node) -> Expression | None:
        if not isinstance(node, FreshSeed):
            return None
        # JAX draws 32 bits, and the steps on a seed were built for 64.
        seed: Expression = as_dtype(self._input("seed", self._framework.draw_seed()), node.dtype)
        return seed

    def _adopt(self, value: Any) -> Expression | None:
        if isinstance(value, (list, tuple)):
            finder = self._framework.arguments._replace(is_tensor=self._framework.adopts)
            items = finder.replaced(self._adopt, value)
            return None if items is value else builders.pack(items)
        if id(value) not in self._adopted and self._framework.adopts(value):
            self._adopted[id(value)] = self._input("that fn closes over", value)
        return self._adopted.get(id(value))

    def _require_results(self, found: list[Expression]) -> None:
        others = [x for x in leaves(self._structure) if not self._results.tensors(x)]
        others = [x for x in others if x is not None]
        if others or not found:
            came = others[0] if others else self._structure
            raise InvalidArgumentError(
                f"remote: fn returned {came!r:.100}, expected an expression or any nesting of them"
            )


def _is_expression(value: object) -> bool:
    return isinstance(value, Expression)


def _copier(inputs: list[Expression]) -> Callable[[Node], Node | None]:
    """Copies the arrays that a function closes over, each once, since they may change meanwhile."""
    copies: dict[int, Array] = {}
    own = set(inputs)

    def copied(node: Node) -> Node | None:
        if not isinstance(node, Constant) or node.is_fixed or node in own:
            return None
        if id(node.array) not in copies:
            copies[id(node.array)] = node.array.copy()
        return Constant(copies[id(node.array)], node.dtype, is_fixed=True)

    return copied
