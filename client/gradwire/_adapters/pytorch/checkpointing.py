"""Lets a call that activation checkpointing repeats read what it read the first time.

PyTorch tells a module nothing of a checkpoint around it, so the checkpoint is found on the stack.
"""

from dataclasses import dataclass, field
from typing import Any

from gradwire._adapters.pytorch import internals
from gradwire._shared.errors import GradwireError


@dataclass
class _Calls:
    """Those inside one checkpoint, with which it goes."""

    notes: list[tuple[object, Any]] = field(default_factory=list)
    # A backward pass repeats them once, in order.
    backward_pass: int | None = None
    repeated: int = 0

    def next(self, kind: object) -> Any:
        if self.backward_pass != (current := internals.backward_pass()):
            self.backward_pass, self.repeated = current, 0
        position, self.repeated = self.repeated, self.repeated + 1
        if position >= len(self.notes) or self.notes[position][0] != kind:
            raise GradwireError(
                "a checkpointed function reads other variables of the server than it did in the "
                "forward pass; make it do the same both times"
            )
        return self.notes[position][1]


class ActivationCheckpoints:
    """Those around one call. `kind` tells that call from most others."""

    def __init__(self, kind: object) -> None:
        self._kind = kind
        self._recording: list[_Calls] = []
        # The note from the first time, if this call is a repetition.
        self.earlier: Any = None
        for owner, is_repeating in internals.checkpoints_on_the_stack():
            calls = vars(owner).setdefault("_gradwire_calls", _Calls())
            if is_repeating:
                self.earlier = calls.next(kind)
                break
            self._recording.append(calls)

    @property
    def will_repeat(self) -> bool:
        return bool(self._recording)

    @property
    def are_any(self) -> bool:
        return self.will_repeat or self.earlier is not None

    def note(self, value: Any) -> None:
        for calls in self._recording:
            calls.notes.append((self._kind, value))
