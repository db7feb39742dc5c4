"""Differences, integrals, interpolation and filters of sampled values."""

from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast
from gradwire._graph.rule_kit import dims, rank, shape_of
from gradwire._numpy import dtypes
from gradwire._numpy.axes import (
    along,
    greater,
    integer,
    lesser,
    lying_along,
    one_axis,
    require_rank,
    some_axes,
    with_at_least,
    with_lengths,
)
from gradwire._numpy.elementwise import isnan
from gradwire._numpy.shapes import with_rank
from gradwire._numpy.sorting import searchsorted
from gradwire._numpy.table import implements, require_choice
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import BOOL, FLOAT64


def _differences(x: Expression, axis: int) -> Expression:
    after, before = along(x, axis, 1, None), along(x, axis, None, -1)
    return after ^ before if x.dtype == BOOL else after - before


@implements("diff")
def _diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Expression:
    require(integer("n", n) >= 0, "n", n, "0 or more")
    if not n:
        return dtypes.tensor(a)
    parts = dtypes.promoted([x for x in (prepend, a, append) if x is not None])
    x = parts[prepend is not None]
    axis = one_axis(axis, rank(x))
    if len(parts) > 1:
        edge = [1 if i == axis else size for i, size in enumerate(dims(x))]
        x = ops.concat_v2([y if rank(y) else ops.fill(edge, y) for y in parts], axis)
    for _ in range(n):
        x = _differences(x, axis)
    return x


def _slopes(y: Expression, spacing: Any, axis: int) -> Expression:
    y = with_at_least("f", y, 2, [axis])
    step, rises = dtypes.converted(spacing, y.dtype), _differences(y, axis)
    require_rank("a spacing", step, 0, 1)
    if rank(step):
        places = with_lengths("a spacing", dtypes.floating(spacing), {0: dims(y)[axis]})
        step = lying_along(cast(_differences(places, 0), y.dtype), axis, rank(y))
    slopes = rises / step
    left, right = along(slopes, axis, None, -1), along(slopes, axis, 1, None)
    if rank(step):
        # The nearer neighbour counts for more.
        inside = (left * step[1:] + right * step[:-1]) / (step[:-1] + step[1:])
    else:
        inside = (along(y, axis, 2, None) - along(y, axis, None, -2)) / (2 * step)
    return ops.concat_v2(
        [along(slopes, axis, None, 1), inside, along(slopes, axis, -1, None)], axis
    )


@implements("gradient", "Finite differences, with an `edge_order` of 1.")
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    require_choice("edge_order", edge_order, (1,))
    y = dtypes.floating(f)
    axes = some_axes(axis, rank(y))
    spacings = list(varargs) or [1.0]
    if len(spacings) == 1 and not rank(dtypes.tensor(spacings[0])):
        spacings *= len(axes)
    fits = len(spacings) == len(axes)
    require(fits, "the count of spacings", len(varargs), f"one for each of {len(axes)} axes")
    pairs = zip(spacings, axes, strict=True)
    found = [cast(_slopes(dtypes.widened(y), *pair), y.dtype) for pair in pairs]
    return found[0] if len(found) == 1 else tuple(found)


@implements("trapezoid trapz")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Expression:
    operands = dtypes.promoted([y, dx if x is None else x], FLOAT64)
    heights, widths = map(dtypes.widened, operands)
    own = one_axis(axis, rank(heights))
    if x is not None and rank(widths) == 1:
        widths = lying_along(_differences(widths, 0), own, rank(heights))
    elif x is not None:
        widths = _differences(widths, one_axis(axis, rank(widths)))
    areas = widths * (along(heights, own, 1, None) + along(heights, own, None, -1)) / 2
    return cast(ops.sum(areas, one_axis(axis, rank(areas))), operands[0].dtype)


@implements("interp", "As in NumPy, the result is float64, and `xp` must rise.")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Expression:
    points, knots, values = (dtypes.converted(given, FLOAT64) for given in (x, xp, fp))
    require_rank("xp", knots, 1, 1)
    require_rank("fp", values, 1, 1)
    (count,) = dims(knots)
    knots, values = with_at_least("xp", knots, 1, [0]), with_lengths("fp", values, {0: count})
    after = lesser(greater(searchsorted(knots, points, "right"), 1), count - 1)
    before = greater(after - 1, 0)
    x0, x1, y0, y1 = (ops.gather_v2(y, i, 0) for y in (knots, values) for i in (before, after))
    is_flat = x0 == x1
    line = y0 + (y1 - y0) / ops.select_v2(is_flat, 1, x1 - x0) * (points - x0)
    # Beside an infinite value the line is NaN, even at a knot.
    level = ops.select_v2(points == x1, y1, ops.select_v2((points == x0) | (y0 == y1), y0, y0 + y1))
    found = ops.select_v2(is_flat, y1, ops.select_v2(isnan(line) & ~isnan(points), level, line))
    for is_outside, given, end in (points < knots[0], left, 0), (points > knots[-1], right, -1):
        value = values[end] if given is None else dtypes.converted(given, FLOAT64)
        require_rank("right" if end else "left", value, 0, 0)
        found = ops.select_v2(is_outside, value, found)
    return ops.select_v2(isnan(points) & (count > 1), points, found)


@implements("polyval", "The count of coefficients must be known before the run.")
def _polyval(p: Any, x: Any) -> Expression:
    coefficients, points = dtypes.promoted([p, x])
    require_rank("p", coefficients, 1)
    wide = dtypes.widened(points)
    found = ops.fill(shape_of(wide), wide.dtype.type(0))
    for coefficient in dtypes.widened(coefficients):
        found = found * wide + coefficient
    return cast(found, points.dtype)


def _correlated(a: Any, v: Any, mode: str, *, flips: bool) -> Expression:
    require_choice("mode", mode, ("full", "same", "valid"))
    operands = [with_rank(x, 1) for x in dtypes.promoted([a, v])]
    for name, x in zip("av", operands, strict=True):
        require_rank(name, x, 1, 1)
    x, y = (with_at_least("an operand", dtypes.countable(x), 1, [0]) for x in operands)
    (n,), (m,) = dims(x), dims(y)
    # The shorter one slides along the longer, and only the run may know which is which.
    both, is_swapped = ops.concat_v2([x, y if flips else y[::-1]], 0), lesser(greater(m - n, 0), 1)
    signal = both[is_swapped * n :][: greater(n, m)]
    taps = both[(1 - is_swapped) * n :][: lesser(n, m)][::-1]
    spare = lesser(n, m) - 1
    before = after = spare if mode == "full" else 0
    if mode == "same":
        after = (spare + (0 if flips else is_swapped)) // 2
        before = spare - after
    padded = ops.pad_v2(signal, [[before, after]], 0)
    found = ops.conv2d(
        padded[None, None, :, None], taps[None, :, None, None], strides=[1] * 4, padding="VALID"
    )
    return cast(found[0, 0, :, 0], operands[0].dtype)


@implements("convolve", "A NaN or an infinity in the shorter operand makes the ends NaN.")
def _convolve(a: Any, v: Any, mode: str = "full") -> Expression:
    return _correlated(a, v, mode, flips=True)


@implements("correlate", "As `convolve`.")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Expression:
    return _correlated(a, v, mode, flips=False)
