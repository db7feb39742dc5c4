"""Functions that measure one tensor or rearrange its elements."""

from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Dimension, Expression
from gradwire._graph.rule_kit import dims, rank, shape_of
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    along,
    flat,
    greater,
    integer,
    length,
    lengths,
    lesser,
    listed,
    merged,
    moved_last,
    one_axis,
    permuted,
    positions,
    require_rank,
    some_axes,
    with_axis,
    with_lengths,
)
from gradwire._numpy.dtypes import tensor
from gradwire._numpy.table import implements
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import BOOL, INT64, DType

_UNKNOWN = "What only the run decides is an expression."


def inferred_shape(x: Expression) -> tuple[Any, ...]:
    shape = partial_shape(x)
    if None not in shape:
        return shape
    sizes = ops.shape(x, out_type=INT64)
    return tuple([Dimension(sizes[axis]) if n is None else n for axis, n in enumerate(shape)])


@implements("shape", _UNKNOWN)
def _shape(a: Expression) -> tuple[Any, ...]:
    return a.shape


@implements("ndim")
def _ndim(a: Expression) -> int:
    return rank(a)


@implements("size", _UNKNOWN)
def _size(a: Expression, axis: Any = None) -> Any:
    sizes = dims(a)
    count = rule_kit.product([sizes[i] for i in some_axes(axis, len(sizes))])
    return Dimension(count) if isinstance(count, Expression) else count


@implements("result_type")
def _result_type(*arrays_and_dtypes: Any) -> DType:
    values = [
        np.empty(0, x) if isinstance(x, (np.dtype, type, str)) else x for x in arrays_and_dtypes
    ]
    return dtypes.common_dtype(values)


@implements("astype", "A float outside an integer dtype gives its nearest value, and a NaN 0.")
def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Expression:
    # An expression never changes, so nothing tells it from a copy.
    return dtypes.converted(x, dtype)


@implements("copy")
def _copy(a: Any) -> Expression:
    return tensor(a)


@implements("reshape")
def _reshape(a: Any, /, shape: Any) -> Expression:
    return ops.reshape(tensor(a), lengths("shape", shape))


@implements("ravel")
def _ravel(a: Any) -> Expression:
    return flat(tensor(a))


@implements("transpose permute_dims")
def _transpose(a: Any, axes: Any = None) -> Expression:
    x = tensor(a)
    order = some_axes(axes, rank(x), "axes")
    require(len(order) == rank(x), "axes", axes, f"each of the {rank(x)} axes once")
    return permuted(x, order[::-1] if axes is None else order)


@implements("swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Expression:
    x = tensor(a)
    i, j = one_axis(axis1, rank(x), "axis1"), one_axis(axis2, rank(x), "axis2")
    return permuted(x, [{i: j, j: i}.get(axis, axis) for axis in range(rank(x))])


@implements("matrix_transpose linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Expression:
    require_rank("x", tensor(x), 2)
    return swapaxes(x, -1, -2)


@implements("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Expression:
    x = tensor(a)
    sources = some_axes(listed(source), rank(x), "source")
    places = some_axes(listed(destination), rank(x), "destination")
    require(len(places) == len(sources), "destination", destination, "as many axes as source")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(rank(x)) if axis not in sources)
    return permuted(x, [moved[i] if i in moved else next(others) for i in range(rank(x))])


@implements("expand_dims")
def _expand_dims(a: Any, axis: Any) -> Expression:
    x = tensor(a)
    for place in sorted(some_axes(listed(axis), rank(x) + len(listed(axis)))):
        x = ops.expand_dims(x, place)
    return x


@implements("squeeze", "It needs `axis` if only the run decides a dimension.")
def _squeeze(a: Any, axis: Any = None) -> Expression:
    x = tensor(a)
    shape = partial_shape(x)
    is_clear = axis is not None or None not in shape
    require(is_clear, "axis", axis, f"the axes to remove, since a has shape {list(shape)}")
    ones = [i for i, n in enumerate(shape) if n == 1]
    axes = ones if axis is None else some_axes(axis, len(shape))
    return ops.squeeze(x, axis=axes) if axes else x


def with_rank(x: Expression, least: int) -> Expression:
    """With leading axes of length 1."""
    return x[(None,) * (least - rank(x))] if rank(x) < least else x


def _one_or_all(tensors: list[Expression]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


@implements("atleast_1d")
def _atleast_1d(*arys: Any) -> Any:
    return _one_or_all([with_rank(tensor(x), 1) for x in arys])


@implements("atleast_2d")
def _atleast_2d(*arys: Any) -> Any:
    return _one_or_all([with_rank(tensor(x), 2) for x in arys])


@implements("broadcast_to")
def _broadcast_to(array: Any, shape: Any) -> Expression:
    return ops.broadcast_to(tensor(array), lengths("shape", shape))


def common_shape(shapes: list[list[Any]]) -> list[Any]:
    """What they broadcast to, if they do. Whatever is then broadcast to it checks that."""
    count = max(map(len, shapes))
    found: list[Any] = [1] * count
    for shape in shapes:
        for axis, n in enumerate(shape, count - len(shape)):
            if type(found[axis]) is int and found[axis] == 1:
                found[axis] = n
            elif type(n) is int:
                found[axis] = found[axis] if n == 1 else n
            elif type(found[axis]) is not int:
                found[axis] = ops.select_v2(n == 1, found[axis], n)
    return found


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any) -> tuple[Expression, ...]:
    tensors = [tensor(x) for x in args]
    shape = common_shape([dims(x) for x in tensors])
    return tuple([ops.broadcast_to(x, shape) for x in tensors])


@implements("flip")
def _flip(m: Any, axis: Any = None) -> Expression:
    x = tensor(m)
    axes = some_axes(axis, rank(x))
    return x[tuple([slice(None, None, -1 if i in axes else 1) for i in range(rank(x))])]


@implements("flipud")
def _flipud(m: Any) -> Expression:
    return _flip(m, 0)


@implements("fliplr")
def _fliplr(m: Any) -> Expression:
    return _flip(m, 1)


@implements("roll")
def _roll(a: Any, shift: Any, axis: Any = None) -> Expression:
    x = tensor(a)
    if axis is None:
        return ops.reshape(_roll(flat(x), shift, 0), shape_of(x))
    shifts, axes = lengths("shift", shift), [one_axis(i, rank(x)) for i in listed(axis)]
    fits = 1 in (len(shifts), len(axes)) or len(shifts) == len(axes)
    require(fits, "shift", shift, "one number, or one for each axis")
    for turn in range(len(shifts) if len(axes) == 1 else len(axes)):
        by, i = shifts[turn % len(shifts)], axes[turn % len(axes)]
        count = dims(x)[i]
        if type(by) is type(count) is int:
            cut = -by % max(count, 1)
            x = ops.concat_v2([along(x, i, cut, None), along(x, i, None, cut)], i)
        else:
            x = ops.gather_v2(x, (positions(count) - by) % greater(count, 1), i)
    return x


def _repeated(x: Expression, axis: int, count: Any, *, each: bool) -> Expression:
    """Each element along the axis, or else the whole axis."""
    if type(count) is int and count == 1:
        return x
    sizes, place = dims(x), axis + each
    copies = ops.broadcast_to(ops.expand_dims(x, place), [*sizes[:place], count, *sizes[place:]])
    return merged(copies, axis, axis + 2)


@implements("tile")
def _tile(A: Any, reps: Any) -> Expression:
    counts = lengths("reps", reps)
    x = with_rank(tensor(A), len(counts))
    for axis, count in enumerate(counts, rank(x) - len(counts)):
        x = _repeated(x, axis, count, each=False)
    return x


@implements("repeat", "Several counts must be a list or an array, not an expression.")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Expression:
    x, i = with_axis(tensor(a), axis)
    counts = listed(repeats)
    if len(counts) == 1:
        return _repeated(x, i, length("repeats", counts[0]), each=True)
    counts = [integer("an entry of repeats", count) for count in counts]
    require(min(counts, default=0) >= 0, "repeats", repeats, "nothing negative")
    taken = np.repeat(np.arange(len(counts)), np.array(counts, INT64))
    return ops.gather_v2(with_lengths("a", x, {i: len(counts)}), taken, i)


@implements("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Expression:
    x, k = tensor(a), integer("offset", offset)
    require_rank("a", x, 2)
    x = moved_last(x, some_axes([axis1, axis2], rank(x), "axis1 and axis2"))
    rows, columns = dims(x)[-2:]
    down, right = max(-k, 0), max(k, 0)
    count = greater(lesser(rows - down, columns - right), 0)
    places = positions(count) * (columns + 1) + (down * columns + right)
    return ops.gather_v2(merged(x, rank(x) - 2, rank(x)), places, rank(x) - 2)


def diagonal_numbers(rows: Any, columns: Any) -> Expression:
    """For each place of a matrix, how far above the main diagonal it is."""
    return positions(columns) - positions(rows)[:, None]


def _kept_where(mask: Expression, x: Expression) -> Expression:
    return ops.logical_and(mask, x) if x.dtype == BOOL else ops.select_v2(mask, x, 0)


@implements("diag")
def _diag(v: Any, k: int = 0) -> Expression:
    x, k = tensor(v), integer("k", k)
    require_rank("v", x, 1, 2)
    if rank(x) == 2:
        return diagonal(x, k)
    row = ops.pad_v2(x, [[max(k, 0), max(-k, 0)]], x.dtype.type(0))
    (side,) = dims(row)
    return _kept_where(diagonal_numbers(side, side) == k, row)


def _diagonals_of(m: Any) -> tuple[Expression, Expression]:
    x = tensor(m)
    require_rank("m", x, 1)
    sizes = dims(x)[-2:]
    return x, diagonal_numbers(sizes[0], sizes[-1])


@implements("tril")
def _tril(m: Any, k: int = 0) -> Expression:
    x, numbers = _diagonals_of(m)
    return _kept_where(numbers <= length("k", k), x)


@implements("triu")
def _triu(m: Any, k: int = 0) -> Expression:
    x, numbers = _diagonals_of(m)
    return _kept_where(numbers >= length("k", k), x)
