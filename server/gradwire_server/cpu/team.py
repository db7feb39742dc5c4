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


class Team(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            # The kernel on offer, and its slices.
            *("is_open", "entry", "arguments", "next", "stop", "step", "failed"),
            # A slice is this part of what is left, in whole steps: long ones suit the prefetcher,
            # and short last ones keep anyone from waiting.
            "parts",
            # The number of the kernel that is being made ready or run, or 0.
            "offer",
            # Helpers that may be inside the kernel.
            "active",
            # A helper leaves when this changes.
            "recalls",
            # Whether the next kernel follows at once, so that a helper should stay.
            "is_replaying",
        )
    )

    # Takes a team's address, its count of recalls, and how often to look for work before leaving.
    # It is set when the first kernel is compiled.
    serve: ClassVar[Callable[[int, int, int], None] | None] = None

    def __init__(self) -> None:
        self.address = ctypes.addressof(self)
        # Workers that have been asked to serve, or do.
        self.helpers = 0
        self.offers = count(1)
