"""Each example beside the same model trained with no server, from the same seed."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from examples import quantization_aware_training, text_classifier
from tests.servers import environment, wait_until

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


def test_the_text_classifier_follows_pytorch(owner):
    names, random = text_classifier.Names(), np.random.default_rng(0)
    model = text_classifier.Classifier(owner, names.rarity.size)
    table, matrix, bias = parameters = [
        torch.tensor(x.numpy(), requires_grad=True) for x in (model.table, model.matrix, model.bias)
    ]
    optimizer, empty_bags = torch.optim.Adagrad(parameters, text_classifier.RATE), 0
    for _ in range(100):
        batch = names.batch(random.choice(names.train, 64))
        words, bags, weights, labels = map(torch.from_numpy, batch.values())
        shares = functional.one_hot(bags, 64).T * weights
        means = shares @ table[words] / shares.sum(1, keepdim=True).clamp(1e-9)
        loss = functional.cross_entropy(means @ matrix + bias, labels)
        assert model.train(batch)[1] == pytest.approx(loss.item(), abs=1e-3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        empty_bags += 64 - len(bags.unique())
    assert empty_bags


def test_two_workers_train_the_text_classifier_across_a_restart(tmp_path):
    flags = "--steps=300", f"--state-dir={tmp_path}/state", f"--plot={tmp_path}/loss.png"
    command = [sys.executable, text_classifier.__file__, *flags]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert re.search(r"from step 15[01]\b", run.stderr)
    assert float(re.findall(r"accuracy ([\d.]+)%", run.stdout)[0]) > 90
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_the_quantization_script_plots_its_loss(server, tmp_path, monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["", f"--address={server.address}", "--steps=5", f"--plot={tmp_path}/loss.png"]
    )
    quantization_aware_training.main()
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
