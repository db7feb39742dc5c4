"""Holds big idle things for reuse, and lets go of those that nobody comes back for."""

import itertools
import os
import threading
import time
import weakref
from typing import Any, Generic, TypeVar

_Item = TypeVar("_Item")

_IDLE_SECONDS = 10.0


class FreeList(Generic[_Item]):
    """Takes no lock, because finalizers call `put` at any moment: `dict.pop` settles each race."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[int, float, _Item]] = {}
        self._keys = itertools.count()
        _sweeper.watch(self)

    def put(self, size: int, item: _Item) -> None:
        self._entries[next(self._keys)] = (size, time.monotonic(), item)

    def take(self, least: int, most: float) -> _Item | None:
        """The newest item whose size is in range, since it is likeliest to be in a CPU cache."""
        for key, (size, _, item) in reversed(self._entries.copy().items()):
            if least <= size <= most and self._entries.pop(key, None) is not None:
                return item
        return None

    def trim(self, keep_bytes: float, newer_than: float = 0.0) -> None:
        """Drops the oldest items."""
        for key, (size, since, _) in reversed(self._entries.copy().items()):
            keep_bytes -= size
            if keep_bytes < 0 or since < newer_than:
                self._entries.pop(key, None)


class _Sweeper:
    """One thread for every free list of the process."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._free_lists: weakref.WeakSet[FreeList[Any]] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._running = False

    def watch(self, free_list: FreeList[Any]) -> None:
        with self._lock:
            self._free_lists.add(free_list)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="gradwire-sweeper", daemon=True).start()

    def _run(self) -> None:
        while self._sweep():
            time.sleep(_IDLE_SECONDS / 4)

    def _sweep(self) -> bool:
        with self._lock:
            for free_list in self._free_lists:
                free_list.trim(float("inf"), time.monotonic() - _IDLE_SECONDS)
            self._running = bool(self._free_lists)
            return self._running


_sweeper = _Sweeper()
