"""A computation as a JAX function, whose backward is another such function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from gradwire._adapters import jax_effects
from gradwire._adapters.computations import Computation, Derivative, densified
from gradwire._adapters.snapshots import Snapshot, snapshot_of
from gradwire._adapters.tracing import LayerTrace
from gradwire._connection.client import Client
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Constant, Expression
from gradwire._graph.operands import converted_numbers
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, Array, Shape, byte_count

_Function = Callable[..., list[Any]]


def layer(client: Client, trace: LayerTrace, results: Sequence[Any]) -> _Function:
    """`results` has a shape and a dtype for each output."""
    snapshot = snapshot_of(trace, needs_shapes=True)
    if snapshot is None:
        return _differentiable(client, _calling(client, trace, results), trace, results)

    def reading_variables(computation: Computation, likes: Sequence[Any]) -> _Function:
        call = _calling(client, computation, likes)
        return lambda *arrays: jax_effects.saved(call(*arrays))

    sizes = [byte_count(x.dtype, _shape(x)) for x in snapshot.taking.outputs]
    likes = [*results, *(jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes)]
    using, call = _FromBytes(snapshot), reading_variables(snapshot.with_outputs(), likes)
    # Only a call that is differentiated fetches the snapshot.
    fetching = _differentiable(client, call, using, results)
    return _differentiable(client, reading_variables(trace, results), using, results, fetching)


def _shape(value: Expression) -> Shape:
    """Of part of a snapshot, whose sizes are all known."""
    return cast(Shape, partial_shape(value))


@dataclass(frozen=True, eq=False)
class _FromBytes(Computation):
    """A snapshot passes through JAX as bytes, which it neither narrows nor differentiates."""

    snapshot: Snapshot

    def on(self, inputs: Sequence[Any]) -> list[Expression]:
        count, values = len(self.snapshot.taking.inputs), self.snapshot.taking.outputs
        restored = [
            Constant(np.ascontiguousarray(x.array).view(v.dtype).reshape(_shape(v)), v.dtype)
            for x, v in zip(inputs[count:], values, strict=True)
        ]
        return self.snapshot.using.on([*inputs[:count], *restored])


def _differentiable(
    client: Client,
    call: _Function,
    computation: Computation,
    results: Sequence[Any],
    fetching: _Function | None = None,
) -> _Function:
    """What `call` or `fetching` gives beyond `results` is a snapshot, which `computation` takes."""

    def forward(*inputs: Any) -> tuple[Any, Any]:
        arrays = [x.value for x in inputs]
        # A dict's keys stay Python's numbers on their way to `backward`.
        wanted = {i: None for i, x in enumerate(inputs) if x.perturbed and x.value.dtype in FLOATS}
        found: Any = (fetching or function)(*arrays)
        outputs, snapshot = found[: len(results)], found[len(results) :]
        return outputs if fetching else found, (arrays, snapshot, wanted)

    def backward(saved: Any, upstreams: Sequence[Any]) -> tuple[Any, ...]:
        arrays, snapshot, wanted = saved[0], saved[1], list(saved[2])
        flowing = {
            position: x
            for position, x in enumerate(upstreams[: len(results)])
            if not isinstance(x, SymbolicZero) and results[position].dtype in FLOATS
        }
        gradients = {}
        if wanted and flowing:
            likes = [jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in wanted]
            slopes = Derivative(computation, wanted, list(flowing))
            derivative = _differentiable(client, _calling(client, slopes, likes), slopes, likes)
            found = derivative(*arrays, *snapshot, *flowing.values())
            gradients = dict(zip(wanted, found, strict=True))
        return tuple(map(gradients.get, range(len(arrays))))

    function: Any = jax.custom_vjp(call)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function  # type: ignore[no-any-return]


def _calling(client: Client, computation: Computation, results: Sequence[Any]) -> _Function:
    def run(arrays: Sequence[Array]) -> list[Array]:
        found = computation.run(client, arrays)
        return [_checked(densified(x, like), like) for x, like in zip(found, results, strict=True)]

    return lambda *arrays: _called(run, results, arrays)


def _called(run: Callable[[Any], list[Array]], results: Sequence[Any], arrays: Any) -> list[Any]:
    # Under `jit` even this constant is traced.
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
    if like.dtype == np.uint8:
        # Part of a snapshot: no op gives this dtype.
        result = result.reshape(-1).view(np.uint8)
    if result.shape != like.shape:
        raise InvalidArgumentError(
            f"remote: the result has shape {result.shape}, expected {like.shape}; "
            "pass an out_shape that gives it"
        )
    if result.dtype == like.dtype:
        return result
    return converted_numbers("remote: without jax_enable_x64, a result", result, like.dtype)
