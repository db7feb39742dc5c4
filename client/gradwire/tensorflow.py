"""gradwire ops as a function that works under `tf.GradientTape` and `tf.function`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gradwire._adapters import tracing
from gradwire._connection.client import Client
from gradwire._graph.inference import known_shape
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._graph.operands import require_unmasked

__all__ = ["remote"]


def remote(client: Client, fn: Callable[..., Expression]) -> Callable[..., tf.Tensor]:
    """Turns a function from expressions to one expression into a function of TensorFlow tensors.

    A traced function could never free a resident tensor, so nothing is kept and the backward call
    sends the inputs again.
    """
    tracing.require_client(client)

    def forward(trace: tracing.Trace, *tensors: Any) -> tuple[Any, Callable[[Any], list[Any]]]:
        floats = [x for x in tensors if x.dtype.is_floating]

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def gradients_of_floats(*given: Any) -> tuple[list[Any], Callable[..., list[Any]]]:
            found = _call(
                lambda upstream, *arrays: trace.backward(client, arrays, upstream),
                list(given),
                [x.dtype for x in floats],
            )
            gradients = [_like(g, x, x.shape) for g, x in zip(found, floats, strict=True)]
            return gradients, lambda *flowing: _refuse_second_derivative(flowing, given)

        def backward(upstream: Any) -> list[Any]:
            gradients = iter(gradients_of_floats(tf.convert_to_tensor(upstream), *tensors))
            return [next(gradients) if x.dtype.is_floating else None for x in tensors]

        (result,) = _call(
            lambda *arrays: [trace.forward(client, arrays)],
            list(tensors),
            [tf.as_dtype(trace.output.dtype)],
        )
        return _like(result, tensors[0], known_shape(trace.output)), backward

    def layer(*values: Any) -> tf.Tensor:
        for position, value in enumerate(values):
            require_unmasked(f"remote: input {position}", value)
        tensors = [tf.convert_to_tensor(value) for value in values]
        holders = [_placeholder(position, x) for position, x in enumerate(tensors)]
        trace = tracing.Trace(fn, holders, runs_later=True, stand_in=_if_float_tensor)
        tensors += map(tf.convert_to_tensor, trace.closed_over)
        return tf.custom_gradient(lambda *given: forward(trace, *given))(*tensors)

    # AutoGraph would try to rewrite all of the client.
    unconverted: Callable[..., tf.Tensor] = tf.autograph.experimental.do_not_convert(layer)
    return unconverted


def _refuse_second_derivative(flowing: tuple[Any, ...], inputs: tuple[Any, ...]) -> list[Any]:
    """Only when it runs: `tf.function` builds second derivatives that nobody has asked for."""

    def refuse(*arrays: Any) -> list[Any]:
        if any(array.any() for array in arrays):
            raise tracing.no_second_derivative()
        return [np.float32(0)]

    (zero,) = _call(refuse, [tf.convert_to_tensor(x) for x in flowing], [tf.float32])
    return [
        tf.fill(tf.shape(x), tf.cast(tf.reshape(zero, ()), x.dtype))
        if x.dtype.is_floating
        else None
        for x in inputs
    ]


def _if_float_tensor(value: Any) -> Placeholder | None:
    """A tape may be watching it, or one of the tensors in a list."""
    if not any(map(tf.is_tensor, tf.nest.flatten(value))):
        return None
    tensor = tf.convert_to_tensor(value)
    return _placeholder("that fn closes over", tensor) if tensor.dtype.is_floating else None


def _placeholder(position: int | str, tensor: Any) -> Placeholder:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape)
    return tracing.placeholder(position, tensor.dtype.as_numpy_dtype, shape)


def _call(function: Callable[..., list[Any]], tensors: list[Any], dtypes: list[Any]) -> list[Any]:
    if tf.executing_eagerly():
        # Directly, so that gradwire's errors reach the caller as they are.
        return [tf.convert_to_tensor(x) for x in function(*(tensor.numpy() for tensor in tensors))]
    return list(tf.nest.flatten(tf.numpy_function(function, tensors, dtypes)))


def _like(result: Any, model: Any, shape: Any) -> Any:
    with tf.device(model.device):
        return tf.ensure_shape(result, shape)
