"""Request ids whose replies are gone. Each takes 8 bytes, so no rate of updates outruns them."""

import hashlib
import math
from collections import defaultdict

import numpy as np

from gradwire._shared.tensors import Array

# Ids are forgotten a period at a time, so one may stay this share of its time longer.
_PERIOD_SHARE = 1 / 8


class UsedIds:
    """Holds a 64-bit digest of each. A new id that matched one would be refused, never doubled."""

    def __init__(self, seconds: float) -> None:
        self._period = seconds * _PERIOD_SHARE
        # Sorted digests, by the time of day at which their period ends. No array ever changes.
        self._sorted: dict[float, Array] = {}
        # Those that have yet to be sorted in, with the end of their period.
        self._recent: dict[int, float] = {}

    def __contains__(self, text: str) -> bool:
        if not (self._sorted or self._recent):
            return False
        digest = _digest(text)
        return digest in self._recent or any(
            digests[digests.searchsorted(digest) % len(digests)] == digest
            for digests in self._sorted.values()
        )

    def add(self, text: str, made: float) -> None:
        self._recent[_digest(text)] = math.ceil(made / self._period) * self._period

    def add_period(self, end: float, digests: Array) -> None:
        """`digests` are sorted, and at least one."""
        held = self._sorted.get(end, digests[:0])
        self._sorted[end] = np.insert(held, held.searchsorted(digests), digests)

    def periods(self) -> dict[float, Array]:
        by_end = defaultdict(list)
        for digest, end in self._recent.items():
            by_end[end].append(digest)
        self._recent = {}
        for end, digests in by_end.items():
            self.add_period(end, np.sort(np.array(digests, np.int64)))
        return dict(self._sorted)

    def expire(self, oldest: float) -> None:
        """Call it often: it also moves the newest ids into their compact form."""
        self._sorted = {end: digests for end, digests in self.periods().items() if end >= oldest}


def _digest(text: str) -> int:
    """Checkpoints hold it, so it must stay as it is."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little", signed=True)
