"""A 1x1 convolution that skips no pixel is a plain product."""

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.windows.layout import Layout


def fits(layout: Layout) -> bool:
    steps = layout.taps, layout.groups, layout.row_stride, layout.column_stride
    return max(steps) == 1 and (layout.rows, layout.columns) == (layout.height, layout.width)


def _multiply(space: Workspace, *tensors: DeviceArray, flip_a: bool, flip_b: bool) -> None:
    matrices = [x.reshape(1, -1, x.shape[3]) for x in tensors]
    part("products", space.kind).multiply(space, *matrices, flip_a, flip_b)


def _as_stored(filter: DeviceArray) -> tuple[DeviceArray, bool]:
    """Also whether that is its transpose."""
    is_flipped = filter.strides[3] > filter.strides[2]
    return filter.swapaxes(2, 3) if is_flipped else filter, is_flipped


def forward(
    space: Workspace,
    layout: Layout,
    filter: DeviceArray,
    x: DeviceArray,
    y: DeviceArray,
    fill: DeviceArray,
) -> None:
    stored, is_flipped = _as_stored(filter)
    _multiply(space, x, stored, y, flip_a=False, flip_b=is_flipped)


def for_input(
    space: Workspace, layout: Layout, filter: DeviceArray, g: DeviceArray, dx: DeviceArray
) -> None:
    stored, is_flipped = _as_stored(filter)
    _multiply(space, g, stored, dx, flip_a=False, flip_b=not is_flipped)


def for_filter(
    space: Workspace,
    layout: Layout,
    x: DeviceArray,
    g: DeviceArray,
    filter: DeviceArray,
    fill: DeviceArray,
) -> None:
    stored, is_flipped = _as_stored(filter)
    _multiply(space, *((g, x) if is_flipped else (x, g)), stored, flip_a=True, flip_b=False)
