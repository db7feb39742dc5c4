"""The client's lease: renewed in the background while it may hold tensors."""

import contextlib
import itertools
import secrets
import threading
import time

from gradwire._connection.rpcs import Connection
from gradwire._shared.call import Call
from gradwire._shared.errors import GradwireError, NotFoundError
from gradwire.v1.service_pb2 import FreeRequest, RenewLeaseResponse

_POLL_SECONDS = 0.05
_BACKGROUND_TIMEOUT = 5.0
_CLOSE_TIMEOUT = 2.0
# Until the server has told: the shortest that it may be set to.
_SHORTEST_LEASE_SECONDS = 1.0
# Small enough for the lowest message limit.
MOST_HANDLES_IN_A_CALL = 1000


class Lease:
    """A dropped handle stays listed until the server has confirmed that it is gone.

    Every call can then free it first, and none can overtake another that is freeing it.
    """

    def __init__(self, connection: Connection) -> None:
        self.name = secrets.token_hex(16)
        # Handles appear in error messages, so they share nothing with the lease's name.
        self._prefix = secrets.token_hex(8)
        self._serials = itertools.count()
        self._connection = connection
        # The handles that the server may hold, and those of them that nobody needs.
        self._held: set[str] = set()
        self._dropped: dict[str, None] = {}
        self._seconds = _SHORTEST_LEASE_SECONDS
        self._used = False
        self._lock = threading.Lock()
        self._tending = False

    def new_handles(self, count: int) -> list[str]:
        """Renewal starts now, since the call may go on downloading long after it has kept them."""
        handles = [f"{self._prefix}{next(self._serials):08x}" for _ in range(count)]
        if handles:
            with self._lock:
                self._used = True
                self._held.update(handles)
                if not self._tending:
                    threading.Thread(target=self._tend, name="gradwire-lease", daemon=True).start()
                    self._tending = True
        return handles

    def note_kept(self, lease_seconds: float) -> None:
        self._seconds = lease_seconds or self._seconds
        self._connection.lease_patience = self._seconds / 2

    def drop(self, handle: str) -> None:
        """Frees a tensor soon. Safe in a finalizer: it takes no lock and does no I/O."""
        if handle in self._held:
            self._dropped[handle] = None

    def dropped(self) -> list[str]:
        return list(self._dropped.copy())

    def note_freed(self, handles: list[str]) -> None:
        self._held.difference_update(handles)
        for handle in handles:
            self._dropped.pop(handle, None)

    def free(self, handles: list[str], call: Call) -> None:
        for start in range(0, len(handles), MOST_HANDLES_IN_A_CALL):
            batch = handles[start : start + MOST_HANDLES_IN_A_CALL]
            request = FreeRequest(handles=batch).SerializeToString()
            # Gone already is what was asked.
            with contextlib.suppress(NotFoundError):
                self._connection.unary("Free", request, call, self.name)
            self.note_freed(batch)

    def close(self) -> None:
        if self._used and self._connection.usable:
            # If this fails, the tensors go when the lease ends.
            with contextlib.suppress(GradwireError):
                request = FreeRequest(all=True).SerializeToString()
                self._connection.unary("Free", request, Call(_CLOSE_TIMEOUT), self.name)

    def _tend(self) -> None:
        renewed, waiting = time.monotonic(), set[str]()
        while self._still_needed():
            time.sleep(_POLL_SECONDS)
            period = self._seconds / 4
            # A reply may be stuck behind a download, and must not hold up the next renewal.
            timeout = min(period, _BACKGROUND_TIMEOUT)
            try:
                if time.monotonic() - renewed >= period:
                    reply = self._connection.unary("RenewLease", b"", Call(timeout), self.name)
                    self._seconds = RenewLeaseResponse.FromString(reply).lease_seconds or period * 4
                    renewed = time.monotonic()
                # In a loop, the next call frees them at no cost.
                overdue, waiting = waiting, set(self.dropped())
                self.free(list(overdue & waiting), Call(timeout))
            except GradwireError:
                time.sleep(min(1.0, period / 2))

    def _still_needed(self) -> bool:
        with self._lock:
            if len(self._held) <= len(self._dropped):
                self._connection.lease_patience = 0.0
            self._tending = bool(self._held) and self._connection.usable
            return self._tending
