"""What grpc.aio's server has no setting for: resetting a call, and silence when a caller leaves.

It serves a call with two tasks: one runs the handler, and the one that started it waits for the
call's end. A status cannot overtake a reply that the caller does not read, so the only way to free
that reply is to drop the call: once both tasks have gone, gRPC resets the stream. It holds on to
the server's first call and its newest, so those two stay until their clients leave.
"""

import asyncio
import logging
from typing import Any

import grpc


def install() -> None:
    """Call it on the event loop, before the server starts."""
    asyncio.get_running_loop().set_task_factory(_remembering_starter)
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_news)


def tasks_of_call() -> tuple[asyncio.Task[Any], asyncio.Task[Any]]:
    """In a handler: its own task, and the one that lasts until the call has ended."""
    handler: Any = asyncio.current_task()
    if handler.starter is None:
        raise RuntimeError(f"grpcio {grpc.__version__} does not start its handlers from a task")
    return handler, handler.starter


def _remembering_starter(loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **options)
    task.starter = asyncio.current_task(loop)  # type: ignore[attr-defined]
    return task


def _is_news(record: logging.LogRecord) -> bool:
    """A send that fails because its caller has gone is logged as an error, with a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))
