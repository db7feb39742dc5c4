"""How long a call will take once its turn has come.

Only time in kernels is learned: a transfer takes as long as its client does, which says nothing
about the next client.
"""

from gradwire._shared.sized_cache import SizedCache
from gradwire_server.compiler.plan import Plan

_WEIGHT_OF_LATEST = 0.25
_MOST_KINDS = 1024
# A stream's share of an event loop that is busy with others, and the time that any reply takes.
_BYTES_PER_SECOND = 250e6
_REPLY_SECONDS = 0.02


class Forecast:
    def __init__(self) -> None:
        self._seconds_per_element: SizedCache[float] = SizedCache(_MOST_KINDS)

    def seconds(self, plan: Plan, bytes_to_move: int) -> float:
        in_kernels = plan.work * (self._seconds_per_element.get(plan.program.kind) or 0.0)
        return in_kernels + bytes_to_move / _BYTES_PER_SECOND + _REPLY_SECONDS

    def learn(self, plan: Plan, kernel_seconds: float, *, finished: bool) -> None:
        latest = kernel_seconds / plan.work
        rate = self._seconds_per_element.get(plan.program.kind) or latest
        # A call that was cut short shows only that it needed longer than that.
        if finished or latest > rate:
            rate += _WEIGHT_OF_LATEST * (latest - rate)
        self._seconds_per_element.put(plan.program.kind, rate)
