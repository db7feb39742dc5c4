"""`gradwire quantize`: its file and its report, judged by onnx's reference evaluator."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from gradwire._onnx.quantizing import samples
from harness.servers import GRADWIRE, environment, wait_until
from tests.onnx_files import mlp, normal, parsed, saved
from tests.onnx_models.test_calibration import error
from tests.onnx_models.test_quantizers import by_reference
from tests.onnx_models.test_train import IDS, bigrams, fixed_batch

X, FRESH = normal(5, 200, 4), normal(6, 50, 4)
FILES = "model.onnx", "--data=train.npz", "--out=small.onnx"


@pytest.fixture
def quantize(run, owner, tmp_path, monkeypatch):
    """Whatever comes of it, the server holds nothing afterwards."""
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, mlp())
    np.savez("train.npz", x=X)
    np.savez("val.npz", x=FRESH)

    def quantize(flags=""):
        output = run("quantize", *FILES, *shlex.split(flags))
        assert (owner.info().variables, owner.info().functions) == (0, 0)
        return output

    return quantize


def outputs(inputs, path="small.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return [by_reference(onnx.load(x), inputs) for x in (path, "model.onnx")]


def reported(output, name="error"):
    return {k: float(x) for k, x in re.findall(rf"(?m)^  (\w+) .*\b{name} ([\d.e-]+)", output)}


@pytest.mark.parametrize("activations", ["8", "16", "NONE"])
def test_training_lowers_the_error_that_it_reports(quantize, activations):
    flags = f"--weight-bits=4 --activation-bits={activations} --validate=val.npz"
    assert "trained" not in reported(quantize(f"{flags} --steps=0"))
    calibrated = error(*outputs({"x": FRESH}))
    output, trained = quantize(flags), error(*outputs({"x": FRESH}))
    expected = {"calibrated": calibrated, "trained": trained}
    assert reported(output) == pytest.approx(expected, rel=0.01)
    assert trained < 0.8 * calibrated and "on 50 held-out rows" in output
    assert f"size: {os.path.getsize('model.onnx')} bytes to " in output
    assert "the quantized weights 224 bytes to 28 bytes" in output


def test_training_that_does_harm_leaves_the_calibrated_model(quantize):
    quantize("--steps=0")
    calibrated, output = Path("small.onnx").read_bytes(), quantize("--steps=3 --lr=5")
    assert reported(output)["trained"] > reported(output)["calibrated"]
    assert "did not improve on that, so the file has the calibrated model" in output
    assert Path("small.onnx").read_bytes() == calibrated
    os.remove("small.onnx")
    assert "training diverged, so the file has the calibrated" in quantize("--steps=3 --lr=1e6")
    assert Path("small.onnx").read_bytes() == calibrated


def test_a_seed_gives_the_same_bytes_whether_or_not_targets_are_kept(quantize, monkeypatch):
    def written(flags=""):
        assert "calibrated model" not in quantize(f"--weight-bits=4 --steps=40 {flags}")
        return Path("small.onnx").read_bytes()

    first = written()
    monkeypatch.setattr(samples, "_MOST_KEPT_BYTES", 0)
    assert written() == first != written("--seed=1")


def test_held_out_rows_are_never_trained_on(quantize, monkeypatch):
    seen, of = {}, samples.Targets.of

    def noting(self, rows, arrays):
        np.testing.assert_array_equal(arrays["x"], X[rows])
        seen.setdefault(id(self), set()).update(rows.tolist())
        return of(self, rows, arrays)

    monkeypatch.setattr(samples.Targets, "of", noting)
    assert "on 25 held-out rows" in quantize("--steps=11")
    held_out, trained = seen.values()
    assert (len(held_out), len(trained), len(held_out | trained)) == (25, 175, 200)


def test_the_layer_that_loses_most_comes_first_and_can_be_skipped(quantize, tmp_path):
    text = """(float[n, 4] x) => (float[n, 4] y) {
        [first] a = MatMul(x, u) ["the [*] second"] b = MatMul(a, v) [last] y = MatMul(b, w)
    }"""
    # The first layer stretches one feature, so the range of the second's input loses the others.
    stretch = np.float32([200, 1, 1, 1])
    weights = {"u": normal(0, 4, 4) * stretch, "v": normal(1, 4, 4) / stretch[:, None]}
    saved(tmp_path, parsed(text, **weights, w=normal(2, 4, 4)))
    output, before = quantize("--steps=0"), error(*outputs({"x": FRESH}))
    share, flag = re.search(r"(\d+)%  (--skip .*)", output).groups()
    assert int(share) > 90 and shlex.split(flag) == ["--skip", "the [*] second"]
    assert "quantizing 2 layers" in quantize(f"--steps=0 {flag}")
    assert error(*outputs({"x": FRESH})) < before / 10


def test_it_says_when_the_activations_lose_most(quantize, tmp_path):
    assert "activations make" not in quantize("--steps=0 --weight-bits=4")
    # These weights lie on their grids.
    text = "(float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }"
    saved(tmp_path, parsed(text, w=np.diag(np.float32([1, 2, 3, 4]))))
    assert "activations make about 100% of it" in quantize("--steps=0")
    assert "activations make" not in quantize("--steps=0 --activation-bits=16")


def test_the_error_leaves_out_padded_tokens(quantize, tmp_path):
    saved(tmp_path, bigrams())
    data = {"input_ids": IDS, "attention_mask": np.int64(IDS > 2)}
    np.savez("train.npz", **data)
    output = quantize("--weight-bits=4 --steps=0 --validate=train.npz")
    real = error(*(x[IDS > 2] for x in outputs(data)))
    assert reported(output)["calibrated"] == pytest.approx(real, rel=0.01)


def test_every_output_counts_unless_one_is_chosen(quantize, tmp_path):
    text = """(float[n, 4] x)
        => (float[n, 4] y, float[n, 4] z, float[n, 4] present, float[n, 4] u) {
        y = MatMul(x, v) z = MatMul(x, w) present = Sign(y) u = Neg(x)
    }"""
    v, w = normal(0, 4, 4), 1000 * normal(1, 4, 4)
    saved(tmp_path, parsed(text, v=v, w=w))
    for flags, shares in ("", [0.5, 0.5]), ("--output=z", [0, 1]):
        output = quantize(f"--weight-bits=4 --steps=0 --validate=val.npz --batch-size=50 {flags}")
        y, z, *_ = onnx.reference.ReferenceEvaluator("small.onnx").run(None, {"x": FRESH})
        expected = np.dot(shares, [error(y, FRESH @ v), error(z, FRESH @ w)])
        assert reported(output)["calibrated"] == pytest.approx(expected, rel=0.01)


def test_with_a_loss_it_trains_on_labels(quantize):
    labels = (X @ normal(6, 4, 3)).argmax(1)
    np.savez("train.npz", x=X, labels=labels)
    assert "not using 'labels' in train.npz: they need --loss" in quantize("--steps=0")
    output = quantize("--loss=cross-entropy --validate=train.npz --weight-bits=4 --lr=0.1")
    losses = [
        np.mean(np.log(np.exp(x).sum(1)) - x[np.arange(len(X)), labels]) for x in outputs({"x": X})
    ]
    came = reported(output, "loss")
    assert [came["trained"], came["float"]] == pytest.approx(losses, abs=1e-3)
    assert losses[0] < 0.7 * losses[1]


def test_a_fixed_batch_size_is_kept(quantize, tmp_path):
    saved(tmp_path, fixed_batch(3))
    output = quantize("--weight-bits=4 --steps=0 --validate=val.npz")
    expected = error(*outputs({"x": FRESH}))
    assert reported(output)["calibrated"] == pytest.approx(expected, rel=0.01)
    assert "fixes it at 3; leave the flag out, or" in quantize("--batch-size=4")


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("y = Relu(x)", "", "model.onnx has nothing to quantize"),
        ("y = MatMul(x, w)", "--skip=w", "the patterns to skip match every layer"),
        ("y = MatMul(x, w)", "--skip=v", "the pattern 'v' to skip matches no weight"),
        ("y = MatMul(x, w)", "--lr=nan", "--lr is nan"),
        ("y = MatMul(x, w)", "--weight-bits=3", "'3' is not one of '8', '4'"),
        ("y = MatMul(x, w)", "--class-axis=1", "--class-axis needs --loss"),
        ("y = MatMul(x, w)", "--loss=mse", "train.npz lacks 'labels'"),
        ("y = MatMul(x, w)", "--out=model.onnx", "--out would replace the model"),
        ("y = MatMul(x, nan)", "", "the weight 'nan' has a NaN"),
        ("a = MatMul(x, w) y = Greater(a, x)", "", "has no floats"),
        ("a = Neg(x) y = MatMul(a, w)", "--output=a", "no floats that come from a layer"),
        ("a = MatMul(x, w) b = Greater(a, x) y = Cast<to = 1>(b)", "", "no gradient leads from"),
        ("a = MatMul(x, w) b = Sub(a, a) y = Log(b)", "", "'y' is all padding, NaN or infinite"),
        ("a, b, c = DynamicQuantizeLinear(x) y = Cast<to = 1>(a)", "", "quantized already"),
    ],
)
def test_what_cannot_work_is_refused(quantize, tmp_path, text, flags, words):
    w = normal(0, 4, 4)
    weights = {"nan": np.where(w > 1, np.nan, w)} if "nan" in text else {"w": w}
    saved(tmp_path, parsed(f"(float[n, 4] x) => (float[n, 4] y) {{ {text} }}", **weights))
    output = quantize(flags)
    assert output.startswith("Error: ") and words in output
    assert not os.path.exists("small.onnx")


def test_its_own_file_and_too_few_samples_are_refused(quantize):
    quantize("--steps=0")
    np.savez("train.npz", x=X[:7])
    assert "train.npz has 7 rows, too few to find ranges on; give at least 8" in quantize()
    np.savez("train.npz", x=X[:8])
    assert "on 2 held-out rows" in quantize("--steps=2")
    os.replace("small.onnx", "model.onnx")
    assert "quantized already" in quantize()


def test_ctrl_c_saves_a_quantized_model_beside_out(quantize, server, owner):
    flags = "--steps=1000000", "--weight-bits=4", f"--address={server.address}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*GRADWIRE, "quantize", *FILES, *flags], env=environment(), **pipes) as p:
        try:
            wait_until(lambda: any("/adam/" in name for name in owner.variables("train-")))
            p.send_signal(signal.SIGINT)
            last = p.stdout.read().splitlines()[-1]
            assert p.wait() == 130
        finally:
            p.kill()
    found = re.fullmatch(r"Error: stopped by Ctrl-C; the weights after .* are saved in (.*)", last)
    assert error(*outputs({"x": FRESH}, found[1])) < 0.05 and not os.path.exists("small.onnx")
    assert os.path.getsize(found[1]) and "DequantizeLinear" in str(onnx.load(found[1]))
    assert (owner.info().variables, owner.info().functions) == (0, 0)
