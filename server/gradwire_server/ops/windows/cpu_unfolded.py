"""A convolution as products: each tile of windows is unfolded into a matrix, a row for a window."""

from typing import Any

from gradwire._base.tensors import INTEGERS, Array
from gradwire_server.backends.base import Workspace
from gradwire_server.ops import cpu_blas
from gradwire_server.ops.shapes.kernels import zeroed
from gradwire_server.ops.windows.cpu_slices import (
    LAYOUT,
    PartialSums,
    Tiles,
    corner,
    evenly,
    scattering,
)
from gradwire_server.ops.windows.layout import Layout
from gradwire_server.toolkit import jit, runs
from gradwire_server.toolkit.jit import FLAG, SIZE, WIDE_FLOAT_TYPES, reads, writes

# A tile should stay in the L2 cache. But BLAS packs the filter afresh for each, which a large one
# repays only over many rows.
_CACHED_ELEMENTS, _MOST_ELEMENTS, _FULL_ROWS = 1 << 16, 1 << 21, 256
# Multiplications in a slice.
_LEAST_WORK, _USUAL_WORK, _MOST_WORK = 1 << 21, 1 << 26, 1 << 30
_SLICES = 4
# The rows of the filter whose gradient is summed at once.
_BLOCK_DEPTH = 512
# In multiplications: unfolding an element, and a product in NumPy's plain loop.
_MOVE_COST = _PLAIN_COST = 32


def _cut(layout: Layout, pixels: int, depth: int, dtype: Any) -> tuple[int, int, int]:
    """The pixels in a tile, and the least and the most in a slice."""
    work = depth * (layout.filters + layout.groups * _MOVE_COST)
    work *= _PLAIN_COST if dtype in INTEGERS else 1
    rows = max(_CACHED_ELEMENTS // depth, min(_FULL_ROWS, 2 * layout.filters // layout.groups))
    rows = max(1, min(rows, pixels, _MOST_ELEMENTS // depth, _MOST_WORK // work))
    return rows, max(1, _LEAST_WORK // work), max(rows, _USUAL_WORK // work)


def _tiled(space: Workspace, kernel: Any, layout: Layout, *tensors: Array, pixels: int) -> Any:
    """A function that runs a slice, and the pixels in one."""
    dtype, flat = tensors[0].dtype, [x.ravel() for x in tensors]
    rows, least, most = _cut(layout, pixels, layout.depth, dtype)
    step = max(least, evenly(-(-pixels // _SLICES), most))
    tiles = Tiles(space, -(-pixels // step), rows * layout.depth, dtype)

    def run(start: int, stop: int) -> None:
        with tiles.borrowed() as tile:
            count = evenly(stop - start, rows)
            kernel(cpu_blas.loop_for(dtype), layout, *flat, tile, count, start, stop)

    return run, step


def forward(space: Workspace, layout: Layout, filter: Array, x: Array, y: Array) -> None:
    pixels = y.size // layout.filters
    jit.in_slices(space, pixels, *_tiled(space, _forward, layout, filter, x, y, pixels=pixels))


def for_input(space: Workspace, layout: Layout, filter: Array, g: Array, dx: Array) -> None:
    pixels = g.size // layout.filters
    slices = _tiled(space, _for_input, layout, filter, g, zeroed(space, dx), pixels=pixels)
    scattering(space, layout, pixels, *slices)


def for_filter(space: Workspace, layout: Layout, x: Array, g: Array, filter: Array) -> None:
    pixels, each = g.size // layout.filters, layout.channels // layout.groups
    # A block is whole rows of the window if it can be, since those unfold as one run.
    unit = layout.window_width if layout.window_width * each <= _BLOCK_DEPTH else 1
    taps = unit * evenly(layout.taps // unit, _BLOCK_DEPTH // (unit * each))
    rows, *lengths = _cut(layout, pixels, depth := taps * each, x.dtype)
    plan = PartialSums(pixels, filter.size, -(-layout.taps // taps), (lengths[0], lengths[1]))
    tiles = Tiles(space, plan.slices, depth * (rows + layout.filters), x.dtype)
    given = cpu_blas.loop_for(x.dtype), layout, x.ravel(), g.ravel()

    def add(sums: Array, block: int, is_first: bool, start: int, stop: int) -> None:
        sums = sums[block * depth * layout.filters :][: depth * layout.filters]
        with tiles.borrowed() as tile:
            count = evenly(stop - start, rows)
            _for_filter(*given, sums, tile, count, start, stop, block * taps, is_first)

    plan.compute(space, filter, add)


@jit.inlined_exactly
def _run_length(layout: Layout, taps: int) -> int:
    """How many of these taps at a time have their channels side by side in the image."""
    is_dense = layout.groups == 1 and layout.column_dilation == 1
    return layout.window_width if is_dense and taps % layout.window_width == 0 else 1


@jit.inlined_exactly
def _inside(layout: Layout, row: int, column: int, length: int) -> tuple[int, int]:
    """Where a run of that many pixels enters the image, and where it leaves."""
    first = min(length, max(0, -column))
    last = min(length, max(first, layout.width - column))
    return first, last if 0 <= row < layout.height else first


@jit.helper
def _unfold(
    layout: Layout, x: Array, tile: Array, pixels: Any, group: int, tap: int, taps: int
) -> None:
    each = layout.channels // layout.groups
    length = _run_length(layout, taps) if tap % layout.window_width == 0 else 1
    first_row, first_column, at = tap // layout.window_width, tap % layout.window_width, 0
    for pixel in range(*pixels):
        image, top, left = corner(layout, pixel)
        down, across = first_row, first_column
        for _ in range(0, taps, length):
            row, column = top + down * layout.row_dilation, left + across * layout.column_dilation
            first, last = _inside(layout, row, column, length)
            if last - first < length:
                runs.clear((tile[at : at + length * each],))
            source = ((image + row) * layout.width + column + first) * layout.channels
            runs.copy((tile[at + first * each : at + last * each], x[source + group * each :]))
            at, across = at + length * each, across + length
            if across == layout.window_width:
                down, across = down + 1, 0


@jit.helper
def _fold(layout: Layout, dx: Array, tile: Array, pixels: Any, group: int) -> None:
    each, length, at = layout.channels // layout.groups, _run_length(layout, 0), 0
    for pixel in range(*pixels):
        image, top, left = corner(layout, pixel)
        for down in range(layout.window_height):
            row = top + down * layout.row_dilation
            for across in range(0, layout.window_width, length):
                column = left + across * layout.column_dilation
                first, last = _inside(layout, row, column, length)
                target = ((image + row) * layout.width + column + first) * layout.channels
                runs.add((dx[target + group * each :], tile[at + first * each : at + last * each]))
                at += length * each


@jit.helper
def _multiply(loop: int, size: int, a: Any, b: Any, output: Any, sizes: Any) -> None:
    """Each matrix is an address, and the elements from row to row and from column to column."""
    strides = (0, size * a[1], size * a[2]), (0, size * b[1], size * b[2])
    cpu_blas.run(
        loop, (a[0], b[0], output[0]), (1, *sizes), (*strides, (0, size * output[1], size))
    )


@jit.inlined_exactly
def _address(array: Array, offset: int) -> int:
    return int(array.ctypes.data) + offset * array.itemsize


def _signatures(elements: Any, *more: Any) -> list[tuple[Any, ...]]:
    return [
        (SIZE, LAYOUT, reads(t), reads(t), writes(t), writes(t), *[SIZE] * 3, *more)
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
    start: int,
    stop: int,
) -> None:
    filters, taps = layout.filters, layout.window_height * layout.window_width
    depth, width = filter.size // filters, filters // layout.groups
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        for group in range(layout.groups):
            _unfold(layout, x, tile, (first, first + count), group, 0, taps)
            windows = _address(tile, 0), depth, 1
            weights = _address(filter, group * width), filters, 1
            results = _address(y, first * filters + group * width), filters
            _multiply(loop, x.itemsize, windows, weights, results, (count, depth, width))


@jit.kernel(_signatures(WIDE_FLOAT_TYPES))
def _for_input(
    loop: int,
    layout: Layout,
    filter: Array,
    g: Array,
    dx: Array,
    tile: Array,
    rows: int,
    start: int,
    stop: int,
) -> None:
    filters = layout.filters
    depth, width = filter.size // filters, filters // layout.groups
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        for group in range(layout.groups):
            upstream = _address(g, first * filters + group * width), filters, 1
            weights = _address(filter, group * width), 1, filters
            windows = _address(tile, 0), depth
            _multiply(loop, g.itemsize, upstream, weights, windows, (count, width, depth))
            _fold(layout, dx, tile, (first, first + count), group)


@jit.kernel(_signatures(WIDE_FLOAT_TYPES, SIZE, FLAG))
def _for_filter(
    loop: int,
    layout: Layout,
    x: Array,
    g: Array,
    sums: Array,
    tile: Array,
    rows: int,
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
            _unfold(layout, x, tile, (first, first + count), group, tap, taps)
            windows = _address(tile, 0), 1, depth
            upstream = _address(g, first * filters + group * width), filters, 1
            results = _address(terms if adds else sums, group * width), filters
            _multiply(loop, x.itemsize, windows, upstream, results, (depth, count, width))
        if adds:
            runs.add((sums, terms))
