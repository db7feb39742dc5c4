"""The common float32 layers with under half the multiplications: see cpu_transforms.py.

Any other layer goes to cpu_direct.py. So does one whose result is not finite, or whose padding is
not zeros: the direct launches always follow, and do nothing unless a flag says so.
"""

import math

import numpy as np

from gradwire._shared.tensors import FLOAT32, INT64, Array
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.windows import cpu_direct, cpu_patches
from gradwire_server.ops.windows.cpu_panels import launch_over_bands, pack, panels_of
from gradwire_server.ops.windows.cpu_partial_sums import Blocks, sum_in_parts
from gradwire_server.ops.windows.cpu_patches import (
    COLUMNS,
    INPUT_ELEMENTS,
    PATCHES,
    ROWS,
    Grid,
    Images,
)
from gradwire_server.ops.windows.cpu_pixels import ALWAYS, evenly, pieces, read_only
from gradwire_server.ops.windows.cpu_runs import runs_along
from gradwire_server.ops.windows.cpu_transforms import BY_SIDE
from gradwire_server.ops.windows.layout import Layout

_LEAST_CHANNELS, _MOST_CHANNELS = 32, 2048
# Of a filter at its points.
_MOST_ELEMENTS = 1 << 22
# The transforms add this share to the products, and the filter's as much as so many patches.
_OVERHEAD, _FILTER_PATCHES = 0.25, 16
# A unit of work has fewer patches, down to this many, to make so many units.
_LEAST_PATCHES, _UNITS = 36, 8
_ZERO = read_only(0, FLOAT32)


def forward(
    space: Workspace, layout: Layout, filter: Array, x: Array, y: Array, fill: Array | None
) -> None:
    is_wanted = _convolve(space, layout, filter, x, y, fill, back=False)
    cpu_direct.forward(space, layout, filter, x, y, fill, is_wanted)


def for_input(space: Workspace, layout: Layout, filter: Array, g: Array, dx: Array) -> None:
    is_wanted = _convolve(space, layout, filter, g, dx, None, back=True)
    cpu_direct.for_input(space, layout, filter, g, dx, is_wanted)


def for_filter(
    space: Workspace, layout: Layout, x: Array, g: Array, filter: Array, fill: Array | None
) -> None:
    is_wanted = _sum(space, layout, x, g, filter, fill)
    cpu_direct.for_filter(space, layout, x, g, filter, fill, is_wanted)


def _grid(y: Array) -> Grid:
    rows, columns = (pieces(size, 2) for size in y.shape[1:3])
    return Grid(len(y) * rows * columns, rows, columns)


def _pays(layout: Layout, y: Array) -> bool:
    side, channels = layout.window_height, (layout.channels, layout.filters)
    steps = layout.row_stride, layout.column_stride, layout.row_dilation, layout.column_dilation
    is_plain = max(*steps, layout.groups) == 1 and layout.window_width == side
    if not (y.dtype == FLOAT32 and is_plain and side in BY_SIDE):
        return False
    points = (side + 1) ** 2
    is_deep = min(channels) >= _LEAST_CHANNELS and max(channels) <= _MOST_CHANNELS
    direct = len(y) * math.prod([runs_along(slide, False).terms for slide in layout.slides])
    is_quicker = bool(points * (_grid(y).size * (1 + _OVERHEAD) + _FILTER_PATCHES) < direct)
    return is_deep and points * math.prod(channels) <= _MOST_ELEMENTS and is_quicker


def _images(x: Array, top: int = 0, left: int = 0) -> Images:
    return Images(x, x.shape[1], x.shape[2], x.shape[3], top, left)


def _convolve(
    space: Workspace,
    layout: Layout,
    filter: Array,
    x: Array,
    y: Array,
    fill: Array | None,
    back: bool,
) -> Array:
    """Gives the flag. The gradient for the input is a convolution by the filter turned round."""
    if not _pays(layout, y):
        return ALWAYS
    side, grid, corner = layout.window_height, _grid(y), (layout.top, layout.left)
    if back:
        filter, corner = filter[::-1, ::-1], (side - 1 - corner[0], side - 1 - corner[1])
    tile, panels = panels_of(layout, filter, back, side)
    width = evenly(panels.columns, COLUMNS, tile.columns)
    blocks, stride = pieces(panels.columns, width), pieces(panels.depth, 16) * 16 | 16
    most = min(PATCHES, max(_LEAST_PATCHES, grid.size * blocks // _UNITS))
    fitting = INPUT_ELEMENTS // ((side + 1) * stride) - 1
    most = evenly(grid.size, min(most, fitting) // tile.rows * tile.rows, tile.rows)
    is_ragged = bool(panels.depth % tile.lanes or panels.columns % tile.lanes)
    has_failed: Array = space.upload(np.zeros(1, INT64))
    with space.scratch_scope():
        packed, chunk = space.scratch((panels.each * panels.size,), FLOAT32), range(panels.each)
        launch_over_bands(space, pack(tile, side), panels, chunk, 1, ALWAYS, filter, packed, None)
        given = panels, grid, _images(x, *corner), _images(y), packed
        rest = _ZERO if fill is None else fill, has_failed, most, width, stride
        kernel = cpu_patches.convolve(tile, side, is_ragged)
        space.launch(pieces(grid.size, most) * blocks, 1, kernel, *given, *rest)
    return has_failed


def _sum(
    space: Workspace, layout: Layout, x: Array, g: Array, filter: Array, fill: Array | None
) -> Array:
    """Gives the flag."""
    if not _pays(layout, g):
        return ALWAYS
    side, grid = layout.window_height, _grid(g)
    tile, panels = packing = panels_of(layout, filter, False, side)
    height = evenly(panels.depth, ROWS, tile.lanes)
    blocks = Blocks(
        (side + 1) * pieces(panels.depth, height), COLUMNS, (side + 1) * height, PATCHES
    )
    is_ragged = bool(panels.depth % tile.lanes or panels.columns % tile.columns)
    has_failed: Array = space.upload(np.zeros(1, INT64))
    images = _images(x, layout.top, layout.left), _images(g)
    given = grid, *images, _ZERO if fill is None else fill, has_failed, height
    kernel = cpu_patches.for_filter(tile, side, is_ragged)
    with space.scratch_scope():
        sum_in_parts(space, packing, blocks, grid.size, side, has_failed, filter, kernel, *given)
    return has_failed
