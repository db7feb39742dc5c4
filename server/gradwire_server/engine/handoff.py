"""Runs a function on a worker, for a task on the event loop that may be cancelled meanwhile."""

import asyncio
import contextlib
from collections.abc import Callable
from traceback import clear_frames

from gradwire_server.engine.pool import WorkerPool


class Handoff:
    """While `running`, the function's memory is in use, even if its task has gone."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self.running = False
        # Called on the event loop when the function ends, with its error if it has one.
        self.on_end: Callable[[BaseException | None], None] | None = None

    async def run(self, function: Callable[[], int], *, small: bool) -> int:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[int | BaseException] = loop.create_future()

        def work() -> None:
            result: int | BaseException
            try:
                result = function()
            except BaseException as error:
                result = _without_tensors(error)
            # The loop is closed if the server stopped while this ran.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(finish, result)

        def finish(result: int | BaseException) -> None:
            self.running = False
            if not outcome.done():
                outcome.set_result(result)
            on_end, self.on_end = self.on_end, None
            if on_end is not None:
                on_end(result if isinstance(result, BaseException) else None)

        self.running = True
        self._pool.submit(work, small=small)
        try:
            result = await outcome
        except asyncio.CancelledError:
            if self._pool.withdraw(work):
                self.running = False
            raise
        if isinstance(result, BaseException):
            raise result
        return result


def _without_tensors(error: BaseException) -> BaseException:
    """An error's frames would hold the call's tensors after their bytes have left the budget."""
    cause: BaseException | None = error
    while cause is not None:
        clear_frames(cause.__traceback__)
        cause = cause.__context__
    return error
