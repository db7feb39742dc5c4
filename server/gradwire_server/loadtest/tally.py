"""What a load test has counted. Each process keeps one, and they are added up at the end."""

import math
from collections import Counter
from dataclasses import dataclass, field

WRONG = "WRONG_ANSWER"
# Each bucket is this much wider than the one before, which gives three digits.
_LOG_GROWTH = math.log(1.001)


class Latencies:
    """A histogram with logarithmic buckets, from a microsecond up."""

    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()

    @property
    def count(self) -> int:
        return self._buckets.total()

    def record(self, seconds: float) -> None:
        self._buckets[math.ceil(math.log(max(1.0, 1e6 * seconds)) / _LOG_GROWTH)] += 1

    def add(self, other: "Latencies") -> None:
        self._buckets += other._buckets

    def milliseconds_at(self, percentile: float) -> float | None:
        """The upper edge of the bucket that reaches this percentile."""
        left = round(self.count * percentile / 100, 6)
        for bucket, count in sorted(self._buckets.items()):
            left -= count
            if left <= 0:
                return round(math.exp(bucket * _LOG_GROWTH)) / 1000
        return None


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
