"""Optimizers, whole steps and weight files, beside PyTorch's."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from gradwire import nn, ops, optim
from harness import models
from tests.reference import normal

STEPS = 50


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-5)])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("Adagrad", {}),
        ("Adagrad", {"initial_accumulator_value": 0.3, "eps": 0.01}),
        ("Adam", {}),
        ("Adam", {"betas": (0.7, 0.9), "eps": 0.01, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"weight_decay": 0.3}),
    ],
)
def test_dense_steps(owner, name, settings, dtype, tolerance):
    random, first = np.random.default_rng(0), normal([6, 5]).astype(dtype)
    ours, theirs = owner.variable("w", first), torch.tensor(first, requires_grad=True)
    optimizer = getattr(torch.optim, name)([theirs], 0.05, **settings)

    @owner.function
    def step(x):
        return getattr(optim, name)(0.05, **settings).minimize(ops.tanh(x @ ours))

    for _ in range(STEPS):
        step(x := random.standard_normal((3, 6), dtype))
        optimizer.zero_grad()
        torch.tanh(torch.from_numpy(x) @ theirs).sum().backward()
        optimizer.step()
        np.testing.assert_allclose(ours.numpy(), theirs.detach(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_sparse_steps_with_repeated_ids(owner, name):
    random, first = np.random.default_rng(0), normal([40, 3]).astype("f8")
    ours = owner.variable("table", first)
    theirs = torch.nn.EmbeddingBag.from_pretrained(
        torch.tensor(first), freeze=False, mode="sum", sparse=True
    )
    optimizer = getattr(torch.optim, name)(theirs.parameters(), 0.1)

    @owner.function
    def step(ids, bags, weights):
        pooled = nn.embedding_bag(ours, ids, bags, num_segments=5, weights=weights, combiner="sum")
        return getattr(optim, name)(0.1).minimize(ops.tanh(pooled))

    for _ in range(STEPS):
        bags = np.sort(random.integers(0, 5, random.integers(1, 20)))
        ids, weights = random.zipf(1.3, bags.size) % 40, random.random(bags.size)
        step(ids, bags, weights)
        optimizer.zero_grad()
        batch = map(torch.from_numpy, (ids, np.searchsorted(bags, range(5)), weights))
        torch.tanh(theirs(*batch)).sum().backward()
        optimizer.step()
        np.testing.assert_allclose(ours.numpy(), theirs.weight.detach(), rtol=0, atol=1e-11)


def test_the_mlp_gives_pytorchs_losses(owner):
    random = np.random.default_rng(0)
    arrays = models.layers(models.WIDTHS, random)
    batches = [models.mlp_batch(random, size) for size in (256, 200, 301)] * 3
    ours, theirs = models.mlp_step(owner, arrays), models.mlp_step_in_pytorch(arrays)
    losses = [theirs(*batch) for batch in batches]
    np.testing.assert_allclose([ours(*batch) for batch in batches], losses, rtol=1e-3)
    assert losses[-3] < losses[0] / 2


def test_the_recommender_gives_pytorchs_losses(owner):
    """With a hundredth of its rows. `make bench` compares the losses at full size."""
    random, rows = np.random.default_rng(0), models.ROWS // 100
    head, table = models.layers(models.HEAD_WIDTHS, random), owner.run(models.first_table(rows))
    batches = [models.recommender_batch(random, rows, size) for size in (2048, 2000, 2101)] * 3
    ours = models.recommender_step(owner, table, head)
    theirs = models.recommender_step_in_pytorch(table, head)
    losses = [theirs(*models.with_offsets(batch)) for batch in batches]
    np.testing.assert_allclose([ours(*batch) for batch in batches], losses, rtol=1e-3)
    assert losses[-3] < losses[0]


def test_a_state_dict_goes_there_and_back(owner, tmp_path):
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Linear(3, 4).bfloat16(), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2).half()
    )
    state = net.state_dict() | {"mask": torch.rand(2, 3) > 0.5, "none": torch.zeros(0, 2)}
    save_file(state, tmp_path / "theirs", {"format": "pt"})
    owner.load(tmp_path / "theirs")
    assert owner.variable("0.weight").numpy().tolist() == state["0.weight"].tolist()
    owner.save(tmp_path / "ours")
    torch.testing.assert_close(load_file(tmp_path / "ours"), dict(state), rtol=0, atol=0)
