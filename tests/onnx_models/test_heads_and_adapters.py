"""`head`, `lora` and inner outputs. Saved files run in onnx's reference evaluator."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import gradwire.onnx
from gradwire import InvalidArgumentError, ops, optim
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Output, in_order
from gradwire.onnx import head, lora
from tests.onnx_files import loaded, mlp, mlp_by_formula, mlp_weights, normal, saved

ENCODER = """(int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, 4] hidden) {
    rows = Gather(table, input_ids)
    ["layer/query/MatMul"] mixed = MatMul(rows, query)
    hidden = Tanh(mixed)
}"""
TOKENS = {
    "input_ids": np.int64([[1, 2, 3], [4, 5, 0], [0, 0, 0]]),
    "attention_mask": np.int64([[1, 1, 1], [1, 1, 0], [0, 0, 0]]),
}


def encoder(folder, opset=18):
    return loaded(folder, ENCODER, opset, table=normal(0, 6, 4), query=normal(1, 4, 4))


def hidden_of(model):
    return np.tanh(model.weights["table"][TOKENS["input_ids"]] @ model.weights["query"])


def assert_logits(cpu, folder, model, inputs, expected, weights=None):
    """In gradwire, in the saved file, and when that is loaded again."""
    gradwire.onnx.save(model, weights or {}, path := folder / "new.onnx")
    onnx.checker.check_model(path, full_check=True)
    for came in (
        cpu.function(lambda given: model(given, weights))(inputs)[model.outputs[0]],
        ReferenceEvaluator(str(path)).run(None, inputs)[0],
        cpu.run(gradwire.onnx.load(path)(inputs))[model.outputs[0]],
    ):
        assert came.shape == expected.shape
        np.testing.assert_allclose(came, expected, 1e-4, 1e-5)


def through_head(model, features):
    weight = model.weights["head.weight"]
    return features @ weight.reshape(weight.shape[:2]).T + model.weights["head.bias"]


@pytest.mark.parametrize("opset", [9, 13, 18])
@pytest.mark.parametrize("pool", [None, "first", "mean"])
def test_a_head_follows_tokens(cpu, tmp_path, opset, pool):
    base = encoder(tmp_path, opset)
    model, hidden, mask = head(base, 5, pool=pool), hidden_of(base), TOKENS["attention_mask"]
    mean = (hidden * mask[..., None]).sum(1) / np.maximum(mask.sum(1, keepdims=True), 1)
    features = {None: hidden, "first": hidden[:, 0], "mean": mean}[pool]
    assert (model.outputs, base.outputs) == (["logits", "hidden"], ["hidden"])
    assert model.trainable == ["table", "query", "head.weight", "head.bias"]
    assert_logits(cpu, tmp_path, model, TOKENS, through_head(model, features))
    assert gradwire.onnx.load(tmp_path / "new.onnx").trainable == model.trainable


@pytest.mark.parametrize(
    "ending",
    [
        "logits = Gemm<transB = 1>(h, old, bias)",
        "t = Transpose(old) m = MatMul(h, t) logits = Add(bias, m)",
        "z = Gemm<transB = 1>(h, old, bias) logits = Softmax(z)",
    ],
)
def test_a_head_replaces_the_last_layer(cpu, tmp_path, ending):
    text = f"""(float[n, 4] x) => (float[n, 3] logits, int64[n, 1] label, float[n, 8] h) {{
        a = MatMul(x, w) h = Tanh(a) {ending} label = ArgMax<axis = 1>(logits)
    }}"""
    w, x = normal(0, 4, 8), normal(3, 2, 4)
    model = head(loaded(tmp_path, text, w=w, old=normal(1, 3, 8), bias=normal(2, 3)), 5)
    assert model.outputs == ["logits", "h"]
    assert list(model.weights) == model.trainable == ["w", "head.weight", "head.bias"]
    assert_logits(cpu, tmp_path, model, {"x": x}, through_head(model, np.tanh(x @ w)))
    again = head(model, 2)
    assert_logits(cpu, tmp_path, again, {"x": x}, through_head(again, np.tanh(x @ w)))


def test_a_layer_between_two_reshapes(cpu, tmp_path):
    text = """(float[n, 3, 4] x) => (float[n, 3, 2] y) {
        h = Tanh(x) rows = Reshape(h, flat) z = Gemm(rows, w) y = Reshape(z, back)
    }"""
    base = loaded(tmp_path, text, w=normal(0, 4, 2), flat=[-1, 4], back=[-1, 3, 2])
    model, x = head(base, 5), normal(1, 2, 3, 4)
    assert_logits(cpu, tmp_path, model, {"x": x}, through_head(model, np.tanh(x)))


@pytest.mark.parametrize("pool", [None, "mean"])
@pytest.mark.parametrize(
    ("ending", "is_last"),
    [
        ("y = Identity(h)", False),
        ("y = Conv(h, old)", False),
        ("y = Transpose<perm = [0, 2, 3, 1]>(h)", True),
    ],
)
def test_a_head_on_images_finds_the_channels(cpu, tmp_path, ending, is_last, pool):
    text = (
        f"(float[n, 2, a, b] x) => (float[?, ?, ?, ?] y) {{ c = Conv(x, w) h = Tanh(c) {ending} }}"
    )
    w, x = normal(0, 4, 2, 1, 1), normal(1, 2, 2, 4, 4)
    model = head(loaded(tmp_path, text, w=w, old=normal(2, 3, 4, 1, 1)), 5, pool=pool)
    pixels = np.tanh(x.transpose(0, 2, 3, 1) @ w[:, :, 0, 0].T)
    expected = through_head(model, pixels.mean((1, 2)) if pool else pixels)
    expected = expected if pool or is_last else expected.transpose(0, 3, 1, 2)
    assert_logits(cpu, tmp_path, model, {"x": x}, expected)


@pytest.mark.parametrize("tensor", ["a", "logits"])
def test_a_head_on_a_chosen_tensor(cpu, tmp_path, tensor):
    model = head(gradwire.onnx.load(saved(tmp_path, mlp())), 2, tensor=tensor)
    x, weights = normal(1, 3, 4), mlp_weights()
    found = {"a": x @ weights["w1"] + weights["b1"], **mlp_by_formula(weights, x)}
    assert model.outputs == ["logits"]
    assert_logits(cpu, tmp_path, model, {"x": x}, through_head(model, found[tensor]))


def test_what_trains_beside_a_head_and_adapters(tmp_path):
    path, new = saved(tmp_path, mlp()), ["head.weight", "head.bias"]
    adapter = ["w1.lora_A", "w1.lora_B"]
    for options, trains in [({"freeze": "*"}, []), ({"train": ["w2", "b1"]}, ["b1"])]:
        assert head(gradwire.onnx.load(path, **options), 2).trainable == trains + new
    model = gradwire.onnx.load(path)
    assert lora(head(model, 2), 2).trainable == head(lora(model, 2), 2).trainable == new + adapter
    assert head(lora(model, 2, weights="w2"), 2).trainable == new
    assert lora(gradwire.onnx.load(path, freeze="w2"), 2).trainable == adapter
    assert model.trainable == ["w1", "b1", "w2", "b2"]


def test_the_seed_decides_the_first_values(tmp_path):
    base = encoder(tmp_path)
    first, same, other = (lora(head(base, 3, seed=n), 2, seed=n).weights for n in (0, 0, 1))
    np.testing.assert_equal(first, same)
    for name in "head.weight", "query.lora_A":
        assert not np.array_equal(first[name], other[name])
        assert 0 < np.abs(first[name]).max() <= 0.5


@given(
    kind=st.sampled_from(["MatMul", "Gemm"]),
    is_left=st.booleans(),
    flips=st.tuples(*[st.booleans()] * 3),
    alpha=st.sampled_from([None, 6]),
)
def test_an_adapter_equals_its_merged_matrix(cpu, tmp_path_factory, kind, is_left, flips, alpha):
    moved, flip_w, flip_x = flips if kind == "Gemm" else (flips[0], False, False)
    order, (a, b) = ("v, x", (flip_w, flip_x)) if is_left else ("x, v", (flip_x, flip_w))
    attrs = f"<transA = {a:d}, transB = {b:d}, alpha = 0.5>" * (kind == "Gemm")
    text = f"""(float[?, ?] x) => (float[?, ?] y) {{
        v = {"Transpose" if moved else "Identity"}(w) y = {kind}{attrs}({order})
    }}"""
    # As [outputs, inputs], and a row for each example.
    matrix, rows, is_stored_flipped = normal(0, 3, 4), normal(1, 5, 4), is_left == (moved != flip_w)
    folder = tmp_path_factory.mktemp("lora")
    base = loaded(folder, text, w=matrix.T if is_stored_flipped else matrix)
    model, up = lora(base, 2, alpha=alpha), normal(2, 3, 2)
    assert not model.weights["w.lora_B"].any()
    merged = matrix + (alpha or 2) / 2 * up @ model.weights["w.lora_A"]
    expected = rows @ merged.T * (0.5 if kind == "Gemm" else 1)
    x, expected = rows.T if is_left != flip_x else rows, expected.T if is_left else expected
    assert_logits(cpu, folder, model, {"x": x.copy()}, expected, {"w.lora_B": up})
    assert [x.name for x in onnx.load(folder / "new.onnx").graph.initializer] == ["w"]


def test_a_matrix_that_is_tied_to_its_transpose_has_one_adapter(cpu, tmp_path):
    text = "(float[n, 4] x) => (float[n, 4] y) { a = MatMul(x, w) h = Tanh(a) y = MatMul(h, v) }"
    w, x, up = normal(0, 4, 3), normal(1, 2, 4), normal(2, 3, 2)
    model = lora(loaded(tmp_path, text, w=w, v=w.T.copy()), 2)
    assert model.trainable == ["w.lora_A", "w.lora_B"]
    merged = w + (up @ model.weights["w.lora_A"]).T
    expected = np.tanh(x @ merged) @ merged.T
    assert_logits(cpu, tmp_path, model, {"x": x}, expected, {"w.lora_B": up})


def test_adapters_train_with_no_gradient_of_a_matrix(trainer, tmp_path):
    model = lora(gradwire.onnx.load(saved(tmp_path, mlp())), 2, alpha=4)
    start = {k: normal(i, *model.weights[k].shape) / 4 for i, k in enumerate(model.trainable)}
    weights = {name: trainer.variable(name, x) for name, x in start.items()}
    x, labels = normal(5, 5, 4), np.int64([0, 1, 2, 0, 1])
    logits = model({"x": x}, weights)["logits"]
    loss = ops.mean(ops.sparse_softmax_cross_entropy_with_logits(logits, labels).loss, 0)
    update = optim.SGD(0.5).minimize(loss)
    shapes = {partial_shape(y) for y in in_order(update._operands) if type(y) is Output}
    assert shapes.isdisjoint([(4, 8), (8, 4), (3, 8), (8, 3)])
    trainer.run(update)

    merged = mlp_weights()
    merged["w1"] = merged["w1"] + 2 * (start["w1.lora_B"] @ start["w1.lora_A"]).T
    merged["w2"] = merged["w2"] + 2 * start["w2.lora_B"] @ start["w2.lora_A"]
    found, came = mlp_by_formula(merged, x, labels=labels), trainer.run(weights)
    for name, gradient in ("w1", found["grad/w1"].T), ("w2", found["grad/w2"]):
        down, up = start[f"{name}.lora_A"], start[f"{name}.lora_B"]
        np.testing.assert_allclose(came[f"{name}.lora_A"], down - up.T @ gradient, 1e-4, 1e-5)
        np.testing.assert_allclose(came[f"{name}.lora_B"], up - gradient @ down.T, 1e-4, 1e-5)


def test_adapters_of_a_float16_model_are_float32(cpu, tmp_path):
    text = "(float16[n, 4] x) => (float16[n, 3] y) { y = MatMul(x, w) }"
    w, x, up = normal(0, 4, 3).astype("f2"), normal(1, 2, 4).astype("f2"), normal(2, 3, 2)
    model = lora(loaded(tmp_path, text, w=w), 2)
    merged = w + (up @ model.weights["w.lora_A"]).T
    came = cpu.run(model({"x": x}, {"w.lora_B": up}))["y"]
    assert came.dtype == np.float16
    np.testing.assert_allclose(came, x @ merged, atol=1e-2)
    gradwire.onnx.save(model, {"w.lora_B": up}, tmp_path / "new.onnx")
    np.testing.assert_equal(
        gradwire.onnx.load(tmp_path / "new.onnx").weights["w"], merged.astype("f2")
    )


def test_inner_outputs_and_the_gradient_between_them(cpu, tmp_path):
    model, weights = gradwire.onnx.load(saved(tmp_path, mlp())), mlp_weights()
    found = model({"x": (x := normal(1, 2, 4))}, outputs=["logits", "h"])
    hidden, gradient = cpu.run([found["h"], gradwire.grad(found["logits"], found["h"])])
    np.testing.assert_allclose(hidden, np.tanh(x @ weights["w1"] + weights["b1"]), 1e-5, 1e-6)
    np.testing.assert_allclose(gradient, np.ones((2, 3)) @ weights["w2"], 1e-5, 1e-6)
    assert list(model({"x": x}, outputs="a")) == ["a"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: head(m, 0), "classes is 0, expected a whole number from 1"),
        (lambda m: head(m, 2.0), "classes is 2.0"),
        (lambda m: head("model.onnx", 2), "expected what gradwire.onnx.load gives"),
        (lambda m: head(m, 2, pool="max"), "pool is 'max'"),
        (lambda m: head(m, 2, tensor="hiden"), r"no tensor 'hiden'; the nearest are \['hidden'"),
        (lambda m: head(m, 2, tensor="layer/query/MatMul"), r"the nearest are \['mixed'\]"),
        (lambda m: head(m, 2, tensor="input_ids"), "'input_ids' is 'int64'"),
        (lambda m: head(m, 2, tensor="query"), "depends on the inputs"),
        (lambda m: head(head(m, 2, pool="mean"), 2, pool="first"), "one row of features"),
        (lambda m: head(m, 2, seed=-1), "seed is -1"),
        (lambda m: lora(m, 0), "rank is 0"),
        (lambda m: lora(m, 2, alpha=float("nan")), "alpha is nan"),
        (lambda m: lora(m, 2, weights=[]), "at least one pattern"),
        (lambda m: lora(m, 2, weights="key"), "'key' to adapt matches no weight"),
        (lambda m: lora(m, 2, weights="table"), r"'table' is read by node 0 \(Gather\)"),
        (lambda m: lora(lora(m, 2), 2), "has adapters already"),
        (lambda m: m(TOKENS, outputs=[]), "outputs is"),
        (lambda m: m(TOKENS, training="no"), "training is 'no'"),
    ],
)
def test_refusals(tmp_path, call, words):
    with pytest.raises(InvalidArgumentError, match=words):
        call(encoder(tmp_path))
