"""What every RPC passes through: its token, its deadline, its status and its record.

Unary RPCs too are served as streams of requests, which is the same on the wire. Otherwise gRPC
would hold a half-sent message for ever, before any handler knew of the call.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from gradwire._shared.errors import (
    InvalidArgumentError,
    NeedsStreamError,
    RefusedUpdateError,
    UnavailableError,
)
from gradwire._shared.wire import SERVICE
from gradwire_server.monitoring.call_record import UNKNOWN_OP, USE_STREAM, CallRecord
from gradwire_server.rpc.access import Tokens
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.status import Status, UnimplementedError, status_of
from gradwire_server.scheduling.clients import CURRENT_CLIENT, ClientId
from gradwire_server.scheduling.limits import Limits

# gRPC rounds a timeout up on the wire.
_DEADLINE_SLACK = 1.02


@dataclass(frozen=True)
class Method:
    # It returns the reply, or None if the method streams its replies.
    handle: Callable[[Peer], Awaitable[bytes | None]]
    # What the metrics call it. They leave out a method with no name.
    name: str | None = None
    streams: bool = False
    # Health: it needs no token and no deadline, and is answered while the server stops.
    is_open: bool = False

    @property
    def path(self) -> str:
        """For one of GradientService's."""
        return f"/{SERVICE}/{self.name}"


class Front(grpc.GenericRpcHandler):
    def __init__(
        self,
        methods: Mapping[str, Method],
        callers: Callers,
        limits: Limits,
        tokens: Tokens | None = None,
        on_call_end: Callable[[CallRecord], None] = lambda record: None,
    ) -> None:
        """`methods` is by path."""
        self._callers = callers
        self._longest = limits.max_deadline
        self._tokens = tokens
        self._on_call_end = on_call_end
        self.handlers = {path: self._handler(method) for path, method in methods.items()}
        self._unknown = self._handler(Method(_refuse_unknown, streams=True))
        self.refused_while_draining = 0

    def service(self, handler_call_details: Any) -> Any:
        return self.handlers.get(handler_call_details.method, self._unknown)

    def _handler(self, method: Method) -> Any:
        async def answer(_: object, context: Any) -> bytes | None:
            outcome = await self._outcome(method, context)
            if isinstance(outcome, Status):
                # Only now that the call's memory is free: a client that is not reading blocks this.
                await context.abort(*outcome)
                return None
            return outcome

        if method.streams:
            return grpc.stream_stream_rpc_method_handler(answer)
        return grpc.stream_unary_rpc_method_handler(answer)

    async def _outcome(self, method: Method, context: Any) -> bytes | Status | None:
        peer = self._callers.open(context, method.name)
        record = peer.record
        try:
            if not method.is_open:
                self._let_in(peer)
            try:
                reply = await method.handle(peer)
            except asyncio.CancelledError:
                if peer.interruption is None:
                    raise
                # A copy, since the error's traceback would hold the peer in a cycle.
                raise type(peer.interruption)(*peer.interruption.args) from None
            record.status = "OK"
            record.bytes_sent += len(reply or b"")
            return reply
        except Exception as error:
            status = status_of(error)
            record.status = USE_STREAM if isinstance(error, NeedsStreamError) else status.code.name
            if isinstance(error, RefusedUpdateError):
                record.refusal = str(error)
            return status
        finally:
            self._callers.begin_closing(peer)
            if record.status == "CANCELLED" and peer.time_remaining() == 0:
                record.status = "DEADLINE_EXCEEDED"
            if record.op is not None:
                self._on_call_end(record)

    def _let_in(self, peer: Peer) -> None:
        record = peer.record
        if self._tokens is not None:
            name, record.op = record.op, UNKNOWN_OP
            peer.caller = self._tokens.caller_of(peer.context.invocation_metadata())
            record.op, record.group = name, peer.caller.group
        CURRENT_CLIENT.set(ClientId(peer.caller.group, peer.context.peer()))
        if self._callers.draining:
            self.refused_while_draining += 1
            raise UnavailableError("the server is stopping")
        remaining = peer.time_remaining()
        if remaining is None:
            peer.expires = time.monotonic() + self._longest
        elif remaining > self._longest * _DEADLINE_SLACK and record.op is not None:
            raise InvalidArgumentError(
                f"the deadline is {remaining:.0f} s away, expected at most the limit of "
                f"{self._longest:g} s (--max-deadline)"
            )


async def _refuse_unknown(peer: Peer) -> None:
    raise UnimplementedError("this server has no such method")
