"""The kernel of cpu_direct.py, in three variants that differ in their tile of registers.

A tile has a row for each of a few pixels, all in one region (see cpu_runs.py), and goes through the
taps that meet no padding there. Within each sweep over some images, pixels are numbered region by
region. The kernel is shared over pairs of a block of pixels and a strip of the result's channels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gradwire._shared.tensors import INT64
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, first_lanes, sum_of_lanes, where
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.ops.products.cpu_tile import Matrix, Sums, Tile, least, multiply_add, prefetch
from gradwire_server.ops.windows.cpu_panels import Panels
from gradwire_server.ops.windows.cpu_pixels import (
    Cursor,
    greatest,
    is_within,
    return_unless,
    store_part,
    up_to,
    zeros,
)
from gradwire_server.ops.windows.cpu_runs import PixelRun

MOST_PIXELS = 144
# The channels in a strip of `ByDots`.
DOTS = 3
# A region seldom holds whole tiles, so there is a shorter one too.
_SHORT_ROWS = 4


class Task(NamedTuple):
    sweep_images: Any
    block_pixels: Any
    first_strip: Any
    strips: Any
    # Whether skipped taps count as padding, and whether a row of taps reads adjacent elements.
    is_padded: Any
    is_adjacent: Any


class _Images(NamedTuple):
    batch: Any
    height: Any
    width: Any
    channels: Any


@generated
def by_regions(variant: type["Variant"], tile: Tile, is_ragged: bool, *operands: Any) -> None:
    *given, start, stop = operands
    variant(tile, is_ragged, given).emit(start, stop)


class Variant:
    def __init__(self, tile: Tile, is_ragged: bool, given: Any) -> None:
        self._tile, self._is_ragged = tile, is_ragged
        self._panels, self._task = Panels(*given[0]), Task(*given[1])
        is_wanted, self._source, self._packed, self._target = given[2:6]
        self._from, self._to, self._tables = _Images(*given[6]), _Images(*given[7]), given[8:]
        return_unless(is_wanted[0] != 0)
        # For each of the block's pixels: the offsets of its first tap and of its result.
        # For each region that the block meets: where its pixels stop, and its two runs' numbers.
        self._reads, self._writes, self._stops, *self._runs = (
            Memory.on_stack(is_wanted.code, INT64, MOST_PIXELS) for _ in range(5)
        )

    def emit(self, start: Lanes, stop: Lanes) -> None:
        task, unit = self._task, Local(start)
        with repeat(start.code, lambda: unit.get() < stop):
            block, first = unit.get() / task.strips, unit.get() % task.strips
            end = least(first + (stop - unit.get()), task.strips)
            unit.set(unit.get() + (end - first))
            regions = self._list_pixels(block * task.block_pixels)
            with count(first, end) as strip:
                self._begin_strip(strip)
                pixel = Local(start.like(0))
                with up_to(regions) as region:
                    runs = (self._run(axis, self._runs[axis][region]) for axis in (0, 1))
                    self._rows, self._columns = runs
                    self._emit_region(pixel, self._stops[region])
                    pixel.set(self._stops[region])

    def _begin_strip(self, strip: Lanes) -> None:
        raise NotImplementedError

    def _emit_region(self, pixel: Local, stop: Lanes) -> None:
        raise NotImplementedError

    def _run(self, axis: int, number: Lanes) -> PixelRun:
        fields = self._tables[axis] + number * len(PixelRun._fields)
        return PixelRun(*[fields[at] for at in range(len(PixelRun._fields))])

    def _find(self, axis: int, pixel: Lanes, each: Lanes) -> tuple[Lanes, Lanes]:
        """The number of a pixel's run, if each place has so many pixels, and its number in that."""
        number, rest = Local(pixel.like(0)), Local(pixel)

        def size() -> Any:
            return self._tables[axis][number.get() * len(PixelRun._fields)] * each

        with repeat(pixel.code, lambda: rest.get() >= size()):
            rest.set(rest.get() - size())
            number.set(number.get() + 1)
        return number.get(), rest.get()

    def _list_pixels(self, first: Lanes) -> Lanes:
        """Gives the count of regions."""
        source, to, sweep = self._from, self._to, self._task.sweep_images
        listed, regions, area = (
            Local(first.like(0)),
            Local(first.like(0)),
            to.height * to.width,
        )
        size = least(to.batch * area - first, self._task.block_pixels)
        with repeat(first.code, lambda: listed.get() < size):
            region, start = regions.get(), listed.get()
            before, rest = (
                (first + start) / (sweep * area) * sweep,
                (first + start) % (sweep * area),
            )
            images = least(to.batch - before, sweep)
            self._runs[0][region], rest = self._find(0, rest, images * to.width)
            rows = self._run(0, self._runs[0][region])
            self._runs[1][region], rest = self._find(1, rest, images * rows.length)
            columns = self._run(1, self._runs[1][region])
            stop = least(start + images * rows.length * columns.length - rest, size)
            cursor = Cursor(rest, rows.length, columns.length)
            with count(start, stop) as at:
                image, i, j = cursor.next()
                line = (before + image) * source.height + rows.source + i * rows.source_step
                pixel = line * source.width + columns.source + j * columns.source_step
                self._reads[at] = pixel * source.channels
                line = (before + image) * to.height + rows.target + i * rows.target_step
                pixel = line * to.width + columns.target + j * columns.target_step
                self._writes[at] = pixel * to.channels
            self._stops[region] = stop
            listed.set(stop)
            regions.set(region + 1)
        return regions.get()

    def _take(self, pixel: Local, stop: Lanes, height: int) -> list[Lanes]:
        """The pixels of a tile. The last of the region stands in for those after it."""
        pixels = [least(pixel.get() + at, stop - 1) for at in range(height)]
        pixel.set(pixel.get() + height)
        return pixels

    def _tap(self, i: Lanes, j: Lanes) -> tuple[Lanes, Lanes]:
        """Its offset from the first tap's place, and that of its rows in a panel."""
        rows, columns, panels, source = self._rows, self._columns, self._panels, self._from
        tap = (rows.tap + i * rows.tap_step) * panels.window_width
        tap += columns.tap + j * columns.tap_step
        offset = (i * rows.spacing * source.width + j * columns.spacing) * source.channels
        return offset, tap * (panels.tap_rows * self._tile.columns)


class ByProducts(Variant):
    """A strip is a panel's columns."""

    def _begin_strip(self, strip: Lanes) -> None:
        panels, number = self._panels, self._task.first_strip + strip
        group, self._column = number / panels.each, number % panels.each * self._tile.columns
        self._weights = self._packed + strip * panels.size
        self._inputs = self._source + group * panels.depth
        self._outputs = self._target + (group * panels.columns + self._column)
        self._left = panels.columns - self._column

    def _emit_region(self, pixel: Local, stop: Lanes) -> None:
        padding, most = self._padding(), self._tile.rows

        def takes_a_whole_tile() -> Lanes:
            left = stop - pixel.get()
            return (left > 2 * _SHORT_ROWS) | ((left > _SHORT_ROWS) & (left <= most))

        with repeat(stop.code, takes_a_whole_tile):
            self._emit_tile(self._take(pixel, stop, most), padding)
        with repeat(stop.code, lambda: pixel.get() < stop):
            self._emit_tile(self._take(pixel, stop, _SHORT_ROWS), padding)

    def _padding(self) -> list[Lanes]:
        """What the skipped taps add to each sum."""
        tile, panels, rows, columns = self._tile, self._panels, self._rows, self._columns
        totals = [Local(zeros(self._packed, tile.lanes)) for _ in range(tile.vectors)]
        skips = (self._task.is_padded != 0) & (rows.taps * columns.taps < panels.taps)
        with up_to(where(skips, panels.window_height, 0)) as i, up_to(panels.window_width) as j:
            is_taken = is_within(i - rows.tap, rows.taps) & is_within(j - columns.tap, columns.taps)
            with up_to(where(is_taken, 0, panels.bands)) as band:
                row = self._weights + panels.filling(tile, band, i * panels.window_width + j)
                for at, total in enumerate(totals):
                    total.set(total.get() + (row + at * tile.lanes).load(tile.lanes))
        return [total.get() for total in totals]

    def _emit_tile(self, pixels: list[Lanes], padding: list[Lanes]) -> None:
        tile = self._tile._replace(rows=len(pixels))
        sums = Sums(self._packed.code, self._packed.dtype, tile)
        self._add_taps(sums, pixels)
        for pixel, vectors in zip(pixels, sums.vectors, strict=True):
            results = self._outputs + self._writes[pixel]
            for at, (vector, more) in enumerate(zip(vectors, padding, strict=True)):
                column = at * tile.lanes
                store_part(results + column, vector.get() + more, self._left - column)

    def _add_taps(self, sums: Sums, pixels: list[Lanes]) -> None:
        starts = [self._inputs + self._reads[pixel] for pixel in pixels]
        is_adjacent, across = self._task.is_adjacent != 0, self._columns.taps
        depth = where(is_adjacent, across, 1) * self._panels.depth
        with up_to(self._rows.taps) as i, up_to(where(is_adjacent, 1, across)) as j:
            offset, rows = self._tap(i, j)
            weights = Matrix(self._weights + rows, self._tile.columns)
            sums.add_product([x + offset for x in starts], 1, weights, depth)


class ByElements(ByProducts):
    """For a depthwise filter. It waits for memory, so it asks for that a block ahead."""

    def _emit_region(self, pixel: Local, stop: Lanes) -> None:
        rows, source, to = self._rows, self._from, self._to
        lines = (self._task.block_pixels + self._columns.length - 1) / self._columns.length
        self._read_ahead = lines * rows.source_step * source.width * source.channels
        self._write_ahead = lines * rows.target_step * to.width * to.channels
        super()._emit_region(pixel, stop)

    def _add_taps(self, sums: Sums, pixels: list[Lanes]) -> None:
        lanes, rows, columns = sums.tile.lanes, self._rows, self._columns
        starts = [self._source + (self._reads[pixel] + self._column) for pixel in pixels]
        self._prefetch([self._outputs + self._writes[x] + self._write_ahead for x in pixels])
        # What the other taps read, earlier windows have read already.
        with (
            count(greatest(rows.taps - rows.source_step, 0), rows.taps) as i,
            count(greatest(columns.taps - columns.source_step, 0), columns.taps) as j,
        ):
            ahead = self._tap(i, j)[0] + self._read_ahead
            self._prefetch([start + ahead for start in starts])
        with up_to(rows.taps) as i, up_to(columns.taps) as j:
            offset, row = self._tap(i, j)
            for at in range(sums.tile.vectors):
                factor = (self._weights + row + at * lanes).load(lanes)
                left = self._left - at * lanes if self._is_ragged else None
                for start, vectors in zip(starts, sums.vectors, strict=True):
                    values = (start + offset + at * lanes).load(lanes, left)
                    vectors[at].set(multiply_add(values, factor, vectors[at].get()))

    def _prefetch(self, strips: list[Memory]) -> None:
        for strip in strips:
            for at in range(0, self._tile.columns, 64 // strip.dtype.itemsize):
                prefetch(strip + at)


class ByDots(Variant):
    """For the gradient of an image with too few channels to fill a vector.

    The panels are those of the forward op, and each sum goes along their columns.
    """

    def _begin_strip(self, strip: Lanes) -> None:
        self._channels = [least(strip * DOTS + at, self._panels.depth - 1) for at in range(DOTS)]

    def _emit_region(self, pixel: Local, stop: Lanes) -> None:
        tile, lanes = self._tile, self._tile.lanes
        with repeat(stop.code, lambda: pixel.get() < stop):
            pixels = self._take(pixel, stop, _SHORT_ROWS)
            sums = Sums(stop.code, self._packed.dtype, Tile(_SHORT_ROWS, DOTS, lanes))
            starts = [self._source + self._reads[x] for x in pixels]
            with self._each_vector() as (offset, weights, left):
                factors = [(weights + x * tile.columns).load(lanes) for x in self._channels]
                if left is not None:
                    factors = [where(first_lanes(least(left, lanes), x), x, 0) for x in factors]
                for start, vectors in zip(starts, sums.vectors, strict=True):
                    values = (start + offset).load(lanes, left)
                    for factor, total in zip(factors, vectors, strict=True):
                        total.set(multiply_add(values, factor, total.get()))
            for at, vectors in zip(pixels, sums.vectors, strict=True):
                for channel, total in zip(self._channels, vectors, strict=True):
                    (self._target + self._writes[at] + channel).store(sum_of_lanes(total.get()))

    @contextmanager
    def _each_vector(self) -> Iterator[tuple[Lanes, Memory, Lanes | None]]:
        panels, tile = self._panels, self._tile
        with up_to(self._rows.taps) as i, up_to(self._columns.taps) as j:
            offset, rows = self._tap(i, j)
            with up_to(panels.columns, tile.lanes) as column:
                panel = column >> (tile.columns.bit_length() - 1)
                weights = self._packed + (
                    rows + panel * panels.size + (column & (tile.columns - 1))
                )
                yield offset + column, weights, panels.columns - column if self._is_ragged else None
