"""Runs a stage in workers, and starts a new one for the remaining rows when one dies or hangs."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.gpu_report.journal import Journal
from benchmarks.gpu_report.protocol import Order, Outcome, Result

# How long a row may run on once its stage's time is up.
GRACE_SECONDS = 15.0
# For compute-sanitizer to start its lines with. With --quiet it prints only faults.
SANITIZER_PREFIX = "[compute-sanitizer]"
_NOTE_LINES = 30


def run_stage(
    order: Order, journal: Journal, wrapper: Sequence[str] = (), env: Mapping[str, str] = {}
) -> None:
    """`wrapper` is a sanitizer's command line."""
    workers: list[_Worker] = []
    try:
        for shard in range(order.shards):
            workers.append(_Worker(dataclasses.replace(order, shard=shard), journal, wrapper, env))
        while workers:
            time.sleep(0.05)
            for worker in [worker for worker in workers if worker.has_ended()]:
                workers.remove(worker)
                if rest := worker.remaining_order():
                    workers.append(_Worker(rest, journal, wrapper, env))
    finally:
        for worker in workers:
            worker.close()


class _Worker:
    def __init__(
        self, order: Order, journal: Journal, wrapper: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self._order, self._journal = order, journal
        self._resources = contextlib.ExitStack()
        folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="gw-")))
        (folder / "order").write_text(json.dumps(dataclasses.asdict(order)))
        self._events, self._output = (
            self._resources.enter_context((folder / name).open("w+", errors="replace"))
            for name in ("events", "output")
        )
        with (folder / "output").open("a") as output:
            self._process = subprocess.Popen(
                [*wrapper, sys.executable, "-m", "benchmarks.gpu_report.worker", folder],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # What a killed server leaves behind goes with the folder.
                env={**os.environ, **env, "PYTHONUNBUFFERED": "1", "TMPDIR": str(folder)},
                process_group=0,
            )
        self._heard_at = time.monotonic()
        self._partial_event = ""
        self._all_output = ""
        # Where the current row's output starts.
        self._row_output_at = 0
        self._row: str | None = None
        self._planned: set[str] = set()
        self._done = set(order.done)
        self._is_finished = False

    def has_ended(self) -> bool:
        """Passes on what it has said, and ends it if it has hung or is out of time."""
        status = self._process.poll()
        self._listen()
        now = time.monotonic()
        silence = now - self._heard_at
        if status is not None:
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self._end(Outcome.FAILED, f"the worker ended ({ending})", is_clean=status == 0)
        elif silence > self._order.patience:
            self._end(Outcome.FAILED, f"no answer for {silence:.0f} s")
        elif now > self._order.stop_at + GRACE_SECONDS:
            self._end(Outcome.CUT_SHORT, f"still running after {silence:.0f} s")
        else:
            return False
        return True

    def remaining_order(self) -> Order | None:
        """One that did no row would only fail in the same way again."""
        has_progressed = (self._done & self._planned) - set(self._order.done)
        has_work = not self._is_finished and self._planned - self._done
        if has_progressed and has_work and time.monotonic() < self._order.stop_at:
            return dataclasses.replace(self._order, done=tuple(self._done))
        return None

    def close(self) -> None:
        # Its group holds its server, too.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        # A process that is stuck in the driver may outlive even that.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._resources.close()

    def _listen(self) -> None:
        # Read first, so that a row's output is never taken in before the news of its start.
        output = self._output.read()
        *lines, self._partial_event = (self._partial_event + self._events.read()).split("\n")
        for event in map(json.loads, lines):
            self._heard_at = time.monotonic()
            match event:
                case {"planned": names}:
                    self._planned.update(names)
                    self._journal.expect(names)
                case {"started": name}:
                    self._row, self._row_output_at = name, len(self._all_output)
                case {"result": fields}:
                    self._record(Result(**fields | {"outcome": Outcome(fields["outcome"])}))
                case {"finished": True}:
                    self._is_finished = True
        self._all_output += output
        self._journal.log(output)

    def _record(self, result: Result) -> None:
        self._row = None
        self._done.add(result.name)
        self._journal.record(result)

    def _end(self, outcome: Outcome, reason: str, *, is_clean: bool = False) -> None:
        self.close()
        lines = self._all_output.splitlines()
        faults = [x.partition(SANITIZER_PREFIX)[2] for x in lines if SANITIZER_PREFIX in x]
        if self._row is not None or not (faults or (is_clean and self._is_finished)):
            last_words = self._all_output[self._row_output_at :].splitlines()[-_NOTE_LINES:]
            note, seconds = "\n".join([reason, *last_words]), time.monotonic() - self._heard_at
            self._record(Result(self._row or "the worker", outcome, {}, note, round(seconds, 3)))
        if faults:
            self._record(
                Result("the sanitizer", Outcome.FAILED, {}, "\n".join(faults[:_NOTE_LINES]))
            )
