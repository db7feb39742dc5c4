"""Where in the user's code an op was built, for errors and profiles."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.wire import LONGEST_LABEL, label_ending


class Origin(NamedTuple):
    file: str
    # Or the node of a model's file.
    line: int | str
    # The op that was built there, if this one is part of its gradient.
    gradient_of: str | None = None
    # The function that the line is in, or the module that the node is in.
    scope: str = ""

    @property
    def label(self) -> str:
        """The place without its file, whose name is nothing that a server should learn."""
        place = f"line {self.line}" if isinstance(self.line, int) else self.line.lstrip()
        text = f"{place} in {self.scope}" if self.scope else place
        return (text if text.isprintable() else ascii(text))[:LONGEST_LABEL]

    @property
    def ending(self) -> str:
        """That of a server's error in a step with this label."""
        return label_ending(self.label, is_gradient=bool(self.gradient_of))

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
        if package not in ("gradwire", "contextlib", "functools", "numpy"):
            return Origin(frame.f_code.co_filename, frame.f_lineno, None, frame.f_code.co_name)
        frame = frame.f_back
    return None


def at_users_line(error: Exception, prefix: str = "") -> Exception:
    """An error in an earlier step already has that step's line."""
    if "; built " in str(error):
        return error
    return type(error)(located(f"{prefix}{error}", find_origin()))


@contextmanager
def at_callers_line(function: str) -> Iterator[None]:
    """Has an error name the function, and the line of the user's that called it."""
    try:
        yield
    except InvalidArgumentError as error:
        raise at_users_line(error, f"{function}: ") from None


def located(message: object, origin: Origin | None) -> str:
    if origin is None:
        return str(message)
    return f"{message}; built {'for' if origin.gradient_of else 'at'} {origin}"
