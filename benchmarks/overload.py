"""`make bench-overload`: memory, goodput and small calls on a server with too much to do."""

import contextlib
import dataclasses
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np

import gradwire
from benchmarks.flood import Flood
from benchmarks.runs import Tables, repeat, runs_option
from benchmarks.timing import timed
from benchmarks.workloads import LARGE, TINY
from gradwire_server.loadtest.generator import Load
from gradwire_server.loadtest.runner import Runner
from harness.servers import Server, resident_bytes


def memory(seconds: float = 120) -> Tables:
    workload, outcomes, end = LARGE["quantize grad"](1), Counter(), time.monotonic() + seconds
    expected = workload.inputs["gradients"] * (np.abs(workload.inputs["input"]) <= 2)

    def call_repeatedly(server: Server) -> None:
        with server.client() as client:
            while time.monotonic() < end:
                try:
                    right = np.array_equal(client.run(workload.expression())[0], expected)
                    outcomes["right" if right else "wrong"] += 1
                except gradwire.GradwireError as error:
                    outcomes[type(error).__name__] += 1

    with Server("--memory-limit=1GiB") as server, ThreadPoolExecutor(64) as threads:
        idle = resident_bytes(server.process.pid, "VmRSS")
        list(threads.map(call_repeatedly, [server] * 64))
        peak = server.peak_bytes()
    row = {**outcomes, "idle MiB": idle >> 20, "peak MiB": peak >> 20}
    return {f"64 clients, 77 MB calls, a 1 GiB budget, {seconds:g} s": {"calls": row}}


def goodput() -> Tables:
    return _offer(LARGE["LRN grad"](1).inputs["input_image"].nbytes, shares=(4,))


def curve() -> Tables:
    return _offer(8 << 20, shares=(0.25, 0.5, 0.75, 1, 2, 4))


def short_deadlines() -> Tables:
    return _offer(8 << 20, shares=(2, 4), timeout=1)


def _offer(size: int, shares: tuple[float, ...], timeout: float = 60) -> Tables:
    rows = {}
    with Server() as server, Runner(1) as runner:
        closed = Load(server.address, {"timeout": timeout}, {"LRNGrad": 1}, size, 15, 5, False, 4)
        saturating = runner.run(closed).throughput
        rows["closed loop"] = {"right answers/s": saturating}
        for share in shares:
            outcome = runner.run(dataclasses.replace(closed, rate=share * saturating))
            rows[f"{share}x"] = {
                "offered/s": share * saturating,
                "right answers/s": outcome.throughput,
                "% of closed loop": 100 * outcome.throughput / saturating,
                **{f"p{p} ms": outcome.tally.latencies.milliseconds_at(p) for p in (50, 99)},
                **outcome.tally.errors,
            }
    return {f"LRNGrad on {size / 1e6:.0f} MB tensors with a deadline of {timeout:g} s": rows}


def floods(seconds: float = 10) -> Tables:
    """Each open loop is compared with closed loops just before and after it, since speed drifts."""
    rows = {}
    for name, size, streams in [
        ("64 KiB, unary", 64 << 10, False),
        ("1 MiB, streamed", 1 << 20, True),
        ("1 MiB, unary", 1 << 20, False),
    ]:
        with Server("--memory-limit=256MiB") as server:
            flood = Flood(server, size, streams=streams)
            flood.run(None, 1)
            before = flood.run(None, seconds / 2).goodput
            for share in (1.5, 4):
                rates = flood.run(share * before, seconds)
                server.wait_until_empty()
                after = flood.run(None, seconds / 2).goodput
                capacity, before = (before + after) / 2, after
                rows[f"{name}, {share}x"] = {
                    "closed loop/s": capacity,
                    "offered / closed loop": rates.offered / capacity,
                    "% of closed loop": 100 * rates.goodput / capacity,
                    "peak MiB": server.peak_bytes() >> 20,
                }
    return {"Floods of LRNGrad calls with a deadline of 1 s, on a budget of 256 MiB": rows}


def small_calls(seconds: float = 10) -> Tables:
    large, tiny, stop = LARGE["LRN grad"](1), TINY["tiny"](1), threading.Event()
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server())
        busy, client = (stack.enter_context(server.client()) for _ in range(2))
        alone = statistics.median(timed(lambda: busy.run(large.expression()))(9))

        def keep_busy() -> None:
            while not stop.is_set():
                busy.run(large.expression())

        with ThreadPoolExecutor(2) as threads:
            streams, times, end = (
                [threads.submit(keep_busy) for _ in range(2)],
                [],
                time.monotonic() + seconds,
            )
            while time.monotonic() < end:
                times += timed(lambda: client.run(tiny.expression()))(1)
                time.sleep(0.01)
            stop.set()
            for stream in streams:
                stream.result()
    median = statistics.median(times)
    row = {"tiny ms": 1e3 * median, "one LRNGrad ms": 1e3 * alone, "%": 100 * median / alone}
    return {"A tiny call beside two streams of LRNGrad workloads": {"median": row}}


_PARTS = {
    part.__name__: part for part in (memory, goodput, curve, short_deadlines, floods, small_calls)
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@runs_option
def main(parts: tuple[str, ...], runs: int) -> None:
    measured = (_PARTS[name]() for name in parts or _PARTS)
    repeat(lambda: {title: rows for tables in measured for title, rows in tables.items()}, runs)


if __name__ == "__main__":
    main()
