"""A computation as a TensorFlow op, whose gradient is another such op."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradwire._adapters import tensorflow_modes as modes
from gradwire._adapters.computations import Computation, Derivative, densified
from gradwire._adapters.snapshots import Snapshot, snapshot_of
from gradwire._adapters.tracing import LayerTrace
from gradwire._connection.client import Client
from gradwire._shared.tensors import Array


def layer(client: Client, trace: LayerTrace, tensors: Sequence[Any]) -> list[Any]:
    modes.refuse_saving()
    snapshot = snapshot_of(trace)
    if snapshot or trace.draws_seeds:
        modes.refuse_recomputation()
    if tf.executing_eagerly() and not modes.may_be_taping():
        snapshot = None
    pairs = zip(trace.shapes, trace.outputs, strict=True)
    results = [tf.TensorSpec(shape, output.dtype) for shape, output in pairs]
    wanted = [position for position, x in enumerate(tensors) if x.dtype.is_floating]
    return _call(client, trace, results, tensors, wanted, snapshot if wanted else None)


def _call(
    client: Client,
    computation: Computation,
    results: Sequence[Any],
    tensors: Sequence[Any],
    wanted: Sequence[int],
    snapshot: Snapshot | None = None,
) -> list[Any]:
    """`results` has a `TensorSpec` for each output, and `wanted` the inputs that get a gradient."""
    modes.refuse_forward_mode_in_a_graph(tensors)
    floats = [position for position, x in enumerate(results) if x.dtype.is_floating]
    # Those that a gradient has passed on its way here. TensorFlow gives zeros for the others.
    reached: set[int] = set()
    values = snapshot.taking.outputs if snapshot else []
    # A graph's gradient is built before the graph runs, so inference need not fetch a snapshot.
    may_need_snapshot = tf.executing_eagerly()

    def run(*arrays: Any) -> list[Array]:
        if snapshot and may_need_snapshot:
            return snapshot.with_outputs().run(client, arrays)
        return [*_run(client, computation, arrays), *(np.empty(0, x.dtype) for x in values)]

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def forward(*inputs: Any) -> tuple[list[Any], Callable[..., list[Any]]]:
        found = _called(run, inputs, [x.dtype for x in (*results, *values)])
        outputs, taken = found[: len(results)], found[len(results) :]

        def backward(*upstreams: Any) -> list[Any]:
            nonlocal may_need_snapshot
            may_need_snapshot = True
            flowing = [i for i in sorted(reached) or floats if upstreams[i] is not None]
            gradients = {}
            if wanted and flowing:
                slopes = Derivative(snapshot.using if snapshot else computation, wanted, flowing)
                likes = [tf.TensorSpec(inputs[i].shape, inputs[i].dtype) for i in wanted]
                fixed = [*inputs, *map(tf.stop_gradient, taken)]
                given = [*fixed, *(tf.convert_to_tensor(upstreams[i]) for i in flowing)]
                again = [*wanted, *range(len(fixed), len(given))]
                gradients = dict(
                    zip(wanted, _call(client, slopes, likes, given, again), strict=True)
                )
            return list(map(gradients.get, range(len(inputs))))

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
    # A tape outside a tf.function gives zeros to the outputs that nothing reads, and 0 * infinity
    # is NaN.
    count = len(arrays) - len(computation.flowing)
    pairs = list(zip(computation.flowing, arrays[count:], strict=True))
    flowing = {position: x for position, x in pairs if len(pairs) == 1 or x.any()}
    narrowed = Derivative(computation.of, computation.wanted, list(flowing))
    found = narrowed.run(client, [*arrays[:count], *flowing.values()])
    return [
        densified(x, np.asarray(arrays[i])) for x, i in zip(found, narrowed.wanted, strict=True)
    ]


def _called(run: Callable[..., list[Array]], tensors: Any, dtypes: list[Any]) -> list[Any]:
    if tf.executing_eagerly():
        # Directly, so that gradwire's errors reach the caller as they are.
        return [tf.convert_to_tensor(x) for x in run(*(tensor.numpy() for tensor in tensors))]
    # A graph names its callback by a serial number, which another process gives to some other one.
    own = np.int64(secrets.randbits(63))
    *found, answered = tf.nest.flatten(
        tf.numpy_function(lambda *arrays: [*run(*arrays), own], tensors, [*dtypes, tf.int64])
    )
    is_own = tf.equal(tf.ensure_shape(answered, []), own)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_own, data=[modes.NOT_SAVED])]):
        return [tf.identity(x) for x in found]
