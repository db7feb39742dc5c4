"""What the adapters share: a function of expressions, run forward and backward on arrays."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradwire._client import Client
from gradwire._errors import InvalidArgumentError
from gradwire._grad import backpropagate
from gradwire._graph import Expression, Resident
from gradwire._operands import supported_dtype, to_expression
from gradwire._rules import SparseGradient
from gradwire._tensors import FLOATS, Array

Function: TypeAlias = Callable[..., Expression]


def require_client(client: object) -> None:
    if not isinstance(client, Client):
        raise InvalidArgumentError(f"remote: client is {client!r}, expected a gradwire.Client")


def apply(fn: Function, inputs: Sequence[Any]) -> Expression:
    output: object = fn(*inputs)
    if not isinstance(output, Expression):
        raise InvalidArgumentError(
            f"remote: fn returned {type(output).__name__}, expected one expression"
        )
    return to_expression("remote: the result", output)


def as_inputs(arrays: Sequence[Any]) -> list[Expression]:
    return [to_expression(f"remote: input {i}", np.asarray(x)) for i, x in enumerate(arrays)]


def placeholder(dtype: Any, shape: Any = ()) -> Expression:
    """A tensor with no values, to build on but never to run."""
    return Resident("", supported_dtype("remote: an input", np.dtype(dtype)), shape)


def forward(client: Client, fn: Function, arrays: Sequence[Any]) -> Array:
    result: Array = client.run(apply(fn, as_inputs(arrays)))
    return result


def backward(client: Client, fn: Function, arrays: Sequence[Any], upstream: Any) -> list[Array]:
    """The dense gradient for each float input, with nothing kept from the forward call."""
    inputs = as_inputs(arrays)
    targets: list[Any] = [x for x in inputs if x.dtype in FLOATS]
    gradients = backpropagate(apply(fn, inputs), targets, as_inputs([upstream])[0])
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
