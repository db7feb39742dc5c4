"""Reads the ids in a request: its epochs, its handles, and what makes a retry harmless."""

import secrets
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import AbortedError, InvalidArgumentError
from gradwire._shared.tensors import bytes_of
from gradwire_server.codec.programs import refuse_unknown_fields
from gradwire_server.compiler.program import Argument
from gradwire_server.state.receipts import Named, Numbered, RequestId

ID_BYTES = 16
_MOST_EPOCHS = 16
_LONGEST_REQUEST_ID = 128
_SECRET_LENGTHS = range(16, 129)


def read_epochs(epochs: Sequence[int]) -> list[int]:
    require(
        len(epochs) <= _MOST_EPOCHS, "the length of epochs", len(epochs), f"0 to {_MOST_EPOCHS}"
    )
    return list(epochs)


def read_sequence(request: Any) -> Numbered | None:
    if not request.HasField("sequence"):
        return None
    given = request.sequence
    refuse_unknown_fields(given, "sequence")
    length = len(given.client)
    require(length == ID_BYTES, "the length of sequence.client", length, f"{ID_BYTES} bytes")
    least = max(1, given.settled_below)
    require(given.number >= least, "sequence.number", given.number, f"{least} or more")
    return Numbered(given.client, given.number, given.settled_below, given.is_retry, given.epoch)


def as_retry(request_id: RequestId | None) -> RequestId:
    """For a change that gRPC has sent again, with the very message of its first attempt."""
    if request_id is None:
        raise AbortedError(
            "gRPC has sent this call again, and its first attempt may have taken effect, so this "
            "one changes nothing; to make retries safe, give each update a request_id and each "
            "deletion a sequence"
        )
    return request_id._replace(is_retry=True) if isinstance(request_id, Numbered) else request_id


def named(text: str, subject: bytes, arguments: Iterable[tuple[str, Argument]]) -> Named:
    """`subject` is what runs: a function's name, or a program."""
    most = _LONGEST_REQUEST_ID
    require(len(text) <= most, "the length of request_id", len(text), f"at most {most}")
    form, values, is_whole = zlib.crc32(subject), 0, True
    for name, argument in sorted(arguments, key=lambda pair: pair[0]):
        spec = argument.spec
        words = argument.handle if spec is None else (spec.dtype.name, spec.shape)
        form = zlib.crc32(ascii((name, words)).encode(), form)
        if argument.values is not None:
            values = zlib.crc32(bytes_of(argument.values), values)
        is_whole &= spec is None or argument.values is not None
    return Named(text, form, values if is_whole else None)


def new_handles(keep_as: Sequence[str], count: int) -> Sequence[str]:
    """For the tensors that a call keeps: the caller's own, or else random ones."""
    if not keep_as:
        digits = secrets.token_hex(16 * count)
        return [digits[start : start + 32] for start in range(0, len(digits), 32)]
    if len(keep_as) != count or len(set(keep_as)) != count:
        raise InvalidArgumentError(
            f"keep_as has {len(keep_as)} handles, {len(set(keep_as))} of them distinct, "
            f"expected {count}: one for each entry of keep"
        )
    for position, handle in enumerate(keep_as):
        require_secret(f"keep_as[{position}]", handle)
    return keep_as


def require_secret(label: str, text: str) -> None:
    if len(text) not in _SECRET_LENGTHS:
        raise InvalidArgumentError(f"{label} has {len(text)} characters, expected 16 to 128")
