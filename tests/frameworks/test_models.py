"""Whole models from one `client.run`, against PyTorch."""

import numpy as np
import torch
from torch.nn import functional

import gradwire
import gradwire.torch
from gradwire import nn, ops
from gradwire._shared.structure import leaves
from harness import convnet, models
from tests.reference import assert_close, normal


def test_the_mlp_gives_its_loss_and_every_gradient(cpu):
    arrays, images, labels = models.mlp_arrays()
    weights = list(map(gradwire.constant, arrays))
    loss = models.mlp_loss(weights, images, labels)
    came = cpu.run([loss, gradwire.grad(loss, weights)])
    right = models.mlp_in_pytorch(arrays)(images, labels)
    for ours, theirs in zip(leaves(came), leaves(right), strict=True):
        assert_close(ours, theirs.numpy())


def test_the_convnet_follows_pytorchs_losses(owner):
    """Later on, weights that round the other way part even two forms of it in PyTorch by more."""
    random = np.random.default_rng(0)
    arrays, batches = convnet.arrays(random), [convnet.batch(random) for _ in range(5)]
    steps = convnet.step(owner, arrays), convnet.step_in_pytorch(arrays)
    ours, theirs = ([step(*batch) for batch in batches] for step in steps)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_a_gradient_penalty_through_lrn(cpu):
    array, scales = normal((2, 3, 3, 8), "float64"), normal((8,), "float64", 1)
    x, w = gradwire.constant(array), gradwire.constant(scales)
    score = ops.tanh(ops.lrn(x * w, depth_radius=2, bias=2.0, alpha=0.25, beta=0.75))
    came = cpu.run(gradwire.grad(gradwire.grad(score, x) ** 2, w))

    x, w = (torch.tensor(a, requires_grad=True) for a in (array, scales))
    score = functional.local_response_norm((x * w).movedim(3, 1), 5, 1.25, 0.75, 2.0).tanh()
    (slopes,) = torch.autograd.grad(score.sum(), x, create_graph=True)
    assert_close(came, torch.autograd.grad(slopes.square().sum(), w)[0].numpy())


def attention(x, projection, scale):
    batch, length, width = ops.shape(x)
    mixed = ops.reshape(nn.layer_norm(x, scale, 0) @ projection, [batch, length, 3, 2, -1])
    query, key, value = ops.transpose(mixed, [2, 0, 3, 1, 4])
    shares = ops.softmax(ops.batch_mat_mul_v2(query, key, adj_y=True) / np.sqrt(4))
    return x + nn.gelu(
        ops.reshape(ops.transpose(shares @ value, [0, 2, 1, 3]), [batch, length, width])
    )


def attention_in_pytorch(x, projection, scale):
    mixed = (functional.layer_norm(x, (8,), scale) @ projection).reshape(3, 5, 3, 2, 4)
    heads = functional.scaled_dot_product_attention(*mixed.permute(2, 0, 3, 1, 4))
    return x + functional.gelu(heads.transpose(1, 2).reshape(x.shape))


def test_an_attention_layer_through_the_adapter(cpu):
    shapes, found = [(3, 5, 8), (8, 24), (8,)], []
    for layer in (gradwire.torch.remote(cpu, attention), attention_in_pytorch):
        inputs = [
            torch.tensor(normal(s, "float64", i), requires_grad=True) for i, s in enumerate(shapes)
        ]
        output = layer(*inputs)
        found.append([output.detach(), *torch.autograd.grad(output.sin().sum(), inputs)])
    for ours, theirs in zip(*found, strict=True):
        torch.testing.assert_close(ours, theirs)
