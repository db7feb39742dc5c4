"""Published functions. Their constants are resident tensors, under a lease that never ends."""

import secrets
from dataclasses import dataclass, field

from gradwire._shared.errors import BusyError, NotFoundError, ResourceExhaustedError
from gradwire.v1.state_pb2 import FunctionInfo
from gradwire_server.compiler.program import ParsedProgram
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.scheduling.limits import Limits, format_size
from gradwire_server.state.groups import Group, Groups
from gradwire_server.state.residents import Residents


@dataclass(eq=False)
class PublishedFunction:
    info: FunctionInfo
    parsed: ParsedProgram
    constant_count: int
    # No caller can name it, since the lease of a caller holds a line break.
    lease: str = field(default_factory=lambda: secrets.token_hex(16))
    # Whether it was replaced together with its variables, which may be another model's now.
    is_outdated: bool = False

    def require_current(self) -> None:
        if self.is_outdated:
            raise BusyError(f"{self.info.name!r} was published again while the call waited")

    @property
    def handles(self) -> list[str]:
        return list(map(str, range(self.constant_count)))


class FunctionRegistry:
    """Used on the event loop only."""

    def __init__(
        self, limits: Limits, budget: Budget, groups: Groups, residents: Residents
    ) -> None:
        self._limits, self._budget, self._groups, self._residents = (
            limits,
            budget,
            groups,
            residents,
        )
        self.by_group: dict[str, dict[str, PublishedFunction]] = {}

    def of(self, group: str) -> dict[str, PublishedFunction]:
        return self.by_group.setdefault(group, {})

    def find(self, group: str, name: str) -> PublishedFunction:
        if name not in self.of(group):
            raise NotFoundError(f"no function {name!r:.300} is published")
        return self.of(group)[name]

    def require_room(self, group: str, more: int) -> None:
        most = self._limits.max_functions
        if more > 0 and len(self.of(group)) + more > most:
            raise ResourceExhaustedError(
                f"the limit of {most} published functions for each group is reached "
                "(--max-functions)"
            )

    def restore(self, group: Group, function: PublishedFunction) -> None:
        """For one from a checkpoint, whose constants are back. The group's limits do not apply."""
        name, size = function.info.name, function.parsed.program.cached_bytes
        reservation = Reservation(name)
        if not self._budget.try_grow(reservation, size):
            raise ResourceExhaustedError(
                f"the function's program takes {format_size(size)}, more than is free of "
                f"{format_size(self._budget.limit)} (--memory-limit)"
            )
        try:
            group.take(size, is_checked=False)
            self.install(group, function, reservation)
        finally:
            self._budget.shrink(reservation)

    def install(self, group: Group, function: PublishedFunction, paid_by: Reservation) -> None:
        """Its name is free, and the group's room for its program has been taken."""
        self._budget.make_resident(paid_by, function.parsed.program.cached_bytes)
        self._residents.begin_call(function.lease)
        self.of(group.name)[function.info.name] = function
        self._groups.changes += 1

    def remove(self, group: Group, name: str) -> None:
        function = self.find(group.name, name)
        del self.of(group.name)[name]
        self._residents.end_call(function.lease)
        self._residents.free(function.lease)
        group.give_back(function.parsed.program.cached_bytes)
        self._budget.free_resident(function.parsed.program.cached_bytes)
        self._groups.changes += 1
