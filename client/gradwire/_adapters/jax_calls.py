"""A computation as a JAX primitive, whose tangent and transpose are other such computations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gradwire._adapters import jax_effects, jax_shards
from gradwire._adapters.computations import Computation, Derivative, Tangent, densified
from gradwire._adapters.snapshots import Snapshot, snapshot_of
from gradwire._adapters.tracing import LayerTrace
from gradwire._connection.client import Client
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Constant, Expression
from gradwire._graph.operands import converted_numbers
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, Array, Shape, byte_count


@dataclass(frozen=True, eq=False, repr=False)
class _RemoteCall:
    client: Client
    computation: Computation
    # A shape and a dtype for each output.
    results: Sequence[Any]
    # If it reads variables.
    snapshot: Snapshot | None = None
    # How many of the last outputs are the snapshot.
    fetched: int = 0

    def __call__(self, *arrays: Any) -> list[Any]:
        return list(_remote.bind(*jax_shards.varying_alike(arrays), call=self))

    def __repr__(self) -> str:
        return "<gradwire call>"

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        pairs = zip(self.computation.run(self.client, arrays), self.results, strict=True)
        return [_checked(densified(x, like), like) for x, like in pairs]

    def fetching(self) -> "_RemoteCall":
        """Only a call that is differentiated fetches the snapshot."""
        if self.snapshot is None or self.fetched:
            return self
        sizes = [byte_count(x.dtype, _shape(x)) for x in self.snapshot.taking.outputs]
        likes = [*self.results, *(jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes)]
        computation = self.snapshot.with_outputs()
        return _RemoteCall(self.client, computation, likes, self.snapshot, len(sizes))


def layer(
    client: Client, trace: LayerTrace, results: Sequence[Any], arrays: Sequence[Any]
) -> list[Any]:
    """`results` has a shape and a dtype for each output."""
    return _RemoteCall(client, trace, results, snapshot_of(trace, needs_shapes=True))(*arrays)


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


def _directly(*arrays: Any, call: _RemoteCall) -> list[Any]:
    """Nothing is compiled, and gradwire's errors reach the caller as they are."""
    return [jnp.asarray(result) for result in call.run(arrays)]


def _abstractly(*inputs: Any, call: _RemoteCall) -> tuple[list[Any], set[Any]]:
    results = [jax_shards.result_type(x, inputs) for x in call.results]
    return results, set() if call.snapshot is None else jax_effects.READS


def _with_tangents(
    arrays: Sequence[Any], tangents: Sequence[Any], *, call: _RemoteCall
) -> tuple[list[Any], list[Any]]:
    """The tangents are a call of their own, which reverse mode only transposes and never makes."""
    moved = {
        position: x
        for position, x in enumerate(tangents)
        if not isinstance(x, ad.Zero) and jnp.result_type(arrays[position]) in FLOATS
    }
    wanted = {position: x for position, x in enumerate(call.results) if x.dtype in FLOATS}
    found = {}
    if moved and wanted:
        whole = call.fetching()
        outputs = whole(*arrays)
        function = call.computation if call.snapshot is None else _FromBytes(call.snapshot)
        snapshot = outputs[len(outputs) - whole.fetched :]
        computation = Tangent(function, list(moved), list(wanted))
        linear = _RemoteCall(call.client, computation, list(wanted.values()))
        found = dict(zip(wanted, linear(*arrays, *snapshot, *moved.values()), strict=True))
    else:
        outputs = call(*arrays)
    outputs = outputs[: len(call.results)]
    return outputs, [found[i] if i in found else _no_tangent(x) for i, x in enumerate(outputs)]


def _no_tangent(output: Any) -> Any:
    return ad.Zero(output.aval.to_tangent_aval())


def _transposed(upstreams: Sequence[Any], *arrays: Any, call: _RemoteCall) -> list[Any]:
    """JAX gives no values for the inputs that it takes the call to be linear in."""
    likes = {i: x.aval for i, x in enumerate(arrays) if ad.is_undefined_primal(x)}
    computation = call.computation
    if min(likes, default=len(arrays)) < _own_inputs(computation, len(arrays)):
        raise InvalidArgumentError(
            "remote: JAX takes fn to be linear, as linear_transpose and the solvers of "
            "jax.scipy.sparse do; give them a jax.jvp of the layer, which is"
        )
    flowing = {i: x for i, x in enumerate(upstreams) if not isinstance(x, ad.Zero)}
    if not (likes and flowing):
        return [None] * len(arrays)
    if isinstance(computation, Tangent) and min(likes) >= (
        count := len(arrays) - len(computation.moved)
    ):
        wanted = [computation.moved[position - count] for position in likes]
        slopes = Derivative(computation.of, wanted, [computation.wanted[i] for i in flowing])
        given = list(arrays[:count])
    else:
        # A linear function has the same derivative everywhere.
        slopes = Derivative(computation, list(likes), list(flowing))
        zeros = {position: jnp.zeros(x.shape, x.dtype) for position, x in likes.items()}
        given = [zeros.get(position, x) for position, x in enumerate(arrays)]
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in likes.values()]
    found = _RemoteCall(call.client, slopes, results)(*given, *flowing.values())
    return list(map(dict(zip(likes, found, strict=True)).get, range(len(arrays))))


def _own_inputs(computation: Computation, count: int) -> int:
    """How many of its inputs come before the tangents and the upstream gradients."""
    while isinstance(computation, (Tangent, Derivative)):
        count -= len(computation.moved if isinstance(computation, Tangent) else computation.flowing)
        computation = computation.of
    return count


def _for_each(arrays: Sequence[Any], axes: Sequence[Any], *, call: _RemoteCall) -> tuple[Any, Any]:
    """One call for each element."""
    batched = {
        position: jnp.moveaxis(arrays[position], axis, 0)
        for position, axis in enumerate(axes)
        if axis is not None
    }
    found = jax.lax.map(lambda row: call(*(row.get(i, x) for i, x in enumerate(arrays))), batched)
    return found, [0] * len(found)


def _by_callback(*arrays: Any, call: _RemoteCall) -> list[Any]:
    # JAX narrows 64-bit values on a thread that lacks the caller's `enable_x64`, so they cross as
    # pairs of 32-bit words.
    dtypes = [x.dtype for x in arrays]

    def call_back(*words: Any) -> list[Array]:
        inputs = [_whole(np.asarray(x), dtype) for x, dtype in zip(words, dtypes, strict=True)]
        found = call.run(inputs)
        return [x[..., None].view(np.uint32) if _is_wide(x.dtype) else x for x in found]

    crossing = [
        jax.ShapeDtypeStruct((*x.shape, 2), np.uint32) if _is_wide(x.dtype) else x
        for x in call.results
    ]
    recast = jax.lax.bitcast_convert_type
    words = [recast(x, np.uint32) if _is_wide(x.dtype) else x for x in arrays]
    found = jax.pure_callback(call_back, crossing, *words)
    return [
        recast(x, like.dtype) if _is_wide(like.dtype) else x
        for x, like in zip(found, call.results, strict=True)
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


_remote = Primitive("gradwire_remote")
_remote.multiple_results = True
_remote.def_impl(_directly)
_remote.def_effectful_abstract_eval(_abstractly)
mlir.register_lowering(_remote, mlir.lower_fun(_by_callback))
ad.primitive_jvps[_remote] = _with_tangents
ad.primitive_transposes[_remote] = _transposed
batching.primitive_batchers[_remote] = _for_each
