"""Runs the loop, and writes its weights however it ends."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from gradwire._onnx.tuning import outputs
from gradwire._onnx.tuning.backups import Copy
from gradwire._onnx.tuning.loop import DivergedError, Loop
from gradwire._onnx.tuning.stopping import Stopped, Stopper
from gradwire._shared.errors import (
    AbortedError,
    GradwireError,
    InvalidArgumentError,
    UnavailableError,
)

_REFUSED_UPDATE = "the update would write a NaN or an infinity"


@dataclass(frozen=True)
class Ending:
    copy: Copy
    steps_done: int
    steps: int
    error: BaseException | None = None
    # Whether the copy may have had one step more, whose call was cut short.
    is_unsure: bool = False

    def write(self, save: outputs.Save, out: Path) -> str:
        """Only a finished run goes to `out`. Gives the words that say where the weights are."""
        step, weights = self.copy
        if self.steps and not step:
            lost = "no copy of its weights was made" if self.steps_done else "no step had finished"
            return f"{lost}, so nothing was written"
        if step < self.steps:
            path = outputs.save_elsewhere(save, weights, out, f"unfinished-step-{step}")
            unsure = ", and perhaps the one that was cut short," * self.is_unsure
            return f"the weights after step {step} of {self.steps}{unsure} are saved in {path}"
        try:
            save(weights, out)
        except OSError as error:
            failure = f"cannot write {out}: {error.strerror}"
        except InvalidArgumentError as error:
            failure = f"cannot write {out}: {error}"
        else:
            return f"wrote {out}"
        try:
            path = outputs.save_elsewhere(save, weights, out, "rescued")
        except GradwireError as error:
            raise GradwireError(f"{failure}, and {error}") from None
        raise GradwireError(f"{failure}; the finished weights are saved in {path}")

    @property
    def has_diverged(self) -> bool:
        return isinstance(self.error, DivergedError) or _REFUSED_UPDATE in str(self.error)

    def cause(self) -> str:
        error, place = self.error, f"step {self.steps_done + 1}"
        if isinstance(error, (UnavailableError, AbortedError)):
            return f"lost the server after step {self.steps_done}: {error}"
        if _REFUSED_UPDATE in str(error):
            return (
                f"training has diverged: {place} would make a weight NaN or infinite; lower --lr, "
                "or add --warm-up or --clip"
            )
        is_ours = isinstance(error, (GradwireError, Stopped))
        return str(error) if is_ours else f"{type(error).__name__}: {error}"


def run_to_its_end(loop: Loop, stopper: Stopper) -> Ending:
    """Afterwards the server is no longer needed, and signals are ignored."""
    backups, steps = loop.backups, loop.plan.steps
    try:
        stopper.mode = "patient"
        loop.run()
        stopper.mode = "deaf"
        return Ending(backups.latest, steps, steps)
    except (Exception, Stopped) as error:
        before = backups.latest
        is_lost = isinstance(error, (UnavailableError, AbortedError))
        with contextlib.suppress(Exception, Stopped):
            if not is_lost and loop.feeder.tenant.is_answered():
                backups.take(loop.steps_done)
        stopper.mode = "deaf"
        is_cut = isinstance(error, Stopped) and error.is_abrupt and loop.is_stepping
        is_unsure = is_cut and backups.latest is not before
        return Ending(backups.latest, loop.steps_done, steps, error, is_unsure)
