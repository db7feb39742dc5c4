"""What outlives a call, by the group that owns it."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gradwire._shared.declarations.optimizers import STATE_SUFFIXES
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
)
from gradwire._shared.tables import PART_SUFFIXES, split_name
from gradwire_server.device.interface import DeviceArray
from gradwire_server.scheduling.limits import Limits, format_size
from gradwire_server.state.locks import Claim, Locks
from gradwire_server.state.old_rows import Column
from gradwire_server.state.receipts import Receipt, Receipts, RequestId
from gradwire_server.state.recent_calls import RecentCalls
from gradwire_server.state.tables import Table

# Safetensors keeps this key for itself.
_RESERVED_NAME = "__metadata__"


class Caller(NamedTuple):
    # With no token file, this is the one group.
    group: str = "default"
    is_read_only: bool = False
    # The server's own process, which publishes its models even if it is stateless.
    is_server: bool = False


@dataclass(eq=False, slots=True)
class Variable:
    """Only a call that holds its lock may touch `array`."""

    array: DeviceArray
    spec: Spec
    trainable: bool
    # Its values in other layouts, by how each was made. See derived.py.
    derived: dict[Hashable, DeviceArray] = field(default_factory=dict)
    # Set while a save copies it, and lets sparse updates go on.
    saved_rows: Column | None = None


class Group:
    """Workers may call `take`; the rest is for the event loop."""

    def __init__(
        self, name: str, limits: Limits, leave_room_for_others: Callable[["Group", int], None]
    ) -> None:
        self.name = name
        self.variables: dict[str, Variable] = {}
        self.tables: dict[str, Table] = {}
        self.locks = Locks()
        # Set during a save: whether more old rows wait for it than memory should hold.
        self.is_save_behind: Callable[[], bool] | None = None
        self.receipts = Receipts(limits)
        # Of all that it holds, and the part of that in variables other than keyed tables.
        self.bytes = self.variable_bytes = 0
        self._limits = limits
        self._leave_room_for_others = leave_room_for_others
        self._variable_count = 0
        self._lock = threading.RLock()

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            self.require_no_table(name)
            raise NotFoundError(
                f"there is no variable {name!r:.300}: it was deleted, or never made"
            )
        return self.variables[name]

    def table(self, name: str) -> Table:
        if name not in self.tables:
            self.require_free_for_table(name)
            raise NotFoundError(f"there is no table {name!r:.300}: it was deleted, or never made")
        return self.tables[name]

    def require_no_table(self, name: str) -> None:
        """A file holds a table's parts as tensors, so their names are taken too."""
        owner = name if name in self.tables else split_name(name)[0]
        if owner in self.tables:
            part = f"{name!r:.300} is a part of it, so no plain variable; " * (owner != name)
            raise InvalidArgumentError(
                f"{owner!r:.300} is a keyed table: {part}look its rows up by their keys, or save it"
            )

    def require_free_for_table(self, name: str) -> None:
        self.require_no_table(name)
        for taken in (name + suffix for suffix in ("", *PART_SUFFIXES)):
            if taken in self.variables or taken in self.tables:
                raise InvalidArgumentError(
                    f"there is a variable {taken!r:.300}, so {name!r:.300} can be no keyed table"
                )

    def require_room(self, size: int, variables: int = 0) -> None:
        most, wanted = self._limits.group_memory, self._variable_count + variables
        if variables and wanted > self._limits.max_variables:
            raise ResourceExhaustedError(
                f"the call would make {wanted} variables, more than the limit of "
                f"{self._limits.max_variables} for each group (--max-variables)"
            )
        if size and most is not None and self.bytes + size > most:
            raise ResourceExhaustedError(
                f"the call would store {format_size(size)} beside the {format_size(self.bytes)} "
                f"that its group holds, more than the limit of {format_size(most)} (--group-memory)"
            )
        if size:
            self._leave_room_for_others(self, size)

    def take(self, size: int, variables: int = 0, *, is_checked: bool = True) -> None:
        with self._lock:
            if is_checked:
                self.require_room(size, variables)
            self.bytes += size
            self._variable_count += variables

    def give_back(self, size: int, variables: int = 0) -> None:
        self.take(-size, -variables, is_checked=False)

    def add(self, name: str, array: DeviceArray, trainable: bool) -> None:
        """Its room has been taken."""
        self.variables[name] = Variable(array, Spec(array.dtype, array.shape), trainable)
        self.variable_bytes += array.nbytes

    def remove(self, name: str) -> int:
        """Gives the bytes that are free now."""
        if name in self.tables:
            size = self.tables.pop(name).nbytes
        else:
            size = self.variables.pop(name).spec.nbytes
            self.variable_bytes -= size
        self.give_back(size, 1)
        return size

    async def change_once(
        self,
        request_id: RequestId | None,
        claim: Claim,
        change: Callable[[], None],
        wait: Callable[[asyncio.Future[None]], Awaitable[None]] = lambda turn: turn,
    ) -> None:
        """Calls `change` with the variables locked, unless an earlier attempt has done so."""
        receipt = None
        with contextlib.ExitStack() as stack:
            if request_id is not None:
                if await self.receipts.begin(request_id) is not None:
                    return
                stack.callback(lambda: self.receipts.end(request_id, receipt))
            turn = self.locks.enter(claim)
            stack.callback(self.locks.leave, claim)
            if turn is not None:
                await wait(turn)
            if (turn := self.locks.seal(claim)) is not None:
                await wait(turn)
            change()
            receipt = Receipt([])


class Groups:
    def __init__(self, limits: Limits, memory_limit: int, recent_calls: RecentCalls) -> None:
        self._limits = limits
        self._memory_limit = memory_limit
        self._recent_calls = recent_calls
        self.by_name: dict[str, Group] = {}
        # The names of those that callers can belong to, whether or not they have called.
        self.reachable = {Caller().group}
        # It stays the same for as long as no update can have been lost.
        self.epoch = 1 + secrets.randbits(63)
        self.resumed_from = ""
        # Counts what a checkpoint would have to save.
        self.changes = 0

    def __getitem__(self, name: str) -> Group:
        if name not in self.by_name:
            self.by_name[name] = Group(name, self._limits, self._leave_room_for_others)
        return self.by_name[name]

    def require_stateful(self) -> None:
        if self._limits.stateless:
            raise FailedPreconditionError(
                "this server runs with --stateless, as one of several replicas, so it holds no "
                "variables and publishes no functions; connect to a server of their own"
            )

    def require_writer(self, caller: Caller, deed: str) -> None:
        if not caller.is_server:
            self.require_stateful()
        if caller.is_read_only:
            raise PermissionDeniedError(f"the token is read-only, so it cannot {deed}")

    def require_epoch(self, epochs: Iterable[int]) -> None:
        if any(epoch != self.epoch for epoch in epochs):
            origin = self.resumed_from or "nothing, with no variables"
            raise AbortedError(
                f"the server has restarted and may have lost updates, or is another one: it "
                f"resumed from {origin}. Get the variables again by name, to go on from there"
            )

    def _leave_room_for_others(self, group: Group, size: int) -> None:
        """Half of the memory is split evenly among the groups, and the rest is for any of them."""
        held = {name: other.bytes for name, other in self.by_name.copy().items()}
        free = self._memory_limit - sum(held.values())
        share, most = self._memory_limit // (2 * len(self.reachable)), self._limits.group_memory
        if most is not None:
            room = most - group.bytes
        else:
            others = self.reachable - {group.name}
            kept = sum([max(0, share - held.get(name, 0)) for name in others])
            room = max(share - group.bytes, free - kept)
            # With nothing to keep for others, a refusal is the budget's to explain.
            if kept and size > room:
                raise ResourceExhaustedError(
                    f"the call would store {format_size(size)} beside the "
                    f"{format_size(group.bytes)} that its group holds, and leave another group "
                    f"less than its share of {format_size(share)} (--memory-limit; --group-memory "
                    "sets a limit in place of shares)"
                )
        self._recent_calls.require_room(group.name, size, free, room)


def require_name(label: str, name: str, limits: Limits) -> None:
    """An optimizer's state may be longer by its suffix, so that any variable can be trained."""
    suffix = next((x for x in (*STATE_SUFFIXES, *PART_SUFFIXES) if name.endswith(x)), "")
    if len(name) - len(suffix) > limits.max_name_length:
        raise InvalidArgumentError(
            f"{label} has {len(name)} characters, expected at most the limit of "
            f"{limits.max_name_length} (--max-name-length)"
        )
    if not name or not name.isprintable() or name == _RESERVED_NAME:
        raise InvalidArgumentError(
            f"{label} is {name!r}, expected printable text other than {_RESERVED_NAME}"
        )
