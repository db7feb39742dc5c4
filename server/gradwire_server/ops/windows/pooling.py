"""Brings each pool to NHWC, 32 bits or more, and a window over pixels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gradwire._shared.declarations.images import in_nhwc
from gradwire._shared.declarations.pooling import slides
from gradwire._shared.declarations.windows import Slide
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.images import by_images
from gradwire_server.ops.reductions.kernels import reduce_into
from gradwire_server.ops.windows.layout import Layout


def _pool(name: str, space: Workspace, attrs: Any, *inputs: DeviceArray) -> tuple[DeviceArray]:
    """Calls that function of the device with the layout, the inputs and the output."""
    output = space.result()
    if output.size == 0:
        return (output,)
    if inputs[-1].size == 0:
        # An image with no rows may have windows, all padding. Otherwise a gradient has no terms.
        reduce_into("Max" if name == "maximum" else "Sum", space, inputs[-1], (), output)
        return (output,)
    image = in_nhwc((output if name == "spread" else inputs[0]).shape, attrs.data_format)
    along, depth = slides(attrs, image, is_max=True)
    layout = Layout.of(along, image[3])
    if depth > 1:
        # Each window's channels are then a tiny image of one row.
        layout = Layout.of([Slide(n, n, 1, 1, 0, 1) for n in (1, depth)], 1)
    compute = partial(getattr(part("windows", space.kind).pools, name), space, layout)
    by_images(space, attrs.data_format, compute, list(inputs), output)
    return (output,)


KERNELS: dict[str, Callable[..., Any]] = {
    "MaxPool": lambda space, x, attrs: _pool("maximum", space, attrs, x),
    "MaxPoolGrad": lambda space, x, y, g, attrs: _pool("to_maxima", space, attrs, x, g),
    "MaxPoolGradGrad": lambda space, x, y, g, attrs: _pool("from_maxima", space, attrs, x, g),
    "AvgPool": lambda space, x, attrs: _pool("mean", space, attrs, x),
    "AvgPoolGrad": lambda space, shape, g, attrs: _pool("spread", space, attrs, g),
}
