"""A transaction's part in keyed tables: those that its steps use, and those that it loads."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tables import PART_SUFFIXES
from gradwire._shared.tensors import Array
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Assignment, Mode, Program, TableUse
from gradwire_server.device.interface import DeviceArray
from gradwire_server.ops.tables.declarations import STORE_ROWS
from gradwire_server.ops.tables.layout import FirstValues, Keyed
from gradwire_server.runtime.execution import Execution
from gradwire_server.runtime.workspace import CallWorkspace
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.state.blocks import Launch, alone
from gradwire_server.state.groups import Group
from gradwire_server.state.tables import Table, TableUpdate, loaded_bytes

# Fewer go into the index sooner than another worker would wake.
_FEWEST_DEFERRED_KEYS = 4096


def launch_of(space: CallWorkspace) -> Launch:
    """For the host's kernels, which a GPU's workers do not share."""
    return space.launch if space.backend.on_host else alone


def require_tables(group: Group, program: Program) -> None:
    for name, use in program.tables.items():
        group.table(name).require_like(use.dtype, use.dim, "the program takes it for")


class OpenTable:
    """What a call's kernels get from `space.table`."""

    def __init__(
        self, table: Table, use: TableUse, group: Group, space: CallWorkspace, is_inspected: bool
    ) -> None:
        self._table, self._use, self._group, self._space = table, use, group, space
        self._is_inspected = is_inspected
        self.launch = launch_of(space)
        # Whether the optimizers' kernels reach into the table themselves.
        self.is_direct = space.backend.on_host
        self.update: TableUpdate | None = None

    def find(self, keys: Array, slots: Array) -> None:
        self._table.find(self.launch, keys, slots)

    def read(self, suffix: str, keys: DeviceArray, slots: DeviceArray, rows: DeviceArray) -> None:
        table = self._table
        if self._is_inspected:
            # check_numerics also looks at the rows that no key has.
            self._fill(rows, 0.0)
        if not suffix:
            table.columns[""].blocks.read(self.launch, keys, slots, table.first_rows, rows)
        elif suffix in table.columns and not self.is_direct:
            first = FirstValues(self._use.first_state[suffix])
            table.columns[suffix].blocks.read(self.launch, keys, slots, first, rows)
        elif not self.is_direct:
            self._fill(rows, self._use.first_state[suffix])

    def keyed(self) -> Keyed:
        """See ops/optimizers/cpu.py. It has no need of the state's rows from `read`."""
        assert self.update is not None
        return self.update.keyed()

    def store(self, keys: Array, slots: Array, values: Mapping[str, DeviceArray]) -> None:
        update, space = (
            TableUpdate(self._table, keys, slots, values, self._use.first_state),
            self._space,
        )
        self._group.require_room(update.growth)
        space.spend(update.filled)
        space.hold(update.growth + keys.nbytes + 2 * slots.nbytes)
        update.prepare()
        space.hold_scratch()
        self.update = update

    def _fill(self, rows: DeviceArray, level: float) -> None:
        if rows.size:
            self._space.backend.fill(rows, np.array([level], rows.dtype))


class TableChanges:
    def __init__(self, group: Group, program: Program) -> None:
        self._group, self._program = group, program
        self._opened: list[OpenTable] = []
        self._loaded: list[Table] = []
        self.deferred: list[Callable[[], None]] = []
        # What the tables hold beyond what they did, leaving out those that are replaced.
        self._new_bytes = 0

    @property
    def loaded_names(self) -> set[str]:
        return _with_parts(x.name for x in self._program.assignments if x.table is not None)

    @property
    def names(self) -> set[str]:
        """Those whose assignments are for a table or a part of one."""
        stores = [x.attrs for x in self._program.steps if x.op is STORE_ROWS]
        return self.loaded_names | {x.table + end for x in stores for end in ("", *x.suffixes)}

    def check(self, plan: Plan) -> tuple[int, int]:
        """Gives the bytes and the number of variables that shapes show the group to grow by."""
        self._program = plan.program
        require_tables(self._group, self._program)
        slots = [slot for _, parts in self._loads() for slot in parts.values()]
        known = {slot: plan.specs[slot] for slot in slots if slot in plan.specs}
        return self._growth({slot: x for slot, x in known.items() if None not in x.shape})

    def open(self, space: CallWorkspace, is_inspected: bool) -> None:
        """The call has its turn."""
        require_tables(self._group, self._program)
        for name, use in self._program.tables.items():
            table = self._group.table(name)
            space.tables[name] = OpenTable(table, use, self._group, space, is_inspected)
        self._opened = list(space.tables.values())

    def prepare(self, execution: Execution, space: CallWorkspace) -> tuple[int, int]:
        """After the last step. Gives the same as `check`, in full."""
        loads = self._loads()
        slots = [slot for _, parts in loads for slot in parts.values()]
        arrays = dict(zip(slots, execution.tensors(slots), strict=True))
        specs = {slot: Spec(array.dtype, array.shape) for slot, array in arrays.items()}
        size, count = self._growth(specs)
        grown = sum([x.update.growth for x in self._opened if x.update is not None])
        self._new_bytes, self._loaded = grown, []
        for assignment, parts in loads:
            name, old = assignment.name, self._group.tables.get(assignment.name)
            if old is None or assignment.mode is not Mode.CREATE:
                assert assignment.table is not None
                own = {suffix: arrays[slot] for suffix, slot in parts.items()}
                self._new_bytes += _bytes_of(assignment, parts, specs)
                space.require(space.ledger.used - space.ledger.bytes_of(slots) + self._new_bytes)
                trainable = assignment.trainable is not False
                self._loaded.append(Table(name, space.backend, assignment.table, own, trainable))
        return size + grown, count

    def begin_commit(self) -> None:
        """Before the optimizers write."""
        for opened in self._opened:
            if opened.update is not None:
                opened.update.commit(opened.launch)

    def end_commit(self, may_defer: bool) -> None:
        """Many new keys may wait for whoever calls what is `deferred`."""
        for opened in self._opened:
            if (update := opened.update) is not None:
                if not opened.is_direct:
                    update.copy_back(opened.launch)
                if may_defer and update.unseen.size >= _FEWEST_DEFERRED_KEYS:
                    self.deferred.append(update.indexing())
                elif update.unseen.size:
                    update.indexing()()

    def install(self, budget: Budget, paid_by: Reservation) -> None:
        """After a commit. The group's room has been taken."""
        self._opened = []
        budget.make_resident(paid_by, self._new_bytes)
        for table in self._loaded:
            if (old := self._group.tables.get(table.name)) is not None:
                budget.free_resident(old.nbytes)
                self._group.give_back(max(0, old.nbytes - table.nbytes))
            self._group.tables[table.name] = table

    def _loads(self) -> list[tuple[Assignment, dict[str, int]]]:
        """Each with the slots of its parts, by suffix."""
        slots = {x.name: x.slot for x in self._program.assignments}
        return [
            (x, {end: slots[x.name + end] for end in ("", *PART_SUFFIXES) if x.name + end in slots})
            for x in self._program.assignments
            if x.table is not None
        ]

    def _growth(self, specs: Mapping[int, Spec]) -> tuple[int, int]:
        size = count = 0
        for assignment, parts in self._loads():
            if not specs.keys() >= set(parts.values()):
                continue
            name, needed = assignment.name, _bytes_of(assignment, parts, specs)
            if name in self._group.tables or assignment.mode is Mode.REPLACE:
                old, rows = self._group.table(name), specs[assignment.slot]
                old.require_like(rows.dtype, rows.dims[1], "the value for it has")
                size += max(0, needed - old.nbytes) * (assignment.mode is not Mode.CREATE)
            else:
                self._group.require_free_for_table(name)
                size, count = size + needed, count + 1
        return size, count


def _with_parts(names: Iterable[str]) -> set[str]:
    return {name + suffix for name in names for suffix in ("", *PART_SUFFIXES)}


def _bytes_of(load: Assignment, parts: Mapping[str, int], specs: Mapping[int, Spec]) -> int:
    assert load.table is not None
    own = {suffix: specs[slot] for suffix, slot in parts.items()}
    return loaded_bytes(f"the table {load.name!r:.300}", load.table, own)
