"""A backward pass computes cheap values again, so that the forward pass need not keep them."""

import pytest

from gradwire import constant, grad, nn, ops
from tests.compiler.test_fuse import compare, peak_bytes
from tests.reference import assert_same_bits, normal

pytestmark = pytest.mark.on_cpu
_ROWS, _WIDTH, _LAYERS = 1024, 32, 12
_TENSOR_BYTES = 4 * _ROWS * _WIDTH


def gradient_through(layer):
    first = x = constant(normal((_ROWS, _WIDTH)))
    matrix = constant(normal((_WIDTH, _WIDTH)) / 4)
    for _ in range(_LAYERS):
        x = layer(x) @ matrix
    return grad(x, first)


def gelu(x):
    return 0.5 * x * (1 + ops.tanh(0.8 * (x + 0.045 * x * x * x)))


def norm(x):
    return nn.layer_norm(x, *[constant(normal((_WIDTH,), seed=seed)) for seed in range(2)])


@pytest.mark.parametrize("layer", [gelu, nn.silu, lambda x: nn.silu(norm(x))])
def test_a_layer_keeps_one_tensor(compiled, plain, layer):
    gradient = gradient_through(layer)
    compare(compiled, plain, [gradient])
    assert peak_bytes(compiled, gradient) < (_LAYERS + 5) * _TENSOR_BYTES
    assert peak_bytes(plain, gradient) > 2 * _LAYERS * _TENSOR_BYTES


def test_no_bit_changes(compiled, plain):
    compare(compiled, plain, [gradient_through(gelu)], assert_same_bits)


def test_a_value_is_not_traded_for_more_or_larger_ones(compiled):
    x, masks = constant(normal((_ROWS, _WIDTH))), []
    for _ in range(_LAYERS):
        masks.append(ops.tanh(x) > 0.5)
        x = x @ normal((_WIDTH, _WIDTH))
    last = x
    for mask in masks:
        x = ops.select_v2(mask, x, 0) @ normal((_WIDTH, _WIDTH))
    # The masks are asked for first, so they are made first.
    results = [ops.sum(ops.cast(mask[:1], "float32"), [0, 1]) for mask in masks], last, x
    assert peak_bytes(compiled, results) < (_LAYERS / 4 + 5) * _TENSOR_BYTES
