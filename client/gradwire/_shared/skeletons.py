"""Recognises a small message that differs from an earlier one only in its payloads.

A loop sends the same shapes again and again, and walking a parsed message costs a tiny call more
than its kernel does. The bytes between the payloads are the message's skeleton, and a match is
one `struct.unpack` and one comparison.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Generic, TypeAlias, TypeVar

from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.wire import DELIMITED, FIXED_BYTES, VARINT, read_varint

_Meaning = TypeVar("_Meaning")
# Field numbers from the top of the message down to a bytes or string field.
Path: TypeAlias = tuple[int, ...]

LARGEST_MESSAGE = 16 << 10
_MOST_LENGTHS = 256
_MOST_OF_ONE_LENGTH = 4


class Skeletons(Generic[_Meaning]):
    def __init__(self, payloads: set[Path]) -> None:
        self._payloads = payloads
        self._parents = {path[:-1] for path in payloads}
        # By the length of the message: its layout, its bytes between payloads, and its meaning.
        self._known: SizedCache[list[tuple[struct.Struct, tuple[bytes, ...], _Meaning]]]
        self._known = SizedCache(_MOST_LENGTHS)

    def match(self, message: bytes) -> tuple[_Meaning, tuple[bytes, ...]] | None:
        """What was learned of this skeleton, and the message's own payloads."""
        for layout, fixed_bytes, meaning in self._known.get(len(message)) or ():
            parts = layout.unpack(message)
            if parts[::2] == fixed_bytes:
                return meaning, parts[1::2]
        return None

    def learn(
        self, message: bytes, payloads: Sequence[tuple[Path, int]], meaning: _Meaning
    ) -> None:
        """Remembers a valid message, if its payloads have these paths and sizes, in order."""
        if len(message) > LARGEST_MESSAGE:
            return
        found = list(self._find(message, 0, len(message), ()))
        if [(path, end - start) for path, start, end in found] != list(payloads):
            return
        cuts = [0, *(cut for _, start, end in found for cut in (start, end)), len(message)]
        layout = struct.Struct("".join(f"{end - start}s" for start, end in pairwise(cuts)))
        older = (self._known.get(len(message)) or [])[: _MOST_OF_ONE_LENGTH - 1]
        self._known.put(len(message), [(layout, layout.unpack(message)[::2], meaning), *older])

    def _find(self, data: bytes, at: int, end: int, above: Path) -> Iterator[tuple[Path, int, int]]:
        repeated = False
        while at < end:
            tag, at = read_varint(data, at)
            path, kind = (*above, tag >> 3), tag & 7
            if kind == VARINT:
                at = read_varint(data, at)[1]
            elif kind in FIXED_BYTES:
                at += FIXED_BYTES[kind]
            elif kind != DELIMITED or (repeated and path in self._payloads):
                # A group, or a payload that replaces another: no caller expects this path.
                yield (), at, at
                return
            else:
                size, at = read_varint(data, at)
                if path in self._payloads:
                    repeated = bool(above)
                    yield path, at, at + size
                elif path in self._parents:
                    yield from self._find(data, at, at + size, path)
                at += size
