"""Real architectures from both of PyTorch's exporters give PyTorch's outputs and gradients."""

from collections import Counter

import pytest

import gradwire.onnx
from harness.zoo.architectures import ZOO
from harness.zoo.exporting import cached_export, free_axes
from tests.frameworks.zoo.comparing import compare

QUICK = {"bert-script-free", "llama-script-free", "unet-script-free", "gnn-dynamo-free"}
QUICK |= {"lstm-script-free", "gru-script-free", "dlrm-script-free", "dlrm-dynamo-free"}


def cases():
    """An export with fixed lengths folds far more than one with free lengths and image sizes."""
    for name, architecture in ZOO.items():
        grows = any(free_axes(architecture.inputs(2, 0), architecture.inputs(2, 1)).values())
        for exporter in "script", "dynamo":
            for sizes in ["fixed", "free"][: 1 + grows]:
                label = f"{name}-{exporter}-{sizes}"
                marks = () if label in QUICK else pytest.mark.slow
                yield pytest.param(
                    name, exporter == "dynamo", sizes == "free", id=label, marks=marks
                )


@pytest.mark.parametrize(("name", "dynamo", "grows"), list(cases()))
def test_outputs_and_every_parameters_gradient(cpu, cache, name, dynamo, grows):
    module, inputs = ZOO[name].built(), ZOO[name].inputs
    example, calls = inputs(2, 0), [inputs(3, int(grows)), inputs(1, 0), inputs(2, 2 * grows)]
    axes = free_axes(example, calls[0])
    path = cached_export(cache.mkdir("zoo"), name, module, example, axes, dynamo)
    model = gradwire.onnx.load(path)
    folds = compare(cpu, model, module, example, calls, ZOO[name].cancelled)
    print(f"{len(model.trainable)} weights train; folded: {dict(Counter(folds.values()))}")
