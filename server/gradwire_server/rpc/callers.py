"""Every open call: what it may hold outside the tensor budget, and for how long."""

import asyncio
import gc
import time

from gradwire._shared.errors import BusyError, DeadlineExceededError
from gradwire_server.rpc.blocked_sockets import BlockedSockets
from gradwire_server.rpc.peer import CANCEL_SECONDS, PROGRESS_BYTES, Allowances, Peer
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.allowance import Allowance, Places

# A message's size is unknown until all of it has come, so each arriving one counts as the largest.
_ARRIVING_BYTES = 256 << 20
_FEWEST_ARRIVING, _MOST_ARRIVING = 8, 256
_REQUEST_BYTES = 128 << 20
_REPLY_BYTES = 256 << 20
_MOST_CLOSING = 1024
# While others wait for what it holds, a stalled call gets this share of the idle timeout.
_SHARE_UNDER_PRESSURE = 1 / 6


class Callers:
    def __init__(self, engine: Engine, unix_path: str | None = None) -> None:
        self._blocked = BlockedSockets(unix_path)
        self._scheduler = engine.scheduler
        self._limits = engine.limits
        self._open: set[Peer] = set()
        places = _ARRIVING_BYTES // self._limits.max_message_size
        self._most_arriving = max(_FEWEST_ARRIVING, min(places, _MOST_ARRIVING))
        self._closing = Places(_MOST_CLOSING, self._hang_up)
        self._allowances = Allowances(
            Places(self._most_arriving, self._turn_away),
            Allowance(_REQUEST_BYTES),
            Allowance(_REPLY_BYTES),
            engine.scheduler.note_refusal,
        )
        self._hung_up_on: set[str] = set()
        self.draining = False

    def open(self, context: object, rpc: str | None) -> Peer:
        peer = Peer(context, rpc, self._allowances)
        self._open.add(peer)
        peer.lifetime.add_done_callback(lambda _: self._forget(peer))
        return peer

    def begin_closing(self, peer: Peer) -> None:
        peer.release_request()
        if peer in self._open:
            peer.begin_closing()
            self._closing.enter(peer)
        else:
            peer.release_reply()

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
            asyncio.get_running_loop().call_later(CANCEL_SECONDS, gc.collect)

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
        if peer.reply_bytes and self._allowances.replies.waiting:
            return True
        return not peer.is_closing and (
            self.draining or (peer.record.is_stream and self._scheduler.under_pressure)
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
        peer.release_request()
        peer.release_reply()
