"""The corners of norms and losses that the onnx package has no case for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradwire
from gradwire import InvalidArgumentError
from tests.onnx_files import loaded, normal


@settings(max_examples=15)
@given(st.lists(st.integers(0, 4), min_size=2, max_size=5), st.integers(1, 6))
def test_lrn_of_any_rank_and_size(client, tmp_path_factory, shape, size):
    shape[1] += 1
    text = f"(float[] x) => (float[] y) {{ y = LRN<size = {size}, alpha = 2.0>(x) }}"
    model, x = loaded(tmp_path_factory.mktemp("lrn"), text), normal(0, *shape)
    windows = [x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(shape[1])]
    sums = np.stack([np.square(window).sum(1) for window in windows], 1)
    came = client.function(model)({"x": x})["y"]
    np.testing.assert_allclose(came, x / (1 + 2 / size * sums) ** 0.75, 1e-5, strict=True)


def test_the_first_group_normalization_scales_by_group(cpu, tmp_path):
    text = "(float[n, 4, m] x) => (float[] y) { y = GroupNormalization<num_groups = 2>(x, a, b) }"
    a, b, x = normal(1, 2), normal(2, 2), normal(0, 3, 2, 10)
    model = loaded(tmp_path, text, 18, a=a, b=b)
    y = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    came = cpu.function(model)({"x": x.reshape(3, 4, 5)})["y"]
    np.testing.assert_allclose(came.reshape(x.shape), y * a[:, None] + b[:, None], 1e-4, 1e-6)


def test_an_rms_norm_in_16_bits_does_not_overflow(cpu, tmp_path):
    text = "(float16[2] x) => (float16[2] y) { y = RMSNormalization(x, scale) }"
    model = loaded(tmp_path, text, 23, scale=np.float16([1, 2]))
    came = cpu.run(model({"x": np.float16([1000, -1000])})["y"])
    np.testing.assert_array_equal(came, np.float16([1, -2]), strict=True)


@pytest.mark.parametrize("node", ["LpNormalization", "MeanVarianceNormalization<axes = [1]>"])
def test_a_row_of_zeros_has_finite_gradients(cpu, tmp_path, node):
    model = loaded(tmp_path, f"(float[2, 2] x) => (float[2, 2] y) {{ y = {node}(x) }}")
    y = model({"x": (x := gradwire.constant(np.float32([[0, 0], [3, 4]])))})["y"]
    values, gradient = cpu.run((y, gradwire.grad(y, x, normal(0, 2, 2))))
    assert not values[0].any() and np.isfinite(gradient).all()


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize("kind", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_label_out_of_range_is_an_error(cpu, tmp_path, kind, label):
    text = f"(float[n, 3] x, int64[n] t) => (float y) {{ y = {kind}<ignore_index = -100>(x, t) }}"
    with pytest.raises(InvalidArgumentError, match=kind):
        cpu.function(loaded(tmp_path, text))({"x": normal(0, 2, 3), "t": np.int64([-100, label])})
