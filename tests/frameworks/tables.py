"""One small model twice: with its table on the server, and wholly in PyTorch."""

import copy

import numpy as np
import torch
from torch.testing import assert_close

from gradwire import optim
from gradwire.torch import EmbeddingBag

ROWS, WIDTH, RATE = 12, 4, 0.1


def twins(client, optimizer=None, name="table", dtype="float64", **options):
    first = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(dtype)
    client.variable(name, first)
    optimizer = optimizer or optim.SGD(RATE)
    remote = EmbeddingBag(client, name, ROWS, WIDTH, optimizer=optimizer, **options)
    local = torch.nn.EmbeddingBag(ROWS, WIDTH, _weight=torch.tensor(first), **options)
    torch.manual_seed(0)
    head = torch.nn.Linear(WIDTH, 2, dtype=getattr(torch, dtype))
    return [torch.nn.Sequential(bag, copy.deepcopy(head)) for bag in (remote, local)]


def batches(count, seed=1):
    return list(torch.tensor(np.random.default_rng(seed).integers(ROWS - 2, size=(count, 5, 3))))


def loss_of(model, inputs):
    return (model(inputs) - 1).square().mean()


def assert_alike(remote, local):
    assert_close(torch.from_numpy(remote[0].weight.numpy()), local[0].weight.data)
    assert_close(remote[1].state_dict(), local[1].state_dict())
