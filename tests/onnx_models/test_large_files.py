"""Models whose weights stay in their files. Lowered limits make small ones count as large."""

import os
import pickle
from functools import partial

import numpy as np
import onnx
import psutil
import pytest
from safetensors.numpy import load_file

import gradwire.onnx
from gradwire import InvalidArgumentError
from gradwire._onnx import files
from gradwire._onnx.tuning.backups import Copy
from gradwire._onnx.tuning.finishing import Ending
from gradwire._shared import mapped
from tests.onnx_files import mlp, mlp_by_formula, mlp_weights, normal, parsed, saved


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(files, "LARGEST_READ", 0)
    monkeypatch.setattr(files, "SMALLEST_MAPPED", 40)


@pytest.mark.parametrize("options", [{}, {"save_as_external_data": True, "size_threshold": 0}])
def test_it_runs_and_is_saved_over_itself(cpu, tmp_path, monkeypatch, options):
    model, x = gradwire.onnx.load(path := saved(tmp_path, mlp(), **options)), normal(1, 2, 4)
    assert [k for k, weight in model.weights.items() if mapped.file_of(weight)] == ["w1", "w2"]
    with monkeypatch.context() as patch:
        patch.setattr(files, "LARGEST_READ", 1 << 30)
        assert gradwire.onnx.load(path)._digest() == model._digest()
    gradwire.onnx.save(model, {"w2": mlp_weights(1)["w2"]}, path)
    for came, weights in [
        (model, mlp_weights()),
        (pickle.loads(pickle.dumps(model)), mlp_weights()),
        (gradwire.onnx.load(path), mlp_weights() | {"w2": mlp_weights(1)["w2"]}),
    ]:
        expected = mlp_by_formula(weights, x)["logits"]
        np.testing.assert_allclose(cpu.run(came({"x": x}))["logits"], expected, 1e-4, 1e-5)
    onnx.checker.check_model(path, full_check=True)


def test_a_weight_of_several_chunks_is_sent_whole(owner, tmp_path):
    text, w = "(float[n, 1024] x) => (float[n, 1025] y) { y = MatMul(x, w) }", normal(0, 1024, 1025)
    model = gradwire.onnx.load(saved(tmp_path, parsed(text, w=w)))
    np.testing.assert_equal(owner.run(owner.variable("w", model.weights["w"])), w)


def test_loading_holds_only_a_few_of_the_files_pages(tmp_path, monkeypatch):
    layers = 512
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    text = f"(float[n, 128] x0) => (float[n, 128] x{layers}) {{ {nodes} }}"
    path = saved(tmp_path, parsed(text, **{f"w{i}": normal(i, 128, 128) for i in range(layers)}))
    # This brings in the libraries' own pages.
    gradwire.onnx.load(path)
    process, release, held = psutil.Process(), mapped.MappedFile.release, []

    def count_and_release(file):
        held.append(process.memory_info().shared)
        release(file)

    monkeypatch.setattr(mapped.MappedFile, "release", count_and_release)
    monkeypatch.setattr(mapped.MappedFile, "__del__", count_and_release, raising=False)
    before = process.memory_info().shared
    gradwire.onnx.load(path)
    assert max(held) - before < path.stat().st_size / 2


def test_a_file_that_is_written_to_is_an_error(tmp_path):
    model = gradwire.onnx.load(path := saved(tmp_path, mlp()))
    os.truncate(path, 0)
    for use in lambda: model({"x": normal(0, 1, 4)}), lambda: gradwire.onnx.save(model, {}, path):
        with pytest.raises(InvalidArgumentError, match="has been written to since it was loaded"):
            use()


def test_a_run_whose_file_is_written_to_keeps_its_weights(tmp_path):
    model = gradwire.onnx.load(path := saved(tmp_path, mlp()))
    path.write_bytes(b"another export")
    ending = Ending(Copy(3, trained := {"w2": mlp_weights(1)["w2"]}), 3, 3)
    with pytest.raises(gradwire.GradwireError, match=r"written to .* saved in .*rescued"):
        ending.write(partial(gradwire.onnx.save, model), tmp_path / "tuned.onnx")
    np.testing.assert_equal(load_file(tmp_path / "tuned.rescued.safetensors"), trained)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole, path = mlp().SerializeToString(), tmp_path / "cut.onnx"
    for length in range(0, len(whole) - 1, 3):
        path.write_bytes(whole[:length])
        with pytest.raises(InvalidArgumentError, match="not a whole ONNX model"):
            gradwire.onnx.load(path)
