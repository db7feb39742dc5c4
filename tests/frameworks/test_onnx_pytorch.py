"""Models that PyTorch has exported give PyTorch's gradients."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import gradwire.onnx
from gradwire import ops, optim
from harness import encoder
from tests.onnx_files import normal


class Only(nn.Module):
    """The older exporter would trace the layer's other parameters as tensors."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


def mlp():
    layers = nn.Linear(6, 9), nn.GELU(), nn.Dropout(), nn.Linear(9, 7), nn.SiLU(), nn.Linear(7, 3)
    return nn.Sequential(*layers), [(2, 6), (1, 6), (5, 6)]


def convnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        nn.BatchNorm2d(8),
        nn.LocalResponseNorm(5, alpha=0.5),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Conv2d(8, 16, 3, groups=8, padding=1, padding_mode="reflect"),
        nn.Hardswish(),
        nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        nn.Conv2d(16, 6, 2, stride=2, dilation=2, groups=2),
        nn.ReLU6(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 4),
    ), [(2, 3, 12, 12), (1, 3, 12, 12), (5, 3, 12, 12)]


def transformer():
    layer = nn.TransformerEncoderLayer(16, 4, 24, activation="gelu", batch_first=True)
    return Only(layer), [(2, 5, 16), (1, 5, 16), (3, 5, 16)]


def by_values(weights, parameters):
    """Exporters rename and transpose weights. Gives each one's gradient in PyTorch, as stored."""
    found = {}
    for name, array in weights.items():
        for parameter in parameters:
            for form in (lambda x: x, np.transpose):
                if np.array_equal(form(parameter.detach().numpy()), array):
                    found[name] = form(parameter.grad.numpy())
    assert found.keys() == weights.keys()
    assert sum(x.size for x in weights.values()) == sum(x.numel() for x in parameters)
    return found


def assert_same(came, expected):
    """A gradient that is zero but for rounding is judged by the size of the others."""
    largest = max(np.abs(x).max() for x in expected.values())
    assert came.keys() == expected.keys()
    for name, x in expected.items():
        allowed = 2e-4 * np.abs(x).max() + 1e-7 * largest
        np.testing.assert_allclose(came[name], x, 0, allowed, err_msg=name, strict=True)


def exported(module, shape, path, dynamo):
    sizes = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    names = {"input_names": ["x"], "output_names": ["y"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.randn(shape),), path, dynamo=dynamo, **names, **sizes)
    return gradwire.onnx.load(path)


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("make", [mlp, convnet, transformer])
def test_gradients_at_two_batch_sizes(client, tmp_path, make, dynamo):
    torch.manual_seed(0)
    module, (first, *others) = make()
    for x in [*module.eval().parameters(), *module.buffers()]:
        if x.ndim == 1:
            x.data += 0.3 * torch.rand_like(x)
    model = exported(module, first, tmp_path / "model.onnx", dynamo)
    weights = {name: client.put(model.weights[name]) for name in model.trainable}

    @client.function
    def gradients(x, upstream):
        y = model({"x": x}, weights)["y"]
        return {"y": y} | gradwire.grad(y, {"x": x, **weights}, upstream)

    for shape in others:
        module.zero_grad()
        y = module(x := torch.randn(shape, requires_grad=True))
        y.backward(upstream := torch.randn_like(y))
        expected = by_values({k: model.weights[k] for k in weights}, list(module.parameters()))
        expected |= {"x": x.grad.numpy(), "y": y.detach().numpy()}
        assert_same(gradients(x.detach().numpy(), upstream.numpy()), expected)


class Fresh(nn.Module):
    """A tied head, a padding row, equal norms, a bias of one element and two buffers."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 8, padding_idx=2), nn.Linear(8, 11, bias=False)
        self.head.weight = self.table.weight
        self.first, self.second = nn.LayerNorm(8), nn.LayerNorm(8)
        self.mix, self.gate = nn.Linear(8, 8), nn.Linear(8, 1)
        self.register_buffer("past", torch.ones(4, 4).tril())
        self.register_buffer("std", torch.rand(8) + 1)

    def forward(self, ids):
        h = self.past @ self.mix(self.first(self.table(ids))) / self.std
        return self.head(self.second(h * self.gate(h).sigmoid()))


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_a_step_is_pytorchs(owner, tmp_path, dynamo):
    torch.manual_seed(0)
    module, ids = Fresh().eval(), torch.tensor([[1, 2, 3, 1], [7, 0, 2, 9]])
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["ids"], "output_names": ["y"]}
        torch.onnx.export(module, (ids,), tmp_path / "model.onnx", dynamo=dynamo, **names)
    model = gradwire.onnx.load(tmp_path / "model.onnx")
    weights = {name: owner.variable(name, model.weights[name]) for name in model.trainable}
    sizes = sorted(model.weights[name].size for name in weights)
    assert sizes == sorted(x.numel() for x in module.parameters())

    y = model({"ids": ids.numpy()}, weights)["y"]
    owner.run(optim.SGD(0.05).minimize(ops.mean(ops.square(y), [0, 1, 2])))
    module(ids).square().mean().backward()
    torch.optim.SGD(module.parameters(), 0.05).step()
    gradwire.onnx.save(model, weights, tmp_path / "new.onnx")
    again = gradwire.onnx.load(tmp_path / "new.onnx")
    assert sorted(again.trainable) == sorted(model.trainable)
    for came in owner.run([y, again({"ids": ids.numpy()})["y"]]):
        np.testing.assert_allclose(came, module(ids).detach().numpy(), 1e-4, 1e-4)


def test_a_fresh_batch_norm_that_is_folded_away_keeps_its_bias(cpu, tmp_path):
    module = nn.Sequential(nn.Conv2d(2, 3, 1, bias=False), nn.BatchNorm2d(3)).eval()
    model = exported(Only(module), (2, 2, 4, 4), tmp_path / "model.onnx", True)
    assert model.trainable == ["layer.0.weight", "layer.1.bias"]
    x, bias = normal(0, 2, 2, 4, 4), gradwire.constant(model.weights["layer.1.bias"])
    module(torch.from_numpy(x)).square().sum().backward()
    y = model({"x": x}, {"layer.1.bias": bias})["y"]
    came = cpu.run(gradwire.grad(ops.square(y), bias))
    np.testing.assert_allclose(came, module[1].bias.grad.numpy(), 1e-4, 1e-5)


def test_fake_quantization_has_pytorchs_gradient(cpu, tmp_path):
    def quantized(x):
        x = torch.fake_quantize_per_tensor_affine(x, 2**-7, 3, 0, 255)
        scales, zeros = torch.tensor([2**-8, 2**-5]), torch.tensor([0, -9], dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -128, 127)

    model = exported(Only(quantized), (2, 2), tmp_path / "model.onnx", False)
    theirs = torch.randn(500, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    (expected := quantized(theirs)).sum().backward()
    y = model({"x": (x := gradwire.constant(theirs.detach().numpy()))})["y"]
    np.testing.assert_equal(
        cpu.run([y, gradwire.grad(y, x)]), [expected.detach().numpy(), theirs.grad.numpy()]
    )


def test_minilm(cpu):
    """It downloads the model in both forms, 180 MB."""
    model, module, random = encoder.load(), encoder.load_in_pytorch(), np.random.default_rng(0)
    assert model.trainable == list(model.weights)
    weights = {name: cpu.put(x) for name, x in model.weights.items()}

    @cpu.function
    def gradients(inputs, upstream):
        y = model(dict(zip(model.inputs, inputs, strict=True)), weights)[encoder.OUTPUT]
        return {"y": y} | gradwire.grad(y, weights, upstream)

    for sizes in (8, 64), (3, 11):
        inputs, upstream = encoder.batch(random, *sizes), normal(0, *sizes, 384)
        module.zero_grad()
        y = module(*map(torch.from_numpy, inputs)).last_hidden_state
        y.backward(torch.from_numpy(upstream))
        expected = by_values(model.weights, list(module.parameters()))
        with cpu.profile() as profile:
            assert_same(gradients(inputs, upstream), expected | {"y": y.detach().numpy()})
        by_op = str(profile).partition("\n\n")[0].splitlines()[1:]
        counts = {row.rsplit(None, 3)[0]: row.split()[-3] for row in by_op}
        assert counts["Attention"] == counts["AttentionGrad"] == "6", by_op
        # Its norms and GELUs are spelled out, and none of their parts runs alone.
        assert counts.keys().isdisjoint(["Erf", "Sqrt", "Pow", "Softmax"]), by_op
