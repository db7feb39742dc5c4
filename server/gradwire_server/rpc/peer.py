"""The client's end of a stream, which may stall or vanish at any moment."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from gradwire._errors import BusyError, DeadlineExceededError, GradwireError, UnavailableError

# A trickle does not count as progress.
_PROGRESS_BYTES = 64 << 10
# While others wait for its place or its memory, a stream gets this share of the idle timeout.
_SHARE_UNDER_PRESSURE = 1 / 6


class Peer:
    """Counts the time spent waiting for the client since it last made progress."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._waiting_since: float | None = None
        self._waited = 0.0
        self._moved = 0
        self.transfer_seconds = 0.0
        self.bytes_received = self.bytes_sent = 0

    @property
    def idle_seconds(self) -> float:
        if self._waiting_since is None:
            return 0.0
        return self._waited + time.monotonic() - self._waiting_since

    def time_remaining(self) -> float | None:
        seconds: float | None = self._context.time_remaining()
        return seconds

    async def read(self) -> bytes | None:
        """The next message, or None once the client has closed its side."""
        message = await self._wait_for(self._context.read())
        if message is grpc.aio.EOF:
            return None
        self.bytes_received += len(message)
        self._count(len(message))
        return bytes(message)

    async def write(self, message: bytes) -> None:
        await self._wait_for(self._context.write(message))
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

    async def _wait_for(self, operation: Any) -> Any:
        self._waiting_since = started = time.monotonic()
        try:
            return await operation
        except grpc.aio.BaseError:
            raise UnavailableError("the client has gone") from None
        finally:
            elapsed, self._waiting_since = time.monotonic() - started, None
            self._waited += elapsed
            self.transfer_seconds += elapsed

    def _count(self, size: int) -> None:
        self._moved += size
        if self._moved >= _PROGRESS_BYTES:
            self._moved, self._waited = 0, 0.0


@asynccontextmanager
async def ending_stalls(
    peer: Peer, idle_timeout: float, under_pressure: Callable[[], bool]
) -> AsyncIterator[None]:
    """Interrupts the block with an error if the peer stalls. One timer serves the whole stream."""
    loop = asyncio.get_running_loop()
    patience = idle_timeout * _SHARE_UNDER_PRESSURE
    verdict: GradwireError | None = None
    timer: asyncio.TimerHandle

    def inspect() -> None:
        nonlocal timer, verdict
        idle = peer.idle_seconds
        stalled = f"the stream moved under {_PROGRESS_BYTES >> 10} KiB in {idle:.1f} s"
        if idle >= idle_timeout:
            verdict = DeadlineExceededError(
                f"{stalled}, past the limit of {idle_timeout:g} s (--idle-timeout)"
            )
        elif idle >= patience and under_pressure():
            verdict = BusyError(f"{stalled} while other calls were waiting (--idle-timeout)")
        if verdict is None:
            timer = loop.call_later(patience / 4, inspect)
        else:
            interruption.reschedule(loop.time())

    timer = loop.call_later(patience, inspect)
    try:
        async with asyncio.timeout(None) as interruption:
            yield
    except TimeoutError:
        if verdict is None:
            raise
        raise verdict from None
    finally:
        timer.cancel()
