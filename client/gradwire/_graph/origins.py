"""Where in the user's code an op was built, for errors and profiles."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple


class Origin(NamedTuple):
    file: str
    # Or the node of a model's file.
    line: int | str
    # The op that was built there, if this one is part of its gradient.
    gradient_of: str | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}"
        return f"the gradient of {self.gradient_of} at {place}" if self.gradient_of else place


_chosen: ContextVar[Origin | None] = ContextVar("origin", default=None)


@contextmanager
def building_for(origin: Origin | None) -> Iterator[None]:
    """For the chain rule and imported models, since the line that asked for those says little."""
    outside = _chosen.set(origin)
    try:
        yield
    finally:
        _chosen.reset(outside)


def find_origin() -> Origin | None:
    if (origin := _chosen.get()) is not None:
        return origin
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "gradwire_server":
            return None
        if package != "gradwire":
            return Origin(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def located(message: object, origin: Origin | None) -> str:
    if origin is None:
        return str(message)
    return f"{message}; built {'for' if origin.gradient_of else 'at'} {origin}"
