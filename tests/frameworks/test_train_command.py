"""`gradwire train` beside `transformers` and PyTorch, and its picture."""

import matplotlib.image
import numpy as np
import pytest
import torch
import transformers

import gradwire.onnx
from gradwire._onnx.tuning.batches import shuffled_rows
from gradwire._onnx.tuning.schedules import DECAYS, Schedule
from gradwire_server.cli.group import gradwire as commands
from tests.onnx_files import mlp, mlp_weights, normal, saved


def scheduler(decay, optimizer, warm_up, steps):
    kind = "constant_with_warmup" if decay == "constant" else decay
    return transformers.get_scheduler(kind, optimizer, warm_up, steps)


@pytest.mark.parametrize("decay", DECAYS)
def test_the_rates_are_those_of_transformers(decay):
    for steps, warm_up in np.random.default_rng(0).integers([1, 0], [30, 12], (20, 2)).tolist():
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
        theirs, ours = (
            scheduler(decay, optimizer, warm_up, steps),
            Schedule(0.5, steps, decay, warm_up),
        )
        for step in range(steps):
            assert ours.rate(step) == pytest.approx(theirs.get_last_lr()[0])
            optimizer.step()
            theirs.step()


def test_a_run_ends_where_pytorch_does_and_is_drawn(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, labels = normal(0, 50, 4), np.arange(50) % 3
    np.savez("a.npz", x=x, labels=labels)
    flags = "--data=a.npz --validate=a.npz --out=tuned.onnx --plot=curves.png --epochs=2 --lr=0.05"
    flags += " --batch-size=8 --accumulate=2 --clip=0.5 --schedule=cosine --warm-up=2"
    arguments = [str(saved(tmp_path, mlp())), *flags.split(), f"--address={server.address}"]
    commands.main(["train", *arguments], standalone_mode=False)

    w = {name: torch.tensor(array, requires_grad=True) for name, array in mlp_weights().items()}
    optimizer = torch.optim.AdamW(w.values(), 0.05)
    schedule = scheduler("cosine", optimizer, 2, 8)
    for epoch in range(2):
        for number, rows in enumerate(shuffled_rows(50, 8, 0, epoch), 1):
            logits = torch.tanh(torch.tensor(x[rows]) @ w["w1"] + w["b1"]) @ w["w2"].T + w["b2"]
            (torch.nn.functional.cross_entropy(logits, torch.tensor(labels[rows])) / 2).backward()
            if number in (2, 4, 6, 7):
                torch.nn.utils.clip_grad_norm_(w.values(), 0.5)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
    for name, array in gradwire.onnx.load("tuned.onnx").weights.items():
        np.testing.assert_allclose(array, w[name].detach(), 1e-4, 1e-5, err_msg=name)

    pixels = matplotlib.image.imread("curves.png")[..., :3]
    left, right = np.split(pixels, 2, axis=1)
    for panel, colour in (left, "C0"), (left, "C1"), (right, "C1"):
        assert (abs(panel - matplotlib.colors.to_rgb(colour)).max(2) < 0.02).sum() > 300
