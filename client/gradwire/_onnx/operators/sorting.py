"""Operators that find, order and pick elements by their values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.reductions import only_entry
from gradwire._onnx.operators.shapes import flattened, sliced, without_axes
from gradwire._onnx.operators.table import OPERATORS, Flag, Operator, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, is_number, scalar, vector
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.tensors import BOOL, FLOATS, INT64


def _turned(x: Expression) -> Expression:
    """In the opposite order. The least integer has no negative."""
    return -x if x.dtype in FLOATS else -1 - x


def _arg_extreme(key: Callable[[Expression], Expression], limits: str) -> Operator:
    def find(x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0) -> Any:
        place, axis = x.place(axis), axis % max(1, x.rank)
        if select_last_index:
            backward = sliced(x, {axis: slice(None, None, -1)})
            found = x.dims[axis] - 1 - ops.arg_max(key(backward.stored), place)
        else:
            found = ops.arg_max(key(x.stored), place)
        return x.like(ops.expand_dims(found, place)) if keepdims else without_axes(x, found, [axis])

    return Operator(find, Takes.TENSORS, limits)


_NAN_LOSES = "A NaN counts as minus infinity."
OPERATORS["ArgMax"] = _arg_extreme(lambda x: x, _NAN_LOSES)
OPERATORS["ArgMin"] = _arg_extreme(_turned, "A NaN counts as infinity.")


@operator("Hardmax", Takes.TENSORS, limits=_NAN_LOSES)
def _hardmax(x: Tensor, *, axis: int | None = None, use: Use) -> Any:
    def marked(values: Expression, place: int) -> Expression:
        length, number = scalar(rule_kit.dims(values)[place]), x.dtype.type
        return ops.one_hot(ops.arg_max(values, place), length, number(1), number(0), axis=place)

    if use.opset >= 13:
        return x.like(marked(x.stored, x.place(-1 if axis is None else axis)))
    rows = flattened(x, require_axis("axis", 1 if axis is None else axis, x.rank))
    return ops.reshape(marked(rows, 1), vector(x.dims))


@operator(
    "TopK", Takes.TENSORS, limits="A NaN is greatest. Without `largest` it ties with infinity."
)
def _top_k(
    x: Tensor,
    given: Tensor | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: Flag = 1,
    sorted: Flag = 1,
) -> list[Tensor]:
    axis = require_axis("axis", axis, x.rank)
    order = [*(other for other in x.order if other != axis), axis]
    rows, count = x.arranged(order), scalar(k if given is None else only_entry("K", given))
    if largest:
        values, places = ops.top_kv2(rows, count, index_type=INT64)
    else:
        key = _turned(rows)
        key = ops.select_v2(ops.equal(key, key), key, -math.inf) if x.dtype in FLOATS else key
        places = ops.top_kv2(key, count, index_type=INT64).indices
        values = ops.gather_v2(rows, places, -1, batch_dims=x.rank - 1)
    return [Tensor(values, order), Tensor(places, order)]


@operator("NonZero")
def _non_zero(x: Expression) -> Expression:
    return ops.transpose(ops.where(x), [1, 0])


def _true_places(flags: Expression) -> Expression:
    return ops.squeeze(ops.where(flags), axis=[1])


def _flat(x: Expression) -> Expression:
    return ops.reshape(x, vector([rule_kit.size(x)]))


@operator("Compress", moves=True)
def _compress(x: Expression, condition: Expression, *, axis: int | None = None) -> Expression:
    require(rule_kit.rank(condition) == 1, "the rank of condition", rule_kit.rank(condition), "1")
    return ops.gather_v2(_flat(x) if axis is None else x, _true_places(condition), axis or 0)


def _ranks(values: Expression) -> Expression:
    """For each of a vector, how many distinct values are less. All NaNs are one, and greatest."""
    size = scalar(rule_kit.size(values))
    falling, order = ops.top_kv2(values, size, index_type=INT64)
    following = ops.gather_v2(
        falling, ops.minimum(ops.range(np.int64(1), size + 1, 1), size - 1), 0
    )
    both_nan = ops.logical_and(ops.not_equal(falling, falling), ops.not_equal(following, following))
    falls = ops.logical_not(ops.logical_or(ops.equal(falling, following), both_nan))
    return ops.unsorted_segment_sum(
        ops.cumsum(ops.cast(falls, INT64), 0, reverse=True), order, size
    )


def _row_ranks(rows: Expression) -> Expression:
    """The same for a matrix's rows, in dictionary order. Each round joins pairs of columns."""
    (count, width), size = rule_kit.dims(rows), rule_kit.size(rows)
    if width == 0:
        return ops.fill(vector([count]), np.int64(0))
    ranks = _ranks(_flat(rows))
    while width > 1:
        even = ops.pad_v2(ops.reshape(ranks, vector([count, width])), [[0, 0], [0, width % 2]], 0)
        ranks, width = _ranks(_flat(even[:, ::2] * size + even[:, 1::2])), -(-width // 2)
    return ranks


@operator(
    "Unique",
    Takes.TENSORS,
    limits="With `axis`, the other sizes must be known. All NaNs are equal.",
)
def _unique(x: Tensor, *, axis: int | None = None, sorted: Flag = 1) -> list[Expression]:
    if axis is None:
        x, axis = Tensor(_flat(x.plain)), 0
    axis = require_axis("axis", axis, x.rank)
    others = [other for other in range(x.rank) if other != axis]
    count, width = x.dims[axis], rule_kit.product([x.dims[other] for other in others])
    require(is_number(width), "the shape of X", list(x.shape), f"known sizes beside axis {axis}")
    rows = ops.reshape(x.arranged([axis, *others]), vector([count, width]))
    groups = _row_ranks(rows if x.dtype != BOOL else ops.cast(rows, INT64))
    total = ops.maximum(ops.max(groups, 0), -1) + 1
    firsts = ops.unsorted_segment_min(ops.range(np.int64(0), scalar(count), 1), groups, total)
    if not sorted:
        turns = _ranks(firsts)
        groups, firsts = (
            ops.gather_v2(turns, groups, 0),
            ops.unsorted_segment_sum(firsts, turns, total),
        )
    return [ops.gather_v2(x.plain, firsts, axis), firsts, groups, rule_kit.counts(groups, total)]
