"""What a training step costs the host of a GPU, which is the limit once its kernels are short.

gradwire serves on the emulated device, whose kernels do nothing after the first steps. PyTorch
runs the same step on the CPU, on one thread. Both take tensors of a few elements, so that PyTorch
has next to no arithmetic to do either.
"""

import itertools
import json
import os
import signal
import statistics
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gradwire
from benchmarks.step_peers import Step
from benchmarks.tables import print_table
from benchmarks.timing import Contender, race, require_same_losses, timed
from harness import convnet, devices, models
from harness.servers import Server, wait_until

_COMPARED, _ROUNDS, _CALLS = 5, 9, 100
_WIDTH, _SIDE, _ROWS = 4, 4, 50
# Each has a plan of its own, and is seen once.
_NEW_LENGTHS = range(3, 43)

Batch = tuple[np.ndarray, ...]


class Workload(NamedTuple):
    step: Step
    # From a number of examples. Batches of one length have the same shapes.
    batch: Callable[[int], Batch]
    # PyTorch's forms of the step, and how they take a batch.
    peers: Callable[[], list[Step]]
    for_peer: Callable[[Batch], Any] = tuple


def mlp(client: gradwire.Client, random: np.random.Generator) -> Workload:
    arrays = models.layers((_WIDTH, _WIDTH, _WIDTH, 10), random)
    return Workload(
        models.mlp_step(client, arrays),
        lambda size: (random.random((size, _WIDTH), np.float32), random.integers(0, 10, size)),
        lambda: [models.mlp_step_in_pytorch(arrays)],
    )


def recommender(client: gradwire.Client, random: np.random.Generator) -> Workload:
    table = random.standard_normal((_ROWS, models.ROW_WIDTH), np.float32)
    head = models.layers((models.HEAD_WIDTHS[0], _WIDTH, _WIDTH, 1), random)

    def batch(size: int) -> Batch:
        bags = np.arange(size * models.BAGS, dtype=np.int32)
        ids, labels = random.integers(0, _ROWS, bags.size, np.int32), np.ones((size, 1), np.float32)
        return ids, bags, random.random(bags.size, np.float32), labels

    return Workload(
        models.recommender_step(client, table, head),
        batch,
        lambda: [models.recommender_step_in_pytorch(table, head)],
        models.with_offsets,
    )


def small_convnet(client: gradwire.Client, random: np.random.Generator) -> Workload:
    # Two pools leave one pixel of two channels.
    arrays = convnet.arrays(random, 2)[:4] + models.layers((2, _WIDTH, _WIDTH, 10), random)

    def batch(size: int) -> Batch:
        return random.random((size, _SIDE, _SIDE, 3), np.float32), random.integers(0, 10, size)

    return Workload(
        convnet.step(client, arrays),
        batch,
        lambda: [convnet.step_in_pytorch(arrays, lrn_by_hand=x) for x in (False, True)],
    )


WORKLOADS = {"mlp": mlp, "recommender": recommender, "convnet": small_convnet}


def _idle_and_count(server: Server) -> Counter[str]:
    before = server.log.count("seen:")
    os.kill(server.process.pid, signal.SIGUSR1)
    wait_until(lambda: (log := server.log).count("seen:") > before and log.endswith("\n"))
    return Counter(json.loads(server.log.rpartition("seen:")[2].splitlines()[0]))


def _clocks(server: Server) -> np.ndarray:
    """The milliseconds so far in which workers have run steps, and those of all its threads."""
    sums = [x for name, x in server.metrics().items() if "_sum{" in name and '"kernel"' in name]
    return 1e3 * np.array([sum(sums), server.cpu_seconds()])


def _stepping(step: Step, batches: list[Any]) -> Contender:
    stream = itertools.cycle(batches)
    return timed(lambda: step(*next(stream)))


def _measure(name: str) -> tuple[dict[str, float], ...]:
    # At their real sizes all three are fused.
    with (
        devices.start("emulated", "--optimize=always", "--http-port=0") as server,
        server.client(timeout=None) as client,
    ):
        workload = WORKLOADS[name](client, np.random.default_rng(0))
        batches = [workload.batch(2) for _ in range(_COMPARED)]
        losses = [float(workload.step(*batch)) for batch in batches]
        contenders = {"gradwire": _stepping(workload.step, batches)}
        for number, peer in enumerate(workload.peers()):
            own = list(map(workload.for_peer, batches))
            require_same_losses(name, [float(peer(*batch)) for batch in own], losses)
            contenders[f"PyTorch {number}"] = _stepping(peer, own)

        before, steps = _idle_and_count(server), _ROUNDS * (1 + _CALLS)
        started = _clocks(server)
        times = race(contenders, _ROUNDS, _CALLS)
        running, used = (_clocks(server) - started) / steps
        counts, started = _idle_and_count(server) - before, _clocks(server)
        timed(client.info)(steps)
        _, used_for_nothing = (_clocks(server) - started) / steps

        fresh = [workload.batch(size) for size in _NEW_LENGTHS]
        unseen = statistics.median(_stepping(workload.step, fresh)(len(fresh)))
    pytorch = min(time for peer, time in times.items() if peer.startswith("PyTorch"))
    milliseconds = {
        "PyTorch": pytorch,
        "running it": running,
        "server's CPU": used,
        "server's CPU, GetInfo": used_for_nothing,
        "round trip": times["gradwire"],
        "round trip, new shapes": 1e3 * unseen,
    }
    kinds = "waits", "launches", "graph launches", "graph nodes", "copies"
    return milliseconds, {kind: round(counts[kind] / steps, 2) for kind in kinds}


def main() -> None:
    import torch

    torch.set_num_threads(1)
    rows = {name: _measure(name) for name in WORKLOADS}
    print_table("The host's milliseconds for a step", {k: x[0] for k, x in rows.items()})
    print_table("What a repeated step asks of the device", {k: x[1] for k, x in rows.items()})


if __name__ == "__main__":
    main()
