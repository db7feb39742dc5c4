"""The flags for fine-tuning, and the functions that they publish."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gradwire
from gradwire._graph.building import outputs_of
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Stored
from gradwire._onnx.functions import Functions
from gradwire._onnx.publishing import Publisher
from gradwire._onnx.recipe import Recipe
from gradwire._shared.tensors import describe
from gradwire.v1.state_pb2 import CallRequest, ListFunctionsRequest
from tests.onnx_files import mlp, mlp_by_formula, mlp_weights, normal, parsed, saved, steps_of

X, LABELS = normal(5, 6, 4), np.int64([0, 2, 1, 1, 0, 2])
ENTROPY = "--loss=cross-entropy"
SGD = ENTROPY, "--optimizer=sgd", "--lr=0.5"
Refused = gradwire.InvalidArgumentError


@pytest.fixture
def publish(run, tmp_path):
    def publish(model, *flags, **weights):
        model = parsed(model, **weights) if isinstance(model, str) else model
        return run("publish", saved(tmp_path, model, "m.onnx"), *flags)

    return publish


def values(client):
    return {name[2:]: x.numpy() for name, x in client.variables("m/").items()}


def entropy(logits, labels, axis=-1):
    """The loss and its gradient, in float64."""
    z = np.moveaxis(logits.astype(float), axis, -1)
    shares = np.exp(z) / np.exp(z).sum(-1, keepdims=True)
    chosen, counts = labels[..., None] == np.arange(z.shape[-1]), labels != -100
    gradient = (shares - chosen) * counts[..., None] / counts.sum()
    return -np.log(shares[chosen]).mean(), np.moveaxis(gradient, -1, axis)


def assert_entropy(client, x, labels, axis):
    """Of a model whose logits are its input."""
    came, (loss, gradient) = (
        client.call("m/gradients", x=x, labels=labels),
        entropy(x, labels, axis),
    )
    assert came["loss"] == pytest.approx(loss, 1e-5)
    np.testing.assert_allclose(came["grad/x"], gradient, 1e-4, 1e-6)
    figures = client.call("m/evaluate", x=x, labels=labels)
    assert figures["count"] == (labels != -100).sum()
    assert figures["accuracy"] == pytest.approx((x.argmax(axis) == labels).sum() / figures["count"])


def identity(dims, dtype="float"):
    return f"({dtype}[{dims}] x) => ({dtype}[{dims}] y) {{ y = Identity(x) }}"


@pytest.mark.parametrize("dims", ["a, b, c", "a, b, c, d"])
def test_each_call_finds_the_class_axis_from_its_labels(publish, owner, dims):
    publish(identity(dims), ENTROPY)
    random, rank = np.random.default_rng(0), dims.count(",") + 1
    for turn in range(6):
        shape, axis = random.permutation([2, 3, 4, 5])[:rank], [1, -1][turn % 2]
        labels = random.integers(shape[axis], size=np.delete(shape, axis))
        labels.flat[::3] = -100
        assert_entropy(owner, normal(turn, *shape), labels, axis)
    x = normal(0, 2, *[3] * (rank - 1))
    with pytest.raises(Refused, match="say which with --class-axis"):
        owner.call("m/evaluate", x=x, labels=np.zeros(x.shape[:-1], int))
    with pytest.raises(Refused, match="last or second axis, the input 'labels' has"):
        owner.call("m/evaluate", x=x, labels=np.zeros([2] * (rank - 1), int))


@pytest.mark.parametrize(
    ("text", "flags", "axis"),
    [
        (identity("n, t, 3"), [], -1),
        (identity("n, 3, t"), [], 1),
        (identity("n, 3, 3"), ["--class-axis=-2"], 1),
        ("(float[n, 3, 3] x) => (float[n, 3, 3] y) { y = MatMul(x, eye) }", [], -1),
        ("(float[n, 3, 3] x) => (float[n, 3, 3] y) { y = Conv(x, filter) }", [], 1),
        ("(float[n, 3, 3] x) => (float[n, 3, 3] y) { y = Softmax<axis = 1>(x) }", [], 1),
    ],
)
def test_where_both_axes_fit_the_file_decides(publish, owner, text, flags, axis):
    eye = np.eye(3, dtype=np.float32)
    publish(text, ENTROPY, *flags, eye=eye, filter=eye[..., None])
    assert_entropy(owner, normal(0, 2, 3, 3), LABELS.reshape(2, 3), axis)


def test_ignored_labels(publish, owner):
    publish(mlp(), *SGD, "--clip=1")
    nothing = {"x": X, "labels": np.full(6, -100)}
    assert owner.call("m/evaluate", **nothing) == {"loss": 0, "accuracy": 0, "count": 0}
    assert owner.call("m/train", **nothing)["loss"] == 0
    with pytest.raises(Refused, match=r"labels\[0\] is -99"):
        owner.call("m/train", x=X, labels=np.full(6, -99))
    np.testing.assert_equal(values(owner), mlp_weights())


def test_a_16_bit_output_has_its_loss_in_float32(publish, owner):
    x = np.float16([[60000, -60000], [1, 2]])
    for loss, labels, expected in [
        ("cross-entropy", [1, -100], 120000),
        ("mse", np.zeros_like(x), np.mean(x.astype(float) ** 2)),
        ("l1", -x, 60001.5),
        ("binary-cross-entropy", np.float16([[0, 1], [1, 1]]), 30000.11),
    ]:
        publish(identity("n, 2", "float16"), f"--loss={loss}")
        came = owner.call("m/evaluate", x=x, labels=labels)["loss"]
        assert came.dtype == np.float32 and came == pytest.approx(expected, 1e-6)


def test_next_token_under_padding_on_either_side(publish, owner):
    text = """(int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, 5] y) {
        y = Gather(table, input_ids)
    }"""
    publish(text, "--loss=next-token", table=(table := normal(0, 5, 5)))
    ids = np.int64([[1, 2, 3, 4], [0, 0, 2, 1], [4, 3, 0, 0]])
    batch = {"input_ids": ids, "attention_mask": np.int64(ids != 0)}
    targets = np.int64([[2, 3, 4], [-100, -100, 1], [3, -100, -100]])
    came = owner.call("m/evaluate", **batch)
    assert came["count"] == 5
    assert came["loss"] == pytest.approx(entropy(table[ids[:, :-1]], targets)[0], 1e-5)
    came = owner.call("m/evaluate", **batch, labels=ids[::-1])["loss"]
    assert came == pytest.approx(entropy(table[ids[:, :-1]], ids[::-1, 1:])[0], 1e-5)
    with pytest.raises(Refused, match=r"'labels' has shape \[3, 3\], expected \[3, 4\]"):
        owner.call("m/evaluate", **batch, labels=targets)


def test_logits_and_tables_are_held_twice_at_most(start, publish):
    """Each takes 32 MiB."""
    server = start("--memory-limit=80MiB")
    text = """(int64[n, t] ids) => (float[n, t, 4096] y) {
        h = Gather(table, ids) y = MatMul(h, w)
    }"""
    flags = "--loss=next-token", "--optimizer=sgd", f"--address={server.address}"
    publish(text, *flags, table=normal(0, 4096, 4), w=np.zeros((4, 4096), np.float32))
    with server.client(timeout=120) as client:
        loss = client.call("m/train", ids=np.ones((8, 256), int))["loss"]
        assert loss == pytest.approx(np.log(4096), 1e-5)
        text = "(int64[n] ids) => (float[n, 1024] y) { y = Gather(table, ids) }"
        flags = *flags, "--loss=mse", "--accumulate=2", "--clip=1", "--replace"
        publish(text, *flags, table=np.ones((8192, 1024), np.float32))
        batch = {"ids": [5, 5], "labels": np.zeros((2, 1024), np.float32), "lr": 256}
        losses = [client.call("m/train", **batch)["loss"] for _ in range(3)]
    assert losses == [1, 1, 0.25]


@pytest.mark.parametrize("tail", ["y = Identity(x)", "y = Sigmoid(x)"])
def test_the_binary_loss_on_a_column(publish, owner, tail):
    publish(f"(float[n, 1] x) => (float[n, 1] y) {{ {tail} }}", "--loss=binary-cross-entropy")
    x, labels = np.float32([[200], [-1], [2]]), np.float32([0, 0, 1])
    expected = (200 + np.log1p(np.exp(-1)) + np.log1p(np.exp(-2))) / 3
    for given in labels, labels[:, None]:
        came = owner.call("m/evaluate", x=x, labels=given)
        assert came == pytest.approx({"loss": expected, "accuracy": 2 / 3, "count": 3})
    with pytest.raises(Refused, match=r"outside \[0, 1\]"):
        owner.call("m/gradients", x=x, labels=2 * labels - 1)
    with pytest.raises(Refused, match=r"has shape \[1, 1\], expected \[3, 1\]"):
        owner.call("m/evaluate", x=x, labels=labels[:1])


def test_the_binary_loss_on_clipped_probabilities(publish, owner):
    text = "(float[n] x) => (float[n] y) { p = Sigmoid(x) y = Clip(p, , most) }"
    publish(text, "--loss=binary-cross-entropy", most=np.float32(0.75))
    came = owner.call("m/evaluate", x=[9, 0, -200], labels=[0, 1, 0])["loss"]
    assert came == pytest.approx(np.log(8) / 3)


def test_an_inner_output(publish, owner):
    publish(mlp(), "--output=h", "--loss=l1")
    weights = mlp_weights()
    hidden = np.tanh(X @ weights["w1"] + weights["b1"])
    assert list(owner.call("m/forward", x=X)) == ["logits", "h"]
    came = owner.call("m/gradients", x=X, labels=np.zeros((6, 8), np.float32))
    assert came["loss"] == pytest.approx(np.abs(hidden).mean())
    expected = (np.sign(hidden) * (1 - hidden**2)).sum(0) / hidden.size
    np.testing.assert_allclose(came["grad/b1"], expected, 1e-4, 1e-6)
    assert not came["grad/w2"].any()


def test_grad_clips_the_weights_gradients(run, tmp_path):
    inputs = f"x={X.tolist()}", f"labels={LABELS.tolist()}"
    run("grad", saved(tmp_path, mlp()), *inputs, ENTROPY, "--clip=0.1", f"--out={tmp_path}/g.npz")
    came, whole = np.load(tmp_path / "g.npz"), mlp_by_formula(mlp_weights(), X, labels=LABELS)
    norm = np.sqrt(sum((whole[f"grad/{name}"] ** 2).sum() for name in mlp_weights()))
    np.testing.assert_allclose(came["grad/w1"], whole["grad/w1"] * 0.1 / norm, 1e-3, 1e-7)
    np.testing.assert_allclose(came["grad/x"], whole["grad/x"], 1e-3, 1e-6)


def test_each_call_may_give_a_rate(publish, run, owner):
    publish(mlp(), *SGD)
    for lr in -1, np.nan, np.inf:
        with pytest.raises(Refused, match="the input 'lr' is negative or not finite"):
            owner.call("m/train", x=X, labels=LABELS, lr=lr)
    run("call", "m/train", "lr=2", f"x={X.tolist()}", f"labels={LABELS.tolist()}")
    gradient = mlp_by_formula(mlp_weights(), X, labels=LABELS)["grad/b2"]
    np.testing.assert_allclose(values(owner)["b2"], mlp_weights()["b2"] - 2 * gradient, 1e-4)


def test_a_model_with_an_input_lr_of_its_own(publish, owner):
    text = "(float[n, 1] lr) => (float[n, 1] y) { y = MatMul(lr, w) }"
    publish(text, "--loss=mse", "--optimizer=sgd", w=np.float32([[1]]))
    owner.call("m/train", lr=[[1]], labels=[0], **{"optimizer/lr": 0.25})
    assert values(owner)["w"] == 0.5


@pytest.mark.parametrize("length", [1, 1000])
def test_a_models_input_with_a_default(publish, owner, length):
    text = """(float[n] x, int64[m] shift) => (float[k] y) {
        wide = Cast<to = 1>(shift) y = Add(x, wide)
    }"""
    publish(text, shift=np.full(length, 3))
    assert owner.call("m/forward", x=[1])["y"].tolist() == [4] * length
    assert owner.call("m/forward", x=[1], shift=[5, 6])["y"].tolist() == [6, 7]


def test_a_decoder_takes_positions_and_a_cache_if_they_come(publish, owner):
    text = """(int64[n, t] input_ids, int64[n, t] position_ids, float[n, p, 1] past_key_values)
        => (float[n, s, 1] y) {
        at = Gather(table, position_ids) y = Concat<axis = 1>(past_key_values, at)
    }"""
    publish(text, table=np.float32([[5], [6], [7]]))
    assert owner.call("m/forward", input_ids=[[0, 0]])["y"].tolist() == [[[5], [6]]]
    came = owner.call("m/forward", input_ids=[[0, 0]], position_ids=[[2, 0]])["y"]
    assert came.tolist() == [[[7], [5]]]
    later = {"input_ids": [[0]], "past_key_values": came}
    assert owner.call("m/forward", **later, position_ids=[[1]])["y"].tolist() == [[[7], [5], [6]]]
    with pytest.raises(gradwire.InvalidArgumentError, match=r"have a cache, expected all of \['"):
        owner.call("m/forward", **later)


def test_a_retried_call_accumulates_once(publish, owner, stub):
    publish(mlp(), *SGD, "--accumulate=3")
    arrays = {"x": X, "labels": LABELS}
    inputs = {k: describe(x.dtype, x.shape, tensor_content=x.tobytes()) for k, x in arrays.items()}
    for _ in range(4):
        stub.Call(CallRequest(function="m/train", inputs=inputs, request_id="accumulated once"))
    with pytest.raises(gradwire.GradwireError, match="NaN"):
        owner.call("m/train", x=X * np.nan, labels=LABELS)
    assert values(owner)["train/pending"] == 1
    np.testing.assert_equal(values(owner)["b2"], mlp_weights()["b2"])
    owner.call("m/train", **arrays, flush=True)
    step = mlp_by_formula(mlp_weights(), X, labels=LABELS)["grad/b2"] * 0.5 * 2 / 3
    np.testing.assert_allclose(values(owner)["b2"], mlp_weights()["b2"] - step, 1e-4)
    assert "deleted the accumulated gradients" in publish(mlp(), *SGD)
    assert values(owner).keys() == mlp_weights().keys()


def test_the_same_seed_gives_the_same_dropout(publish, owner):
    text = """(float[n, 4] x) => (float[n, 3] y) {
        h = Dropout(x, rate, on) y = MatMul(h, w)
    }"""

    def losses(seed):
        flags = ENTROPY, "--optimizer=sgd", "--lr=0", f"--seed={seed}", "--replace"
        publish(text, *flags, rate=np.float32(0.5), on=np.array(True), w=normal(0, 4, 3))
        return [owner.call("m/train", x=X, labels=LABELS)["loss"].item() for _ in range(3)]

    first = losses(1)
    assert len({*first, *losses(2)}) == 6 and losses(1) == first
    loss = owner.call("m/evaluate", x=X, labels=LABELS)["loss"]
    assert loss == pytest.approx(entropy(X @ normal(0, 4, 3), LABELS)[0], 1e-5)


def test_new_layers_survive_a_restart_and_export_needs_no_flag(publish, run, start, tmp_path):
    server = start(f"--state-dir={tmp_path}/state")
    layers = "--head=5", "--lora=2", "--seed=3"
    flags = ENTROPY, "--optimizer=adam", "--lr=0.1", "--accumulate=2", f"--address={server.address}"
    publish(mlp(), *layers, *flags)
    with server.client(timeout=120) as client:
        for _ in range(3):
            client.call("m/train", x=X, labels=LABELS)
    server.restart(clean=True)
    flags = *flags, f"--address={server.address}"
    with server.client(timeout=120) as client:
        client.call("m/train", x=X, labels=LABELS)
        held, logits = values(client), client.call("m/forward", x=X)["logits"]
        assert held["w1.lora_B/adam/step"] == 2 and held["w1.lora_B"].any()
        assert not [name for name in held if name.startswith(("w1/", "b1/"))]
        assert "grad/w1" not in client.call("m/gradients", x=X, labels=LABELS)
        for other in [], ["--head=5", "--seed=3"], [*layers, "--lora-alpha=9"]:
            assert "published with --head 5 --lora 2 --seed 3" in publish(mlp(), *other, *flags)
        assert "kept the server's" in publish(mlp(), *layers, "--lora-alpha=2", *flags)
        np.testing.assert_equal(values(client), held)
        run("export", tmp_path / "m.onnx", f"--out={tmp_path}/tuned.onnx", flags[-1])
        assert "discarded the weights" in publish(mlp(), "--replace", flags[-1])
        assert values(client).keys() == mlp_weights().keys()
    (came,) = ReferenceEvaluator(onnx.load(tmp_path / "tuned.onnx")).run(["logits"], {"x": X})
    np.testing.assert_allclose(came, logits, 1e-4, 1e-5)


def test_no_step_computes_a_frozen_matrixs_gradient(tmp_path):
    recipe = Recipe(lora=2, loss="cross-entropy", optimizer="adamw", clip=1)
    model = recipe.load(saved(tmp_path, mlp()))
    weights = {
        name: Stored(name, x.dtype, x.shape, 0, trainable=name in model.trainable)
        for name, x in model.weights.items()
    }
    trace = Functions(model, weights, "m", recipe).train().trace
    shapes = {partial_shape(outputs_of(x)[0]) for x in steps_of(trace.structure, "MatMul")}
    assert (2, 4) in shapes or (4, 2) in shapes
    assert shapes.isdisjoint([(4, 8), (8, 4), (3, 8), (8, 3)])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_accumulated_parts_step_as_their_whole_batch(trainer, tmp_path, dtype):
    kind = {"float32": "float"}.get(dtype, dtype)
    text = f"(int64[n] ids) => ({kind}[n, 3] y) {{ h = Gather(table, ids) y = MatMul(h, w) }}"
    first = {"table": normal(0, 30, 4).astype(dtype), "w": normal(1, 4, 3).astype(dtype)}
    path, random = saved(tmp_path, parsed(text, **first)), np.random.default_rng(0)
    batches = list(
        zip(random.integers(30, size=(3, 12)), random.integers(3, size=(3, 12)), strict=True)
    )

    def trained(parts):
        recipe = Recipe(loss="cross-entropy", optimizer="adamw", lr=0.1, clip=0.1, accumulate=parts)
        publisher = Publisher(trainer, recipe.load(path), "m", recipe)
        publisher.with_variables(replace=True, only=["train"])
        for batch in batches:
            for ids, labels in zip(*(np.split(x, parts) for x in batch), strict=True):
                trainer.call("m/train", ids=ids, labels=labels)
        return {name: x.numpy() for name, x in publisher.variables().items()}

    whole, parts = trained(1), trained(4)
    for name, x in whole.items():
        assert (x != first[name]).any()
        np.testing.assert_allclose(parts[name], x, atol=16 * np.finfo(dtype).eps)


def test_inspect_shows_the_new_layers(run, tmp_path):
    printed = run("inspect", saved(tmp_path, mlp()), "--head=5", "--lora=2")
    assert "w1.lora_A" in printed and f"{2 * (4 + 8) + 9 * 5} parameters train" in printed


def test_a_publisher_takes_away_what_it_made(owner, stub, tmp_path):
    recipe = Recipe(loss="cross-entropy", optimizer="adamw", accumulate=2)
    publisher = Publisher(owner, recipe.load(saved(tmp_path, mlp())), "m", recipe)
    publisher.with_variables(replace=False, only=["train", "evaluate"])
    listed = stub.ListFunctions(ListFunctionsRequest()).functions
    assert [x.name for x in listed] == ["m/evaluate", "m/train"]
    owner.call("m/train", x=X, labels=LABELS)
    owner.variable("m/mine", 1)
    publisher.delete()
    assert list(owner.variables()) == ["m/mine"] and owner.info().functions == 0


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        ("publish", "--pool=mean", "--pool needs --head"),
        ("publish", "--lora-on=w1", "--lora-on needs --lora"),
        ("publish", "--lora=0", "--lora is 0, expected a whole number from 1"),
        ("publish", "--loss=mse --class-axis=1", "--class-axis needs --loss cross-entropy"),
        ("publish", "--loss=cross-entropy --class-axis=2", "--class-axis is 2"),
        ("publish", "--loss=mse --clip=1", "--clip needs --optimizer"),
        ("publish", "--loss=mse --optimizer=sgd --clip=nan", "--clip is nan"),
        ("publish", "--loss=mse --optimizer=sgd --weight-decay=-1", "--weight-decay is -1.0"),
        ("publish", "--loss=mse --optimizer=sgd --accumulate=0", "--accumulate is 0"),
        ("publish", "--loss=next-token", "[batch, length, vocabulary]"),
        ("publish", "--loss=cross-entropy --head=1", "one class"),
        ("publish", "--seed=1", "--seed needs"),
        ("publish", "--output=typo", "'typo'"),
        ("grad", "--loss=mse --accumulate=2", "--accumulate needs --optimizer"),
        ("grad", "--loss=mse --optimizer=sgd", "no effect on `grad`"),
    ],
)
def test_flags_that_are_wrong_or_would_do_nothing(run, tmp_path, command, flags, words):
    assert words in run(command, saved(tmp_path, mlp()), *flags.split())
