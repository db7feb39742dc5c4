"""A computation as a JAX function, whose backward is another such function."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from gradwire._adapters.computations import Computation, Derivative, densified
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, Array
from gradwire._connection.client import Client
from gradwire._graph.operands import converted_numbers


def differentiable(
    client: Client, computation: Computation, results: Sequence[Any]
) -> Callable[..., list[Any]]:
    """`results` has a shape and a dtype for each output."""

    def run(arrays: Sequence[Array]) -> list[Array]:
        found = computation.run(client, arrays)
        return [_checked(densified(x, like), like) for x, like in zip(found, results, strict=True)]

    def forward(*inputs: Any) -> tuple[Any, Any]:
        arrays = [x.value for x in inputs]
        # A dict's keys stay Python's numbers on their way to `backward`.
        wanted = {i: None for i, x in enumerate(inputs) if x.perturbed and x.value.dtype in FLOATS}
        return function(*arrays), (arrays, wanted)

    def backward(saved: Any, upstreams: Sequence[Any]) -> tuple[Any, ...]:
        arrays, wanted = saved[0], list(saved[1])
        flowing = {
            position: x
            for position, x in enumerate(upstreams)
            if not isinstance(x, SymbolicZero) and results[position].dtype in FLOATS
        }
        gradients = {}
        if wanted and flowing:
            likes = [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in wanted]
            derivative = differentiable(
                client, Derivative(computation, wanted, list(flowing)), likes
            )
            gradients = dict(zip(wanted, derivative(*arrays, *flowing.values()), strict=True))
        return tuple(map(gradients.get, range(len(arrays))))

    function: Any = jax.custom_vjp(lambda *arrays: _called(run, results, arrays))
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function  # type: ignore[no-any-return]


def _called(run: Callable[[Any], list[Array]], results: Sequence[Any], arrays: Any) -> list[Any]:
    # Under `jit` even this is traced.
    if not any(isinstance(x, jax.core.Tracer) for x in (jax.lax.neg(0), *arrays)):
        # Directly: nothing is compiled, and gradwire's errors reach the caller as they are.
        return [jnp.asarray(result) for result in run(arrays)]

    # JAX narrows 64-bit values on a thread that lacks the caller's `enable_x64`, so they cross as
    # pairs of 32-bit words.
    dtypes = [x.dtype for x in arrays]

    def call_back(*words: Any) -> list[Array]:
        inputs = [_whole(np.asarray(x), dtype) for x, dtype in zip(words, dtypes, strict=True)]
        return [x[..., None].view(np.uint32) if _is_wide(x.dtype) else x for x in run(inputs)]

    crossing = [
        jax.ShapeDtypeStruct((*x.shape, 2), np.uint32) if _is_wide(x.dtype) else x for x in results
    ]
    recast = jax.lax.bitcast_convert_type
    words = [recast(x, np.uint32) if _is_wide(x.dtype) else x for x in arrays]
    found = jax.pure_callback(call_back, crossing, *words, vmap_method="sequential")
    return [
        recast(x, like.dtype) if _is_wide(like.dtype) else x
        for x, like in zip(found, results, strict=True)
    ]


def _is_wide(dtype: Any) -> bool:
    return bool(dtype.itemsize == 8)


def _whole(words: Array, dtype: Any) -> Array:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if _is_wide(dtype) else words


def _checked(result: Array, like: Any) -> Array:
    if result.shape != like.shape:
        raise InvalidArgumentError(
            f"remote: the result has shape {result.shape}, expected {like.shape}; "
            "pass an out_shape that gives it"
        )
    if result.dtype == like.dtype:
        return result
    return converted_numbers("remote: without jax_enable_x64, a result", result, like.dtype)
