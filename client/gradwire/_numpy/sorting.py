"""Sorting, searching, and the statistics that need an order. A NaN comes last."""

import math
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import as_array, cast
from gradwire._graph.rule_kit import dims, rank, shape_of
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    flat,
    lesser,
    merged,
    moved_back,
    moved_last,
    permuted,
    require_rank,
    some_axes,
    with_at_least,
    with_axis,
)
from gradwire._numpy.elementwise import isnan
from gradwire._numpy.table import UnsupportedError, implements, require_choice
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT64, INT64

_STABLE = "It is always stable."
_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def ascending(x: Expression) -> tuple[Expression, Expression]:
    """The values along the last axis in order, and where each was. Equal ones keep their order."""
    count = dims(x)[-1]
    # TopKV2 puts the earlier of two equal ones first, so it runs on the reversed rows.
    values, places = ops.top_kv2(dtypes.countable(x)[..., ::-1], count, index_type=INT64)
    return cast(values[..., ::-1], x.dtype), count - 1 - places[..., ::-1]


def _sorted(a: Any, axis: Any, kind: Any, output: int) -> Expression:
    require_choice("kind", kind, _KINDS)
    x, axis = with_axis(dtypes.tensor(a), axis)
    return moved_back(ascending(moved_last(x, [axis]))[output], axis)


@implements("sort", _STABLE)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Expression:
    return _sorted(a, axis, kind, 0)


@implements("argsort", _STABLE)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Expression:
    return _sorted(a, axis, kind, 1)


@implements("unique", "Values decide the result's length, so `vmap` refuses it.")
def _unique(ar: Any) -> Expression:
    values = ascending(flat(dtypes.tensor(ar)))[0]
    before, after = values[:-1], values[1:]
    is_new = ops.pad_v2(ops.not_equal(before, after) & ~isnan(before), [[1, 0]], True)
    return values[is_new[: dims(values)[0]]]


@implements("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left") -> Expression:
    require_choice("side", side, ("left", "right"))
    knots, values = map(dtypes.countable, dtypes.promoted([a, v]))
    require_rank("a", knots, 1, 1)
    bound = ops.lower_bound if side == "left" else ops.upper_bound
    found = bound(knots[None], flat(values)[None], out_type=INT64)
    return ops.reshape(found, shape_of(values))


@implements("isin")
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Expression:
    x, wanted = dtypes.promoted([element, test_elements])
    known = ascending(flat(wanted))[0]
    is_there = (searchsorted(known, x) < searchsorted(known, x, "right")) & ~isnan(x)
    return ~is_there if invert else is_there


def _quantiles(a: Any, shares: Any, axis: Any, keepdims: bool) -> Expression:
    x = dtypes.floating(a)
    axes, kept = some_axes(axis, rank(x)), dims(x)
    rows = moved_last(with_at_least("a", dtypes.widened(x), 1, axes), axes)
    last = rank(x) - len(axes)
    values = ascending(merged(rows, last, rank(x)))[0]
    end = dims(values)[-1] - 1
    place = dtypes.converted(shares, FLOAT64) * end
    below = cast(place, INT64)
    low, high = (ops.gather_v2(values, i, last) for i in (below, lesser(below + 1, end)))
    share = cast(place - below, values.dtype)
    gap = high - low
    # A step from `low` is exact between equal values, and the weighted sum keeps an infinity.
    weighted = ops.mul_no_nan(low, 1 - share) + ops.mul_no_nan(high, share)
    between = ops.select_v2(gap == 0, low + share * gap, weighted)
    greatest = values[(..., -1, *[None] * shares.ndim)]
    found = cast(ops.select_v2(isnan(greatest), math.nan, between), x.dtype)
    found = permuted(found, [*range(last, rank(found)), *range(last)])
    if not keepdims:
        return found
    return ops.reshape(found, [*shares.shape, *(1 if i in axes else n for i, n in enumerate(kept))])


def _shares(q: Any, whole: int) -> Any:
    if isinstance(q, Expression):
        raise UnsupportedError("q is an expression, expected numbers")
    shares = np.asarray(as_array("q", q) / whole, FLOAT64)
    require(((shares >= 0) & (shares <= 1)).all(), "q", q, f"numbers in [0, {whole}]")
    return shares


@implements("median", "An empty axis is an error.")
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    return _quantiles(a, np.array(0.5), axis, keepdims)


@implements("quantile", "The method is linear, and `q` is no expression.")
def _quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Expression:
    require_choice("method", method, ("linear",))
    return _quantiles(a, _shares(q, 1), axis, keepdims)


@implements("percentile", "As `quantile`.")
def _percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Expression:
    return _quantile(a, _shares(q, 100), axis, method=method, keepdims=keepdims)
