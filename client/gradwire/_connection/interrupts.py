"""Keeps Ctrl-C out of grpcio's locks.

Python raises KeyboardInterrupt on the main thread, between any two instructions. Inside
`threading.Condition`, which is written in Python, that leaves the lock held for ever.
"""

import gc
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

import grpc

_Result = TypeVar("_Result")

# A signal that lands on another thread does not wake this one.
_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 1.0

_idle_helpers: list[queue.SimpleQueue[Any]] = []


class _AtomicCondition(threading.Condition):
    """`with` goes straight to the lock, in C."""

    __enter__ = property(attrgetter("_lock.__enter__"))
    __exit__ = property(attrgetter("_lock.__exit__"))


def protect(channel: grpc.Channel) -> None:
    """Makes unary calls safe on the main thread. A helper would slow them by a fifth."""
    states = gc.get_referents(getattr(channel, "_channel", None))
    for member in gc.get_referents(*states):
        if type(member) is threading.Condition:
            member.__class__ = _AtomicCondition


def release_frames(interrupt: BaseException) -> None:
    """grpcio holds a lock across a `yield`, and a notebook would keep it with the traceback."""
    traceback.clear_frames(interrupt.__traceback__)
    for frame, _ in traceback.walk_tb(interrupt.__traceback__):
        # Reading them refreshes the copy that a debugger has made.
        frame.f_locals  # noqa: B018


def off_main_thread(function: Callable[[], _Result], cancel: Callable[[], None]) -> _Result:
    """Runs `function` where no signal handler does. After an interrupt, `cancel` should end it."""
    if threading.current_thread() is not threading.main_thread() or sys.is_finalizing():
        return function()
    if not _idle_helpers:
        try:
            _add_helper()
        except RuntimeError:
            # Python is exiting, and starts no more threads.
            return function()
    outcomes: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    try:
        _start(function, outcomes)
        while (outcome := _next(outcomes, _POLL_SECONDS)) is None:
            pass
    except BaseException:
        _start(cancel, queue.SimpleQueue())
        _next(outcomes, _CANCEL_SECONDS)
        raise
    # Popped, so that no cycle holds an error, whose frames hold the call's tensors.
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    result: _Result = outcome.pop()
    return result


def _next(outcomes: queue.SimpleQueue[list[Any]], seconds: float) -> list[Any] | None:
    try:
        return outcomes.get(timeout=seconds)
    except queue.Empty:
        return None


def _start(function: Callable[[], Any], outcomes: queue.SimpleQueue[list[Any]]) -> None:
    if not _idle_helpers:
        _add_helper()
    _idle_helpers.pop().put((function, outcomes))


def _add_helper() -> None:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_help, args=(inbox,), name="gradwire-stream", daemon=True).start()
    _idle_helpers.append(inbox)


def _help(inbox: queue.SimpleQueue[Any]) -> None:
    while True:
        function, outcomes = inbox.get()
        try:
            outcome = [function()]
        except BaseException as error:
            outcome = [error]
        del function
        _idle_helpers.append(inbox)
        outcomes.put(outcome)
        del outcome, outcomes
