"""examples/fine_tune_minilm.py, which needs Debian's wordnet-base and downloads its model."""

import importlib.util
import re
import subprocess
import sys

import numpy as np

import gradwire.onnx
from harness import encoder
from harness.servers import ROOT


def test_it_learns_with_no_framework(tmp_path):
    assert not any(map(importlib.util.find_spec, ("torch", "tensorflow", "jax", "onnxruntime")))
    command = [sys.executable, ROOT / "examples" / "fine_tune_minilm.py", tmp_path]
    output = subprocess.check_output(command, text=True)
    labels = np.load(tmp_path / "validation.npz")["labels"]
    accuracy = float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) / 100
    assert accuracy > 4 * np.bincount(labels).max() / len(labels)
    before, after = encoder.load().weights, gradwire.onnx.load(tmp_path / "tuned.onnx").weights
    assert after["head.weight"].shape == (26, 384)
    # The adapters are merged into the six matrices of each of six layers, and nothing else changes.
    assert sum((before[name] != after[name]).any() for name in before) == 36
