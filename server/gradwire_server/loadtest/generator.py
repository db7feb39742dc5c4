"""One process's share of a load test."""

import itertools
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from gradwire import Client, GradwireError
from gradwire._shared.call import Call
from gradwire._shared.errors import BusyError
from gradwire_server.loadtest.cases import FunctionCase, case_for
from gradwire_server.loadtest.tally import WRONG, Tally

MOST_IN_FLIGHT = 256


@dataclass(frozen=True)
class Load:
    address: str
    client_arguments: dict[str, Any]
    # Each op's weight.
    mix: dict[str, float]
    size: int
    duration: float
    warm_up: float
    retry: bool
    # With a rate, the loop is open and `concurrency` does not apply.
    concurrency: int
    rate: float | None = None
    # In place of the ops.
    function: FunctionCase | None = None


@dataclass(frozen=True)
class Shared:
    """Shared with the parent: the start, and a live count of calls and errors."""

    start: Any
    counts: Any


_shared: Shared


def join(shared: Shared) -> None:
    global _shared
    _shared = shared
    # Ctrl-C is for the parent, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def generate(load: Load, index: int, processes: int) -> Tally:
    with Client(load.address, **load.client_arguments) as client:
        try:
            generator = _Generator(load, client, index)
        except BaseException:
            _shared.start.abort()
            raise
        _shared.start.wait()
        return generator.run(processes)


class _OneAttempt(Call):
    def back_off(self, error: GradwireError, server_has_answered: bool) -> bool:
        return False


class _Generator:
    def __init__(self, load: Load, client: Client, index: int) -> None:
        self._load, self._client, self._index = load, client, index
        self._cases = [load.function or case_for(op, load.size) for op in load.mix]
        self._weights = list(itertools.accumulate(load.mix.values()))
        self._random = random.Random(index)
        self._tally, self._lock = Tally(), threading.Lock()
        self._start = self._end = 0.0

    def run(self, processes: int) -> Tally:
        load, began, cpu_began = self._load, time.perf_counter(), time.process_time()
        self._start = began + load.warm_up
        self._end = self._start + load.duration
        with ThreadPoolExecutor(MOST_IN_FLIGHT if load.rate else load.concurrency) as threads:
            if load.rate is None:
                share = range(self._index, load.concurrency, processes)
                for loop in [threads.submit(self._closed_loop) for _ in share]:
                    loop.result()
            else:
                # The processes take turns on one even schedule, whatever the server does.
                for turn in itertools.count(self._index, processes):
                    due = began + turn / load.rate
                    if due >= self._end:
                        break
                    time.sleep(max(0.0, due - time.perf_counter()))
                    threads.submit(self._call, due)
        self._tally.cpu_share = (time.process_time() - cpu_began) / (time.perf_counter() - began)
        return self._tally

    def _closed_loop(self) -> None:
        while (now := time.perf_counter()) < self._end:
            self._call(now)

    def _call(self, due: float) -> None:
        (case,) = self._random.choices(self._cases, cum_weights=self._weights)
        call = (Call if self._load.retry else _OneAttempt)(self._load.client_arguments["timeout"])
        sent, status, message = time.perf_counter(), "", ""
        # The deadline runs from when the call was due, so that a backlog soon ends.
        call.started -= sent - due
        try:
            result = case.send(self._client, call)
            answered = time.perf_counter()
            if not case.is_right(result):
                status, message = WRONG, case.fault
        except Exception as error:
            answered, status, message = time.perf_counter(), _status(error), str(error)
        with self._lock:
            self._count(due, sent, answered, status, message)
        with _shared.counts.get_lock():
            _shared.counts[bool(status)] += 1

    def _count(self, due: float, sent: float, answered: float, status: str, message: str) -> None:
        tally = self._tally
        if not status and self._start <= answered < self._end:
            tally.per_second[int(answered - self._start)] += 1
        # A wrong answer counts even during the warm-up.
        if due < self._start and status != WRONG:
            return
        tally.lags.record(sent - due)
        if status:
            tally.errors[status] += 1
            tally.first_errors.setdefault(status, message)
        else:
            tally.latencies.record(answered - due)


def _status(error: Exception) -> str:
    if isinstance(error, BusyError):
        return "RESOURCE_EXHAUSTED"
    name = type(error).__name__.removesuffix("Error")
    known = isinstance(error, GradwireError) and type(error) is not GradwireError
    return re.sub(r"\B([A-Z])", r"_\1", name).upper() if known else "UNKNOWN"
