"""Cuts tensors' bytes into `RunStream` chunk messages, and puts them together again.

Chunks bypass protobuf, which would copy every byte twice more in each direction.
"""

from collections.abc import Iterable, Iterator

from gradwire._wire import field_prefix
from gradwire.v1.service_pb2 import RunStreamRequest

# RunStreamResponse gives its chunk the same number.
_FIELD = RunStreamRequest.CHUNK_FIELD_NUMBER
_TAG = field_prefix(_FIELD, 0)[:1]
_LONGEST_PREFIX = 6


def pack(buffers: Iterable[memoryview], chunk_bytes: int) -> Iterator[bytes]:
    """Serialized messages that carry the buffers in order. A buffer is read before the next."""
    carried = b""
    for buffer in buffers:
        while len(carried) + len(buffer) >= chunk_bytes:
            cut = chunk_bytes - len(carried)
            yield b"".join((field_prefix(_FIELD, chunk_bytes), carried, buffer[:cut]))
            carried, buffer = b"", buffer[cut:]
        carried += buffer
    if carried:
        yield field_prefix(_FIELD, len(carried)) + carried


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
