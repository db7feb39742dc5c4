"""`gradwire train`: what it computes, and what it refuses before the first step."""

import importlib.util
import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from onnx.reference import ReferenceEvaluator

import gradwire.onnx
from gradwire._onnx.tuning import backups
from gradwire._onnx.tuning.batches import shuffled_rows
from tests.onnx_files import mlp, mlp_by_formula, mlp_weights, normal, parsed, saved
from tests.servers import run_gradwire

X = normal(5, 22, 4)
LABELS = (X @ normal(6, 4, 3)).argmax(1)
IDS = np.random.default_rng(0).integers(0, 7, (22, 5))
FILES = "model.onnx", "--data=train.npz", "--out=tuned.onnx"


@pytest.fixture
def train(run, owner, tmp_path, monkeypatch):
    """Whatever comes of it, the server holds nothing afterwards."""
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, mlp())
    np.savez("train.npz", x=X, labels=LABELS)

    def train(flags=""):
        output = run("train", *FILES, *flags.split())
        assert (owner.info().variables, owner.info().functions) == (0, 0)
        return output

    return train


def bigrams():
    text = """(int64[batch, length] input_ids, int64[batch, length] attention_mask)
        => (float[batch, length, 7] logits) {
        rows = Gather(table, input_ids)
        logits = MatMul(rows, w)
    }"""
    return parsed(text, table=normal(0, 7, 3), w=normal(1, 3, 7))


def fixed_batch(size):
    model = mlp()
    for value in *model.graph.input, *model.graph.output:
        value.type.tensor_type.shape.dim[0].dim_value = size
    return model


def by_formula(groups, rates):
    """SGD, with a step for each group of batches."""
    weights = mlp_weights()
    for (batches, count), rate in zip(groups, rates, strict=True):
        found = [mlp_by_formula(weights, X[rows], labels=LABELS[rows]) for rows in batches]
        weights = {
            name: x - rate * sum(each[f"grad/{name}"] for each in found) / count
            for name, x in weights.items()
        }
    return weights


def assert_tuned(weights, path="tuned.onnx"):
    for name, x in gradwire.onnx.load(path).weights.items():
        np.testing.assert_allclose(x, weights[name], 1e-4, 1e-5, err_msg=name)


def figures(output, name):
    return [float(x) for x in re.findall(rf"validation.*? {name} ([\d.]+)", output)]


@pytest.mark.parametrize(
    ("flags", "accumulate", "rates"),
    [
        ("", 1, [1] * 10),
        ("--schedule=linear --warm-up=2", 1, [0, 1 / 2, *np.arange(8, 0, -1) / 8]),
        ("--schedule=cosine --warm-up=1 --accumulate=3", 3, [0, 1, 3 / 4, 1 / 4]),
    ],
)
def test_it_takes_the_steps_of_a_plain_loop(train, flags, accumulate, rates):
    output = train(f"--optimizer=sgd --lr=0.3 --epochs=2 --batch-size=5 --seed=3 {flags}")
    assert f"{len(rates)} steps" in output and "67 parameters train" in output
    epochs = [list(shuffled_rows(len(X), 5, 3, epoch)) for epoch in range(2)]
    groups = [(x[n : n + accumulate], accumulate) for x in epochs for n in range(0, 5, accumulate)]
    assert_tuned(by_formula(groups, 0.3 * np.array(rates)))
    assert sorted(os.listdir()) == ["model.onnx", "train.npz", "tuned.onnx"]


def test_validation_weighs_each_batch_by_the_labels_that_count(train):
    labels = np.where(np.arange(len(X)) % 7 < 3, -100, LABELS)
    np.savez("val.npz", x=X, labels=labels)
    output = train("--validate=val.npz --batch-size=3 --epochs=2 --lr=0.05")
    assert len(figures(output, "loss")) == 3
    for place, weights in (0, mlp_weights()), (2, gradwire.onnx.load("tuned.onnx").weights):
        found = mlp_by_formula(weights, X[labels >= 0], labels=labels[labels >= 0])
        right = np.mean(found["logits"].argmax(1) == labels[labels >= 0])
        assert figures(output, "loss")[place] == pytest.approx(found["loss"], abs=1e-4)
        assert figures(output, "accuracy")[place] == pytest.approx(100 * right, abs=0.01)


def test_a_seed_gives_the_same_bytes_from_data_in_any_form(train, monkeypatch):
    def tuned(flags=""):
        assert "wrote" in train(f"--head=3 --lora=2 --batch-size=4 --clip=1 {flags}")
        return Path("tuned.onnx").read_bytes()

    first = tuned()
    assert tuned("--seed=1") != first
    words = np.array([{}] * len(X))
    np.savez_compressed("b.npz", x=X.astype(">f8", order="F"), labels=LABELS[:, None], text=words)
    safetensors.numpy.save_file({"x": X, "labels": LABELS.astype(np.uint8)}, "c.safetensors")
    # The weights then come in parts, through a file.
    monkeypatch.setattr(backups, "_PART_BYTES", 40)
    assert tuned("--data=b.npz") == tuned("--data=c.safetensors") == first
    assert train("--data=b.npz --validate=b.npz").count("not using 'text'") == 1


def test_the_rate_is_higher_by_default_for_new_layers(train):
    assert "--lr 0.0001 " in train()
    assert "--lr 0.001 " in train("--lora=2")
    assert "--lr 0.001 " in train("--head=3 --freeze=*")


@pytest.mark.parametrize(
    ("loss", "labels"),
    [("mse", X[:, 0]), ("l1", LABELS.astype(np.uint8)), ("binary-cross-entropy", X[:, 0] > 0)],
)
def test_one_output_learns(train, loss, labels):
    np.savez("train.npz", x=X, labels=labels)
    losses = figures(
        train(f"--head=1 --loss={loss} --lr=0.05 --epochs=30 --validate=train.npz"), "loss"
    )
    y = ReferenceEvaluator("tuned.onnx").run(None, {"x": X})[0][:, 0]
    terms = {"mse": (y - labels) ** 2, "l1": abs(y - labels)}
    expected = terms.get(loss, np.logaddexp(0, y) - y * labels).mean()
    assert losses[-1] == pytest.approx(expected, abs=1e-4) and losses[-1] < losses[0] / 2


def test_a_language_model_needs_no_labels(train, tmp_path):
    saved(tmp_path, bigrams())
    mask = np.arange(5) < 2 + np.arange(len(IDS))[:, None] % 4
    np.savez("train.npz", input_ids=IDS.astype(np.uint16), attention_mask=mask)
    output = train("--loss=next-token --lr=0.1 --epochs=3 --batch-size=4 --validate=train.npz")
    weights = gradwire.onnx.load("tuned.onnx").weights
    logits = (weights["table"] @ weights["w"])[IDS[:, :-1]]
    chosen = np.take_along_axis(logits, IDS[:, 1:, None], 2)[..., 0]
    expected = (np.log(np.exp(logits).sum(2)) - chosen)[mask[:, 1:]].mean()
    losses = figures(output, "loss")
    assert losses[-1] == pytest.approx(expected, abs=1e-4) and losses[-1] < losses[0]


def test_a_fixed_batch_size_is_filled_and_validation_stays_exact(train, tmp_path):
    saved(tmp_path, fixed_batch(8))
    assert "fixes it at 8" in train("--batch-size=4")
    output = train("--optimizer=sgd --lr=0.3 --validate=train.npz")
    order = np.concatenate(list(shuffled_rows(len(X), 8, 0, 0)))
    assert_tuned(by_formula([([x], 1) for x in np.resize(order, (3, 8))], [0.3] * 3))
    expected = mlp_by_formula(mlp_weights(), X, labels=LABELS)["loss"]
    assert "2 come again" in output and figures(output, "loss")[0] == pytest.approx(expected, 1e-4)


def test_moving_statistics_are_saved_and_a_scalar_goes_with_every_batch(train, tmp_path):
    text = """(float[batch, 4] x, float lr) => (float[batch, 4] y) {
        scaled = Mul(x, lr)
        y, m, v = BatchNormalization<training_mode = 1, momentum = 0.5>(scaled, s, b, mean, var)
    }"""
    ones = np.ones(4, np.float32)
    saved(tmp_path, parsed(text, s=ones, b=0 * ones, mean=0 * ones, var=ones))
    np.savez("train.npz", x=X, lr=3.0, labels=LABELS)
    assert "wrote" in train()
    np.testing.assert_allclose(
        gradwire.onnx.load("tuned.onnx").weights["mean"], 1.5 * X.mean(0), 1e-4
    )


def changed(array, place, value):
    array = array.astype(np.result_type(array, value))
    array[place] = value
    return array


@pytest.mark.parametrize("flag", ["--data", "--validate"])
@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"x": None, "images": X}, "", "bad.npz lacks 'x', and has .*'images'.*; save it with"),
        ({"labels": None}, "", "bad.npz lacks 'labels'"),
        ({"labels": LABELS[1:]}, "", "unequal lengths: 'x' has 22, 'labels' has 21 rows; give"),
        ({"x": X[:0], "labels": LABELS[:0]}, "", "bad.npz has no rows"),
        ({"labels": changed(LABELS, 21, 3)}, "", "has 3 in row 21, expected 0 to 2 .*--head"),
        ({"labels": changed(LABELS, 4, -1)}, "", "has -1 in row 4, expected 0 to 2"),
        ({"labels": 0 * LABELS - 100}, "", "is -100 everywhere"),
        ({"labels": LABELS + 0.5}, "--loss=cross-entropy", "values that int64 can hold"),
        ({"labels": LABELS + 0.5}, "", "so give --loss"),
        ({"labels": np.eye(3)[LABELS]}, "--loss=cross-entropy", r"\[22, 3\].*take the argmax"),
        ({"labels": LABELS.astype(str)}, "", "holds text, expected numbers"),
        ({"x": changed(X, (20, 1), np.nan)}, "", r"'x' in bad.npz has NaN in row 20, at \[1\]"),
        ({"x": changed(X, (0, 0), -np.inf)}, "", "has -infinity in row 0"),
        ({"x": changed(X, (0, 0), np.float64(1e300))}, "", "values that float32 can hold"),
        ({"x": X.astype(np.uint8)}, "", "need the scale"),
        ({"x": X[:, :3]}, "", r"has the shape \[22, 3\], expected \[rows, 4\]"),
    ],
)
def test_bad_data_is_refused_before_the_first_step(train, flag, arrays, flags, message):
    arrays = {"x": X, "labels": LABELS} | arrays
    np.savez("bad.npz", **{name: x for name, x in arrays.items() if x is not None})
    assert re.match(f"Error: .*{message}", train(f"{flag}=bad.npz {flags}"))
    assert sorted(os.listdir()) == ["bad.npz", "model.onnx", "train.npz"]


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"input_ids": changed(IDS, (9, 2), 7)}, "next-token", r"7 in row 9, at \[2\].*tokenizer"),
        ({"input_ids": changed(IDS, (9, 2), -1)}, "next-token", "-1 in row 9"),
        ({"labels": IDS[:, 1:]}, "next-token", r"shape \[22, 4\], expected \[rows, 5\]"),
        ({"labels": LABELS}, "cross-entropy", r"expected \[rows, 5\] or \[rows, 7\].*--pool"),
        ({"labels": np.full((22, 5, 7), 2.0)}, "binary-cross-entropy", "expected 0 to 1"),
        ({"labels": IDS}, "", "so give --loss"),
        ({}, "", "no labels with --loss next-token"),
    ],
)
def test_bad_tokens_are_refused(train, tmp_path, arrays, flags, message):
    saved(tmp_path, bigrams())
    np.savez("train.npz", **{"input_ids": IDS, "attention_mask": IDS >= 0} | arrays)
    assert re.match(f"Error: .*{message}", train(flags and f"--loss={flags}"))


def test_no_output_replaces_an_input(train, tmp_path, monkeypatch):
    options = {"save_as_external_data": True, "location": "big.onnx.data", "size_threshold": 0}
    saved(tmp_path, mlp(), **options)
    os.symlink("model.onnx", "soft.onnx")
    os.link("train.npz", "hard.png")
    os.mkfifo("pipe")
    before = {x: x.read_bytes() for x in tmp_path.iterdir() if x.is_file()}
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    for flags, message in {
        "--out=./model.onnx": "--out would replace the model",
        "--out=soft.onnx": "--out would replace the model",
        "--out=big.onnx.data": "--out would replace the model's weights",
        "--out=big.onnx": "the data file of --out would replace the model's weights",
        "--plot=hard.png": "--plot would replace --data",
        "--out=a.png --plot=a.png": "--plot would replace --out",
        "--plot=a.txt": "expected a file in .png",
        "--out=none/tuned.onnx": "cannot write --out none/tuned.onnx: No such file",
        "--plot=train.npz/a.png": "cannot write --plot train.npz/a.png: Not a directory",
        "--out=.": "expected the name of a regular file",
        "--out=pipe": "expected the name of a regular file",
        "--data=none.npz": "cannot read none.npz: No such file",
        "--data=model.onnx": "expected a .npz or .safetensors",
        "--device=cpu": "is for the embedded server",
        "--print-passes": "is for the embedded server",
    }.items():
        assert message in train(flags)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install 'gradwire[plot]'" in train("--plot=a.png")
    assert before == {x: x.read_bytes() for x in tmp_path.iterdir() if x.is_file()}


def test_a_diverging_step_keeps_the_steps_before_it(train):
    np.savez("train.npz", x=X, labels=X[:, :3])
    Path("tuned.onnx").write_text("finished")
    names = set()
    for _ in range(2):
        output = train("--loss=mse --optimizer=sgd --lr=1e6 --epochs=50")
        names.add(re.search(r"diverged.*lower --lr.* saved in (tuned.unfinished\S+)", output)[1])
    assert len(names) == 2 and Path("tuned.onnx").read_text() == "finished"
    assert 1e6 < abs(gradwire.onnx.load(min(names)).weights["b2"]).max() < math.inf


@pytest.mark.parametrize("refused", ["tuned.onnx", ".onnx"])
def test_a_full_disk_keeps_the_work_elsewhere(train, monkeypatch, refused):
    def replace(partial, target):
        if target.name.endswith(refused):
            raise OSError(28, "No space left on device")
        os.replace(partial, target)

    monkeypatch.setattr(Path, "replace", replace)
    output = train("--optimizer=sgd --lr=0.3")
    path = re.fullmatch(r"Error: cannot write tuned.onnx: No space.* saved in (.*)", output)[1]
    assert sorted(os.listdir()) == ["model.onnx", "train.npz", path]
    monkeypatch.setattr(Path, "replace", lambda *paths: os.replace(*paths))
    if path.endswith(".safetensors"):
        weights, path = safetensors.numpy.load_file(path), "merged.onnx"
        gradwire.onnx.save(gradwire.onnx.load("model.onnx"), weights, path)
    assert_tuned(by_formula([([np.arange(len(X))], 1)], [0.3]), path)


@pytest.mark.parametrize(("size", "first", "last"), [(1, 4, 13), (4, 4, 6), (11, 2, 2)])
def test_a_profile_of_early_steps_names_the_nodes(train, size, first, last):
    output = train(f"--profile --batch-size={size}")
    assert f"the profile of steps {first} to {last}:\n" in output
    assert re.search(rf"^{last - first + 1} calls? in ", output, re.MULTILINE)
    assert re.search(rf"^AdamUpdate +{4 * (last - first + 1)} ", output, re.MULTILINE)
    assert re.search(r"%  MatMul: the gradient of node \d \(Gemm\)$", output, re.MULTILINE)
    assert "profile" not in train(f"--batch-size={size}")


def test_the_embedded_servers_print_passes(tmp_path):
    model = saved(tmp_path, mlp())
    np.savez(tmp_path / "train.npz", x=X, labels=LABELS)
    for arguments in (
        ["train", *FILES],
        ["grad", model, "x=[[1,2,3,4]]", "labels=[1]", "--loss=cross-entropy"],
    ):
        done = run_gradwire(*arguments, "--device=cpu", "--print-passes", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert re.search(r"^after simplify: \d+ steps\n  %", done.stderr, re.MULTILINE)
