"""Whose call this is, so that one client cannot take all that the others need."""

from collections import Counter
from contextvars import ContextVar
from typing import NamedTuple


class ClientId(NamedTuple):
    group: str = ""
    # Its address. The clients of a Unix socket all have the same one.
    connection: str = ""


# Set in the task that serves a call. A worker thread sees only the default.
CURRENT_CLIENT = ContextVar("client", default=ClientId())  # noqa: B039


class FairLimit:
    """A number of places. Past it, a few spare ones go to clients that hold none.

    Otherwise a client with many calls would take each place as it came free, while the others
    were waiting to retry.
    """

    def __init__(self, limit: int, spare: int) -> None:
        self._limit = limit
        self._spare = spare
        self._held: Counter[ClientId] = Counter()
        self.taken = 0

    def try_take(self, client: ClientId) -> bool:
        if self.taken >= self._limit + (0 if client in self._held else self._spare):
            return False
        self._held[client] += 1
        self.taken += 1
        return True

    def give_back(self, client: ClientId) -> None:
        self.taken -= 1
        self._held[client] -= 1
        if not self._held[client]:
            del self._held[client]
