"""What all calls share and wait for: places in the queue, memory and threads."""

import time
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from gradwire._shared.errors import BusyError
from gradwire_server.device.interface import Backend
from gradwire_server.scheduling.budget import Budget
from gradwire_server.scheduling.clients import CURRENT_CLIENT, ClientId, FairLimit
from gradwire_server.scheduling.forecast import Forecast
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.limits import Limits
from gradwire_server.scheduling.pacing import Pacer
from gradwire_server.scheduling.pool import WorkerPool

_Result = TypeVar("_Result")

# How long the server counts as under pressure after it has turned a call away.
_PRESSURE_SECONDS = 2.0


class Lane(Enum):
    """Each has its own places in the queue, so that large calls cannot lock small ones out."""

    SMALL = auto()
    LARGE = auto()


class Scheduler:
    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.budget = Budget(backend.memory_limit, backend.make_room)
        self.pacer = Pacer()
        self.forecast = Forecast()
        self.pool = WorkerPool(limits.workers or backend.default_workers, backend.enter_thread)
        # A wait for a GPU would hold the event loop up, however tiny the call.
        self.may_run_on_loop = backend.on_host
        # One thread, so that only one long program at a time takes memory and the GIL to be read.
        self._offload_thread = WorkerPool(1, lambda: None)
        self._queue_length = limits.queue
        places = self.pool.workers + limits.queue
        self._places = {lane: FairLimit(places, spare=limits.queue // 4) for lane in Lane}
        self._refused_at = -_PRESSURE_SECONDS

    @property
    def active_calls(self) -> int:
        return sum([places.taken for places in self._places.values()])

    @property
    def waiting_calls(self) -> int:
        return self.pacer.waiting + self.budget.waiting + self.pool.queued

    @property
    def under_pressure(self) -> bool:
        return self.budget.waiting > 0 or time.monotonic() - self._refused_at < _PRESSURE_SECONDS

    def note_refusal(self) -> None:
        self._refused_at = time.monotonic()

    def take_place(self, name: str, lane: Lane) -> None:
        if not self._places[lane].try_take(CURRENT_CLIENT.get()):
            self.note_refusal()
            raise BusyError(
                f"{name}: the queue is full, with {self._places[lane].taken} calls for "
                f"{self.pool.workers} workers and {self._queue_length} places (--queue)"
            )

    def leave_place(self, lane: Lane, client: ClientId | None = None) -> None:
        self._places[lane].give_back(client or CURRENT_CLIENT.get())

    async def offload(self, function: Callable[[], _Result], *, short: bool = False) -> _Result:
        """Runs Python that would hold the event loop up: decoding, compiling or encoding."""
        return await Handoff().run(self._offload_thread, function, small=short)

    def close(self) -> None:
        self.pool.close()
        self._offload_thread.close()
