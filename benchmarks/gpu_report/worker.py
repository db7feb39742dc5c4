"""Runs a stage's rows, and writes down each event at once, since any row may end the process."""

import contextlib
import dataclasses
import faulthandler
import json
import os
import pkgutil
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.gpu_report.protocol import Order, Result, Row


class Recorder:
    def __init__(self, order: Order, events: Path) -> None:
        self.order = order
        self._events = events
        self._started_at = time.monotonic()

    def plan(self, names: Iterable[str]) -> list[str]:
        """Those that are this worker's to run."""
        order = self.order
        matching = [name for name in names if re.search(order.match, name)]
        own = matching[order.shard :: order.shards]
        self._write(planned=own)
        done = set(order.done)
        return [name for name in own if name not in done]

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self.order.stop_at

    def start(self, name: str) -> None:
        self._started_at = time.monotonic()
        # So that the report of a hang says where.
        faulthandler.dump_traceback_later(0.9 * self.order.patience, file=sys.__stderr__)
        self._write(started=name)

    def record(self, result: Result) -> None:
        result.seconds = round(time.monotonic() - self._started_at, 3)
        self._write(result=dataclasses.asdict(result))

    def run(self, rows: Mapping[str, Row], probe: Callable[[], Any] = lambda: None) -> None:
        """After a failure `probe` may raise, and a new worker then takes the remaining rows."""
        for name in self.plan(rows):
            if self.is_out_of_time:
                return
            self.start(name)
            result = Result(name)
            try:
                rows[name](result)
            except Exception as error:
                traceback.print_exc()
                result.fail(f"{type(error).__name__}: {error}")
            self.record(result)
            if result.note:
                probe()

    def finish(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._write(finished=True)

    def _write(self, **event: Any) -> None:
        with self._events.open("a") as file:
            file.write(json.dumps(event) + "\n")


@contextlib.contextmanager
def checking(result: Result) -> Iterator[None]:
    """Wrong numbers fail the row, which goes on to be timed."""
    try:
        yield
    except AssertionError as error:
        result.fail(str(error))


def end_with(server: Any) -> None:
    """A client would go on trying a dead server for minutes."""

    def watch() -> None:
        if status := server.process.wait():
            print(f"The server exited with {status}:\n{server.log}", file=sys.stderr, flush=True)
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def use_device(order: Order) -> None:
    """For a worker that imports CuPy itself, before it does."""
    if order.emulated:
        from harness import devices
        from harness.emulator.installing import install

        os.environ.update(devices.EMULATOR_ENV)
        install()


def main(folder: Path) -> None:
    faulthandler.enable()
    recorder = Recorder(Order(**json.loads((folder / "order").read_text())), folder / "events")
    pkgutil.resolve_name(recorder.order.function)(recorder)
    recorder.finish()


if __name__ == "__main__":
    # No destructor runs: one could wait for a device that has failed.
    try:
        main(Path(sys.argv[1]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
