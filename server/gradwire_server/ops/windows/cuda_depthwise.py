from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.reductions.cuda import total
from gradwire_server.ops.windows.cuda_launch import launch
from gradwire_server.ops.windows.layout import Layout

# Enough threads to fill a large card, each with enough terms to pay for its partial sum.
_THREADS, _LEAST_TERMS = 1 << 20, 16


def forward(
    space: Workspace,
    layout: Layout,
    filter: DeviceArray,
    x: DeviceArray,
    y: DeviceArray,
    fill: DeviceArray,
) -> None:
    launch("depthwise", layout, y.size, y, x, fill, filter)


def for_input(
    space: Workspace, layout: Layout, filter: DeviceArray, g: DeviceArray, dx: DeviceArray
) -> None:
    launch("depthwise_for_input", layout, dx.size, dx, g, filter)


def for_filter(
    space: Workspace,
    layout: Layout,
    x: DeviceArray,
    g: DeviceArray,
    filter: DeviceArray,
    fill: DeviceArray,
) -> None:
    pixels = g.size // layout.filters
    parts = max(1, min(_THREADS // filter.size, pixels // _LEAST_TERMS))
    sums = space.scratch((1, parts, filter.size), x.dtype)
    launch("depthwise_for_filter", layout, sums.size, sums, x, fill, g, pixels, parts)
    total(space, sums, filter, 1)
