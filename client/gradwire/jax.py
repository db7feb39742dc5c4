"""gradwire ops as a function that JAX can trace and differentiate in both modes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gradwire._adapters import jax_calls, jax_effects, tracing
from gradwire._adapters.nesting import TensorFinder
from gradwire._adapters.output_shapes import output_shapes
from gradwire._connection.client import Client
from gradwire._graph.nodes import Number, Placeholder
from gradwire._graph.operands import require_unmasked
from gradwire._shared.errors import InvalidArgumentError

__all__ = ["remote"]


def remote(
    client: Client, fn: Callable[..., Any], out_shape: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Turns a function of expressions into a function that JAX differentiates, to any order.

    Arrays, in any nesting, reach `fn` as expressions with a `shape` and a `dtype`; other values
    reach it as they are. It returns any nesting of expressions. JAX needs their shapes in advance.
    Where only values decide one, `out_shape` takes the inputs' shapes and gives the outputs'; the
    default is the first input's. The backward call sends the inputs again.
    """
    tracing.require_remote(client, fn)

    def layer(*args: Any, **kwargs: Any) -> Any:
        call = tracing.LayerCall(fn, args, kwargs)
        trace = tracing.read(call, _JAX)
        arrays = [jnp.asarray(x) for x in trace.take_tensors()]
        shapes = output_shapes(trace, call, _JAX.arguments, out_shape)
        results = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(output.dtype))
            for output, shape in zip(trace.outputs, shapes, strict=True)
        ]
        return trace.nested(jax_calls.layer(client, trace, results, arrays))

    return layer


def _is_array(value: Any) -> bool:
    return tracing.is_numeric_array(value) or isinstance(value, jax.Array)


def _stand_in(label: str, array: Any) -> Placeholder:
    require_unmasked(label, array)
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise InvalidArgumentError(f"{label} is a random key, expected jax.random.key_data(key)")
    stand_in = tracing.placeholder(label, jax.dtypes.canonicalize_dtype(array.dtype), array.shape)
    if getattr(array, "weak_type", False):
        # Under `jit` a Python number is an array, which should still take the others' dtype.
        return Number(stand_in.dtype, array.shape, stand_in.dtype)
    return stand_in


_JAX = tracing.Framework(
    TensorFinder(_is_array, jax.tree.leaves, jax.tree.map),
    lambda value: isinstance(value, jax.core.Tracer),
    _stand_in,
    jax_effects.fresh_seed,
)
