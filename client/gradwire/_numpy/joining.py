"""Functions that join, split and pad."""

import itertools
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import dims, rank
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    along,
    flat,
    greater,
    integer,
    is_several,
    length,
    lengths,
    lesser,
    listed,
    one_axis,
    positions,
    with_at_least,
    with_lengths,
)
from gradwire._numpy.shapes import moveaxis, with_rank
from gradwire._numpy.table import UnsupportedError, implements, require_choice
from gradwire._shared.declarations.spec import require


def _parts(arrays: Any, dtype: Any = None) -> list[Expression]:
    parts = list(arrays)
    require(parts, "arrays", parts, "1 or more")
    return dtypes.promoted(parts) if dtype is None else [dtypes.converted(x, dtype) for x in parts]


@implements("concatenate concat")
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Expression:
    parts = _parts(arrays, dtype)
    if axis is None:
        return ops.concat_v2([flat(x) for x in parts], 0)
    return ops.concat_v2(parts, one_axis(axis, rank(parts[0])))


@implements("stack")
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Expression:
    parts = _parts(arrays, dtype)
    return ops.pack(parts, axis=one_axis(axis, rank(parts[0]) + 1))


@implements("append")
def _append(arr: Any, values: Any, axis: Any = None) -> Expression:
    return concatenate([arr, values], axis)


@implements("hstack")
def _hstack(tup: Any, *, dtype: Any = None) -> Expression:
    parts = [with_rank(x, 1) for x in _parts(tup, dtype)]
    return ops.concat_v2(parts, min(1, rank(parts[0]) - 1))


@implements("vstack")
def _vstack(tup: Any, *, dtype: Any = None) -> Expression:
    return ops.concat_v2([with_rank(x, 2) for x in _parts(tup, dtype)], 0)


@implements("dstack")
def _dstack(tup: Any) -> Expression:
    return ops.concat_v2([x if rank(x) > 2 else with_rank(x, 2)[..., None] for x in _parts(tup)], 2)


@implements("column_stack")
def _column_stack(tup: Any) -> Expression:
    return ops.concat_v2([x if rank(x) > 1 else with_rank(x, 1)[:, None] for x in _parts(tup)], 1)


@implements("unstack")
def _unstack(x: Any, /, *, axis: int = 0) -> tuple[Expression, ...]:
    return tuple(moveaxis(x, axis, 0))


def _sections(value: Any) -> int:
    count = integer("indices_or_sections", value)
    require(count > 0, "indices_or_sections", count, "1 or more")
    return count


@implements("array_split")
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Expression]:
    x = dtypes.tensor(ary)
    axis = one_axis(axis, rank(x))
    if is_several(indices_or_sections):
        cuts = lengths("indices_or_sections", indices_or_sections)
    else:
        count = _sections(indices_or_sections)
        each, longer = divmod(dims(x)[axis], count)
        cuts = [i * each + lesser(i, longer) for i in range(1, count)]
    return [along(x, axis, *bounds) for bounds in itertools.pairwise([None, *cuts, None])]


@implements("split")
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Expression]:
    x = dtypes.tensor(ary)
    axis = one_axis(axis, rank(x))
    if not is_several(indices_or_sections):
        count = _sections(indices_or_sections)
        label = f"ary, to split into {count} equal parts,"
        x = with_lengths(label, x, {axis: dims(x)[axis] // count * count})
    return _array_split(x, indices_or_sections, axis)


def _widths(pad_width: Any, count: int) -> list[list[Any]]:
    """Before and after, for each of `count` axes."""
    rows = listed(pad_width)
    rows = [listed(row) for row in rows] if any(map(is_several, rows)) else [rows]
    fits = len(rows) in (1, count) and all(len(row) in (1, 2) for row in rows)
    require(fits, "pad_width", pad_width, f"a width, a pair, or a pair for each of {count} axes")
    pairs = [[length("pad_width", n) for n in (row[0], row[-1])] for row in rows]
    is_valid = all(type(n) is not int or n >= 0 for pair in pairs for n in pair)
    require(is_valid, "pad_width", pad_width, "nothing negative")
    return pairs * count if len(pairs) == 1 else pairs


def _source_places(mode: str, places: Expression, count: Any) -> Any:
    if mode == "edge":
        return lesser(greater(places, 0), count - 1)
    if mode == "wrap":
        return places % count
    period = 2 * count if mode == "symmetric" else greater(2 * count - 2, 1)
    turned = places % period
    return lesser(turned, period - turned - (mode == "symmetric"))


@implements("pad", "The modes are constant, with one value, edge, wrap, reflect and symmetric.")
def _pad(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> Expression:
    require_choice("mode", mode, ("constant", "edge", "wrap", "reflect", "symmetric"))
    x = dtypes.tensor(array)
    widths = _widths(pad_width, rank(x))
    if mode == "constant":
        value = dtypes.converted(0 if constant_values is None else constant_values, x.dtype)
        if rank(value):
            raise UnsupportedError("constant_values has several values, expected one")
        return ops.pad_v2(x, widths, value) if widths else x
    require(constant_values is None, "constant_values", constant_values, f"none for {mode!r}")
    for axis, (before, after) in enumerate(widths):
        if isinstance(before + after, Expression) or before + after:
            x = with_at_least("array", x, 1, [axis])
            count = dims(x)[axis]
            places = positions(before + count + after) - before
            x = ops.gather_v2(x, _source_places(mode, places, count), axis)
    return x
