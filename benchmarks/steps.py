"""Whole training steps over loopback TCP, beside each peer in this process."""

import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import gradwire
from benchmarks import step_peers
from benchmarks.runs import Tables
from benchmarks.step_peers import Step
from benchmarks.timing import Contender, race, require_same_losses, timed
from tests import convnet, encoder, models
from tests.relays import Relay
from tests.servers import Server, resident_bytes

_ROUNDS, _CALLS, _COMPARED = 9, 8, 5
STEPS = _COMPARED + _ROUNDS * (1 + _CALLS)
_BY_HAND = ", LRN by hand"
_SMALL_ROWS = models.ROWS // 10

Batch = tuple[Any, ...]
# Its step, and how it wants a batch. The conversion is not timed.
Entrant = tuple[Step, Callable[[Batch], Batch]]


def measure(only: tuple[str, ...]) -> Tables:
    times, scale, trainers = {}, {}, {}
    if not only or "mlp" in only:
        with Server() as server, server.client() as client:
            times["mlp"] = _mlp(client)
    if not only or "recommender" in only:
        with Server() as server, server.client() as client:
            times["recommender"] = _recommender(client)
        scale["recommender"] = _at_scale()
    if not only or "embedding-bag" in only:
        with Server() as server, server.client() as client:
            times["embedding-bag"] = _embedding_bag(client)
            trainers["embedding-bag"] = _trainer_peaks(server.address)
    if not only or "convnet" in only:
        with Server() as server, server.client() as client:
            times["convnet"] = _convnet(client)
    if not only or "encoder" in only:
        with Server() as server, server.client() as client:
            times["encoder"] = _encoder(client)
    tables = {
        "Training steps, in milliseconds": times,
        "Training steps, as ratios": {name: _ratios(row) for name, row in times.items()},
        "A table of 10 million rows": scale,
        "The trainer's peak of memory, in MiB": trainers,
    }
    return {title: rows for title, rows in tables.items() if rows}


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
        return batch if next(numbers) < _COMPARED else models.mlp_batch(random)

    entrants: dict[str, Entrant] = {
        "gradwire": (models.mlp_step(client, arrays), tuple),
        "PyTorch": (models.mlp_step_in_pytorch(arrays), tuple),
        "TensorFlow": (step_peers.mlp_in_tensorflow(arrays), tuple),
        "JAX": (step_peers.mlp_in_jax(arrays), of_one_length),
    }
    return compete("mlp", entrants, batches)


def _recommender_batches(rows: int) -> list[Batch]:
    random = np.random.default_rng(2)
    return [models.recommender_batch(random, rows, size) for size in _lengths(models.EXAMPLES)]


def _head() -> list[np.ndarray]:
    return models.layers(models.HEAD_WIDTHS, np.random.default_rng(0))


def _recommender(client: gradwire.Client) -> dict[str, float]:
    rows, head = client.run(models.first_table()), _head()
    entrants: dict[str, Entrant] = {
        "gradwire": (models.recommender_step(client, models.first_table(), head), tuple),
        "PyTorch": (models.recommender_step_in_pytorch(rows, head), models.with_offsets),
        "TensorFlow": (step_peers.recommender_in_tensorflow(rows, head), tuple),
        "FBGEMM": (step_peers.recommender_in_fbgemm(rows, head), models.with_offsets),
    }
    del rows
    return compete("recommender", entrants, _recommender_batches(models.ROWS))


def _embedding_bag(client: gradwire.Client) -> dict[str, float]:
    """The recommender again, with its head in PyTorch."""
    rows, head = client.run(client.variable("bags", models.first_table())), _head()
    steps = {
        "gradwire": _step_with_a_remote_table(client, "bags", models.ROWS),
        "PyTorch": models.recommender_step_in_pytorch(rows, head),
        "FBGEMM": step_peers.recommender_in_fbgemm(rows, head),
    }
    del rows
    entrants: dict[str, Entrant] = {name: (x, models.with_offsets) for name, x in steps.items()}
    row = compete("embedding-bag", entrants, _recommender_batches(models.ROWS))
    # Besides the batch, the pooled rows come down and their gradients go up.
    pooled = 4 * models.EXAMPLES * models.HEAD_WIDTHS[0] / 1e6
    return row | {"MB a batch": row["MB a batch"] + 2 * pooled}


def _step_with_a_remote_table(client: gradwire.Client, name: str, rows: int) -> Step:
    import torch

    options = {"optimizer": gradwire.optim.Adagrad(models.TABLE_RATE), "include_last_offset": True}
    table = gradwire.torch.EmbeddingBag(client, name, rows, models.ROW_WIDTH, mode="sum", **options)
    step_of_the_head = models.recommender_step_in_pytorch(None, _head(), fused_table=table)
    optimizer = torch.optim.SGD(table.parameters())

    def step(*batch: Any) -> Any:
        loss = step_of_the_head(*batch)
        optimizer.step()
        return loss

    return step


def _trainer_peaks(address: str) -> dict[str, float]:
    """Each in a new process."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return {
            f"{where}, {rows:,} rows": pool.apply(_peak_of_training, (server, rows)) / 2**20
            for where, server in (("gradwire", address), ("PyTorch", None))
            for rows in (_SMALL_ROWS, models.ROWS)
        }


def _peak_of_training(address: str | None, rows: int) -> int:
    if address is None:
        # Zeros that nobody writes take no memory, so only PyTorch's own copy counts.
        first = np.zeros((rows, models.ROW_WIDTH), np.float32)
        step = models.recommender_step_in_pytorch(first, _head())
    else:
        step = _step_with_a_remote_table(gradwire.Client(address), f"peak/{rows}", rows)
    random = np.random.default_rng(2)
    _train(step, (models.with_offsets(models.recommender_batch(random, rows)) for _ in range(20)))
    return resident_bytes(os.getpid())


def _convnet(client: gradwire.Client) -> dict[str, float]:
    """Its batches have one length, since both peers prepare their convolutions for each."""
    random = np.random.default_rng(0)
    arrays = convnet.arrays(random)
    entrants: dict[str, Entrant] = {"gradwire": (convnet.step(client, arrays), tuple)}
    peers = {"PyTorch": convnet.step_in_pytorch, "TensorFlow": step_peers.convnet_in_tensorflow}
    for name, make in peers.items():
        entrants[name] = make(arrays), tuple
        entrants[name + _BY_HAND] = make(arrays, lrn_by_hand=True), tuple
    return compete("convnet", entrants, [convnet.batch(random) for _ in range(STEPS)])


def _encoder(client: gradwire.Client) -> dict[str, float]:
    random = np.random.default_rng(0)
    entrants: dict[str, Entrant] = {
        "gradwire": (encoder.step(client), tuple),
        "PyTorch": (encoder.step_in_pytorch("sdpa"), tuple),
        "PyTorch, eager attention": (encoder.step_in_pytorch("eager"), tuple),
    }
    return compete("encoder", entrants, [encoder.batch(random) for _ in range(STEPS)])


def compete(name: str, entrants: dict[str, Entrant], batches: list[Batch]) -> dict[str, float]:
    losses, contenders = {}, {}
    for peer, (step, convert) in entrants.items():
        own = iter(list(map(convert, batches)))
        losses[peer] = [float(step(*next(own))) for _ in range(_COMPARED)]
        contenders[peer] = _stepping(step, own)
        require_same_losses(f"{name}, {peer}", losses[peer], losses["gradwire"])
    size = np.mean([sum(array.nbytes for array in batch) for batch in batches])
    return {"MB a batch": size / 1e6} | race(contenders, _ROUNDS, _CALLS)


def _stepping(step: Step, batches: Iterator[Batch]) -> Contender:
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


def _at_scale() -> dict[str, float]:
    head, batches = _head(), _recommender_batches(models.ROWS)
    with Server() as server, server.client() as client, tempfile.TemporaryDirectory() as folder:
        # Its idle size includes the kernels' code.
        _train(models.recommender_step(client, models.first_table(100), head, "idle"), _tiny())
        idle = resident_bytes(server.process.pid, "VmRSS")
        server.reset_peak()
        large = models.recommender_step(client, models.first_table(), head)
        _train(large, batches)
        client.save(f"{folder}/shop.safetensors")
        held, peak = client.info().group_bytes, server.peak_bytes()

        small = models.recommender_step(client, models.first_table(_SMALL_ROWS), head, "small")
        contenders = {
            "large": _stepping(large, iter(batches)),
            "small": _stepping(small, iter(_recommender_batches(_SMALL_ROWS))),
        }
        times = race(contenders, _ROUNDS, _CALLS)
        beyond = _bytes_beyond_a_batch(server, head, batches[:11])
    return {
        "(peak - idle) / variables": (peak - idle) / held,
        "step / step at 1 million": times["large"] / times["small"],
        "bytes beyond a batch": beyond,
    }


def _tiny() -> list[Batch]:
    return [models.recommender_batch(np.random.default_rng(3), 100, 4)]


def _train(step: Step, batches: Iterable[Batch]) -> None:
    for batch in batches:
        step(*batch)


def _bytes_beyond_a_batch(server: Server, head: list[np.ndarray], batches: list[Batch]) -> float:
    """Counted in the TCP stream, so with gRPC's own framing."""
    with Relay(server.address) as relay, gradwire.Client(relay.address) as client:
        step = models.recommender_step(client, None, head)
        step(*batches[0])
        before = relay.request_bytes
        _train(step, batches[1:])
        own = sum(array.nbytes for batch in batches[1:] for array in batch)
        return (relay.request_bytes - before - own) / len(batches[1:])
