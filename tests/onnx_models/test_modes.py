"""Training mode, seeds, and the inputs that a caller may leave out."""

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError
from tests.onnx_files import loaded, normal, parsed, saved


def built(model, inputs, **options):
    """The outputs in order, and the moving statistics."""
    outputs, statistics = model._run(inputs, **options)
    return list(outputs.values()), statistics


def dropouts(folder, mode):
    text = """(float[n] x) => (float[n] y, bool[n] kept, float[n] z) {
        y, kept = Dropout(x, rate, mode)
        z = Dropout(x, rate, mode)
    }"""
    return loaded(folder, text, rate=np.float32(0.25), mode=mode)


@pytest.mark.parametrize(("in_file", "training"), [(True, False), (False, True), (False, False)])
def test_dropout_needs_the_file_and_the_caller(cpu, tmp_path, in_file, training):
    x = normal(0, 50)
    y, kept, _ = cpu.run(built(dropouts(tmp_path, in_file), {"x": x}, training=training)[0])
    assert np.array_equal(y, x) and kept.all()


def test_each_node_seed_and_call_has_its_own_mask(cpu, tmp_path):
    model, x = dropouts(tmp_path, True), normal(0, 4000)

    @cpu.function
    def run(x, seed=None):
        (y, kept, z), _ = built(model, {"x": x}, training=True, seed=seed)
        return y, kept, z, gradwire.grad(y, x)

    y, kept, z, gradient = run(x, np.int64([2**63 - 1, 0]))
    assert abs(kept.mean() - 0.75) < 0.03
    np.testing.assert_allclose([y, gradient], [x * kept / 0.75, kept / 0.75], 1e-6)
    assert np.array_equal(run(x, np.int64([2**63 - 1, 0]))[0], y)
    others = z, run(x, np.int64([2**63 - 1, 1]))[0], run(x, np.int64([0, 0]))[0], run(x)[0]
    for other in others:
        assert abs(((other != 0) == kept).mean() - (0.75**2 + 0.25**2)) < 0.04
    assert not np.array_equal(run(x)[1], run(x)[1])


def test_a_training_mode_that_the_caller_feeds_decides(cpu, tmp_path):
    text = "(float[n] x, bool mode) => (float[n] y) { y = Dropout(x, , mode) }"
    model, x = loaded(tmp_path, text), np.ones(100, np.float32)
    for run in (lambda inputs: cpu.run(model(inputs))), cpu.function(model):
        assert set(run({"x": x, "mode": np.array(True)})["y"]) == {0, 2}
        assert set(run({"x": x, "mode": np.array(False)})["y"]) == {1}


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (15, "{}, m{i}, v{i} = BatchNormalization<momentum = 0.75, training_mode = 1>"),
        (9, "{}, m{i}, v{i}, a{i}, b{i} = BatchNormalization<momentum = 0.75>"),
    ],
)
def test_a_batch_norm_that_runs_twice_moves_its_statistics_twice(cpu, tmp_path, opset, node):
    text = f"""(float[n, 3, 2] x) => (float[n, 3, 2] y) {{
        {node.format("h", i=1)}(x, scale, bias, mean, var)
        {node.format("y", i=2)}(h, scale, bias, mean, var)
    }}"""
    scale, bias, mean, var = np.abs(normal(1, 4, 3))
    model = loaded(tmp_path, text, opset, scale=scale, bias=bias, mean=mean, var=var)
    x = normal(0, 5, 3, 2)
    for training in False, True:
        y, moving = x, {"mean": mean, "var": var}
        for _ in range(2):
            m, v = (y.mean((0, 2)), y.var((0, 2))) if training else (mean, var)
            moving = {"mean": 0.75 * moving["mean"] + m / 4, "var": 0.75 * moving["var"] + v / 4}
            y = (y - m[:, None]) * (scale / np.sqrt(v + 1e-5))[:, None] + bias[:, None]
        (came,), statistics = cpu.run(built(model, {"x": x}, training=training))
        np.testing.assert_allclose(came, y, 1e-4, 1e-5)
        assert list(statistics) == ["mean", "var"] * training
        for name, value in statistics.items():
            np.testing.assert_allclose(value, moving[name], 1e-5)


def test_an_input_with_a_default(cpu, tmp_path):
    text = "(int64[1] x, int64[1] shift) => (int64[1] y) { y = Add(x, shift) }"
    model, x = loaded(tmp_path, text, shift=np.int64([3])), np.int64([1])
    assert (model.inputs, list(model._graph.optional_inputs)) == (["x"], ["shift"])
    assert cpu.run(built(model, {"x": x})[0]) == [4]
    assert cpu.run(built(model, {"x": x, "shift": np.int64([5])})[0]) == [6]


def test_weights_that_are_listed_as_inputs_stay_weights(tmp_path):
    text = "(float[n, 2] x, float[2, 2] w, float[2] b) => (float[n, 2] y) { y = Gemm(x, w, b) }"
    model = loaded(tmp_path, text, w=normal(0, 2, 2), b=normal(1, 2))
    assert (model.inputs, model._graph.optional_inputs, model.trainable) == (["x"], {}, ["w", "b"])


def decoder(folder, cache, shape="batch, 2, past, 3"):
    text = f"""(int64[batch, n] input_ids, int64[batch, n] position_ids, float[{shape}] cache)
        => (float[] present, int64[batch, n] y) {{
        present = Identity(cache)
        y = Add(input_ids, position_ids)
    }}"""
    model = parsed(text)
    model.graph.input[2].name = model.graph.node[0].input[0] = cache
    return gradwire.onnx.load(saved(folder, model))


@pytest.mark.parametrize(
    ("cache", "declared", "shape"),
    [
        ("past_key_values.0.key", "batch, 2, past, 3", [4, 2, 0, 3]),
        ("past_key_values.0.key_value", "batch, past, 6", [4, 0, 6]),
        ("past_value_self_0", "batch, 2, past, 3", [4, 2, 0, 3]),
        ("past_0", "2, batch, 5, past, 3", [2, 4, 5, 0, 3]),
    ],
)
def test_a_cache_starts_empty(cpu, tmp_path, cache, declared, shape):
    model = decoder(tmp_path, cache, declared)
    assert model.inputs == ["input_ids"]
    found = cpu.function(model)({"input_ids": np.ones((4, 3), np.int64)})
    assert (list(found["present"].shape), found["y"].tolist()) == (shape, [[1, 2, 3]] * 4)
    with pytest.raises(InvalidArgumentError, match=r"lack \['position_ids'\], expected all"):
        built(model, {"input_ids": np.int64([[1]]), cache: np.zeros(shape, np.float32)})


@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("past_values", "batch, past, 3"),
        ("past_key_values.0.encoder.key", "batch, 2, past, 3"),
        ("past_key_values.0.key", "batch, 2, 16, 3"),
    ],
)
def test_what_cannot_start_empty_stays_an_input(tmp_path, name, declared):
    assert decoder(tmp_path, name, declared).inputs == ["input_ids", "position_ids", name]


def test_a_merged_decoder_takes_the_branch_for_its_cache(cpu, tmp_path):
    text = """(int64[b, n] input_ids, float[b, past, 2] past_0, bool[1] use_cache_branch)
        => (float[b, total, 2] y) {
        y = If(use_cache_branch) <
            then_branch = a () => (float[] p) {
                e = Gather(table, input_ids)
                h = MatMul(e, w)
                p = Concat<axis = 1>(past_0, h)
            },
            else_branch = b () => (float[] q) { e = Gather(table, input_ids) q = MatMul(e, w) }>
    }"""
    table, w, past, ids = normal(0, 5, 3), normal(1, 3, 2), normal(2, 1, 4, 2), np.int64([[4, 0]])
    model = loaded(tmp_path, text, table=table, w=w)
    assert (model.inputs, model.trainable) == (["input_ids"], ["table", "w"])
    for each in model, gradwire.onnx.lora(model, 1):
        np.testing.assert_allclose(
            cpu.function(each)({"input_ids": ids})["y"], table[ids] @ w, 1e-5
        )
    later = model({"input_ids": ids, "past_0": past, "use_cache_branch": [True]})["y"]
    np.testing.assert_allclose(cpu.run(later), np.hstack([past, table[ids] @ w]), 1e-5)
