"""grad --wrt, and a published model's jvp and jacobian."""

import numpy as np
import pytest

from tests.onnx_files import mlp, mlp_by_formula, mlp_weights, normal, parsed, saved
from tests.reference import finite_differences

X, LABELS, UPSTREAM = normal(5, 6, 4), np.int64([0, 2, 1, 1, 0, 2]), normal(6, 6, 3)


@pytest.fixture
def grad(run, tmp_path, monkeypatch, server):
    """Runs `grad --wrt`, and gives its arrays or its error."""
    monkeypatch.chdir(tmp_path)
    # The shared server has its kernels compiled already.
    monkeypatch.setattr("gradwire_server.cli.models.start_local", lambda *_, **__: server.client())

    def grad(model, tensors, *flags, **inputs):
        np.savez("in.npz", **inputs)
        words = [f"{name}=in.npz:{name}" for name in inputs] + [f"--wrt={x}" for x in tensors]
        printed = run("grad", saved(tmp_path, model), *words, *flags, "--out=out.npz")
        return printed if printed.startswith("Error") else dict(np.load("out.npz"))

    return grad


def assert_close(came, expected):
    assert list(came) == list(expected)
    for name, x in expected.items():
        assert came[name].shape == np.shape(x), name
        np.testing.assert_allclose(came[name], x, 1e-4, 1e-5, err_msg=name)


def test_wrt_an_input_a_weight_and_a_tensor_between(grad):
    expected = mlp_by_formula(weights := mlp_weights(), X, upstream=UPSTREAM)
    expected |= {"grad/h": UPSTREAM @ weights["w2"], "grad/logits": UPSTREAM}
    expected["grad/a"] = expected["grad/h"] / np.cosh(X @ weights["w1"] + weights["b1"]) ** 2
    names = ["h", "w2", "x", "a", "logits"]
    came = grad(mlp(), [*names, "h"], x=X, upstream=UPSTREAM)
    assert_close(came, {f"grad/{name}": expected[f"grad/{name}"] for name in names})


def test_wrt_tensors_that_do_not_train(grad):
    text = """(double[n, 4] x) => (double[n, 4] y) {
        normed = BatchNormalization<epsilon = 0.0>(x, scale, bias, mean, variance)
        shift = Constant<value = double {5}>()
        moved = Add(normed, shift)
        raised = Pow(moved, power)
        steps = Floor(other)
        y = Mul(raised, steps)
    }"""
    values = {"mean": X[0] / 9, "variance": 2 + X[1] ** 2, "power": 2, "shift": 5, "other": 2.5}
    values = {name: np.array(x, float) for name, x in values.items()}

    def total(mean, variance, power, shift, other):
        return np.sum(((X - mean) / variance**0.5 + shift) ** power * np.floor(other) * X)

    stored = {name: x for name, x in values.items() if name != "shift"}
    model = parsed(text, scale=np.ones(4), bias=np.zeros(4), **stored)
    expected = {
        f"grad/{name}": finite_differences(lambda x, name=name: total(**values | {name: x}), x)
        for name, x in values.items()
    }
    assert_close(grad(model, values, x=X, upstream=X), expected)


def test_wrt_a_tied_weight_under_either_name(grad):
    text = "(int64[n] ids) => (float[n, 6] y) { rows = Gather(table, ids) y = MatMul(rows, back) }"
    upstream, ids = normal(1, 3, 6), np.int64([4, 0, 4])
    expected = upstream.T @ X[ids]
    np.add.at(expected, ids, upstream @ X)
    model = parsed(text, table=X, back=X.T.copy())
    came = grad(model, ["table", "back", "rows"], ids=ids, upstream=upstream)
    assert_close(came, {"grad/table": expected, "grad/back": expected.T, "grad/rows": upstream @ X})
    assert "--wrt 'ids' is 'int64', expected a float" in grad(model, ["ids"], ids=ids)


@pytest.mark.parametrize(
    "ending", ["y = Softmax(z)", "e = Exp(z) s = ReduceSum(e, axes) y = Div(e, s)"]
)
def test_wrt_under_a_loss_that_starts_from_the_logits(grad, ending):
    model = parsed(f"(float[n, 4] x) => (float[n, 4] y) {{ z = Neg(x) {ending} }}", axes=[1])
    shares = np.exp(-X) / np.exp(-X).sum(1, keepdims=True)
    expected = {"loss": -np.log(shares[range(6), LABELS]).mean()}
    expected["grad/z"] = (shares - np.eye(4)[LABELS]) / 6
    assert_close(grad(model, ["z"], "--loss=cross-entropy", x=X, labels=LABELS), expected)
    for name in model.graph.node[1].output[0], "y":
        assert "part of the final Softmax" in grad(model, [name], "--loss=cross-entropy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["logit"], "no tensor 'logit'; the nearest are ['logits']"),
        (["w2", "--output=h"], "--output, 'h', does not depend on --wrt 'w2'"),
        (["logits", "--output=h"], "does not depend on --wrt 'logits'"),
        (["h", "--clip=1"], "--clip and --wrt exclude each other"),
        (["h", "--freeze=w1"], "no effect with --wrt"),
    ],
)
def test_a_wrong_wrt(grad, words, message):
    assert message in grad(mlp(), words[:1], *words[1:])
