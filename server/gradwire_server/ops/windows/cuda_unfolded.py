"""A convolution as products: each tile of windows is unfolded into a matrix for each group.

Factors of 16 bits stay as they are, and whatever adds products up is float32.
"""

from collections.abc import Iterator

from gradwire._shared.tensors import FLOAT32, DType
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.elementwise.kernels import add_to, converted
from gradwire_server.ops.products.cuda import multiply
from gradwire_server.ops.shapes.kernels import copy, zeroed
from gradwire_server.ops.windows.cuda_launch import launch, unfold
from gradwire_server.ops.windows.layout import Layout

# A product this large fills a card, and its launches take a small part of its time.
_TILE_ELEMENTS = 1 << 23
# Tiles start at a multiple of this, so that every view of them is aligned.
_ALIGNED_ROWS = 8


def _tiles(
    space: Workspace, layout: Layout, pooled: DeviceArray, dtype: DType
) -> Iterator[tuple[int, DeviceArray, DeviceArray, DeviceArray]]:
    """Each one's first pixel, room for its windows, and its rows of a tensor like the output.

    Those come twice, by group: as a view, and as contiguous memory. For one group they are one.
    """
    groups, depth, width = layout.groups, layout.depth, layout.filters // layout.groups
    whole = pooled.reshape(-1, groups, width)
    fitting = _TILE_ELEMENTS // (groups * max(depth, width)) // _ALIGNED_ROWS
    rows = min(len(whole), max(1, fitting) * _ALIGNED_ROWS)
    windows = space.scratch((groups * rows * depth,), dtype)
    spare = space.scratch((rows * layout.filters * (groups > 1),), pooled.dtype)
    for first in range(0, len(whole), rows):
        part = whole[first : first + rows]
        packed = (spare[: part.size] if groups > 1 else part).reshape(groups, len(part), width)
        unfolded = windows[: groups * len(part) * depth].reshape(groups, len(part), depth)
        yield first, unfolded, part.swapaxes(0, 1) if groups > 1 else packed, packed


def _by_group(layout: Layout, filter: DeviceArray) -> DeviceArray:
    return filter.reshape(layout.depth, layout.groups, -1).swapaxes(0, 1)


def _packed(space: Workspace, layout: Layout, filter: DeviceArray) -> DeviceArray:
    if layout.groups == 1:
        return filter.reshape(1, layout.depth, -1)
    view = _by_group(layout, filter)
    return copy(space, view, space.scratch(view.shape, view.dtype))


def _move(space: Workspace, source: DeviceArray, target: DeviceArray) -> DeviceArray:
    return target if source is target else copy(space, source, target)


def forward(
    space: Workspace,
    layout: Layout,
    filter: DeviceArray,
    x: DeviceArray,
    y: DeviceArray,
    fill: DeviceArray,
) -> None:
    weights = _packed(space, layout, filter)
    for first, windows, view, packed in _tiles(space, layout, y, x.dtype):
        unfold(layout, x, fill, first, windows)
        multiply(space, windows, weights, packed, False, False)
        _move(space, packed, view)


def for_input(
    space: Workspace, layout: Layout, filter: DeviceArray, g: DeviceArray, dx: DeviceArray
) -> None:
    weights = _packed(space, layout, filter)
    if dx.itemsize > 2:
        _fold(space, layout, weights, g, dx)
        return
    # A few images at a time, so that the sums' memory ignores the batch.
    step = max(1, _TILE_ELEMENTS * len(dx) // dx.size)
    for start in range(0, len(dx), step):
        with space.scratch_scope():
            part = dx[start : start + step]
            sums = space.scratch(part.shape, FLOAT32)
            _fold(space, layout, weights, g[start : start + step], sums)
            copy(space, converted(space, sums, dx.dtype), part)
            del sums


def _fold(
    space: Workspace, layout: Layout, weights: DeviceArray, g: DeviceArray, dx: DeviceArray
) -> None:
    line = layout.width * layout.channels
    zeroed(space, dx)
    for first, windows, view, packed in _tiles(space, layout, g, dx.dtype):
        count = windows.shape[1]
        multiply(space, _move(space, view, packed), weights, windows, False, True)
        span = (layout.window_height - 1) * layout.row_dilation + 1
        top, bottom = _row(layout, first, 0), _row(layout, first + count - 1, span)
        if top < bottom:
            launch("fold", layout, (bottom - top) * line, dx, windows, first, count, top * line)


def _row(layout: Layout, pixel: int, down: int) -> int:
    """The batch's row that lies that far below the top of the pixel's window, within its image."""
    image, row = divmod(pixel // layout.columns, layout.rows)
    inside = min(layout.height, max(0, row * layout.row_stride - layout.top + down))
    return image * layout.height + inside


def for_filter(
    space: Workspace,
    layout: Layout,
    x: DeviceArray,
    g: DeviceArray,
    filter: DeviceArray,
    fill: DeviceArray,
) -> None:
    target = _by_group(layout, filter)
    sums, terms = (space.scratch(target.shape, filter.dtype) for _ in range(2))
    for first, windows, view, packed in _tiles(space, layout, g, x.dtype):
        unfold(layout, x, fill, first, windows)
        multiply(space, windows, _move(space, view, packed), terms if first else sums, True, False)
        if first:
            add_to(space, sums, terms)
    copy(space, sums, target)
