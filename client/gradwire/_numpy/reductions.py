"""Sums, extremes and statistics over axes, and running results along one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast
from gradwire._graph.rule_kit import dims, product, rank, shape_of
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    greater,
    integer,
    lying_along,
    one_axis,
    require_rank,
    some_axes,
    with_at_least,
    with_axis,
    with_lengths,
)
from gradwire._numpy.elementwise import isclose, isinf, isnan, root
from gradwire._numpy.table import UnsupportedError, implements
from gradwire._shared.tensors import FLOAT16, FLOAT64, FLOATS, INT32, INT64

_TIES = "Ties share the gradient equally."
_Builder = Callable[..., Expression]


def _reduced(builder: _Builder, x: Expression, axis: Any, keepdims: bool) -> Expression:
    return builder(x, some_axes(axis, rank(x)), keep_dims=bool(keepdims))


def _accumulated(a: Any, dtype: Any, accumulate: _Builder) -> Expression:
    """Integers and bools add up in 64 bits, unless `dtype` says otherwise."""
    x = dtypes.tensor(a) if dtype is None else dtypes.converted(a, dtype)
    if dtype is None:
        return accumulate(x if x.dtype in FLOATS else cast(x, INT64))
    return cast(accumulate(dtypes.countable(x)), x.dtype)


@implements("sum")
def sum_of(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expression:
    return _accumulated(a, dtype, lambda x: _reduced(ops.sum, x, axis, keepdims))


@implements("prod")
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expression:
    return _accumulated(a, dtype, lambda x: _reduced(ops.prod, x, axis, keepdims))


@implements("cumsum")
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Expression:
    return _accumulated(a, dtype, lambda x: ops.cumsum(*with_axis(x, axis)))


@implements("cumprod")
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Expression:
    return _accumulated(a, dtype, lambda x: ops.cumprod(*with_axis(x, axis)))


def _floats(a: Any, dtype: Any) -> Expression:
    if dtype is not None and dtypes.read_dtype(dtype) not in FLOATS:
        raise UnsupportedError(f"dtype={np.dtype(dtype).name} is not supported, expected a float")
    return dtypes.floating(a) if dtype is None else dtypes.converted(a, dtype)


@implements("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expression:
    return _reduced(ops.mean, _floats(a, dtype), axis, keepdims)


def _variance(x: Expression, axis: Any, ddof: Any, keepdims: bool) -> Expression:
    wide, axes, sizes = dtypes.widened(x), some_axes(axis, rank(x)), dims(x)
    squares = ops.square(wide - ops.mean(wide, axes, keep_dims=True))
    freedom = product([sizes[i] for i in axes]) - ddof
    freedom = np.maximum(freedom, 0) if isinstance(freedom, Expression) else max(freedom, 0)
    return _reduced(ops.sum, squares, axes, keepdims) / dtypes.converted(freedom, wide.dtype)


@implements("var")
def _var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Expression:
    x = _floats(a, dtype)
    return cast(_variance(x, axis, ddof, keepdims), x.dtype)


@implements("std", "Where it is 0, so is the gradient.")
def _std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Expression:
    x = _floats(a, dtype)
    return cast(root(_variance(x, axis, ddof, keepdims)), x.dtype)


def _extreme(builder: _Builder, a: Any, axis: Any, keepdims: bool) -> Expression:
    x = dtypes.tensor(a)
    filled = with_at_least("a", dtypes.countable(x), 1, some_axes(axis, rank(x)))
    return cast(_reduced(builder, filled, axis, keepdims), x.dtype)


@implements("max amax", _TIES)
def max_of(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _extreme(ops.max, a, axis, keepdims)


@implements("min amin", _TIES)
def min_of(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _extreme(ops.min, a, axis, keepdims)


@implements("ptp")
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return max_of(a, axis, keepdims=keepdims) - min_of(a, axis, keepdims=keepdims)


@implements("argmax")
def _argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    whole = dtypes.countable(dtypes.tensor(a))
    x, along = with_axis(whole, axis)
    found = ops.arg_max(x, along)
    if x.dtype in FLOATS:
        # ArgMax passes over a NaN, and NumPy gives the first.
        marks = cast(isnan(x), INT32)
        found = ops.select_v2(ops.max(marks, along) > 0, ops.arg_max(marks, along), found)
    if keepdims and (axis is None or not rank(whole)):
        return ops.reshape(found, [1] * rank(whole))
    return ops.expand_dims(found, along) if keepdims else found


@implements("argmin")
def _argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    x = dtypes.tensor(a)
    return _argmax(-x if x.dtype in FLOATS else ~x, axis, keepdims=keepdims)


@implements("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return sum_of(dtypes.truth(a), axis, keepdims=keepdims)


@implements("any")
def any_of(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _reduced(ops.max, cast(dtypes.truth(a), INT32), axis, keepdims) > 0


@implements("all")
def _all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _reduced(ops.min, cast(dtypes.truth(a), INT32), axis, keepdims) > 0


@implements("allclose", "It gives an expression, not a Python bool.")
def _allclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Expression:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@implements("average")
def _average(
    a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Expression:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = dtypes.promoted([a, weights], FLOAT64)
    axes, sizes = some_axes(axis, rank(x)), dims(x)
    if rank(w) == rank(x):
        w = with_lengths("weights", w, dict(enumerate(sizes)))
    elif axis is not None and rank(w) == len(axes) == 1:
        w = lying_along(with_lengths("weights", w, {0: sizes[axes[0]]}), axes[0], rank(x))
    else:
        raise UnsupportedError(
            f"weights has shape {list(partial_shape(w))}, expected that of a, or a vector with "
            "one axis given"
        )
    w = ops.broadcast_to(dtypes.widened(w), shape_of(x))
    total, weight = (_reduced(ops.sum, y, axes, keepdims) for y in (dtypes.widened(x) * w, w))
    return cast(total / weight, x.dtype)


def _without_nans(x: Expression, value: float) -> Expression:
    return ops.select_v2(isnan(x), value, x) if x.dtype in FLOATS else x


@implements("nansum")
def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expression:
    return sum_of(_without_nans(dtypes.tensor(a), 0), axis, dtype, keepdims=keepdims)


@implements("nanmean")
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Expression:
    x = _floats(a, dtype)
    total = _nansum(dtypes.widened(x), axis, keepdims=keepdims)
    return cast(total / sum_of(~isnan(x), axis, total.dtype, keepdims=keepdims), x.dtype)


def _extreme_of_numbers(
    builder: _Builder, last: float, a: Any, axis: Any, keep: bool
) -> Expression:
    x = dtypes.tensor(a)
    found = _extreme(builder, _without_nans(x, last), axis, keep)
    if x.dtype not in FLOATS:
        return found
    return ops.select_v2(_all(isnan(x), axis, keepdims=keep), math.nan, found)


@implements("nanmax")
def _nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _extreme_of_numbers(ops.max, -math.inf, a, axis, keepdims)


@implements("nanmin")
def _nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _extreme_of_numbers(ops.min, math.inf, a, axis, keepdims)


@implements("cov", "A matrix gives a matrix, unless it is known to hold one variable.")
def _cov(m: Any, *, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Expression:
    x = dtypes.converted(m, FLOAT64)
    require_rank("m", x, 1, 2)
    x = x[None] if rank(x) == 1 else x if rowvar else x.T
    centered = x - ops.mean(x, 1, keep_dims=True)
    freedom = greater(dims(x)[1] - (int(not bias) if ddof is None else integer("ddof", ddof)), 0)
    found = ops.mat_mul(centered, centered, transpose_b=True)
    found = found / dtypes.converted(freedom, FLOAT64)
    return found[0, 0] if partial_shape(x)[0] == 1 else found


@implements("logaddexp.reduce", "It is SciPy's `logsumexp`.")
def _logsumexp(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Expression:
    (x,) = dtypes.promoted([array], FLOAT16)
    wide, axes = dtypes.widened(x), some_axes(axis, rank(x))
    most = ops.stop_gradient(ops.max(wide, axes, keep_dims=True))
    shift = ops.select_v2(isinf(most), 0, most)
    found = shift + ops.log(ops.sum(ops.exp(wide - shift), axes, keep_dims=True))
    return cast(ops.squeeze(found, axis=axes) if axes and not keepdims else found, x.dtype)


@implements("logaddexp.accumulate")
def _running_logsumexp(array: Any, axis: Any = 0) -> Expression:
    (x,) = dtypes.promoted([array], FLOAT16)
    return ops.cumulative_logsumexp(x, one_axis(axis, rank(x)))


def _as_method_of_ufunc(name: str, function: _Builder) -> None:
    """These differ in that the first axis is the default."""

    def reduce(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Expression:
        return function(array, axis, keepdims=keepdims)

    def accumulate(array: Any, axis: Any = 0) -> Expression:
        return function(array, one_axis(axis, rank(dtypes.tensor(array))))

    implements(name)(reduce if name.endswith("reduce") else accumulate)


_as_method_of_ufunc("add.reduce", sum_of)
_as_method_of_ufunc("multiply.reduce", _prod)
_as_method_of_ufunc("maximum.reduce", max_of)
_as_method_of_ufunc("minimum.reduce", min_of)
_as_method_of_ufunc("logical_or.reduce", any_of)
_as_method_of_ufunc("logical_and.reduce", _all)
_as_method_of_ufunc("add.accumulate", _cumsum)
_as_method_of_ufunc("multiply.accumulate", _cumprod)
