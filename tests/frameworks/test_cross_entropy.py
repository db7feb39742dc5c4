"""`nn.cross_entropy` beside PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from gradwire import InvalidArgumentError, constant, grad, nn
from tests.reference import assert_close, normal


def assert_like_pytorch(client, logits, labels, **options):
    def both(logits, labels):
        loss = nn.cross_entropy(logits, labels, **options)
        return loss, grad(loss, logits)

    leaf = torch.tensor(logits.astype(float), requires_grad=True)
    targets = torch.tensor(labels.astype(float if labels.dtype.kind == "f" else int))
    loss = functional.cross_entropy(leaf, targets, **options)
    rights = loss.detach().numpy(), torch.autograd.grad(loss, leaf)[0].numpy()
    for came in client.run(both(constant(logits), labels)), client.function(both)(logits, labels):
        for result, right in zip(came, rights, strict=True):
            assert_close(result, right, logits.dtype.name)


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("shape", [(5,), (7, 5), (2, 5, 5), (2, 5, 3, 2)])
def test_classes_and_probabilities(cpu, shape, smoothing):
    rng, logits = np.random.default_rng(0), normal(shape, "float64")
    labels = np.asarray(rng.integers(0, 5, shape[:1] + shape[2:] if shape[1:] else ()))
    assert_like_pytorch(cpu, logits, rng.random(shape), label_smoothing=smoothing)
    assert_like_pytorch(cpu, logits, labels.astype(np.uint8), label_smoothing=smoothing)
    if labels.ndim:
        assert_like_pytorch(cpu, logits, labels, ignore_index=3, label_smoothing=smoothing)
        labels.flat[::2] = -100
        assert_like_pytorch(cpu, logits.astype("f2"), labels, label_smoothing=smoothing)


def test_with_every_label_ignored_it_is_nan(cpu):
    assert_like_pytorch(cpu, normal((2, 3)), np.array([-100, -100]))


def test_lists_pass_through_a_function(cpu):
    for labels in [1], [[0.0, 1.0]]:
        assert cpu.function(nn.cross_entropy)(np.zeros((1, 2)), labels) == np.log(2)


@pytest.mark.parametrize(
    ("labels", "options", "words"),
    [
        (
            [[0, 0, 0]] * 2,
            {},
            r"classes on axis 1 of logits, has shape \[2, 3\], expected \[2, 4\]",
        ),
        ([0, 0], {}, "expected rank 2"),
        ([[0, 0, 0, 3]] * 2, {}, "is 3, outside"),
        ([[0, 0, 0, -1]] * 2, {}, "is -1, outside"),
        (np.zeros((2, 4), np.float32), {}, "as probabilities, has shape"),
        (np.zeros((2, 4), bool), {}, "is 'bool', expected"),
        ([[0] * 4] * 2, {"label_smoothing": 2}, "label_smoothing is 2"),
        ([[0] * 4] * 2, {"ignore_index": 0.5}, "ignore_index is 0.5"),
    ],
)
def test_refusals(cpu, labels, options, words):
    def loss(logits, labels):
        return nn.cross_entropy(logits, labels, **options)

    for run in lambda *given: cpu.run(loss(*given)), cpu.function(loss):
        with pytest.raises(InvalidArgumentError, match=words):
            run(normal((2, 3, 4)), labels)
