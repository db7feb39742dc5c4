"""gradwire ops as a function that works under `tf.GradientTape` and `tf.function`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gradwire import _adapting
from gradwire._client import Client
from gradwire._grad import known_shape
from gradwire._graph import Expression

__all__ = ["remote"]


def remote(client: Client, fn: Callable[..., Expression]) -> Callable[..., tf.Tensor]:
    """Turns a function from expressions to one expression into a function of TensorFlow tensors.

    A traced function could never free a resident tensor, so nothing is kept and the backward call
    sends the inputs again.
    """
    _adapting.require_client(client)

    def forward(*tensors: Any) -> tuple[Any, Callable[[Any], list[Any]]]:
        inputs = [_adapting.placeholder(x.dtype.as_numpy_dtype, _dims(x)) for x in tensors]
        output = _adapting.apply(fn, inputs)
        floats = [x for x in tensors if x.dtype.is_floating]

        def backward(upstream: Any) -> list[Any]:
            found = _call(
                lambda gradient, *arrays: _adapting.backward(client, fn, arrays, gradient),
                [tf.convert_to_tensor(upstream), *tensors],
                [x.dtype for x in floats],
            )
            gradients = (_like(g, x, x.shape) for g, x in zip(found, floats, strict=True))
            return [next(gradients) if x.dtype.is_floating else None for x in tensors]

        (result,) = _call(
            lambda *arrays: [_adapting.forward(client, fn, arrays)],
            list(tensors),
            [tf.as_dtype(output.dtype)],
        )
        return _like(result, tensors[0], known_shape(output)), backward

    def layer(*tensors: Any) -> tf.Tensor:
        return tf.custom_gradient(forward)(*map(tf.convert_to_tensor, tensors))

    # AutoGraph would try to rewrite all of the client.
    unconverted: Callable[..., tf.Tensor] = tf.autograph.experimental.do_not_convert(layer)
    return unconverted


def _dims(tensor: Any) -> tuple[int | None, ...] | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape)


def _call(function: Callable[..., list[Any]], tensors: list[Any], dtypes: list[Any]) -> list[Any]:
    if tf.executing_eagerly():
        # Directly, so that gradwire's errors reach the caller as they are.
        return [tf.convert_to_tensor(x) for x in function(*(tensor.numpy() for tensor in tensors))]
    return list(tf.nest.flatten(tf.numpy_function(function, tensors, dtypes)))


def _like(result: Any, model: Any, shape: Any) -> Any:
    with tf.device(model.device):
        return tf.ensure_shape(result, shape)
