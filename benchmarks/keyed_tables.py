"""The recommender on a keyed table: as it grows, during a checkpoint, and over several shards."""

import contextlib
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import gradwire
from benchmarks.runs import Tables
from benchmarks.step_peers import Step
from benchmarks.steps import (
    QUICK,
    Batch,
    fill,
    first_head,
    keys_of,
    step_with_a_remote_table,
    stepping,
)
from benchmarks.timing import race, timed
from gradwire import optim
from gradwire._shared.tables import MIX_ROUNDS
from harness import models
from harness.servers import Server, resident_bytes

_FEW, _MANY = 1_000_000, 10_000_000
# So many rows take 2 GiB, and their Adagrad state as much again.
_CHECKPOINTED = 1 << 24
_USUAL_SECONDS = 10
_READ_PAUSE_SECONDS = 0.003
_SHARD_STEPS = 40
_REST_SECONDS = 14


def _batches(seed: int) -> Iterator[Batch]:
    random = np.random.default_rng(seed)
    while True:
        yield models.raw_batch(random, models.EXAMPLES + int(random.integers(-40, 40)))


def growth() -> Tables:
    with Server() as server, server.client(timeout=600) as client:
        tables = [client.table(x, models.ROW_WIDTH) for x in ("few", "many")]
        few, many = (models.recommender_step(client, x, first_head(), x.name) for x in tables)
        batches, seconds = _batches(0), []
        while tables[1].count() < _MANY:
            seconds += stepping(many, iter([next(batches)]))(1)
        # The first two compile the kernels.
        row = {"longest step, in ms": 1e3 * max(seconds[2:]), "steps": len(seconds)}
        times = []
        for _ in range(QUICK.rounds):
            # A step adds about 40,000 rows, so the small table starts again for each round.
            tables[0].delete()
            client.table("few", models.ROW_WIDTH)
            while tables[0].count() < 0.85 * _FEW:
                few(*next(batches))
            own = [list(itertools.islice(batches, 1 + QUICK.calls)) for _ in range(2)]
            contenders = {"few": stepping(few, iter(own[0])), "many": stepping(many, iter(own[1]))}
            times.append(race(contenders, 1, QUICK.calls))
    at_few, at_many = (np.median([x[name] for x in times]) for name in ("few", "many"))
    row["step at 10 million / at 1 million"] = at_many / at_few
    return {"A keyed table that grows to 10 million rows": {"recommender": row}}


def index() -> Tables:
    """Rows of one number, so that the index is nearly all of the memory."""
    rows = {}
    for label, max_rows in ("no limit", None), ("max_rows", _MANY):
        with Server() as server, server.client(timeout=600) as client:
            fill(client, client.table("idle", 1, max_rows=max_rows), 200_000, optim.SGD(1))
            idle = _at_rest(server)
            fill(client, table := client.table("t", 1, max_rows=max_rows), _MANY, optim.SGD(1))
            grown = _at_rest(server) - idle
            rows[label] = {"bytes a row": grown / table.count() - table.dtype.itemsize}
    return {"The index of 10 million rows": rows, **_patterns()}


def _at_rest(server: Server) -> int:
    """Its resident bytes, once it has let its idle buffers go."""
    time.sleep(_REST_SECONDS)
    return resident_bytes(server.process.pid, "VmRSS")


def _patterns() -> Tables:
    count = np.arange(_FEW, dtype=np.uint64)
    kinds = {
        "random": np.random.default_rng(0).integers(0, 2**64, _FEW, np.uint64),
        "counting": count,
        "equal low bits": count << np.uint64(44),
        "multiples of a prime": count * np.uint64(2**31 - 1),
        "equal top bits of the shards' hash": _unmixed(count),
    }
    with Server() as server, server.client(timeout=600) as client:
        train = client.function(lambda table, keys: optim.SGD(1).minimize(table[keys]))

        def store(keys: np.ndarray) -> None:
            table = client.table("t", 1)
            for part in np.split(keys, 10) * 2:
                train(table, part)
            table.delete()

        times = race({name: timed(lambda x=x: store(x)) for name, x in kinds.items()}, 3, 1)
    ratios = {name: time / times["random"] for name, time in times.items() if name != "random"}
    return {"Storing and finding a million keys, over random ones": {"time": ratios}}


def _unmixed(hashes: np.ndarray) -> np.ndarray:
    """The keys with these values of the documented hash."""
    bits = hashes.copy()
    for shift, factor in reversed(MIX_ROUNDS):
        bits *= np.uint64(pow(factor, -1, 2**64))
        bits ^= bits >> np.uint64(shift) ^ bits >> np.uint64(2 * shift)
    return bits


def checkpoint() -> Tables:
    rows = {}
    for kind in ("keyed", "plain"):
        with (
            tempfile.TemporaryDirectory() as folder,
            Server(f"--state-dir={folder}", "--keep-checkpoints=1") as server,
            server.client(timeout=600) as client,
        ):
            if kind == "keyed":
                table = client.table("shop/table", models.ROW_WIDTH)
                fill(client, table, _CHECKPOINTED, optim.Adagrad(models.TABLE_RATE))
            else:
                table = client.variable("shop/table", models.first_table(_CHECKPOINTED))
            step = models.recommender_step(client, table, first_head())
            batches = list(itertools.islice(_batches(1), 800))
            batches = [models.with_hashed_ids(x, _CHECKPOINTED) for x in batches]
            if kind == "keyed":
                batches = [(keys_of(ids), *rest) for ids, *rest in batches]
            for batch in batches[:3]:
                step(*batch)
            rows[f"{kind}, training"] = _during_a_checkpoint(server, table, step, batches)
            step(*batches[0])
            rows[f"{kind}, idle"] = _during_a_checkpoint(server, table, step, [])
            server.kill()
    return {"A checkpoint of a table of 2 GiB and its state": rows}


def _during_a_checkpoint(
    server: Server, table: Any, step: Step, batches: list[Batch]
) -> dict[str, float]:
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    reader = spawn.Process(target=_read_until_told, args=(table, theirs))
    reader.start()
    ours.recv()
    steps, stream = [], itertools.cycle(batches)

    def train_until(is_over: Any) -> tuple[float, float]:
        began = time.monotonic()
        while not is_over():
            step(*next(stream)) if batches else time.sleep(0.01)
            steps.append(time.monotonic())
        return began, time.monotonic()

    end = time.monotonic() + _USUAL_SECONDS
    usual = train_until(lambda: time.monotonic() > end)
    before = server.reset_peak()
    with ThreadPoolExecutor(1) as thread, server.client() as client:
        during = train_until((saving := thread.submit(client.checkpoint)).done)
        saving.result()
    grown = server.peak_bytes() - before
    ours.send(None)
    began, seconds = np.array(ours.recv()).T
    reader.join()
    tails = [np.percentile(seconds[(a <= began) & (began < b)], 99) for a, b in (usual, during)]
    rates = [sum(a < x <= b for x in steps) / (b - a) for a, b in (usual, during)]
    return {
        "seconds": during[1] - during[0],
        "a read's usual p99, in ms": 1e3 * tails[0],
        "p99 / usual": tails[1] / tails[0],
        **({"steps a second / usual": rates[1] / rates[0]} if batches else {}),
        "memory's growth / table": grown / (4 * _CHECKPOINTED * models.ROW_WIDTH),
    }


def _read_until_told(table: Any, pipe: Any) -> None:
    random, reads = np.random.default_rng(0), []
    with gradwire.Client(table._session.connection.address) as client:
        read = client.function(lambda ids: gradwire.ops.gather_v2(table, ids, 0))
        pipe.send([read(random.integers(0, _CHECKPOINTED, 16)) for _ in range(3)])
        while not pipe.poll(_READ_PAUSE_SECONDS):
            ids, began = random.integers(0, _CHECKPOINTED, 16), time.monotonic()
            read(keys_of(ids) if isinstance(table, gradwire.Table) else ids)
            reads.append((began, time.monotonic() - began))
    pipe.send(reads)


def shards() -> Tables:
    rows = {}
    for count in (1, 2, 4):
        with contextlib.ExitStack() as stack:
            # With one worker, no thread spins while it waits for another.
            flags = "--workers=1", "--http-port=0"
            servers = [stack.enter_context(Server(*flags)) for _ in range(count)]
            clients = [stack.enter_context(x.client()) for x in servers]
            step = step_with_a_remote_table(clients, "shop", None)
            batches = list(
                map(models.with_offsets, itertools.islice(_batches(2), 5 + _SHARD_STEPS))
            )
            totals = []
            for own in batches[:5], batches[5:]:
                for batch in own:
                    step(*batch)
                totals.append(np.array(list(map(_totals, servers))))
            each = (totals[1] - totals[0]) / _SHARD_STEPS
            held = np.array([[x.info().group_bytes, x.table("shop", 32).count()] for x in clients])
        names = "CPU ms a step", "MB received", "MB sent", "new rows"
        rows[f"{count} shard{'s' * (count > 1)}"] = {
            **dict(zip(names, each.mean(0).tolist(), strict=True)),
            "busiest / mean, in bytes": each[:, 1:3].sum(1).max() / each[:, 1:3].sum(1).mean(),
            "bytes held for a row": held[:, 0].sum() / held[:, 1].sum(),
        }
    return {"Each shard's share of a step": rows}


def _totals(server: Server) -> list[float]:
    metrics = server.metrics()
    moved = [
        metrics[f'gradwire_bytes_total{{direction="{x}"}}'] / 1e6 for x in ("received", "sent")
    ]
    rows = metrics['gradwire_table_rows{group="default",table="shop"}']
    return [1e3 * server.cpu_seconds(), *moved, rows]
