"""The "mlp" workload: 784, 1024, 1024 and 10 units, with ReLU and softmax cross-entropy."""

from itertools import pairwise

import numpy as np

from gradwire import ops

WIDTHS, BATCH = (784, 1024, 1024, 10), 256


def mlp_arrays():
    """Each layer's matrix and bias, then a batch of images and their labels."""
    random = np.random.default_rng(0)
    shapes = [
        shape for rows, columns in pairwise(WIDTHS) for shape in ((rows, columns), (columns,))
    ]
    weights = [random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
    images = random.standard_normal((BATCH, WIDTHS[0]), np.float32)
    return weights, images, random.integers(0, WIDTHS[-1], BATCH)


def mlp_loss(weights, x, labels):
    for layer in range(0, len(weights), 2):
        x = (ops.relu(x) if layer else x) @ weights[layer] + weights[layer + 1]
    return ops.mean(ops.sparse_softmax_cross_entropy_with_logits(x, labels).loss, 0)


def mlp_in_pytorch(arrays):
    """A function from a batch to the loss and every gradient."""
    import torch

    weights = [torch.tensor(array, requires_grad=True) for array in arrays]

    def gradients(images, labels):
        x = torch.from_numpy(images)
        for layer in range(0, len(weights), 2):
            x = torch.addmm(weights[layer + 1], x.relu() if layer else x, weights[layer])
        loss = torch.nn.functional.cross_entropy(x, torch.from_numpy(labels))
        return loss.detach(), torch.autograd.grad(loss, weights)

    return gradients
