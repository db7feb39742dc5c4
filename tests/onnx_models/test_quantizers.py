"""Where a quantized model rounds, its gradients, and its file in onnx's reference evaluator."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import gradwire.onnx
from gradwire import InvalidArgumentError, ops
from gradwire._onnx import files
from gradwire.onnx import head, lora, quantize, save
from tests.onnx_files import loaded, mlp, normal, parsed, saved

DENSE = "(float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }"
TIED = """(int64[n] ids) => (float[n, 7] y) {
    rows = Gather(table, ids)
    y = MatMul(rows, again)
}"""
ROWS = {"x": normal(9, 16, 4)}
WIDTHS = [(8, 8), (4, 8), (8, 16), (4, None)]


def reloaded(folder, model, weights=None):
    save(model, weights or {}, path := folder / "quantized.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def by_reference(proto, inputs):
    """It has DequantizeLinear only from opset 19."""
    proto.opset_import[0].version = max(proto.opset_import[0].version, 21)
    return ReferenceEvaluator(proto).run(None, inputs)[0]


def stored(proto):
    return {x.name: numpy_helper.to_array(x) for x in proto.graph.initializer}


def quantized_mlp(cpu, folder, **options):
    return quantize(gradwire.onnx.load(saved(folder, mlp())), ROWS, client=cpu, **options)


@pytest.mark.parametrize(("weight_bits", "activation_bits"), WIDTHS)
def test_the_file_gives_what_was_simulated(cpu, tmp_path, weight_bits, activation_bits):
    model = quantized_mlp(cpu, tmp_path, weight_bits=weight_bits, activation_bits=activation_bits)
    inputs = {"x": 2 * normal(1, 9, 4)}
    expected = by_reference(reloaded(tmp_path, model), inputs)
    for each in model, gradwire.onnx.load(tmp_path / "quantized.onnx"):
        np.testing.assert_allclose(cpu.run(each(inputs))["logits"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("bits", "zero"), [(8, 0), (8, 3), (8, 128), (8, 255), (16, 40001)])
def test_ties_round_to_even_before_the_zero_point_is_added(client, cpu, tmp_path, bits, zero):
    model = loaded(tmp_path, DENSE, w=normal(0, 4, 4))
    model, highest = quantize(model, ROWS, client=cpu, activation_bits=bits), 2**bits - 1
    weights = {"x.log_scale": np.float32(0), "x.zero": np.float32(zero / highest)}
    weights |= {"w": np.eye(4, dtype=np.float32), "w.log_scale": np.zeros(4, np.float32)}
    ends = [-zero - 0.5, -zero - 1, highest - zero + 0.5, highest - zero + 1, -1e30, 1e30, 0, 1e6]
    x = np.float32([*np.arange(-6, 6) + 0.5, *ends]).reshape(-1, 4)
    expected = np.clip(np.rint(x.astype(float)) + zero, 0, highest) - zero
    np.testing.assert_array_equal(client.run(model({"x": x}, weights))["y"], expected)
    is_moderate = np.abs(x).max(1) < 1e9
    came = by_reference(reloaded(tmp_path, model, weights), {"x": x[is_moderate]})
    np.testing.assert_array_equal(came, expected[is_moderate])


def test_weights_round_to_even_and_are_packed_in_order(cpu, tmp_path):
    w = np.float32([[-8.5, -7.5, -0.5], [0.5, 1.5, 2.5], [6.5, 7.5, 99]])
    model = loaded(tmp_path, DENSE.replace("4", "3"), w=w)
    inputs, weights = {"x": np.eye(3, dtype=np.float32)}, {"w.log_scale": np.zeros(3, np.float32)}
    weights["w"] = w
    model = quantize(model, [inputs] * 3, client=cpu, weight_bits=4, activation_bits=None)
    expected = [[-8, -8, 0], [0, 2, 2], [6, 7, 7]]
    assert cpu.run(model(inputs, weights))["y"].tolist() == expected
    assert stored(reloaded(tmp_path, model, weights))["w/quantized"].tolist() == expected


def test_gradients_are_those_of_learned_step_sizes(client, cpu, tmp_path):
    model = loaded(tmp_path, DENSE, w=(w := normal(0, 4, 4)))
    model = quantize(model, ROWS, client=cpu, weight_bits=4)
    x, upstream, zero = ROWS["x"], normal(1, 16, 4), 100
    x_scale, w_scale = 0.008, np.array([0.1, 0.2, 0.05, 0.3])
    values = {"w": w, "w.log_scale": np.log(w_scale), "x.log_scale": np.log(x_scale)}
    values |= {"x.zero": zero / 255, "x": x}
    assert set(model.trainable) == values.keys() - {"x"}
    given = {name: client.put(np.asarray(value, np.float32)) for name, value in values.items()}
    y = model({"x": given["x"]}, {name: given[name] for name in model.trainable})["y"]
    came = client.run(gradwire.grad(y, given, upstream))

    x_steps, w_steps = (
        np.rint(x / x_scale).clip(-zero, 255 - zero),
        np.rint(w / w_scale).clip(-8, 7),
    )
    x_inside, w_inside = x_steps == np.rint(x / x_scale), (w / w_scale >= -8) & (w / w_scale <= 7)
    assert 0 < x_inside.mean() < 1 and 0 < w_inside.mean() < 1
    for_x, for_w = upstream @ (w_steps * w_scale).T, (x_steps * x_scale).T @ upstream
    expected = {
        "x": for_x * x_inside,
        "w": for_w * w_inside,
        "x.log_scale": (for_x * (x_steps * x_scale - x * x_inside)).sum(),
        "w.log_scale": (for_w * (w_steps * w_scale - w * w_inside)).sum(0),
        "x.zero": -(for_x * ~x_inside).sum() * x_scale * 255,
    }
    for name, gradient in expected.items():
        np.testing.assert_allclose(came[name], gradient, 1e-3, 1e-4, err_msg=name)


def test_a_bias_is_rounded_and_still_trains(cpu, tmp_path):
    text = "(float[n, 4] x) => (float[n, 4] y) { y = Gemm(x, w, b) }"
    model = loaded(tmp_path, text, w=normal(0, 4, 4), b=np.float32([0.5, 1.5, -2.25, 7.75]))
    model, bias = quantize(model, ROWS, client=cpu), cpu.put(model.weights["b"])
    weights = {"x.log_scale": np.float32(0), "w.log_scale": np.zeros(4, np.float32), "b": bias}
    y = model({"x": np.zeros((3, 4), np.float32)}, weights)["y"]
    came, gradient = cpu.run([y, gradwire.grad(ops.sum(y, [0, 1]), bias)])
    assert (came[0].tolist(), gradient.tolist()) == ([0, 2, -2, 8], [3] * 4)
    integers = stored(reloaded(tmp_path, model, weights))["b/rounded/quantized"]
    assert (integers.dtype, integers.tolist()) == (np.int32, [0, 2, -2, 8])


def test_products_share_a_grid_and_a_residual_keeps_its_floats(cpu, tmp_path):
    text = """(float[n, 4] x) => (float[n, 4] y) {
        a = MatMul(x, w) b = MatMul(x, v) y = Sum(a, b, x)
    }"""
    model = quantize(loaded(tmp_path, text, w=normal(0, 4, 4), v=normal(1, 4, 4)), ROWS, client=cpu)
    assert model.trainable == ["w", "v", *(f"{x}.log_scale" for x in "wvx"), "x.zero"]
    zeros = dict.fromkeys("wv", np.zeros((4, 4), np.float32))
    np.testing.assert_array_equal(cpu.run(model(ROWS, zeros))["y"], ROWS["x"])


@pytest.mark.parametrize(("bits", "share"), [(8, 4), (4, 8)])
def test_weights_take_their_share_of_the_bytes(cpu, tmp_path, bits, share):
    model = loaded(tmp_path, DENSE.replace("4", "1030"), 13, w=normal(0, 1030, 1030))
    inputs = {"x": normal(1, 8, 1030)}
    model = quantize(model, inputs, client=cpu, weight_bits=bits, activation_bits=None)
    proto = reloaded(tmp_path, model)
    assert proto.opset_import[0].version == {8: 13, 4: 21}[bits]
    sizes = [(tmp_path / name).stat().st_size for name in ("quantized.onnx", "model.onnx")]
    assert sizes[0] < 1.02 * sizes[1] / share
    np.testing.assert_allclose(by_reference(proto, inputs), cpu.run(model(inputs))["y"], 0, 1e-3)


def test_a_large_file_keeps_its_integers_beside_it(cpu, tmp_path, monkeypatch):
    model = quantized_mlp(cpu, tmp_path, weight_bits=4)
    with monkeypatch.context() as patch:
        patch.setattr(files, "LARGEST_FILE", 100)
        proto = reloaded(tmp_path, model)
    assert (tmp_path / "quantized.onnx.data").stat().st_size == (4 * 8 + 3 * 8) // 2
    expected = by_reference(proto, ROWS)
    for each in model, gradwire.onnx.load(tmp_path / "quantized.onnx"):
        np.testing.assert_allclose(cpu.run(each(ROWS))["logits"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("bits", [8, 4])
def test_tied_weights_stay_tied(cpu, tmp_path, bits):
    table, inputs = normal(0, 7, 4), {"ids": np.arange(7)}
    model = loaded(tmp_path, TIED, table=table, again=table.T)
    model = quantize(model, [inputs] * 2, client=cpu, weight_bits=bits, activation_bits=None)
    assert model.trainable == ["table", "table.log_scale"]
    scale = np.exp(model.weights["table.log_scale"])[:, None]

    def rounded(rows):
        return np.rint(rows / scale).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) * scale

    # A copy that is given values of its own is a second tensor.
    for apart, matrices in ({}, 1), ({"again": normal(1, 4, 7)}, 2):
        weights = {"table": table, **apart}
        proto = reloaded(tmp_path, model, weights)
        assert sum(x.ndim == 2 for x in stored(proto).values()) == matrices
        expected = rounded(table) @ rounded(weights.get("again", table.T).T).T
        again = gradwire.onnx.load(tmp_path / "quantized.onnx")
        simulated, read = cpu.run([model(inputs, weights)["y"], again(inputs)["y"]])
        for came in simulated, read, by_reference(proto, inputs):
            np.testing.assert_allclose(came, expected, 1e-4, 1e-5)


def test_a_product_in_a_loop_gets_its_weight_alone(cpu, tmp_path):
    text = """(float[n, 4] x) => (float[n, 4] y) {
        y = Loop(count, "", x) <body = turn (int64 i, bool go, float[n, 4] h) => (bool on, float[n, 4] next) {
            on = Identity(go) a = MatMul(h, w) next = Tanh(a)
        }>
    }"""  # noqa: E501
    model = loaded(tmp_path, text, w=(w := normal(0, 4, 4)), count=np.int64(2))
    model = quantize(model, ROWS, client=cpu, weight_bits=4)
    assert model.trainable == ["w", "w.log_scale"]
    scale = np.exp(model.weights["w.log_scale"])
    model.weights["w"], w = w, np.rint(w / scale).clip(-8, 7) * scale
    save(model, {}, path := tmp_path / "quantized.onnx")
    for each in model, gradwire.onnx.load(path):
        expected = np.tanh(np.tanh(ROWS["x"] @ w) @ w)
        np.testing.assert_allclose(cpu.run(each(ROWS))["y"], expected, 1e-4, 1e-5)


def test_a_mask_is_no_weight_and_a_frozen_layer_is_one(cpu, tmp_path):
    text = "(float[n, 4] x) => (float[n, 4] y) { h = MatMul(x, w) y = MatMul(h, mask) }"
    proto = parsed(text, w=normal(0, 4, 4), mask=np.triu(np.ones((4, 4), np.float32)))
    model = quantize(gradwire.onnx.load(saved(tmp_path, proto), freeze="w"), ROWS, client=cpu)
    assert model.trainable == ["w.log_scale", "x.log_scale", "x.zero"]
    arrays = stored(reloaded(tmp_path, model))
    assert (arrays["mask"].dtype, arrays["w/quantized"].dtype) == (np.float32, np.int8)
    assert "w" not in arrays


def test_a_skipped_layer_stays_in_float(cpu, tmp_path):
    model = quantized_mlp(cpu, tmp_path, skip="w2")
    assert model.trainable[4:] == ["w1.log_scale", "x.log_scale", "x.zero"]
    np.testing.assert_array_equal(stored(reloaded(tmp_path, model))["w2"], model.weights["w2"])


@pytest.mark.parametrize(
    ("skip", "words"),
    [
        ("w3", "'w3' to skip matches no weight"),
        ("b1", "'b1' to skip matches no layer that would be quantized"),
        ("w*", "nothing to quantize: the patterns to skip match every layer"),
    ],
)
def test_patterns_that_are_refused(cpu, tmp_path, skip, words):
    with pytest.raises(InvalidArgumentError, match=words):
        quantized_mlp(cpu, tmp_path, skip=skip)


def test_a_model_without_a_layer_is_refused(cpu, tmp_path):
    model = loaded(tmp_path, DENSE.replace("MatMul", "Mul"), w=normal(0, 4))
    with pytest.raises(InvalidArgumentError, match="nothing to quantize: no MatMul"):
        quantize(model, ROWS, client=cpu)


def test_a_head_and_adapters_come_before_quantizing(cpu, tmp_path):
    model = quantized_mlp(cpu, tmp_path)
    for change in lambda: head(model, 2), lambda: lora(model, 2), lambda: quantize(model, ROWS):
        with pytest.raises(InvalidArgumentError, match="quantized already"):
            change()
    adapted = lora(head(gradwire.onnx.load(tmp_path / "model.onnx"), 2), 2)
    adapted.weights["w1.lora_B"] += normal(0, 8, 2)
    proto = reloaded(tmp_path, quantize(adapted, ROWS, client=cpu))
    assert {"w1/quantized", "head.weight/quantized"} <= stored(proto).keys()
    np.testing.assert_allclose(by_reference(proto, ROWS), cpu.run(adapted(ROWS))["logits"], 0, 0.05)


@pytest.mark.parametrize(
    ("name", "value", "skip"),
    [
        ("w2", np.nan, ()),
        ("w2", np.inf, "w2"),
        ("b1", -np.inf, ()),
        ("x.zero", np.nan, ()),
        ("x.log_scale", 100, ()),
        ("w1.log_scale", -200, ()),
    ],
)
def test_save_refuses_what_is_not_finite_and_keeps_the_old_file(cpu, tmp_path, name, value, skip):
    model, path = quantized_mlp(cpu, tmp_path, skip=skip), tmp_path / "quantized.onnx"
    path.write_bytes(b"old")
    with pytest.raises(InvalidArgumentError, match=f"save: the weight '{name}'"):
        save(model, {name: np.full_like(model.weights[name], value)}, path)
    assert path.read_bytes() == b"old"
    assert sorted(x.name for x in tmp_path.iterdir()) == ["model.onnx", "quantized.onnx"]


def test_weights_that_the_file_lists_as_inputs_are_replaced_too(cpu, tmp_path):
    proto = mlp()
    proto.graph.input.extend(
        onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        for x in proto.graph.initializer
    )
    model = quantize(gradwire.onnx.load(saved(tmp_path, proto)), ROWS, client=cpu)
    proto = reloaded(tmp_path, model)
    assert [x.name for x in proto.graph.input] == ["x"]
    assert not {"w1", "b1", "w2", "b2"} & stored(proto).keys()
    np.testing.assert_allclose(cpu.run(model(ROWS))["logits"], by_reference(proto, ROWS), 0, 1e-5)
