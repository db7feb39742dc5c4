"""What the adapters share: a function of expressions, read once and then run on arrays."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradwire._base.errors import GradwireError, InvalidArgumentError
from gradwire._base.tensors import FLOATS, INT32, Array
from gradwire._connection.client import Client
from gradwire._graph.builders import SparseGradient
from gradwire._graph.grad import backpropagate
from gradwire._graph.nodes import Constant, Expression, Node, Placeholder, rewrite
from gradwire._graph.operands import (
    adopting,
    index_dtype,
    supported_dtype,
    to_expression,
    to_indices,
)

Function: TypeAlias = Callable[..., Expression]


def require_client(client: object) -> None:
    if not isinstance(client, Client):
        raise InvalidArgumentError(f"remote: client is {client!r}, expected a gradwire.Client")


def no_second_derivative() -> GradwireError:
    return GradwireError(
        "remote: the gradient of a remote function cannot be differentiated again, "
        "as a gradient penalty would need"
    )


def placeholder(position: int | str, dtype: Any, shape: Sequence[int | None] | None) -> Placeholder:
    """A dimension that is None becomes an expression, which gets its value with the tensor."""
    given = np.dtype(dtype)
    label = f"remote: input {position}"
    usable = index_dtype(given) if given.kind in "iu" else supported_dtype(label, given)
    if shape is None:
        return Placeholder(usable, None, given)
    return Placeholder(usable, [Placeholder(INT32, ()) if n is None else n for n in shape], given)


class Trace:
    """One reading of the user's function, which may give something else if it is called later."""

    def __init__(
        self,
        fn: Function,
        arguments: Sequence[Any],
        *,
        runs_later: bool,
        stand_in: Callable[[Any], Placeholder | None] = lambda value: None,
    ) -> None:
        """`stand_in` picks out further tensors that `fn` uses, which become the last inputs."""
        self._inputs = [x for x in arguments if isinstance(x, Placeholder)]
        self.closed_over: list[Any] = []
        adopted: dict[int, Placeholder] = {}

        def adopt(value: Any) -> Placeholder | None:
            if id(value) not in adopted and (holder := stand_in(value)) is not None:
                adopted[id(value)] = holder
                self._inputs.append(holder)
                self.closed_over.append(value)
            return adopted.get(id(value))

        outside = adopting.set(adopt)
        try:
            output: object = fn(*arguments)
        finally:
            adopting.reset(outside)
        if not isinstance(output, Expression):
            raise InvalidArgumentError(
                f"remote: fn returned {type(output).__name__}, expected one expression"
            )
        self.output = to_expression("remote: the result", output)
        if runs_later:
            (self.output,) = rewrite([self.output], _copier())

    def __repr__(self) -> str:
        # torch.jit.trace compares two runs as text.
        return "<gradwire trace>"

    def on(self, arrays: Sequence[Any]) -> tuple[Expression, list[Expression]]:
        """The output and the inputs, with an array for each placeholder."""
        bound: dict[Node, Expression] = {}
        for position, (input, value) in enumerate(zip(self._inputs, arrays, strict=True)):
            array = np.asarray(value)
            convert = to_indices if array.dtype.kind in "iu" else to_expression
            bound[input] = convert(f"remote: input {position}", array)
            for unknown, size in zip(input.dims or (), array.shape, strict=False):
                if isinstance(unknown, Placeholder):
                    bound[unknown] = to_indices("remote: a dimension", size)
        return rewrite([self.output], bound.get)[0], [bound[input] for input in self._inputs]

    def forward(self, client: Client, arrays: Sequence[Any]) -> Array:
        result: Array = client.run(self.on(arrays)[0])
        return result

    def backward(self, client: Client, arrays: Sequence[Any], upstream: Any) -> list[Array]:
        """The dense gradient for each float input, with nothing kept from the forward call."""
        output, inputs = self.on(arrays)
        targets: list[Any] = [x for x in inputs if x.dtype in FLOATS]
        seed = to_expression("remote: the upstream gradient", np.asarray(upstream))
        gradients = backpropagate(output, targets, seed)
        results = iter(client.run([gradient for gradient in gradients if gradient is not None]))
        dense = []
        for target, gradient in zip(targets, gradients, strict=True):
            if isinstance(gradient, Expression):
                dense.append(next(results))
                continue
            dense.append(np.zeros(target.shape, target.dtype))
            # Only the rows touched have travelled.
            if isinstance(gradient, SparseGradient):
                rows, indices = next(results)
                dense[-1][indices] = rows
        return dense


def _copier() -> Callable[[Node], Node | None]:
    """Copies the arrays that a function closes over, each once, since they may change meanwhile."""
    copies: dict[int, Array] = {}

    def copied(node: Node) -> Node | None:
        if not isinstance(node, Constant):
            return None
        if id(node.array) not in copies:
            copies[id(node.array)] = node.array.copy()
        return Constant(copies[id(node.array)], node.dtype, is_fixed=True)

    return copied
