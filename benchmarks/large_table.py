"""What the recommender's table of 10 million rows costs in memory, time and bytes on the wire."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterable

import numpy as np

import gradwire
from benchmarks.runs import Tables
from benchmarks.step_peers import Step
from benchmarks.steps import (
    QUICK,
    Batch,
    first_head,
    recommender_batches,
    step_with_a_remote_table,
    stepping,
)
from benchmarks.timing import race
from harness import models
from harness.relays import Relay
from harness.servers import Server, resident_bytes

_SMALL_ROWS = models.ROWS // 10


def measure(only: tuple[str, ...]) -> Tables:
    tables = {}
    if not only or "recommender" in only:
        tables["A table of 10 million rows"] = {"recommender": _at_scale()}
    if not only or "embedding-bag" in only:
        with Server() as server:
            peaks = _trainer_peaks(server.address)
        tables["The trainer's peak of memory, in MiB"] = {"embedding-bag": peaks}
    return tables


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
        step = models.recommender_step_in_pytorch(first, first_head())
    else:
        step = step_with_a_remote_table(gradwire.Client(address), f"peak/{rows}", rows)
    random = np.random.default_rng(2)
    _train(step, (models.with_offsets(models.recommender_batch(random, rows)) for _ in range(20)))
    return resident_bytes(os.getpid())


def _at_scale() -> dict[str, float]:
    head, batches = first_head(), recommender_batches(models.ROWS)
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
            "large": stepping(large, iter(batches)),
            "small": stepping(small, iter(recommender_batches(_SMALL_ROWS))),
        }
        times = race(contenders, QUICK.rounds, QUICK.calls)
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
