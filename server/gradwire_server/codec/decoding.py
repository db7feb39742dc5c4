"""Parses a caller's message: at once if that is quick, and otherwise off the event loop."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from google.protobuf import message_factory

from gradwire_server.codec import identities
from gradwire_server.codec.item_counts import count_within_limits, is_quick
from gradwire_server.codec.programs import METHODS, parse
from gradwire_server.runtime.engine import Engine
from gradwire_server.state.groups import Caller

_Decoded = TypeVar("_Decoded")

# However these bytes are filled, they take a few milliseconds at most.
_MOST_UNCOUNTED_BYTES = 2048
_MOST_INLINE_EFFORT = 1024
_SHORT_BYTES = 256 << 10
# About what a tensor or a step takes as Python objects, from its decoding to the call's end.
BYTES_PER_ITEM = 512
# So that the allowance bounds the number of calls that wait to be decoded.
_LEAST_WAITING_BYTES = 1 << 20
# Applied twice, a deletion could take away what another caller has made in between.
_DELETIONS = ("DeleteVariable", "DeleteFunction")


class Sender(Protocol):
    """What decoding needs to know of a call beside its message."""

    caller: Caller

    @property
    def is_retry(self) -> bool: ...

    def lease(self) -> str: ...

    def charge_request(self, size: int) -> None: ...


async def decode_rpc(
    engine: Engine, sender: Sender, rpc: str, data: bytes, read: Callable[[Any], _Decoded]
) -> _Decoded:
    """Like `decode`, for the request of one of the service's RPCs."""
    message_type = message_factory.GetMessageClass(METHODS[rpc].input_type)
    if rpc in _DELETIONS and sender.is_retry:
        return await decode(engine, sender, message_type, data, lambda x: read(_retried(x)))
    return await decode(engine, sender, message_type, data, read)


async def decode(
    engine: Engine,
    sender: Sender,
    message_type: Any,
    data: bytes,
    read: Callable[[Any], _Decoded],
    whole_size: int = 0,
) -> _Decoded:
    """`read` takes the parsed message, and may run on another thread.

    If `data` is only the end of a message, `whole_size` is the size of all of it.
    """
    descriptor, size = message_type.DESCRIPTOR, whole_size or len(data)
    if size <= _MOST_UNCOUNTED_BYTES:
        return read(parse(message_type, data))
    if is_quick(data, descriptor, _MOST_INLINE_EFFORT):
        sender.charge_request(size)
        return read(parse(message_type, data))

    def count_and_read() -> tuple[_Decoded, int]:
        counts = count_within_limits(data, descriptor, engine.limits)
        items = counts["steps"] + counts["tensors"] + counts["names"]
        held = max(size, counts["listed bytes"]) + items * BYTES_PER_ITEM
        return read(parse(message_type, data)), held

    sender.charge_request(max(size, _LEAST_WAITING_BYTES))
    decoded, held = await engine.scheduler.offload(count_and_read, short=size <= _SHORT_BYTES)
    sender.charge_request(held)
    return decoded


def _retried(deletion: Any) -> Any:
    identities.as_retry(identities.read_sequence(deletion))
    deletion.sequence.is_retry = True
    return deletion
