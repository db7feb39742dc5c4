"""The parts that all calls share, and the rule for letting a call in."""

import time
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import TypeVar

from gradwire._errors import BusyError, DeviceLostError
from gradwire_server import ops
from gradwire_server.backends.base import Backend
from gradwire_server.engine.budget import Budget
from gradwire_server.engine.execution import SHAPE_KERNELS
from gradwire_server.engine.forecast import Forecast
from gradwire_server.engine.handoff import Handoff
from gradwire_server.engine.limits import Limits
from gradwire_server.engine.plan import make_plan
from gradwire_server.engine.pool import WorkerPool
from gradwire_server.engine.store import Store
from gradwire_server.engine.turnstile import Turnstile

_Result = TypeVar("_Result")

# How long the server counts as under pressure after it has turned a call away.
_PRESSURE_SECONDS = 2.0


class Lane(Enum):
    """Each has its own places in the queue, so that large calls cannot lock small ones out."""

    SMALL = auto()
    LARGE = auto()


class Engine:
    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.backend = backend
        self.limits = limits
        self.kernels = ops.load_kernels(backend.kind) | SHAPE_KERNELS
        backend.load_kernels()
        self.budget = Budget(backend.memory_limit, backend.make_room)
        self.turnstile = Turnstile()
        self.forecast = Forecast()
        self.store = Store(self.budget, limits)
        self.pool = WorkerPool(limits.workers or backend.default_workers, backend.enter_thread)
        # One thread, so that only one long program at a time takes memory and the GIL to be read.
        self._clerk = WorkerPool(1, lambda: None)
        # A training loop sends the same program with the same shapes again and again.
        self.cached_plan = lru_cache(maxsize=512)(make_plan)
        self.on_device_lost: Callable[[DeviceLostError], None] = lambda error: None
        # Calls that hold a place in the queue.
        self._active = dict.fromkeys(Lane, 0)
        self._refused_at = -_PRESSURE_SECONDS
        backend.enter_thread()

    @property
    def active_calls(self) -> int:
        return sum(self._active.values())

    @property
    def waiting_calls(self) -> int:
        return self.turnstile.waiting + self.budget.waiting + self.pool.queued

    @property
    def under_pressure(self) -> bool:
        return self.budget.waiting > 0 or time.monotonic() - self._refused_at < _PRESSURE_SECONDS

    async def aside(self, paperwork: Callable[[], _Result], *, short: bool = False) -> _Result:
        """Runs Python that would hold the event loop up: reading, planning or encoding."""
        return await Handoff().run(self._clerk, paperwork, small=short)

    def close(self) -> None:
        self.pool.close()
        self._clerk.close()

    def note_refusal(self) -> None:
        self._refused_at = time.monotonic()

    def take_place(self, name: str, lane: Lane) -> None:
        if self._active[lane] >= self.pool.workers + self.limits.queue:
            self.note_refusal()
            raise BusyError(
                f"{name}: the queue is full, with {self._active[lane]} calls for "
                f"{self.pool.workers} workers and {self.limits.queue} places (--queue)"
            )
        self._active[lane] += 1

    def leave_place(self, lane: Lane) -> None:
        self._active[lane] -= 1
