"""Knows PyTorch's optimizers, of which PyTorch itself keeps no list."""

import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import Optimizer

# By id, since a set could not be read while another thread adds to it.
_known: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()


def note(optimizer: Optimizer) -> None:
    _known[id(optimizer)] = optimizer


def parameters_of(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    return (x for group in getattr(optimizer, "param_groups", ()) for x in group["params"])


def holder_of(is_wanted: Callable[[torch.Tensor], bool]) -> Optimizer | None:
    living = (x for reference in _known.valuerefs() if (x := reference()) is not None)
    return next((x for x in living if any(map(is_wanted, parameters_of(x)))), None)


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        note(self)
        return method(self, *args, **kwargs)

    return call


def _kinds(kind: Any) -> list[type]:
    return [kind, *(x for child in kind.__subclasses__() for x in _kinds(child))]


# Those that were made before this import.
_known.update(
    {id(x): x for x in gc.get_referrers(*_kinds(Optimizer)) if Optimizer in type(x).__mro__}
)
# A new optimizer goes through the first, and a copied or unpickled one through the second.
Optimizer.add_param_group = _noting(Optimizer.add_param_group)
Optimizer.__setstate__ = _noting(Optimizer.__setstate__)
