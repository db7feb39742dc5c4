"""A convolution as products: each tile of windows is unfolded into a matrix, a row for a window."""

from typing import Any, NamedTuple

from gradwire._shared.tensors import INTEGERS, Array, DType
from gradwire_server.cpu import jit, runs
from gradwire_server.cpu.jit import FLAG, SIZE, WIDE_FLOAT_TYPES, reads, writes
from gradwire_server.cpu.vectors import run_at
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import cpu_blas
from gradwire_server.ops.cpu_blas import address, multiply
from gradwire_server.ops.shapes.kernels import copy
from gradwire_server.ops.windows.cpu_slices import (
    LAYOUT,
    PartialSums,
    Tiles,
    corner,
    evenly,
    inside,
    scattering,
)
from gradwire_server.ops.windows.layout import Layout

# A tile should stay in the L2 cache. But BLAS may pack the filter afresh for each, which a large
# one repays only over many rows.
_CACHED_ELEMENTS, _MOST_ELEMENTS, _FULL_ROWS = 1 << 16, 1 << 21, 512
# A tile that BLAS does not pack need only be as large as this.
_UNPACKED_ELEMENTS = 1 << 14
# Multiplications in a slice.
_LEAST_WORK, _USUAL_WORK, _MOST_WORK = 1 << 21, 1 << 26, 1 << 30
_SLICES = 4
# A filter's gradient is summed for this many of its rows, over this many pixels, at once.
_BLOCK_DEPTH, _BLOCK_PIXELS = 512, 256
# In multiplications: unfolding an element, and a product in NumPy's plain loop.
_MOVE_COST = _PLAIN_COST = 32


class _Cut(NamedTuple):
    # The pixels in a tile, and the least and the most in a slice.
    rows: int
    least: int
    most: int


def _cut(layout: Layout, pixels: int, depth: int, dtype: DType, wanted_rows: int) -> _Cut:
    work = depth * (layout.filters + layout.groups * _MOVE_COST)
    work *= _PLAIN_COST if dtype in INTEGERS else 1
    rows = wanted_rows or max(
        _CACHED_ELEMENTS // depth, min(_FULL_ROWS, 2 * layout.filters // layout.groups)
    )
    rows = max(1, min(rows, pixels, _MOST_ELEMENTS // depth, _MOST_WORK // work))
    return _Cut(rows, max(1, _LEAST_WORK // work), max(rows, _USUAL_WORK // work))


def _strip(layout: Layout, depth: int, dtype: DType) -> int:
    return cpu_blas.unpacked_rows(depth, layout.filters // layout.groups, dtype)


def _tiled(space: Workspace, kernel: Any, layout: Layout, pixels: int, *tensors: Array) -> Any:
    """A function that runs a slice, and the pixels in one."""
    dtype, depth, flat = tensors[0].dtype, layout.depth, [x.ravel() for x in tensors]
    strip = _strip(layout, depth, dtype)
    small = min(strip, cpu_blas.STRIP * max(1, _UNPACKED_ELEMENTS // depth // cpu_blas.STRIP))
    cut = _cut(layout, pixels, depth, dtype, small)
    step = max(cut.least, evenly(-(-pixels // _SLICES), cut.most))
    tiles = Tiles(space, -(-pixels // step), cut.rows * depth, dtype)

    def run(start: int, stop: int) -> None:
        rows = cut.rows if strip else evenly(stop - start, cut.rows)
        with tiles.borrowed() as tile:
            kernel(cpu_blas.loop_for(dtype), layout, *flat, tile, rows, strip, start, stop)

    return run, step


def forward(space: Workspace, layout: Layout, filter: Array, x: Array, y: Array) -> None:
    pixels = y.size // layout.filters
    jit.in_slices(space, pixels, *_tiled(space, _forward, layout, pixels, filter, x, y))


def for_input(space: Workspace, layout: Layout, filter: Array, g: Array, dx: Array) -> None:
    pixels = g.size // layout.filters
    if _strip(layout, layout.depth, g.dtype):
        transposed = filter.reshape(layout.depth, layout.filters).T
        filter = copy(space, transposed, space.scratch(transposed.shape, g.dtype))
    scattering(space, layout, dx, *_tiled(space, _for_input, layout, pixels, filter, g, dx))


def for_filter(space: Workspace, layout: Layout, x: Array, g: Array, filter: Array) -> None:
    pixels, each = g.size // layout.filters, layout.channels // layout.groups
    # A block is whole rows of the window if it can be, since those unfold as one run.
    unit = layout.window_width if layout.window_width * each <= _BLOCK_DEPTH else 1
    taps = unit * evenly(layout.taps // unit, _BLOCK_DEPTH // (unit * each))
    strip, depth = _strip(layout, _BLOCK_PIXELS, x.dtype), taps * each
    cut = _cut(layout, pixels, depth, x.dtype, _BLOCK_PIXELS if strip else 0)
    plan = PartialSums(pixels, filter.size, -(-layout.taps // taps), cut.least, cut.most)
    tiles = Tiles(space, plan.slices, depth * (cut.rows + layout.filters), x.dtype)
    given = cpu_blas.loop_for(x.dtype), layout, x.ravel(), g.ravel()

    def add(sums: Array, block: int, is_first: bool, start: int, stop: int) -> None:
        sums = sums[block * depth * layout.filters :][: depth * layout.filters]
        rows = evenly(stop - start, cut.rows)
        with tiles.borrowed() as tile:
            _for_filter(*given, sums, tile, rows, strip, start, stop, block * taps, is_first)

    plan.compute(space, filter, add)


@jit.inlined_exactly
def _run_length(layout: Layout, taps: Any) -> int:
    """How many of these taps at a time have their channels side by side in the image."""
    is_dense = layout.groups == 1 and layout.column_dilation == 1
    is_whole = taps[0] % layout.window_width == 0 and taps[1] % layout.window_width == 0
    return layout.window_width if is_dense and is_whole else 1


@jit.inlined_exactly
def _move(adds: bool, images: Array, source: int, tile: Array, at: int, length: int) -> None:
    there = run_at(images, source * images.itemsize, length)
    here = run_at(tile, at * tile.itemsize, length)
    if adds:
        runs.add((there, here))
    else:
        runs.copy((here, there))


@jit.inlined_exactly
def _walk(
    adds: bool, layout: Layout, images: Array, tile: Array, pixels: Any, group: int, taps: Any
) -> None:
    """Unfolds some pixels' windows, or adds the tile to them. Each pair is a start and a stop.

    A run of taps goes along a whole row of the output, so that only that row's ends meet padding.
    """
    each, stride = layout.channels // layout.groups, layout.column_stride
    length, depth = _run_length(layout, taps), (taps[1] - taps[0]) * each
    pixel, stop = pixels
    while pixel < stop:
        image, top, left = corner(layout, pixel)
        count = min(stop - pixel, layout.columns - pixel % layout.columns)
        down, across = divmod(taps[0], layout.window_width)
        for offset in range(0, depth, length * each):
            row, column = top + down * layout.row_dilation, left + across * layout.column_dilation
            at, has_row = (pixel - pixels[0]) * depth + offset, 0 <= row < layout.height
            source = ((image + row) * layout.width + column) * layout.channels + group * each
            first, last = inside(column, stride, count * has_row, layout.width - length + 1)
            for i in range(count):
                if first <= i < last:
                    _move(adds, images, source, tile, at, length * each)
                else:
                    if not adds:
                        runs.clear((tile[at : at + length * each],))
                    low, high = inside(column + i * stride, 1, length * has_row, layout.width)
                    _move(
                        adds,
                        images,
                        source + low * each,
                        tile,
                        at + low * each,
                        (high - low) * each,
                    )
                source, at = source + stride * layout.channels, at + depth
            across += length
            if across == layout.window_width:
                down, across = down + 1, 0
        pixel += count


@jit.helper
def _unfold(layout: Layout, x: Array, tile: Array, pixels: Any, group: int, taps: Any) -> None:
    _walk(False, layout, x, tile, pixels, group, taps)


def _signatures(elements: Any, *more: Any) -> list[tuple[Any, ...]]:
    return [
        (SIZE, LAYOUT, reads(t), reads(t), writes(t), writes(t), *[SIZE] * 4, *more)
        for t in elements
    ]


@jit.kernel(_signatures((*WIDE_FLOAT_TYPES, *jit.INDEX_TYPES)))
def _forward(
    loop: int,
    layout: Layout,
    filter: Array,
    x: Array,
    y: Array,
    tile: Array,
    rows: int,
    strip: int,
    start: int,
    stop: int,
) -> None:
    filters, taps = layout.filters, layout.window_height * layout.window_width
    depth, width = filter.size // filters, filters // layout.groups
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        for group in range(layout.groups):
            _unfold(layout, x, tile, (first, first + count), group, (0, taps))
            windows = address(tile, 0), depth, 1
            weights = address(filter, group * width), filters, 1
            results = address(y, first * filters + group * width), filters
            multiply(loop, x.itemsize, windows, weights, results, (count, depth, width), strip)


@jit.kernel(_signatures(WIDE_FLOAT_TYPES))
def _for_input(
    loop: int,
    layout: Layout,
    filter: Array,
    g: Array,
    dx: Array,
    tile: Array,
    rows: int,
    strip: int,
    start: int,
    stop: int,
) -> None:
    """With strips, the filter comes transposed."""
    filters, taps = layout.filters, layout.window_height * layout.window_width
    depth, width = filter.size // filters, filters // layout.groups
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        for group in range(layout.groups):
            upstream = address(g, first * filters + group * width), filters, 1
            weights = address(filter, group * width), 1, filters
            if strip:
                weights = address(filter, group * width * depth), depth, 1
            windows = address(tile, 0), depth
            multiply(loop, g.itemsize, upstream, weights, windows, (count, width, depth), strip)
            _walk(True, layout, dx, tile, (first, first + count), group, (0, taps))


@jit.kernel(_signatures(WIDE_FLOAT_TYPES, SIZE, FLAG))
def _for_filter(
    loop: int,
    layout: Layout,
    x: Array,
    g: Array,
    sums: Array,
    tile: Array,
    rows: int,
    strip: int,
    start: int,
    stop: int,
    tap: int,
    is_first: bool,
) -> None:
    """`sums` is the filter's rows from that tap on. The tile's end holds what is added to them."""
    filters, terms = layout.filters, tile[tile.size - sums.size :]
    depth, width = sums.size // filters, filters // layout.groups
    taps = depth // (layout.channels // layout.groups)
    for first in range(start, stop, rows):
        count, adds = min(rows, stop - first), first > start or not is_first
        for group in range(layout.groups):
            _unfold(layout, x, tile, (first, first + count), group, (tap, tap + taps))
            windows = address(tile, 0), 1, depth
            upstream = address(g, first * filters + group * width), filters, 1
            results = address(terms if adds else sums, group * width), filters
            multiply(loop, x.itemsize, windows, upstream, results, (depth, count, width), strip)
        if adds:
            runs.add((sums, terms))
