"""The kernels of Winograd's convolution: see cpu_transforms.py.

They take one row of a patch's points at a time, so that many patches fit the cache.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.tensors import FLOAT32, Array
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.native import count
from gradwire_server.ops.products.cpu_tile import (
    Matrix,
    Size,
    Tile,
    least,
    multiply_add,
    multiply_block,
    store_to,
)
from gradwire_server.ops.windows.cpu_panels import Panels
from gradwire_server.ops.windows.cpu_partial_sums import adding_to, each_unit
from gradwire_server.ops.windows.cpu_pixels import (
    Cursor,
    clamped,
    either,
    is_within,
    return_unless,
    up_to,
    zeros,
)
from gradwire_server.ops.windows.cpu_transforms import BY_SIDE, FiniteCheck, mixed, weighted_sum

# What a unit of work takes at once, at the most: patches, the filter's columns, and for its
# gradient its rows. A convolution takes all rows, and has room for so many elements of its input.
PATCHES, COLUMNS, ROWS, INPUT_ELEMENTS = 96, 128, 128, 1 << 18
# An odd number of cache lines, which either of those fits.
_STRIDE = 144


class Images(NamedTuple):
    """With the padding above and to the left."""

    data: Any
    height: Any
    width: Any
    channels: Any
    top: Any
    left: Any


class Grid(NamedTuple):
    """The patches in all, and down and across an image."""

    size: Any
    rows: Any
    columns: Any


class _Points:
    """For one row of points and some patches, a matrix for each point: patches by channels."""

    def __init__(self, data: Memory, stride: Size, most_patches: Size) -> None:
        # A spare row keeps the points of one patch in different cache sets.
        self._data, self._stride, self._apart = data, stride, (most_patches + 1) * stride

    def __getitem__(self, point: Size) -> Matrix:
        return Matrix(self._data + point * self._apart, self._stride)


class _Patches:
    """Takes some patches to and from one row of their points."""

    def __init__(self, tile: Tile, is_ragged: bool, grid: Grid, first: Lanes, size: Lanes) -> None:
        self._tile, self._is_ragged, self._grid = tile, is_ragged, grid
        self._first, self._size = first, size

    def expand(
        self, matrix: Array, down: Lanes, images: Images, channels: Any, points: _Points
    ) -> None:
        """`channels` is the first, their count, and how many to write, which may be more."""
        lanes, data, side = self._tile.lanes, images.data + channels[0], matrix.shape[1]
        # Every row of the matrix gets as many terms as the fullest has.
        terms = np.argsort(matrix == 0, axis=1, kind="stable")[:, : (matrix != 0).sum(1).max()]
        one = zeros(data, lanes).like(1)
        rows = [_chosen(down, down, x) for x in terms.T]
        weights = [_chosen(down, one, x) for x in np.take_along_axis(matrix, terms, 1).T]
        cursor = Cursor(self._first, self._grid.rows, self._grid.columns)
        with up_to(self._size) as patch:
            # A place in the padding reads the nearest pixel, times zero.
            image, top, left = cursor.next()
            lines, factors, offsets, masks = [], [], [], []
            for row, weight in zip([2 * top - images.top + x for x in rows], weights, strict=True):
                line = image * images.height + clamped(row, 0, images.height - 1)
                lines.append(data + line * (images.width * images.channels))
                factors.append(where(is_within(row, images.height), weight, 0))
            for column in [2 * left - images.left + at for at in range(side)]:
                offsets.append(clamped(column, 0, images.width - 1) * images.channels)
                masks.append(where(is_within(column, images.width), one, 0))
            with up_to(channels[2], lanes) as at:
                inside = channels[1] - at if self._is_ragged else None
                across = [
                    mask * weighted_sum(factors, [(x + at + by).load(lanes, inside) for x in lines])
                    for by, mask in zip(offsets, masks, strict=True)
                ]
                for point, value in enumerate(mixed(matrix, across)):
                    points[point].at(patch, at).store(value)

    def shrink(
        self, matrix: Array, down: Lanes, points: _Points, images: Images, channels: Any
    ) -> FiniteCheck:
        """Adds this row's share to the output. `channels` is the first, and their count."""
        lanes, data = self._tile.lanes, images.data + channels[0]
        check, nowhere = (
            FiniteCheck(zeros(data, lanes)),
            Memory.on_stack(data.code, FLOAT32, COLUMNS),
        )
        weights = [_chosen(down, zeros(data, lanes), x) for x in matrix.T]
        cursor = Cursor(self._first, self._grid.rows, self._grid.columns)
        with up_to(self._size) as patch:
            (image, top, left), places = cursor.next(), {}
            for i, j in np.ndindex(2, 2):
                row, column = 2 * top + i, 2 * left + j
                pixel = (image * images.height + row) * images.width + column
                is_inside = (row < images.height) & (column < images.width)
                places[i, j] = either(is_inside, data + pixel * images.channels, nowhere)
            with up_to(channels[1], lanes) as at:
                inside = channels[1] - at if self._is_ragged else None
                values = [points[x].at(patch, at).load(lanes) for x in range(len(matrix))]
                shares, totals = mixed(matrix.T, values), []
                for (i, j), place in places.items():
                    so_far = where(down == 0, 0, (place + at).load(lanes, inside))
                    totals.append(multiply_add(shares[j], weights[i], so_far))
                for place, total in zip(places.values(), totals, strict=True):
                    (place + at).store(total, inside)
                check.add(totals)
        return check


def _chosen(index: Lanes, like: Lanes, numbers: Sequence[Any]) -> Lanes:
    chosen = like.like(numbers[0])
    for at, number in enumerate(numbers[1:], 1):
        chosen = where(index == at, number, chosen)
    return chosen


def _give_up_unless_zero(fill: Memory, has_failed: Memory) -> None:
    with fill.code.if_then((fill[0] != 0).raw, likely=False):
        has_failed[0] = has_failed[0].like(1)
    return_unless(has_failed[0] == 0)


@generated
def convolve(tile: Tile, side: int, is_ragged: bool, *operands: Any) -> None:
    """It is shared over pairs of `most` patches and a block of `width` columns."""
    sizes, patches, x, y, packed, fill, has_failed, most, width, stride, start, stop = operands
    _give_up_unless_zero(fill, has_failed)
    panels, grid, x, y = Panels(*sizes), Grid(*patches), Images(*x), Images(*y)
    code, matrices, points = start.code, BY_SIDE[side], start.like(side + 1)
    inputs = _Points(Memory.on_stack(code, FLOAT32, INPUT_ELEMENTS), stride, most)
    room = Memory.on_stack(code, FLOAT32, (side + 1) * (PATCHES + 1) * _STRIDE)
    outputs, blocks = _Points(room, width | 16, most), (panels.columns + width - 1) / width
    with count(start, stop) as unit, up_to(points) as down:
        first, left = unit / blocks * most, unit % blocks * width
        size, columns = least(grid.size - first, most), least(panels.columns - left, width)
        some = _Patches(tile, is_ragged, grid, first, size)
        some.expand(matrices.b, down, x, (0, x.channels, x.channels), inputs)
        with up_to(points) as across, up_to(columns, tile.columns) as column:
            rows = (down * points + across) * panels.tap_rows * tile.columns
            b = Matrix(packed + ((left + column) / tile.columns * panels.size + rows), tile.columns)
            finish = store_to(outputs[across].starting_at(0, column))
            multiply_block(inputs[across], b, size, x.channels, tile.columns, finish, tile, True)
        some.shrink(matrices.a, down, outputs, y, (left, columns)).report(has_failed)


@generated
def for_filter(tile: Tile, side: int, is_ragged: bool, shared: Any, *operands: Any) -> None:
    """A block of the filter is one row of points, and `height` of the input's channels."""
    patches, x, g, fill, has_failed, height, start, stop = operands
    _give_up_unless_zero(fill, has_failed)
    grid, x, g, matrices = Grid(*patches), Images(*x), Images(*g), BY_SIDE[side]
    room, points = (side + 1) * (PATCHES + 1) * _STRIDE, start.like(side + 1)
    inputs, upstream = (
        _Points(Memory.on_stack(start.code, FLOAT32, room), _STRIDE, PATCHES) for _ in range(2)
    )
    with (
        each_unit(tile, shared, start, stop) as (panels, unit),
        count(unit.start, unit.stop, PATCHES) as first,
    ):
        down, top = unit.deep_block % points, unit.deep_block / points * height
        size, rows = least(unit.stop - first, PATCHES), least(panels.depth - top, height)
        whole = (unit.columns + tile.columns - 1) / tile.columns * tile.columns
        some = _Patches(tile, is_ragged, grid, first, size)
        some.expand(matrices.b, down, x, (top, rows, rows), inputs)
        some.expand(matrices.a, down, g, (unit.first_column, unit.columns, whole), upstream)
        with up_to(points) as across, up_to(unit.columns, tile.columns) as column:
            row = (down * points + across) * panels.tap_rows + top
            sums = unit.sums + (column / tile.columns * panels.size + row * tile.columns)
            finish = adding_to(sums, tile, unit.is_first & (first == unit.start))
            a, b = inputs[across].transposed(), upstream[across].starting_at(0, column)
            multiply_block(a, b, rows, size, tile.columns, finish, tile, whole_tiles=True)
