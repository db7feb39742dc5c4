from gradwire._shared.tensors import INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.windows.cuda_launch import launch
from gradwire_server.ops.windows.layout import Layout


def maximum(space: Workspace, layout: Layout, x: DeviceArray, y: DeviceArray) -> None:
    from_maxima(space, layout, x, x, y)


def from_maxima(
    space: Workspace, layout: Layout, x: DeviceArray, g: DeviceArray, output: DeviceArray
) -> None:
    launch("from_maxima", layout, output.size, output, x, g, None)


def to_maxima(
    space: Workspace, layout: Layout, x: DeviceArray, g: DeviceArray, dx: DeviceArray
) -> None:
    places = space.scratch(g.shape, INT64)
    # With places to write, the kernel leaves its output alone.
    launch("from_maxima", layout, g.size, dx, x, None, places)
    launch("from_windows", layout, dx.size, dx, g, places)


def mean(space: Workspace, layout: Layout, x: DeviceArray, y: DeviceArray) -> None:
    launch("mean", layout, y.size, y, x)


def spread(space: Workspace, layout: Layout, g: DeviceArray, dx: DeviceArray) -> None:
    launch("from_windows", layout, dx.size, dx, g, None)
