"""Loops and per-example gradients over loopback TCP, beside a peer in this process."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gradwire
from benchmarks import steps
from benchmarks.runs import Tables
from benchmarks.timing import race, require_agreement, timed
from gradwire import nn, ops
from harness import models
from harness.servers import Server

TURNS, STEP_SIZE = 10_000, 0.002
EXAMPLES, CLIP = 32, 1.0
TIMES, SEQUENCES, FEATURES, HIDDEN, CLASSES, LSTM_RATE = 64, 32, 128, 256, 10, 1e-3

# By workload: the milliseconds of gradwire and of the peer.
Rows = dict[str, dict[str, float]]


def measure(only: tuple[str, ...]) -> Tables:
    rows: Rows = {}
    workloads = {"runge-kutta": _runge_kutta, "per-example": _per_example, "lstm": _lstm}
    for name in (name for name in workloads if not only or name in only):
        with Server() as server, server.client(timeout=600) as client:
            rows |= workloads[name](client)
    ratios = {name: x | {"peer / gradwire": x["peer"] / x["gradwire"]} for name, x in rows.items()}
    return {"Loops and derivatives, in milliseconds": ratios} if rows else {}


def _raced(label: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int) -> Rows:
    return {label: race({"gradwire": timed(ours), "peer": timed(theirs)}, 9, calls)}


def _misfit(arrays: Any, scan: Any, rates: Any, start: Any, observed: Any) -> Any:
    """Of Lotka and Volterra's predators and prey. `arrays` is NumPy, or JAX's version of it."""
    birth, loss, gain, death = rates

    def slope(y: Any) -> Any:
        prey, predators = y
        return arrays.stack([prey * (birth - loss * predators), predators * (gain * prey - death)])

    def step(y: Any, _: None) -> tuple[Any, Any]:
        k1 = slope(y)
        k2 = slope(y + STEP_SIZE / 2 * k1)
        k3 = slope(y + STEP_SIZE / 2 * k2)
        k4 = slope(y + STEP_SIZE * k3)
        y = y + STEP_SIZE / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return ((scan(step, start, None, length=TURNS)[1] - observed) ** 2).mean()


def _misfit_tuned_for_jax(rates: Any, start: Any, observed: Any) -> Any:
    """The fastest form that we know: a state of scalars, and a step that is computed again."""
    import jax

    birth, loss, gain, death = rates

    def slope(y: Any, k: Any, share: float) -> Any:
        prey, predators = y if k is None else (y[at] + share * STEP_SIZE * k[at] for at in (0, 1))
        return prey * (birth - loss * predators), predators * (gain * prey - death)

    def step(y: Any, _: None) -> tuple[Any, Any]:
        k1 = slope(y, None, 0)
        k2 = slope(y, k1, 0.5)
        k3 = slope(y, k2, 0.5)
        k4 = slope(y, k3, 1)
        y = [y[at] + STEP_SIZE / 6 * (k1[at] + 2 * k2[at] + 2 * k3[at] + k4[at]) for at in (0, 1)]
        return y, y

    _, ys = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), [*start], None, length=TURNS)
    return ((jax.numpy.stack(ys, 1) - observed) ** 2).mean()


def _runge_kutta(client: gradwire.Client) -> Rows:
    import jax

    observed = 1 + np.random.default_rng(0).random((TURNS, 2))
    given = np.array([1.1, 0.4, 0.1, 0.4]), np.array([10.0, 5.0])

    @client.function
    def ours(rates: Any, start: Any) -> Any:
        loss = _misfit(np, gradwire.scan, rates, start, observed)
        return loss, gradwire.grad(loss, (rates, start))

    def beside(label: str, loss_of: Any) -> Rows:
        compiled = jax.jit(jax.value_and_grad(partial(loss_of, observed=observed), (0, 1)))
        require_agreement(label, ours(*given), compiled(*given))
        return _raced(
            label, lambda: ours(*given), lambda: jax.block_until_ready(compiled(*given)), 20
        )

    with jax.enable_x64():
        same = beside("runge-kutta, JAX", partial(_misfit, jax.numpy, jax.lax.scan))
        return same | beside("runge-kutta, JAX tuned", _misfit_tuned_for_jax)


def _per_example(client: gradwire.Client) -> Rows:
    """All 32 gradients take 239 MB, so where they go decides the time."""
    import torch

    random = np.random.default_rng(0)
    arrays, batch = models.layers(models.WIDTHS, random), models.mlp_batch(random, EXAMPLES)
    weights = [client.variable(f"mlp/{number}", x) for number, x in enumerate(arrays)]
    tensors = list(map(torch.from_numpy, arrays))

    def for_one(image: Any, label: Any) -> Any:
        logits = models.through(weights, image[None], ops.relu)
        return gradwire.grad(nn.cross_entropy(logits, label[None]), weights)

    def peers_loss(weights: Any, image: Any, label: Any) -> Any:
        logits = models.through_pytorch(weights, image[None])
        return torch.nn.functional.cross_entropy(logits, label[None])

    mapped = gradwire.vmap(for_one)
    peers_mapped = torch.func.vmap(torch.func.grad(peers_loss), (None, 0, 0))

    def theirs() -> Any:
        return peers_mapped(tensors, *map(torch.from_numpy, batch))

    def clipped(library: Any, gradients: Any) -> Any:
        """The sum that private training takes, of gradients whose norms are at most CLIP."""
        norms = [library.linalg.norm(x.reshape(EXAMPLES, -1), axis=1) for x in gradients]
        factors = CLIP / (sum(x * x for x in norms) ** 0.5).clip(CLIP, None)
        return [factors @ x.reshape(EXAMPLES, -1) for x in gradients]

    fetched = client.function(mapped)
    kept = client.function(lambda *batch: gradwire.keep(mapped(*batch)))
    summed = client.function(lambda *batch: clipped(np, mapped(*batch)))
    require_agreement("per-example", fetched(*batch), theirs())
    require_agreement("per-example, kept", client.run(kept(*batch)), theirs())
    require_agreement("per-example, clipped", summed(*batch), clipped(torch, theirs()))
    return (
        _raced("per-example, kept, torch.func", lambda: kept(*batch), theirs, 3)
        | _raced("per-example, fetched, torch.func", lambda: fetched(*batch), theirs, 3)
        | _raced(
            "per-example, clipped and summed, torch.func",
            lambda: summed(*batch),
            lambda: clipped(torch, theirs()),
            3,
        )
    )


def _lstm(client: gradwire.Client) -> Rows:
    """PyTorch's own export of the module that it trains itself."""
    import torch

    from gradwire._onnx.publishing import Publisher
    from gradwire._onnx.recipe import Recipe

    class Classifier(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = torch.nn.LSTM(FEATURES, HIDDEN, 2, batch_first=True)
            self.head = torch.nn.Linear(HIDDEN, CLASSES)

        def forward(self, x: Any) -> Any:
            return self.head(self.layers(x)[0][:, -1])

    def batch() -> tuple[np.ndarray, np.ndarray]:
        x = random.standard_normal((SEQUENCES, TIMES, FEATURES), np.float32)
        return x, random.integers(0, CLASSES, SEQUENCES)

    torch.manual_seed(0)
    module, random = Classifier(), np.random.default_rng(0)
    first, *others = (batch() for _ in range(steps.STEPS))
    recipe = Recipe(optimizer="adam", lr=LSTM_RATE, loss="cross-entropy")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, example = Path(folder, "lstm.onnx"), (torch.from_numpy(first[0]),)
        free = {"x": {0: "batch", 1: "time"}}
        torch.onnx.export(module, example, path, input_names=["x"], dynamic_axes=free, dynamo=False)
        publisher = Publisher(client, recipe.load(path), "lstm", recipe)
        publisher.with_variables(replace=True, only=["train"])
    adam = torch.optim.Adam(module.parameters(), LSTM_RATE, fused=True)

    def theirs(*batch: np.ndarray) -> float:
        x, labels = map(torch.from_numpy, batch)
        loss: Any = torch.nn.functional.cross_entropy(module(x), labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return float(loss.item())

    entrants: dict[str, steps.Entrant] = {
        "gradwire": (
            lambda x, labels: client.call("lstm/train", x=x, labels=labels)["loss"],
            tuple,
        ),
        "peer": (theirs, tuple),
    }
    # On a batch that it has trained on, the loss shows whether the updates agree.
    row = steps.compete("lstm", entrants, [first] * steps.QUICK.compared + others)
    return {"lstm, PyTorch": {name: row[name] for name in entrants}}
