"""A call's use of variables: it locks them, and then changes all or none."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

import numpy as np

from gradwire._shared.declarations.optimizers import STATE_SUFFIXES
from gradwire._shared.declarations.spec import Spec, shapes_agree
from gradwire._shared.errors import BusyError, DeviceLostError, InvalidArgumentError
from gradwire._shared.tensors import FLOATS, INT64, Array
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Argument, Assignment, Mode
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.execution import Execution, all_or_nothing
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.runtime.request import Request
from gradwire_server.runtime.table_changes import TableChanges, launch_of
from gradwire_server.runtime.workspace import CallWorkspace
from gradwire_server.scheduling.admission import Admission
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.scheduling.scheduler import Lane
from gradwire_server.state.derived import Derived
from gradwire_server.state.groups import Variable
from gradwire_server.state.locks import Claim
from gradwire_server.state.old_rows import Column
from gradwire_server.state.receipts import Numbered, Receipt

_SAVE_POLL_SECONDS = 0.005


class Transaction:
    """`prepare`, `try_seal` and `commit` run where the steps do, and the rest on the event loop."""

    _space: CallWorkspace

    def __init__(self, engine: Engine, request: Request) -> None:
        self._engine = engine
        self._request = request
        self._program = program = request.program
        self._group = engine.groups[request.caller.group]
        self._request_id = request.request_id if program.assignments else None
        # By slot: each variable that is read, and its spec when the call was planned.
        self._reads: dict[int, tuple[Argument, Spec]] = {}
        self._missing: set[str] = set()
        # The assignments that bring new memory, and the others, which only write over a variable.
        self._replacements: list[Assignment] = []
        self._updates: list[Assignment] = []
        self._stale_state = _stale_state(program.assignments)
        has_tables = program.tables or any(x.table is not None for x in program.assignments)
        self._tables = TableChanges(self._group, program) if has_tables else None
        # The bytes and the number of variables that its tables add to the group.
        self._table_growth = 0, 0
        self._claim: Claim | None = None
        self._is_the_running_attempt = False
        self._values: list[DeviceArray] = []
        self._receipt: Receipt | None = None

    @property
    def is_committed(self) -> bool:
        return self._receipt is not None

    @property
    def must_show_rows(self) -> bool:
        """Whether a save needs to know which rows of a plain variable change."""
        return bool(self._program.row_updates and self._group.is_save_behind)

    @property
    def is_outdated(self) -> bool:
        """Whether another call has made a variable that this one planned to make."""
        return any(name in self._group.variables for name in self._missing)

    async def open(self) -> Receipt | None:
        """Gives the receipt of an earlier attempt, if one has taken effect."""
        groups, request = self._engine.groups, self._request_id
        groups.require_stateful()
        if self._program.assignments:
            groups.require_writer(self._request.caller, "change variables")
        if request is not None and (earlier := await self._group.receipts.find(request)):
            return earlier
        groups.require_epoch(self._request.epochs)
        if isinstance(request, Numbered) and request.is_retry and request.epoch:
            groups.require_epoch([request.epoch])
        return None

    def look_up(self, slot: int, argument: Argument) -> tuple[Spec, bool]:
        """The spec of a variable that is read, and whether it exists."""
        name, spec = argument.variable, argument.spec
        assert name is not None
        variable = self._group.variables.get(name)
        if variable is not None or argument.if_missing is None:
            found = (variable or self._group.variable(name)).spec
            if spec is not None and spec != found:
                _require_like(name, found, spec, "the program takes it for")
            spec = found
        else:
            self._missing.add(name)
        assert spec is not None
        self._reads[slot] = argument, spec
        return spec, variable is not None

    def check(self, plan: Plan) -> None:
        """Refuses now what shapes show, before anything is uploaded."""
        self._program = plan.program
        assignments, variables = self._program.assignments, self._group.variables
        if self._tables is not None:
            self._table_growth, taken = self._tables.check(plan), self._tables.names
            assignments = [x for x in assignments if x.name not in taken]
        missing = self._missing = self._missing | {
            x.name for x in assignments if x.name not in variables
        }
        self._updates = [x for x in assignments if x.is_in_place and x.name not in missing]
        self._replacements = [x for x in assignments if not x.is_in_place or x.name in missing]
        known = [(x, plan.specs[x.slot]) for x in self._replacements if x.slot in plan.specs]
        self._group.require_room(*self._growth(known))

    async def lock(
        self, inputs: Inputs, space: CallWorkspace, admission: Admission
    ) -> Receipt | None:
        """Waits for the variables. The upload has ended, so no slow caller can hold them.

        Gives a receipt instead if another attempt has taken effect since `open`.
        """
        group, request = self._group, self._request_id
        if request is not None:
            if group.receipts.is_running(request):
                admission.hold_place()
            if earlier := await group.receipts.begin(request):
                return earlier
            self._is_the_running_attempt = True
        names = [str(argument.variable) for argument, _ in self._reads.values()]
        written = [x.name for x in self._program.assignments]
        written += self._stale_state + list(self._tables.loaded_names if self._tables else ())
        tables, is_long = list(self._program.tables), admission.lane is Lane.LARGE
        claim = self._claim = Claim(names + tables, written, is_long=is_long)
        await _waited(admission, group.locks.enter(claim))
        while written and group.is_save_behind and group.is_save_behind():
            await _waited(admission, asyncio.sleep(_SAVE_POLL_SECONDS))
        if written:
            shows_rows = self._engine.backend.on_host or self.must_show_rows
            claim.by_rows = {*tables, *(self._program.row_updates if shows_rows else ())}
        self._space = space
        if self._tables is not None:
            self._tables.open(space, self._request.inspector is not None)
        if self._request.function is not None:
            self._request.function.require_current()
        for name, (slot, (argument, spec)) in zip(names, self._reads.items(), strict=True):
            variable = group.variables.get(name)
            if variable is None and argument.if_missing is not None:
                if name not in self._missing:
                    raise BusyError(f"the variable {name!r:.300} was deleted while the call waited")
                inputs.pending[slot] = spec, argument.if_missing
            else:
                variable = variable or group.variable(name)
                if variable.spec is not spec:
                    _require_like(name, variable.spec, spec, "the program takes it for")
                inputs.resident[slot] = variable.array
                if self._program.derived:
                    inputs.derived[slot] = Derived(variable.derived, self._engine.derived_memory)
        return None

    def note_long(self) -> None:
        if self._claim is not None:
            self._group.locks.note_long(self._claim)

    def prepare(self, execution: Execution) -> None:
        """After the last step, and while others may still read."""
        self._require_finite(execution)
        for column, _ in self._rows_being_saved():
            column.blocks.prepare()
        if self._tables is not None:
            self._table_growth = self._tables.prepare(execution, self._space)

    def try_seal(self) -> bool:
        assert self._claim is not None
        return self._group.locks.try_seal(self._claim)

    async def seal(self, admission: Admission) -> None:
        """Waits until nobody reads what it changes."""
        assert self._claim is not None
        await _waited(admission, self._group.locks.seal(self._claim))

    def _require_finite(self, execution: Execution) -> None:
        """A variable may be made or loaded with an infinity, but no update may bring one."""
        changes, variables = [], self._group.variables
        for assignment in self._replacements:
            if assignment.is_in_place or assignment.is_load or assignment.mode is Mode.CREATE:
                continue
            (value,), held = execution.tensors([assignment.slot]), variables.get(assignment.name)
            # The commit refuses a value of another dtype or shape.
            if value.dtype in FLOATS and (not held or held.spec == Spec(value.dtype, value.shape)):
                changes.append((assignment.name, value, held.array if held else None))
        if changes:
            execution.require_finite(changes)

    def commit(self, execution: Execution) -> None:
        program = self._program
        values = execution.tensors([x.slot for x in self._replacements])
        specs = [Spec(array.dtype, array.shape) for array in values]
        size, count = self._growth(list(zip(self._replacements, specs, strict=True)))
        kept = [Spec(array.dtype, array.shape) for array in execution.tensors(program.keep)]
        results = None if execution.runs_at_commit else self._remembered(execution)
        for column, slot in self._rows_being_saved():
            indices = self._engine.backend.to_host(*execution.tensors([slot]))
            column.keep_old(indices.astype(INT64, copy=False), launch_of(self._space))
        execution.require_wanted()
        size += sum([spec.nbytes for spec in kept])
        self._group.take(size, count)
        try:
            self._write(execution)
        except BaseException:
            self._group.give_back(size, count)
            raise
        if execution.runs_at_commit:
            results = self._remembered(execution)
        names = self._request.keep_as, self._request.result_names
        receipt = Receipt(None) if results is None else Receipt(results, kept, *names)
        self._values, self._receipt = values, receipt

    def end(self, reservation: Reservation | None) -> None:
        """Makes the commit known, if there was one, and lets the next call in."""
        values, self._values = self._values, []
        for assignment, array in zip(self._replacements, values, strict=False):
            assert reservation is not None
            self._install(assignment, array, reservation)
        tables, self._tables = self._tables, None
        if self.is_committed and self._program.assignments:
            if tables is not None:
                assert reservation is not None
                tables.install(self._engine.budget, reservation)
            for assignment in self._updates:
                _note_change(self._group.variables[assignment.name], assignment)
            for name in self._stale_state:
                if name in self._group.variables:
                    self._engine.budget.free_resident(self._group.remove(name))
            self._engine.groups.changes += 1
        if self._is_the_running_attempt and self._request_id is not None:
            self._is_the_running_attempt = False
            self._group.receipts.end(self._request_id, self._receipt)
        claim, self._claim = self._claim, None
        if claim is not None and tables is not None and tables.deferred:
            self._index_behind(tables.deferred, claim)
        elif claim is not None:
            self._group.locks.leave(claim)

    def _write(self, execution: Execution) -> None:
        if self._tables is None:
            return execution.commit()
        self._space.ignore_cancellation()
        with all_or_nothing():
            self._tables.begin_commit()
        execution.commit()
        with all_or_nothing():
            return self._tables.end_commit(may_defer=not self._group.locks.has_waiters)

    def _index_behind(self, deferred: list[Callable[[], None]], claim: Claim) -> None:
        """The reply leaves meanwhile. The seal stays, so no call can tell."""
        engine, locks, loop = self._engine, self._group.locks, asyncio.get_running_loop()

        def write() -> None:
            try:
                with all_or_nothing():
                    for replace_keys in deferred:
                        replace_keys()
            except DeviceLostError as error:
                loop.call_soon_threadsafe(engine.on_device_lost, error)
            # The loop is closed if the server stopped while this ran.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(locks.leave, claim)

        engine.pool.submit(write, small=True)

    def _growth(self, assigned: list[tuple[Assignment, Spec]]) -> tuple[int, int]:
        """The bytes and the number of the variables that these would make."""
        made = []
        for assignment, spec in assigned:
            name = assignment.name
            if name in self._group.variables or assignment.mode is Mode.REPLACE:
                _require_like(name, self._group.variable(name).spec, spec, "the value for it is")
            else:
                self._group.require_no_table(name)
                made.append(spec.nbytes)
        return sum(made) + self._table_growth[0], len(made) + self._table_growth[1]

    def _rows_being_saved(self) -> Iterator[tuple[Column, int]]:
        """Those of plain variables that it updates sparsely, each with the slot of the indices."""
        for name, slot in self._program.row_updates.items() if self.must_show_rows else ():
            variable = self._group.variables.get(name)
            if variable is not None and (column := variable.saved_rows) is not None:
                yield column, slot

    def _remembered(self, execution: Execution) -> list[Array] | None:
        results = execution.fetched()
        size = sum([array.nbytes for array in results])
        if self._request_id is None or size > self._engine.limits.reply_memory:
            return None
        # A result may lie in the client's shared memory.
        return [np.array(self._engine.backend.to_host(array)) for array in results]

    def _install(self, assignment: Assignment, array: DeviceArray, paid_by: Reservation) -> None:
        name, trainable, budget = assignment.name, assignment.trainable, self._engine.budget
        variable = self._group.variables.get(name)
        if variable is None:
            trainable = not name.endswith(STATE_SUFFIXES) if trainable is None else trainable
            self._group.add(name, array, trainable and array.dtype in FLOATS)
            budget.make_resident(paid_by, array.nbytes)
        elif assignment.mode is not Mode.CREATE:
            # The old buffer is as large, so the call's reservation now stands for that one.
            variable.array = array
            _note_change(variable, assignment)


async def _waited(admission: Admission, turn: Awaitable[None] | None) -> None:
    if turn is not None:
        admission.hold_place()
        await admission.wait(turn)


def _note_change(variable: Variable, assignment: Assignment) -> None:
    variable.derived.clear()
    if assignment.trainable is not None:
        variable.trainable = assignment.trainable and variable.spec.dtype in FLOATS


def _require_like(name: str, held: Spec, came: Spec, words: str) -> None:
    if came.shape == held.shape and came.dtype == held.dtype:
        return
    if came.dtype != held.dtype or not shapes_agree(came.shape, held.shape):
        raise InvalidArgumentError(
            f"the variable {name!r:.300} is {held.dtype.name}{list(held.shape)}, but {words} "
            f"{came.dtype.name}{list(came.shape)}"
        )


def _stale_state(assignments: Sequence[Assignment]) -> list[str]:
    """The optimizers' state that belongs to the values which a load overwrites."""
    names = [x.name + suffix for x in assignments if x.is_load for suffix in STATE_SUFFIXES]
    return list({*names} - {x.name for x in assignments}) if names else []
