"""Each device's `normalize` and `window_sums` take the op's images in NHWC, the output last."""

from functools import partial
from typing import Any

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.images import by_images


def _apply(name: str, space: Workspace, *arguments: Any) -> tuple[DeviceArray]:
    *inputs, attrs = arguments
    output = space.result()
    if output.size:
        compute = partial(getattr(part("lrn", space.kind), name), space, attrs)
        by_images(space, attrs.data_format, compute, inputs, output, widens=False)
    return (output,)


KERNELS = {
    "LRN": partial(_apply, "normalize"),
    "LRNGrad": partial(_apply, "normalize"),
    "LRNWindowSum": partial(_apply, "window_sums"),
}
