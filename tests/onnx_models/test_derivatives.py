"""grad --wrt, and a published model's jvp and jacobian."""

import numpy as np
import pytest

import gradwire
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


def jacobian_by_formula(weights, x):
    w1, b1, w2 = (weights[name].astype(float) for name in ("w1", "b1", "w2"))
    return np.einsum("ab,ah,ih,oh->aobi", np.eye(len(x)), np.cosh(x @ w1 + b1) ** -2, w1, w2)


def assert_derivatives(client, weights, x=X):
    expected, tangent = jacobian_by_formula(weights, x), np.cos(x)
    assert_close(client.call("m/jacobian", x=x), {"jacobian/x": expected})
    came = client.call("m/jvp", x=x, **{"tangent/x": tangent})
    assert_close(came, {"tangent/logits": np.tensordot(expected, tangent)})


def functions_of(client):
    def has(name):
        try:
            return bool(client._published.listed(f"m/{name}", client._session.call(None)))
        except gradwire.NotFoundError:
            return False

    return [name for name in ("forward", "gradients", "jvp", "jacobian") if has(name)]


def test_both_take_any_batch_and_follow_the_model(tmp_path, run, owner):
    assert "published m/jvp\npublished m/jacobian" in run(
        "publish", saved(tmp_path, mlp(), "m.onnx")
    )
    for rows in 6, 1, 0:
        assert_derivatives(owner, mlp_weights(), X[:rows])
    words = r"the input 'tangent/x' has shape \[1, 4\], expected \[6, 4\]"
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        owner.call("m/jvp", x=X, **{"tangent/x": X[:1]})
    owner.run(owner.variable("m/w2").assign(other := normal(7, 3, 8)))
    assert_derivatives(owner, mlp_weights() | {"w2": other})
    run("publish", saved(tmp_path, mlp(1), "m.onnx"), "--replace")
    assert_derivatives(owner, mlp_weights(1))
    tokens = parsed("(int64[n] ids) => (float[n, 4] y) { y = Gather(table, ids) }", table=X)
    run("publish", saved(tmp_path, tokens, "m.onnx"), "--replace")
    assert functions_of(owner) == ["forward", "gradients"]


@pytest.mark.parametrize("chosen", ["y", "hidden"])
def test_several_inputs_and_outputs(tmp_path, run, owner, chosen):
    text = """(float[n] a, float b, float[k] idle, int64[m] ids)
        => (float[m] y, int64[1] best, float[k] z, float[n] steps) {
        hidden = Mul(a, b)
        y = Gather(hidden, ids)
        best = ArgMax(a)
        z = Neg(idle)
        steps = Floor(a)
    }"""
    run("publish", saved(tmp_path, parsed(text), "m.onnx"), f"--output={chosen}")
    a, b, idle, ids = X[0], 3.0, X[1, :2], [3, 0, 3]
    inputs, rows = {"a": a, "b": b, "idle": idle, "ids": ids}, ids if chosen == "y" else range(4)
    expected = {"a": b * np.eye(4)[rows], "b": a[rows], "idle": np.zeros((len(rows), 2))}
    came = owner.call("m/jacobian", **inputs)
    assert_close(came, {f"jacobian/{name}": x for name, x in expected.items()})
    tangents = {"tangent/a": X[2], "tangent/b": 0.5, "tangent/idle": X[3, :2]}
    hidden = b * X[2] + 0.5 * a
    expected = {"y": hidden[ids], "z": -X[3, :2], "steps": np.zeros(4)}
    expected |= {"hidden": hidden} if chosen == "hidden" else {}
    came = owner.call("m/jvp", **inputs, **tangents)
    assert_close(came, {f"tangent/{name}": x for name, x in expected.items()})


def test_a_model_is_published_without_what_cannot_be_built(tmp_path, run, owner):
    model = parsed("(float[2] x, float[2] t) => (float[2] y) { y = Mul(x, t) }")
    model.graph.input[1].name = model.graph.node[0].input[1] = "tangent/x"
    printed = run("publish", saved(tmp_path, model, "m.onnx"))
    assert "left out m/jvp: the model has an input 'tangent/x'" in printed
    assert functions_of(owner) == ["forward", "gradients", "jacobian"]


def test_they_survive_a_restart_and_give_way_on_a_small_server(tmp_path, run, start):
    server, path = start(f"--state-dir={tmp_path}/state"), saved(tmp_path, mlp(), "m.onnx")
    run("publish", path, f"--address={server.address}")
    server.restart("--max-functions=4", clean=True)
    with server.client() as client:
        assert_derivatives(client, mlp_weights())
        client.unpublish("m/jacobian")
        printed = run("publish", path, f"--address={server.address}")
        assert "left out m/jacobian: " in printed and "--max-functions" in printed
        assert functions_of(client) == ["forward", "gradients"]


def test_a_stateless_server_has_them_if_it_has_room(tmp_path, start):
    flags = "--stateless", "--memory-limit=64MiB"
    with start(*flags, f"--model=m={saved(tmp_path, mlp())}").client() as client:
        assert_derivatives(client, mlp_weights())
    text, weight = "(float[n, 4] x) => (float[n, k] y) { y = MatMul(x, w) }", normal(0, 4, 2**19)
    server = start(*flags, f"--model=m={saved(tmp_path, parsed(text, w=weight))}")
    with server.client() as client:
        assert functions_of(client) == ["forward", "gradients"]
    assert "12 times the models' weights" in server.log
