"""The client's lease: renewed in the background while it holds tensors."""

import contextlib
import itertools
import secrets
import threading
import time
from collections import deque

from gradwire._call import Call
from gradwire._connection import Connection
from gradwire._errors import GradwireError, NotFoundError
from gradwire.v1.service_pb2 import FreeRequest

_POLL_SECONDS = 0.1
_BACKGROUND_TIMEOUT = 5.0
_CLOSE_TIMEOUT = 2.0
# Small enough for the lowest message limit.
_MOST_HANDLES_IN_A_CALL = 1000


class Lease:
    def __init__(self, connection: Connection) -> None:
        self.name = secrets.token_hex(16)
        # Handles appear in error messages, so they share nothing with the lease's name.
        self._prefix = secrets.token_hex(16)
        self._serials = itertools.count()
        self._connection = connection
        self._held: set[str] = set()
        self._dropped: deque[str] = deque()
        self._renew_every = 1.0
        self._used = False
        self._lock = threading.Lock()
        self._tending = False

    def new_handles(self, count: int) -> list[str]:
        self._used = self._used or count > 0
        return [f"{self._prefix}{next(self._serials):016x}" for _ in range(count)]

    def hold(self, handles: list[str], lease_seconds: float | None = None) -> None:
        with self._lock:
            self._held.update(handles)
            if lease_seconds:
                self._renew_every = lease_seconds / 4
            if handles and not self._tending:
                self._tending = True
                threading.Thread(target=self._tend, name="gradwire-lease", daemon=True).start()

    def drop(self, handle: str) -> None:
        """Frees a tensor soon. Safe in a finalizer: it takes no lock and does no I/O."""
        if handle in self._held:
            self._dropped.append(handle)

    def abandon(self, handles: list[str]) -> None:
        """Frees handles that a failed call may or may not have left on the server."""
        self.hold(handles)
        self._dropped.extend(handles)

    def take_dropped(self) -> list[str]:
        """Handles for the caller to free, or else to `abandon`."""
        handles: list[str] = []
        with self._lock:
            while self._dropped and len(handles) < _MOST_HANDLES_IN_A_CALL:
                handles.append(self._dropped.popleft())
        self._held.difference_update(handles)
        return handles

    def free(self, handles: list[str], call: Call) -> None:
        self._held.difference_update(handles)
        try:
            request = FreeRequest(handles=handles).SerializeToString()
            self._connection.unary("Free", request, call, self.name)
        except NotFoundError:
            pass  # Gone already, which is what was asked.
        except GradwireError:
            self.abandon(handles)
            raise

    def close(self) -> None:
        if self._used and self._connection.usable:
            # If this fails, the tensors go when the lease ends.
            with contextlib.suppress(GradwireError):
                request = FreeRequest(all=True).SerializeToString()
                self._connection.unary("Free", request, Call(_CLOSE_TIMEOUT), self.name)

    def _tend(self) -> None:
        renewed = time.monotonic()
        while self._still_needed():
            time.sleep(_POLL_SECONDS)
            try:
                if time.monotonic() - renewed >= self._renew_every:
                    self._connection.unary("RenewLease", b"", Call(_BACKGROUND_TIMEOUT), self.name)
                    renewed = time.monotonic()
                if dropped := self.take_dropped():
                    self.free(dropped, Call(_BACKGROUND_TIMEOUT))
            except GradwireError:
                time.sleep(min(1.0, self._renew_every / 2))

    def _still_needed(self) -> bool:
        with self._lock:
            self._tending = bool(self._held) and self._connection.usable
            return self._tending
