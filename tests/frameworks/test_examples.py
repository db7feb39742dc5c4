"""Each example beside the same model trained with no server, from the same seed."""

import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from examples import bag_of_words, quantization_aware_training
from tests.servers import wait_until

STEPS = 1000


def train_both(server, remote, local):
    """Gives the two loss curves. A training is made only when its turn comes, since it seeds."""
    curves, accuracies = [], []
    for make in (remote, local):
        training, curve = make(), []
        for step, loss in enumerate(training.steps(STEPS), 1):
            curve.append(loss)
            if make is remote and step in (10, STEPS):
                wait_until(lambda: server.info().resident_tensors == 0)
        curves.append(np.array(curve))
        accuracies.append(training.accuracy())
    assert accuracies[0] > 0.9
    assert abs(accuracies[0] - accuracies[1]) <= 0.01
    return curves


def straight_through(x, high, steps):
    clamped = torch.clamp(x, -high, high)
    return clamped + (torch.round(clamped * (steps / high)) * (high / steps) - clamped).detach()


def local_activations(x):
    normalized = functional.local_response_norm(x.permute(0, 3, 1, 2), 5, 0.25, 0.75, 1.0)
    return straight_through(normalized.permute(0, 2, 3, 1), 2.0, 127)


def local_weights(w):
    high = w.detach().abs().amax((1, 2, 3), keepdim=True)
    return w + (straight_through(w, high, 31) - w).detach()


def test_quantization_aware_training(server, cpu):
    torch.set_num_threads(1)
    example = quantization_aware_training
    remote, local = train_both(
        server,
        lambda: example.Training(*example.remote_layers(cpu)),
        lambda: example.Training(local_activations, local_weights),
    )
    # A value that rounds the other way changes all later steps a little, so curves drift apart.
    np.testing.assert_allclose(remote[:10], local[:10], atol=1e-3)
    np.testing.assert_allclose(
        remote.reshape(-1, 50).mean(1), local.reshape(-1, 50).mean(1), atol=0.01
    )


class LocalEmbedding:
    def forward(self, table, bags):
        self.bags = [bag or [bag_of_words.EMPTY] for bag in bags]
        return np.stack([table[bag].mean(0) for bag in self.bags])

    def backward(self, upstream):
        lengths = np.array([len(bag) for bag in self.bags])
        touched, places = np.unique(np.concatenate(self.bags), return_inverse=True)
        rows = np.zeros((len(touched), upstream.shape[1]), np.float32)
        np.add.at(rows, places, np.repeat(upstream / lengths[:, None], lengths, 0))
        return rows, touched


def test_bag_of_words(server, cpu):
    remote, local = train_both(
        server,
        lambda: bag_of_words.Training(bag_of_words.RemoteEmbedding(cpu)),
        lambda: bag_of_words.Training(LocalEmbedding()),
    )
    assert [] in bag_of_words.Training(None).bags
    np.testing.assert_allclose(remote, local, atol=1e-4)


@pytest.mark.parametrize("example", [bag_of_words, quantization_aware_training])
def test_the_script_plots_its_loss(server, example, tmp_path, monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["", f"--address={server.address}", "--steps=5", f"--plot={tmp_path}/loss.png"]
    )
    example.main()
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
