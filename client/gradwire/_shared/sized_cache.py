"""The cache that both sides use. A library's would be a fifth package for the client to need."""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


@dataclass(eq=False, slots=True)
class _Entry(Generic[_Value]):
    key: Hashable
    value: _Value


class SizedCache(Generic[_Value]):
    """Drops the entries that were used longest ago, once their sizes add up to over `capacity`.

    Threads may share it. It has no lock, which a fork could leave held: a race can only lose an
    entry.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used = 0
        self._entries: dict[Hashable, _Entry[_Value]] = {}
        # Oldest first. By entry, since a key may be a whole program, which is slow to hash.
        self._sizes: OrderedDict[_Entry[_Value], int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> _Value | None:
        if (entry := self._entries.get(key)) is None:
            return None
        try:
            self._sizes.move_to_end(entry)
        except KeyError:
            return None
        return entry.value

    def put(self, key: Hashable, value: _Value, size: int = 1) -> None:
        self.discard(key)
        if size > self._capacity:
            return
        self._entries[key] = entry = _Entry(key, value)
        self._sizes[entry] = size
        self._used += size
        # Another thread may have emptied it, and not yet said so.
        with contextlib.suppress(KeyError):
            while self._used > self._capacity:
                oldest, freed = self._sizes.popitem(last=False)
                self._used -= freed
                self._entries.pop(oldest.key, None)

    def discard(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            freed = self._sizes.pop(entry, 0)
            self._used -= freed
