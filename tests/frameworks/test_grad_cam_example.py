"""examples/grad_cam.py. It downloads ResNet-50, 100 MB."""

import importlib
import sys
import warnings

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

from harness.servers import ROOT


@pytest.mark.slow
def test_the_maps_are_pytorchs(server, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    example = importlib.import_module("grad_cam")
    Image.fromarray(load_sample_image("china.jpg")).save("china.png")
    drawn, draw = [], example.draw
    monkeypatch.setattr(example, "draw", lambda *given: (drawn.append(given), draw(*given)))

    def main(*words):
        monkeypatch.setattr(sys, "argv", ["", "china.png", f"--address={server.address}", *words])
        with warnings.catch_warnings(action="ignore"):
            example.main()
        return drawn.pop()

    pixels, maps, path = main()
    assert Image.open(path).size == (792, 234)
    maps |= main("--classes", "canoe")[1]
    with pytest.raises(SystemExit):
        main("--classes", "canoo")
    assert "the nearest are ['canoe'" in capsys.readouterr().err

    module = transformers.AutoModelForImageClassification.from_pretrained(example.REPOSITORY).eval()
    image = torch.from_numpy((pixels - example.MEAN) / example.DEVIATION).permute(2, 0, 1)[None]
    result = module(image, output_hidden_states=True)
    logits, features = result.logits[0], result.hidden_states[-1]
    classes = [*logits.topk(3).indices.tolist(), module.config.label2id["canoe"]]
    for number, (title, heat) in zip(classes, maps.items(), strict=True):
        (slopes,) = torch.autograd.grad(logits[number], features, retain_graph=True)
        expected = (slopes.mean((2, 3), keepdim=True) * features).sum((0, 1)).relu().detach()
        assert title.startswith(module.config.id2label[number].partition(",")[0])
        assert expected.max() > 0
        np.testing.assert_allclose(heat, expected, atol=1e-3 * float(expected.max()))
