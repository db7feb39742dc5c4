"""A chain in NCHW is transposed only at its ends."""

import numpy as np
import pytest

from gradwire import constant, grad, ops
from tests.reference import assert_close, normal
from tests.windows import pick

NCHW = {"data_format": "NCHW"}
CHANNELS = 4


def convolve(x, new):
    attrs = {"explicit_paddings": [0, 0, 0, 0, 2, 1, 0, 1], "dilations": [1, 1, 2, 1], **NCHW}
    return ops.conv2d(x, new(2, 2, x.shape[1], CHANNELS) / 4, [1, 1, 1, 1], "EXPLICIT", **attrs)


def batch_norm(x, new):
    vectors = [new(x.shape[1]) for _ in range(3)]
    return ops.fused_batch_norm_v3(x, *vectors, ops.exp(vectors[0]), **NCHW).y


def batch_norm_by_hand(x, new):
    centered = x - ops.mean(x, [0, 2, 3], keep_dims=True)
    variance = ops.reshape(ops.mean(ops.square(centered), [0, -1, 2]), [-1, 1, 1])
    return centered * ops.rsqrt(variance + 0.5) * new(x.shape[1], 1, 1) + new(1, x.shape[1], 1, 1)


LAYERS = {
    "convolution": convolve,
    "residual": lambda x, new: ops.tanh(x) + x,
    "bias": lambda x, new: ops.relu(ops.bias_add(x, new(x.shape[1]), **NCHW)),
    "batch norm": batch_norm,
    "batch norm by hand": batch_norm_by_hand,
    "max pool": lambda x, new: ops.max_pool(x, [1, 1, 2, 3], [1, 1, 1, 2], "SAME", **NCHW),
    "mean pool": lambda x, new: ops.avg_pool(x, [1, 1, 3, 2], [1, 1, 2, 1], "SAME", **NCHW),
    "LRN": lambda x, new: ops.lrn(x, depth_radius=1, **NCHW),
    "squeeze and excite": lambda x, new: x * ops.sigmoid(ops.mean(x, [2, 3], keep_dims=True)),
    "concatenation": lambda x, new: ops.concat_v2([x, ops.sigmoid(x)], 1),
    "pad": lambda x, new: ops.pad_v2(x, [(0, 0), (1, 0), (0, 2), (1, 0)], 0.5),
}
# Some steps of these, or of their gradients, have no rule.
OTHERS = {
    "slice": lambda x, new: x[..., ::-1, :5],
    "row": lambda x, new: x * new(x.shape[3]) + ops.max(x, [0, 1]),
    "softmax": lambda x, new: ops.softmax(x),
}


def net(layers, batch=2):
    """Its results, and the gradients of everything."""
    inputs = []

    def new(*shape):
        inputs.append(constant(normal(shape, "float64", len(inputs))))
        return inputs[-1]

    x = convolve(new(batch, 3, 6, 7), new)
    for layer in layers:
        x = layer(x, new)
    y = ops.mean(convolve(x, new), [2, 3])
    return [y, *grad(ops.sum(ops.sin(y), [0, 1]), inputs)]


def check(compiled, plain, results):
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        # Some gradients are zeros, but for rounding.
        assert_close(np.append(came, 1), np.append(right, 1))
        assert came.shape == right.shape


@pytest.mark.on_cpu
@pytest.mark.parametrize("name", LAYERS)
def test_only_the_input_and_its_gradient_are_transposed(compiled, plain, last_ops, name):
    check(compiled, plain, net([LAYERS[name]]))
    assert last_ops().count("Transpose") == 2


@pytest.mark.on_cpu
def test_any_chain(compiled, plain):
    every = [*LAYERS.values(), *OTHERS.values()]
    for random in map(np.random.default_rng, range(3)):
        layers = [pick(random, *every[-3:]), pick(random, *every), pick(random, *every)]
        check(compiled, plain, net(layers, pick(random, 1, 2, 2)))


def test_a_tensor_within_the_chain_may_be_fetched(compiled, plain):
    def new(*shape):
        return constant(normal(shape, "float64"))

    inner = ops.relu(convolve(new(2, 3, 6, 7), new))
    check(compiled, plain, [inner, inner[:, 1:, :0], convolve(inner, new)])


def test_a_lone_step_is_left_alone(compiled, last_ops):
    compiled.run(ops.relu(convolve(constant(normal((2, 3, 6, 7))), lambda *x: normal(x))))
    assert "Transpose" not in last_ops()
