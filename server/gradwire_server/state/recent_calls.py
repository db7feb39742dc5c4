"""Keeps one client from storing so much that another's calls no longer fit in memory."""

from collections.abc import Callable
from typing import NamedTuple

from gradwire._shared.errors import BusyError
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.scheduling.clients import CURRENT_CLIENT, ClientId
from gradwire_server.scheduling.limits import format_size

# A call is recent for one to two periods. So a client that has left delays another's storing by
# less than the Python client's usual timeout.
_PERIOD_SECONDS = 20.0


class _Need(NamedTuple):
    """Both count the lease's resident tensors, which a loop may free and make for each step."""

    memory: int = 0
    resident: int = 0


class RecentCalls:
    """Workers may call `require_room`; the rest is for the event loop."""

    def __init__(self, memory_limit: int, bytes_of_lease: Callable[[str], int]) -> None:
        # One client's large calls must not keep all others from storing anything.
        self._most_protected = memory_limit // 2
        self._bytes_of_lease = bytes_of_lease
        # For this period and the last, by lease and client: the most that a call has needed.
        self._periods: list[dict[str, dict[ClientId, _Need]]] = [{}, {}]
        self._elapsed = 0.0

    def note(self, client: ClientId, lease: str, reservation: Reservation) -> None:
        """Notes what a call needed. One that made variables is left out, as it will not recur."""
        if reservation.peak and (lease or not reservation.stored):
            held, needs = self._bytes_of_lease(lease), self._periods[0].setdefault(lease, {})
            memory = held + reservation.peak - reservation.stored
            before = needs.get(client, _Need())
            if memory > before.memory or held > before.resident:
                needs[client] = _Need(max(memory, before.memory), max(held, before.resident))

    def forget(self, lease: str) -> None:
        for period in self._periods:
            period.pop(lease, None)

    def pass_time(self, seconds: float) -> None:
        self._elapsed += seconds
        if self._elapsed >= _PERIOD_SECONDS:
            self._periods, self._elapsed = [{}, self._periods[0]], 0.0

    def require_room(self, group: str, size: int, free: int, free_in_group: int) -> None:
        """Refuses to store `size` bytes if another client's calls fit now, and would not then."""
        if min(free, free_in_group) - size >= self._most_protected:
            return

        def is_crowded_out(wanted: int, room: int) -> bool:
            return max(0, room - size) < min(wanted, self._most_protected) <= room

        storer = CURRENT_CLIENT.get()
        for lease, needs in [item for period in self._periods for item in period.copy().items()]:
            held = self._bytes_of_lease(lease)
            for client, need in needs.copy().items():
                # A worker knows only the group. The client was checked before its call began.
                if client == storer or (client.group == group and not storer.connection):
                    continue
                if is_crowded_out(need.memory - held, free) or (
                    client.group == group and is_crowded_out(need.resident - held, free_in_group)
                ):
                    raise BusyError(
                        f"the call would store {format_size(size)}, and leave too little memory "
                        "for the calls that another client is making (--memory-limit)",
                        retry_after=1.0,
                    )
