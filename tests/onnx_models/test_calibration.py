"""The ranges and integers that `gradwire.onnx.quantize` chooses, judged by plain formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradwire.onnx
from gradwire import InvalidArgumentError
from gradwire.onnx import quantize
from tests.onnx_files import loaded, mlp, normal, saved

DENSE = "(float[n, 32] x) => (float[n, 16] y) { y = MatMul(x, w) }"
W, X = normal(0, 32, 16), normal(1, 256, 32)


def error(came, expected):
    return np.sum(np.square(came - expected, dtype=float)) / np.sum(
        np.square(expected, dtype=float)
    )


def by_extremes(x, levels=255):
    """Rounded in the range from its least value to its greatest."""
    step = (x.max() - min(x.min(), 0)) / levels
    return np.rint(x / step) * step


def dense(cpu, folder, w, x, fresh, **options):
    model = quantize(loaded(folder, DENSE, w=w), {"x": x}, client=cpu, **options)
    return cpu.run(model({"x": fresh}))["y"]


@pytest.mark.parametrize(
    "layer",
    [
        "y = MatMul(rows, w)",
        "a = Transpose<perm = [1, 0, 2]>(rows) b = MatMul(a, w) y = Transpose<perm = [1, 0, 2]>(b)",
        "a = Flatten<axis = 2>(rows) b = Gemm(a, w) y = Reshape(b, shape)",
    ],
)
def test_padded_tokens_do_not_move_a_range(client, tmp_path, layer):
    text = f"""(int64[n, 6] input_ids, int64[n, 6] attention_mask) => (float[n, 6, 16] y) {{
        rows = Gather(table, input_ids) {layer}
    }}"""
    table = normal(2, 40, 32) * np.float32([1000] + [1] * 39)[:, None]
    model = loaded(tmp_path, text, table=table, w=W, shape=np.int64([-1, 6, 16]))
    mask = np.int64(np.arange(6) < np.arange(48)[:, None] % 6 + 1)
    ids = np.random.default_rng(0).integers(1, 40, mask.shape) * mask
    data = {"input_ids": ids, "attention_mask": mask}
    came = client.run(quantize(model, data, client=client)(data))["y"]
    assert error(came[mask > 0], (table[ids] @ W)[mask > 0]) < 5e-4


def test_as_many_classes_as_tokens_are_not_taken_for_tokens(cpu, tmp_path):
    """Only the classes that stand where the padding does read the large features."""
    text = """(float[n, t, 32] inputs_embeds, float[n, t] attention_mask) => (float[n, 16] y) {
        a = Unsqueeze(attention_mask, one) b = MatMul(a, inputs_embeds) c = Flatten(b)
        y = MatMul(c, w)
    }"""
    w, mask = W.copy(), np.tile(np.float32(np.arange(16) < 8), (64, 1))
    w[:4, :8], x = 0, normal(3, 64, 16, 32) * np.float32([30] * 4 + [1] * 28)
    model, data = loaded(tmp_path, text, w=w, one=[1]), {"inputs_embeds": x, "attention_mask": mask}
    came = cpu.run(quantize(model, data, client=cpu)(data))["y"]
    assert error(came, x[:, :8].sum(1) @ w) < 0.01


def test_an_outlier_is_clipped_only_if_little_depends_on_it(cpu, tmp_path):
    x, w = X * np.float32([300] + [1] * 31), W.copy()
    assert error(dense(cpu, tmp_path, w, x, x), x @ w) < 2 * error(by_extremes(x) @ w, x @ w)
    w[0] *= 1e-5
    assert error(dense(cpu, tmp_path, w, x, x), x @ w) < 0.01 * error(by_extremes(x) @ w, x @ w)


def test_one_weight_makes_up_for_the_rounding_of_another(cpu, tmp_path):
    x, fresh = (normal(seed, 256, 4) @ normal(5, 4, 32) + 0.1 * X for seed in (3, 4))
    came = dense(cpu, tmp_path, W, x, fresh, weight_bits=4, activation_bits=None)
    steps = np.abs(W).max(0) / 7
    assert error(came, fresh @ W) < 0.3 * error(fresh @ (np.rint(W / steps) * steps), fresh @ W)


@pytest.mark.parametrize("bits", [8, 4])
def test_dead_channels_and_dead_inputs_stay_zero(cpu, tmp_path, bits):
    w, x = W.copy(), X.copy()
    w[:, 3], w[:, 4], x[:, 7] = 0, 1e-40, 0
    came = dense(cpu, tmp_path, w, x, x, weight_bits=bits)
    assert not came[:, 3:5].any() and error(came, x @ w) < {8: 5e-4, 4: 0.02}[bits]
    for w, x in (0 * W, X), (W, 0 * X):
        assert not dense(cpu, tmp_path, w, x, x, weight_bits=bits).any()


def test_values_of_any_size_lose_the_same_share(cpu, tmp_path):
    @settings(max_examples=8)
    @given(st.integers(-8, 6), st.integers(-6, 6), st.sampled_from([-3, 0, 3]))
    def check(of_inputs, of_weights, mean):
        x, w = (X + mean) * np.float32(10.0**of_inputs), W * np.float32(10.0**of_weights)
        assert error(dense(cpu, tmp_path, w, x, x), x @ w) < 5e-4

    check()


def test_16_bits_leave_room_for_larger_values(cpu, tmp_path):
    came = dense(cpu, tmp_path, W, X, 3 * X, activation_bits=16)
    assert error(came, 3 * X @ W) < 1e-4


def test_a_layer_behind_no_gradient_still_gets_a_range(cpu, tmp_path):
    text = """(float[n, 32] x) => (float[n, 16] y, int64[n, 1] best) {
        y = MatMul(x, w) a = Exp(x) b = MatMul(a, v) best = ArgMax<axis = 1>(b)
    }"""
    model = quantize(loaded(tmp_path, text, w=W, v=normal(2, 32, 5)), {"x": X}, client=cpu)
    best = cpu.run(model({"x": X}))["best"][:, 0]
    assert np.mean(best == (np.exp(X) @ normal(2, 32, 5)).argmax(1)) > 0.9


def test_batches_give_what_whole_arrays_give_and_the_model_is_left_alone(cpu, tmp_path):
    model, x = gradwire.onnx.load(saved(tmp_path, mlp())), normal(0, 40, 4)
    before = {name: array.copy() for name, array in model.weights.items()}
    batches = ({"x": x[start : start + 16], "labels": [0]} for start in range(0, 40, 16))
    whole, parts = quantize(model, {"x": x}, client=cpu), quantize(model, batches, client=cpu)
    np.testing.assert_equal(whole.weights, parts.weights)
    np.testing.assert_equal(model.weights, before)
    assert cpu.info().resident_tensors == 0


@pytest.mark.slow
def test_it_starts_a_server_of_its_own(cpu, tmp_path):
    model = quantize(loaded(tmp_path, DENSE, w=W), {"x": X})
    assert error(cpu.run(model({"x": X}))["y"], X @ W) < 5e-4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"weight_bits": 2}, "weight_bits is 2, expected 8 or 4"),
        ({"activation_bits": "none"}, "activation_bits is 'none', expected 8, 16 or None"),
        ({"skip": 3}, "skip is 3"),
        ({"client": "127.0.0.1:1"}, "client is '127.0.0.1:1', expected a Client"),
        ({"output": "z"}, "no tensor 'z'"),
        ({"data": X}, "data is 'ndarray', expected a dict of arrays"),
        ({"data": [X]}, "a batch is 'ndarray', expected a dict"),
        ({"data": []}, "data has 0 rows, too few"),
        ({"data": {"x": X[:7]}}, "data has 7 rows, too few"),
        ({"data": [{"x": X[:0]}]}, "data has 0 rows, too few"),
        ({"data": [{"x": X[:3]}, {"x": X[:4]}]}, "data has 7 rows, too few"),
        ({"data": {"y": X}}, r"lack \['x'\]"),
        ({"data": {"x": X[:, :5]}}, r"'x' is float32\[16, 5\], expected float32\[None, 32\]"),
        ({"data": {"x": X * np.float32("inf")}}, "'x' has a NaN or an infinity"),
        ({"data": {"x": X * np.float32(1e25)}}, "'x' has a NaN or a value past 1e19"),
    ],
)
def test_bad_arguments_are_named(cpu, tmp_path, arguments, words):
    with pytest.raises(InvalidArgumentError, match=words):
        quantize(loaded(tmp_path, DENSE, w=W), **{"data": {"x": X}, "client": cpu} | arguments)
