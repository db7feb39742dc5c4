"""Reductions over axes."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Ops, Output, Use, sizes
from gradwire._shared.declarations.spec import (
    PartialShape,
    axis_in,
    broadcast,
    require,
    require_axis,
    require_dims,
    unknown,
    wrong_shape,
)
from gradwire._shared.tensors import INT64, INTEGERS, NUMBERS, Array, compute_dtype


def _reduced_shape(u: Use) -> PartialShape:
    rank, given = u.input.rank, u.axis.elements
    if u.axis.rank > 1:
        raise wrong_shape("axis", u.axis, "a scalar or a vector")
    axes = [require_axis("axis", axis, rank) for axis in given if axis is not None]
    distinct = len(set(axes)) == len(axes) and len(given) <= rank
    require(distinct, "axis", list(given), f"each of the {rank} axes of input at most once")
    if None in given:
        return unknown(rank if u.keep_dims else rank - len(given))
    dims = enumerate(u.input.shape)
    return tuple([1 if i in axes else n for i, n in dims if u.keep_dims or i not in axes])


def _with_axes_back(ops: Ops, u: Use, reduced: Any) -> Any:
    """A tensor shaped like the output, as keep_dims would give it."""
    rank = ops.rank(u.input)
    if u.keep_dims or ops.rank(reduced) in (0, rank):
        return reduced
    if (axes := ops.known(u.axis)) is not None:
        for axis in sorted(axis % rank for axis in axes):
            reduced = ops.expand_dims(reduced, axis)
        return reduced
    marks = ops.one_hot(ops.floor_mod(ops.reshape(u.axis, [-1]), rank), rank, 1, 0)
    dims = ops.shape(u.input, out_type=INT64)
    return ops.reshape(reduced, ops.select_v2(ops.sum(marks, 0) > 0, 1, dims))


def _sum_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    return {"input": ops.broadcast_to(_with_axes_back(ops, u, g), ops.shape_of(u.input))}


def _mean_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    if (axes := ops.known(u.axis)) is not None:
        dims = ops.dims(u.input)
        count = ops.product([dims[axis] for axis in axes])
    else:
        count = ops.floor_div(ops.size(u.input), ops.maximum(ops.size(u.output), np.int64(1)))
    # A count may be too large for 16 bits.
    wide = compute_dtype(g.dtype)
    share = ops.as_dtype(g, wide) / ops.as_dtype(count, wide)
    return _sum_gradient(ops, u, ops.as_dtype(share, g.dtype))


def _extreme_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    """Ties share it equally."""
    wide = compute_dtype(g.dtype)
    # A NaN wins, and equals nothing.
    chosen = ops.logical_or(u.input == _with_axes_back(ops, u, u.output), u.input != u.input)
    count = ops.sum(ops.cast(chosen, wide), u.axis, keep_dims=True)
    share = ops.as_dtype(_with_axes_back(ops, u, g), wide) / count
    return {"input": ops.select_v2(chosen, ops.as_dtype(share, g.dtype), 0)}


def _prod_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    """The product of the others, one axis at a time. With no division, zeros do no harm."""
    wide, listed = compute_dtype(g.dtype), ops.reshape(u.axis, [-1])
    x, slopes = ops.as_dtype(u.input, wide), []
    for axis in ops.known(u.axis) or [listed[i] for i in range(ops.size(u.axis))]:
        before, after = (ops.cumprod(x, axis, exclusive=True, reverse=r) for r in (False, True))
        slopes.append(before * after)
        x = ops.prod(x, axis, keep_dims=True)
    found = ops.as_dtype(_with_axes_back(ops, u, g), wide)
    for slope in reversed(slopes):
        found = ops.mul_no_nan(slope, found)
    return {"input": ops.as_dtype(found, g.dtype)}


def _examples(draw: Draw, method: str = "__call__") -> Iterator[Example]:
    values = getattr(draw, method)
    yield {"input": values(*draw.matrix), "axis": 1}
    yield {"input": values(*draw.matrix), "axis": [0]}
    yield {"input": values(*draw.matrix), "axis": [1, 0]}
    for axis in ([0, 2], [-1, 1], [], [3]):
        yield {"input": values(3, 2, 4, 1, 3), "axis": axis, "keep_dims": len(axis) % 2 == 0}
    yield {"input": values(3, 5, 2), "axis": [2, 0]}
    yield {"input": draw(0, 3), "axis": 1}
    yield {"input": draw(2, 0), "axis": 1}


def widest(x: Array) -> Array:
    """What a reference accumulates in."""
    return x.astype("f8" if x.dtype.kind == "f" else "i8")


def _sum(x: Array, **options: Any) -> Any:
    return widest(x).sum(**options)


def _mean(x: Array, **options: Any) -> Any:
    sums, count = _sum(x, **options), math.prod(x.shape[axis] for axis in options["axis"])
    return sums / count if x.dtype.kind == "f" else np.sign(sums) * (abs(sums) // max(count, 1))


def _extreme(function: Callable[..., Any], sign: int) -> Callable[..., Any]:
    def reference(x: Array, **options: Any) -> Any:
        if x.dtype.kind == "f":
            return function(x, initial=-sign * np.inf, **options)
        bounds = np.iinfo(x.dtype)
        return function(x, initial=bounds.min if sign > 0 else bounds.max, **options)

    return reference


def _cost(u: Use) -> Cost:
    return Cost(scratch=u.input.size * (5 if u.input.dtype.itemsize == 2 else 1) // 2)


def _reduction(
    name: str, doc: str, gradient: Any, function: Any, exact: bool = False, draw: str = "__call__"
) -> Op:
    return Op(
        name,
        doc,
        [Input("input", "Any shape."), sizes("axis", "One axis, or a vector of distinct axes.")],
        [Output("output", "Shaped like input, without those axes.")],
        attrs=[Attr("keep_dims", False, "Whether those axes stay, with a length of 1.")],
        dtypes=NUMBERS,
        shape=_reduced_shape,
        gradient=gradient,
        examples=partial(_examples, method=draw),
        reference=lambda u: function(
            u.input, axis=tuple(map(int, np.ravel(u.axis))), keepdims=u.keep_dims
        ),
        cost=_cost,
        views=True,
        exact=exact,
    )


def _arg_max_shape(u: Use) -> PartialShape:
    shape: PartialShape = u.input.shape
    if (axis := axis_in("dimension", u.dimension, len(shape))) is None:
        return (None,) * (len(shape) - 1)
    length, name = shape[axis], f"the length of input along dimension {axis}"
    most = np.iinfo(u.output_type).max
    require(length is None or 0 < length <= most, name, length, f"1 to {most}")
    return shape[:axis] + shape[axis + 1 :]


def _sum_to_shape(u: Use) -> PartialShape:
    shape = require_dims("shape", u.shape)
    if not broadcasts_to(shape, u.input.shape):
        require(False, "shape", list(shape), f"one that broadcasts to {list(u.input.shape)}")
    return shape


def broadcasts_to(shape: PartialShape, target: PartialShape) -> bool:
    wider = broadcast(shape, target)
    return (
        wider is not None
        and len(wider) == len(target)
        and all(b is None or a in (b, None) for a, b in zip(wider, target, strict=True))
    )


def summed_axes(shape: PartialShape, target: PartialShape) -> tuple[int, ...]:
    """The axes along which `target` was broadcast to `shape`."""
    padded = (1,) * (len(shape) - len(target)) + target
    return tuple([axis for axis, size in enumerate(padded) if size == 1])


OPS = [
    _reduction("Sum", "The sum over some axes.", _sum_gradient, _sum),
    _reduction(
        "Mean",
        "The mean over some axes. That of integers is rounded toward zero.",
        _mean_gradient,
        _mean,
    ),
    _reduction(
        "Prod",
        "The product over some axes.",
        _prod_gradient,
        lambda x, **options: widest(x).prod(**options),
        draw="factors",
    ),
    _reduction(
        "Max",
        "The maximum over some axes. A NaN wins.",
        _extreme_gradient,
        _extreme(np.max, 1),
        True,
    ),
    _reduction(
        "Min",
        "The minimum over some axes. A NaN wins.",
        _extreme_gradient,
        _extreme(np.min, -1),
        True,
    ),
    Op(
        "ArgMax",
        "The position of the first maximum along an axis. A NaN counts as minus infinity.",
        [Input("input", "Rank 1 or more."), sizes("dimension", "An axis that is not empty.")],
        [Output("output", "Shaped like input, without that axis.", "output_type")],
        attrs=[Attr("output_type", INT64, "The result's dtype.", INTEGERS)],
        dtypes=NUMBERS,
        shape=_arg_max_shape,
        examples=lambda draw: [
            {"input": draw(*draw.matrix), "dimension": 1},
            {"input": draw(*draw.matrix), "dimension": 0, "output_type": INTEGERS[0]},
            {"input": draw.of(draw.indices(3, 2, 70, 3)), "dimension": -2},
            {"input": draw(0, 3), "dimension": 1},
        ],
        reference=lambda u: np.argmax(
            np.fmax(u.input, -np.inf) if u.input.dtype.kind == "f" else u.input, u.dimension
        ),
        cost=_cost,
    ),
    Op(
        "SumToShape",
        "Undoes a broadcast, by summing over the axes along which `shape` would be repeated.",
        [Input("input", "Any shape."), sizes("shape", "A shape that broadcasts to that of input.")],
        [Output("output", "Of that shape.")],
        dtypes=NUMBERS,
        shape=_sum_to_shape,
        gradient=lambda ops, u, g: {"input": ops.broadcast_to(g, ops.shape_of(u.input))},
        examples=lambda draw: [
            {"input": draw(*draw.matrix), "shape": [draw.matrix[1]]},
            *({"input": draw(2, 3, 4), "shape": shape} for shape in ([3, 1], [], [2, 3, 4])),
            {"input": draw(0, 2), "shape": [1, 2]},
        ],
        reference=lambda u: _sum(u.input, axis=summed_axes(u.input.shape, (*u.shape,))).reshape(
            u.shape
        ),
        cost=_cost,
        views=True,
        own=True,
    ),
]
