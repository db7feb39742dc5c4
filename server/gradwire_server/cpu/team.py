"""The memory through which a worker shares a kernel's slices without the GIL.

A step of a model takes a tenth of a millisecond. Waking a thread, and passing the GIL to and fro
for each slice, would take as long again. cpu/sharing.py has the code that reads this.
"""

import ctypes
from collections.abc import Callable
from itertools import count
from typing import ClassVar

# Between two rounds, a worker sees a cancellation and lets a small job in.
STEPS_A_ROUND = 8
# Finer slices keep workers from waiting for the last one.
SLICES_A_STEP = 4
MOST_SHARES = 64


class Share(ctypes.Structure):
    """What is left of one worker's part of a launch. No other shares its cache line."""

    _fields_ = (("before", ctypes.c_int64 * 14), ("next", ctypes.c_int64), ("stop", ctypes.c_int64))


_NUMBERS = (
    # Not 0 while a launch is on offer, and new for each.
    "open_launch",
    *("launches", "entry", "arguments", "step", "failed"),
    # How many shares the launch is cut into. A worker starts with the one at its own seat, so that
    # it meets the elements that the kernel before has left in its cache.
    "members",
    # The number of the kernel that is being made ready or run, or 0.
    "offer",
    # Helpers that may be inside the kernel.
    "active",
    # A helper leaves when this changes.
    "recalls",
    # Whether the next kernel follows at once, so that a helper should stay.
    "is_replaying",
)


class Team(ctypes.Structure):
    _fields_ = (*[(name, ctypes.c_int64) for name in _NUMBERS], ("shares", Share * MOST_SHARES))

    # Takes a team's address, its count of recalls, how often to look for work before leaving, and
    # a seat. It is set when the first kernel is compiled.
    serve: ClassVar[Callable[[int, int, int, int], None] | None] = None

    def __init__(self) -> None:
        self.address = ctypes.addressof(self)
        # Workers that have been asked to serve, or do.
        self.helpers = 0
        self.offers = count(1)
