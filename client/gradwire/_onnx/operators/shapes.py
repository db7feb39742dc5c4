"""Operators that make, measure and rearrange tensors."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.tensors import (
    Tensor,
    constant,
    distinct_axes,
    entries,
    is_number,
    is_short_vector,
    larger,
    quotient,
    scalar,
    vector,
)
from gradwire._shared.declarations.spec import product, require, require_axis
from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, Array

_PAST_ANY_END = 2**63 - 1


def _either(input: Tensor | None, attr: Any) -> Any:
    """Later opsets moved several attrs among the inputs."""
    return attr if input is None else input.plain


def places_up_to(length: Any) -> Expression:
    return ops.range(np.int64(0), scalar(length), 1)


def counted_from_start(ids: Expression, length: Any) -> Expression:
    """One that is out of range stays as it is, for the error to show."""
    require(ids.dtype.kind == "i", "the dtype of indices", ids.dtype.name, "int32 or int64")
    ids = rule_kit.as_dtype(ids, INT64)
    return ops.select_v2(ops.logical_and(ids < 0, ids >= -length), ids + length, ids)


def checked(ids: Expression, length: Any) -> Expression:
    """The same in int64, from a step that fails unless each is in [0, length)."""
    return ops.gather_v2(places_up_to(larger(length, 0)), ids, 0)


def _is_known(axes: Expression | Sequence[int]) -> bool:
    return all(map(is_number, entries("axes", axes)))


def _by_axis(axes: Expression, rank: int, values: Sequence[Any], default: int) -> Expression:
    """For axes that only the run knows: each one's value, and the default for all others."""
    ids = checked(counted_from_start(ops.reshape(axes, [-1]), rank), rank)
    is_chosen = checked(rule_kit.counts(ids, rank), 2) > 0
    return ops.select_v2(is_chosen, ops.unsorted_segment_sum(vector(values), ids, rank), default)


def _ordinals_of_others(axes: Expression, rank: int) -> Expression:
    """0 at each of the axes, and 1, 2 and so on at those that are left."""
    is_left = _by_axis(axes, rank, [0] * len(entries("axes", axes)), 1)
    return ops.mul(is_left, ops.sum(np.tri(rank, dtype=INT64) * is_left, 1))


@operator("Size", Takes.TENSORS)
def _size(x: Tensor) -> Expression:
    return scalar(rule_kit.product(x.dims))


@operator("Shape", Takes.TENSORS)
def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Expression:
    return vector(x.dims[start:end])


@operator("ConstantOfShape")
def _constant_of_shape(shape: Expression, *, value: Array | None = None) -> Expression:
    value = np.zeros((), np.float32) if value is None else value
    require(value.size == 1, "the size of value", value.size, "1")
    return ops.fill(shape, constant(value.reshape(())))


@operator("Range", widens=True)
def _range(*bounds: Expression, stash_type: Literal[1] = 1) -> Any:
    start, limit, delta = (ops.reshape(x, []) if rule_kit.rank(x) else x for x in bounds)
    if start.dtype in FLOATS:
        # ONNX Runtime and onnx's reference count in float64, and TensorFlow's op does not.
        first, last, step = (rule_kit.as_dtype(x, FLOAT64) for x in (start, limit, delta))
        places = ops.range(np.float64(0), ops.maximum((last - first) / step, 0), 1)
        return rule_kit.as_dtype(first + places * step, start.dtype)
    # A range that leads away from its limit is empty.
    limit = ops.select_v2(delta > 0, ops.maximum(limit, start), ops.minimum(limit, start))
    return ops.range(start, limit, delta)


@operator("Transpose", Takes.TENSORS, moves=True)
def _transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    perm = list(range(x.rank))[::-1] if perm is None else list(perm)
    require(sorted(perm) == list(range(x.rank)), "perm", perm, f"each of {x.rank} axes once")
    return Tensor(x.stored, [perm.index(axis) for axis in x.order])


@operator("Reshape", Takes.TENSORS, moves=True)
def _reshape(x: Tensor, shape: Tensor, *, allowzero: Flag = 0) -> Expression | Tensor:
    sizes = entries("shape", shape.plain)
    if not allowzero:
        beyond = [n for n in sizes[x.rank :] if is_number(n)]
        require(0 not in beyond, "shape", sizes, f"no 0 beyond the input's {x.rank} axes")
        sizes[: x.rank] = [_unless(n, 0, own) for n, own in zip(sizes, x.dims, strict=False)]
    if not _merges_last_axes_in_place(x, sizes):
        return ops.reshape(x.plain, vector(sizes))
    order = [axis for axis in x.order if axis < len(sizes)]
    return Tensor(ops.reshape(x.stored, vector([sizes[axis] for axis in order])), order)


def _merges_last_axes_in_place(x: Tensor, sizes: Sequence[Any]) -> bool:
    """As when an image's pixels become a sequence, whose channels may then stay last."""
    kept = len(sizes) - 1
    if x.is_plain or not 0 < kept < x.rank - 1:
        return False
    if x.order[x.place(kept) :][: x.rank - kept] != tuple(range(kept, x.rank)):
        return False
    pairs = zip(sizes, [*x.dims[:kept], product(x.shape[kept:])], strict=True)
    are_same = [a is b or (is_number(a) and is_number(b) and a == b) for a, b in pairs]
    # The count of elements decides one size, unless there are none.
    return all(are_same[:kept]) or (all(are_same[1:]) and all(x.shape[1:]))


def _unless(size: Any, marker: int, own: Any) -> Any:
    """A size, in which the marker stands for the input's own."""
    if is_number(size):
        return own if size == marker else size
    if size is own or (is_number(own) and own == marker):
        return size
    return ops.select_v2(ops.equal(size, marker), scalar(own), size)


@operator("Expand", Takes.TENSORS, moves=True)
def _expand(x: Tensor, shape: Tensor) -> Expression:
    pairs = itertools.zip_longest(entries("shape", shape.plain)[::-1], x.dims[::-1], fillvalue=1)
    return ops.broadcast_to(x.plain, vector([_unless(n, 1, own) for n, own in pairs][::-1]))


@operator("Tile", Takes.TENSORS, moves=True)
def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = entries("repeats", repeats.plain)
    is_valid = len(counts) == x.rank and all(n >= 0 for n in filter(is_number, counts))
    require(is_valid, "repeats", counts, f"{x.rank} counts, none negative")
    single, repeated, merged = [], [], []
    for count, length in [(counts[axis], x.dims[axis]) for axis in x.order]:
        is_once = is_number(count) and count == 1
        single += [length] if is_once else [1, length]
        repeated += [length] if is_once else [count, length]
        merged.append(rule_kit.product([count, length]))
    copies = ops.broadcast_to(ops.reshape(x.stored, vector(single)), vector(repeated))
    return x.like(ops.reshape(copies, vector(merged)))


@operator("Flatten", Takes.TENSORS, moves=True)
def _flatten(x: Tensor, *, axis: int = 1) -> Expression:
    require(abs(axis) <= x.rank, "axis", axis, f"one in [{-x.rank}, {x.rank}]")
    return flattened(x, axis)


def flattened(x: Tensor, axis: int) -> Expression:
    return ops.reshape(x.plain, vector([*map(rule_kit.product, (x.dims[:axis], x.dims[axis:]))]))


def without_axes(x: Tensor, stored: Expression, axes: Sequence[int]) -> Tensor:
    """For an op that has dropped those from `x.stored`."""
    left = [axis for axis in x.order if axis not in axes]
    return Tensor(stored, [sorted(left).index(axis) for axis in left])


@operator("Squeeze", Takes.TENSORS, limits="Without `axes`, the shape must be fixed.", moves=True)
def _squeeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Any:
    if not _is_known(typed := _either(given, axes)):
        count = len(entries("axes", typed))
        require(count <= x.rank, "the length of axes", count, f"at most {x.rank}")
        ones = _by_axis(typed, x.rank, [1] * count, -1)
        whole = ops.require_shape(x.plain, ones, label="the input of Squeeze")
        places = _ordinals_of_others(typed, x.rank) - 1
        return ops.reshape(whole, ops.unsorted_segment_sum(vector(x.dims), places, x.rank - count))
    if not (chosen := distinct_axes(typed, x.rank)):
        return ops.squeeze(x.plain)
    return without_axes(x, ops.squeeze(x.stored, axis=[*map(x.place, chosen)]), chosen)


@operator("Unsqueeze", Takes.TENSORS, moves=True)
def _unsqueeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Expression:
    typed, result = _either(given, axes), x.plain
    rank = x.rank + len(entries("axes", typed))
    if not _is_known(typed):
        sizes = ops.gather_v2(vector([1, *x.dims]), _ordinals_of_others(typed, rank), 0)
        return ops.reshape(result, sizes)
    for axis in sorted(distinct_axes(typed, rank)):
        result = ops.expand_dims(result, axis)
    return result


@operator("Concat", Takes.TENSORS, moves=True)
def _concat(*parts: Tensor, axis: int) -> Any:
    lead = next((x for x in parts if not x.is_plain), parts[0])
    ranks, place = [x.rank for x in parts], lead.place(axis)
    require(set(ranks) == {lead.rank}, "the ranks of the inputs", ranks, "one rank")
    joined = ops.concat_v2([x.arranged(lead.order) for x in parts], place)
    if is_short_vector(joined):
        return vector([entry for x in parts for entry in entries("an input", x.plain)])
    return lead.like(joined)


@operator("Gather", Takes.TENSORS, moves=True)
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0, use: Use) -> Any:
    length, ids = x.dims[require_axis("axis", axis, x.rank)], indices.plain
    known = rule_kit.known(ids) if ids.dtype.kind == "i" else None
    if known and indices.rank <= 1 and is_short_vector(x.stored):
        within = all(-length <= n < length for n in known)
        require(within, "indices", list(known), f"each in [{-length}, {length})")
        chosen = [entries("data", x.plain)[n] for n in known]
        return vector(chosen) if indices.rank else scalar(chosen[0])
    if known is None or min(known, default=0) < 0:
        ids = counted_from_start(ids, length)
    rows = ops.gather_v2(x.plain, ids, axis)
    if use.padding_index is None:
        return rows
    is_padding = ops.expand_dims(ops.equal(ids, use.padding_index), -1)
    return ops.select_v2(is_padding, ops.stop_gradient(rows), rows)


def sliced(x: Tensor, spans: Mapping[int, slice]) -> Tensor:
    return x.like(x.stored[tuple([spans.get(axis, slice(None)) for axis in x.order])])


@operator("Slice", Takes.TENSORS, moves=True)
def _slice(
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    along: Tensor | None = None,
    by: Tensor | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] | None = None,
) -> Any:
    begins, stops = entries("starts", _either(first, starts)), entries("ends", _either(last, ends))
    count = len(begins)
    typed = _either(along, range(count) if axes is None else axes)
    steps = entries("steps", _either(by, [1] * count))
    lengths = [len(column) for column in (begins, stops, entries("axes", typed), steps)]
    require(set(lengths) == {count}, "the lengths of starts, ends, axes and steps", lengths, "one")
    if not _is_known(typed):
        columns = (begins, 0), (stops, _PAST_ANY_END), (steps, 1)
        begins, stops, steps = (entries("axes", _by_axis(typed, x.rank, *pair)) for pair in columns)
        typed = range(x.rank)
    chosen, spans = distinct_axes(typed, x.rank), {}
    for axis, begin, stop, step in zip(chosen, begins, stops, steps, strict=True):
        # Going backward from before the start, ONNX takes the first element, and NumPy nothing.
        is_forward = is_number(step) and step > 0
        spans[axis] = slice(begin if is_forward else larger(begin, -x.dims[axis]), stop, step)
    result = sliced(x, spans)
    if spans and is_short_vector(x.stored) and all(map(is_number, [*begins, *stops, *steps])):
        return vector(entries("data", x.plain)[spans[0]])
    return result


@operator("Split", Takes.TENSORS, moves=True)
def _split(
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
    use: Use,
) -> list[Tensor]:
    axis, count = require_axis("axis", axis, x.rank), use.outputs
    require(num_outputs in (None, count), "num_outputs", num_outputs, f"the node's {count}")
    sizes = entries("split", _either(given, split))
    if not sizes:
        each = quotient(x.dims[axis] + (count - 1 if num_outputs else 0), count)
        sizes = [each] * (count - 1) + [x.dims[axis] - each * (count - 1) if num_outputs else each]
    is_valid = len(sizes) == count and all(n >= 0 for n in filter(is_number, sizes))
    require(is_valid, "split", sizes, f"{count} sizes, none negative")
    bounds = list(itertools.accumulate(sizes, initial=0))
    whole = with_length(x, axis, bounds[-1], "the input of Split")
    return [sliced(whole, {axis: slice(*pair)}) for pair in itertools.pairwise(bounds)]


def with_length(x: Tensor, axis: int, length: Any, label: str) -> Tensor:
    if is_number(length) and x.shape[axis] is not None:
        require(x.shape[axis] == length, f"axis {axis} of {label}", x.shape[axis], str(length))
        return x
    wanted = vector([length if own == axis else -1 for own in x.order])
    return x.like(
        ops.require_shape(x.stored, wanted, label=label + " (transposed)" * (not x.is_plain))
    )


def with_shape(x: Tensor, dims: Sequence[Any], label: str) -> Expression:
    return ops.require_shape(x.plain, vector(dims), label=label)


@operator("Pad", Takes.TENSORS, moves=True)
def _pad(
    x: Tensor,
    given: Tensor | None = None,
    filler: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    typed = _either(axes, range(x.rank))
    amounts, count = entries("pads", _either(given, pads)), len(entries("axes", typed))
    require(len(amounts) == 2 * count, "the length of pads", len(amounts), str(2 * count))
    sides = [amounts[:count], amounts[count:]]
    if not _is_known(typed):
        sides = [entries("pads", _by_axis(typed, x.rank, side, 0)) for side in sides]
        typed = range(x.rank)
    pairs = dict(zip(distinct_axes(typed, x.rank), zip(*sides, strict=True), strict=True))
    added = {axis: (larger(before, 0), larger(after, 0)) for axis, (before, after) in pairs.items()}
    if mode == "constant":
        fill = x.dtype.type(value) if filler is None else ops.reshape(filler.stored, [])
        return cropped(padded(x, added, fill), pairs)
    x = cropped(x, pairs)
    for axis, (before, after) in added.items():
        if not is_nothing(before, after):
            places = ops.range(scalar(-before), scalar(x.dims[axis] + after), 1)
            x = x.like(ops.gather_v2(x.stored, _within(places, x.dims[axis], mode), x.place(axis)))
    return x


def cropped(x: Tensor, pairs: Mapping[int, tuple[Any, Any]]) -> Tensor:
    """By the pads that are negative."""
    crops = {
        axis: slice(larger(-before, 0), larger(x.dims[axis] - larger(-after, 0), 0))
        for axis, (before, after) in pairs.items()
        if not (is_number(before) and is_number(after) and min(before, after) >= 0)
    }
    return sliced(x, crops) if crops else x


def is_nothing(*amounts: Any) -> bool:
    return all(is_number(n) and n == 0 for n in amounts)


def padded(x: Tensor, pairs: Mapping[int, tuple[Any, Any]], fill: Any) -> Tensor:
    amounts = [n for axis in x.order for n in pairs.get(axis, (0, 0))]
    if is_nothing(*amounts):
        return x
    return x.like(ops.pad_v2(x.stored, ops.reshape(vector(amounts), [-1, 2]), fill))


def _within(places: Expression, length: Any, mode: str) -> Expression:
    if mode == "edge":
        return clipped(places, 0, length - 1)
    if mode == "wrap":
        return ops.floor_mod(places, length)
    period = 2 * (length - 1)
    phase = ops.floor_mod(places, larger(period, 1))
    return ops.minimum(phase, period - phase)
