"""A computation as a TensorFlow op, whose gradient is another such op."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import forwardprop_util

from gradwire._adapters.computations import Computation, Derivative, densified, in_use
from gradwire._base.errors import GradwireError
from gradwire._base.tensors import Array
from gradwire._connection.client import Client


def call(
    client: Client, computation: Computation, results: Sequence[Any], tensors: Sequence[Any]
) -> list[Any]:
    """`results` has a `TensorSpec` for each output."""
    # In a graph, TensorFlow gives every custom gradient a tangent of zero.
    if not tf.executing_eagerly() and forwardprop_util.pack_tangents(list(tensors)).tangents:
        raise GradwireError("remote: there is no forward mode inside tf.function; use a tape")
    floats = [position for position, x in enumerate(results) if x.dtype.is_floating]
    # Those that a gradient has passed on its way here. TensorFlow gives zeros for the others.
    reached: set[int] = set()

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def forward(*inputs: Any) -> tuple[list[Any], Callable[..., list[Any]]]:
        def backward(*upstreams: Any) -> list[Any]:
            wanted = [position for position, x in enumerate(inputs) if x.dtype.is_floating]
            flowing = [i for i in sorted(reached) or floats if upstreams[i] is not None]
            gradients = {}
            if wanted and flowing:
                likes = [tf.TensorSpec(inputs[i].shape, inputs[i].dtype) for i in wanted]
                given = [*inputs, *(tf.convert_to_tensor(upstreams[i]) for i in flowing)]
                found = call(client, Derivative(computation, wanted, flowing), likes, given)
                gradients = dict(zip(wanted, found, strict=True))
            return list(map(gradients.get, range(len(inputs))))

        outputs = _called(lambda *arrays: _run(client, computation, arrays), inputs, results)
        with tf.device(inputs[0].device if inputs else None):
            pairs = zip(outputs, results, strict=True)
            return [tf.ensure_shape(x, like.shape) for x, like in pairs], backward

    # A gradient's graph must have tensors of its own, or its gradient could not reach them.
    outputs = list(forward(*(tensors if tf.executing_eagerly() else map(tf.identity, tensors))))
    for position in floats if len(floats) > 1 else ():
        outputs[position] = _noting(reached, position)(outputs[position])
    return outputs


def _noting(reached: set[int], position: int) -> Any:
    def backward(upstream: Any) -> Any:
        reached.add(position)
        return upstream

    return tf.custom_gradient(lambda output: (tf.identity(output), backward))


def _run(client: Client, computation: Computation, arrays: Sequence[Any]) -> list[Array]:
    if not isinstance(computation, Derivative):
        return computation.run(client, arrays)
    # A tape outside a tf.function reaches all of that function's outputs.
    count = len(arrays) - len(computation.flowing)
    flowing = in_use(computation.flowing, arrays[count:])
    narrowed = Derivative(computation.of, computation.wanted, list(flowing))
    found = narrowed.run(client, [*arrays[:count], *flowing.values()])
    return [
        densified(x, np.asarray(arrays[i])) for x, i in zip(found, narrowed.wanted, strict=True)
    ]


def _called(run: Callable[..., list[Array]], tensors: Any, results: Sequence[Any]) -> list[Any]:
    if tf.executing_eagerly():
        # Directly, so that gradwire's errors reach the caller as they are.
        return [tf.convert_to_tensor(x) for x in run(*(tensor.numpy() for tensor in tensors))]
    return list(tf.nest.flatten(tf.numpy_function(run, tensors, [x.dtype for x in results])))
