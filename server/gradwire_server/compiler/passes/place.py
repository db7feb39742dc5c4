"""Gives each buffer of a call a place in one block of memory, its arena."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple


class Lifetime(NamedTuple):
    size: int
    # The first and the last step that need it.
    first: int
    last: int


def place(buffers: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. Those alive at once never overlap."""
    sizes = [x.size + -x.size % alignment for x in buffers]
    # In a step the largest come first, and all come before any goes.
    events = [(x.first, False, -x.size, at) for at, x in enumerate(buffers) if x.size]
    events += [(x.last, True, 0, at) for at, x in enumerate(buffers) if x.size]
    offsets, arena = [0] * len(buffers), _Arena()
    for _, is_freed, _, at in sorted(events):
        if is_freed:
            arena.free(offsets[at], sizes[at])
        else:
            offsets[at] = arena.take(sizes[at])
    return offsets, arena.size


class _Arena:
    """Best fit, where neighbouring gaps merge."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []
        # Each gap's end by its start, and the reverse.
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        if (at := bisect_left(self._by_size, (size, 0))) < len(self._by_size):
            start = self._by_size[at][1]
        else:
            start = self._starts.get(self.size, self.size)
        if (end := self._close(start)) > start + size:
            self._open(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def free(self, start: int, size: int) -> None:
        end = self._close(start + size)
        if (earlier := self._starts.get(start)) is not None:
            self._close(start := earlier)
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        insort(self._by_size, (end - start, start))

    def _close(self, start: int) -> int:
        """Removes any gap that starts there, and gives its end."""
        if (end := self._ends.pop(start, start)) > start:
            del self._starts[end]
            del self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end
