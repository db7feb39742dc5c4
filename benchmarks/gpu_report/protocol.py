"""What the report asks of a worker, and what it hears back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


@dataclass(frozen=True)
class Order:
    # Like "package.module:function". The function takes a Recorder.
    function: str
    emulated: bool = False
    # A regular expression, for only the rows in whose names it is found.
    match: str = ""
    # What NVRTC compiles for, like "sm_90".
    target: str = ""
    # Workers that run side by side take every `shards`th row.
    shard: int = 0
    shards: int = 1
    # The rows that an earlier worker has finished, or died in.
    done: tuple[str, ...] = ()
    # By `time.monotonic`. No row starts later.
    stop_at: float = float("inf")
    # The seconds after which a row counts as hung.
    patience: float = 60.0

    @property
    def device(self) -> str:
        """As harness/devices.py names it."""
        return "emulated" if self.emulated else "cuda"


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    # For want of a package or a program.
    LEFT_OUT = "left out"
    # The time ran out in the middle of it.
    CUT_SHORT = "cut short"


@dataclass
class Result:
    name: str
    outcome: Outcome = Outcome.PASSED
    figures: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    seconds: float = 0.0

    def fail(self, reason: str) -> None:
        self.outcome, self.note = Outcome.FAILED, f"{self.note}\n{reason}".strip()


# It fills in a result. What it has put there stays if it raises.
Row = Callable[[Result], None]
