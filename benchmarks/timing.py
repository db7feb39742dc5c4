"""Interleaved timing, agreement of results, and tables."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradwire._base.structure import leaves
from gradwire_server.engine.direct import on_worker
from gradwire_server.engine.engine import Engine

# A contender runs this many calls, and gives the seconds that each took.
Contender = Callable[[int], list[float]]

# Lets a peer's spinning threads go to sleep before the next contender starts.
_SETTLE_SECONDS = 0.03
_SLOW_SECONDS = 0.15


def timed(call: Callable[[], Any]) -> Contender:
    def run(calls: int) -> list[float]:
        times = []
        for _ in range(calls):
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
        return times

    return run


def timed_on_worker(engine: Engine, kernel: Callable[[], Any]) -> Contender:
    return lambda calls: on_worker(engine.pool, lambda: timed(kernel)(calls))


def race(contenders: Mapping[str, Contender], rounds: int, calls: int) -> dict[str, float]:
    """Median milliseconds. In each round the contenders take turns, each after one untimed call."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            # After a call this slow, the state of the caches no longer matters.
            slow = times[name] and min(times[name]) > _SLOW_SECONDS
            times[name] += contender(2) if slow else contender(1 + calls)[1:]
    return {name: 1e3 * statistics.median(found) for name, found in times.items()}


def require_agreement(label: str, came: Any, expected: Any, may_differ: float = 0.0) -> None:
    """To 1e-4 of the largest value. `may_differ` is the share that may lie further off."""
    for ours, theirs in zip(leaves(came), leaves(expected), strict=True):
        ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
        close = ours.shape == theirs.shape and np.abs(ours - theirs) <= 1e-4 * np.abs(theirs).max(
            initial=0
        )
        if np.sum(close) < (1 - may_differ) * np.size(close):
            raise SystemExit(f"{label}: the results disagree")


def print_table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> None:
    """As Markdown, ready for the docs."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [["", *columns]]
    lines += [
        [name, *(format_figure(row.get(column)) for column in columns)]
        for name, row in rows.items()
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for first, *rest in lines:
        cells = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        print(f"| {first.ljust(widths[0])} | {' | '.join(cells)} |", flush=True)


def format_figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return "" if value is None else str(value)
