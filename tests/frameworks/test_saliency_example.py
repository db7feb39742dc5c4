"""examples/saliency.py. It downloads ResNet-50, 100 MB."""

import sys
import warnings

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

from examples import saliency
from gradwire import ops


@pytest.mark.slow
def test_the_map_is_pytorchs(server, cpu, tmp_path, monkeypatch, capsys):
    Image.fromarray(load_sample_image("flower.jpg")).save(tmp_path / "flower.png")
    drawn, draw = [], saliency.draw
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(saliency, "COPIES", 2)
    monkeypatch.setattr(saliency, "draw", lambda *given: (drawn.extend(given), draw(*given)))
    monkeypatch.setattr(sys, "argv", ["saliency.py", "flower.png", f"--address={server.address}"])
    with warnings.catch_warnings(action="ignore"):
        saliency.main()
    pixels, heat, name, path = drawn
    assert Image.open(path).size == (800, 430) and name in capsys.readouterr().out

    module = transformers.AutoModelForImageClassification.from_pretrained(saliency.REPOSITORY)
    image = torch.from_numpy((pixels - saliency.MEAN) / saliency.DEVIATION).permute(2, 0, 1)[None]
    best = int(module.eval()(image).logits.argmax())
    noise = cpu.run(ops.stateless_random_normal([2, *image.shape[1:]], seed=[0, 0]))
    copies = (image + saliency.NOISE * torch.from_numpy(noise)).requires_grad_()
    module(copies).logits[:, best].sum().backward()
    expected = copies.grad.abs().mean((0, 1)).numpy()
    assert name == module.config.id2label[best]
    # Rounding tips a few of its millions of ReLUs the other way.
    assert np.linalg.norm(heat - expected) < 0.01 * np.linalg.norm(expected)
