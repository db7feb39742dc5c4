"""What a load test has counted. Each process keeps one, and they are added up at the end."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hdrh.histogram import HdrHistogram

WRONG = "WRONG_ANSWER"
_HOUR_IN_MICROSECONDS = 3_600_000_000


class Latencies:
    """An HDR histogram with three digits, which can be sent to another process."""

    def __init__(self, encoded: bytes | None = None) -> None:
        self._histogram = HdrHistogram(1, _HOUR_IN_MICROSECONDS, 3)
        if encoded is not None:
            self._histogram.decode_and_add(encoded)

    def __reduce__(self) -> tuple[Any, ...]:
        return Latencies, (self._histogram.encode() if self.count else None,)

    @property
    def count(self) -> int:
        return int(self._histogram.get_total_count())

    def record(self, seconds: float) -> None:
        self._histogram.record_value(min(max(1, round(1e6 * seconds)), _HOUR_IN_MICROSECONDS))

    def add(self, other: "Latencies") -> None:
        if other.count:
            self._histogram.add(other._histogram)

    def milliseconds_at(self, percentile: float) -> float | None:
        return self._histogram.get_value_at_percentile(percentile) / 1000 if self.count else None


@dataclass
class Tally:
    # Of the right answers to calls that were due after the warm-up.
    latencies: Latencies = field(default_factory=Latencies)
    errors: Counter[str] = field(default_factory=Counter)
    first_errors: dict[str, str] = field(default_factory=dict)
    # Right answers by the second in which they arrived, within the measured time.
    per_second: Counter[int] = field(default_factory=Counter)
    # How late each call was sent, in an open loop.
    lags: Latencies = field(default_factory=Latencies)
    # The most that any one process used of a core.
    cpu_share: float = 0.0

    def add(self, other: "Tally") -> None:
        self.latencies.add(other.latencies)
        self.lags.add(other.lags)
        self.errors += other.errors
        self.first_errors |= other.first_errors
        self.per_second += other.per_second
        self.cpu_share = max(self.cpu_share, other.cpu_share)
