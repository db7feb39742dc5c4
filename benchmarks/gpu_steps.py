"""The training workloads on a GPU server over loopback TCP, beside PyTorch in this process.

Both take each batch from the host, and give the loss to it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import gradwire
from benchmarks.runs import Tables
from benchmarks.step_peers import Step
from benchmarks.steps import FEWEST_STEPS, STEPS, Batch, Entrant, compete
from tests import convnet, devices, models

_RANDOM = np.random.default_rng(0)


class _Workload(NamedTuple):
    step: Step
    # From PyTorch's device.
    peer: Callable[[str], Step]
    batch: Callable[[], Batch]
    for_peer: Callable[[Batch], Batch] = tuple


def _mlp(client: gradwire.Client, is_small: bool) -> _Workload:
    arrays = models.layers((models.WIDTHS[0], 8, 8, 10) if is_small else models.WIDTHS, _RANDOM)
    return _Workload(
        models.mlp_step(client, arrays),
        partial(models.mlp_step_in_pytorch, arrays),
        partial(models.mlp_batch, _RANDOM, 4 if is_small else models.BATCH),
    )


def _recommender(client: gradwire.Client, is_small: bool) -> _Workload:
    rows, size = (100, 4) if is_small else (models.ROWS, models.EXAMPLES)
    table, head = models.first_table(rows), models.layers(models.HEAD_WIDTHS, _RANDOM)
    return _Workload(
        models.recommender_step(client, table, head),
        lambda device: models.recommender_step_in_pytorch(client.run(table), head, device),
        partial(models.recommender_batch, _RANDOM, rows, size),
        models.with_offsets,
    )


def _convnet(client: gradwire.Client, is_small: bool) -> _Workload:
    arrays = convnet.arrays(_RANDOM, 2 if is_small else convnet.CHANNELS)
    return _Workload(
        convnet.step(client, arrays),
        partial(convnet.step_in_pytorch, arrays),
        partial(convnet.batch, _RANDOM, 1 if is_small else convnet.BATCH),
    )


def measure(device: str, peer_device: str | None, only: tuple[str, ...]) -> Tables:
    is_small, rows = device != "cuda", {}
    for name, make in {"mlp": _mlp, "recommender": _recommender, "convnet": _convnet}.items():
        if only and name not in only:
            continue
        with devices.start(device) as server, server.client(timeout=600) as client:
            workload = make(client, is_small)
            entrants: dict[str, Entrant] = {"gradwire": (workload.step, tuple)}
            if peer_device:
                entrants["PyTorch"] = workload.peer(peer_device), workload.for_peer
            batches = [workload.batch() for _ in range(FEWEST_STEPS if is_small else STEPS)]
            row = rows[name] = compete(name, entrants, batches)
        if peer_device:
            row["PyTorch / gradwire"] = row["PyTorch"] / row["gradwire"]
    where = "made small, emulated and beside PyTorch on the CPU" if is_small else "on the GPU"
    return {f"Training steps {where}, in milliseconds": rows}
