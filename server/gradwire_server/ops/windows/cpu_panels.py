"""Moves a filter, with its axes in any order, to and from the panels that the kernels use.

For each group and each tap, a filter is a matrix: its rows are summed over, and its columns are the
result's channels. A panel holds as many columns as a tile of registers does, tap after tap. Then
come the rows that stand for padding: for each band of rows and each tap, the band's sum times the
padding's value. With those a kernel can skip padding, and an infinite weight on it still gives NaN.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gradwire._shared.tensors import Array, DType
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import INT32, Lanes, branch, where
from gradwire_server.cpu.native import Local, count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_tile import Tile, least, multiply_add, prefetch, tile_for
from gradwire_server.ops.windows.cpu_pixels import gathered, pieces, return_unless, up_to, zeros
from gradwire_server.ops.windows.cpu_transforms import BY_SIDE, FiniteCheck, mixed_both_ways
from gradwire_server.ops.windows.layout import Layout

# Panels are made and used in chunks of about this many elements, which stay in the cache.
CHUNK_ELEMENTS = 1 << 19
_BAND, _ROWS_AHEAD = 32, 8
# From this depth on, a spare row follows each tap's, so that taps fall into different cache sets.
_LEAST_SPACED = 64
_STEP_ELEMENTS = 1 << 16


class Panels(NamedTuple):
    """It holds ints in Python, and Lanes in a kernel."""

    window_height: Any
    window_width: Any
    groups: Any
    # Of each matrix.
    depth: Any
    columns: Any
    # The filter's own strides, in elements.
    down: Any
    across: Any
    group_stride: Any
    row_stride: Any
    column_stride: Any
    # The panels in a group, the bands in a matrix, and the rows from one tap to the next.
    each: Any
    bands: Any
    tap_rows: Any
    # The elements from one panel to the next.
    size: Any

    @property
    def taps(self) -> Any:
        return self.window_height * self.window_width

    def filling(self, tile: Tile, band: Lanes, tap: Lanes) -> Any:
        """Where in a panel that row for padding is."""
        return (self.taps * (self.tap_rows + band) + tap) * tile.columns


def panels_of(
    layout: Layout, filter: Array, back: bool, side: int = 0, by_groups: bool = False
) -> tuple[Tile, Panels]:
    """With `back` the columns are the input's channels. With a `side`, taps are Winograd's points.

    `by_groups` makes one matrix of a depthwise filter, with a column for each group.
    """
    groups = layout.groups
    depth, columns = layout.channels // groups, layout.filters // groups
    down, across, row, column = (stride // filter.itemsize for stride in filter.strides)
    # DepthwiseConv2dNative's filter has the groups on its third axis.
    group = columns * column if filter.shape[3] == layout.filters else row
    if by_groups:
        groups, depth, columns, row, column = 1, columns, groups, column, group
    elif back:
        depth, columns, row, column = columns, depth, column, row
    tile, bands = _tile(columns, filter.dtype), pieces(depth, _BAND)
    tap_rows = depth + (depth >= _LEAST_SPACED)
    rows = (side + 1) ** 2 * tap_rows if side else layout.taps * (tap_rows + bands)
    sizes = layout.window_height, layout.window_width, groups, depth, columns
    packing = pieces(columns, tile.columns), bands, tap_rows, rows * tile.columns
    return tile, Panels(*sizes, down, across, group, row, column, *packing)


def _tile(columns: int, dtype: DType) -> Tile:
    """A narrower one if the usual one would waste over an eighth of its work."""
    tile = tile_for(dtype)
    if columns <= tile.lanes:
        return tile._replace(vectors=1)
    return tile._replace(vectors=2) if 8 * (-columns % tile.columns) > columns else tile


def launch_over_bands(
    space: Workspace, kernel: Any, panels: Panels, chunk: range, parts: int, *arguments: Any
) -> None:
    """For `pack` and `unpack`, on the panels with these numbers."""
    step = max(1, _STEP_ELEMENTS * panels.bands // (panels.size * parts))
    space.launch(len(chunk) * panels.bands, step, kernel, panels, chunk.start, *arguments)


class _Strip:
    """A vector of a filter's columns. Lanes beyond the last column stand for that."""

    def __init__(self, first: Memory, panels: Panels, lanes: int, left: Lanes) -> None:
        self._first, self._panels, self._lanes = first, panels, lanes
        self._is_adjacent = (panels.column_stride == 1) & (left >= lanes)
        self._offsets = [least(left - 1, lane) * panels.column_stride for lane in range(lanes)]

    @contextmanager
    def each_tap(self, row: Lanes) -> Iterator[tuple[Lanes, Memory]]:
        panels, tap = self._panels, Local(row.like(0))
        with up_to(panels.window_height) as down, up_to(panels.window_width) as across:
            place = self._first + (row * panels.row_stride + down * panels.down)
            place += across * panels.across
            # The rows of a transposed filter lie too far apart for the CPU to foresee.
            prefetch(place + (_ROWS_AHEAD * panels.row_stride + tap.get() * panels.column_stride))
            yield tap.get(), place
            tap.set(tap.get() + 1)

    def load(self, place: Memory) -> Lanes:
        return branch(
            self._is_adjacent,
            lambda: place.load(self._lanes),
            lambda: gathered(place, self._offsets),
        )

    def store(self, place: Memory, value: Lanes) -> None:
        with place.code.if_else(self._is_adjacent.raw) as (whole, scattered):
            with whole:
                place.store(value)
            with scattered:
                # Backwards, so that the last column ends up with its own lane.
                for lane, offset in reversed(list(enumerate(self._offsets))):
                    place[offset] = value.wrap(place.code.extract_element(value.raw, INT32(lane)))


@contextmanager
def _each_row(
    tile: Tile, panels: Panels, first: Lanes, filter: Memory, span: Any, is_whole: bool
) -> Iterator[tuple[_Strip, Lanes, Lanes]]:
    """Gives a strip, where its panel has it, and a row.

    With `is_whole`, strips beyond the last column fill the panel up.
    """
    with count(*span) as unit:
        panel, top = unit / panels.bands, unit % panels.bands * _BAND
        group, start = (first + panel) / panels.each, (first + panel) % panels.each * tile.columns
        width = (
            start.like(tile.columns) if is_whole else least(panels.columns - start, tile.columns)
        )
        with up_to(width, tile.lanes) as within:
            column = least(start + within, panels.columns - 1)
            corner = filter + (group * panels.group_stride + column * panels.column_stride)
            strip = _Strip(corner, panels, tile.lanes, panels.columns - column)
            with count(top, least(top + _BAND, panels.depth)) as row:
                yield strip, panel * panels.size + within, row


@generated
def pack(tile: Tile, side: int, sizes: Any, first: Lanes, *operands: Any) -> None:
    """With no `fill` it leaves out the rows for padding."""
    is_wanted, filter, packed, fill, *span = operands
    return_unless(is_wanted[0] != 0)
    panels, lanes = Panels(*sizes), tile.lanes
    square = Memory.on_stack(filter.code, filter.dtype, max(1, side * side) * lanes)
    with _each_row(tile, panels, first, filter, span, is_whole=True) as (strip, offset, row):
        target, apart = packed + offset + row * tile.columns, panels.tap_rows * tile.columns
        with strip.each_tap(row) as (tap, place):
            weights = strip.load(place)
            (square + tap * lanes if side else target + tap * apart).store(weights)
            if fill is not None:
                total = packed + offset + panels.filling(tile, row / _BAND, tap)
                so_far = where(row % _BAND == 0, 0, total.load(lanes))
                total.store(multiply_add(weights, fill[0].spread(lanes), so_far))
        if side:
            taps = [(square + at * lanes).load(lanes) for at in range(side * side)]
            for point, value in enumerate(mixed_both_ways(BY_SIDE[side].g, taps)):
                (target + point * apart).store(value)


@generated
def unpack(tile: Tile, side: int, sizes: Any, first: Lanes, *operands: Any) -> None:
    """Adds up `parts` sets of panels. With a `side`, it sets `flag` if a result is not finite.

    With none, it does nothing unless `flag` is set.
    """
    flag, filter, sums, parts, part_size, *span = operands
    if not side:
        return_unless(flag[0] != 0)
    panels, lanes = Panels(*sizes), tile.lanes
    square = Memory.on_stack(filter.code, filter.dtype, (side + 1) ** 2 * lanes)
    check = FiniteCheck(zeros(filter, lanes))

    def total(place: Memory) -> Lanes:
        value = Local(place.load(lanes))
        with count(parts.like(1), parts) as part:
            value.set(value.get() + (place + part * part_size).load(lanes))
        return value.get()

    with _each_row(tile, panels, first, filter, span, is_whole=False) as (strip, offset, row):
        source, apart = sums + offset + row * tile.columns, panels.tap_rows * tile.columns
        if side:
            with up_to(row.like((side + 1) ** 2)) as point:
                (square + point * lanes).store(total(source + point * apart))
            points = [(square + at * lanes).load(lanes) for at in range((side + 1) ** 2)]
            check.add(taps := mixed_both_ways(BY_SIDE[side].g.T, points))
            for at, value in enumerate(taps):
                (square + at * lanes).store(value)
        with strip.each_tap(row) as (tap, place):
            value = (square + tap * lanes).load(lanes) if side else total(source + tap * apart)
            strip.store(place, value)
    if side:
        check.report(flag)
