"""What one call holds of the queue and the budget, and its waits for them."""

import math
import time
from collections.abc import Awaitable

from gradwire._errors import BusyError
from gradwire_server.engine.budget import Reservation
from gradwire_server.engine.engine import Engine, Lane
from gradwire_server.engine.plan import Plan

# In elements. A tiny call takes less time than waking a worker, so the event loop runs it. A small
# one takes about as long as a slice, so it gets in between the slices of large ones.
_TINY_WORK = 1 << 16
_SMALL_WORK = 1 << 21
# Calls vary, and one that expires halfway wastes all that it was given.
_FORECAST_MARGIN = 2


class Admission:
    def __init__(self, engine: Engine, plan: Plan, streams: bool, timeout: float | None) -> None:
        self._engine = engine
        self._plan = plan
        self._streams = streams
        self._timeout = math.inf if timeout is None else timeout
        self._arrived = time.perf_counter()
        self._in_turnstile = self._is_large = False
        self.reservation = Reservation(plan.program.name)
        # None while the call holds no place in the queue.
        self.lane: Lane | None = None
        self.waited = self._waited_since_check = 0.0
        self._waiting_since: float | None = None

    async def enter(self) -> None:
        """Takes a place in the queue, and waits for the memory that the plan needs."""
        engine, plan = self._engine, self._plan
        tiny = plan.certain and plan.work <= _TINY_WORK and engine.backend.on_host
        if tiny and engine.budget.try_grow(self.reservation, plan.peak_bytes):
            return
        self._take_place(Lane.SMALL if plan.work <= _SMALL_WORK else Lane.LARGE)
        self._is_large = self.lane is Lane.LARGE
        if self._is_large and self._streams:
            await self._wait(engine.turnstile.enter())
            self._in_turnstile = True
        await self.grow(plan.peak_bytes)

    async def grow(self, size: int) -> None:
        if self.lane is None:
            self._take_place(Lane.SMALL)
        await self._wait(self._engine.budget.grow(self.reservation, size))
        self.require_time_left()

    def begin_wait(self) -> None:
        self._waiting_since = time.perf_counter()

    def end_wait(self) -> None:
        if self._waiting_since is not None:
            seconds = time.perf_counter() - self._waiting_since
            self.waited += seconds
            self._waited_since_check += seconds
            self._waiting_since = None

    def require_time_left(self) -> None:
        """Refuses a call that has just waited longer than it has left, and would expire halfway.

        Otherwise a line that is longer than the callers' deadlines would let none of them finish.
        """
        left = self._timeout - self._served - self.waited
        last_wait, self._waited_since_check = self._waited_since_check, 0.0
        if self._is_large and left < last_wait:
            needed = self._engine.forecast.seconds(self._kind, self._plan.work)
            if left < _FORECAST_MARGIN * (needed - self._served):
                raise BusyError(
                    f"{self._plan.program.name}: after {self.waited:.3g} s in the queue, "
                    f"{max(0, left):.3g} s are left to the deadline, too few for a call that "
                    f"takes about {needed:.3g} s"
                )

    def leave_queue(self) -> None:
        if self.lane is not None:
            self._engine.leave_place(self.lane)
            self.lane = None

    def leave(self, *, finished: bool) -> None:
        engine = self._engine
        self.end_wait()
        self.leave_queue()
        if self._in_turnstile:
            engine.turnstile.leave()
        if self._is_large:
            engine.forecast.learn(self._kind, self._plan.work, self._served, finished=finished)
        engine.budget.shrink(self.reservation)

    @property
    def _served(self) -> float:
        """Seconds since the call arrived, less its waits."""
        return time.perf_counter() - self._arrived - self.waited

    @property
    def _kind(self) -> tuple[str, bool]:
        return self._plan.program.name, self._streams

    def _take_place(self, lane: Lane) -> None:
        self._engine.take_place(self._plan.program.name, lane)
        self.lane = lane

    async def _wait(self, turn: Awaitable[None]) -> None:
        self.begin_wait()
        await turn
        self.end_wait()
