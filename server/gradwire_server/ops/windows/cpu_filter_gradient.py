"""A convolution's gradient for its filter: the windows, transposed, times the upstream gradient."""

from typing import Any, NamedTuple

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import lanes as types
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_tile import Matrix, Tile, least, multiply_add, multiply_block
from gradwire_server.ops.windows.cpu_panels import Panels, panels_of
from gradwire_server.ops.windows.cpu_partial_sums import (
    Blocks,
    Unit,
    add_to,
    adding_to,
    each_unit,
    sum_in_parts,
)
from gradwire_server.ops.windows.cpu_pixels import (
    ALWAYS,
    Corners,
    clamped,
    either,
    evenly,
    gathered,
    is_within,
    load_part,
    pieces,
    read_only,
    return_unless,
    up_to,
    zeros,
)
from gradwire_server.ops.windows.layout import Layout

# A block of the filter, and the pixels whose windows are copied out for it at once. All of that
# stays in the L2 cache.
_ROWS, _COLUMNS, _PIXELS = 192, 128, 160
# From one window's copy to the next: an odd number of cache lines, with room for an overrun.
_WINDOW_STRIDE = _ROWS + 16
# For a depthwise filter: a block's channels, and the taps and the pixels that it takes at once.
_CHANNELS, _TAPS, _LISTED_PIXELS = 256, 9, 32
# In multiplications: copying an element, and a product by elements.
_MOVE_COST, _DEPTHWISE_COST = 16, 8


class _Stretches(NamedTuple):
    """A window is copied in stretches of adjacent elements: a tap each, or a row of taps."""

    total: Any
    in_a_row: Any
    length: Any
    # The rows of a panel from one to the next.
    rows: Any
    # A block has so many whole ones, or else one of so many pieces of one, each so long.
    together: Any
    pieces: Any
    piece_length: Any


def for_filter(
    space: Workspace,
    layout: Layout,
    x: Array,
    g: Array,
    filter: Array,
    fill: Array | None,
    is_wanted: Array = ALWAYS,
) -> None:
    multiplier = layout.filters // layout.groups
    is_depthwise = layout.groups == layout.channels > multiplier
    tile, panels = packing = panels_of(layout, filter, back=False, by_groups=is_depthwise)
    given: tuple[Any, ...] = layout, x, g, read_only(0, x.dtype) if fill is None else fill
    if is_depthwise:
        taps = evenly(layout.taps, _TAPS)
        deep = pieces(layout.taps, taps) * multiplier
        blocks = Blocks(deep, _CHANNELS, _DEPTHWISE_COST * taps, _LISTED_PIXELS)
        kernel = _by_elements(tile, taps, layout.channels % tile.lanes != 0, multiplier > 1)
    else:
        cut = _stretches(layout, panels, tile)
        work = cut.together * cut.piece_length + _MOVE_COST
        blocks = Blocks(pieces(cut.total, cut.together) * cut.pieces, _COLUMNS, work, _PIXELS)
        kernel, given = _by_products(tile), (is_wanted, cut, *given)
    pixels = g.size // layout.filters
    sum_in_parts(space, packing, blocks, pixels, 0, is_wanted, filter, kernel, *given)


def _stretches(layout: Layout, panels: Panels, tile: Tile) -> _Stretches:
    is_packed = panels.tap_rows == panels.depth
    is_adjacent = is_packed and layout.groups == layout.column_dilation == 1
    taps = layout.window_width if is_adjacent else 1
    stretches, length = layout.taps // taps, taps * panels.depth
    together = evenly(stretches, _ROWS // length if is_packed else 1)
    piece = min(length, evenly(length, _ROWS, tile.rows))
    sizes = stretches, layout.window_width // taps, length, taps * panels.tap_rows
    return _Stretches(*sizes, together, pieces(length, piece), piece)


class _Windows:
    """Copies out the part of a window that one block of the filter needs."""

    def __init__(
        self, layout: Any, cut: _Stretches, panels: Panels, unit: Unit, x: Memory, fill: Lanes
    ) -> None:
        self._layout, self._cut, self._x, self._fill = layout, cut, x, fill
        first = unit.deep_block / cut.pieces * cut.together
        skipped = unit.deep_block % cut.pieces * cut.piece_length
        self._count = least(cut.total - first, cut.together)
        self._length = least(cut.length - skipped, cut.piece_length)
        self._first = first / cut.in_a_row, first % cut.in_a_row
        self._channel = unit.group * panels.depth + skipped
        self.first_row, self.rows = first * cut.rows + skipped, self._count * self._length

    def copy(self, corner: tuple[Lanes, Lanes, Lanes], target: Memory) -> Lanes:
        """Gives whether any of it lies inside the image."""
        layout, (image, top, left), length = self._layout, corner, self._length
        line, lanes = layout.width * layout.channels, self._fill.count
        assert lanes is not None
        (down, across), copied = map(Local, self._first), Local(length.like(0))
        with up_to(self._count) as number:
            row = top + down.get() * layout.row_dilation
            start = (left + across.get() * layout.column_dilation) * layout.channels + self._channel
            inside = where(is_within(row, layout.height), length, 0)
            first, stop = clamped(-start, 0, inside), clamped(line - start, 0, inside)
            source, stretch = self._x + ((image + row) * line + start), target + number * length
            # Each loop may overrun, so they go from left to right.
            with up_to(first, lanes) as at:
                (stretch + at).store(self._fill)
            with count(first, stop, lanes) as at:
                (stretch + at).store(load_part(source + at, lanes, stop - at))
            with count(stop, length, lanes) as at:
                (stretch + at).store(self._fill)
            copied.set(copied.get() + (stop - first))
            ends_row = across.get() + 1 == self._cut.in_a_row
            down.set(where(ends_row, down.get() + 1, down.get()))
            across.set(where(ends_row, 0, across.get() + 1))
        return copied.get() > 0


@generated
def _by_products(tile: Tile, shared: Any, is_wanted: Memory, *operands: Any) -> None:
    cut, sizes, x, g, fill, start, stop = operands
    return_unless(is_wanted[0] != 0)
    layout: Any = Layout(*sizes)
    code, lanes, fill = x.code, tile.lanes, fill[0].spread(tile.lanes)
    copies = Matrix(Memory.on_stack(code, x.dtype, _PIXELS * _WINDOW_STRIDE), _WINDOW_STRIDE)
    # A spare row keeps the panels of one pixel in different cache sets.
    upstream = Memory.on_stack(code, x.dtype, (_PIXELS + 1) * _COLUMNS)
    with each_unit(tile, shared, start, stop) as (panels, unit):
        windows = _Windows(layout, _Stretches(*cut), panels, unit, x, fill)
        corners, pixel = Corners(layout, unit.start), Local(unit.start)
        columns = g + (unit.group * panels.columns + unit.first_column)
        with repeat(code, lambda: pixel.get() < unit.stop):
            is_first, kept = unit.is_first & (pixel.get() == unit.start), Local(start.like(0))
            with repeat(code, lambda: (pixel.get() < unit.stop) & (kept.get() < _PIXELS)):
                is_inside = windows.copy(corners.next(), copies.at(kept.get()))
                source, target = columns + pixel.get() * layout.filters, kept.get() * tile.columns
                # A window that is all padding adds nothing, unless it makes a NaN.
                terms = Local(zeros(x, lanes) != 0)
                with up_to(unit.columns, tile.columns) as column:
                    for at in range(0, tile.columns, lanes):
                        values = load_part(source + column + at, lanes, unit.columns - column - at)
                        (upstream + (column * (_PIXELS + 1) + target + at)).store(values)
                        terms.set(terms.get() | (values * fill != 0))
                kept.set(where(is_inside | terms.get().any(), kept.get() + 1, kept.get()))
                pixel.set(pixel.get() + 1)
            with up_to(unit.columns, tile.columns) as column:
                rows = column / tile.columns * panels.size + windows.first_row * tile.columns
                b = Matrix(upstream + column * (_PIXELS + 1), tile.columns)
                sizes = windows.rows, kept.get(), tile.columns
                finish = adding_to(unit.sums + rows, tile, is_first)
                multiply_block(copies.transposed(), b, *sizes, finish, tile, whole_tiles=True)


@generated
def _by_elements(tile: Tile, taps: int, is_ragged: bool, multiplies: bool, *operands: Any) -> None:
    """Each tap's sums stay in a register. A tap in the padding reads a pixel of `fill`.

    A block has some taps, and one of the filters that each channel has.
    """
    shared, sizes, x, g, fill, start, stop = operands
    layout: Any = Layout(*sizes)
    code, lanes = x.code, tile.lanes
    addresses = Matrix(Memory.on_stack(code, INT64, _LISTED_PIXELS * taps), taps)
    padding = Memory.on_stack(code, x.dtype, _CHANNELS)
    with up_to(start.like(_CHANNELS), lanes) as channel:
        (padding + channel).store(fill[0].spread(lanes))
    with each_unit(tile, shared, start, stop) as (panels, unit):
        which = unit.deep_block % panels.depth
        numbers = [unit.deep_block / panels.depth * taps + at for at in range(taps)]
        downs = [tap / layout.window_width * layout.row_dilation for tap in numbers]
        acrosses = [tap % layout.window_width * layout.column_dilation for tap in numbers]
        corners = Corners(layout, unit.start)
        with count(unit.start, unit.stop, _LISTED_PIXELS) as first:
            pixels = least(unit.stop - first, _LISTED_PIXELS)
            with up_to(pixels) as pixel:
                image, top, left = corners.next()
                corner = x + (((image + top) * layout.width + left) * layout.channels)
                for at, (down, across) in enumerate(zip(downs, acrosses, strict=True)):
                    is_inside = is_within(top + down, layout.height)
                    is_inside &= is_within(left + across, layout.width)
                    offset = (down * layout.width + across) * layout.channels + unit.first_column
                    place = either(is_inside, corner + offset, padding)
                    addresses.at(pixel)[at] = first.wrap(code.ptrtoint(place.raw, types.INT64))
            with up_to(unit.columns, lanes) as channel:
                totals = [Local(zeros(x, lanes)) for _ in numbers]
                inside = unit.columns - channel if is_ragged else None
                upstream = g + (first * layout.filters + which)
                upstream += (unit.first_column + channel) * panels.depth
                last = unit.columns - channel - 1
                offsets = [least(last, lane) * panels.depth for lane in range(lanes * multiplies)]
                with up_to(pixels) as pixel:
                    place = upstream + pixel * layout.filters
                    factor = gathered(place, offsets) if multiplies else place.load(lanes, inside)
                    for at, total in enumerate(totals):
                        address = code.inttoptr(addresses.at(pixel)[at].raw, x.raw.type)
                        values = (Memory(code, address, x.dtype) + channel).load(lanes, inside)
                        total.set(multiply_add(values, factor, total.get()))
                sums = unit.sums + (channel / tile.columns * panels.size + channel % tile.columns)
                is_first = unit.is_first & (first == unit.start)
                for tap, total in zip(numbers, totals, strict=True):
                    with code.if_then((tap < panels.taps).raw, likely=True):
                        add_to(
                            sums + (tap * panels.tap_rows + which) * tile.columns,
                            total.get(),
                            is_first,
                        )
