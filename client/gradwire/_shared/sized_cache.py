"""A cache that is bounded in bytes, for entries of very different sizes."""

from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class SizedCache(Generic[_Value]):
    """It starts afresh when full, so that a hit costs one look-up and needs no lock."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._entries: dict[Hashable, _Value] = {}
        self.get = self._entries.get

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        if size <= self._most_bytes:
            if self._bytes + size > self._most_bytes:
                self._entries.clear()
                self._bytes = 0
            self._bytes += size
            self._entries[key] = value
