"""Resize, along one axis after another."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Constant, Expression
from gradwire._graph.rule_kit import product
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.interpolation import (
    RADII,
    as_floats,
    either,
    filtered,
    integers,
    real,
    weighted_rows,
    whole,
)
from gradwire._onnx.operators.shapes import places_up_to, with_shape
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.operators.windows import channels_last
from gradwire._onnx.tensors import (
    Tensor,
    constant,
    distinct_axes,
    is_number,
    larger,
    scalar,
    vector,
)
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT32, FLOATS, INT64

_Transformation = Literal[
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]
_Rounding = Literal["ceil", "floor", "round_prefer_ceil", "round_prefer_floor"]
# A length times a scale with no larger denominator is exact in float32, for any real image.
_LARGEST_EXACT_DENOMINATOR = 64


class _Stretch(NamedTuple):
    """Along one axis, in numbers or expressions."""

    before: Any
    after: Any
    # The scale is their ratio: a float over 1, or two sizes, which keep a tie between pixels exact.
    numerator: Any
    denominator: Any = 1
    # Its start and end, as shares of the length.
    crop: tuple[Any, Any] | None = None

    @property
    def is_sized(self) -> bool:
        scale = self.numerator
        return isinstance(scale, int) if is_number(scale) else bool(scale.dtype == INT64)

    @property
    def is_idle(self) -> Any:
        """An expression if only the run can tell."""
        if self.crop is not None and not (all(map(is_number, self.crop)) and self.crop == (0, 1)):
            return False
        return self.numerator is self.denominator or self.numerator == self.denominator

    def unscaled(self, places: Any) -> Any:
        return places * real(self.denominator) / real(self.numerator)

    def sources(self, transformation: str, is_rounded: bool) -> Any:
        """Where in the input each place of the output lies."""
        places, last = real(places_up_to(self.after)), real(self.before - 1)
        if transformation in ("align_corners", "tf_crop_and_resize"):
            start, end = self.crop or (0.0, 1.0)
            if self.crop is not None:
                # A single pixel is the crop's middle.
                places = places + real(self.after == 1) / 2
            return places * (end - start) * last / real(larger(self.after - 1, 1)) + start * last
        found = self.unscaled(places if transformation == "asymmetric" else places + 0.5)
        if is_rounded:
            # 11 over the float32 nearest to 1.1 is meant to be 10, and not just short of it.
            found = real(real(found, FLOAT32))
        if transformation in ("asymmetric", "tf_half_pixel_for_nn"):
            return found
        if transformation == "half_pixel_symmetric":
            return found + ((last - self.unscaled(real(self.after))) / 2)
        is_centred = transformation == "half_pixel" or self.after > 1
        return (found - 0.5) * real(is_centred)


def _floats(name: str, given: Tensor, count: int) -> list[Any]:
    is_valid = given.dtype in FLOATS and given.shape in ((count,), (None,))
    require(is_valid, name, f"{given.dtype.name}{list(given.shape)}", f"{count} floats")
    if isinstance(given.stored, Constant) and given.stored.is_fixed:
        return list(given.stored.array.astype(float).tolist())
    values = real(with_shape(given, [count], name))
    if name == "scales":
        # A step that fails, where any other would give an empty image.
        positive = ops.gather_v2(values, ops.where(values > 0)[:, 0], 0)
        values = with_shape(Tensor(positive), [count], "the positive part of scales")
    return [values[position] for position in range(count)]


def _by_scale(length: Any, scale: Any) -> _Stretch:
    """The product is rounded to float32, as in ONNX Runtime, so that 10 times 0.7 is 7."""
    if is_number(scale):
        require(0 < scale < 2**31, "one of scales", scale, "a positive number under 2^31")
        if is_number(length):
            return _Stretch(length, math.floor(np.float32(length) * np.float32(scale)), scale)
        numerator, denominator = scale.as_integer_ratio()
        if denominator <= _LARGEST_EXACT_DENOMINATOR:
            # The server works out integers before the run, and so can plan its memory.
            return _Stretch(length, length * numerator // denominator, scale)
    return _Stretch(length, whole(real(real(length) * scale, FLOAT32)), scale)


def _by_sizes(lengths: Sequence[Any], given: Tensor, policy: str) -> list[_Stretch]:
    pairs = list(zip(integers("sizes", given, len(lengths)), lengths, strict=True))
    if policy == "stretch":
        return [_Stretch(length, size, size, length) for size, length in pairs]
    numerator, denominator = pairs[0]
    for size, length in pairs[1:]:
        excess = size * denominator - numerator * length
        is_it = excess < 0 if policy == "not_larger" else excess > 0
        numerator, denominator = either(is_it, size, numerator), either(is_it, length, denominator)
    divisor = 2 * larger(denominator, 1)
    return [
        _Stretch(n, (2 * numerator * n + denominator) // divisor, numerator, denominator)
        for n in lengths
    ]


def _nearest(sources: Any, stretch: _Stretch, rounding: str) -> Expression:
    found = sources + {"round_prefer_ceil": 0.5, "round_prefer_floor": -0.5}.get(rounding, 0)
    below, above = ops.floor(found), -ops.floor(-found)
    if rounding == "by_direction":
        found = ops.select_v2(stretch.numerator < 1, above, below)
    else:
        found = above if rounding in ("ceil", "round_prefer_floor") else below
    return clipped(whole(found), 0, stretch.before - 1)


class _Filter(NamedTuple):
    mode: str
    a: float
    antialias: int
    exclude_outside: int

    def taps(self, sources: Expression, stretch: _Stretch) -> tuple[Expression, Expression]:
        """The places that each source reads, along a last axis, and their weights."""
        reach, width = RADII[self.mode], 1.0
        if self.antialias:
            # An empty output has a scale of 0.
            scale = larger(stretch.numerator, 1) if stretch.is_sized else stretch.numerator
            reach = larger(whole(-(-reach * stretch.denominator // scale)), reach)
            width = larger(real(stretch.denominator) / real(scale), 1.0)
        # An axis that stays as it is may be the batch, whose rows must not share their NaNs.
        first, end = (either(stretch.is_idle, *pair) for pair in ((0, 1 - reach), (1, 1 + reach)))
        sources = ops.expand_dims(sources, 1)
        places = whole(ops.floor(sources)) + ops.range(scalar(first), scalar(end), 1)
        weights = filtered(self.mode, ops.abs(real(places) - sources) / width, self.a)
        within = clipped(places, 0, stretch.before - 1)
        if self.exclude_outside:
            weights = ops.select_v2(within == places, weights, 0)
        if self.exclude_outside or self.antialias:
            weights = ops.div_no_nan(weights, ops.sum(weights, 1, keep_dims=True))
        return within, weights


def _blended(x: Tensor, axis: int, size: Any, places: Expression, weights: Expression) -> Tensor:
    place, dims = x.place(axis), [x.dims[own] for own in x.order]
    if place == x.rank - 1:
        # Rows of one element would be outweighed by their ids.
        return x.like(ops.sum(ops.gather_v2(x.stored, places, place) * real(weights, x.dtype), -1))
    outer, inner = product(dims[:place]), product(dims[place + 1 :])
    rows = ops.reshape(x.stored, vector([outer * dims[place], inner]))
    ids = ops.reshape(places_up_to(outer) * dims[place], [-1, 1, 1]) + places
    y = weighted_rows(rows, ids, weights)
    return x.like(ops.reshape(y, vector([*dims[:place], size, *dims[place + 1 :]])))


@operator("Resize", Takes.TENSORS, widens=True)
def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: Flag = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: _Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["not_larger", "not_smaller", "stretch"] = "stretch",
    mode: Literal["cubic", "linear", "nearest"] = "nearest",
    nearest_mode: _Rounding = "round_prefer_floor",
    use: Use,
) -> Tensor:
    transformation, rounding = str(coordinate_transformation_mode), str(nearest_mode)
    if use.opset < 11:
        scales, transformation, rounding = roi, "asymmetric", "by_direction"
    chosen = distinct_axes(axes or range(x.rank), x.rank)
    lengths, count = [x.dims[axis] for axis in chosen], len(chosen)
    # In opset 11 an empty input stands for none.
    if sizes is not None and 0 not in sizes.shape:
        is_alone = scales is None or not all(scales.shape)
        require(is_alone, "scales", "given", "none beside sizes")
        stretches = _by_sizes(lengths, sizes, keep_aspect_ratio_policy)
    else:
        require(scales is not None, "scales", "missing", "either scales or sizes")
        assert scales is not None
        stretches = [*map(_by_scale, lengths, _floats("scales", scales, count))]
    if transformation == "tf_crop_and_resize":
        require(roi is not None, "roi", "missing", f"one with {transformation}")
        assert roi is not None
        ends = _floats("roi", roi, 2 * count)
        stretches = [s._replace(crop=(ends[i], ends[count + i])) for i, s in enumerate(stretches)]
    busy = {axis: s for axis, s in zip(chosen, stretches, strict=True) if s.is_idle is not True}
    if x.rank > 3 and x.order[-1] in busy:
        x = channels_last(x)
    y = x if mode == "nearest" else x.like(as_floats(x.stored))
    filter, outside = _Filter(mode, cubic_coeff_a, antialias, exclude_outside), []
    # The batch, which seldom grows, and then from the inside out: the largest steps get long rows.
    for axis in sorted(busy, key=lambda axis: (axis > 0, -x.place(axis))):
        stretch = busy[axis]
        sources = stretch.sources(transformation, mode == "nearest" and not stretch.is_sized)
        if mode == "nearest":
            y = y.like(ops.gather_v2(y.stored, _nearest(sources, stretch, rounding), y.place(axis)))
        else:
            y = _blended(y, axis, stretch.after, *filter.taps(sources, stretch))
        if stretch.crop is not None:
            is_outside = ops.logical_or(sources < 0, sources > real(stretch.before - 1))
            outside.append(ops.reshape(is_outside, [-1, *[1] * (x.rank - 1 - x.place(axis))]))
    found = y.stored
    for is_outside in outside:
        found = ops.select_v2(is_outside, found.dtype.type(extrapolation_value), found)
    return x.like(found if found.dtype == x.dtype else ops.cast(ops.round(found), x.dtype))


@operator("Upsample", Takes.TENSORS, widens=True)
def _upsample(
    x: Tensor,
    given: Tensor | None = None,
    *,
    mode: Literal["linear", "nearest"] = "nearest",
    scales: Sequence[float] = (),
    use: Use,
) -> Tensor:
    return _resize(x, given or Tensor(constant(np.array(scales, FLOAT32))), mode=mode, use=use)
