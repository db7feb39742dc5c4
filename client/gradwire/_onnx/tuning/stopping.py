"""Turns Ctrl-C, SIGTERM and a closed terminal into a stop at a moment that loses no work."""

import math
import signal
import threading
import time
from typing import Any, Literal, Self

# A wrapper such as `timeout` passes on a signal that its whole process group has got already.
_ECHO_SECONDS = 1.0


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int, *, is_abrupt: bool) -> None:
        name = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
        super().__init__(f"stopped by {name}")
        # Whether it may have cut a call short.
        self.is_abrupt = is_abrupt
        # As a shell reports it.
        self.exit_status = 128 + number


class Stopper:
    """Within its `with` block, a signal raises `Stopped`."""

    def __init__(self) -> None:
        # While it is patient, the first signal waits for `check`, and a later one does not.
        self.mode: Literal["at once", "patient", "deaf"] = "at once"
        self._pending: int | None = None
        self._last_came = -math.inf
        self._handlers: dict[int, Any] = {}

    def check(self) -> None:
        if self._pending is not None:
            raise Stopped(self._pending, is_abrupt=False)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # nohup has its way.
            hangs_up = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hangs_up):
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.mode == "deaf" or (now := time.monotonic()) - self._last_came < _ECHO_SECONDS:
            return
        is_first, self._pending, self._last_came = self._pending is None, number, now
        if not is_first or self.mode == "at once":
            raise Stopped(number, is_abrupt=True)
