"""Convolutions. One over a volume is a sum of those over its planes."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype, merge_leading
from gradwire._onnx.operators.shapes import sliced, with_length
from gradwire._onnx.operators.table import Takes, operator
from gradwire._onnx.operators.windows import (
    AutoPad,
    Numbers,
    Slide,
    channels_last,
    framed,
    on_images,
    slides_of,
    unpadded,
    with_padding,
)
from gradwire._onnx.tensors import Tensor, is_number, larger, quotient, vector
from gradwire._shared.declarations.spec import require, shapes_agree

_AXES = "One to three spatial axes."


def window_of(w: Tensor, kernel_shape: Numbers, group: int) -> list[Any]:
    require(3 <= w.rank <= 5, "the number of spatial axes", w.rank - 2, "1 to 3")
    window = list(w.shape[2:] if kernel_shape is None else kernel_shape)
    is_alike = shapes_agree(window, w.shape[2:])
    require(is_alike, "kernel_shape", window, f"{list(w.shape[2:])} like W")
    require(0 < group < 2**31, "group", group, "a positive number")
    return window


def filter_of(w: Tensor) -> Expression:
    """In TensorFlow's order of axes."""
    filter = w.arranged((*range(2, w.rank), 1, 0))
    return filter if w.rank > 3 else ops.expand_dims(filter, 0)


def with_bias(y: Expression, bias: Tensor | None) -> Expression:
    return y if bias is None else ops.bias_add(y, bias.plain)


def _on_planes(rule: Callable[..., Expression], volume: Tensor, *more: Any) -> Tensor:
    """Each plane is an image of its own."""
    y = Tensor(rule(Tensor(merge_leading(volume.stored, 2), (0, 2, 3, 1)), *more))
    return volume.like(ops.reshape(y.stored, vector([volume.dims[0], volume.dims[2], *y.dims[1:]])))


def _total(terms: Sequence[Tensor], x: Tensor) -> Expression:
    found: Expression = as_dtype(reduce(ops.add_v2, [term.stored for term in terms]), x.dtype)
    return found


def _convolved(x: Tensor, w: Tensor, along: Sequence[Slide]) -> Expression:
    def images(x: Tensor, filter: Expression) -> Any:
        return on_images(ops.conv2d, x, along[-2:], filter)

    if x.rank < 5:
        return images(x, filter_of(w))  # type: ignore[no-any-return]
    depth, volume, filter = along[0], channels_last(x.widened), filter_of(w.widened)
    # Where no plane is computed in vain, the results are shifted, so that the gradient keeps no
    # shifted copies of the input.
    is_dense = depth.stride == 1 and depth.before + depth.after >= depth.span - 1
    if not is_dense:
        volume = with_padding(volume, {2: depth}, 0)
    terms, reach = [], depth.windows(x.dims[2]) * depth.stride
    for tap in range(depth.window):
        start = tap * depth.dilation
        if is_dense:
            margins = depth.before - start, depth.after - (depth.span - 1 - start)
            terms.append(framed(_on_planes(images, volume, filter[tap]), {2: margins}))
        else:
            planes = sliced(volume, {2: slice(start, start + reach, depth.stride)})
            terms.append(_on_planes(images, planes, filter[tap]))
    return _total(terms, x)


@operator("Conv", Takes.TENSORS, limits=_AXES)
def _conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    slides = slides_of(x, window_of(w, kernel_shape, group), auto_pad, dilations, pads, strides)
    # The op would infer some number of groups from any multiple.
    x = with_length(channels_last(x), 1, group * w.dims[1], "the input of Conv")
    if not all(slide.is_fixed for slide in slides.values()):
        x, slides = with_padding(x, slides, 0), unpadded(slides)
    return x.like(with_bias(_convolved(x, w, list(slides.values())), bias))


def _spread(x: Tensor, w: Tensor, along: Sequence[Slide], sizes: Sequence[Any]) -> Expression:
    """The gradient of `_convolved` for an input of these spatial sizes and channels."""

    def images(x: Tensor, filter: Expression) -> Any:
        shape = vector([x.dims[0], *[1, *sizes][-3:]])

        def builder(image: Expression, filter: Expression, **attrs: Any) -> Expression:
            return ops.conv2d_backprop_input(shape, filter, image, **attrs)

        return on_images(builder, x, along[-2:], filter)

    if x.rank < 5:
        return images(x, filter_of(w))  # type: ignore[no-any-return]
    depth, volume, filter = along[0], channels_last(x.widened), filter_of(w.widened)
    shape = vector([x.dims[0], sizes[0] + depth.before + depth.after, *sizes[1:]])
    terms, reach = [], x.dims[2] * depth.stride
    for tap in range(depth.window):
        start, planes = tap * depth.dilation, _on_planes(images, volume, filter[tap]).stored
        span = [0, start], vector([x.dims[0], start + reach]), [1, depth.stride]
        terms.append(x.like(ops.strided_slice_grad(shape, *span, planes)))
    return framed(x.like(_total(terms, x)), {2: (-depth.before, -depth.after)}).stored


@operator("ConvTranspose", Takes.TENSORS, limits=_AXES)
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    window = window_of(w, kernel_shape, group)
    slides, count = slides_of(x, window, auto_pad, dilations, pads, strides), len(window)
    # Some exporters give the batch and the channels too.
    output_shape = output_shape[2:] if len(output_shape or ()) == x.rank else output_shape  # type: ignore[index]
    for name, given in ("output_padding", output_padding), ("output_shape", output_shape):
        is_valid = not given or (len(given) == count and all(0 <= n < 2**31 for n in given))
        require(is_valid, name, given, f"{count} numbers, none negative")
    x = with_length(channels_last(x), 1, w.dims[0], "the input of ConvTranspose")
    sizes, margins = [], {}
    for axis, slide in slides.items():
        # What is cut from each end of all that the windows reach.
        whole = slide._replace(before=0, after=0).reach(x.dims[axis])
        extra = output_padding[axis - 2] if output_padding else 0
        before, after = slide.before, slide.after - extra
        if output_shape or auto_pad.startswith("SAME"):
            cut = whole - output_shape[axis - 2] if output_shape else slide.span - slide.stride
            before = quotient(larger(cut + extra, 0) + int(auto_pad != "SAME_UPPER"), 2)
            after = cut - before
        if is_number(after) and after > -slide.stride and (after >= 0 or (axis, count) != (2, 3)):
            slides[axis] = slide._replace(before=before, after=max(after, 0))
            sizes.append(whole - (before + after))
        else:
            slides[axis], margins[axis] = slide._replace(before=0, after=0), (-before, -after)
            sizes.append(whole)
    y = x.like(_spread(x, w, list(slides.values()), [*sizes, group * w.dims[1]]))
    return x.like(with_bias(framed(y, margins).stored, bias))
