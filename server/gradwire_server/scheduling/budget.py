"""The one memory budget: every tensor is charged to it before it is allocated."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gradwire._shared.errors import BusyError, ResourceExhaustedError
from gradwire_server.scheduling.limits import format_size

# Requests up to this size skip the line, and may use the headroom that larger ones leave.
_SMALL_BYTES = 256 << 10
_MOST_HEADROOM = 16 << 20


@dataclass(eq=False, slots=True)
class Reservation:
    """The bytes that one call holds. Only the budget changes it."""

    owner: str
    size: int = 0
    # The most that it has held, and how much of that has outlived the call.
    peak: int = 0
    stored: int = 0


@dataclass(eq=False)
class _Waiter:
    reservation: Reservation
    size: int
    granted: asyncio.Future[None]


class Budget:
    """Grants memory in arrival order. Workers may call `try_grow`; the rest is for the event loop.

    A call that waits holds nothing, unless its values turned out to need more than its shapes
    did. Such a call goes first, and is refused if only other such calls stand in its way, so
    nothing waits for ever.
    """

    def __init__(self, limit: int, make_room: Callable[[int, int], None] | None = None) -> None:
        """`make_room(in use, just granted)` is called about once for each MiB that is granted."""
        self.limit = limit
        self.in_use = 0
        # What outlives calls: resident tensors, variables and published functions.
        self.resident = 0
        # The part of `resident` that was freed, and goes when the calls that read it end.
        self.leaving = 0
        self._make_room = make_room
        self._headroom = min(_MOST_HEADROOM, limit // 32)
        self._waiters: deque[_Waiter] = deque()
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @property
    def room(self) -> int:
        """The most that one call could get."""
        return self.limit - self.resident

    def try_grow(self, reservation: Reservation, size: int) -> bool:
        """Raises the reservation to `size` if that needs no wait."""
        with self._lock:
            in_line = self._waiters and size > _SMALL_BYTES and not reservation.size
            return not in_line and self._take(reservation, size)

    async def grow(self, reservation: Reservation, size: int) -> None:
        if self.try_grow(reservation, size):
            return
        self.require_possible(reservation.owner, size)
        waiter = _Waiter(reservation, size, asyncio.get_running_loop().create_future())
        with self._lock:
            if reservation.size or size <= _SMALL_BYTES:
                self._waiters.appendleft(waiter)
            else:
                self._waiters.append(waiter)
        try:
            self._serve()
            await waiter.granted
        finally:
            if waiter in self._waiters:
                with self._lock:
                    self._waiters.remove(waiter)
                self._serve()

    def require_possible(self, owner: str, size: int) -> None:
        if size > self.room:
            needs = f"{owner}: the call needs {format_size(size)}"
            limit = f"the memory limit of {format_size(self.limit)} (--memory-limit)"
            if size > self.limit:
                raise ResourceExhaustedError(f"{needs}, more than {limit}")
            passing = size <= self.room + self.leaving
            raise (BusyError if passing else ResourceExhaustedError)(
                f"{needs}, but variables and resident tensors hold "
                f"{format_size(self.resident)} of {limit}"
            )

    def shrink(self, reservation: Reservation, size: int = 0) -> None:
        if size < reservation.size:
            with self._lock:
                self.in_use -= reservation.size - size
                reservation.size = size
            self._serve()

    def make_resident(self, reservation: Reservation, size: int) -> None:
        reservation.size -= size
        reservation.stored += size
        self.resident += size
        self._serve()

    def free_resident(self, size: int) -> None:
        with self._lock:
            self.in_use -= size
            self.resident -= size
        self._serve()

    def _take(self, reservation: Reservation, size: int) -> bool:
        others = self.in_use - reservation.size
        alone = others == self.resident
        room = self.limit if alone or size <= _SMALL_BYTES else self.limit - self._headroom
        if others + size > room:
            return False
        before, self.in_use, reservation.size = self.in_use, others + size, size
        reservation.peak = max(reservation.peak, size)
        if self._make_room is not None and self.in_use >> 20 > before >> 20:
            self._make_room(self.in_use, self.in_use - before)
        return True

    def _serve(self) -> None:
        while self._waiters:
            with self._lock:
                waiter = self._waiters[0]
                if not self._settle(waiter):
                    return
                self._waiters.popleft()

    def _settle(self, waiter: _Waiter) -> bool:
        """Grants or refuses the first in line. False if it should go on waiting."""
        if waiter.granted.done():
            return True
        if self._take(waiter.reservation, waiter.size):
            waiter.granted.set_result(None)
            return True
        try:
            self.require_possible(waiter.reservation.owner, waiter.size)
        except ResourceExhaustedError as error:
            waiter.granted.set_exception(error.with_traceback(None))
            return True
        if self.in_use > self.resident + sum(other.reservation.size for other in self._waiters):
            return False
        waiter.granted.set_exception(
            BusyError(
                f"{waiter.reservation.owner}: calls that are waiting for more memory hold the "
                f"rest of the memory limit of {format_size(self.limit)} (--memory-limit)"
            )
        )
        return True
