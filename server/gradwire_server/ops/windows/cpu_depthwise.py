"""A depthwise convolution and its gradients as direct loops."""

from functools import partial
from typing import Any

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit, runs
from gradwire_server.cpu.jit import SIZE, WIDE_FLOAT_TYPES, reads, writes
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.shapes.kernels import copy, zeroed
from gradwire_server.ops.windows.cpu_slices import (
    LAYOUT,
    PartialSums,
    Tiles,
    corner,
    inside,
    scattering,
)
from gradwire_server.ops.windows.layout import Layout

# Multiplications in a slice, and what a short run costs at the least.
_WORK, _LEAST_RUN = 1 << 21, 32
# The most terms in a row that a filter's gradient adds in its own precision.
_MOST_TERMS = 4096

_add_product = runs.over_runs(lambda total, a, b: a.intrinsic("fmuladd", b, total))


def _step(layout: Layout) -> int:
    return max(1, _WORK // (layout.taps * max(_LEAST_RUN, layout.filters)))


def _zeros(space: Workspace, layout: Layout, like: Array) -> Array:
    """A pixel of padding, which turns an infinity into NaN as in any other convolution."""
    zeros: Array = zeroed(space, space.scratch((layout.channels,), like.dtype))
    return zeros


def forward(space: Workspace, layout: Layout, filter: Array, x: Array, y: Array) -> None:
    run = partial(_forward, layout, _zeros(space, layout, x), x.ravel(), filter.ravel(), y.ravel())
    jit.in_slices(space, y.size // layout.filters, run, _step(layout))


def _backwards(layout: Layout) -> Layout:
    return layout._replace(
        height=layout.rows,
        width=layout.columns,
        rows=layout.height,
        columns=layout.width,
        top=(layout.window_height - 1) * layout.row_dilation - layout.top,
        left=(layout.window_width - 1) * layout.column_dilation - layout.left,
    )


def for_input(space: Workspace, layout: Layout, filter: Array, g: Array, dx: Array) -> None:
    if layout.row_stride == layout.column_stride == 1 and layout.filters == layout.channels:
        # A convolution by the filter turned round. With no zeros, it leaves the padding out.
        turned = copy(space, filter[::-1, ::-1], space.scratch(filter.shape, filter.dtype)).ravel()
        run = partial(_forward, _backwards(layout), turned[:0], g.ravel(), turned, dx.ravel())
        jit.in_slices(space, dx.size // layout.channels, run, _step(layout))
        return
    run = partial(_for_input, layout, filter.ravel(), g.ravel(), dx.ravel())
    scattering(space, layout, dx, run, _step(layout))


def for_filter(space: Workspace, layout: Layout, x: Array, g: Array, filter: Array) -> None:
    most = min(_MOST_TERMS, _step(layout))
    plan = PartialSums(g.size // layout.filters, filter.size, 1, -(-most // 16), most)
    tiles = Tiles(space, plan.slices, filter.size, x.dtype)
    given = layout, _zeros(space, layout, x), x.ravel(), g.ravel()

    def add(sums: Array, block: int, is_first: bool, start: int, stop: int) -> None:
        with tiles.borrowed() as terms:
            _for_filter(*given, sums if is_first else terms, start, stop)
            if not is_first:
                _add(sums, terms)

    plan.compute(space, filter, add)


@jit.inlined_exactly
def _place(layout: Layout, start: Any, down: int, across: int) -> int:
    """Of that tap's first channel in the images, or -1 in the padding."""
    image, top, left = start
    row, column = top + down * layout.row_dilation, left + across * layout.column_dilation
    if 0 <= row < layout.height and 0 <= column < layout.width:
        return int(((image + row) * layout.width + column) * layout.channels)
    return -1


@jit.inlined_exactly
def _add_scaled(layout: Layout, totals: Array, x: Array, factors: Array) -> None:
    """Each of x's channels scales its share of the factors, which are as many as the totals."""
    if layout.filters == layout.channels:
        _add_product((totals, x, factors))
        return
    multiplier = layout.filters // layout.channels
    for channel in range(layout.channels):
        for i in range(channel * multiplier, (channel + 1) * multiplier):
            totals[i] += x[channel] * factors[i]


@jit.inlined_exactly
def _plain_part(layout: Layout, pixel: int, stop: int) -> tuple[int, int, int]:
    """In the rest of its row: where the pixels that need no padding start and stop, and its end.

    Those are summed in registers, unless channels are multiplied.
    """
    _, top, left = corner(layout, pixel)
    count = min(stop - pixel, layout.columns - pixel % layout.columns)
    bottom = top + (layout.window_height - 1) * layout.row_dilation
    is_plain = top >= 0 and bottom < layout.height and layout.filters == layout.channels
    room = layout.width - (layout.window_width - 1) * layout.column_dilation
    first, last = inside(left, layout.column_stride, count * is_plain, room)
    return pixel + first, pixel + last, pixel + count


@jit.kernel((LAYOUT, *[reads(t)] * 3, writes(t), SIZE, SIZE) for t in WIDE_FLOAT_TYPES)
def _forward(
    layout: Layout, zeros: Array, x: Array, filter: Array, y: Array, start: int, stop: int
) -> None:
    filters, taps = layout.filters, (layout.window_height, layout.window_width)
    steps = layout.row_dilation * layout.width * filters, layout.column_dilation * filters
    while start < stop:
        first, last, end = _plain_part(layout, start, stop)
        image, top, left = corner(layout, start)
        runs.clear((y[start * filters : end * filters],))
        for pixel in range(start, end):
            window = image, top, left + (pixel - start) * layout.column_stride
            totals = y[pixel * filters : (pixel + 1) * filters]
            if first <= pixel < last:
                weights = filter, taps[1] * filters, filters
                runs.add_products(
                    totals, taps, (x[_place(layout, window, 0, 0) :], *steps), weights
                )
                continue
            for down in range(taps[0]):
                for across in range(taps[1]):
                    at, tap = _place(layout, window, down, across), down * taps[1] + across
                    values = x[at:] if at >= 0 else zeros[0:]
                    _add_scaled(layout, totals, values, filter[tap * filters :])
        start = end


@jit.kernel((LAYOUT, *[reads(t)] * 3, writes(t), SIZE, SIZE) for t in WIDE_FLOAT_TYPES)
def _for_filter(
    layout: Layout, zeros: Array, x: Array, g: Array, sums: Array, start: int, stop: int
) -> None:
    filters = layout.filters
    runs.clear((sums,))
    while start < stop:
        first, last, end = _plain_part(layout, start, stop)
        for pixel in range(start, end):
            # The first plain pixel stands for all of them.
            if first < pixel < last:
                continue
            window, upstream, tap = corner(layout, pixel), g[pixel * filters :], 0
            for down in range(layout.window_height):
                for across in range(layout.window_width):
                    at, totals = _place(layout, window, down, across), sums[tap : tap + filters]
                    if first <= pixel < last:
                        values = x[at:], 0, layout.column_stride * filters
                        runs.add_products(totals, (1, last - first), values, (upstream, 0, filters))
                    else:
                        _add_scaled(layout, totals, x[at:] if at >= 0 else zeros[0:], upstream)
                    tap += filters
        start = end


@jit.kernel((LAYOUT, *[reads(t)] * 2, writes(t), SIZE, SIZE) for t in WIDE_FLOAT_TYPES)
def _for_input(layout: Layout, filter: Array, g: Array, dx: Array, start: int, stop: int) -> None:
    filters, multiplier = layout.filters, layout.filters // layout.channels
    for pixel in range(start, stop):
        window, upstream, tap = corner(layout, pixel), g[pixel * filters : (pixel + 1) * filters], 0
        for down in range(layout.window_height):
            for across in range(layout.window_width):
                at, weights = _place(layout, window, down, across), filter[tap:]
                if at >= 0 and multiplier == 1:
                    _add_product((dx[at:], weights, upstream))
                elif at >= 0:
                    for channel in range(layout.channels):
                        for i in range(channel * multiplier, (channel + 1) * multiplier):
                            dx[at + channel] += weights[i] * upstream[i]
                tap += filters


@jit.kernel((writes(t), reads(t)) for t in WIDE_FLOAT_TYPES)
def _add(sums: Array, terms: Array) -> None:
    runs.add((sums, terms))
