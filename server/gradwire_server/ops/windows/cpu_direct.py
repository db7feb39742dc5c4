"""A convolution and its gradient for the input, as products that read the images where they are."""

import math

from gradwire._shared.tensors import Array
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.windows import cpu_regions
from gradwire_server.ops.windows.cpu_filter_gradient import for_filter
from gradwire_server.ops.windows.cpu_panels import (
    CHUNK_ELEMENTS,
    launch_over_bands,
    pack,
    panels_of,
)
from gradwire_server.ops.windows.cpu_pixels import ALWAYS, evenly, pieces, read_only
from gradwire_server.ops.windows.cpu_regions import DOTS, MOST_PIXELS, Task, by_regions
from gradwire_server.ops.windows.cpu_runs import runs_along
from gradwire_server.ops.windows.layout import Layout

__all__ = ["for_filter", "for_input", "forward"]

# With sums of fewer terms, the time goes to the images. So blocks are shorter, and a sweep takes
# only as many images as stay in the cache from one region to the next.
_LEAST_DEEP, _FEW_PIXELS, _SWEEP_ELEMENTS = 64, 24, 1 << 18
# In multiplications: a launch's step, the store of a result, and a product by elements.
_STEP_WORK, _STORE_COST, _DEPTHWISE_COST = 1 << 22, 16, 4


def forward(
    space: Workspace,
    layout: Layout,
    filter: Array,
    x: Array,
    y: Array,
    fill: Array | None,
    is_wanted: Array = ALWAYS,
) -> None:
    fill = read_only(0, x.dtype) if fill is None else fill
    _convolve(space, layout, filter, x, y, fill, is_wanted)


def for_input(
    space: Workspace, layout: Layout, filter: Array, g: Array, dx: Array, is_wanted: Array = ALWAYS
) -> None:
    _convolve(space, layout, filter, g, dx, None, is_wanted)


def _variant(layout: Layout, filter: Array, back: bool) -> type[cpu_regions.Variant]:
    if 1 < layout.groups == layout.channels == layout.filters:
        return cpu_regions.ByElements
    tile, _ = panels_of(layout, filter, back=False)
    is_narrow = layout.groups == 1 and layout.channels < tile.lanes <= layout.filters
    return cpu_regions.ByDots if back and is_narrow else cpu_regions.ByProducts


def _convolve(
    space: Workspace,
    layout: Layout,
    filter: Array,
    source: Array,
    target: Array,
    fill: Array | None,
    is_wanted: Array,
) -> None:
    """With no `fill` it goes backward, where padding gives no terms."""
    back = fill is None
    variant = _variant(layout, filter, back)
    by_dots, by_elements = variant is cpu_regions.ByDots, variant is cpu_regions.ByElements
    tile, panels = panels_of(layout, filter, back and not by_dots, by_groups=by_elements)
    rows, columns = (runs_along(slide, back) for slide in layout.slides)
    area, total = math.prod(target.shape[1:3]), panels.groups * panels.each
    terms = pieces(rows.terms * columns.terms, area) * (panels.columns if by_dots else panels.depth)
    pixels, most = len(target) * area, MOST_PIXELS if terms >= _LEAST_DEEP else _FEW_PIXELS
    block = evenly(pixels, most, 2 * tile.rows)
    fitting = _SWEEP_ELEMENTS * len(target) // (source.size + target.size)
    sweep = len(target) if terms >= _LEAST_DEEP else evenly(len(target), fitting)
    work = terms * (_DEPTHWISE_COST if by_elements else 1) + _STORE_COST
    step = max(1, _STEP_WORK // (work * block * (DOTS if by_dots else tile.columns)))
    is_adjacent = not back and layout.groups == layout.column_dilation == 1
    flags = not back, is_adjacent and panels.tap_rows == panels.depth
    at_once = total if by_dots else evenly(total, CHUNK_ELEMENTS // panels.size)
    packed = space.scratch((at_once * panels.size,), filter.dtype)
    is_ragged = (by_dots or by_elements) and panels.columns % tile.columns != 0
    kernel = by_regions(variant, tile, is_ragged)
    given = is_wanted, source, packed, target, source.shape, target.shape, rows.table, columns.table
    for first in range(0, total, at_once):
        chunk = range(first, min(total, first + at_once))
        launch_over_bands(space, pack(tile, 0), panels, chunk, 1, is_wanted, filter, packed, fill)
        strips = pieces(panels.depth, DOTS) if by_dots else len(chunk)
        task = Task(sweep, block, first, strips, *flags)
        space.launch(pieces(pixels, block) * strips, step, kernel, panels, task, *given)
