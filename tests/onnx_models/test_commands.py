"""publish, call, grad, export, load --function and serve --model."""

import json

import grpc
import numpy as np
import onnx
import pytest
import safetensors.numpy

import gradwire
from gradwire._shared.tensors import describe
from gradwire.v1.state_pb2 import CallRequest, ListFunctionsRequest
from gradwire_server.loadtest.cases import FunctionCase
from tests.onnx_files import mlp, mlp_by_formula, mlp_weights, normal, parsed, saved
from tests.servers import run_gradwire

X, LABELS = normal(5, 6, 4), np.int64([0, 2, 1, 1, 0, 2])
TRAINING = "--loss=cross-entropy", "--optimizer=sgd", "--lr=0.5"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    return saved(tmp_path, mlp())


def assert_like(came, expected, names):
    assert sorted(came) == sorted(names.split())
    for name in came:
        np.testing.assert_allclose(came[name], expected[name], 1e-4, 1e-5, err_msg=name)


def after_a_step(weights):
    gradients = mlp_by_formula(weights, X, labels=LABELS)
    return {name: x - 0.5 * gradients[f"grad/{name}"] for name, x in weights.items()}


def held(client, name="m"):
    return {k: client.variable(f"{name}/{k}").numpy() for k in mlp_weights()}


def test_the_functions(model, run, owner, stub):
    assert "published m/train" in run("publish", model, "--name=m", *TRAINING)
    listed = stub.ListFunctions(ListFunctionsRequest()).functions
    assert {f.name: ([(x.name, x.rank) for x in f.inputs], f.updates) for f in listed} == {
        "m/forward": ([("x", 2)], False),
        "m/input_gradients": ([("x", 2), ("labels", 1)], False),
        "m/gradients": ([("x", 2), ("labels", 1)], False),
        "m/evaluate": ([("x", 2), ("labels", 1)], False),
        "m/train": ([("x", 2), ("labels", 1)], True),
        "m/jvp": ([("x", 2), ("tangent/x", 2)], False),
        "m/jacobian": ([("x", 2)], False),
    }
    assert [(f.name, x.name) for f in listed for x in f.optional_inputs] == [("m/train", "lr")]
    assert list(owner.variables()) == ["m/b1", "m/b2", "m/w1", "m/w2"]
    expected, batch = mlp_by_formula(mlp_weights(), X, labels=LABELS), {"x": X, "labels": LABELS}
    assert_like(owner.call("m/forward", x=X), expected, "logits")
    assert_like(owner.call("m/input_gradients", **batch), expected, "loss grad/x")
    every = "loss grad/x grad/w1 grad/b1 grad/w2 grad/b2"
    assert_like(owner.call("m/gradients", **batch), expected, every)
    assert_like(owner.call("m/train", **batch), expected, "loss")
    assert_like(held(owner), after_a_step(mlp_weights()), "w1 b1 w2 b2")


def test_with_an_upstream_and_with_mse(model, run, owner):
    run("publish", model)
    run("publish", model, "--name=mse", "--loss=MSE")
    target = normal(1, 6, 3)
    expected = mlp_by_formula(mlp_weights(), X, upstream=target)
    assert_like(owner.call("model/input_gradients", x=X, upstream=target), expected, "grad/x")
    error = expected["logits"] - target
    expected = mlp_by_formula(mlp_weights(), X, upstream=2 * error / error.size)
    came = owner.call("mse/input_gradients", x=X, labels=target)
    assert_like(came, expected | {"loss": np.mean(error**2)}, "loss grad/x")
    for name, extra in ("model", "upstream"), ("mse", "labels"):
        words = rf"the input '{extra}' has shape \[1, 3\], expected \[6, 3\]"
        with pytest.raises(gradwire.InvalidArgumentError, match=words):
            owner.call(f"{name}/gradients", x=X, **{extra: target[:1]})


def test_a_label_for_each_token_and_weights_that_the_first_output_ignores(tmp_path, run, owner):
    text = """(int64[n, m] ids, float[n] spare) => (float[n, m, 3] y, float[2] z) {
        y = Gather(table, ids) z = Neg(other)
    }"""
    table = normal(0, 5, 3)
    path = saved(tmp_path, parsed(text, table=table, other=normal(1, 2)))
    run("publish", path, "--name=m", *TRAINING)
    ids, labels = np.int64([[0, 4], [4, 1]]), np.int64([[2, 0], [1, 1]])
    came = owner.call("m/gradients", ids=ids, spare=[1, 1], labels=labels)
    shares = np.exp(table[ids]) / np.exp(table[ids]).sum(-1, keepdims=True)
    expected = {"grad/table": np.zeros((5, 3)), "grad/other": [0, 0], "grad/spare": [0, 0]}
    np.add.at(expected["grad/table"], ids, (shares - np.eye(3)[labels]) / 4)
    expected["loss"] = -np.log(np.take_along_axis(shares, labels[..., None], -1)).mean()
    assert_like(came, expected, " ".join(expected))
    with pytest.raises(gradwire.InvalidArgumentError, match=r"'labels' has shape \[1, 4\]"):
        owner.call("m/train", ids=ids, spare=[1, 1], labels=labels.reshape(1, 4))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": X}, "the inputs are ['x'], expected ['x', 'labels']"),
        ({"x": X, "labels": LABELS, "y": X}, "expected ['x', 'labels']"),
        ({"x": X[0], "labels": LABELS}, "the input 'x' is float32[4]"),
        ({"x": X.astype(float), "labels": LABELS}, "the input 'x' is float64"),
        ({"x": X.T, "labels": LABELS}, "the input 'x' has shape [4, 6], expected [None, 4]"),
        ({"x": X, "labels": LABELS[:1]}, "the input 'labels' has shape [1], expected [6]"),
        ({"x": X, "labels": LABELS + 1}, "labels[1] is 3"),
        ({"x": X, "labels": LABELS - 1}, "labels[0] is -1"),
    ],
)
def test_a_wrong_call_changes_nothing(model, run, owner, stub, inputs, words):
    run("publish", model, "--name=m", *TRAINING)
    tensors = {k: describe(x.dtype, x.shape, tensor_content=x.tobytes()) for k, x in inputs.items()}
    with pytest.raises(grpc.RpcError) as caught:
        stub.Call(CallRequest(function="m/train", inputs=tensors))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in caught.value.details()
    np.testing.assert_equal(held(owner), mlp_weights())


def test_publishing_again(model, run, owner, tmp_path):
    adam = "--name=m", "--loss=cross-entropy", "--optimizer=adam"
    run("publish", model, *adam)
    owner.call("m/train", x=X, labels=LABELS)
    owner.variable("m/mine", 7)
    trained, other = held(owner), saved(tmp_path, mlp(1), "other.onnx")
    assert "kept the server's values of 4 of 4" in run("publish", model, *adam)
    assert "another file than 'other.onnx'; --replace" in run("publish", other, *adam)
    np.testing.assert_equal(held(owner), trained)
    assert owner.variable("m/w1/adam/step").numpy() == 1

    assert "left 1 other variables under m/" in run("publish", other, "--name=m", "--replace")
    np.testing.assert_equal(held(owner), mlp_weights(1))
    assert list(owner.variables()) == ["m/b1", "m/b2", "m/mine", "m/w1", "m/w2"]
    with pytest.raises(gradwire.NotFoundError):
        owner.call("m/train", x=X, labels=LABELS)


def test_a_refused_publish_changes_nothing(model, start, tmp_path, run):
    server = start("--max-steps=300", "--max-functions=5", "--max-variables=18")
    adam = "--name=m", "--loss=cross-entropy", "--optimizer=adam", f"--address={server.address}"

    def chain(lines, **weights):
        body = " ".join(line.format(f"h{i}", f"h{i + 1}") for i, line in enumerate(lines))
        text = f"(float[n, 3] h0) => (float[n, 3] h{len(lines)}) {{ {body} }}"
        return saved(tmp_path, parsed(text, **weights), "other.onnx")

    def state():
        listed = client._published.listed("m/train", client._session.call(None))
        return {k: x.numpy() for k, x in client.variables().items()}, listed.functions[0].source

    many = {f"v{i}": normal(i, 3) for i in range(9)}
    with server.client() as client:
        run("publish", model, *adam)
        client.call("m/train", x=X, labels=LABELS)
        before = state()
        # Its forward fits, and its gradients do not.
        deep = chain(["{1} = Mul({0}, b2)", *["{1} = Tanh({0})"] * 200], b2=normal(0, 3))
        assert "--max-steps" in run("publish", deep, *adam, "--replace")
        wide = chain([f"{{1}} = Add({{0}}, {name})" for name in many], **many)
        assert "--max-variables" in run("publish", wide, *adam, "--replace")
        assert "--max-functions" in run("publish", model, *adam, "--name=second")
        assert "nothing would train" in run("publish", model, *adam, "--replace", "--freeze=*")
        np.testing.assert_equal(state(), before)
        client.call("m/train", x=X, labels=LABELS)
        assert client.variable("m/w1/adam/step").numpy() == 2


def test_weights_that_were_there_first(model, run, owner):
    owner.variable("m/b2", frozen := np.float32([1, 2, 3]), trainable=False)
    assert "1 of 4" in run("publish", model, "--name=m", *TRAINING)
    owner.call("m/train", x=X, labels=LABELS)
    expected = after_a_step(mlp_weights() | {"b2": frozen}) | {"b2": frozen}
    assert_like(held(owner), expected, "w1 b1 w2 b2")
    owner.variable("n/b2", np.float32([1, 2]))
    assert "expected float32[2] like the variable" in run("publish", model, "--name=n")
    assert list(owner.variables("n/")) == ["n/b2"]
    run("publish", model, "--name=n", "--replace")
    np.testing.assert_equal(held(owner, "n"), mlp_weights())


def test_call_and_export(model, run, tmp_path):
    run("publish", model, *TRAINING)
    batch, expected = (
        ("x=x.npy", "labels=[0,2,1,1,0,2]"),
        mlp_by_formula(mlp_weights(), X, labels=LABELS),
    )
    assert "use .npz" in run("call", "model/gradients", *batch, "--out=g.npy")
    assert "not a folder" in run("call", "model/train", *batch, "--out=no/loss.npy")
    assert "missing ['labels']" in run("call", "model/train", "x=x.npy")
    assert "expected 'x=VALUE labels=VALUE [lr=VALUE]'" in run("call", "model/train", "z=1")
    run("call", "model/input_gradients", *batch, "--out=g.safetensors")
    assert_like(safetensors.numpy.load_file("g.safetensors"), expected, "loss grad/x")
    printed = run("call", "model/train", *batch)
    assert float(printed.removeprefix("loss: float32[] = ")) == pytest.approx(expected["loss"])

    assert "lacks the variables ['typo/w1'" in run("export", model, "--name=typo", "--out=new.onnx")
    assert "4 weights" in run("export", model, "--out=new.onnx")
    written = {
        x.name: onnx.numpy_helper.to_array(x) for x in onnx.load("new.onnx").graph.initializer
    }
    assert_like(written, after_a_step(mlp_weights()), "w1 b1 w2 b2")


def test_names_that_python_or_numpy_would_take_amiss(tmp_path, run):
    model = parsed("(float[2] a, float[2] b) => (float[2] c) { c = Add(a, b) }")
    for old, new in ("input.1", "name"), ("a=b:0", "file"):
        graph = model.graph
        graph.input[0].name, graph.input[1].name, graph.output[0].name = old, "self", new
        graph.node[0].input[:], graph.node[0].output[:] = [old, "self"], [new]
        run("publish", saved(tmp_path, model), "--replace")
        run("call", "model/forward", f"{old}=[1,2]", "self=[3,4]", f"--out={tmp_path}/o.npz")
        assert np.load(tmp_path / "o.npz")[new].tolist() == [4, 6]


def test_grad(model, run):
    printed = run(
        "grad", model, "x=x.npy", "labels=[0,2,1,1,0,2]", "--loss=cross-entropy", "--out=g.npz"
    )
    assert "grad/w1: float32[4, 8]\n" in printed
    expected = mlp_by_formula(mlp_weights(), X, labels=LABELS)
    assert_like(np.load("g.npz"), expected, "loss grad/x grad/w1 grad/b1 grad/w2 grad/b2")
    assert "or --loss, with labels in place of upstream" in run("grad", model, "x=x.npy")
    assert "cannot read missing.onnx: No such file" in run("grad", "missing.onnx")


def test_arrays_as_people_save_them(model, run):
    run("publish", model, "--loss=cross-entropy")
    expected = mlp_by_formula(mlp_weights(), X, labels=LABELS)

    def call(x=X, labels=LABELS):
        np.savez("batch.npz", x=x, labels=labels)
        inputs = "x=batch.npz:x", "labels=batch.npz:labels"
        return run("call", "model/input_gradients", *inputs, "--out=g.npz")

    for x, labels in [
        (X.astype(np.float64), LABELS[:, None]),
        (X.astype(">f4"), LABELS.astype(np.float64)),
        (np.asfortranarray(X), LABELS.astype(np.uint8)),
    ]:
        assert "Error" not in call(x, labels)
        assert_like(np.load("g.npz"), expected, "loss grad/x")
    assert "'x' is uint8, expected float32; pixels" in call(x=np.ones((6, 4), np.uint8))
    assert "'x' has 1e+300 at [0, 0]" in call(x=np.full((6, 4), 1e300))
    assert "'labels' has 0.5 at [0]" in call(labels=LABELS + 0.5)
    assert "of one-hot labels, take the argmax" in call(labels=np.eye(3)[LABELS])
    assert "'labels' holds str" in call(labels=LABELS.astype(str))
    with open("vast.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 58, 4)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "cannot read vast.npy" in run("call", "model/forward", "x=vast.npy")


def test_an_op_takes_such_arrays_too(model, run):
    np.savez("a.npz", x=X, wide=X.astype(np.float64), column=np.float64(LABELS[:, None]))
    run("run", "AddV2", "x=a.npz:x", "y=a.npz:wide", "--out=sum.npy")
    np.testing.assert_array_equal(np.load("sum.npy"), 2 * X, strict=True)
    op = "SparseSoftmaxCrossEntropyWithLogits"
    run("run", op, "features=a.npz:x", "labels=a.npz:column", "--out=loss.npz")
    expected = np.log(np.exp(X).sum(1)) - X[np.arange(6), LABELS]
    np.testing.assert_allclose(np.load("loss.npz")["loss"], expected, 1e-5)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Softmax(z)",
        "p = Softmax(z) q = Identity(p) y = Flatten(q)",
        "t = Transpose(z) p = Softmax<axis = 0>(t) y = Transpose(p)",
        "y = LogSoftmax(z)",
        "p = LogSoftmax(z) y = Exp(p)",
        "e = Exp(z) total = ReduceSum(e, last) y = Div(e, total)",
    ],
)
def test_a_final_softmax_is_applied_once(tmp_path, run, owner, tail):
    """The second example's probability rounds to zero, and its loss is still 160."""
    text = f"(float[n, 2] x) => (float[n, 2] y) {{ z = MatMul(x, w) {tail} }}"
    path = saved(tmp_path, parsed(text, w=np.float32([[1, 0], [80, -80]]), last=np.int64([1])))
    run("publish", path, "--loss=cross-entropy")
    came = owner.call("model/gradients", x=np.eye(2, dtype=np.float32), labels=[1, 1])
    share = np.e / (1 + np.e)
    assert came["loss"] == pytest.approx((160 - np.log(1 - share)) / 2)
    np.testing.assert_allclose(came["grad/w"], np.outer([share, 1], [0.5, -0.5]), 1e-5)


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("tail", "shares"),
    [
        (
            "z = Neg(x) q = Softmax(z) both = Add(p, q) y = Mul(both, half)",
            (softmax(X) + softmax(-X)) / 2,
        ),
        ("y = Clip(p, , half)", np.minimum(softmax(X), 0.5)),
        ("y = Add(p, bias)", softmax(softmax(X) + X[0])),
    ],
    ids=["ensemble", "clipped", "logits again"],
)
def test_what_follows_a_softmax(tmp_path, run, owner, tail, shares):
    text = f"(float[n, 4] x) => (float[n, 4] y) {{ p = Softmax(x) {tail} }}"
    path = saved(tmp_path, parsed(text, half=np.float32(0.5), bias=X[0]))
    run("publish", path, "--loss=cross-entropy")
    loss = owner.call("model/gradients", x=X, labels=LABELS)["loss"]
    assert loss == pytest.approx(-np.log(shares[np.arange(6), LABELS]).mean(), 1e-5)


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("(float[1] x) => (float[1] y) { y = Sigmoid(x) }", TRAINING[:1], "ends in Sigmoid"),
        (
            "(float[1] labels) => (float[1] y) { y = Neg(labels) }",
            TRAINING[:1],
            "an input 'labels'",
        ),
        ("(float[2] x) => (int64[1] y) { y = ArgMax(x) }", (), "the first output, 'y', is 'int64'"),
        ("(float[] x) => (float[1] y) { y = Neg(x) }", (), "the rank of the input 'x'"),
        ("(float[1] x) => (float[1] y) { y = Neg(x) }", TRAINING, "no trainable variable"),
        ("(float[1] x) => (float[1] y) { y = Neg(x) }", TRAINING[1:], "--optimizer needs --loss"),
        ("(float[1] x) => (float[1] y) { y = Neg(x) }", TRAINING[2:], "--lr needs --optimizer"),
    ],
)
def test_what_publish_objects_to(tmp_path, run, text, flags, words):
    assert words in run("publish", saved(tmp_path, parsed(text)), *flags)


def test_load_checks_a_functions_answers(model, run, server, tmp_path):
    run("publish", model, *TRAINING)
    brief = "--duration=0.3", "--warm-up=0", "--processes=1", f"--json={tmp_path}/load.json"
    for function in "gradients", "train":
        command = "load", f"--function=model/{function}", "x=x.npy", "labels=[0,2,1,1,0,2]"
        assert "Error" not in run(*command, *brief)
        (found,) = json.loads((tmp_path / "load.json").read_text())["runs"]
        assert found["calls"] > 0 and found["errors"] == {}
    assert "need --function" in run("load", "x=x.npy")
    assert "cannot be used with --op" in run("load", "--function=model/forward", "--op=LRN")


def test_load_notices_an_answer_that_changes():
    case = FunctionCase("f", {}, False, {"y": np.float32([1, 2])})
    assert case.is_right({"y": np.float32([1, 2.00001])})
    assert not case.is_right({"y": np.float32([1, 2.1])})
    assert not case.is_right({"z": np.float32([1, 2])})


def refusal_of_serve(*flags):
    done = run_gradwire("serve", "--port=0", "--device=cpu", *flags)
    assert done.returncode and not done.stdout and "Traceback" not in done.stderr
    return done.stderr


def test_a_published_model_survives_a_restart(model, start, tmp_path):
    server = start(f"--state-dir={tmp_path}/state")
    done = run_gradwire("publish", model, "--name=m", f"--address={server.address}", *TRAINING)
    assert done.returncode == 0, done.stderr
    weights = mlp_weights()
    # The last start brings the same file itself, and its --replace must undo nothing.
    for flags in [], [f"--model=m={model}", "--replace", *TRAINING]:
        with server.client() as client:
            client.call("m/train", x=X, labels=LABELS)
        weights = after_a_step(weights)
        server.restart(*flags, clean=True)
        with server.client() as client:
            assert_like(client.call("m/forward", x=X), mlp_by_formula(weights, X), "logits")
    assert server.stop() == 0
    other = f"--model=m={saved(tmp_path, mlp(1), 'other.onnx')}"
    assert "--replace" in refusal_of_serve(f"--state-dir={tmp_path}/state", other)
    server.start(other, "--replace")
    with server.client() as client:
        np.testing.assert_equal(held(client), mlp_weights(1))


def test_a_stateless_server_gives_its_models_to_one_group(model, start, tmp_path):
    (tokens := tmp_path / "tokens").write_text("one group=a read-only\ntwo group=b\n")
    wide = parsed("(float[n, 99] x) => (float[n, 99] y) { y = MatMul(x, w) }", w=normal(0, 99, 99))
    flags = "--stateless", f"--token-file={tokens}", f"--model=m={model}"
    server = start(*flags, f"--model=wide={saved(tmp_path, wide, 'w.onnx')}", "--model-group=a")
    with server.client(token="one") as client, server.client(token="two") as other:
        upstream = normal(1, 6, 3)
        expected = mlp_by_formula(mlp_weights(), X, upstream=upstream)
        every = "grad/x grad/w1 grad/b1 grad/w2 grad/b2"
        assert_like(client.call("m/gradients", x=X, upstream=upstream), expected, every)
        y = client.call("wide/forward", x=np.eye(99, dtype=np.float32))["y"]
        np.testing.assert_array_equal(y, normal(0, 99, 99))
        assert (client.info().variables, client.info().functions) == (0, 10)
        with pytest.raises(gradwire.NotFoundError):
            other.call("m/forward", x=X)
        with pytest.raises(gradwire.GradwireError, match="--stateless"):
            other.function(lambda x: {"y": -x}).publish("f", 1.0)
    assert "--token-file names: a, b" in refusal_of_serve(*flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model=model.onnx"], "expected NAME=FILE"),
        (["--model=m=x.npy"], "not a whole ONNX model"),
        (["--model=m=model.onnx", "--stateless", *TRAINING], "exclude each other"),
        (["--loss=mse"], "need --model"),
        (["--model=m=model.onnx", "--freeze=w9"], "'w9' to freeze matches no weight"),
    ],
)
def test_what_serve_objects_to(model, flags, words):
    assert words in refusal_of_serve(*flags)
