"""Runs loads on several processes, and searches for the highest rate that meets a target."""

import dataclasses
import multiprocessing
import time
from dataclasses import dataclass
from threading import BrokenBarrierError
from typing import Any, Self

from tqdm import tqdm

from gradwire_server.loadtest import generator
from gradwire_server.loadtest.generator import Load, Shared
from gradwire_server.loadtest.tally import WRONG, Tally

_BUSY_CORE = 0.9
_BISECTIONS = 3
# The shares of a closed loop's throughput at which a sweep first looks.
_FIRST_RATES = (0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 4.0, 8.0)


@dataclass(frozen=True)
class Outcome:
    load: Load
    tally: Tally

    @property
    def throughput(self) -> float:
        return self.tally.per_second.total() / self.load.duration

    @property
    def error_rate(self) -> float:
        errors = self.tally.errors.total()
        return errors / max(1, errors + self.tally.latencies.count)

    @property
    def generator_limited(self) -> bool:
        """Whether a process filled its core, or late sends make up much of the usual latency."""
        lag, latency = self.tally.lags.milliseconds_at(50), self.tally.latencies.milliseconds_at(50)
        return self.tally.cpu_share > _BUSY_CORE or (lag or 0) > max(5.0, (latency or 0) / 4)

    def misses(self, max_p99: float | None, max_error_rate: float) -> list[str]:
        """`max_p99` is in seconds."""
        p99, missed = self.tally.latencies.milliseconds_at(99), []
        if wrong := self.tally.errors[WRONG]:
            missed.append(f"{wrong} answers were wrong")
        if p99 is None:
            missed.append("no call succeeded")
        elif max_p99 is not None and p99 > 1000 * max_p99:
            missed.append(f"p99 is {p99:.4g} ms, above {1000 * max_p99:g} ms")
        if self.error_rate > max_error_rate:
            missed.append(f"{self.error_rate:.2%} of calls failed, above {max_error_rate:.2%}")
        return missed


class Runner:
    def __init__(self, processes: int) -> None:
        # gRPC does not survive a fork.
        context = multiprocessing.get_context("spawn")
        self._processes = processes
        self._shared = Shared(context.Barrier(processes + 1), context.Array("q", 2))
        self._pool = context.Pool(processes, generator.join, (self._shared,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.terminate()

    def run(self, load: Load) -> Outcome:
        shares = [(load, index, self._processes) for index in range(self._processes)]
        self._shared.counts[:] = 0, 0
        pending = self._pool.starmap_async(generator.generate, shares, chunksize=1)
        try:
            self._shared.start.wait()
        except BrokenBarrierError:
            pending.get()
        self._show_progress(load, pending)
        total = Tally()
        for tally in pending.get():
            total.add(tally)
        return Outcome(load, total)

    def sweep(self, load: Load, max_p99: float, max_error_rate: float) -> list[Outcome]:
        """Open-loop outcomes by rate: upward until one misses the target, then in between."""
        first = self.run(load)
        if first.tally.errors[WRONG] or not first.throughput:
            return [first]
        outcomes = []

        def passes(rate: float) -> bool:
            outcomes.append(self.run(dataclasses.replace(load, rate=rate)))
            return not outcomes[-1].misses(max_p99, max_error_rate)

        low = 0.0
        for high in (share * first.throughput for share in _FIRST_RATES):
            if not passes(high):
                for _ in range(_BISECTIONS):
                    middle = (low + high) / 2
                    low, high = (middle, high) if passes(middle) else (low, middle)
                break
            low = high
        return sorted(outcomes, key=lambda outcome: outcome.load.rate or 0)

    def _show_progress(self, load: Load, pending: Any) -> None:
        label = f"{load.rate:.4g}/s" if load.rate else f"{load.concurrency} at once"
        began, total = time.monotonic(), load.warm_up + load.duration
        layout = "{desc} {bar} {n:.0f}/{total:.0f} s{postfix}"
        with tqdm(desc=label, total=total, bar_format=layout, leave=False, disable=None) as bar:
            while not pending.ready():
                pending.wait(0.25)
                (calls, errors), elapsed = self._shared.counts[:], time.monotonic() - began
                bar.n = min(total, elapsed)
                bar.set_postfix_str(f"{calls / elapsed:.0f} calls/s, {errors} errors")
