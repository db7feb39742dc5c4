"""Runs a function on a worker, for a task on the event loop that may be cancelled meanwhile."""

import asyncio
import contextlib
from collections.abc import Callable
from traceback import clear_frames
from typing import Any, TypeVar

from gradwire_server.scheduling.pool import WorkerPool

_Result = TypeVar("_Result")


class Handoff:
    """While `running`, the function's memory is in use, even if its task has gone."""

    def __init__(self) -> None:
        self.running = False
        # Called on the event loop when the function ends, with its error if it has one.
        self.on_end: Callable[[BaseException | None], None] | None = None

    async def run(
        self, pool: WorkerPool, function: Callable[[], _Result], *, small: bool
    ) -> _Result:
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        # Emptied before an error is raised, or it would hold that error's frames in a cycle.
        outcome: list[Any] = []

        def work() -> None:
            error = None
            try:
                outcome.append(function())
            except BaseException as caught:
                outcome.append(error := _without_tensors(caught))
            # The loop is closed if the server stopped while this ran.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(finish, error)
            del error

        def finish(error: BaseException | None) -> None:
            self.running = False
            if not ended.done():
                ended.set_result(None)
            on_end, self.on_end = self.on_end, None
            if on_end is not None:
                on_end(error)

        self.running = True
        pool.submit(work, small=small)
        try:
            await ended
        except asyncio.CancelledError:
            if pool.withdraw(work):
                self.running = False
            raise
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()
        result: _Result = outcome.pop()
        return result


def _without_tensors(error: BaseException) -> BaseException:
    """An error's frames would hold the call's tensors after their bytes have left the budget."""
    cause: BaseException | None = error
    while cause is not None:
        clear_frames(cause.__traceback__)
        cause = cause.__context__
    return error
