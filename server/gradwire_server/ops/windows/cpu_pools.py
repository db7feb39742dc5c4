"""Each window is reduced in registers, a vector of channels at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir

from gradwire._shared.tensors import Array
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import DOUBLE, INT32, INT64, Lanes, where
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.cpu.team import SLICES_A_STEP
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_tile import least
from gradwire_server.ops.windows.cpu_pixels import Corners, greatest, store_part, up_to, zeros
from gradwire_server.ops.windows.layout import Layout

_LANES = 16
# Elements read in a step.
_WORK = 1 << 19


class _Window:
    """Its part within the image, for one vector of channels. The layout holds Lanes."""

    def __init__(self, layout: Any, corner: Any, channel: Lanes, is_ragged: bool) -> None:
        (self._image, top, left), self._layout, self._channel = corner, layout, channel
        self.rows = greatest(top, 0), least(top + layout.window_height, layout.height)
        self.columns = greatest(left, 0), least(left + layout.window_width, layout.width)
        self.left = layout.channels - channel if is_ragged else None

    def offset(self, row: Lanes, column: Lanes) -> Any:
        layout = self._layout
        return ((self._image + row) * layout.width + column) * layout.channels + self._channel

    def number(self, row: Lanes, column: Lanes, element: Any) -> Lanes:
        """Of a place in the window, in every lane."""
        first, stop = self.columns
        number = (row - self.rows[0]) * (stop - first) + (column - first)
        return number.convert("trunc", element).spread(_LANES)

    def size(self, element: Any) -> Lanes:
        size = (self.rows[1] - self.rows[0]) * (self.columns[1] - self.columns[0])
        return size.convert("sitofp", element).spread(_LANES)

    def load(self, images: Memory, row: Lanes, column: Lanes) -> Lanes:
        place: Memory = images + self.offset(row, column)
        return place.load(_LANES, self.left)

    @contextmanager
    def each_place(self) -> Iterator[tuple[Lanes, Lanes]]:
        with count(*self.rows) as row, count(*self.columns) as column:
            yield row, column

    def at_maximum(self, x: Memory, value_at: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """A tie does not win, and nothing beats a NaN."""
        corner = self.rows[0], self.columns[0]
        best, found = Local(self.load(x, *corner)), Local(value_at(*corner))
        with self.each_place() as place:
            value = self.load(x, *place)
            wins = ~(value <= best.get()) & (best.get() == best.get())
            found.set(where(wins, value_at(*place), found.get()))
            best.set(where(wins, value, best.get()))
        return found.get()


def _maximum(window: _Window, x: Memory) -> Lanes:
    return _from_maxima(window, x, x)


def _from_maxima(window: _Window, x: Memory, g: Memory) -> Lanes:
    return window.at_maximum(x, partial(window.load, g))


def _mean(window: _Window, x: Memory) -> Lanes:
    total = Local(Lanes(x.code, ir.VectorType(DOUBLE, _LANES)(None)))
    with window.each_place() as place:
        total.set(total.get() + window.load(x, *place).convert("fpext", DOUBLE))
    return (total.get() / window.size(DOUBLE)).convert("fptrunc", stored_type(x.dtype))


@generated
def _gathering(reduce: Any, is_ragged: bool, sizes: Any, *operands: Any) -> None:
    """It is shared over the output's pixels."""
    *inputs, output, start, stop = operands
    layout: Any = Layout(*sizes)
    corners = Corners(layout, start)
    with count(start, stop) as pixel:
        corner = corners.next()
        with up_to(layout.channels, _LANES) as channel:
            result = reduce(_Window(layout, corner, channel, is_ragged), *inputs)
            place = output + (pixel * layout.channels + channel)
            store_part(place, result, layout.channels - channel)


def _to_maxima(window: _Window, g: Lanes, is_huge: bool, x: Memory) -> Callable[..., Lanes]:
    number = partial(window.number, element=INT64 if is_huge else INT32)
    winner = window.at_maximum(x, number)
    return lambda *place: where(number(*place) == winner, g, 0)


def _spread(window: _Window, g: Lanes, is_huge: bool) -> Callable[..., Lanes]:
    share = g / window.size(g.element)
    return lambda *place: share


@generated
def _scattering(shares: Any, is_ragged: bool, is_huge: bool, sizes: Any, *operands: Any) -> None:
    """It is shared over the input's rows. A slice sees every window that meets its own rows."""
    *inputs, g, dx, start, stop = operands
    layout: Any = Layout(*sizes)
    line, row = layout.width * layout.channels, Local(start)
    with repeat(start.code, lambda: row.get() < stop):
        image, low = row.get() / layout.height, row.get() % layout.height
        origin, high = image * layout.height, least(low + (stop - row.get()), layout.height)
        row.set(origin + high)
        with count((origin + low) * line, end := (origin + high) * line, _LANES) as at:
            store_part(dx + at, zeros(dx, _LANES), end - at)
        reach = low + layout.top - layout.window_height + layout.row_stride
        last = least((high - 1 + layout.top) / layout.row_stride, layout.rows - 1)
        with count(greatest(reach, 0) / layout.row_stride, last + 1) as i:
            top = i * layout.row_stride - layout.top
            with up_to(layout.columns) as j, up_to(layout.channels, _LANES) as channel:
                corner = origin, top, j * layout.column_stride - layout.left
                window = _Window(layout, corner, channel, is_ragged)
                pixel = (image * layout.rows + i) * layout.columns + j
                upstream = (g + (pixel * layout.channels + channel)).load(_LANES, window.left)
                share_at = shares(window, upstream, is_huge, *inputs)
                own = greatest(window.rows[0], low), least(window.rows[1], high)
                with count(*own) as down, count(*window.columns) as across:
                    total = window.load(dx, down, across) + share_at(down, across)
                    store_part(dx + window.offset(down, across), total, layout.channels - channel)


def _places(layout: Layout) -> int:
    return min(layout.window_height, layout.height) * min(layout.window_width, layout.width)


def _pixels_a_step(layout: Layout) -> int:
    return max(1, _WORK // (_places(layout) * max(2 * _LANES, layout.channels)))


def _gather(reduce: Any, space: Workspace, layout: Layout, *images: Array) -> None:
    kernel = _gathering(reduce, layout.channels % _LANES != 0)
    pixels = images[-1].size // layout.channels
    space.launch(pixels, _pixels_a_step(layout), kernel, layout, *images)


def _scatter(shares: Any, space: Workspace, layout: Layout, *images: Array) -> None:
    kernel = _scattering(shares, layout.channels % _LANES != 0, _places(layout) >= 2**31)
    usual = _pixels_a_step(layout) * layout.height // (2 * layout.rows * layout.columns)
    # Slices of fewer rows than a window has would repeat most of each other's work.
    step = max(usual, SLICES_A_STEP * min(layout.window_height, layout.height))
    rows = images[-1].size // (layout.width * layout.channels)
    space.launch(rows, step, kernel, layout, *images)


maximum = partial(_gather, _maximum)
to_maxima = partial(_scatter, _to_maxima)
from_maxima = partial(_gather, _from_maxima)
mean = partial(_gather, _mean)
spread = partial(_scatter, _spread)
