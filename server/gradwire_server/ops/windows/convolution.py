"""Brings each convolution to NHWC, a dtype that the device multiplies, and one of three methods.

Those see the filter with its axes in the usual order. On the CPU it may be a transposed view.
"""

from functools import partial
from typing import Any

from gradwire._shared.declarations.convolution import slides
from gradwire._shared.declarations.images import in_nhwc
from gradwire._shared.tensors import INTEGERS, Shape, compute_dtype
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.kernels import add_to, converted
from gradwire_server.ops.images import by_images
from gradwire_server.ops.shapes.kernels import copy, zeroed
from gradwire_server.ops.widening import in_float32
from gradwire_server.ops.windows import pointwise
from gradwire_server.ops.windows.declarations import USUAL_ORDER
from gradwire_server.ops.windows.layout import Layout


def _way(name: str, space: Workspace, attrs: Any, x: DeviceArray, filter: Shape, y: Any) -> Any:
    """That function of the fitting module. It takes the two given tensors, then the third.

    With it comes whether the given ones must have 32 bits or more.
    """
    image, filters = in_nhwc(x.shape, attrs.data_format), in_nhwc(y.shape, attrs.data_format)[3]
    # The filter's size tells the groups of either kind of op.
    groups = image[3] * filters // (filter[2] * filter[3])
    layout = Layout.of(slides(attrs, image, filter), image[3], filters, groups)
    shapes = x.shape, filter, y.shape
    widens = not (space.kind == "cuda" and part("products", "cuda").takes_halves(x.dtype, *shapes))
    if pointwise.fits(layout):
        module: Any = pointwise
    elif 1 < groups == layout.channels and x.dtype not in INTEGERS:
        module, widens = part("windows", space.kind).depthwise, True
    else:
        module = part("windows", space.kind).dense
    return partial(getattr(module, name), space, layout), widens


def _filter_order(attrs: Any) -> tuple[int, ...]:
    return getattr(attrs, "filter_order", USUAL_ORDER)


def _needs_a_copy(space: Workspace, attrs: Any) -> bool:
    return space.kind != "cpu" and _filter_order(attrs) != USUAL_ORDER


def _prepared(space: Workspace, x: DeviceArray, widens: bool) -> DeviceArray:
    return converted(space, x, compute_dtype(x.dtype)) if widens and x is not None else x


def _through_filter(
    name: str, space: Workspace, given: DeviceArray, filter: DeviceArray, attrs: Any, *fill: Any
) -> Any:
    """From one of the two images to the other."""
    output = space.result()
    if not (given.size and output.size):
        return (zeroed(space, output),)
    x, y = (given, output) if name == "forward" else (output, given)
    way, widens = _way(name, space, attrs, x, filter.transpose(_filter_order(attrs)).shape, y)
    weights, *more = (_prepared(space, tensor, widens) for tensor in (filter, *fill))
    weights = weights.transpose(_filter_order(attrs))
    if _needs_a_copy(space, attrs):
        weights = copy(space, weights, space.scratch(weights.shape, weights.dtype))

    def compute(*images: DeviceArray) -> None:
        way(weights, *images, *more)

    by_images(space, attrs.data_format, compute, [given], output, widens=widens)
    return (output,)


def _fill(rest: tuple[Any, ...]) -> DeviceArray:
    """A folded op has the value of its padding before its attrs."""
    return rest[0] if len(rest) > 1 else None


def forward(space: Workspace, input: DeviceArray, filter: DeviceArray, *rest: Any) -> Any:
    return _through_filter("forward", space, input, filter, rest[-1], _fill(rest))


def for_input(space: Workspace, sizes: Any, filter: DeviceArray, g: DeviceArray, attrs: Any) -> Any:
    return _through_filter("for_input", space, g, filter, attrs)


def for_filter(space: Workspace, input: DeviceArray, sizes: Any, g: DeviceArray, *rest: Any) -> Any:
    output, attrs = space.result(), rest[-1]
    if not (input.size and g.size):
        return (zeroed(space, output),)
    way, widens = _way("for_filter", space, attrs, input, sizes, g)
    fill = _prepared(space, _fill(rest), widens)

    def write(stored: DeviceArray, *images: DeviceArray) -> None:
        view = stored.transpose(_filter_order(attrs))
        target = space.scratch(view.shape, view.dtype) if _needs_a_copy(space, attrs) else view
        way(*images, target, fill)
        if target is not view:
            copy(space, target, view)

    def compute(total: DeviceArray) -> None:
        is_first = True

        def add(*images: DeviceArray) -> None:
            nonlocal is_first
            write(term := total if is_first else space.scratch(total.shape, total.dtype), *images)
            if not is_first:
                add_to(space, total, term)
            is_first = False

        by_images(space, attrs.data_format, add, [input, g], widens=widens)

    in_float32(space, compute, [], [output])
    return (output,)
