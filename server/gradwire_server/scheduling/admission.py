"""What one call holds of the queue and the budget, and its waits for them."""

import math
from collections.abc import Awaitable
from time import perf_counter

from gradwire._shared.errors import BusyError
from gradwire_server.compiler.plan import Plan
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.scheduling.clients import CURRENT_CLIENT
from gradwire_server.scheduling.scheduler import Lane, Scheduler

# In elements. A tiny call takes less time than waking a worker, so the event loop runs it. A small
# one takes about as long as a slice, so it gets in between the slices of large ones.
_TINY_WORK = 1 << 16
SMALL_WORK = 1 << 21
# Calls vary, and one that expires halfway wastes all that it was given.
_FORECAST_MARGIN = 2


class Admission:
    def __init__(self, scheduler: Scheduler, plan: Plan, timeout: float | None) -> None:
        self._scheduler = scheduler
        self._plan = plan
        # Noted now, since a cancelled call lets go of its place outside its own task.
        self.client = CURRENT_CLIENT.get()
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
        scheduler, plan = self._scheduler, self._plan
        wanted = max(plan.peak_bytes, min(plan.wanted_bytes, scheduler.budget.room))
        tiny = plan.certain and plan.work <= _TINY_WORK and scheduler.may_run_on_loop
        # A stream always takes a place, because it goes on to wait for its client.
        if tiny and upload_bytes is None and scheduler.budget.try_grow(self.reservation, wanted):
            return
        self.move_to(Lane.SMALL if plan.work <= SMALL_WORK else Lane.LARGE)
        if self.lane is Lane.LARGE and upload_bytes is not None:
            await self.wait(scheduler.pacer.enter())
            self._is_paced = True
        await self.grow(wanted, upload_bytes or 0)

    async def grow(self, size: int, upload_bytes: int = 0) -> None:
        self.hold_place()
        await self.wait(self._scheduler.budget.grow(self.reservation, size))
        self.require_time_left(upload_bytes)

    def hold_place(self) -> None:
        """For a tiny call that has to wait after all."""
        if self.lane is None:
            self.move_to(Lane.SMALL)

    def move_to(self, lane: Lane) -> None:
        self._scheduler.take_place(self._plan.program.name, lane)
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
        """Refuses a call that would miss its deadline, if others are waiting behind it.

        Otherwise a line that is longer than the callers' deadlines would let none of them finish.
        """
        left = self._deadline - perf_counter()
        last_wait, self._waited_since_check = self._waited_since_check, 0.0
        if left < last_wait and self._scheduler.waiting_calls:
            plan = self._plan
            needed = self._scheduler.forecast.seconds(plan, upload_bytes + plan.result_bytes)
            if left < _FORECAST_MARGIN * needed:
                raise BusyError(
                    f"{plan.program.name}: after {self.waited:.3g} s in the queue, "
                    f"{max(0, left):.3g} s are left to the deadline, too few for a call that "
                    f"takes about {needed:.3g} s"
                )

    def leave_queue(self) -> None:
        if self.lane is not None:
            self._scheduler.leave_place(self.lane, self.client)
            self.lane = None

    def leave(self) -> None:
        self.end_wait()
        self.leave_queue()
        if self._is_paced:
            self._scheduler.pacer.leave()
        self._scheduler.budget.shrink(self.reservation)

    async def wait(self, turn: Awaitable[None]) -> None:
        self.begin_wait()
        await turn
        self.end_wait()
