"""The learning rate of each optimizer step, with the formulas of `transformers`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

# Of the share of the steps after the warm-up that is done.
DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@dataclass(frozen=True)
class Schedule:
    peak: float
    steps: int
    decay: str = "constant"
    warm_up: int = 0

    def rate(self, steps_done: int) -> float:
        if steps_done < self.warm_up:
            return self.peak * steps_done / self.warm_up
        done = (steps_done - self.warm_up) / max(1, self.steps - self.warm_up)
        return self.peak * DECAYS[self.decay](done)
