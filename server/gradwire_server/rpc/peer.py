"""The client's end of one call, which may stall or vanish at any moment."""

import asyncio
import math
import time
from collections.abc import Awaitable, Iterable
from typing import Any

import grpc

from gradwire._shared.errors import GradwireError, UnavailableError
from gradwire_server.rpc.grpc_tasks import tasks_of_call
from gradwire_server.state.groups import Caller

# A trickle does not count as progress.
PROGRESS_BYTES = 64 << 10
_EARLIER_ATTEMPTS = "grpc-previous-rpc-attempts"


class Peer:
    def __init__(self, context: Any) -> None:
        self.context = context
        self.caller = Caller()
        self._handler, self.lifetime = tasks_of_call()
        self._reading: asyncio.Future[Any] | None = None
        self._moved = 0
        # Whether the server is waiting for the client, and for how long since it made progress.
        self.is_awaited = False
        self.idle_seconds = 0.0
        # Once the handler has handed its reply or its status to gRPC.
        self.is_closing = False
        self.is_stream = False
        self.expires = math.inf
        self.verdict: GradwireError | None = None
        # What it holds of the allowances.
        self.request_bytes = self.reply_bytes = 0
        self.transfer_seconds = 0.0
        self.bytes_received = self.bytes_sent = 0

    def time_remaining(self) -> float | None:
        seconds: float | None = self.context.time_remaining()
        return seconds

    @property
    def is_retry(self) -> bool:
        """Whether the caller's gRPC library has sent this call before, by itself."""
        return any(key == _EARLIER_ATTEMPTS for key, _ in self.context.invocation_metadata() or ())

    async def read(self) -> bytes | None:
        """The next message, or None once the client has closed its side."""
        # grpcio never frees a message that arrives for a read that was cancelled. So the read has
        # a task of its own, which goes on if the handler is cancelled.
        arrival = self._handler.get_loop().create_future()
        self._reading = asyncio.Task(self._read_into(arrival))
        message: bytes | None = await self._wait_for(arrival)
        if message is not None:
            self.bytes_received += len(message)
            self._count(len(message))
        return message

    async def write(self, message: bytes) -> None:
        await self._wait_for(self.context.write(message))
        self.bytes_sent += len(message)
        self._count(len(message))

    async def write_all(self, messages: Iterable[bytes]) -> None:
        """Makes each message while the one before is on its way."""
        sending: asyncio.Future[None] | None = None
        try:
            for message in messages:
                if sending is not None:
                    await sending
                sending = asyncio.ensure_future(self.write(message))
                await asyncio.sleep(0)
            if sending is not None:
                await sending
        finally:
            if sending is not None and not sending.cancel() and not sending.cancelled():
                sending.exception()  # Or asyncio would log a failure that nobody waited for.

    def begin_closing(self) -> None:
        self.is_closing, self.idle_seconds = True, 0.0

    def interrupt(self, verdict: GradwireError) -> None:
        """Cancels the handler, which then answers with this error."""
        if self.verdict is None and not self.is_closing:
            self.verdict = verdict
            self._handler.cancel()

    def hang_up(self) -> None:
        """Resets the call, which frees what gRPC could not send."""
        for task in (self._handler, self.lifetime, self._reading):
            if task is not None:
                task.cancel()

    async def _read_into(self, arrival: asyncio.Future[bytes | None]) -> None:
        try:
            message = await self.context.read()
            if not arrival.done():
                arrival.set_result(None if message is grpc.aio.EOF else message)
        except grpc.aio.BaseError:
            pass  # The call was answered meanwhile, or the server has stopped.
        finally:
            arrival.cancel()
            self._reading = None

    async def _wait_for(self, operation: Awaitable[Any]) -> Any:
        self.is_awaited, started = True, time.monotonic()
        try:
            return await operation
        except grpc.aio.BaseError:
            raise UnavailableError("the client has gone") from None
        finally:
            self.is_awaited = False
            self.transfer_seconds += time.monotonic() - started

    def _count(self, size: int) -> None:
        self._moved += size
        if self._moved >= PROGRESS_BYTES:
            self._moved, self.idle_seconds = 0, 0.0
