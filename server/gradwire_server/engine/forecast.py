"""How long a large call takes once its turn has come, going by the recent ones of its kind."""

from collections.abc import Hashable

_WEIGHT_OF_LATEST = 0.25


class Forecast:
    def __init__(self) -> None:
        self._seconds_per_element: dict[Hashable, float] = {}

    def seconds(self, kind: Hashable, work: int) -> float:
        return work * self._seconds_per_element.get(kind, 0.0)

    def learn(self, kind: Hashable, work: int, seconds: float, *, finished: bool) -> None:
        known, latest = self._seconds_per_element.get(kind), seconds / work
        if known is None:
            self._seconds_per_element[kind] = latest
        # A call that was cut short shows only that it needed longer than that.
        elif finished or latest > known:
            self._seconds_per_element[kind] = known + _WEIGHT_OF_LATEST * (latest - known)
