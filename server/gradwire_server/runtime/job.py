"""One call's way through the engine: plan, admit, receive, run, and let go of everything."""

import contextlib
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple, Protocol

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import BusyError, DeviceLostError, ResourceExhaustedError
from gradwire_server.compiler.checks import is_readable, with_values
from gradwire_server.compiler.plan import Plan, Signature
from gradwire_server.compiler.program import Argument, Program
from gradwire_server.device.compiling import Uncompiled
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.engine import Engine, Lane
from gradwire_server.runtime.execution import Execution
from gradwire_server.runtime.executors import executor
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.inspection import Inspector
from gradwire_server.runtime.transaction import Identity, Transaction
from gradwire_server.runtime.workspace import CallWorkspace, Outgrown, Placement, Shortfall
from gradwire_server.scheduling.admission import SMALL_WORK, Admission
from gradwire_server.scheduling.handoff import Handoff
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


class Request(NamedTuple):
    program: Program
    arguments: Sequence[Argument]
    lease: str = ""
    keep_as: Sequence[str] = ()
    inspector: Inspector | None = None
    identity: Identity = Identity()
    # Those of a published function.
    result_names: Sequence[str] = ()


class Job:
    """Use as a context manager, on the event loop. Whatever happens, leaving it frees the call."""

    def __init__(self, engine: Engine, request: Request) -> None:
        self._engine = engine
        self.sent, self._arguments, self._lease, self.keep_as, self.inspector = request[:5]
        # What the compiler has made of it, once it has.
        self.program = self.sent
        self.result_names = request.result_names
        self._group = engine.groups[request.identity.caller.group]
        self._transaction: Transaction | None = None
        if self.program.uses_variables:
            self._transaction = Transaction(
                engine, self.program, request.identity, self.keep_as, self.result_names
            )
        self._pinned: dict[int, Resident] = {}
        self._handoff = Handoff()
        self._transfer: Transfer | None = None
        self._admission: Admission | None = None
        self._inputs: Inputs | None = None
        self._space: CallWorkspace | None = None
        self._execution: Execution | None = None
        self.kept: list[Spec] = []
        self.kernel_seconds = self.compile_seconds = 0.0
        self.peak_bytes = 0

    def __enter__(self) -> "Job":
        if self._lease:
            self._engine.residents.begin_call(self._lease)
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

    async def run(self, transfer: Transfer) -> None:
        """Hands the results to `transfer`. Nothing is kept or assigned unless all has gone well.

        Raises AlreadyDone if an earlier attempt at the same request has taken effect.
        """
        engine, self._transfer = self._engine, transfer
        if (transaction := self._transaction) is not None:
            await transaction.open()
        try:
            as_sent = engine.compiler.options.optimize == "never" or bool(
                self.inspector and self.inspector.checks_numerics
            )
            plan = await engine.plan(self.sent, self._signature(), as_sent=as_sent)
            self.program = program = plan.program
            inputs, admission = await self._admit(plan, transfer)
        except ResourceExhaustedError as error:
            if transaction is not None and transaction.is_outdated:
                raise BusyError(f"{error}; another call has just made its variables") from None
            raise
        placement = await transfer.receive(inputs)
        if transaction is not None:
            await transaction.begin(inputs, admission)

        reservation = admission.reservation
        self._space = space = CallWorkspace(engine.backend, engine.budget, reservation, placement)
        self._execution = execution = executor(plan, engine.backend.kind, as_sent=as_sent)(
            inputs, space, engine.kernels.find, self.inspector
        )

        def advance() -> None:
            started = perf_counter()
            try:
                execution.advance()
                if transaction is not None:
                    transaction.require_finite(execution)
            finally:
                self.kernel_seconds += perf_counter() - started
            transfer.collect(execution.tensors(program.fetch))
            if transaction is not None:
                started = perf_counter()
                transaction.commit(execution)
                self.kernel_seconds += perf_counter() - started

        await self._persist(advance, admission, space, plan)
        if transaction is not None:
            self._end_transaction()
        elif program.keep:
            engine.residents.require_room(self._lease, self.keep_as)
            self._group.take(sum([array.nbytes for array in execution.tensors(program.keep)]))
            self._keep()
        execution.clear()
        self.peak_bytes = space.peak_bytes
        if transfer.is_stream:
            # A download may be slow, so it holds no place, and only its results' memory.
            admission.leave_queue()
            engine.budget.shrink(reservation, space.ledger.bytes_of(program.fetch))

    async def _admit(self, plan: Plan, transfer: Transfer) -> tuple[Inputs, Admission]:
        engine, program = self._engine, self.program
        if self.keep_as:
            engine.residents.require_room(self._lease, self.keep_as)
            kept = [plan.specs[slot].nbytes for slot in program.keep if slot in plan.specs]
            self._group.require_room(sum(kept))
        if self._transaction is not None:
            self._transaction.check(plan)
        engine.budget.require_possible(program.name, plan.peak_bytes)
        transfer.expect(plan)

        self._inputs = inputs = self._sorted_inputs(plan)
        self._admission = admission = Admission(engine, plan, transfer.time_remaining())
        to_come = sum([spec.nbytes for _, spec in inputs.awaited]) if transfer.is_stream else None
        await admission.enter(to_come)
        return inputs, admission

    def _keep(self) -> None:
        assert self._execution is not None and self._admission is not None
        kept, reservation = self._execution.tensors(self.program.keep), self._admission.reservation
        self._engine.residents.keep(self._lease, self.keep_as, kept, reservation, self._group)
        self.kept = [Spec(array.dtype, array.shape) for array in kept]

    def _end_transaction(self) -> None:
        """A commit counts even if its caller has gone meanwhile."""
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            if transaction.is_committed and self.program.keep:
                self._keep()
            transaction.end(self._admission.reservation if self._admission else None)

    def _signature(self) -> Signature:
        program, signature = self.program, []
        for index, argument in enumerate(self._arguments):
            spec, handle = argument.spec, argument.handle
            if argument.variable is not None:
                assert self._transaction is not None
                signature.append(self._transaction.look_up(program.argument_slots[index], argument))
                continue
            if handle is not None:
                label = program.argument_labels[index]
                self._pinned[index] = resident = self._engine.residents.pin(
                    argument.lease or self._lease, handle, label
                )
                spec = Spec(resident.array.dtype, resident.array.shape)
            assert spec is not None
            signature.append((spec, handle is not None))
        for index in program.read_arguments:
            spec, values = signature[index][0], self._arguments[index].values
            if values is not None and is_readable(spec):
                signature[index] = with_values(spec, values), False
        return tuple(signature)

    def _sorted_inputs(self, plan: Plan) -> Inputs:
        inputs, slots = (
            Inputs(plan, self._engine.backend, self._on_worker),
            self.program.argument_slots,
        )
        for index, argument in sorted(enumerate(self._arguments), key=lambda x: x[1].turn):
            if argument.handle is not None:
                inputs.resident[slots[index]] = self._pinned[index].array
            elif argument.variable is None:
                inputs.add(slots[index], argument)
        self._arguments = ()
        return inputs

    async def _on_worker(self, function: Callable[[], None], small: bool = True) -> None:
        await self._handoff.run(self._engine.pool, function, small=small)

    async def _persist(
        self, advance: Callable[[], None], admission: Admission, space: CallWorkspace, plan: Plan
    ) -> None:
        """Calls `advance` until it ends, and each time gets it what it lacked."""

        def in_turn() -> None:
            admission.end_wait()
            admission.require_time_left()
            advance()

        while True:
            lane, size, compile = admission.lane, 0, None
            try:
                if lane is None:
                    return advance()
                on_trial = lane is Lane.SMALL and not plan.certain
                space.allow(self._engine.pool, SMALL_WORK if on_trial else math.inf)
                admission.begin_wait()
                return await self._on_worker(in_turn, lane is Lane.SMALL)
            except Outgrown:
                admission.move_to(Lane.LARGE)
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
        self._inputs = self._space = self._execution = self._transfer = None
        if inputs is not None and self._admission is not None:
            self._admission.leave()
            plan = inputs.plan
            if self.kernel_seconds and (plan.work > SMALL_WORK or not plan.certain):
                engine.forecast.learn(plan, self.kernel_seconds, finished=error is None)
        while self._pinned:
            engine.residents.unpin(self._pinned.popitem()[1])
        if self._lease:
            engine.residents.end_call(self._lease)
