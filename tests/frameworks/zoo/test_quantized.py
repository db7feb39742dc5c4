"""Every export quantizes, and its file gives in ONNX Runtime what gradwire has simulated."""

import re

import numpy as np
import onnx
import pytest
import torch

import gradwire.onnx
from harness.zoo.architectures import ZOO
from harness.zoo.exporting import cached_export, free_axes
from tests.frameworks.quantized import (
    WIDTHS,
    assert_file_is_simulated,
    float_layers,
    in_onnx_runtime,
)
from tests.servers import run_gradwire

QUICK = {"gpt2-script-8-8", "unet-script-8-8", "lstm-script-4-8", "gnn-dynamo-8-16"}
QUICK |= {"dlrm-dynamo-4-none"}


def exported(cache, name, dynamo):
    module, inputs = ZOO[name].built(), ZOO[name].inputs
    example = inputs(2, 0)
    axes = free_axes(example, inputs(3, 1))
    return cached_export(cache.mkdir("zoo"), name, module, example, axes, dynamo)


def cases():
    for name in ZOO:
        for exporter in "script", "dynamo":
            for widths, bits in WIDTHS.items():
                label = f"{name}-{exporter}-{widths}"
                marks = () if label in QUICK else pytest.mark.slow
                yield pytest.param(name, exporter == "dynamo", *bits, id=label, marks=marks)


@pytest.mark.parametrize(("name", "dynamo", "weight_bits", "activation_bits"), list(cases()))
def test_the_file_is_what_was_simulated(
    cpu, cache, tmp_path, name, dynamo, weight_bits, activation_bits
):
    path, inputs = exported(cache, name, dynamo), ZOO[name].inputs
    model = gradwire.onnx.load(path)
    torch.manual_seed(0)
    samples, unseen = (
        {key: x.numpy() for key, x in inputs(8, 0).items() if key in model.inputs} for _ in "ab"
    )
    quantized = gradwire.onnx.quantize(
        model, [samples], client=cpu, weight_bits=weight_bits, activation_bits=activation_bits
    )
    graph = assert_file_is_simulated(cpu, tmp_path, model, quantized, unseen)
    if weight_bits == activation_bits == 8:
        assert not float_layers(graph)
    again = gradwire.onnx.load(tmp_path / "quantized.onnx")
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])
@pytest.mark.parametrize("name", ZOO)
def test_the_command_reports_the_error_that_its_file_has(server, cache, tmp_path, name, dynamo):
    (tmp_path / "model.onnx").write_bytes(exported(cache, name, dynamo).read_bytes())
    torch.manual_seed(0)
    for file, rows in ("train.npz", 64), ("held.npz", 16):
        arrays = {key: x.numpy() for key, x in ZOO[name].inputs(rows, 0).items()}
        np.savez(tmp_path / file, **arrays)
    flags = f"--data=train.npz --validate=held.npz --out=small.onnx --address={server.address}"
    flags += f" --steps=20 --weight-bits={8 if dynamo else 4}"
    done = run_gradwire("quantize", "model.onnx", *flags.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    onnx.checker.check_model(tmp_path / "small.onnx", full_check=True)
    inputs = {x: arrays[x] for x in gradwire.onnx.load(tmp_path / "model.onnx").inputs}
    came, exact = (in_onnx_runtime(tmp_path / f"{x}.onnx", inputs)[0] for x in ("small", "model"))
    mask = inputs.get(
        "decoder_attention_mask" if "decoder_input_ids" in inputs else "attention_mask"
    )
    if mask is not None and came.ndim == 3:
        came, exact = came[mask > 0], exact[mask > 0]
    reported = min(map(float, re.findall(r"(?m)^  \w+ +error (\S+)", done.stdout)))
    assert reported == pytest.approx(np.sum((came - exact) ** 2) / np.sum(exact**2), rel=0.1)
