"""Pools."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.grad import grad
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, product, zeros_like
from gradwire._onnx.operators.interpolation import integers
from gradwire._onnx.operators.shapes import checked, is_nothing, places_up_to, with_shape
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.operators.windows import (
    AutoPad,
    Numbers,
    Slide,
    channels_last,
    on_images,
    slides_of,
    unpadded,
    with_padding,
)
from gradwire._onnx.tensors import Tensor, vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOAT64, FLOATS, INT64

_POOLS = "One to three spatial axes."


def _pool_slides(x: Tensor, window: Sequence[int], ceil_mode: int, *more: Any) -> list[Any]:
    """As the attrs pad them, and with what `ceil_mode` adds."""
    require(0 < len(window) <= 3, "the number of spatial axes", len(window), "1 to 3")
    slides = slides_of(x, window, *more)
    if not ceil_mode or more[0].startswith("SAME"):
        return [slides, slides]
    return [slides, {axis: slide.rounded_up() for axis, slide in slides.items()}]


def _is_one_op(slides: dict[int, Slide]) -> bool:
    return len(slides) <= 2 and all(slide.dilation == 1 for slide in slides.values())


def _pooled(builder: Any, x: Tensor, slides: dict[int, Slide]) -> Tensor:
    """Maxima and means can be taken along one axis after another."""
    if _is_one_op(slides):
        x = channels_last(x)
        return x.like(on_images(builder, x, list(slides.values())))
    # The last first, so that the first of equal maxima gets the gradient.
    for axis, slide in reversed(slides.items()):
        if (slide.window, slide.stride) != (1, 1):
            x = _pooled_along(builder, x, axis, slide)
    return x


def _pooled_along(builder: Any, x: Tensor, axis: int, slide: Slide) -> Tensor:
    place, dims = x.place(axis), [x.dims[own] for own in x.order]
    count = slide.windows(dims[place])
    outer, inner = product(dims[:place]), product(dims[place + 1 :])
    rows = ops.reshape(x.stored, vector([outer, dims[place], inner]))
    if slide.dilation > 1:
        rows = ops.gather_v2(rows, ops.reshape(slide.taps(count), [-1]), 1)
        slide = Slide(slide.window, slide.window)
    y: Expression = on_images(builder, Tensor(rows), [slide])
    return x.like(ops.reshape(y, vector([*dims[:place], count, *dims[place + 1 :]])))


@operator("MaxPool", Takes.TENSORS, limits=_POOLS)
def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: Flag = 0,
    strides: Numbers = None,
    use: Use,
) -> list[Tensor]:
    require(x.dtype in FLOATS, "the dtype of X", x.dtype.name, "a float")
    _, slides = _pool_slides(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    maxima = _maxima(x, slides)
    return [maxima, _places_of_maxima(x, slides, storage_order)] if use.outputs > 1 else [maxima]


def _maxima(x: Tensor, slides: dict[int, Slide]) -> Tensor:
    if not _is_one_op(slides) or not all(
        slide.is_fixed and max(slide.before, slide.after) < slide.window
        for slide in slides.values()
    ):
        x, slides = with_padding(x, slides, -np.inf), unpadded(slides)
    return _pooled(ops.max_pool, x, slides)


def _places_of_maxima(x: Tensor, slides: dict[int, Slide], is_by_columns: int) -> Tensor:
    """A pool's derivative along the inputs' own numbers picks each maximum's number."""
    order = (0, 1, *range(2, x.rank)[:: -1 if is_by_columns else 1])
    numbers = ops.reshape(places_up_to(product(x.dims)), vector([x.dims[axis] for axis in order]))
    numbered = Tensor(ops.cast(numbers, FLOAT64), order)
    # Minus infinity would tie with the padding, which has no number.
    values = ops.maximum(as_dtype(x.arranged(x.channels_last), FLOAT64), np.finfo(FLOAT64).min)
    maxima = _maxima(Tensor(values, x.channels_last), slides)
    upstream = zeros_like(maxima.stored)
    spread = grad(maxima.stored, values, upstream)
    return maxima.like(ops.cast(grad(spread, upstream, numbered.arranged(x.channels_last)), INT64))


@operator("MaxUnpool", Takes.TENSORS, limits="Of equal indices the last wins.")
def _max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Numbers = None,
    strides: Numbers = None,
) -> Expression:
    slides = slides_of(x, kernel_shape, pads=pads, strides=strides)
    shape = [*x.dims[:2], *[slide.reach(x.dims[axis]) for axis, slide in slides.items()]]
    if output_shape is not None:
        shape = integers("output_shape", output_shape, x.rank)
    size, values = product(shape), ops.reshape(x.plain, [-1])
    ids = checked(ops.reshape(with_shape(indices, x.dims, "I"), [-1]), size)
    numbers = places_up_to(product(x.dims))
    is_last = ops.gather_v2(ops.unsorted_segment_max(numbers, ids, size), ids, 0) == numbers
    return ops.reshape(
        ops.unsorted_segment_sum(values, ops.select_v2(is_last, ids, -1), size), vector(shape)
    )


@operator(
    "AveragePool",
    Takes.TENSORS,
    limits=f"{_POOLS} Not `dilations`, `ceil_mode` and `count_include_pad` all at once.",
    widens=True,
)
def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    # ONNX's own cases count what such a window overhangs, and PyTorch never counts that.
    is_clear = not (ceil_mode and count_include_pad and max(dilations or [1]) > 1)
    require(is_clear, "dilations", dilations, "none beside ceil_mode and count_include_pad")
    given, slides = _pool_slides(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    means = _pooled(ops.avg_pool, with_padding(x, slides, 0), unpadded(slides))
    has_padding = not is_nothing(*[n for slide in slides.values() for n in slide[3:]])
    if not has_padding or (count_include_pad and given is slides):
        return means
    # The same mean over ones tells the share of each window that counts.
    ones = Tensor(ops.fill(vector([1, 1, *x.dims[2:]]), x.dtype.type(1)))
    beyond = {
        axis: Slide(after=0 if given is slides else slide.after - given[axis].after)
        for axis, slide in slides.items()
    }
    counted = with_padding(with_padding(ones, given, count_include_pad), beyond, 0)
    shares = _pooled(ops.avg_pool, counted, unpadded(slides))
    return means.like(means.stored / shares.arranged(means.order))


def _norms(x: Tensor, p: float, summed: Callable[[Tensor], Tensor]) -> Tensor:
    require(p > 0, "p", p, "a positive number")
    sums = summed(x.like(ops.square(x.stored) if p == 2 else ops.abs(x.stored) ** p))
    # The root's slope at 0 is infinite, where PyTorch gives no gradient.
    return sums.like(ops.select_v2(sums.stored == 0, 0, sums.stored ** (1 / p)))


@operator("LpPool", Takes.TENSORS, limits=_POOLS, widens=True)
def _lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Numbers = None,
    p: float = 2,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    _, slides = _pool_slides(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)

    def summed(powers: Tensor) -> Tensor:
        means = _pooled(ops.avg_pool, with_padding(powers, slides, 0), unpadded(slides))
        return means.like(means.stored * product(kernel_shape))

    return _norms(x, p, summed)


def _over_space(builder: Callable[..., Expression], x: Tensor) -> Tensor:
    return x.like(builder(x.stored, [*map(x.place, range(2, x.rank))], keep_dims=True))


@operator("GlobalMaxPool", Takes.TENSORS, moves=True)
def _global_max_pool(x: Tensor) -> Tensor:
    return _over_space(ops.max, x)


@operator("GlobalLpPool", Takes.TENSORS, widens=True)
def _global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    # In units of the largest value, no power overflows.
    largest = ops.stop_gradient(_over_space(ops.max, x.like(ops.abs(x.stored))).stored)
    unit = ops.select_v2(ops.logical_and(largest > 0, largest < np.inf), largest, 1)
    return x.like(_norms(x.like(x.stored / unit), p, partial(_over_space, ops.sum)).stored * unit)
