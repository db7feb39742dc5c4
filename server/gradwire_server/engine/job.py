"""One call's way through the engine: check, admit, upload, run, and let go of everything."""

import asyncio
import contextlib
import mmap
import time
from collections.abc import Sequence

from gradwire._errors import NeedsStreamError
from gradwire._tensors import FLOATS
from gradwire._wire import aligned
from gradwire_server.backends.base import DeviceArray, DeviceLostError
from gradwire_server.engine.admission import Admission
from gradwire_server.engine.engine import Engine, Lane
from gradwire_server.engine.execution import Execution, Shortfall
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
        self._handoff = Handoff(engine.pool)
        self._entered = self._uploading = False
        # The slots and specs of the arguments whose bytes are still to come.
        self.streamed: list[tuple[int, Spec]] = []
        self.fetched: list[DeviceArray] = []
        self.kept: list[Spec] = []
        self.kernel_seconds = 0.0

    def __enter__(self) -> "Job":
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
        if program.slot_count <= _MOST_CACHED_SLOTS:
            self.plan = engine.cached_plan(program, tuple(specs))
        else:
            self.plan = await asyncio.to_thread(make_plan, program, tuple(specs))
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
        self._admission = admission = Admission(engine, plan, streams, timeout)
        self._execution = execution = Execution(
            plan, engine.backend, engine.kernels, engine.budget, admission.reservation
        )
        self._entered = True
        await admission.enter()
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

    def use_segment(self, memory: mmap.mmap) -> None:
        """Takes every streamed argument from shared memory."""
        execution = self._execution
        execution.segment = segment = SegmentSpace(memory, self.program)
        for slot, spec in self.streamed:
            view = segment.next_argument(spec)
            private = spec.dtype not in FLOATS or slot in self.program.keep
            if private or not self._engine.backend.on_host:
                execution.pending[slot] = (spec, view)
            else:
                execution.own(slot, view)

    def begin_upload(self) -> None:
        self._uploading = True
        for slot, spec in self.streamed:
            self._execution.own(slot, self._engine.backend.empty(spec.shape, spec.dtype))

    def write(self, index: int, offset: int, data: memoryview) -> None:
        self._engine.backend.write(self._execution.tensors[self.streamed[index][0]], offset, data)

    async def run(self) -> None:
        """Computes the results. Kept tensors go to the store only if all has gone well."""
        execution, engine, program = self._execution, self._engine, self.program
        if self._uploading:
            execution.upload_mark = engine.backend.mark_writes()
        while shortfall := await self._advance():
            await self._admission.grow(shortfall)
        self._admission.leave_queue()
        self.fetched = [execution.tensors[slot] for slot in program.fetch]
        if not self.plan.certain:
            self.require_results_fit(sum([array.nbytes for array in self.fetched]))
        if program.keep:
            kept = [execution.tensors[slot] for slot in program.keep]
            engine.store.keep(self._lease, self.keep_as, kept, self._admission.reservation)
            self.kept = [Spec(array.dtype, array.shape) for array in kept]
        execution.tensors.clear()

    def shrink(self) -> None:
        """Gives back all but the results' memory, ahead of a download that may be slow."""
        self._engine.budget.shrink(self._admission.reservation, self._execution.bytes_to_fetch())

    async def _advance(self) -> int:
        """Returns 0 when done, or the size to which the reservation must grow."""
        admission, pool = self._admission, self._engine.pool
        if admission.lane is None:
            return self._advance_here()

        def on_worker() -> int:
            admission.end_wait()
            admission.require_time_left()
            return self._advance_here()

        self._execution.share_with(pool)
        admission.begin_wait()
        return await self._handoff.run(on_worker, small=admission.lane is Lane.SMALL)

    def _advance_here(self) -> int:
        started = time.perf_counter()
        try:
            self._execution.advance()
        except Shortfall as shortfall:
            return shortfall.size
        finally:
            self.kernel_seconds += time.perf_counter() - started
        return 0

    def _release(self, error: BaseException | None) -> None:
        engine = self._engine
        if self._uploading:
            # Chunks may still be on their way to memory that is about to be reused.
            with contextlib.suppress(DeviceLostError):
                engine.backend.synchronize()
        self.fetched = []
        if self._entered:
            self._execution.tensors.clear()
            self._execution.pending.clear()
            self._execution.segment = None
            self._admission.leave(finished=error is None)
        while self._pinned:
            engine.store.unpin(self._pinned.popitem()[1])
        if isinstance(error, DeviceLostError):
            engine.on_device_lost(error)
