"""Operators that read an image at places of their own choosing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, dims, product
from gradwire._onnx.operators.convolutions import window_of, with_bias
from gradwire._onnx.operators.interpolation import (
    RADII,
    as_floats,
    filtered,
    integers,
    real,
    weighted_rows,
    whole,
)
from gradwire._onnx.operators.shapes import places_up_to, with_length, with_shape
from gradwire._onnx.operators.table import Flag, Takes, operator
from gradwire._onnx.operators.windows import Numbers, slides_of
from gradwire._onnx.tensors import Tensor, constant, larger, quotient, vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOATS

# Brings coordinates back into an axis of that length.
_Bound = Callable[[Expression, Any], Expression]


def along(x: Expression, axis: int, rank: int) -> Expression:
    """A vector, to broadcast along that axis."""
    return ops.reshape(x, [-1, *[1] * (rank - 1 - axis)])


def _taps(at: Expression, length: Any, mode: str, bound: _Bound | None) -> list[Expression]:
    """The places that each coordinate reads, along a new axis, and their weights."""
    # As in PyTorch, the cubic filter bounds each place, and the others the coordinate.
    at = ops.expand_dims(at if bound is None or mode == "cubic" else bound(at, length), -1)
    if mode == "nearest":
        return [ops.round(at), constant(np.ones(1, at.dtype))]
    steps, below = np.arange(1 - RADII[mode], 1 + RADII[mode], dtype=at.dtype), ops.floor(at)
    # Not Abs, which has no slope at a whole coordinate.
    distances = (at - below - constant(steps)) * constant(
        np.where(steps > 0, -1, 1).astype(at.dtype)
    )
    places = below + constant(steps)
    return [
        bound(places, length) if bound and mode == "cubic" else places,
        filtered(mode, distances),
    ]


def corners(
    images: Expression,
    which: Expression,
    coordinates: Sequence[Expression],
    mode: str = "linear",
    bound: _Bound | None = None,
) -> tuple[Expression, Expression, Expression]:
    """What `weighted_rows` takes to read points of images that have channels last.

    `which` tells each point's image, and broadcasts with a coordinate for each spatial axis.
    Whatever lies outside reads a row of zeros.
    """
    count, *lengths, channels = dims(images)
    rank, pixels = len(lengths), product([count, *lengths])
    ids = which[(..., *[None] * rank)]
    weights: Any = None
    is_inside: Any = None
    for axis, (at, length) in enumerate(zip(coordinates, lengths, strict=True)):
        spread = ..., *[None] * axis, slice(None), *[None] * (rank - 1 - axis)
        places, shares = (x[spread] for x in _taps(at, length, mode, bound))
        is_on = ops.logical_and(places >= 0, places < real(length, at.dtype))
        is_inside = ops.logical_and(is_inside, is_on) if axis else is_on
        ids, weights = ids * length + whole(places), weights * shares if axis else shares
    ids = ops.select_v2(is_inside, ids, pixels)
    taps = (2 * RADII[mode] if mode in RADII else 1) ** rank
    rows = ops.pad_v2(ops.reshape(images, vector([pixels, channels])), [[0, 1], [0, 0]], 0)
    ids, weights = (ops.reshape(x, vector([*dims(x)[:-rank], taps])) for x in (ids, weights))
    return rows, ids, weights


def to_border(at: Expression, length: Any) -> Expression:
    """With no gradient on the border itself, as in PyTorch."""
    last = real(length - 1, at.dtype)
    return ops.select_v2(at <= 0, 0, ops.select_v2(at >= last, last, at))


def _reflected(align_corners: int, at: Expression, length: Any) -> Expression:
    margin, span = 0 if align_corners else 0.5, real(larger(length - align_corners, 1), at.dtype)
    phase = ops.floor_mod(ops.abs(at + margin), 2 * span)
    return to_border(ops.select_v2(phase < span, phase, 2 * span - phase) - margin, length)


@operator("GridSample", Takes.TENSORS)
def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["bicubic", "bilinear", "cubic", "linear", "nearest"] = "linear",
    padding_mode: Literal["border", "reflection", "zeros"] = "zeros",
) -> Tensor:
    require(x.rank > 2, "the rank of X", x.rank, "3 or more")
    require(grid.dtype in FLOATS, "the dtype of grid", grid.dtype.name, "a float")
    points = with_shape(grid.widened, [x.dims[0], *[-1] * (x.rank - 2), x.rank - 2], "grid")
    coordinates = []
    for axis in range(2, x.rank):
        # The grid names the last axis first.
        share, length = points[..., x.rank - 1 - axis] + 1, real(x.dims[axis], points.dtype)
        coordinates.append(share / 2 * (length - 1) if align_corners else (share * length - 1) / 2)
    bounds = {"border": to_border, "reflection": partial(_reflected, align_corners), "zeros": None}
    images = as_floats(x.widened.arranged(x.channels_last))
    which = along(places_up_to(x.dims[0]), 0, x.rank - 1)
    y = weighted_rows(
        *corners(images, which, coordinates, mode.removeprefix("bi"), bounds[padding_mode])  # type: ignore[arg-type]
    )
    y = ops.reshape(y, vector([x.dims[0], *grid.dims[1:-1], x.dims[1]]))
    return Tensor(as_dtype(y, x.dtype), x.channels_last)


@operator("AffineGrid", Takes.TENSORS, widens=True)
def _affine_grid(theta: Tensor, size: Tensor, *, align_corners: Flag = 0) -> Expression:
    require(theta.rank == 3, "the rank of theta", theta.rank, "3")
    rank = size.shape[0] - 2 if size.rank == 1 and size.shape[0] else theta.shape[1]
    require(rank in (2, 3), "the number of spatial axes", rank, "2 or 3")
    assert rank is not None
    batch, _, *lengths = integers("size", size, rank + 2)
    matrices = with_shape(theta, [batch, rank, rank + 1], "theta")
    # [batch, 1, ..., 1, rank] for each column.
    columns = [matrices[(slice(None), *[None] * rank, slice(None), i)] for i in range(rank + 1)]
    grid = columns.pop()
    for axis, length in enumerate(lengths):
        steps = real(2 * places_up_to(length) - (length - 1))
        # PyTorch puts a single pixel in the middle.
        places = real(steps / real(larger(length - align_corners, 1)), theta.dtype)
        grid = grid + along(places, 1 + axis, rank + 2) * columns.pop()
    return grid


@operator("DeformConv", Takes.TENSORS, limits="One to three spatial axes.", widens=True)
def _deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    offset_group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    window = window_of(w, kernel_shape, group)
    slides, rank = slides_of(x, window, "NOTSET", dilations, pads, strides), len(window)
    x = with_length(x, 1, group * w.dims[1], "the input of DeformConv")
    batch, channels, *lengths = x.dims
    is_valid = 0 < offset_group < 2**31 and not (x.shape[1] or 0) % offset_group
    require(is_valid, "offset_group", offset_group, f"a divisor of the {x.shape[1]} channels")
    sizes, taps = [slide.windows(x.dims[axis]) for axis, slide in slides.items()], product(window)

    def by_point(name: str, given: Tensor, each: int) -> Expression:
        """[batch, *sizes, taps, offset_group, each]"""
        whole = Tensor(with_shape(given, [batch, offset_group * taps * each, *sizes], name))
        parts = ops.reshape(whole.plain, vector([batch, offset_group, taps, each, *sizes]))
        return ops.transpose(parts, [0, *range(4, 4 + rank), 2, 1, 3])

    shifts, coordinates = by_point("offset", offset, rank), []
    for i, (slide, size) in enumerate(zip(slides.values(), sizes, strict=True)):
        places = ops.gather_v2(slide.taps(size), np.indices(window)[i].ravel(), 1)
        places = ops.reshape(places, vector([size, *[1] * (rank - 1 - i), taps, 1]))
        coordinates.append(real(places, x.dtype) + shifts[..., i])
    # The channels of each offset group are an image of their own.
    parts = [batch, *lengths, offset_group, quotient(channels, offset_group)]
    grouped = Tensor(ops.reshape(x.arranged(x.channels_last), vector(parts)))
    images = ops.reshape(
        grouped.arranged((0, rank + 1, *range(1, rank + 1), rank + 2)),
        vector([batch * offset_group, *lengths, parts[-1]]),
    )
    which = along(places_up_to(batch) * offset_group, 0, rank + 3) + places_up_to(offset_group)
    rows, ids, weights = corners(images, which, coordinates)
    weights = weights if mask is None else weights * by_point("mask", mask, 1)
    columns = ops.reshape(
        weighted_rows(rows, ids, weights), vector([batch, product(sizes), taps, channels])
    )
    filter = w.arranged((*range(2, w.rank), 1, 0))
    filter = ops.reshape(filter, vector([1, taps, w.dims[1], w.dims[0]]))
    y = with_bias(ops.conv2d(columns, filter, strides=[1, 1, 1, 1], padding="VALID"), bias)
    return Tensor(ops.reshape(y, vector([batch, *sizes, w.dims[0]])), x.channels_last)
