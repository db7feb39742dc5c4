"""What one call holds of the queue and the budget, and its waits for them."""

import math
from collections.abc import Awaitable
from time import perf_counter

from gradwire._shared.errors import BusyError
from gradwire_server.compiler.plan import Plan
from gradwire_server.runtime.engine import Engine, Lane
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.scheduling.clients import CURRENT_CLIENT, CURRENT_LEASE

# In elements. A tiny call takes less time than waking a worker, so the event loop runs it. A small
# one takes about as long as a slice, so it gets in between the slices of large ones.
_TINY_WORK = 1 << 16
SMALL_WORK = 1 << 21
# Calls vary, and one that expires halfway wastes all that it was given.
_FORECAST_MARGIN = 2


class Admission:
    def __init__(self, engine: Engine, plan: Plan, timeout: float | None) -> None:
        self._engine = engine
        self._plan = plan
        # The call may outlast its task.
        self._client, self._lease = CURRENT_CLIENT.get(), CURRENT_LEASE.get()
        self._deadline = math.inf if timeout is None else perf_counter() + timeout
        self._is_paced = False
        self.reservation = Reservation(plan.program.name)
        # None while the call holds no place in the queue.
        self.lane: Lane | None = None
        self.waited = self._waited_since_check = 0.0
        self._waiting_since: float | None = None

    async def enter(self, upload_bytes: int | None) -> None:
        """Takes a place in the queue, and waits for the memory that the plan needs.

        `upload_bytes` is None unless the call is a stream.
        """
        engine, plan = self._engine, self._plan
        wanted = max(plan.peak_bytes, min(plan.wanted_bytes, engine.budget.room))
        tiny = plan.certain and plan.work <= _TINY_WORK and engine.backend.on_host
        # A stream always takes a place, because it goes on to wait for its client.
        if tiny and upload_bytes is None and engine.budget.try_grow(self.reservation, wanted):
            return
        self.move_to(Lane.SMALL if plan.work <= SMALL_WORK else Lane.LARGE)
        if self.lane is Lane.LARGE and upload_bytes is not None:
            await self.wait(engine.pacer.enter())
            self._is_paced = True
        await self.grow(wanted, upload_bytes or 0)

    async def grow(self, size: int, upload_bytes: int = 0) -> None:
        self.hold_place()
        await self.wait(self._engine.budget.grow(self.reservation, size))
        self.require_time_left(upload_bytes)

    def hold_place(self) -> None:
        """For a tiny call that has to wait after all."""
        if self.lane is None:
            self.move_to(Lane.SMALL)

    def move_to(self, lane: Lane) -> None:
        self._engine.take_place(self._plan.program.name, lane)
        self.leave_queue()
        self.lane = lane

    def begin_wait(self) -> None:
        self._waiting_since = perf_counter()

    def end_wait(self) -> None:
        if self._waiting_since is not None:
            seconds = perf_counter() - self._waiting_since
            self.waited += seconds
            self._waited_since_check += seconds
            self._waiting_since = None

    def require_time_left(self, upload_bytes: int = 0) -> None:
        """Gives the turn of a call that would expire halfway to one that waits behind it.

        Otherwise a line that is longer than the callers' deadlines would let none of them finish.
        """
        left = self._deadline - perf_counter()
        last_wait, self._waited_since_check = self._waited_since_check, 0.0
        if left < last_wait and self._engine.waiting_calls:
            plan = self._plan
            needed = self._engine.forecast.seconds(plan, upload_bytes + plan.result_bytes)
            if left < _FORECAST_MARGIN * needed:
                raise BusyError(
                    f"{plan.program.name}: after {self.waited:.3g} s in the queue, "
                    f"{max(0, left):.3g} s are left to the deadline, too few for a call that "
                    f"takes about {needed:.3g} s"
                )

    def leave_queue(self) -> None:
        if self.lane is not None:
            self._engine.leave_place(self.lane, self._client)
            self.lane = None

    def leave(self) -> None:
        self.end_wait()
        self.leave_queue()
        if self._is_paced:
            self._engine.pacer.leave()
        self._engine.recent_calls.note(self._client, self._lease, self.reservation)
        self._engine.budget.shrink(self.reservation)

    async def wait(self, turn: Awaitable[None]) -> None:
        self.begin_wait()
        await turn
        self.end_wait()
