"""A 1x1 convolution that skips no pixel is a plain product."""

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.windows.layout import Layout

# A product is not cut along its depth, so a deeper one is shared in tiles too narrow for BLAS.
_MOST_TERMS = 1 << 14


def fits(layout: Layout) -> bool:
    steps = layout.taps, layout.groups, layout.row_stride, layout.column_stride
    return max(steps) == 1 and (layout.rows, layout.columns) == (layout.height, layout.width)


def _multiply(space: Workspace, *tensors: DeviceArray, flip_a: bool, flip_b: bool) -> None:
    matrices = [x.reshape(1, -1, x.shape[3]) for x in tensors]
    part("products", space.kind).multiply(space, *matrices, flip_a, flip_b)


def forward(
    space: Workspace, layout: Layout, filter: DeviceArray, x: DeviceArray, y: DeviceArray
) -> None:
    _multiply(space, x, filter, y, flip_a=False, flip_b=False)


def for_input(
    space: Workspace, layout: Layout, filter: DeviceArray, g: DeviceArray, dx: DeviceArray
) -> None:
    _multiply(space, g, filter, dx, flip_a=False, flip_b=True)


def for_filter(
    space: Workspace, layout: Layout, x: DeviceArray, g: DeviceArray, filter: DeviceArray
) -> None:
    if x.size // layout.channels <= _MOST_TERMS:
        _multiply(space, x, g, filter, flip_a=True, flip_b=False)
    else:
        part("windows", space.kind).dense.for_filter(space, layout, x, g, filter)
