"""Changes TensorFlow's results only where docs/ops.md says that gradwire's differ."""

import numpy as np
import tensorflow as tf

from gradwire._shared.declarations import activations, linear_algebra

# These pass no gradient on where none comes in. Each has the name of its upstream gradient.
_ACTIVATION_GRADS = {
    op.name: input.name
    for op in activations.OPS
    for input in op.inputs
    if input.name in ("dy", "gradients")
}
_CROSS_ENTROPY = "SoftmaxCrossEntropyWithLogits"

_FINITE = [0.0, -0.0, 1.0, -1.0]
# The special values that TensorFlow treats alike, if not all. test_pytorch.py has the others.
ALIKE_IN_VALUES = {
    "CumulativeLogsumexp": [-np.inf, *_FINITE],
    **dict.fromkeys(("LowerBound", "UpperBound"), (np.inf, -np.inf, *_FINITE)),
    **dict.fromkeys([op.name for op in linear_algebra.OPS], ()),
    "MatrixDeterminant": [np.nan, *_FINITE],
    "NonMaxSuppressionV3": _FINITE,
    "TopKV2": [np.inf, -np.inf, *_FINITE],
    "UnsortedSegmentMax": [np.inf, *_FINITE],
    "UnsortedSegmentMin": [-np.inf, *_FINITE],
}
ALIKE_IN_GRADIENTS = ALIKE_IN_VALUES | {
    **dict.fromkeys(("CumulativeLogsumexp", "Prod", "UnsortedSegmentProd"), _FINITE),
    "Atan2": [np.nan, *_FINITE],
    **dict.fromkeys(("Cumprod", "MatrixDeterminant"), (1.0, -1.0)),
}


def _without_nan(right, where):
    return np.where(where & np.isnan(right), 0, right)


def _cross_entropy(features, labels):
    features, labels = np.broadcast_arrays(features, labels)
    loss = -tf.reduce_sum(tf.math.multiply_no_nan(tf.nn.log_softmax(features), labels), -1)
    total = tf.reduce_sum(labels, -1, keepdims=True)
    return [loss, tf.math.multiply_no_nan(tf.nn.softmax(features), total) - labels]


def in_values(op, inputs, outputs):
    """`inputs` is by name."""
    given = {name: np.asarray(x.numpy()) for name, x in inputs.items() if tf.is_tensor(x)}
    if op.name == _CROSS_ENTROPY:
        return _cross_entropy(**given)
    if op.name not in _ACTIVATION_GRADS:
        return outputs
    is_zero = given[_ACTIVATION_GRADS[op.name]] == 0
    if op.name in ("ReluGrad", "Relu6Grad"):
        x = given["features"]
        is_zero |= ~(x > 0) | ((x >= 6) & (op.name == "Relu6Grad"))
    return [tf.constant(_without_nan(outputs[0].numpy(), is_zero))]


@np.errstate(all="ignore")
def in_gradients(op, example, inputs, upstream, gradients):
    """`inputs` and `gradients` are by name, and `upstream` is that of the first output."""
    given = {name: np.asarray(x) for name, x in inputs.items() if tf.is_tensor(x)}
    upstream, changed = np.asarray(upstream), {}
    if op.name == _CROSS_ENTROPY:
        changed["features"] = upstream[:, None] * _cross_entropy(**given)[1]
    elif op.name in _ACTIVATION_GRADS:
        incoming = _ACTIVATION_GRADS[op.name]
        (other,) = given.keys() - {incoming}
        changed[other] = _without_nan(gradients[other], given[incoming] == 0)
    elif op.name in ("Pow", "Xdivy"):
        changed = _by_element(op, given, upstream)
    elif op.name in ("Max", "Min"):
        nans, axes = np.isnan(given["input"]), tuple(np.ravel(example["axis"]))
        count = nans.sum(axes, keepdims=True)
        shares = nans * upstream.reshape(count.shape) / count
        changed["input"] = np.where(count > 0, shares, gradients["input"])
    return gradients | changed


def _by_element(op, given, upstream):
    """The gradient for x, corrected before a broadcast sums it."""
    x, y = map(tf.constant, np.broadcast_arrays(given["x"], given["y"]))
    with tf.GradientTape() as tape:
        tape.watch(x)
        z = getattr(tf.raw_ops, op.name)(x=x, y=y)
    slopes = tape.gradient(z, x, tf.constant(upstream))
    right = tf.where(y == 0, 0 * upstream, slopes) if op.name == "Pow" else slopes
    right = tf.where(x == 0, upstream / y, slopes) if op.name == "Xdivy" else right
    summed, _ = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(given["x"]), s1=tf.shape(x))
    return {"x": tf.reshape(tf.reduce_sum(right, summed), given["x"].shape)}
