"""Resident tensors, by lease and handle. Used on the event loop only."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import NotFoundError, ResourceExhaustedError
from gradwire_server.device.interface import DeviceArray
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.groups import Group


@dataclass(eq=False, slots=True)
class Resident:
    array: DeviceArray
    group: Group
    # Its lease, and each call that reads it. The memory goes with the last of them.
    holders: int = 1


@dataclass(eq=False)
class _Lease:
    renewed: float = 0.0
    tensors: dict[str, Resident] = field(default_factory=dict)
    bytes: int = 0


class Residents:
    """A lease exists only while it holds tensors, so the limit on those bounds leases too.

    Leases age only in `pass_time`, so a server that was paused does not blame its clients.
    """

    def __init__(self, budget: Budget, limits: Limits) -> None:
        self._budget = budget
        self._limits = limits
        self._leases: dict[str, _Lease] = {}
        self._open_calls: Counter[str] = Counter()
        self._now = 0.0
        self.count = self.bytes = 0

    def begin_call(self, lease: str) -> None:
        """The lease lasts until the call ends, and is then renewed."""
        self._open_calls[lease] += 1

    def end_call(self, lease: str) -> None:
        self._open_calls[lease] -= 1
        if not self._open_calls[lease]:
            del self._open_calls[lease]
        self.renew(lease)

    def renew(self, lease: str) -> int:
        """Returns how many tensors the lease holds."""
        found = self._leases.get(lease)
        if found is None:
            return 0
        found.renewed = self._now
        return len(found.tensors)

    def bytes_of(self, lease: str) -> int:
        """Workers may ask too."""
        found = self._leases.get(lease)
        return 0 if found is None else found.bytes

    def spec_of(self, lease: str, handle: str) -> Spec | None:
        found = self._tensors(lease).get(handle)
        return None if found is None else Spec(found.array.dtype, found.array.shape)

    def pin(self, lease: str, handle: str, label: str) -> Resident:
        resident = self._tensors(lease).get(handle)
        if resident is None:
            raise NotFoundError(
                f"{label} is the resident tensor {handle!r:.40}, which this lease does not hold: "
                "it was freed, has expired, belongs to another client, or the server restarted"
            )
        resident.holders += 1
        return resident

    def unpin(self, resident: Resident) -> None:
        resident.holders -= 1
        if resident.holders == 0:
            size, resident.array = resident.array.nbytes, None
            self.bytes -= size
            self._budget.leaving -= size
            self._budget.free_resident(size)

    def require_room(self, lease: str, handles: Sequence[str]) -> None:
        held, most = self._tensors(lease), self._limits.max_resident
        added = sum(handle not in held for handle in handles)
        # Past the limit, a quarter more are for leases that hold few, so one cannot stop the rest.
        spare = most // 4 if len(held) + added <= most // 64 else 0
        if added and (wanted := self.count + added) > most + spare:
            raise ResourceExhaustedError(
                f"the call would make {wanted} resident tensors, more than the limit of "
                f"{most} (--max-resident)"
            )

    def keep(
        self,
        lease: str,
        handles: Sequence[str],
        arrays: list[DeviceArray],
        paid_by: Reservation,
        group: Group,
    ) -> None:
        """The group's room has been taken."""
        self.free(lease, handles)
        held = self._leases.setdefault(lease, _Lease())
        held.renewed = self._now
        held.tensors.update(zip(handles, (Resident(x, group) for x in arrays), strict=True))
        size = sum(array.nbytes for array in arrays)
        self.count += len(handles)
        self.bytes += size
        held.bytes += size
        self._budget.make_resident(paid_by, size)

    def free(self, lease: str, handles: Iterable[str] | None = None) -> list[str]:
        """Frees the handles, by default all, and returns those that were unknown."""
        tensors, unknown = self._tensors(lease), []
        for handle in list(tensors) if handles is None else handles:
            if handle in tensors:
                self.count -= 1
                self._leases[lease].bytes -= tensors[handle].array.nbytes
                self._let_go(tensors.pop(handle))
            else:
                unknown.append(handle)
        if not tensors:
            self._leases.pop(lease, None)
        return unknown

    def pass_time(self, seconds: float) -> int:
        """Ends the leases that were not renewed in time, and returns how many."""
        oldest = self._now - self._limits.lease_time
        self._now += seconds
        ended = [
            name
            for name, lease in self._leases.items()
            if lease.renewed <= oldest and name not in self._open_calls
        ]
        for name in ended:
            self.free(name)
        return len(ended)

    def _let_go(self, resident: Resident) -> None:
        resident.group.give_back(resident.array.nbytes)
        self._budget.leaving += resident.array.nbytes
        self.unpin(resident)

    def _tensors(self, lease: str) -> dict[str, Resident]:
        found = self._leases.get(lease)
        return {} if found is None else found.tensors
