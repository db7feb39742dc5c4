"""The epochs of a run, through its model's published `train` and `evaluate`."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

from tqdm import tqdm

from gradwire._connection.profile import Profile
from gradwire._onnx.tuning.backups import Backups
from gradwire._onnx.tuning.batches import Batch, Batches
from gradwire._onnx.tuning.curves import Curves
from gradwire._onnx.tuning.feeding import Feeder
from gradwire._shared.errors import InvalidArgumentError

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]"
# The share of the newest step in the loss that the bar shows.
_SMOOTHING = 0.1
_UNSETTLED_STEPS, _PROFILED_STEPS = 3, 10


class DivergedError(InvalidArgumentError):
    pass


class Epochs(Protocol):
    def __len__(self) -> int: ...

    def shuffled(self, seed: int, epoch: int) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class Plan:
    data: Epochs
    validation: Batches | None
    # Optimizer steps in all. The last epoch ends early if they do not fill it.
    steps: int
    accumulate: int
    seed: int
    # The inputs of `train` beside a batch, given the steps done and whether the batch ends a step.
    settings: Callable[[int, bool], dict[str, Any]]
    # Whether to print a profile of some early steps.
    is_profiled: bool = False
    # If not, the bar shows no epochs, and the figures are left to the caller to print.
    tells_epochs: bool = True


def steps_in_epoch(data: Epochs, accumulate: int) -> int:
    """Its last batches make a step even if they are fewer."""
    return -(-len(data) // accumulate)


@dataclass
class Loop:
    plan: Plan
    feeder: Feeder
    backups: Backups
    say: Callable[[str], None]
    curves: Curves = field(default_factory=Curves)
    # Whether a call that may change the weights has begun and not been counted.
    is_stepping: bool = False

    @property
    def steps_done(self) -> int:
        return len(self.curves.losses)

    def run(self) -> None:
        plan = self.plan
        tell = self.say if plan.tells_epochs else lambda line: None
        if plan.validation is not None:
            tell(f"before training: {self._validated(plan.validation)}")
        if not plan.steps:
            return
        epochs = -(-plan.steps // steps_in_epoch(plan.data, plan.accumulate))
        # The time left follows the pace of many steps, which a validation does not throw off.
        with tqdm(total=plan.steps, disable=None, bar_format=_BAR, smoothing=0.02) as bar:
            for epoch in range(epochs):
                title, first = f"epoch {epoch + 1}/{epochs}", self.steps_done
                bar.set_description_str(title if plan.tells_epochs else "training", refresh=False)
                self._train(epoch, bar)
                losses = self.curves.losses[first:]
                figures = [f"training loss {_figure(math.fsum(losses) / len(losses))}"]
                if self.steps_done == plan.steps:
                    self.backups.take(self.steps_done)
                    bar.close()
                if plan.validation is not None:
                    figures.append(self._validated(plan.validation))
                tell(f"{title}: {', '.join(figures)}")

    def _train(self, epoch: int, bar: Any) -> None:
        plan, shown = self.plan, None
        count = min(len(plan.data), (plan.steps - self.steps_done) * plan.accumulate)
        batches = islice(plan.data.shuffled(plan.seed, epoch), count)
        with closing(self.feeder.ahead(batches)) as sent:
            for start in range(0, count, plan.accumulate):
                with self._profiling():
                    loss = self._step(sent, min(plan.accumulate, count - start))
                shown = loss if shown is None else shown + _SMOOTHING * (loss - shown)
                bar.set_postfix_str(f"loss {_figure(shown)}", refresh=False)
                bar.update()
                self.backups.take_if_due(
                    self.steps_done, ends_epoch=start + plan.accumulate >= count
                )

    @contextmanager
    def _profiling(self) -> Iterator[None]:
        # The first steps compile and bind, so they count only in a run that has no others.
        first = min(_UNSETTLED_STEPS, self.plan.steps - 1)
        chosen = range(self.plan.steps)[first : first + _PROFILED_STEPS]
        if not self.plan.is_profiled or self.steps_done not in chosen:
            yield
            return
        with self._profile:
            yield
        if self.steps_done == chosen.stop:
            self.say(f"the profile of steps {first + 1} to {chosen.stop}:\n{self._profile}")

    @cached_property
    def _profile(self) -> Profile:
        """Without the uploads of batches, which go on beside the steps."""
        return Profile(self.feeder.tenant.client._session.profiles, threading.get_native_id())

    def _step(self, batches: Iterator[Batch], count: int) -> float:
        total = 0.0
        for number, batch in enumerate(islice(batches, count), 1):
            self.is_stepping = number == count
            settings = self.plan.settings(self.steps_done, self.is_stepping)
            total += float(self.feeder.call("train", batch, settings)["loss"])
        self.curves.losses.append(loss := total / count)
        self.is_stepping = False
        if not math.isfinite(loss):
            raise DivergedError(f"training has diverged, to a loss of {loss}; lower --lr")
        return loss

    def _validated(self, data: Batches) -> str:
        means = self.curves.validation[self.steps_done] = measured(self.feeder, "evaluate", data)
        return f"validation {described(means)}"


def measured(feeder: Feeder, function: str, data: Batches) -> dict[str, float]:
    """The means of its outputs, in which each batch weighs as much as its `count`."""
    sums = defaultdict[str, float](float)
    bar = tqdm(desc="validating", total=data.rows, disable=None, leave=False, bar_format=_BAR)
    with bar, closing(feeder.ahead(data.in_order())) as batches:
        for batch in batches:
            figures = {name: float(x) for name, x in feeder.call(function, batch, {}).items()}
            count = figures.pop("count") / batch.repeats
            for name, mean in {"count": 1, **figures}.items():
                sums[name] += mean * count
            bar.update(min(data.size // batch.repeats, data.rows - bar.n))
    count = sums.pop("count") or math.nan
    return {name: x / count for name, x in sums.items()}


def described(figures: dict[str, float]) -> str:
    return ", ".join(
        f"{name} {f'{x:.2%}' if name == 'accuracy' else _figure(x)}" for name, x in figures.items()
    )


def _figure(loss: float) -> str:
    return f"{loss:.4f}" if 0.01 <= loss < 1e4 else f"{loss:.3e}"
