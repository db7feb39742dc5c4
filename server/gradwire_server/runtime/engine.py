"""The parts that all calls share: the device, the compiler, the scheduler and the state."""

from collections.abc import Callable
from functools import partial

from gradwire._shared.errors import DeviceLostError
from gradwire_server.compiler.compiler import Compiler, CompilerOptions
from gradwire_server.compiler.plan import Plan, Signature
from gradwire_server.compiler.program import Program
from gradwire_server.compiler.shapes import Target
from gradwire_server.device.interface import Backend
from gradwire_server.runtime.kernel_loader import KernelLoader
from gradwire_server.scheduling.limits import Limits
from gradwire_server.scheduling.scheduler import Scheduler
from gradwire_server.state.derived import DerivedMemory
from gradwire_server.state.functions import FunctionRegistry
from gradwire_server.state.groups import Groups
from gradwire_server.state.recent_calls import RecentCalls
from gradwire_server.state.residents import Residents

# Longer programs are compiled off the event loop.
_MOST_SLOTS_INLINE = 256


class Engine:
    def __init__(
        self, backend: Backend, limits: Limits, options: CompilerOptions | None = None
    ) -> None:
        self.backend = backend
        self.limits = limits
        self.kernels = KernelLoader(backend)
        self.derived_memory = DerivedMemory.of(backend)
        target = Target(backend.kind, backend.memory_limit, self.derived_memory.limit)
        self.compiler = Compiler(target, limits.cache_bytes, options or CompilerOptions())
        self.scheduler = Scheduler(backend, limits)
        self.budget, self.pool = self.scheduler.budget, self.scheduler.pool
        self.residents = Residents(self.budget, limits)
        self.recent_calls = RecentCalls(self.budget.limit, self.residents.bytes_of)
        self.groups = Groups(limits, self.budget.limit, self.recent_calls)
        self.functions = FunctionRegistry(limits, self.budget, self.groups, self.residents)
        self.on_device_lost: Callable[[DeviceLostError], None] = lambda error: None
        backend.enter_thread()

    async def plan(self, program: Program, signature: Signature, *, as_sent: bool) -> Plan:
        if (plan := self.compiler.known_plan(program, signature, as_sent)) is not None:
            return plan
        make = partial(self.compiler.plan, program, signature, as_sent)
        if program.slot_count <= _MOST_SLOTS_INLINE and not program.is_long:
            return make()
        return await self.scheduler.offload(make, short=not program.is_long)

    def close(self) -> None:
        self.kernels.close()
        self.scheduler.close()
