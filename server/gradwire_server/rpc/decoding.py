"""Parses a caller's message: at once if that is quick, and otherwise off the event loop."""

from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf import message_factory

from gradwire_server.codec import identities
from gradwire_server.codec.item_counts import count_within_limits, is_quick
from gradwire_server.codec.programs import METHODS, parse
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.peer import Peer
from gradwire_server.runtime.engine import Engine

_Decoded = TypeVar("_Decoded")

# However these bytes are filled, they take a few milliseconds at most.
_MOST_UNCOUNTED_BYTES = 2048
_MOST_INLINE_EFFORT = 1024
_SHORT_BYTES = 256 << 10
# About what a tensor or a step takes as Python objects, from its decoding to the call's end.
BYTES_PER_ITEM = 512
# So that the allowance bounds the number of calls that wait to be decoded.
_LEAST_WAITING_BYTES = 1 << 20
# A second one could take away what another caller has made since the first.
_DELETIONS = ("DeleteVariable", "DeleteFunction")


class Decoder:
    def __init__(self, engine: Engine, callers: Callers) -> None:
        self._engine = engine
        self._callers = callers

    async def receive(self, peer: Peer, rpc: str, read: Callable[[Any], _Decoded]) -> _Decoded:
        """Takes and decodes the one message of a call."""
        message_type = message_factory.GetMessageClass(METHODS[rpc].input_type)
        data = await self._callers.receive_request(peer)
        if rpc in _DELETIONS and peer.is_retry:
            return await self.decode(peer, data, message_type, lambda x: read(_retried(x)))
        return await self.decode(peer, data, message_type, read)

    async def decode(
        self,
        peer: Peer,
        data: bytes,
        message_type: Any,
        read: Callable[[Any], _Decoded],
        whole_size: int = 0,
    ) -> _Decoded:
        """`read` takes the parsed message, and may run on another thread.

        `whole_size` is that of the message which `data` is the end of, if it is.
        """
        descriptor, size = message_type.DESCRIPTOR, whole_size or len(data)
        if size <= _MOST_UNCOUNTED_BYTES:
            return read(parse(message_type, data))
        if is_quick(data, descriptor, _MOST_INLINE_EFFORT):
            self._callers.charge_request(peer, size)
            return read(parse(message_type, data))

        def at_length() -> tuple[_Decoded, int]:
            counts = count_within_limits(data, descriptor, self._engine.limits)
            items = counts["steps"] + counts["tensors"] + counts["names"]
            held = max(size, counts["listed bytes"]) + items * BYTES_PER_ITEM
            return read(parse(message_type, data)), held

        self._callers.charge_request(peer, max(size, _LEAST_WAITING_BYTES))
        decoded, held = await self._engine.offload(at_length, short=size <= _SHORT_BYTES)
        self._callers.charge_request(peer, held)
        return decoded


def _retried(deletion: Any) -> Any:
    identities.as_retry(identities.read_sequence(deletion))
    deletion.sequence.is_retry = True
    return deletion
