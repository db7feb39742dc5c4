"""Sees to the tables that no optimizer holds, which would otherwise never step.

Where no parameter of a backward pass has an optimizer, the end of the pass is the step. Any sign
that the program means its step to come later is an error.
"""

import weakref

import torch

from gradwire._adapters.pytorch import internals, modes, optimizers, table_steps
from gradwire._adapters.pytorch.table_gradient import AppliedGradient, TableGradient, stand_ins
from gradwire._adapters.pytorch.table_updates import LABEL, Term
from gradwire._shared.errors import GradwireError


class BackwardPass:
    """Only autograd holds it, so a pass that fails steps nothing."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._unheld: dict[int, torch.Tensor] = {}
        # Whether each pass, this or one inside it, reaches a parameter of some optimizer.
        self._is_optimized: dict[int | None, bool] = {}

    def note(self, stand_in: torch.Tensor) -> None:
        if not stand_in.is_leaf:
            return
        if isinstance(stand_in.grad, AppliedGradient):
            stand_in.grad = None
        if not _is_held(stand_in):
            self._unheld[id(stand_in)] = stand_in
            if (running := internals.backward_pass()) not in self._is_optimized:
                self._is_optimized[running] = optimizers.holder_of(_is_reached) is not None

    @modes.uncompiled
    def end(self) -> None:
        # Under `autograd.grad`, none has received anything.
        reached = [x for x in self._unheld.values() if self._terms_of(x)]
        if not reached:
            return
        terms = [term for x in reached for term in self._terms_of(x)]
        for stand_in in reached:
            stand_in.grad = None
        if reason := self._why_not_now(terms):
            raise GradwireError(
                f"{LABEL}: no optimizer holds the parameter of {terms[0].lookup.table.name!r}, "
                f"and {reason}. Give the module's parameters() to a torch.optim optimizer, whose "
                "step() then steps the table; or freeze it with requires_grad_(False)"
            )
        table_steps.step(terms)
        for stand_in in reached:
            stand_in.grad = AppliedGradient(stand_in, [])

    def _why_not_now(self, terms: list[Term]) -> str | None:
        if any(self._is_optimized.values()):
            return "one holds others of the same backward pass"
        if any(x.group is not None for x in terms):
            return "it is under DistributedDataParallel"
        if not all(getattr(x.lookup.module(), "training", True) for x in terms):
            return "its module is in eval mode"
        return None

    def _terms_of(self, stand_in: torch.Tensor) -> list[Term]:
        terms = stand_in.grad.terms if isinstance(stand_in.grad, TableGradient) else []
        return [x for x in terms if x.backward_pass == self.number or x.group is not None]


_passes: weakref.WeakValueDictionary[int, BackwardPass] = weakref.WeakValueDictionary()


def running() -> BackwardPass | None:
    if (number := internals.backward_pass()) is None:
        return None
    fresh = BackwardPass(number)
    if (found := _passes.setdefault(number, fresh)) is fresh:
        internals.after_backward(found.end)
    return found


def _is_held(stand_in: torch.Tensor) -> bool:
    if (known := stand_ins.get(stand_in)) is not None and known() is not None:
        return True
    holder = optimizers.holder_of(lambda x: x is stand_in)
    stand_ins[stand_in] = holder and weakref.ref(holder)
    return holder is not None


def _is_reached(parameter: torch.Tensor) -> bool:
    if not parameter.requires_grad:
        return False
    node = torch.autograd.graph.get_gradient_edge(parameter).node
    try:
        return bool(internals.will_backward_reach(node))
    except RuntimeError:
        # It is one of the inputs of `autograd.grad`.
        return True
