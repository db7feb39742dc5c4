"""The parts that all calls share, and the rule for letting a call in."""

import time
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from gradwire._shared.errors import BusyError, DeviceLostError
from gradwire_server.compiler.compiler import Compiler, CompilerOptions
from gradwire_server.compiler.plan import Plan, Signature
from gradwire_server.compiler.program import Program
from gradwire_server.device.interface import Backend
from gradwire_server.runtime.kernel_loader import KernelLoader
from gradwire_server.scheduling.budget import Budget
from gradwire_server.scheduling.clients import CURRENT_CLIENT, ClientId, FairLimit
from gradwire_server.scheduling.forecast import Forecast
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.limits import Limits
from gradwire_server.scheduling.pacing import Pacer
from gradwire_server.scheduling.pool import WorkerPool
from gradwire_server.scheduling.recent_calls import RecentCalls
from gradwire_server.state.derived import DerivedMemory
from gradwire_server.state.groups import Groups
from gradwire_server.state.residents import Residents

_Result = TypeVar("_Result")

# How long the server counts as under pressure after it has turned a call away.
_PRESSURE_SECONDS = 2.0
# Longer programs are planned off the event loop.
_MOST_SLOTS_INLINE = 256


class Lane(Enum):
    """Each has its own places in the queue, so that large calls cannot lock small ones out."""

    SMALL = auto()
    LARGE = auto()


class Engine:
    def __init__(
        self, backend: Backend, limits: Limits, options: CompilerOptions | None = None
    ) -> None:
        self.backend = backend
        self.limits = limits
        self.kernels = KernelLoader(backend)
        self.budget = Budget(backend.memory_limit, backend.make_room)
        self.pacer = Pacer()
        self.forecast = Forecast()
        self.residents = Residents(self.budget, limits)
        self.recent_calls = RecentCalls(self.budget.limit, self.residents.bytes_of)
        self.groups = Groups(limits, self.budget.limit, self.recent_calls)
        self.pool = WorkerPool(limits.workers or backend.default_workers, backend.enter_thread)
        # One thread, so that only one long program at a time takes memory and the GIL to be read.
        self._clerk = WorkerPool(1, lambda: None)
        self.derived_memory = DerivedMemory.of(backend)
        self.compiler = Compiler(
            backend.kind,
            limits.cache_bytes,
            self.derived_memory.limit,
            options or CompilerOptions(),
        )
        self.on_device_lost: Callable[[DeviceLostError], None] = lambda error: None
        # Calls that hold a place in the queue.
        places = self.pool.workers + limits.queue
        self._active = {lane: FairLimit(places, spare=limits.queue // 4) for lane in Lane}
        self._refused_at = -_PRESSURE_SECONDS
        backend.enter_thread()

    @property
    def active_calls(self) -> int:
        return sum([places.taken for places in self._active.values()])

    @property
    def waiting_calls(self) -> int:
        return self.pacer.waiting + self.budget.waiting + self.pool.queued

    @property
    def under_pressure(self) -> bool:
        return self.budget.waiting > 0 or time.monotonic() - self._refused_at < _PRESSURE_SECONDS

    async def offload(self, paperwork: Callable[[], _Result], *, short: bool = False) -> _Result:
        """Runs Python that would hold the event loop up: reading, planning or encoding."""
        return await Handoff().run(self._clerk, paperwork, small=short)

    async def plan(self, program: Program, signature: Signature, *, as_sent: bool) -> Plan:
        if (plan := self.compiler.known_plan(program, signature, as_sent)) is not None:
            return plan
        make = partial(self.compiler.plan, program, signature, as_sent)
        if program.slot_count <= _MOST_SLOTS_INLINE and not program.is_long:
            return make()
        return await self.offload(make, short=not program.is_long)

    def close(self) -> None:
        self.kernels.close()
        self.pool.close()
        self._clerk.close()

    def note_refusal(self) -> None:
        self._refused_at = time.monotonic()

    def take_place(self, name: str, lane: Lane) -> None:
        if not self._active[lane].try_take(CURRENT_CLIENT.get()):
            self.note_refusal()
            raise BusyError(
                f"{name}: the queue is full, with {self._active[lane].taken} calls for "
                f"{self.pool.workers} workers and {self.limits.queue} places (--queue)"
            )

    def leave_place(self, lane: Lane, client: ClientId | None = None) -> None:
        self._active[lane].give_back(client or CURRENT_CLIENT.get())
