"""Operators that reduce or scan along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, product
from gradwire._onnx.operators.shapes import without_axes
from gradwire._onnx.operators.table import OPERATORS, Flag, Operator, Takes, operator
from gradwire._onnx.tensors import (
    Tensor,
    distinct_axes,
    entries,
    is_number,
    is_short_vector,
    vector,
)
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import BOOL, FLOAT64, FLOATS, INT32

_Builder = Callable[..., Expression]


def _finite_or(x: Expression, otherwise: float) -> Expression:
    """For a shift or a scale that is undone later, and so needs no gradient."""
    return ops.stop_gradient(ops.select_v2(ops.abs(x) < math.inf, x, otherwise))


def euclidean_norm(x: Expression, axes: Any) -> Expression:
    """The axes stay. No square overflows or vanishes, and the gradient at 0 is 0."""
    scale = _finite_or(ops.max(ops.abs(x), axes, keep_dims=True), 1)
    scale = ops.select_v2(scale > 0, scale, 1)
    total = ops.sum(ops.square(x / scale), axes, keep_dims=True)
    return ops.select_v2(ops.equal(total, 0), 0, ops.sqrt(total)) * scale


def _log_sum_exp(x: Expression, axes: Any) -> Expression:
    """The axes stay. Where all is masked by minus infinity, the gradient is 0."""
    shift = _finite_or(ops.max(x, axes, keep_dims=True), 0)
    total = ops.sum(ops.exp(x - shift), axes, keep_dims=True)
    return ops.select_v2(ops.equal(total, 0), -math.inf, ops.log(total)) + shift


def _in_floats(function: _Builder) -> _Builder:
    """Makes a reduction of any numbers from one of floats that keeps its axes."""

    def reduce(x: Expression, axes: Any, keep_dims: bool) -> Expression:
        y: Expression = as_dtype(
            function(x if x.dtype in FLOATS else ops.cast(x, FLOAT64), axes), x.dtype
        )
        return y if keep_dims else ops.sum(y, axes)

    return reduce


def _integer_norm(x: Expression, axes: Any, keep_dims: bool) -> Expression:
    """With no scale, whose rounding could leave a whole root just below itself."""
    total = ops.sum(ops.square(ops.cast(x, FLOAT64)), axes, keep_dims=keep_dims)
    return ops.cast(ops.sqrt(total), x.dtype)


def _l2(x: Expression, axes: Any, keep_dims: bool) -> Expression:
    return (_in_floats(euclidean_norm) if x.dtype in FLOATS else _integer_norm)(x, axes, keep_dims)


def _product(x: Expression, axes: Any, keep_dims: bool) -> Expression:
    if not (is_short_vector(x) and isinstance(axes, list) and axes):
        return ops.prod(x, axes, keep_dims=keep_dims)
    # Exporters multiply sizes so, and later shapes rely on what is known of the result.
    found = vector([product(entries("data", x))])
    return found if keep_dims else ops.squeeze(found)


def _reduction(builder: _Builder) -> Operator:
    def reduce(
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: Flag = 1,
        noop_with_empty_axes: Flag = 0,
    ) -> Tensor:
        def along(values: Expression, places: Any) -> Expression:
            if x.dtype != BOOL:
                return builder(values, places, keep_dims=bool(keepdims))
            return builder(ops.cast(values, INT32), places, keep_dims=bool(keepdims)) > 0

        typed = entries("axes", axes if given is None else given.plain)
        if not all(map(is_number, typed)):
            return Tensor(along(x.plain, vector(typed)))
        chosen = distinct_axes(typed, x.rank) or list(range(0 if noop_with_empty_axes else x.rank))
        y = along(x.stored, [*map(x.place, chosen)])
        return x.like(y) if keepdims else without_axes(x, y, chosen)

    return Operator(reduce, Takes.TENSORS, widens=True)


_REDUCTIONS: dict[str, _Builder] = {
    **{name: getattr(ops, name.lower()) for name in ("Max", "Mean", "Min", "Sum")},
    "L1": lambda x, axes, keep_dims: ops.sum(ops.abs(x), axes, keep_dims=keep_dims),
    "L2": _l2,
    "LogSum": _in_floats(lambda x, axes: ops.log(ops.sum(x, axes, keep_dims=True))),
    "LogSumExp": _in_floats(_log_sum_exp),
    "Prod": _product,
    "SumSquare": lambda x, axes, keep_dims: ops.sum(ops.square(x), axes, keep_dims=keep_dims),
}
OPERATORS |= {f"Reduce{name}": _reduction(builder) for name, builder in _REDUCTIONS.items()}


@operator("GlobalAveragePool", Takes.TENSORS, widens=True)
def _global_average_pool(x: Tensor) -> Tensor:
    return x.like(ops.mean(x.stored, [*map(x.place, range(2, x.rank))], keep_dims=True))


@operator("Det", widens=True)
def _det(x: Expression) -> Expression:
    return ops.matrix_determinant(x)


def only_entry(name: str, given: Tensor) -> Any:
    found = entries(name, given.plain)
    require(len(found) == 1, f"the size of {name}", len(found), "1")
    return found[0]


def _scan(builder: _Builder) -> Operator:
    def scan(x: Tensor, given: Tensor, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
        axis, flags = (
            only_entry("axis", given),
            {"exclusive": exclusive == 1, "reverse": reverse == 1},
        )
        if is_number(axis):
            return x.like(builder(x.stored, x.place(axis), **flags))
        return Tensor(builder(x.plain, axis, **flags))

    return Operator(scan, Takes.TENSORS, widens=True)


OPERATORS |= {"CumSum": _scan(ops.cumsum), "CumProd": _scan(ops.cumprod)}


@operator("LogCumSumExp", Takes.TENSORS, widens=True)
def _log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return x.like(ops.cumulative_logsumexp(x.stored, x.place(axis)))
