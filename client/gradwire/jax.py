"""gradwire ops as a function that JAX can trace and differentiate in reverse mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from gradwire._adapters import tracing
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, Array
from gradwire._connection.client import Client
from gradwire._graph.nodes import Expression

__all__ = ["remote"]

_callback = partial(jax.pure_callback, vmap_method="sequential")


def remote(
    client: Client,
    fn: Callable[..., Expression],
    out_shape: Callable[..., Sequence[int]] | None = None,
) -> Callable[..., jax.Array]:
    """Turns a function from expressions to one expression into a function of JAX arrays.

    JAX needs the output's shape before anything runs. `out_shape` takes the inputs' shapes and
    gives it; the default is the first input's. A traced function could never free a resident
    tensor, so nothing is kept and the backward call sends the inputs again.
    """
    tracing.require_client(client)

    def layer(*inputs: Any) -> Any:
        arrays = [jnp.asarray(x) for x in inputs]
        holders = [tracing.placeholder(i, x.dtype, x.shape) for i, x in enumerate(arrays)]
        trace = tracing.Trace(fn, holders, runs_later=True)
        shapes = [array.shape for array in arrays]
        shape = tuple(out_shape(*shapes)) if out_shape else shapes[0]
        return _differentiable(client, trace, shape)(*arrays)

    return layer


def _differentiable(client: Client, trace: tracing.Trace, shape: tuple[int, ...]) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(trace.output.dtype)

    def call(*values: Any) -> Array:
        result = trace.forward(client, values)
        if result.shape != shape:
            raise InvalidArgumentError(
                f"remote: the result has shape {result.shape}, expected {shape}; "
                "pass an out_shape that gives it"
            )
        return result.astype(dtype, copy=False)

    def forward(*arrays: Any) -> Any:
        return _callback(call, jax.ShapeDtypeStruct(shape, dtype), *arrays)

    def backward(arrays: tuple[Any, ...], upstream: Any) -> tuple[Any, ...]:
        if upstream.dtype not in FLOATS:
            return (None,) * len(arrays)
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays if x.dtype in FLOATS]
        gradients = iter(_callback(partial(trace.backward, client), specs, arrays, upstream))
        return tuple(next(gradients) if x.dtype in FLOATS else None for x in arrays)

    differentiable = jax.custom_vjp(forward)
    differentiable.defvjp(lambda *arrays: (forward(*arrays), arrays), backward)
    return differentiable
