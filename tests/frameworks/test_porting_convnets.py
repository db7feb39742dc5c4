"""The functions in docs/porting.md, as they stand there, beside PyTorch's."""

import ast
import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

import gradwire.torch
from gradwire import nn, ops, optim
from harness.servers import ROOT
from tests import docs
from tests.reference import assert_close, normal


@pytest.fixture(scope="module")
def guide():
    tree = ast.parse("\n".join(docs.blocks(ROOT / "docs" / "porting.md", "python")))
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    exec(compile(tree, "porting.md", "exec"), names := {"ops": ops})
    return SimpleNamespace(**names)


def assert_same(cpu, ours, theirs, *arrays):
    """In values, and in every input's gradient."""
    found = []
    for function in (gradwire.torch.remote(cpu, ours), theirs):
        inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
        y = function(*inputs)
        found.append([y.detach(), *torch.autograd.grad(y, inputs, torch.tensor(normal(y.shape)))])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_filters_padding_and_groups(cpu, guide):
    x = normal((2, 6, 8, 7))
    for groups, stride, padding, dilation in itertools.product((1, 2, 6), (1, 2), (0, 2), (1, 2)):
        settings = {"stride": stride, "padding": padding, "dilation": dilation}
        ours, theirs = (
            partial(guide.conv2d, **settings),
            partial(torch.conv2d, **settings, groups=groups),
        )
        assert_same(cpu, ours, theirs, x, normal((12, 6 // groups, 3, 2)))


def test_same_is_pytorchs_same_but_not_its_padding_of_one(cpu):
    def same(x, w, stride=1):
        filter = ops.transpose(w, [2, 3, 1, 0])
        return ops.conv2d(x, filter, [1, 1, stride, stride], "SAME", data_format="NCHW")

    x, w = normal((1, 2, 8, 8)), normal((3, 2, 3, 3))
    assert_same(cpu, same, partial(torch.conv2d, padding="same"), x, w)
    padded = torch.conv2d(torch.tensor(x), torch.tensor(w), stride=2, padding=1)
    assert np.abs(cpu.run(same(x, w, 2)) - padded.numpy()).max() > 1


def test_a_transposed_convolution(cpu, guide):
    def ours(x, w):
        filter = ops.transpose(w, [2, 3, 1, 0])
        return ops.conv2d_backprop_input([2, 6, 8, 10], filter, x, **guide.sliding(2, 1, 1))

    theirs = partial(torch.conv_transpose2d, stride=2, padding=1, output_padding=1, groups=2)
    assert_same(cpu, ours, theirs, normal((2, 4, 4, 5)), normal((4, 3, 3, 3)))


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pools(cpu, guide, ceil_mode):
    for size, stride, padding, side in itertools.product((2, 3, 5), (1, 2, 4), (0, 1), (6, 8)):
        x, numbers = normal((2, 2, side, side + 1)), (size, stride, padding)
        assert_same(
            cpu,
            lambda x, numbers=numbers: guide.max_pool2d(x, *numbers, ceil_mode),
            lambda x, numbers=numbers: functional.max_pool2d(x, *numbers, ceil_mode=ceil_mode),
            x,
        )
        for given in ((*numbers, ceil_mode, counts) for counts in (False, True)):
            ours, theirs = (
                lambda x, f=f, given=given: f(x, *given)
                for f in (guide.avg_pool2d, functional.avg_pool2d)
            )
            assert_same(cpu, ours, theirs, x)


def test_learnable_fake_quantization(cpu, guide):
    ends, x = {"quant_min": 0, "quant_max": 15}, normal((3, 200))
    theirs = partial(torch._fake_quantize_learnable_per_tensor_affine, **ends)
    assert_same(
        cpu, partial(guide.learnable_fake_quantize, **ends), theirs, x, *np.float32([[0.13], [6.2]])
    )
    assert_same(
        cpu,
        lambda x, *both: guide.learnable_fake_quantize(x, *(v[:, None] for v in both), **ends),
        partial(torch._fake_quantize_learnable_per_channel_affine, axis=0, **ends),
        x,
        *np.float32([[0.13, 0.3, 0.05], [6.2, 0, 9]]),
    )


def test_a_zero_point_maps_to_a_range(cpu):
    x = normal(1000)
    ours = ops.fake_quant_with_min_max_args(x, min=-5 * 0.11, max=10 * 0.11, num_bits=4)
    theirs = torch.fake_quantize_per_tensor_affine(torch.tensor(x), 0.11, 5, 0, 15)
    assert_close(cpu.run(ours), theirs.numpy())


def test_batch_norm_trains_as_pytorchs(owner):
    theirs = torch.nn.BatchNorm2d(3, eps=0.01, momentum=0.3)
    tensors = theirs.weight, theirs.bias, theirs.running_mean, theirs.running_var
    variables = [owner.variable(f"norm/{i}", x.detach().numpy()) for i, x in enumerate(tensors)]
    sgd = torch.optim.SGD(theirs.parameters(), 0.01)

    @owner.function
    def step(x, target, training):
        settings = {"momentum": 0.3, "epsilon": 0.01, "data_format": "NCHW"}
        y, update = nn.batch_norm(x, *variables, training=training, **settings)
        return y, update, optim.SGD(0.01).minimize(y * target)

    for seed, training in enumerate([True, True, False, True, False]):
        x, target = 2 + 3 * normal((2 + seed, 3, 4, 5), seed=seed), normal((3, 4, 5), seed=9)
        y = theirs.train(training)(torch.tensor(x))
        assert_close(step(x, target, training)[0], y.detach().numpy())
        sgd.zero_grad()
        (y * torch.tensor(target)).sum().backward()
        sgd.step()
        for variable, tensor in zip(variables, tensors, strict=True):
            assert_close(variable.numpy(), tensor.detach().numpy())
