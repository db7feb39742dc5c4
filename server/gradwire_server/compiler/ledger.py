"""Counts a call's memory by buffer, so that a view costs nothing and keeps its buffer paid for."""

from collections.abc import Iterable

# The key of a replay's arena, which no slot has.
ARENA = -(1 << 62)


class Ledger:
    __slots__ = ("_buffers", "used")

    def __init__(self) -> None:
        self.used = 0
        # By slot: a buffer's size, and how many slots share it. A resident tensor has none.
        self._buffers: dict[int, list[int]] = {}

    def add(self, slot: int, size: int) -> None:
        self._buffers[slot] = [size, 1]
        self.used += size

    def share(self, slot: int, source: int) -> None:
        if buffer := self._buffers.get(source):
            self._buffers[slot] = buffer
            buffer[1] += 1

    def drop(self, slot: int) -> None:
        if buffer := self._buffers.pop(slot, None):
            buffer[1] -= 1
            if not buffer[1]:
                self.used -= buffer[0]

    def holders(self, slot: int) -> int:
        """How many slots share its buffer, or 0 if that is not the call's own."""
        return self._buffers[slot][1] if slot in self._buffers else 0

    def bytes_of(self, slots: Iterable[int]) -> int:
        buffers = filter(None, map(self._buffers.get, slots))
        return sum({id(buffer): buffer[0] for buffer in buffers}.values())
