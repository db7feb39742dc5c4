"""Cuts tensors' bytes into `RunStream` chunk messages, and puts them together again.

Chunks bypass protobuf, which would copy every byte twice more in each direction.
"""

import math
from collections.abc import Iterator, Sequence

from gradwire._shared.wire import field_prefix
from gradwire.v1.service_pb2 import RunStreamRequest

# RunStreamResponse gives its chunk the same number.
_FIELD = RunStreamRequest.CHUNK_FIELD_NUMBER
_TAG = field_prefix(_FIELD, 0)[:1]
_LONGEST_PREFIX = 6


def cut(
    sizes: Sequence[int], chunk_bytes: int, most_pieces: float = math.inf
) -> Iterator[list[tuple[int, int, int]]]:
    """For each chunk of tensors with these sizes, its pieces: (tensor, offset, size)."""
    pieces, room = [], chunk_bytes
    for index, size in enumerate(sizes):
        offset = 0
        while offset < size:
            taken = min(room, size - offset)
            pieces.append((index, offset, taken))
            offset, room = offset + taken, room - taken
            if room == 0 or len(pieces) >= most_pieces:
                yield pieces
                pieces, room = [], chunk_bytes
    if pieces:
        yield pieces


def message(pieces: Sequence[memoryview]) -> bytes:
    """A serialized message with one chunk."""
    return b"".join((field_prefix(_FIELD, sum(map(len, pieces))), *pieces))


def unpack(message: bytes) -> memoryview | None:
    """The payload of a message that holds one chunk and nothing else, or None."""
    if message.startswith(_TAG):
        for start in range(2, min(_LONGEST_PREFIX, len(message)) + 1):
            if message[start - 1] < 0x80:
                exact = message[:start] == field_prefix(_FIELD, len(message) - start)
                return memoryview(message)[start:] if exact else None
    return None


class Splitter:
    """Tells which bytes of which tensor each chunk holds."""

    def __init__(self, sizes: list[int]) -> None:
        self._sizes = sizes
        self._index = 0
        self._offset = 0
        self.missing = sum(sizes)

    def split(self, chunk: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        """Yields (tensor, offset, bytes). The chunk must not be longer than `missing`."""
        self.missing -= len(chunk)
        while chunk:
            piece = chunk[: self._sizes[self._index] - self._offset]
            yield self._index, self._offset, piece
            chunk = chunk[len(piece) :]
            self._offset += len(piece)
            if self._offset == self._sizes[self._index]:
                self._index, self._offset = self._index + 1, 0
