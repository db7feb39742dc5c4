"""The `grad` of a table's stand-in: a tensor that holds the lookups' gradients until a step.

PyTorch's own code adds, zeroes, scales and measures it, so accumulation, `zero_grad`, `GradScaler`
and clipping need no hooks. An operator that it does not know is an error.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from gradwire._adapters.pytorch import internals
from gradwire._adapters.pytorch.bags import Bags
from gradwire._adapters.pytorch.table_updates import LABEL, Term, by_table, scaled, summed
from gradwire._adapters.pytorch.tensors import torch_dtype
from gradwire._adapters.pytorch.upstreams import SavedUpstream
from gradwire._shared.errors import GradwireError

# Every stand-in that a backward pass has reached, with a weak reference to its optimizer or None.
stand_ins = WeakIdKeyDictionary()


class TableGradient(torch.Tensor):  # type: ignore[misc]
    # Its aliases share this list, so it is only ever changed in place.
    terms: list[Term]

    __torch_function__ = internals.no_torch_function

    def __new__(cls, like: torch.Tensor, terms: list[Term], **changes: Any) -> Self:
        kind = {name: changes.get(name) or getattr(like, name) for name in ("dtype", "device")}
        gradient: Self = internals.make_wrapper_subclass(cls, like.shape, **kind)
        gradient.terms = terms
        return gradient

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        self.terms = _terms_of(value)
        if isinstance(value, TableGradient):
            torch.Tensor.data.__set__(self, value)

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        return self.clone()

    def __repr__(self) -> str:
        return f"<gradient of a gradwire table, from {len(self.terms)} lookups>"

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            return _unscale(op, *args)
        if name.startswith("_foreach_"):
            return _for_each(name.removeprefix("_foreach_"), args, kwargs)
        if name in _READERS:
            return _read(op, args, kwargs)
        if "out" in kwargs or (rule := _RULES.get(name.removesuffix("_"))) is None:
            raise _unknown(name)
        target = args[0]
        if not name.endswith("_"):
            like = next(x for x in args if isinstance(x, cls))
            return cls(like, rule(*args, **kwargs), **kwargs)
        if not isinstance(target, cls):
            raise _unknown(name)
        target.terms[:] = rule(*args, **kwargs)
        return target


class AppliedGradient(TableGradient):
    """Left by a backward pass that was itself the step, since it is then too late to clip."""

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if op.overloadpacket.__name__ in ("zero_", "_foreach_zero_", "detach", "_to_copy"):
            return super().__torch_dispatch__(op, types, args, kwargs)
        raise GradwireError(
            f"{LABEL}: the table has stepped in backward, since no optimizer holds its parameter. "
            "To use its gradient, first give the module's parameters() to a torch.optim optimizer"
        )


def _unknown(name: str) -> GradwireError:
    return GradwireError(
        f"{LABEL}: {name} cannot be applied to a table's gradient. It can be zeroed, added up, "
        "scaled, measured and clipped; only the step of a torch.optim optimizer applies it"
    )


def _terms_of(value: Any) -> list[Term]:
    if isinstance(value, TableGradient):
        return value.terms
    if torch.as_tensor(value).any():
        raise GradwireError(
            f"{LABEL}: something other than a lookup adds to the gradient of stand_in, and cannot "
            "reach the table. Leave stand_in out of a penalty on the parameters, and give the "
            "table's own optimizer a weight_decay"
        )
    return []


def _number(name: str, value: Any) -> float:
    if isinstance(value, TableGradient) or torch.as_tensor(value).numel() != 1:
        raise _unknown(f"{name} by more than one number")
    return float(value)


def _add(a: Any, b: Any, alpha: float = 1) -> list[Term]:
    terms = [*_terms_of(a), *scaled(_terms_of(b), alpha)]
    if len(terms) == 1:
        return terms
    # Several are sent again as one, so the server need not keep their ids.
    return [term._replace(lookup=term.lookup._replace(resident=())) for term in terms]


def _multiply(a: Any, b: Any) -> list[Term]:
    gradient, factor = (a, b) if isinstance(a, TableGradient) else (b, a)
    return scaled(gradient.terms, _number("mul", factor))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> list[Term]:
    if rounding_mode is not None:
        raise _unknown("div with rounding")
    divisor = _number("div", b)
    return scaled(a.terms, 1 / divisor if divisor else np.inf)


def _clamp(gradient: TableGradient, min: Any = None, max: Any = None) -> list[Term]:
    low = -np.inf if min is None else _number("clamp", min)
    high = np.inf if max is None else _number("clamp", max)
    if not low <= 0 <= high:
        raise _unknown("clamp to a range without 0")
    _require_whole(gradient)
    clamped = []
    for terms in by_table(gradient.terms):
        (ids, rows), lookup = summed(terms), terms[0].lookup
        bags = Bags(ids, np.arange(ids.size), ids.size, None)
        lookup = lookup._replace(bags=bags, weights=None, is_mean=False, resident=())
        upstream = SavedUpstream(rows.clamp_(low, high).to(torch_dtype(lookup.table.dtype)))
        clamped.append(terms[0]._replace(lookup=lookup, upstream=upstream, factor=1.0))
    return clamped


def _copy(gradient: TableGradient, **_: Any) -> list[Term]:
    return list(gradient.terms)


def _nothing(*_: Any, **__: Any) -> list[Term]:
    return []


# The terms of each operator's result, which its in-place form shares.
_RULES: dict[str, Callable[..., list[Term]]] = {
    "alias": _terms_of,
    "detach": _terms_of,
    "clone": _copy,
    "_to_copy": _copy,
    "copy": lambda _, source, *__: list(_terms_of(source)),
    "zero": _nothing,
    "zeros_like": _nothing,
    "new_empty_strided": _nothing,
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
    "neg": lambda a: _multiply(a, -1),
    "mul": _multiply,
    "div": _divide,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda gradient, max: _clamp(gradient, None, max),
}
# These see the gradient of the rows that were read. `isfinite` is made of `eq` and `abs`.
_READERS = {"linalg_vector_norm", "norm", "sum", "abs", "pow", "eq", "isnan", "isinf"}


def _read(op: Any, args: Any, kwargs: Any) -> Any:
    def values(gradient: TableGradient) -> torch.Tensor:
        _require_whole(gradient)
        rows = [summed(terms)[1].flatten() for terms in by_table(gradient.terms)]
        # The zero stands for the other rows.
        return torch.cat([*rows, torch.zeros(1, device="cpu")]).to(gradient.device, gradient.dtype)

    args, kwargs = internals.tree_map_only(TableGradient, functools.cache(values), (args, kwargs))
    return op(*args, **kwargs)


def _require_whole(gradient: TableGradient) -> None:
    """The norm of a sum does not follow from the norms of its parts."""

    def origins(terms: Iterable[Term]) -> set[Any]:
        return {(x.lookup.key(), x.backward_pass) for x in terms}

    own = origins(gradient.terms)
    others = [x.grad for x in list(stand_ins) if isinstance(x.grad, TableGradient)]
    if sum(not own.isdisjoint(origins(other.terms)) for other in others) > 1:
        raise GradwireError(
            f"{LABEL}: several modules each hold a part of the gradient of "
            f"{gradient.terms[0].lookup.table.name!r}, so it cannot be measured or clipped; tie "
            "them with `second.stand_in = first.stand_in`"
        )


def _for_each(name: str, args: Any, kwargs: Any) -> Any:
    """A list may have other parameters' gradients in it too."""
    method = torch.linalg.vector_norm if name == "norm" else getattr(torch.Tensor, name, None)
    if method is None:
        raise _unknown(name)
    columns = [x if isinstance(x, (list, tuple)) else [x] * len(args[0]) for x in args]
    results = [method(*row, **kwargs) for row in zip(*columns, strict=True)]
    return None if name.endswith("_") else results


def _unscale(op: Any, gradients: Any, found_inf: torch.Tensor, inverse: torch.Tensor) -> None:
    if plain := [x for x in gradients if not isinstance(x, TableGradient)]:
        op(plain, found_inf, inverse)
    for gradient in gradients:
        if isinstance(gradient, TableGradient):
            if not all(term.is_finite() for term in gradient.terms):
                found_inf.fill_(1)
            gradient.mul_(inverse)
