"""The text classifier, beside the same model trained in PyTorch."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from examples import text_classifier
from harness.servers import environment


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


@pytest.mark.slow
def test_two_workers_train_the_text_classifier_across_a_restart(tmp_path):
    flags = "--steps=300", f"--state-dir={tmp_path}/state", f"--plot={tmp_path}/loss.png"
    command = [sys.executable, text_classifier.__file__, *flags]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert re.search(r"from step 15[01]\b", run.stderr)
    assert float(re.findall(r"accuracy ([\d.]+)%", run.stdout)[0]) > 90
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
