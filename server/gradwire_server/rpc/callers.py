"""Every open call: what it may hold outside the tensor budget, and for how long."""

import asyncio
import gc
import time

from gradwire._shared.errors import BusyError, DeadlineExceededError, InvalidArgumentError
from gradwire_server.rpc.allowance import Allowance, Places
from gradwire_server.rpc.blocked_sockets import BlockedSockets
from gradwire_server.rpc.peer import PROGRESS_BYTES, Peer
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.limits import format_size

# A message's size is unknown until all of it has come, so each arriving one counts as the largest.
_ARRIVING_BYTES = 256 << 20
_FEWEST_ARRIVING, _MOST_ARRIVING = 8, 256
_REQUEST_BYTES = 128 << 20
_REPLY_BYTES = 256 << 20
_MOST_CLOSING = 1024
_CANCEL_SECONDS = 0.1
# While others wait for what it holds, a stalled call gets this share of the idle timeout.
_SHARE_UNDER_PRESSURE = 1 / 6


class Callers:
    def __init__(self, engine: Engine, unix_path: str | None = None) -> None:
        self._blocked = BlockedSockets(unix_path)
        self._engine = engine
        self._limits = engine.limits
        self._open: set[Peer] = set()
        places = _ARRIVING_BYTES // self._limits.max_message_size
        self._most_arriving = max(_FEWEST_ARRIVING, min(places, _MOST_ARRIVING))
        self._arriving = Places(self._most_arriving, self._turn_away)
        self._closing = Places(_MOST_CLOSING, self._hang_up)
        self._requests = Allowance(_REQUEST_BYTES)
        self._replies = Allowance(_REPLY_BYTES)
        self._hung_up_on: set[str] = set()
        self.draining = False

    def open(self, context: object) -> Peer:
        peer = Peer(context)
        self._open.add(peer)
        peer.lifetime.add_done_callback(lambda _: self._forget(peer))
        return peer

    async def receive(self, peer: Peer) -> bytes | None:
        """The next message of a call that has no place in the engine's queue."""
        self._arriving.enter(peer)
        try:
            return await peer.read()
        finally:
            self._arriving.leave(peer)

    async def receive_request(self, peer: Peer) -> bytes:
        """The one message of a unary call."""
        self._arriving.enter(peer)
        try:
            if (message := await peer.read()) is not None:
                return message
            # A call whose client has gone reads as empty too, and is about to be cancelled.
            await asyncio.sleep(_CANCEL_SECONDS)
            raise InvalidArgumentError("the call has no message, expected one")
        finally:
            self._arriving.leave(peer)

    async def send(self, peer: Peer, message: bytes) -> None:
        """Writes a short message for such a call, whose client may be sending meanwhile."""
        self._arriving.enter(peer)
        try:
            await peer.write(message)
        finally:
            self._arriving.leave(peer)

    def charge_request(self, peer: Peer, size: int) -> None:
        """Sets what the call's request takes, as a message or decoded, until its handler ends."""
        self._release_request(peer)
        taken = self._requests.try_take(size)
        if taken is None:
            self._engine.note_refusal()
            raise BusyError(
                f"the request takes {format_size(size)}, and those before it hold "
                f"{format_size(self._requests.in_use)} of {format_size(self._requests.limit)}"
            )
        peer.request_bytes = taken

    async def make_room_for_reply(self, peer: Peer, size: int) -> None:
        """Waits for room for a reply's copies, which stay charged until the call has ended."""
        self._release_reply(peer)
        peer.reply_bytes = await self._replies.take(size)

    def begin_closing(self, peer: Peer) -> None:
        self._release_request(peer)
        if peer in self._open:
            peer.begin_closing()
            self._closing.enter(peer)
        else:
            self._release_reply(peer)

    def pass_time(self, seconds: float) -> None:
        """Ends the calls that are overdue. Time in which the server was paused does not count."""
        now = time.monotonic()
        for peer in list(self._open):
            if peer.is_awaited or peer.is_closing:
                self._inspect(peer)
                peer.idle_seconds += seconds
            if now > peer.expires:
                limit = f"the limit of {self._limits.max_deadline:g} s (--max-deadline)"
                peer.interrupt(DeadlineExceededError(f"the call ran past {limit}"))
        self._blocked.pass_time(seconds)
        if self._hung_up_on:
            self._blocked.watch(self._hung_up_on, self._limits.idle_timeout)
            self._hung_up_on.clear()
            # A dropped call is reset only when the last reference to it goes.
            asyncio.get_running_loop().call_later(_CANCEL_SECONDS, gc.collect)

    def _inspect(self, peer: Peer) -> None:
        idle, limit = peer.idle_seconds, self._limits.idle_timeout
        if idle < limit * (_SHARE_UNDER_PRESSURE if self._is_in_the_way(peer) else 1):
            return
        stalled = f"the call moved under {PROGRESS_BYTES >> 10} KiB in {idle:.1f} s"
        if peer.is_closing:
            self._hang_up(peer)
        elif idle >= limit:
            reason = f"past the limit of {limit:g} s (--idle-timeout)"
            peer.interrupt(DeadlineExceededError(f"{stalled}, {reason}"))
        else:
            peer.interrupt(BusyError(f"{stalled} while other calls were waiting (--idle-timeout)"))

    def _is_in_the_way(self, peer: Peer) -> bool:
        if peer.reply_bytes and self._replies.waiting:
            return True
        return not peer.is_closing and (
            self.draining or (peer.is_stream and self._engine.under_pressure)
        )

    def _turn_away(self, peer: Peer) -> None:
        peer.interrupt(
            BusyError(f"more than the limit of {self._most_arriving} requests are still arriving")
        )

    def _hang_up(self, peer: Peer) -> None:
        if not peer.lifetime.done():
            self._hung_up_on.add(peer.context.peer())
            peer.hang_up()

    def _forget(self, peer: Peer) -> None:
        self._open.discard(peer)
        self._closing.leave(peer)
        self._release_request(peer)
        self._release_reply(peer)

    def _release_request(self, peer: Peer) -> None:
        if peer.request_bytes:
            self._requests.give_back(peer.request_bytes)
            peer.request_bytes = 0

    def _release_reply(self, peer: Peer) -> None:
        if peer.reply_bytes:
            self._replies.give_back(peer.reply_bytes)
            peer.reply_bytes = 0
