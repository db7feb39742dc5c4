"""Operators that read and write at indices."""

from typing import Any, Literal

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, counts, product
from gradwire._onnx.operators.shapes import (
    checked,
    counted_from_start,
    places_up_to,
    sliced,
    with_shape,
)
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, scalar, value_of, vector
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.tensors import BOOL, INT32, INT64, DType

_Reduction = Literal["none", "add", "mean", "mul", "max", "min"]
_LAST_WINS = "Without a reduction, the last update of a place wins."


@operator("GatherElements", Takes.TENSORS, moves=True)
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = require_axis("axis", axis, x.rank)
    require(indices.rank == x.rank, "the rank of indices", indices.rank, f"{x.rank} like data")
    others = [other for other in x.order if other != axis]
    if shorter := [k for k in others if x.shape[k] is None or x.shape[k] != indices.shape[k]]:
        x = sliced(x, {k: slice(indices.dims[k]) for k in shorter})
    order = *others, axis
    ids = counted_from_start(indices.arranged(order), x.dims[axis])
    return Tensor(ops.gather_v2(x.arranged(order), ids, -1, batch_dims=len(others)), order)


def _row_numbers(x: Tensor, indices: Tensor, first: int) -> tuple[Expression, int]:
    """Each tuple of indices as one number, and the first axis that the tuples leave alone."""
    require(indices.rank > first, "the rank of indices", indices.rank, f"more than {first}")
    count, most = indices.shape[-1], x.rank - first
    is_valid = count is not None and 1 <= count <= most
    require(is_valid, "the last axis of indices", count, f"a fixed length from 1 to {most}")
    end, ids = first + (count or 0), None
    for column, length in enumerate(x.dims[first:end]):
        own = checked(counted_from_start(indices.plain[..., column], length), length)
        ids = own if ids is None else ids * length + own
    return scalar(ids), end


def _merged(x: Tensor, first: int, end: int) -> Expression:
    sizes = [*x.dims[:first], product(x.dims[first:end]), *x.dims[end:]]
    return x.plain if end == first + 1 else ops.reshape(x.plain, vector(sizes))


@operator("GatherND", Takes.TENSORS, moves=True)
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Expression:
    require(0 <= batch_dims < x.rank, "batch_dims", batch_dims, f"one in [0, {x.rank})")
    ids, end = _row_numbers(x, indices, batch_dims)
    return ops.gather_v2(_merged(x, batch_dims, end), ids, batch_dims, batch_dims=batch_dims)


def _scattered(rows: Tensor, ids: Tensor, updates: Expression, reduction: str) -> Expression:
    """`updates` has a row for each id."""
    length, count = rows.dims[0], product(ids.dims)
    flat = ops.reshape(ids.plain, vector([count]))
    both = [rows.plain, ops.reshape(updates, vector([count, *rows.dims[1:]]))]
    if reduction == "none":
        last = ops.unsorted_segment_max(places_up_to(count), flat, length)
        sources = ops.select_v2(last < 0, places_up_to(length), last + length)
        return ops.gather_v2(ops.concat_v2(both, 0), sources, 0)
    old, new = (as_dtype(x, INT32) if x.dtype == BOOL else x for x in both)
    if reduction in ("add", "mean"):
        result: Expression = old + ops.unsorted_segment_sum(new, flat, length)
        if reduction == "mean":
            terms = ops.reshape(counts(flat, length) + 1, vector([length, *[1] * (rows.rank - 1)]))
            divide = ops.floor_div if old.dtype.kind == "i" else ops.real_div
            result = divide(result, as_dtype(terms, old.dtype))
    else:
        # The old value is one of its segment's, so that a tie with it shares the gradient.
        reduce = getattr(ops, f"unsorted_segment_{'prod' if reduction == 'mul' else reduction}")
        segments = ops.concat_v2([places_up_to(length), flat], 0)
        result = reduce(ops.concat_v2([old, new], 0), segments, length)
    return as_dtype(result, rows.dtype)  # type: ignore[no-any-return]


@operator("Scatter", Takes.TENSORS, limits=_LAST_WINS, moves=True)
@operator("ScatterElements", Takes.TENSORS, limits=_LAST_WINS, moves=True)
def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: _Reduction = "none"
) -> Expression:
    numbers = Tensor(ops.reshape(places_up_to(product(x.dims)), vector(x.dims)))
    ids = _gather_elements(numbers, indices, axis=axis)
    values = with_shape(updates, indices.dims, "updates")
    flat = _scattered(Tensor(_merged(x, 0, x.rank)), ids, values, reduction)
    return ops.reshape(flat, vector(x.dims))


@operator("ScatterND", Takes.TENSORS, limits=_LAST_WINS, moves=True)
def _scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: _Reduction = "none"
) -> Expression:
    ids, end = _row_numbers(x, indices, 0)
    values = with_shape(updates, [*indices.dims[:-1], *x.dims[end:]], "updates")
    rows = _scattered(Tensor(_merged(x, 0, end)), Tensor(ids), values, reduction)
    return ops.reshape(rows, vector(x.dims))


@operator("TensorScatter", Takes.TENSORS, moves=True)
def _tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Expression:
    axis = require_axis("axis", axis, cache.rank)
    require(axis > 0, "axis", axis, "another than the batch's")
    both = ops.concat_v2([cache.plain, update.plain], axis)
    batch, length, count = cache.dims[0], cache.dims[axis], update.dims[axis]
    if write_indices is None:
        starts = ops.fill(vector([batch]), np.int64(0))
    else:
        starts = as_dtype(with_shape(write_indices, [batch], "write_indices"), INT64)
    starts = checked(starts, length - count + 1) if mode == "linear" else starts
    places = places_up_to(length)
    # How far each place lies before the last one that is written.
    back = ops.floor_mod(starts[:, None] + (count - 1) - places, length)
    sources = ops.select_v2(back < count, (length + count - 1) - back, places)
    return ops.gather_v2(both, sources, axis, batch_dims=1)


@operator("ReverseSequence", Takes.TENSORS, moves=True)
def _reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Flag = 1, time_axis: Flag = 0
) -> Tensor:
    require(x.rank >= 2, "the rank of input", x.rank, "2 or more")
    require(time_axis != batch_axis, "time_axis", time_axis, "another than batch_axis")
    order, steps = (batch_axis, time_axis, *range(2, x.rank)), x.dims[time_axis]
    ends = checked(with_shape(lengths, [x.dims[batch_axis]], "sequence_lens"), steps + 1)[:, None]
    places = places_up_to(steps)
    sources = ops.select_v2(places < ends, ends - 1 - places, places)
    return Tensor(ops.gather_v2(x.arranged(order), sources, 1, batch_dims=1), order)


@operator("OneHot", Takes.TENSORS)
def _one_hot(
    indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, use: Use
) -> Expression:
    count = as_dtype(ops.reshape(depth.stored, []), INT64)
    if (known := value_of(depth.stored)) is not None and 0 <= known < 2**63:
        count = int(known)
    ids, pair = as_dtype(indices.plain, INT64), with_shape(values, [2], "values")
    ids = counted_from_start(ids, count) if use.opset >= 11 else ids
    axis = require_axis("axis", axis, indices.rank + 1)
    return ops.one_hot(ids, count, pair[1], pair[0], axis=axis)


def _diagonals(x: Tensor) -> Expression:
    """For each place of a matrix, how far it lies above the main diagonal."""
    rows, columns = map(places_up_to, x.dims[-2:])
    return ops.sub(columns, rows[:, None])


@operator("Trilu", Takes.TENSORS, moves=True)
def _trilu(x: Tensor, k: Tensor | None = None, *, upper: Flag = 1) -> Expression:
    require(x.rank >= 2, "the rank of input", x.rank, "2 or more")
    edge = 0 if k is None else as_dtype(ops.reshape(k.stored, []), INT64)
    is_kept = _diagonals(x) >= edge if upper else _diagonals(x) <= edge
    return ops.select_v2(is_kept, x.plain, x.dtype.type(0))


@operator("EyeLike", Takes.TENSORS)
def _eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Any:
    require(x.rank == 2, "the rank of input", x.rank, "2")
    return as_dtype(ops.equal(_diagonals(x), k), x.dtype if dtype is None else dtype)
