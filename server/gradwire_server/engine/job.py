"""One call's way through the engine: check, admit, upload, run, and let go of everything."""

import contextlib
import math
import mmap
import time
from collections.abc import Callable, Sequence

from gradwire._errors import DeviceLostError, NeedsStreamError
from gradwire._tensors import FLOATS, Array
from gradwire._wire import aligned
from gradwire_server.backends.base import DeviceArray
from gradwire_server.engine.admission import SMALL_WORK, Admission
from gradwire_server.engine.engine import Engine, Lane
from gradwire_server.engine.execution import Execution, Outgrown, Shortfall
from gradwire_server.engine.handoff import Handoff
from gradwire_server.engine.limits import format_size
from gradwire_server.engine.plan import Plan, make_plan
from gradwire_server.engine.program import Argument, Program
from gradwire_server.engine.segment import SegmentSpace
from gradwire_server.engine.store import Resident
from gradwire_server.ops.contract import Spec

# Longer programs are planned off the event loop, and their plans are not kept.
_MOST_CACHED_SLOTS = 256


class Job:
    """Use as a context manager, on the event loop. Whatever happens, leaving it frees the call."""

    plan: Plan
    # The most bytes that the results may take, if they must fit one message.
    result_limit: int | None = None
    _admission: Admission
    _execution: Execution

    def __init__(
        self,
        engine: Engine,
        program: Program,
        arguments: Sequence[Argument],
        lease: str = "",
        keep_as: Sequence[str] = (),
    ) -> None:
        self._engine = engine
        self.program = program
        self._arguments = arguments
        self._lease = lease
        self.keep_as = list(keep_as)
        self._pinned: dict[int, Resident] = {}
        self._handoff = Handoff()
        self._entered = self._uploading = False
        # The slots and specs of the arguments whose bytes are still to come.
        self.streamed: list[tuple[int, Spec]] = []
        self.fetched: list[DeviceArray] = []
        self.kept: list[Spec] = []
        # The fetched tensors on the host, if the call has a `result_limit`.
        self.results: list[Array] = []
        self.kernel_seconds = 0.0

    def __enter__(self) -> "Job":
        if self._lease:
            self._engine.store.begin_call(self._lease)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._handoff.running:
            # Its memory is in use until the worker notices.
            self._execution.cancelled = True
            self._handoff.on_end = self._release
        else:
            self._release(error)

    @property
    def queue_seconds(self) -> float:
        return self._admission.waited

    async def check(self) -> None:
        engine, program, specs = self._engine, self.program, []
        for index, argument in enumerate(self._arguments):
            spec, handle = argument.spec, argument.handle
            if handle is not None:
                resident = engine.store.pin(self._lease, handle, program.argument_labels[index])
                self._pinned[index] = resident
                spec = Spec(resident.array.dtype, resident.array.shape)
            assert spec is not None
            specs.append((spec, handle is not None))
        if program.slot_count <= _MOST_CACHED_SLOTS and not program.is_long:
            self.plan = engine.cached_plan(program, tuple(specs))
        else:
            self.plan = await engine.aside(
                lambda: make_plan(program, tuple(specs)), short=not program.is_long
            )
        if self.keep_as:
            engine.store.require_room(self._lease, self.keep_as)
        engine.budget.require_possible(program.name, self.plan.peak_bytes)
        self.require_results_fit(self.plan.result_bytes)

    def require_results_fit(self, size: int) -> None:
        if self.result_limit is not None and size > self.result_limit:
            raise NeedsStreamError(
                f"{self.program.name}: the results take {format_size(size)}, more than the "
                f"{format_size(self.result_limit)} that fit one message (--max-message-size); "
                "use RunStream"
            )

    async def admit(self, timeout: float | None, *, streams: bool = False) -> None:
        """Waits for the call's turn. `timeout` is the seconds left to its deadline."""
        engine, plan = self._engine, self.plan
        self._admission = admission = Admission(engine, plan, timeout)
        self._execution = execution = Execution(
            plan, engine.backend, engine.kernels, engine.budget, admission.reservation
        )
        self._entered = True
        to_come = (a.spec.nbytes for a in self._arguments if a.spec and a.values is None)
        await admission.enter(sum(to_come) if streams else None)
        if admission.lane is Lane.SMALL and not plan.certain:
            execution.work_left = SMALL_WORK
        slots = self.program.argument_slots
        for index, argument in enumerate(self._arguments):
            spec, values = argument.spec, argument.values
            if spec is None:
                execution.tensors[slots[index]] = self._pinned[index].array
            elif values is None:
                self.streamed.append((slots[index], spec))
            elif values.shape == spec.shape and engine.backend.on_host:
                execution.own(slots[index], values)
            else:
                execution.pending[slots[index]] = (spec, values)
        self._arguments = ()

    @property
    def segment_bytes(self) -> int:
        arguments = sum(aligned(spec.nbytes) for _, spec in self.streamed)
        return arguments + self.plan.aligned_result_bytes

    @property
    def segment_offsets(self) -> list[int | None]:
        """Where each fetched tensor lies in the call's segment, if it does."""
        segment = self._execution.segment
        return [segment.offsets.get(slot) if segment else None for slot in self.program.fetch]

    async def use_segment(self, memory: mmap.mmap) -> None:
        """Takes every streamed argument from shared memory."""
        execution = self._execution

        def lay_out() -> None:
            execution.segment = segment = SegmentSpace(memory, self.program)
            kept = set(self.program.keep)
            for slot, spec in self.streamed:
                view = segment.next_argument(spec)
                if spec.dtype not in FLOATS or slot in kept or not self._engine.backend.on_host:
                    execution.pending[slot] = (spec, view)
                else:
                    execution.own(slot, view)

        await self._prepare(lay_out, on_worker=self.program.is_long)

    async def begin_upload(self) -> None:
        backend, self._uploading = self._engine.backend, True

        def allocate() -> None:
            for slot, spec in self.streamed:
                self._execution.own(slot, backend.empty(spec.shape, spec.dtype))

        # A GPU may wait for all its streams before it gives memory.
        slow = self.program.is_long or not backend.on_host
        await self._prepare(allocate, on_worker=slow and bool(self.streamed))

    def write(self, index: int, offset: int, data: memoryview) -> None:
        self._engine.backend.write(self._execution.tensors[self.streamed[index][0]], offset, data)

    async def run(self) -> None:
        """Computes the results. Kept tensors go to the store only if all has gone well."""
        execution, engine, program = self._execution, self._engine, self.program
        if self._uploading:
            execution.upload_mark = engine.backend.mark_writes()
        while True:
            try:
                await self._advance()
                break
            except Outgrown:
                execution.work_left = math.inf
                self._admission.move_to(Lane.LARGE)
                continue
            except Shortfall as shortfall:
                needed = shortfall.size
            await self._admission.grow(needed)
        if program.keep:
            kept = [execution.tensors[slot] for slot in program.keep]
            engine.store.keep(self._lease, self.keep_as, kept, self._admission.reservation)
            self.kept = [Spec(array.dtype, array.shape) for array in kept]
        execution.tensors.clear()

    def shrink(self) -> None:
        """Gives back its place and all but the results' memory, since a download may be slow."""
        self._admission.leave_queue()
        self._engine.budget.shrink(self._admission.reservation, self._execution.bytes_to_fetch())

    async def _prepare(self, function: Callable[[], None], *, on_worker: bool) -> None:
        if on_worker:
            await self._handoff.run(self._engine.pool, function, small=True)
        else:
            function()

    async def _advance(self) -> None:
        admission, pool = self._admission, self._engine.pool
        if admission.lane is None:
            self._advance_here()
            return

        def on_worker() -> None:
            admission.end_wait()
            admission.require_time_left()
            self._advance_here()

        self._execution.share_with(pool)
        admission.begin_wait()
        await self._handoff.run(pool, on_worker, small=admission.lane is Lane.SMALL)

    def _advance_here(self) -> None:
        started = time.perf_counter()
        try:
            self._execution.advance()
        finally:
            self.kernel_seconds += time.perf_counter() - started
        self.fetched = [self._execution.tensors[slot] for slot in self.program.fetch]
        if self.result_limit is not None:
            if not self.plan.certain:
                self.require_results_fit(sum([array.nbytes for array in self.fetched]))
            self.results = list(map(self._engine.backend.to_host, self.fetched))

    def _release(self, error: BaseException | None) -> None:
        engine = self._engine
        if self._uploading:
            # Chunks may still be on their way to memory that is about to be reused.
            with contextlib.suppress(DeviceLostError):
                engine.backend.synchronize()
        self.fetched, self.results, self._arguments = [], [], ()
        if self._entered:
            self._execution.tensors.clear()
            self._execution.pending.clear()
            self._execution.segment = None
            self._admission.leave()
            if self.kernel_seconds and (self.plan.work > SMALL_WORK or not self.plan.certain):
                engine.forecast.learn(self.plan, self.kernel_seconds, finished=error is None)
        while self._pinned:
            engine.store.unpin(self._pinned.popitem()[1])
        if self._lease:
            engine.store.end_call(self._lease)
        if isinstance(error, DeviceLostError):
            engine.on_device_lost(error)
