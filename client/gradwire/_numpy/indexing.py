"""`x[index]`, and the functions that pick elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Constant, Expression
from gradwire._graph.operands import cast, holds_expressions, to_indices
from gradwire._graph.rule_kit import dims, rank
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    flat,
    greater,
    length,
    lesser,
    lying_along,
    merged,
    permuted,
    positions,
    require_rank,
    with_axis,
    with_lengths,
)
from gradwire._numpy.shapes import with_rank
from gradwire._numpy.table import UnsupportedError, implements, require_choice
from gradwire._shared.declarations.slicing import MASKS
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BOOL, FLOAT64, INT64, INTEGERS

_BY_VALUES = "Values decide the result's length, so `vmap` refuses it."
_WHOLE = slice(None)


def indexed(x: Expression, index: Any) -> Expression:
    parts = [_part(part) for part in (index if isinstance(index, tuple) else (index,))]
    require(sum(part is ... for part in parts) < 2, "the index", index, "at most one ...")
    return _gathered(x, parts) if any(map(_is_array, parts)) else _sliced(x, parts)


def _part(part: Any) -> Any:
    """None, ..., a slice, an integer, or an expression of integers or bools."""
    if part is None or part is ... or type(part) in (int, slice):
        return part
    if isinstance(part, (np.integer, np.ndarray)) and part.dtype.kind in "iu" and not part.ndim:
        return int(part)
    expected = "an integer, a slice, None, ... or an array of integers or bools"
    is_tensor = isinstance(part, (list, tuple, range)) or hasattr(part, "__array__")
    require(is_tensor, "an index", part, expected)
    array = dtypes.tensor(part) if holds_expressions(part) else to_indices("an index", part)
    if isinstance(part, np.ndarray) and part.dtype == BOOL:
        # It is read now, so that the result has a known shape.
        array = Constant(np.array(part), BOOL, is_fixed=True)
    if array.dtype not in INTEGERS and array.dtype != BOOL:
        raise InvalidArgumentError(
            f"an index is {array.dtype.name}{list(partial_shape(array))}, expected {expected}"
        )
    return part if isinstance(part, Expression) and not rank(array) else array


def _is_array(part: Any) -> bool:
    return isinstance(part, Expression) and (part.dtype == BOOL or rank(part) > 0)


def _sliced(x: Expression, parts: Sequence[Any]) -> Expression:
    entries, masks = [], dict.fromkeys(MASKS, 0)
    for position, part in enumerate(parts):
        if isinstance(part, slice):
            flags = {"begin_mask": part.start is None, "end_mask": part.stop is None}
            bounds = zip((part.start, part.stop, part.step), (0, 0, 1), strict=True)
            entries.append([usual if n is None else _bound(n) for n, usual in bounds])
        elif part is None or part is Ellipsis:
            flags = {"new_axis_mask" if part is None else "ellipsis_mask": True}
            entries.append([0, 0, 1])
        else:
            flags = {"shrink_axis_mask": True}
            entries.append([part, 0, 1])
        for name, is_set in flags.items():
            masks[name] |= is_set << position
    begin, end, strides = ([entry[column] for entry in entries] for column in range(3))
    return ops.strided_slice(x, begin, end, strides, **masks)


def _bound(value: Any) -> Any:
    if isinstance(value, Expression) and value.dtype in INTEGERS and not rank(value):
        return value
    return length("an index", value)


def _axes_taken(part: Any) -> int:
    if _is_array(part) and part.dtype == BOOL:
        return rank(part)
    return int(part is not None and part is not ...)


def _gathered(x: Expression, parts: list[Any]) -> Expression:
    """Slices first, with each array's axis whole, and then takes one gather for all arrays."""
    x = dtypes.tensor(x)
    unnamed = rank(x) - sum(map(_axes_taken, parts))
    if unnamed < 0:
        raise InvalidArgumentError(
            f"the index takes {rank(x) - unnamed} axes, expected at most the {rank(x)} of shape "
            f"{list(partial_shape(x))}"
        )
    basic: list[Any] = []
    arrays: dict[int, Expression] = {}
    masked: dict[int, Any] = {}
    axis = 0
    for part in parts:
        if not _is_array(part):
            basic.append(part)
            axis += unnamed if part is ... else part is None or isinstance(part, slice)
            continue
        is_mask = part.dtype == BOOL
        masked.update(enumerate(dims(part) if is_mask else (), axis))
        # A single bool masks a new axis.
        for array in nonzero(with_rank(part, 1)) if is_mask else [part]:
            basic.append(_WHOLE if rank(part) else None)
            arrays[axis] = array
            axis += 1
    if not all(part is ... or (type(part) is slice and _is_whole(part)) for part in basic):
        x = _sliced(x, basic)
    x = with_lengths("a tensor under a boolean mask", x, masked)
    # In NumPy, arrays and integers that do not stand together put their axes first.
    picks = [i for i, part in enumerate(parts) if isinstance(part, (int, Expression))]
    first = min(arrays)
    if picks[-1] - picks[0] >= len(picks):
        x, first = permuted(x, [*arrays, *(i for i in range(rank(x)) if i not in arrays)]), 0
    return _taken(x, list(arrays.values()), first)


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and part.step is None


def _taken(x: Expression, arrays: list[Expression], first: int) -> Expression:
    """The arrays index the axes from `first` on."""
    counts = dims(x)[first : first + len(arrays)]
    each = [_from_the_front(array, n) for array, n in zip(arrays, counts, strict=True)]
    if len(arrays) == 1:
        return ops.gather_v2(x, each[0], first)
    # Each is checked on its own axis, since one that is too large would reach into the next row.
    places, *rest = (ops.gather_v2(positions(n), i, 0) for i, n in zip(each, counts, strict=True))
    for own, count in zip(rest, counts[1:], strict=True):
        places = places * count + own
    return ops.gather_v2(merged(x, first, first + len(arrays)), places, first)


def _from_the_front(indices: Expression, count: Any) -> Expression:
    """One that is out of range stays as it is, for the error to show."""
    if isinstance(indices, Constant) and indices.is_fixed and (indices.array >= 0).all():
        return indices
    wide = cast(indices, INT64)
    return ops.select_v2((wide < 0) & (wide >= -count), wide + count, wide)


def _integers(name: str, value: Any) -> Expression:
    found = dtypes.tensor(value) if holds_expressions(value) else to_indices(name, value)
    if found.dtype not in INTEGERS:
        raise InvalidArgumentError(f"{name} is {found.dtype.name}, expected integers")
    return found


@implements("take")
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Expression:
    require_choice("mode", mode, ("raise", "wrap", "clip"))
    (x, axis), places = with_axis(dtypes.tensor(a), axis), _integers("indices", indices)
    count = dims(x)[axis]
    if mode != "raise":
        wide = cast(places, INT64)
        places = wide % greater(count, 1) if mode == "wrap" else lesser(greater(wide, 0), count - 1)
    return _taken(x, [places], axis)


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Expression:
    (x, axis), places = with_axis(dtypes.tensor(arr), axis), _integers("indices", indices)
    require_rank("indices", places, rank(x), rank(x))
    grid = [lying_along(positions(n), i, rank(x)) for i, n in enumerate(dims(x))]
    return _taken(x, [*grid[:axis], places, *grid[axis + 1 :]], 0)


@implements("where", "With a condition alone it is `nonzero`.")
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise UnsupportedError("it has one of x and y, expected both or neither")
    return ops.select_v2(dtypes.truth(condition), *dtypes.promoted([x, y]))


@implements("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Expression:
    conditions, (found, *choices) = list(condlist), dtypes.promoted([default, *choicelist])
    fits = conditions and len(conditions) == len(choices)
    require(fits, "the length of condlist", len(conditions), "1 or more, like that of choicelist")
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        found = ops.select_v2(condition, choice, found)
    return found


@implements("argwhere", _BY_VALUES)
def _argwhere(a: Any) -> Expression:
    return ops.where(dtypes.tensor(a))


@implements("nonzero", _BY_VALUES)
def nonzero(a: Any) -> tuple[Expression, ...]:
    x = dtypes.tensor(a)
    require_rank("a", x, 1)
    if isinstance(x, Constant) and x.is_fixed:
        return tuple([Constant(i.astype(INT64), INT64, is_fixed=True) for i in x.array.nonzero()])
    places = ops.where(x)
    return tuple([places[:, axis] for axis in range(rank(x))])


@implements("flatnonzero", _BY_VALUES)
def _flatnonzero(a: Any) -> Expression:
    return nonzero(flat(dtypes.tensor(a)))[0]


@implements("bincount", "Values decide the result's length.")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Expression:
    ids = cast(_integers("x", dtypes.countable(dtypes.tensor(x))), INT64)
    require_rank("x", ids, 1, 1)
    count = greater(greater(ops.max(ids, 0), -1) + 1, length("minlength", minlength))
    # The gather refuses a negative one, which the sum would drop.
    ids = ops.gather_v2(positions(count), ids, 0)
    if weights is None:
        return ops.unsorted_segment_sum(ops.fill(dims(ids), np.int64(1)), ids, count)
    terms = dtypes.converted(weights, FLOAT64)
    require_rank("weights", terms, 1, 1)
    return ops.unsorted_segment_sum(terms, ids, count)
