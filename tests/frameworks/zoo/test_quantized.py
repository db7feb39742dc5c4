"""Every export quantizes, and its file gives in ONNX Runtime what gradwire has simulated."""

import pytest
import torch

import gradwire.onnx
from harness.zoo.architectures import ZOO
from harness.zoo.exporting import cached_path, export, free_axes
from tests.frameworks.quantized import WIDTHS, assert_file_is_simulated, float_layers

QUICK = {"llama-script-8-8", "unet-script-8-8", "lstm-script-4-8", "gnn-dynamo-8-16"}
QUICK |= {"dlrm-dynamo-4-none"}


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
    module, inputs = ZOO[name].built(), ZOO[name].inputs
    example = inputs(2, 0)
    axes = free_axes(example, inputs(3, 1))
    if not (path := cached_path(cache.mkdir("zoo"), name, module, axes, dynamo)).exists():
        export(path, module, example, axes, dynamo)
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
