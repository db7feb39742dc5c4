"""Finds updates that were built and then dropped, so that none is lost in silence.

They are not applied instead, since a step may build an update that it wants only at times.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gradwire._graph.origins import Origin, find_origin, located
from gradwire._shared.errors import InvalidArgumentError

# A variable's name and epoch.
Key = tuple[str, int]

_in_function: ContextVar[list["Unapplied"] | None] = ContextVar("updates", default=None)
_dropped: dict[Key, Origin | None] = {}


class Unapplied:
    """Goes with an update from when it is built until it is sent or discarded."""

    __slots__ = ("is_settled", "keys", "origin")

    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys, self.origin, self.is_settled = list(keys), find_origin(), False
        if (built := _in_function.get()) is not None:
            built.append(self)

    def __del__(self) -> None:
        # An error cannot be raised from here, so it waits for the variable's next use.
        if not self.is_settled:
            _dropped.update(dict.fromkeys(self.keys, self.origin))

    def __deepcopy__(self, memo: Any) -> "Unapplied":
        return self


@contextmanager
def refusing_dropped(label: str, advice: str) -> Iterator[None]:
    """Around the reading of a function, up to the compiling of what it returned."""
    built: list[Unapplied] = []
    outside = _in_function.set(built)
    try:
        yield
        if dropped := next((x for x in built if not x.is_settled), None):
            message = f"{label} drops the update of {dropped.keys[0][0]!r:.300}; {advice}"
            raise InvalidArgumentError(located(message, dropped.origin))
    finally:
        _in_function.reset(outside)
        for update in built:
            update.is_settled = True


def require_none_dropped(keys: Iterable[Key]) -> None:
    """Before a call that uses these variables. Each dropped update is refused once."""
    if _dropped:
        _refuse([key for key in keys if key in _dropped])


def require_none_dropped_in(epoch: int) -> None:
    """Before a call that may use any variable of a server."""
    if _dropped:
        _refuse([key for key in list(_dropped) if key[1] == epoch])


def _refuse(keys: list[Key]) -> None:
    if keys:
        origin = _dropped.get(keys[0])
        for key in [key for key, x in list(_dropped.items()) if x == origin]:
            _dropped.pop(key, None)
        message = (
            f"an update of {keys[0][0]!r:.300} was never run, so it changed nothing; "
            "pass it to client.run, or call its discard()"
        )
        raise InvalidArgumentError(located(message, origin))
