"""One call's way through the engine: check, admit, upload, run, and let go of everything."""

import asyncio
import contextlib
import mmap
import time
from collections.abc import Awaitable, Sequence
from traceback import clear_frames

from gradwire._errors import NeedsStreamError
from gradwire._tensors import FLOATS
from gradwire._wire import aligned
from gradwire_server.backends.base import DeviceArray, DeviceLostError
from gradwire_server.engine.budget import Reservation
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.execution import Execution, Shortfall
from gradwire_server.engine.limits import format_size
from gradwire_server.engine.plan import Plan, make_plan
from gradwire_server.engine.program import Argument, Program
from gradwire_server.engine.segment import SegmentSpace
from gradwire_server.engine.store import Resident
from gradwire_server.ops.contract import Spec

# In elements. A tiny call takes less time than waking a worker, so the event loop runs it. A small
# one takes about as long as a slice, so it gets in between the slices of large ones.
_TINY_WORK = 1 << 16
_SMALL_WORK = 1 << 21
# Longer programs are planned off the event loop, and their plans are not kept.
_MOST_CACHED_SLOTS = 256


class Job:
    """Use as a context manager, on the event loop. Whatever happens, leaving it frees the call."""

    plan: Plan
    # The most bytes that the results may take, if they must fit one message.
    result_limit: int | None = None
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
        self._reservation = Reservation(program.name)
        self._pinned: dict[int, Resident] = {}
        self._place: bool | None = None
        self._in_turnstile = False
        self._admitted = self._on_worker = self._closed = self._uploading = False
        # The slots and specs of the arguments whose bytes are still to come.
        self.streamed: list[tuple[int, Spec]] = []
        self.fetched: list[DeviceArray] = []
        self.kept: list[Spec] = []
        self.queue_seconds = self.kernel_seconds = 0.0

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._closed = True
        if self._on_worker:
            # Its memory is in use until the worker notices.
            self._execution.cancelled = True
        else:
            self._release()
        if isinstance(error, DeviceLostError):
            self._engine.on_device_lost(error)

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
        engine.budget.require_possible(self._reservation, self.plan.peak_bytes)
        self.require_results_fit(self.plan.result_bytes)

    def require_results_fit(self, size: int) -> None:
        if self.result_limit is not None and size > self.result_limit:
            raise NeedsStreamError(
                f"{self.program.name}: the results take {format_size(size)}, more than the "
                f"{format_size(self.result_limit)} that fit one message (--max-message-size); "
                "use RunStream"
            )

    async def admit(self) -> None:
        """Takes a place in the queue, and waits for the memory that the plan needs."""
        engine, plan = self._engine, self.plan
        tiny = plan.certain and plan.work <= _TINY_WORK and engine.backend.on_host
        if not (tiny and engine.budget.try_grow(self._reservation, plan.peak_bytes)):
            small = plan.work <= _SMALL_WORK
            engine.take_place(self.program.name, small)
            self._place = small
            if not small and self.result_limit is None:
                await self._wait(engine.turnstile.enter())
                self._in_turnstile = True
            await self._grow(plan.peak_bytes)
        execution = Execution(
            plan, engine.backend, engine.kernels, engine.budget, self._reservation
        )
        self._execution, self._admitted = execution, True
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
        while (
            shortfall := self._advance() if self._place is None else await self._advance_on_worker()
        ):
            if self._place is None:
                engine.take_place(program.name, True)
                self._place = True
            await self._grow(shortfall)
        self._leave_place()
        self.fetched = [execution.tensors[slot] for slot in program.fetch]
        if not self.plan.certain:
            self.require_results_fit(sum([array.nbytes for array in self.fetched]))
        if program.keep:
            kept = [execution.tensors[slot] for slot in program.keep]
            engine.store.keep(self._lease, self.keep_as, kept, self._reservation)
            self.kept = [Spec(array.dtype, array.shape) for array in kept]
        execution.tensors.clear()

    def shrink(self) -> None:
        """Gives back all but the results' memory, ahead of a download that may be slow."""
        self._engine.budget.shrink(self._reservation, self._execution.bytes_to_fetch())

    async def _grow(self, size: int) -> None:
        await self._wait(self._engine.budget.grow(self._reservation, size))

    async def _wait(self, turn: Awaitable[None]) -> None:
        started = time.perf_counter()
        await turn
        self.queue_seconds += time.perf_counter() - started

    def _advance(self) -> int:
        """Returns 0 when done, or the size to which the reservation must grow."""
        started = time.perf_counter()
        try:
            self._execution.advance()
        except Shortfall as shortfall:
            return shortfall.size
        finally:
            self.kernel_seconds += time.perf_counter() - started
        return 0

    async def _advance_on_worker(self) -> int:
        loop, pool = asyncio.get_running_loop(), self._engine.pool
        outcome: asyncio.Future[int | BaseException] = loop.create_future()
        submitted = time.perf_counter()

        def work() -> None:
            self.queue_seconds += time.perf_counter() - submitted
            result: int | BaseException
            try:
                result = self._advance()
            except BaseException as error:
                result = _without_tensors(error)
            # The loop is closed if the server stopped while this ran.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(finish, result)

        def finish(result: int | BaseException) -> None:
            self._on_worker = False
            if not outcome.done():
                outcome.set_result(result)
            if self._closed:
                self.__exit__(None, result if isinstance(result, BaseException) else None, None)

        self._execution.pool, self._execution.workers = pool, pool.workers
        self._on_worker = True
        pool.submit(work, small=bool(self._place))
        try:
            result = await outcome
        except asyncio.CancelledError:
            if pool.withdraw(work):
                self._on_worker = False
            raise
        if isinstance(result, BaseException):
            raise result
        return result

    def _leave_place(self) -> None:
        if self._place is not None:
            self._engine.leave_place(self._place)
            self._place = None

    def _release(self) -> None:
        self._leave_place()
        if self._in_turnstile:
            self._in_turnstile = False
            self._engine.turnstile.leave()
        if self._uploading:
            # Chunks may still be on their way to memory that is about to be reused.
            with contextlib.suppress(DeviceLostError):
                self._engine.backend.synchronize()
        if self._admitted:
            self._execution.tensors.clear()
            self._execution.pending.clear()
            self._execution.segment = None
        self.fetched = []
        self._engine.budget.shrink(self._reservation)
        while self._pinned:
            self._engine.store.unpin(self._pinned.popitem()[1])


def _without_tensors(error: BaseException) -> BaseException:
    """An error's frames would hold the call's tensors after their bytes have left the budget."""
    cause: BaseException | None = error
    while cause is not None:
        clear_frames(cause.__traceback__)
        cause = cause.__context__
    return error
