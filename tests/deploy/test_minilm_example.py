"""examples/fine_tune_minilm.py, which needs Debian's wordnet-base and downloads its model."""

import importlib.util
import re
import subprocess
import sys

import numpy as np

import gradwire.onnx
from tests import encoder
from tests.servers import ROOT


def test_it_learns_with_no_framework(tmp_path):
    assert not any(map(importlib.util.find_spec, ("torch", "tensorflow", "jax", "onnxruntime")))
    command = [sys.executable, ROOT / "examples" / "fine_tune_minilm.py", "--steps=60"]
    output = subprocess.check_output([*command, f"--out={tmp_path}/tuned.onnx"], text=True)
    accuracy, commonest = map(float, re.findall(r"([\d.]+)%", output))
    assert accuracy > 4 * commonest
    before, after = encoder.load().weights, gradwire.onnx.load(tmp_path / "tuned.onnx").weights
    table = "embeddings.word_embeddings.weight"
    assert 0.05 < np.mean((before[table] != after[table]).any(1)) < 0.5
    assert all((before[name] != after[name]).any() for name in before)
