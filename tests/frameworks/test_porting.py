"""Each mapping from PyTorch, Caffe and ONNX in docs/porting.md, and where it is not exact."""

import numpy as np
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

import gradwire.torch
from gradwire import nn, ops


def outputs_and_gradients(x, *functions):
    for function in functions:
        y = function(leaf := x.clone().requires_grad_())
        upstream = torch.randn(y.shape, dtype=y.dtype, generator=torch.Generator().manual_seed(1))
        yield y.detach(), torch.autograd.grad(y, leaf, upstream)[0]


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def remote_lrn(cpu, size, alpha, beta, k):
    attrs = {"depth_radius": size // 2, "alpha": alpha / size, "beta": beta, "bias": k}
    return gradwire.torch.remote(cpu, lambda x: ops.lrn(x, **attrs, data_format="NCHW"))


@pytest.mark.parametrize("size", [1, 3, 4, 5])
def test_pytorch_lrn_maps_for_odd_sizes_only(cpu, size):
    numbers = size, 0.8, 0.75, 2.0
    ours, theirs = outputs_and_gradients(
        random(2, 7, 3, 3),
        remote_lrn(cpu, *numbers),
        lambda x: functional.local_response_norm(x, *numbers),
    )
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(ours, theirs, strict=True)) == (
        size % 2 == 1
    )


@pytest.mark.parametrize("size", [3, 4, 5])
def test_onnx_lrn_maps_for_odd_sizes_only(cpu, size):
    # As many images as channels: some versions of ONNX's reference mix the two axes up.
    x = random(7, 7, 3, 3)
    node = helper.make_node("LRN", ["x"], ["y"], size=size, alpha=0.8, beta=0.75, bias=2.0)
    (theirs,) = ReferenceEvaluator(node).run(None, {"x": x.numpy()})
    assert np.allclose(remote_lrn(cpu, size, 0.8, 0.75, 2.0)(x), theirs, atol=1e-5) == (
        size % 2 == 1
    )


def test_caffe_lrn_by_its_formula(cpu):
    x, local_size, alpha, beta, k = random(2, 7, 3, 3), 5, 0.8, 0.75, 2.0
    sums = torch.stack([x[:, max(0, c - 2) : c + 3].square().sum(1) for c in range(7)], 1)
    expected = x / (k + alpha / local_size * sums) ** beta
    torch.testing.assert_close(remote_lrn(cpu, local_size, alpha, beta, k)(x), expected)


@pytest.mark.parametrize(
    ("lowest", "highest", "attrs"),
    [
        (-128, 127, {}),
        (-127, 127, {"narrow_range": True}),
        (0, 15, {"signed_input": False, "num_bits": 4}),
    ],
)
@pytest.mark.parametrize("axis", [-1, 0])
def test_fake_quantize_maps_but_for_half_a_step_of_its_mask(cpu, lowest, highest, attrs, axis):
    x = random(3, 5000)
    scale = torch.tensor([1 / 64, 1 / 128, 1 / 16]) if axis == 0 else torch.tensor(1 / 64)

    def theirs(x):
        if axis < 0:
            return torch.fake_quantize_per_tensor_affine(x, float(scale), 0, lowest, highest)
        return torch.fake_quantize_per_channel_affine(
            x, scale, torch.zeros(3).int(), 0, lowest, highest
        )

    layer = gradwire.torch.remote(
        cpu, lambda *xs: ops.quantize_and_dequantize_v4(*xs, range_given=True, axis=axis, **attrs)
    )
    (y, dx), (their_y, their_dx) = outputs_and_gradients(
        x, lambda x: layer(x, lowest * scale, highest * scale), theirs
    )
    assert torch.equal(y, their_y)
    steps = x / scale.reshape(-1, 1)
    beyond = torch.maximum(steps - highest, lowest - steps)
    assert torch.equal(dx != their_dx, (beyond > 0) & (beyond < 0.5))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bag_maps_exactly(cpu, mode):
    words, offsets = torch.tensor([3, 1, 3, 0, 2]), torch.tensor([0, 2, 2, 5])
    ids = torch.repeat_interleave(torch.diff(offsets, append=torch.tensor([len(words)])))
    layer = gradwire.torch.remote(
        cpu, lambda *xs: getattr(ops, f"sparse_segment_{mode}")(*xs, num_segments=len(offsets))
    )
    ours, theirs = outputs_and_gradients(
        random(5, 4),
        lambda t: layer(t, words, ids),
        lambda t: functional.embedding_bag(words, t, offsets, mode=mode),
    )
    torch.testing.assert_close(ours, theirs)


def test_per_sample_weights_map_exactly(cpu):
    words, offsets, ids = torch.tensor([3, 1, 3]), torch.tensor([0, 2]), torch.tensor([0, 0, 1])
    table = random(5, 4)
    layer = gradwire.torch.remote(
        cpu, lambda *xs: nn.embedding_bag(*xs[:3], weights=xs[3], combiner="sum")
    )
    ours, theirs = outputs_and_gradients(
        random(3),
        lambda w: layer(table, words, ids, w),
        lambda w: functional.embedding_bag(words, table, offsets, mode="sum", per_sample_weights=w),
    )
    torch.testing.assert_close(ours, theirs)
