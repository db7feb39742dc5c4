"""The client's end of one call, which may stall or vanish at any moment."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

import grpc

from gradwire._shared.errors import BusyError, GradwireError, InvalidArgumentError, UnavailableError
from gradwire._shared.wire import LEASE_KEY
from gradwire_server.codec.identities import require_secret
from gradwire_server.monitoring.call_record import CallRecord
from gradwire_server.rpc.grpc_tasks import tasks_of_call
from gradwire_server.scheduling.allowance import Allowance, Places
from gradwire_server.scheduling.limits import format_size
from gradwire_server.state.groups import Caller

# A trickle does not count as progress.
PROGRESS_BYTES = 64 << 10
# The time that gRPC takes to cancel the handler of a call whose client has gone.
CANCEL_SECONDS = 0.1
_EARLIER_ATTEMPTS = "grpc-previous-rpc-attempts"


class Allowances(NamedTuple):
    """What all calls share outside the tensor budget."""

    # For calls that wait for a message, and have no place in the queue.
    arriving: Places["Peer"]
    requests: Allowance
    replies: Allowance
    note_refusal: Callable[[], None]


class Peer:
    def __init__(self, context: Any, rpc: str | None, allowances: Allowances) -> None:
        self.context = context
        self.record = CallRecord(rpc, context.peer)
        self._allowances = allowances
        self.caller = Caller()
        self._handler, self.lifetime = tasks_of_call()
        self._reading: asyncio.Future[Any] | None = None
        self._moved = 0
        # Whether the server waits for the client, and how long the client has made no progress.
        self.is_awaited = False
        self.idle_seconds = 0.0
        # Once the handler has handed its reply or its status to gRPC.
        self.is_closing = False
        self.expires = math.inf
        # The error to answer with, once the server has interrupted the call.
        self.interruption: GradwireError | None = None
        # What it holds of the allowances.
        self.request_bytes = self.reply_bytes = 0

    def time_remaining(self) -> float | None:
        seconds: float | None = self.context.time_remaining()
        return seconds

    @property
    def is_retry(self) -> bool:
        """Whether the caller's gRPC library has sent this call before, by itself."""
        return any(key == _EARLIER_ATTEMPTS for key, _ in self.context.invocation_metadata() or ())

    def lease(self) -> str:
        """The same id under another token is another lease."""
        metadata = dict(self.context.invocation_metadata() or ())
        if (lease := metadata.get(LEASE_KEY)) is None:
            raise InvalidArgumentError(
                f"the metadata {LEASE_KEY} is missing, expected it on a call with resident tensors"
            )
        require_secret(f"the metadata {LEASE_KEY}", lease)
        return f"{lease}\n{hash(metadata.get('authorization'))}"

    async def receive(self, *, is_required: bool = False) -> bytes | None:
        """Like `read`, for a call that has no place in the queue."""
        self._allowances.arriving.enter(self)
        try:
            message = await self.read()
            if message is None and is_required:
                # A call whose client has gone reads as empty too, and is about to be cancelled.
                await asyncio.sleep(CANCEL_SECONDS)
                raise InvalidArgumentError("the call has no message, expected one")
            return message
        finally:
            self._allowances.arriving.leave(self)

    async def receive_request(self) -> bytes:
        """The one message of a unary call."""
        return await self.receive(is_required=True) or b""

    async def send(self, message: bytes) -> None:
        """Like `write`, for a call that has no place in the queue, and may be sending meanwhile."""
        self._allowances.arriving.enter(self)
        try:
            await self.write(message)
        finally:
            self._allowances.arriving.leave(self)

    def charge_request(self, size: int) -> None:
        """Sets what the request takes, as a message or decoded, until its handler ends."""
        self.release_request()
        requests = self._allowances.requests
        if (taken := requests.try_take(size)) is None:
            self._allowances.note_refusal()
            raise BusyError(
                f"the request takes {format_size(size)}, and those before it hold "
                f"{format_size(requests.in_use)} of {format_size(requests.limit)}"
            )
        self.request_bytes = taken

    async def make_room_for_reply(self, size: int) -> None:
        """Waits for room for a reply's copies, which stay charged until the call has ended."""
        self.release_reply()
        self.reply_bytes = await self._allowances.replies.take(size)

    def release_request(self) -> None:
        if self.request_bytes:
            self._allowances.requests.give_back(self.request_bytes)
            self.request_bytes = 0

    def release_reply(self) -> None:
        if self.reply_bytes:
            self._allowances.replies.give_back(self.reply_bytes)
            self.reply_bytes = 0

    async def read(self) -> bytes | None:
        """The next message, or None once the client has closed its side."""
        # grpcio never frees a message that arrives for a read that was cancelled. So the read has
        # a task of its own, which goes on if the handler is cancelled.
        arrival = self._handler.get_loop().create_future()
        self._reading = asyncio.Task(self._read_into(arrival))
        message: bytes | None = await self._wait_for(arrival)
        if message is not None:
            self.record.bytes_received += len(message)
            self._count(len(message))
        return message

    async def write(self, message: bytes) -> None:
        await self._wait_for(self.context.write(message))
        self.record.bytes_sent += len(message)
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

    def interrupt(self, interruption: GradwireError) -> None:
        """Cancels the handler, which then answers with this error."""
        if self.interruption is None and not self.is_closing:
            self.interruption = interruption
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
            self.record.transfer_seconds += time.monotonic() - started

    def _count(self, size: int) -> None:
        self._moved += size
        if self._moved >= PROGRESS_BYTES:
            self._moved, self.idle_seconds = 0, 0.0
