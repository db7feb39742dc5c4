"""Has a table step when a PyTorch optimizer that holds its stand-in does."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from gradwire._adapters.pytorch import modes, optimizers, table_workers
from gradwire._adapters.pytorch.table_gradient import TableGradient
from gradwire._adapters.pytorch.table_updates import LABEL, Term, scaled
from gradwire._shared.errors import GradwireError

_last_hooks: weakref.WeakKeyDictionary[Optimizer, Any] = weakref.WeakKeyDictionary()


@functools.cache
def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_step_last)


def step(terms: list[Term]) -> None:
    table_workers.apply_once(terms)
    for module in {term.lookup.module() for term in terms}:
        if module is not None:
            module._copies.note_change(module.weight.name)


@modes.uncompiled
def _step_last(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    """The optimizer's own hooks run next, and may clip. The tables step after them all."""
    optimizers.note(optimizer)
    if (hook := _last_hooks.get(optimizer)) is not None:
        hook.remove()
    _last_hooks[optimizer] = optimizer.register_step_pre_hook(_before_step)


@modes.uncompiled
def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    if callable(closure := kwargs.get("closure")):
        return args, {**kwargs, "closure": _then_stepping(optimizer, closure)}
    if len(args) > 1 and callable(args[1]):
        return (args[0], _then_stepping(optimizer, args[1]), *args[2:]), kwargs
    _step_tables(optimizer)
    return None


def _then_stepping(optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
    may_step = not isinstance(optimizer, torch.optim.LBFGS)

    @functools.wraps(closure)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal may_step
        loss = closure(*args, **kwargs)
        if _with_gradients(optimizer):
            if not may_step:
                raise GradwireError(
                    f"{LABEL}: {type(optimizer).__name__} takes several gradients in one step, and "
                    "a table takes one; give the module's parameters() to another optimizer"
                )
            may_step = False
            _step_tables(optimizer)
        return loss

    return call


def _with_gradients(optimizer: Optimizer) -> list[torch.Tensor]:
    return [x for x in optimizers.parameters_of(optimizer) if isinstance(x.grad, TableGradient)]


@modes.uncompiled
def _step_tables(optimizer: Optimizer) -> None:
    """Before the other parameters, so that they too stay as they are if the server refuses."""
    terms: list[Term] = []
    for stand_in in _with_gradients(optimizer):
        # The optimizer then passes over the stand-in, and no gradient is ever applied twice.
        terms += getattr(stand_in.grad, "terms", ())
        stand_in.grad = None
    # GradScaler leaves the skipping and the unscaling to a fused optimizer.
    if not terms or getattr(optimizer, "found_inf", None):
        return
    if (scale := getattr(optimizer, "grad_scale", None)) is not None:
        terms = scaled(terms, 1 / float(scale))
    step(terms)
