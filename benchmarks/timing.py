"""Interleaved timing, and agreement of results."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradwire._shared.structure import leaves
from gradwire_server.runtime.direct import on_worker
from gradwire_server.runtime.engine import Engine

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


def race(
    contenders: Mapping[str, Contender], rounds: int, calls: int, *, settles: bool = True
) -> dict[str, float]:
    """Median milliseconds. In each round the contenders take turns, each after one untimed call."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS * settles)
            # After a call this slow, the state of the caches no longer matters.
            slow = times[name] and min(times[name]) > _SLOW_SECONDS
            times[name] += contender(2) if slow else contender(1 + calls)[1:]
    return {name: 1e3 * statistics.median(found) for name, found in times.items()}


def require_agreement(label: str, came: Any, expected: Any, may_differ: float = 0.0) -> None:
    """To 1e-4 of the largest value. `may_differ` is the share that may lie further off."""
    for ours, theirs in zip(leaves(came), leaves(expected), strict=True):
        ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
        if ours.shape != theirs.shape:
            raise AssertionError(f"{label}: the shapes are {ours.shape} and {theirs.shape}")
        errors, largest = np.abs(ours - theirs), np.abs(theirs).max(initial=0)
        if (far := errors.size - np.sum(errors <= 1e-4 * largest)) > may_differ * errors.size:
            raise AssertionError(
                f"{label}: {far} of {errors.size} values disagree, by up to {errors.max():.2g} "
                f"where the largest is {largest:.2g}"
            )


def require_same_losses(label: str, theirs: list[float], ours: list[float]) -> None:
    if not np.allclose(theirs, ours, rtol=1e-3):
        raise AssertionError(f"{label}: its losses are {theirs}, and gradwire's {ours}")
