"""The stages of one call between its decoding and its encoding: compile, admit, run, commit."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any, Protocol

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import BusyError, DeviceLostError, ResourceExhaustedError
from gradwire_server.compiler.checks import is_readable, with_values
from gradwire_server.compiler.plan import Plan, Signature
from gradwire_server.compiler.program import Argument, Program
from gradwire_server.device.compiling import Uncompiled
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.execution import Execution
from gradwire_server.runtime.executors import executor
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.loops.running import run_loop
from gradwire_server.runtime.request import Request
from gradwire_server.runtime.transaction import Transaction
from gradwire_server.runtime.workspace import CallWorkspace, Outgrown, Placement, Shortfall
from gradwire_server.scheduling.admission import SMALL_WORK, Admission
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.scheduler import Lane
from gradwire_server.state.receipts import Receipt
from gradwire_server.state.residents import Resident


class Transfer(Protocol):
    """How a call's tensors come and go."""

    is_stream: bool

    def time_remaining(self) -> float | None: ...

    def expect(self, plan: Plan) -> None:
        """Refuses a plan whose results could not leave this way."""

    async def receive(self, inputs: Inputs) -> Placement | None:
        """Brings the awaited arguments. The call's memory is reserved by now."""

    def collect(self, fetched: list[DeviceArray]) -> None:
        """Takes the results, on the thread that computed them."""

    def clear(self) -> None:
        """Lets go of every tensor."""


class Job:
    """Use as a context manager, on the event loop, and call its stages in order.

    Leaving it frees all that the call holds. Nothing is kept or assigned unless it has run whole.
    """

    _plan: Plan

    def __init__(self, engine: Engine, request: Request, transfer: Transfer) -> None:
        self._engine = engine
        self.request = request
        self.sent, self.inspector = request.program, request.inspector
        self._arguments: Sequence[Argument] = request.take_arguments()
        self._group = engine.groups[request.caller.group]
        self._transaction = Transaction(engine, request) if self.sent.uses_variables else None
        self._transfer = transfer
        self._runs_as_sent = engine.compiler.options.optimize == "never" or bool(
            self.inspector and self.inspector.checks_numerics
        )
        self._pinned: dict[int, Resident] = {}
        self._handoff = Handoff()
        self._admission: Admission | None = None
        self._inputs: Inputs | None = None
        self._space: CallWorkspace | None = None
        self._execution: Execution | None = None
        self._kept: list[Spec] = []
        self.kernel_seconds = self.compile_seconds = 0.0
        self.peak_bytes = 0

    def __enter__(self) -> "Job":
        if self.request.lease:
            self._engine.residents.begin_call(self.request.lease)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._handoff.running:
            # Its memory is in use until the worker notices.
            if self._space is not None:
                self._space.cancel()
            self._handoff.on_end = self._release
        else:
            self._release(error)

    @property
    def queue_seconds(self) -> float:
        return self._admission.waited if self._admission else 0.0

    @property
    def program(self) -> Program:
        """What the compiler has made of the program that was sent."""
        return self._plan.program

    async def find_earlier_attempt(self) -> Receipt | None:
        """For a retry: the receipt of an attempt that has taken effect, which ends this one."""
        if self._transaction is None:
            return self.request.earlier_receipt
        return await self._transaction.open()

    async def compile(self) -> None:
        signature = self._signature()
        self._plan = await self._engine.plan(self.sent, signature, as_sent=self._runs_as_sent)

    async def admit(self) -> Receipt | None:
        """Waits for a place and for memory, takes the upload, and locks the variables.

        Gives a receipt if another attempt at the same request has taken effect meanwhile.
        """
        engine, transfer, transaction = self._engine, self._transfer, self._transaction
        try:
            self._require_room()
            transfer.expect(self._plan)
            self._inputs = inputs = self._sorted_inputs()
            admission = Admission(engine.scheduler, self._plan, transfer.time_remaining())
            self._admission = admission
            awaited = sum([x.nbytes for _, x in inputs.awaited]) if transfer.is_stream else None
            await admission.enter(awaited)
        except ResourceExhaustedError as error:
            if transaction is not None and transaction.is_outdated:
                raise BusyError(f"{error}; another call has just made its variables") from None
            raise
        placement = await transfer.receive(inputs)
        self._space = CallWorkspace(engine.backend, engine.budget, admission.reservation, placement)
        self._space.run_loop = run_loop
        if transaction is None:
            return None
        return await transaction.lock(inputs, self._space, admission)

    async def run(self) -> None:
        """Computes the results. Updates in place follow on the same thread, if all went well."""
        engine, plan, transaction = self._engine, self._plan, self._transaction
        assert self._inputs is not None and self._space is not None
        hides_rows = transaction and transaction.must_show_rows and not engine.backend.on_host
        self._execution = execution = executor(
            plan, engine.backend.kind, as_sent=self._runs_as_sent or bool(hides_rows)
        )(self._inputs, self._space, engine.kernels.find, self.inspector)
        is_committed = False

        def compute() -> None:
            with self._timed():
                execution.advance()
                if transaction is not None:
                    transaction.prepare(execution)
            if not execution.runs_at_commit:
                self._transfer.collect(execution.fetched())
            if transaction is None or transaction.try_seal():
                commit()
            else:
                # Another thread may take over.
                engine.backend.synchronize()

        def commit() -> None:
            nonlocal is_committed
            if transaction is not None:
                with self._timed():
                    transaction.commit(execution)
            if execution.runs_at_commit:
                self._transfer.collect(execution.fetched())
            is_committed = True

        await self._advance_to_the_end(compute)
        if not is_committed:
            assert transaction is not None and self._admission is not None
            await transaction.seal(self._admission)
            # Readers wait for it now, so it goes before the large calls.
            await self._advance_to_the_end(commit, is_urgent=True)

    async def commit(self) -> None:
        """Shows other calls the new variables and resident tensors, and unlocks."""
        engine, program = self._engine, self._plan.program
        execution, space, admission = self._execution, self._space, self._admission
        assert execution is not None and space is not None and admission is not None
        if self._transaction is not None:
            self._end_transaction()
        elif program.keep:
            engine.residents.require_room(self.request.lease, self.request.keep_as)
            self._group.take(sum([array.nbytes for array in execution.tensors(program.keep)]))
            self._keep()
        execution.clear()
        self.peak_bytes = space.peak_bytes
        if self._transfer.is_stream:
            # A download may be slow, so it holds no place, and only its results' memory.
            admission.leave_queue()
            engine.budget.shrink(admission.reservation, space.ledger.bytes_of(program.fetch))

    def receipt(self, results: list[Any]) -> Receipt:
        """What a committed call answers, given what its transfer has collected."""
        return Receipt(results, self._kept, self.request.keep_as, self.request.result_names)

    def _require_room(self) -> None:
        """Refuses now what could never fit, before anything is uploaded."""
        engine, plan = self._engine, self._plan
        if self.request.keep_as:
            engine.residents.require_room(self.request.lease, self.request.keep_as)
            kept = [plan.specs[slot].nbytes for slot in plan.program.keep if slot in plan.specs]
            self._group.require_room(sum(kept))
        if self._transaction is not None:
            self._transaction.check(plan)
        engine.budget.require_possible(plan.program.name, plan.peak_bytes)

    def _keep(self) -> None:
        assert self._execution is not None and self._admission is not None
        kept, reservation = self._execution.tensors(self.program.keep), self._admission.reservation
        lease, handles = self.request.lease, self.request.keep_as
        self._engine.residents.keep(lease, handles, kept, reservation, self._group)
        self._kept = [Spec(array.dtype, array.shape) for array in kept]

    def _end_transaction(self) -> None:
        """A commit counts even if its caller has gone meanwhile."""
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            if transaction.is_committed and self.program.keep:
                self._keep()
            transaction.end(self._admission.reservation if self._admission else None)

    def _signature(self) -> Signature:
        """The specs of the arguments. Resident ones are pinned from now on."""
        program, signature = self.sent, []
        for index, argument in enumerate(self._arguments):
            spec, handle = argument.spec, argument.handle
            if argument.variable is not None:
                assert self._transaction is not None
                signature.append(self._transaction.look_up(program.argument_slots[index], argument))
                continue
            if handle is not None:
                label = program.argument_labels[index]
                self._pinned[index] = resident = self._engine.residents.pin(
                    argument.lease or self.request.lease, handle, label
                )
                spec = Spec(resident.array.dtype, resident.array.shape)
            assert spec is not None
            signature.append((spec, handle is not None))
        for index in program.read_arguments:
            spec, values = signature[index][0], self._arguments[index].values
            if values is not None and is_readable(spec):
                signature[index] = with_values(spec, values), False
        return tuple(signature)

    def _sorted_inputs(self) -> Inputs:
        inputs = Inputs(self._plan, self._engine.backend, self._on_worker)
        slots = self._plan.program.argument_slots
        for index, argument in sorted(enumerate(self._arguments), key=lambda x: x[1].turn):
            if argument.handle is not None:
                inputs.resident[slots[index]] = self._pinned[index].array
            elif argument.variable is None:
                inputs.add(slots[index], argument)
        self._arguments = ()
        return inputs

    async def _on_worker(self, function: Callable[[], None], small: bool = True) -> None:
        await self._handoff.run(self._engine.pool, function, small=small)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = perf_counter()
        try:
            yield
        finally:
            self.kernel_seconds += perf_counter() - started

    async def _advance_to_the_end(
        self, advance: Callable[[], None], *, is_urgent: bool = False
    ) -> None:
        """`advance` stops when it lacks memory, time or a kernel, and goes on once it has that."""
        admission, space, plan = self._admission, self._space, self._plan
        assert admission is not None and space is not None

        def in_turn() -> None:
            admission.end_wait()
            admission.require_time_left()
            advance()

        while True:
            lane, size, compile = admission.lane, 0, None
            try:
                # A table's size, like a value, may make a call longer than its plan.
                on_trial = lane is not Lane.LARGE and (not plan.certain or plan.program.tables)
                pool = None if lane is None else self._engine.pool
                space.allow(pool, SMALL_WORK if on_trial else math.inf)
                if lane is None:
                    return advance()
                admission.begin_wait()
                return await self._on_worker(in_turn, is_urgent or lane is Lane.SMALL)
            except Outgrown:
                admission.move_to(Lane.LARGE)
                if self._transaction is not None:
                    self._transaction.note_long()
            except Shortfall as shortfall:
                size = shortfall.size
            except Uncompiled as missing:
                compile = missing.compile
            if size and self._transaction is not None:
                # Those who hold the memory may be waiting for this call's variables.
                self._engine.budget.require_possible(plan.program.name, size)
                plan.wanted_bytes = max(size, 2 * plan.wanted_bytes)
                raise BusyError(
                    f"{plan.program.name}: its values need more memory than is free now "
                    "(--memory-limit)"
                )
            if size:
                await admission.grow(size)
            elif compile is not None:
                admission.hold_place()
                started = perf_counter()
                await self._engine.kernels.compile(compile)
                self.compile_seconds += perf_counter() - started

    def _release(self, error: BaseException | None) -> None:
        engine, inputs = self._engine, self._inputs
        if isinstance(error, DeviceLostError):
            engine.on_device_lost(error)
        self._end_transaction()
        if inputs is not None and inputs.is_uploading:
            # Chunks may still be on their way to memory that is about to be reused.
            with contextlib.suppress(DeviceLostError):
                engine.backend.synchronize()
        for holder in (inputs, self._execution, self._transfer):
            if holder is not None:
                holder.clear()
        self._arguments = ()
        self._inputs = self._space = self._execution = None
        # It refers to the caller, whose record refers to this job.
        del self._transfer
        if inputs is not None and self._admission is not None:
            admission, plan = self._admission, self._plan
            engine.recent_calls.note(admission.client, self.request.lease, admission.reservation)
            admission.leave()
            if self.kernel_seconds and (plan.work > SMALL_WORK or not plan.certain):
                engine.scheduler.forecast.learn(plan, self.kernel_seconds, finished=error is None)
        while self._pinned:
            engine.residents.unpin(self._pinned.popitem()[1])
        if self.request.lease:
            engine.residents.end_call(self.request.lease)
