"""Several steps of a published `train` end where the same loop in PyTorch does."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from gradwire._onnx.publishing import Publisher
from gradwire._onnx.recipe import Recipe

OPTIMIZERS = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam", "adamw": "AdamW"}


def next_token(logits, ids):
    return functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


def text():
    """Every batch has each token, since a row that no batch reads takes no step here."""
    model = nn.Sequential(nn.Embedding(7, 4), nn.Tanh(), nn.Linear(4, 7, bias=False))
    ids = [torch.stack([torch.randperm(7) for _ in range(3)]) for _ in range(7)]
    return model, list(zip(ids, ids, strict=True)), next_token


def segments():
    layers = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Tanh()
    labels = torch.randint(4, (7, 3, 4, 5)).where(torch.rand(7, 3, 4, 5) < 0.8, -100)
    batches = list(zip(torch.randn(7, 3, 2, 4, 5), labels, strict=True))
    return nn.Sequential(*layers, nn.Conv2d(4, 4, 1)), batches, functional.cross_entropy


def dense(loss, *tail):
    def case():
        model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2), *tail)
        return model, list(zip(torch.randn(7, 6, 3), torch.rand(7, 6, 2), strict=True)), loss

    return case


CASES = {
    "cross-entropy": segments,
    "next-token": text,
    "binary-cross-entropy": dense(functional.binary_cross_entropy, nn.Sigmoid()),
    "mse": dense(functional.mse_loss),
    "l1": dense(functional.l1_loss),
}


def published(client, model, example, path, recipe):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mode = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
        state = {k: x.clone() for k, x in model.state_dict().items()}
        torch.onnx.export(model, (example,), path, dynamo=False, **mode, **axes)
    loaded = recipe.load(path)
    # Tracing in training mode has moved the statistics.
    state |= {k: torch.tensor(x) for k, x in loaded.weights.items() if k in state}
    model.load_state_dict(state)
    publisher = Publisher(client, loaded, "m", recipe)
    publisher.with_variables(replace=False, only=["train", "evaluate"])
    return publisher


@pytest.mark.parametrize(
    ("loss", "optimizer", "settings"),
    [
        ("cross-entropy", "adamw", {"clip": 0.1}),
        ("cross-entropy", "sgd", {"accumulate": 2, "weight_decay": 0.1}),
        ("next-token", "adam", {"accumulate": 3, "clip": 0.05, "weight_decay": 0.01}),
        ("next-token", "adagrad", {"clip": 0.05, "weight_decay": 0.1}),
        ("binary-cross-entropy", "adagrad", {"accumulate": 2, "clip": 0.05, "weight_decay": 0.1}),
        ("mse", "adamw", {"accumulate": 3, "clip": 0.5, "weight_decay": 0.3}),
        ("l1", "sgd", {"accumulate": 2, "clip": 0.3, "weight_decay": 0.1}),
    ],
)
def test_steps_as_in_pytorch(trainer, tmp_path, loss, optimizer, settings):
    torch.manual_seed(0)
    model, batches, formula = CASES[loss]()
    recipe = Recipe(loss=loss, optimizer=optimizer, **settings)
    publisher = published(trainer, model, batches[0][0], tmp_path / "m.onnx", recipe)
    decay = {k: x for k, x in settings.items() if k == "weight_decay"}
    stepper = getattr(torch.optim, OPTIMIZERS[optimizer])(model.parameters(), **decay)
    variances = {x: x.running_var.clone() for x in model if isinstance(x, nn.BatchNorm2d)}

    def inputs(x, labels):
        return {"x": x.numpy()} | ({} if loss == "next-token" else {"labels": labels.numpy()})

    for number, (x, labels) in enumerate(batches, 1):
        stepper.param_groups[0]["lr"] = lr = 0.1 / number
        flush = {"flush": True} if number == len(batches) and recipe.accumulate > 1 else {}
        came = trainer.call("m/train", **inputs(x, labels), lr=lr, **flush)["loss"]
        expected = formula(model(x), labels)
        assert came == pytest.approx(expected.item(), 1e-4)
        (expected / recipe.accumulate).backward()
        if number % recipe.accumulate == 0 or flush:
            nn.utils.clip_grad_norm_(model.parameters(), recipe.clip or np.inf)
            stepper.step()
            stepper.zero_grad()

    for norm, first in variances.items():
        # ONNX moves towards the batch's own variance, and PyTorch towards the unbiased one.
        left, count = first * 0.9 ** len(batches), batches[0][1].numel()
        norm.running_var = left + (norm.running_var - left) * (count - 1) / count
    state = model.state_dict()
    compared = {k: x for k, x in publisher.variables().items() if k in state}
    assert len(compared) == sum(x.is_floating_point() for x in state.values())
    for name, variable in compared.items():
        np.testing.assert_allclose(variable.numpy(), state[name], 1e-4, 1e-5, err_msg=name)
    x, labels = batches[0]
    came = trainer.call("m/evaluate", **inputs(x, labels))["loss"]
    assert came == pytest.approx(formula(model.eval()(x), labels).item(), 1e-4)


def test_an_accumulated_table_steps_only_in_the_rows_that_were_read(trainer, tmp_path):
    torch.manual_seed(0)
    model, ids = nn.Sequential(nn.Embedding(40, 3)), torch.randint(40, (6, 5))
    recipe = Recipe(loss="mse", optimizer="sgd", lr=0.5, weight_decay=0.1, clip=0.2, accumulate=3)
    publisher = published(trainer, model, ids[0], tmp_path / "m.onnx", recipe)
    table = model[0].weight
    for group in ids.split(3):
        for x in group:
            trainer.call("m/train", x=x.numpy(), labels=np.ones((5, 3), np.float32))
            (functional.mse_loss(model(x), torch.ones(5, 3)) / 3).backward()
        nn.utils.clip_grad_norm_([table], 0.2)
        rows = group.unique()
        table.data[rows] -= 0.5 * (table.grad[rows] + 0.1 * table.data[rows])
        table.grad = None
    np.testing.assert_allclose(publisher.variables()["0.weight"].numpy(), table.data, 1e-4, 1e-6)
