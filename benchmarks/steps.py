"""Whole training steps over loopback TCP, beside each peer in this process."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gradwire
from benchmarks import architectures, pinn, step_peers
from benchmarks.architectures import ARCHITECTURES
from benchmarks.runs import Tables
from benchmarks.step_peers import Step
from benchmarks.timing import Contender, race, require_same_losses, timed
from harness import convnet, encoder, models
from harness.servers import Server


class Turns(NamedTuple):
    """The steps whose losses are compared, and then the rounds of `race` and the calls in each."""

    compared: int
    rounds: int
    calls: int

    @property
    def steps(self) -> int:
        return self.compared + self.rounds * (1 + self.calls)


QUICK, _SLOW, _SLOWEST = Turns(5, 9, 8), Turns(3, 5, 2), Turns(2, 2, 1)
STEPS = QUICK.steps
_BY_HAND = ", LRN by hand"
_KEYS_A_FILL = 100_000
# Odd, so that no two ids get one key.
_SPREAD = 0xD6E8FEB86659FD93

Batch = tuple[Any, ...]
# Its step, and how it wants a batch. The conversion is not timed.
Entrant = tuple[Step, Callable[[Batch], Batch]]


def measure(only: tuple[str, ...]) -> Tables:
    workloads = {"mlp": _mlp, "recommender": _recommender, "embedding-bag": _embedding_bag}
    workloads |= {"raw-keys": _raw_keys, "new-keys": _new_keys}
    workloads |= {"convnet": _convnet, "encoder": _encoder, "pinn": _pinn}
    workloads |= {name: partial(_architecture, name) for name in ARCHITECTURES}
    times = {}
    for name in (name for name in workloads if not only or name in only):
        with Server() as server, server.client(timeout=600) as client:
            times[name] = workloads[name](client)
    tables = {
        "Training steps, in milliseconds": times,
        "Training steps, as ratios": {name: _ratios(row) for name, row in times.items()},
    }
    return tables if times else {}


def _lengths(usual: int) -> list[int]:
    """No two are alike, and they lie evenly around the usual one."""
    return np.random.default_rng(1).permutation(np.arange(STEPS) + usual - STEPS // 2).tolist()


def _mlp(client: gradwire.Client) -> dict[str, float]:
    random = np.random.default_rng(0)
    arrays = models.layers(models.WIDTHS, random)
    batches = [models.mlp_batch(random, size) for size in _lengths(models.BATCH)]
    numbers = itertools.count()

    def of_one_length(batch: Batch) -> Batch:
        # JAX would compile again for each length.
        return batch if next(numbers) < QUICK.compared else models.mlp_batch(random)

    entrants: dict[str, Entrant] = {
        "gradwire": (models.mlp_step(client, arrays), tuple),
        "PyTorch": (models.mlp_step_in_pytorch(arrays), tuple),
        "TensorFlow": (step_peers.mlp_in_tensorflow(arrays), tuple),
        "JAX": (step_peers.mlp_in_jax(arrays), of_one_length),
    }
    return compete("mlp", entrants, batches)


def recommender_batches(rows: int) -> list[Batch]:
    random = np.random.default_rng(2)
    return [models.recommender_batch(random, rows, size) for size in _lengths(models.EXAMPLES)]


def first_head() -> list[np.ndarray]:
    return models.layers(models.HEAD_WIDTHS, np.random.default_rng(0))


def _recommender(client: gradwire.Client) -> dict[str, float]:
    rows, head = client.run(models.first_table()), first_head()
    entrants = {"gradwire": (models.recommender_step(client, models.first_table(), head), tuple)}
    peers = _recommenders(rows, head)
    del rows
    return compete("recommender", {**entrants, **peers}, recommender_batches(models.ROWS))


def _recommenders(rows: np.ndarray, head: list[np.ndarray]) -> dict[str, Entrant]:
    return {
        "PyTorch": (models.recommender_step_in_pytorch(rows, head), models.with_offsets),
        "TensorFlow": (step_peers.recommender_in_tensorflow(rows, head), tuple),
        "FBGEMM": (step_peers.recommender_in_fbgemm(rows, head), models.with_offsets),
    }


def _raw_keys(client: gradwire.Client) -> dict[str, float]:
    """The recommender's 10 million rows in a keyed table, each under a key of 64 bits."""
    table = client.table("shop/table", models.ROW_WIDTH)
    fill(client, table, models.ROWS, gradwire.optim.Adagrad(models.TABLE_RATE))
    parts = np.split(np.arange(models.ROWS), 100)
    rows, head = np.concatenate([client.run(table[keys_of(x)]) for x in parts]), first_head()

    def ids_of(keys: np.ndarray) -> np.ndarray:
        return (keys.view(np.uint64) * np.uint64(pow(_SPREAD, -1, 2**64))).astype(np.int32)

    entrants = {"gradwire": (models.recommender_step(client, table, head), tuple)}
    peers = _with_ids(_recommenders(rows, head), lambda x: (ids_of(x[0]), *x[1:]))
    del rows
    batches = [(keys_of(ids), *rest) for ids, *rest in recommender_batches(models.ROWS)]
    return compete("raw-keys", {**entrants, **peers}, batches)


def _new_keys(client: gradwire.Client) -> dict[str, float]:
    """The same, with no bound on the ids, so it grows. The peers hash them into their rows."""
    random, table = np.random.default_rng(2), client.table("shop/table", models.ROW_WIDTH)
    batches = [models.raw_batch(random, size) for size in _lengths(models.EXAMPLES)]
    fill(client, table, models.ROWS, gradwire.optim.Adagrad(models.TABLE_RATE))
    rows, head = client.run(models.first_table()), first_head()
    for batch in batches[: QUICK.compared]:
        rows[models.with_hashed_ids(batch)[0]] = client.run(table[batch[0]])
    entrants = {"gradwire": (models.recommender_step(client, table, head), tuple)}
    peers = _with_ids(_recommenders(rows, head), models.with_hashed_ids)
    del rows
    return compete("new-keys", {**entrants, **peers}, batches)


def _with_ids(peers: dict[str, Entrant], first: Callable[[Batch], Batch]) -> dict[str, Entrant]:
    def entrant(step: Step, convert: Callable[[Batch], Batch]) -> Entrant:
        return step, lambda batch: convert(first(batch))

    return {name: entrant(*peer) for name, peer in peers.items()}


def keys_of(ids: np.ndarray) -> np.ndarray:
    return (ids.astype(np.uint64) * np.uint64(_SPREAD)).view(np.int64)


def fill(client: gradwire.Client, table: gradwire.Table, count: int, optimizer: Any) -> None:
    """Stores the keys of so many ids, in random order, with their first values."""
    step = client.function(lambda keys: optimizer.minimize(0 * table[keys]))
    for ids in np.array_split(np.random.default_rng(9).permutation(count), count // _KEYS_A_FILL):
        step(keys_of(ids))


def _embedding_bag(client: gradwire.Client) -> dict[str, float]:
    """The recommender again, with its head in PyTorch."""
    rows, head = client.run(client.variable("bags", models.first_table())), first_head()
    steps = {
        "gradwire": step_with_a_remote_table(client, "bags", models.ROWS),
        "PyTorch": models.recommender_step_in_pytorch(rows, head),
        "FBGEMM": step_peers.recommender_in_fbgemm(rows, head),
    }
    del rows
    entrants: dict[str, Entrant] = {name: (x, models.with_offsets) for name, x in steps.items()}
    row = compete("embedding-bag", entrants, recommender_batches(models.ROWS))
    # Besides the batch, the pooled rows come down and their gradients go up.
    pooled = 4 * models.EXAMPLES * models.HEAD_WIDTHS[0] / 1e6
    return row | {"MB a batch": row["MB a batch"] + 2 * pooled}


def step_with_a_remote_table(client: Any, name: str, rows: int | None) -> Step:
    import torch

    options = {"optimizer": gradwire.optim.Adagrad(models.TABLE_RATE), "include_last_offset": True}
    table = gradwire.torch.EmbeddingBag(client, name, rows, models.ROW_WIDTH, mode="sum", **options)
    step_of_the_head = models.recommender_step_in_pytorch(None, first_head(), fused_table=table)
    optimizer = torch.optim.SGD(table.parameters())

    def step(*batch: Any) -> Any:
        loss = step_of_the_head(*batch)
        optimizer.step()
        return loss

    return step


def _convnet(client: gradwire.Client) -> dict[str, float]:
    """Its batches have one length, since both peers prepare their convolutions for each."""
    random = np.random.default_rng(0)
    arrays = convnet.arrays(random)
    entrants: dict[str, Entrant] = {"gradwire": (convnet.step(client, arrays), tuple)}
    peers = {"PyTorch": convnet.step_in_pytorch, "TensorFlow": step_peers.convnet_in_tensorflow}
    for name, make in peers.items():
        entrants[name] = make(arrays), tuple
        entrants[name + _BY_HAND] = make(arrays, lrn_by_hand=True), tuple
    return compete("convnet", entrants, [convnet.batch(random) for _ in range(STEPS)], _SLOW)


def _encoder(client: gradwire.Client) -> dict[str, float]:
    random = np.random.default_rng(0)
    entrants: dict[str, Entrant] = {
        "gradwire": (encoder.step(client), tuple),
        "PyTorch": (encoder.step_in_pytorch("sdpa"), tuple),
        "PyTorch, eager attention": (encoder.step_in_pytorch("eager"), tuple),
    }
    return compete("encoder", entrants, [encoder.batch(random) for _ in range(STEPS)], _SLOW)


def _pinn(client: gradwire.Client) -> dict[str, float]:
    random = np.random.default_rng(0)
    entrants: dict[str, Entrant] = {
        "gradwire": (pinn.step(client), tuple),
        "PyTorch": (pinn.step_in_pytorch(), tuple),
        "JAX": (step_peers.pinn_in_jax(), tuple),
    }
    return compete("pinn", entrants, [pinn.batch(random) for _ in range(STEPS)])


def _architecture(name: str, client: gradwire.Client) -> dict[str, float]:
    from benchmarks import architecture_peers as peers

    entrants: dict[str, Entrant] = {
        "gradwire": (architectures.step(client, name, peers.exported(name)), tuple),
        "PyTorch": (peers.step(name), tuple),
        "torch.compile": (peers.step(name, compiled=True), tuple),
    }
    random, turns = np.random.default_rng(0), _SLOWEST if name == "decoder" else _SLOW
    first, *others = (ARCHITECTURES[name].batch(random) for _ in range(turns.steps))
    # On a batch that it has trained on, the loss shows whether the updates agree.
    return compete(name, entrants, [first] * turns.compared + others, turns)


def compete(
    name: str, entrants: dict[str, Entrant], batches: list[Batch], turns: Turns = QUICK
) -> dict[str, float]:
    losses, contenders = {}, {}
    for peer, (step, convert) in entrants.items():
        own = iter(list(map(convert, batches)))
        losses[peer] = [float(step(*next(own))) for _ in range(turns.compared)]
        contenders[peer] = stepping(step, own)
        require_same_losses(f"{name}, {peer}", losses[peer], losses["gradwire"])
    size = np.mean([sum(array.nbytes for array in batch) for batch in batches])
    return {"MB a batch": size / 1e6} | race(contenders, turns.rounds, turns.calls)


def stepping(step: Step, batches: Iterator[Batch]) -> Contender:
    return timed(lambda: step(*next(batches)))


def _ratios(row: dict[str, float]) -> dict[str, float]:
    """A link pays once a batch crosses it within the time that the server saves."""
    peers = {name: x for name, x in row.items() if name not in ("MB a batch", "gradwire")}
    found = {"fastest peer / gradwire": min(peers.values()) / row["gradwire"]}
    if "PyTorch" in peers:
        found["PyTorch / gradwire"] = peers["PyTorch"] / row["gradwire"]
    if stock := [peers[name.removesuffix(_BY_HAND)] for name in peers if name.endswith(_BY_HAND)]:
        found["with its own LRN / gradwire"] = min(stock) / row["gradwire"]
    for name, time in peers.items():
        if time > row["gradwire"]:
            found[f"Gbit/s to beat {name}"] = 8 * row["MB a batch"] / (time - row["gradwire"])
    return found
