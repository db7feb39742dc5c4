"""gradwire ops as a function that JAX can trace and differentiate in reverse mode."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradwire._adapters import jax_calls, tracing
from gradwire._adapters.nesting import Walker
from gradwire._adapters.output_shapes import output_shapes
from gradwire._base.structure import leaves
from gradwire._base.tensors import FLOATS
from gradwire._connection.client import Client
from gradwire._graph.operands import require_unmasked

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

    def read(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[tracing.Trace, Any, Any]:
        call = tracing.Call(fn, args, kwargs)
        trace = tracing.read(call, _JAX)
        arrays = [jnp.asarray(x) for x in trace.take_tensors()]
        return trace, arrays, output_shapes(trace, call, _JAX.arguments, out_shape)

    def layer(*args: Any, **kwargs: Any) -> Any:
        readings = [
            lambda: read(args, kwargs),
            lambda: read(*_with_weak_types_settled((args, kwargs))),
            # As released: each argument is one array, even a list or a number.
            lambda: read([jnp.asarray(x) for x in args], kwargs),
        ]
        if _has_floats_only_in_lists((args, kwargs)):
            readings.reverse()
        trace, arrays, shapes = tracing.first_to_succeed(*readings)
        results = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(output.dtype))
            for output, shape in zip(trace.outputs, shapes, strict=True)
        ]
        return trace.nested(jax_calls.differentiable(client, trace, results)(*arrays))

    return layer


def _is_array(value: Any) -> bool:
    return tracing.is_numeric_array(value) or isinstance(value, jax.Array)


def _stand_in(label: str, array: Any) -> Any:
    require_unmasked(label, array)
    return tracing.placeholder(label, jax.dtypes.canonicalize_dtype(array.dtype), array.shape)


_JAX = tracing.Framework(
    Walker(_is_array, jax.tree.leaves, jax.tree.map),
    lambda value: isinstance(value, jax.core.Tracer),
    _stand_in,
)


def _floats(arguments: Any) -> list[Any]:
    return [x for x in _JAX.arguments.tensors(arguments) if x.dtype in FLOATS]


def _with_weak_types_settled(arguments: Any) -> Any:
    """Under `jit` a Python number is an array, which should still take the others' dtype."""
    dtype = jnp.result_type(float, *_floats(arguments))

    def settled(x: Any) -> Any:
        return x.astype(dtype) if getattr(x, "weak_type", False) and x.dtype in FLOATS else x

    return _JAX.arguments.replaced(settled, arguments)


def _has_floats_only_in_lists(arguments: Any) -> bool:
    """In 64-bit mode JAX makes float64 of a list that the ops would take for float32."""
    lists = [x for x in arguments[0] if isinstance(x, (list, tuple))]
    is_wide = jnp.result_type(float) == np.float64
    return is_wide and not _floats(arguments) and float in map(type, leaves(lists))
