"""One call's deadline and cancellation, and the retries that fit inside them."""

import numbers
import random
import threading
import time
from typing import Any

from gradwire._shared.errors import (
    BusyError,
    DeadlineExceededError,
    DeviceLostError,
    InvalidArgumentError,
    UnavailableError,
)

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 1.0
# A server that has never answered is probably a wrong address: say so long before the deadline.
_FIRST_CONTACT_SECONDS = 3.0


def checked_timeout(timeout: Any) -> float | None:
    if timeout is None or timeout == float("inf"):
        return None
    if not isinstance(timeout, (float, numbers.Real)) or not 0 < float(timeout) < 1e9:
        raise InvalidArgumentError(f"timeout is {timeout!r}, expected a positive number of seconds")
    return float(timeout)


class Call:
    def __init__(
        self, timeout: float | None, *, cancellable: bool = False, patience: float | None = None
    ) -> None:
        """With no timeout, `patience` is how long retries go on after the first failure."""
        self._patience = patience
        self._gives_up_after: float | None = None
        self.timeout = timeout
        self.started = time.monotonic()
        self.cancellable = cancellable
        self.is_cancelled = False
        self._woken = threading.Event() if cancellable else None
        self._devices_lost = 0
        self._rpc: Any = None
        self._backoff = _FIRST_BACKOFF

    def remaining(self) -> float | None:
        if self.timeout is None:
            return None
        left = self.started + self.timeout - time.monotonic()
        if left <= 0:
            raise DeadlineExceededError(f"the call did not finish within {self.timeout:g} s")
        return left

    def watch(self, rpc: Any) -> Any:
        """Names the RPC that `cancel` should stop, and returns it."""
        self._rpc = rpc
        if self.is_cancelled:
            rpc.cancel()
        return rpc

    def cancel(self) -> None:
        self.is_cancelled = True
        if self._woken is not None:
            self._woken.set()
        if self._rpc is not None:
            self._rpc.cancel()

    def back_off(self, error: BusyError | UnavailableError, server_has_answered: bool) -> bool:
        """Waits, with jitter, and returns True if there is time for another attempt."""
        # The first fault may be another call's. If it is this one's, it would kill every replica.
        self._devices_lost += isinstance(error, DeviceLostError)
        if self._devices_lost > 1:
            return False
        pause = self._backoff * random.uniform(0.5, 1.5)
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        if self._patience is not None and self._gives_up_after is None:
            self._gives_up_after = time.monotonic() - self.started + self._patience
        patience = self.timeout or self._gives_up_after or float("inf")
        if isinstance(error, BusyError):
            pause += error.retry_after
        elif not server_has_answered:
            patience = min(patience, _FIRST_CONTACT_SECONDS)
        # The last attempt needs time too, or the cause would be lost in a deadline error.
        if time.monotonic() + pause + _FIRST_BACKOFF >= self.started + patience:
            return False
        if self._woken is None:
            time.sleep(pause)
            return True
        return not self._woken.wait(pause)
