"""Convolutions and pools. They leave channels last, for the next one to find them there."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gradwire._base.tensors import FLOATS
from gradwire._declarations.spec import require, shapes_agree
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import product
from gradwire._onnx.operators.shapes import is_nothing, padded, with_length
from gradwire._onnx.operators.table import Flag, Takes, operator
from gradwire._onnx.tensors import Tensor, is_number, larger, quotient, scalar, vector

_AutoPad = Literal["NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"]
_Numbers = Sequence[int] | None
_POOLS = "One to three spatial axes."
# The most spatial axes of each.
SPATIAL_AXES = {"Conv": 2, "AveragePool": 3, "MaxPool": 3}


class _Slide(NamedTuple):
    """Along one axis. The paddings are expressions where they depend on an unknown length."""

    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: Any = 0
    after: Any = 0

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def is_fixed(self) -> bool:
        return is_number(self.before) and is_number(self.after)

    def rounded_up(self) -> "_Slide":
        """`ceil_mode` is more padding, as long as the last window starts within the input."""
        after = max(self.after, min(self.after + self.stride - 1, self.span - 1))
        return self._replace(after=after)


def _slides(
    x: Tensor,
    window: Sequence[Any],
    auto_pad: str = "NOTSET",
    dilations: _Numbers = None,
    pads: _Numbers = None,
    strides: _Numbers = None,
) -> dict[int, _Slide]:
    """By axis."""
    count = len(window)
    require(x.rank == count + 2, "the rank of X", x.rank, f"{count + 2}, as the kernel has")
    columns = []
    for name, given in ("kernel_shape", window), ("strides", strides), ("dilations", dilations):
        columns.append(given := [1] * count if given is None else list(given))
        is_valid = len(given) == count and all(n is not None and 0 < n < 2**31 for n in given)
        require(is_valid, name, given, f"{count} positive numbers")
    pads = [0] * 2 * count if pads is None else list(pads)
    is_valid = len(pads) == 2 * count and all(0 <= n < 2**31 for n in pads)
    require(is_valid, "pads", pads, f"{2 * count} numbers, none negative")
    require(auto_pad == "NOTSET" or not any(pads), "pads", pads, f"none with {auto_pad}")
    found = dict(enumerate(map(_Slide, *columns, pads[:count], pads[count:]), 2))
    for axis, slide in found.items() if auto_pad.startswith("SAME") else ():
        length = x.dims[axis] if slide.stride > 1 else 1
        last = quotient(length - 1, slide.stride) * slide.stride
        total = larger(last + slide.span - length, 0)
        before = quotient(total + int(auto_pad == "SAME_LOWER"), 2)
        found[axis] = slide._replace(before=before, after=total - before)
    return found


def _padded(x: Tensor, slides: dict[int, _Slide], fill: float) -> Tensor:
    pairs = {axis: (slide.before, slide.after) for axis, slide in slides.items()}
    return padded(x, pairs, x.dtype.type(fill))


def _unpadded(slides: dict[int, _Slide]) -> dict[int, _Slide]:
    return {axis: slide._replace(before=0, after=0) for axis, slide in slides.items()}


def _channels_last(x: Tensor) -> Tensor:
    return Tensor(x.arranged(x.channels_last), x.channels_last)


def _on_images(builder: Any, x: Tensor, along: Sequence[_Slide], *more: Any, **attrs: Any) -> Any:
    """An input with one spatial axis is an image of one row."""
    image = x.stored if x.rank == 4 else ops.expand_dims(x.stored, 1)
    rows, columns = [_Slide(), *along][-2:]
    pads = [0, 0, rows.before, rows.after, columns.before, columns.after, 0, 0]
    attrs |= (
        {"padding": "EXPLICIT", "explicit_paddings": pads} if any(pads) else {"padding": "VALID"}
    )
    if builder is ops.conv2d:
        attrs["dilations"] = [1, rows.dilation, columns.dilation, 1]
    else:
        attrs["ksize"] = [1, rows.window, columns.window, 1]
    y = builder(image, *more, strides=[1, rows.stride, columns.stride, 1], **attrs)
    return y if x.rank == 4 else ops.squeeze(y, axis=[1])


@operator("Conv", Takes.TENSORS, limits="One or two spatial axes.")
def _conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: _AutoPad = "NOTSET",
    dilations: _Numbers = None,
    group: int = 1,
    kernel_shape: _Numbers = None,
    pads: _Numbers = None,
    strides: _Numbers = None,
) -> Tensor:
    require(w.rank in (3, 4), "the number of spatial axes", w.rank - 2, "1 or 2")
    window = list(w.shape[2:] if kernel_shape is None else kernel_shape)
    is_alike = shapes_agree(window, w.shape[2:])
    require(is_alike, "kernel_shape", window, f"{list(w.shape[2:])} like W")
    require(0 < group < 2**31, "group", group, "a positive number")
    slides = _slides(x, window, auto_pad, dilations, pads, strides)
    # The op would infer some number of groups from any multiple.
    x = with_length(_channels_last(x), 1, group * w.dims[1], "the input of Conv")
    if not all(slide.is_fixed for slide in slides.values()):
        x, slides = _padded(x, slides, 0), _unpadded(slides)
    filter = w.arranged((*range(2, w.rank), 1, 0))
    filter = filter if w.rank == 4 else ops.expand_dims(filter, 0)
    y = _on_images(ops.conv2d, x, list(slides.values()), filter)
    return x.like(y if bias is None else ops.bias_add(y, bias.plain))


def _pool_slides(x: Tensor, window: Sequence[int], ceil_mode: int, *more: Any) -> list[Any]:
    """As the attrs pad them, and with what `ceil_mode` adds."""
    require(0 < len(window) <= 3, "the number of spatial axes", len(window), "1 to 3")
    slides = _slides(x, window, *more)
    if not ceil_mode or more[0].startswith("SAME"):
        return [slides, slides]
    return [slides, {axis: slide.rounded_up() for axis, slide in slides.items()}]


def _is_one_op(slides: dict[int, _Slide]) -> bool:
    return len(slides) <= 2 and all(slide.dilation == 1 for slide in slides.values())


def _pooled(builder: Any, x: Tensor, slides: dict[int, _Slide]) -> Tensor:
    """Maxima and means can be taken along one axis after another."""
    if _is_one_op(slides):
        x = _channels_last(x)
        return x.like(_on_images(builder, x, list(slides.values())))
    # The last first, so that the first of equal maxima gets the gradient.
    for axis, slide in reversed(slides.items()):
        if (slide.window, slide.stride) != (1, 1):
            x = _pooled_along(builder, x, axis, slide)
    return x


def _pooled_along(builder: Any, x: Tensor, axis: int, slide: _Slide) -> Tensor:
    place, dims = x.place(axis), [x.dims[own] for own in x.order]
    count = larger(quotient(dims[place] - slide.span, slide.stride) + 1, 0)
    outer, inner = product(dims[:place]), product(dims[place + 1 :])
    rows = ops.reshape(x.stored, vector([outer, dims[place], inner]))
    if slide.dilation > 1:
        starts = ops.range(np.int64(0), scalar(count), 1) * slide.stride
        taps = ops.range(np.int64(0), slide.window, 1) * slide.dilation
        rows = ops.gather_v2(rows, ops.reshape(ops.expand_dims(starts, 1) + taps, [-1]), 1)
        slide = _Slide(slide.window, slide.window)
    y: Expression = _on_images(builder, Tensor(rows), [slide])
    return x.like(ops.reshape(y, vector([*dims[:place], count, *dims[place + 1 :]])))


@operator("MaxPool", Takes.TENSORS, limits=f"{_POOLS} No `Indices`.")
def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: _AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: _Numbers = None,
    pads: _Numbers = None,
    storage_order: Flag = 0,
    strides: _Numbers = None,
) -> Tensor:
    require(x.dtype in FLOATS, "the dtype of X", x.dtype.name, "a float")
    _, slides = _pool_slides(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    if not _is_one_op(slides) or not all(
        slide.is_fixed and max(slide.before, slide.after) < slide.window
        for slide in slides.values()
    ):
        x, slides = _padded(x, slides, -np.inf), _unpadded(slides)
    return _pooled(ops.max_pool, x, slides)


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
    auto_pad: _AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: _Numbers = None,
    pads: _Numbers = None,
    strides: _Numbers = None,
) -> Tensor:
    # ONNX's own cases count what such a window overhangs, and PyTorch never counts that.
    is_clear = not (ceil_mode and count_include_pad and max(dilations or [1]) > 1)
    require(is_clear, "dilations", dilations, "none beside ceil_mode and count_include_pad")
    given, slides = _pool_slides(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    means = _pooled(ops.avg_pool, _padded(x, slides, 0), _unpadded(slides))
    has_padding = not is_nothing(*[n for slide in slides.values() for n in slide[3:]])
    if not has_padding or (count_include_pad and given is slides):
        return means
    # The same mean over ones tells the share of each window that counts.
    ones = Tensor(ops.fill(vector([1, 1, *x.dims[2:]]), x.dtype.type(1)))
    beyond = {
        axis: _Slide(after=0 if given is slides else slide.after - given[axis].after)
        for axis, slide in slides.items()
    }
    counted = _padded(_padded(ones, given, count_include_pad), beyond, 0)
    shares = _pooled(ops.avg_pool, counted, _unpadded(slides))
    return means.like(means.stored / shares.arranged(means.order))
