"""How a filter's gradient is shared among workers. The cuts ignore how many those are.

The filter is cut into blocks, and the pixels into a few parts. A unit of work adds some of one
part's pixels to one block of that part's own panels. At the end the parts are added up in order.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gradwire._shared.tensors import Array
from gradwire_server.cpu.generated import Memory
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.native import count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.products.cpu_tile import Finish, Tile, least
from gradwire_server.ops.windows.cpu_panels import CHUNK_ELEMENTS, Panels, launch_over_bands, unpack
from gradwire_server.ops.windows.cpu_pixels import evenly, pieces

# The units that a launch should have, if the partial sums stay this small.
_UNITS, _MOST_PARTIAL_ELEMENTS = 16, 1 << 20
# Multiplications in a unit.
_USUAL_WORK, _LEAST_WORK = 1 << 23, 1 << 20


class Blocks(NamedTuple):
    """How a kernel wants its work cut."""

    # The blocks along the filter's taps and rows, and the most columns in one.
    deep: int
    columns: int
    # The multiplications for one pixel and one column of a block.
    work: int
    # The pixels that it takes at once.
    pixels: int


class _Round(NamedTuple):
    first_pixel: Any
    stop_pixel: Any
    unit_pixels: Any
    part_size: Any
    deep: Any
    # The blocks of columns: the chunk's first, those in the chunk, and those in a group.
    first_block: Any
    blocks: Any
    group_blocks: Any
    block_panels: Any
    first_panel: Any


class Unit(NamedTuple):
    # The block's first panel.
    sums: Memory
    is_first: Lanes
    start: Lanes
    stop: Lanes
    deep_block: Lanes
    group: Lanes
    first_column: Lanes
    columns: Lanes


def sum_in_parts(
    space: Workspace,
    packing: tuple[Tile, Panels],
    blocks: Blocks,
    pixels: int,
    side: int,
    flag: Array,
    filter: Array,
    kernel: Any,
    *arguments: Any,
) -> None:
    """The kernel gets what `each_unit` needs, and then the arguments. See `unpack` for `flag`."""
    tile, panels = packing
    block_panels = evenly(panels.each, blocks.columns // tile.columns)
    group_blocks = pieces(panels.each, block_panels)
    total = panels.groups * group_blocks
    most = evenly(total, CHUNK_ELEMENTS // (block_panels * panels.size))
    part_size, work = most * block_panels * panels.size, blocks.work * block_panels * tile.columns
    parts = max(1, min(pieces(_UNITS, most * blocks.deep), _MOST_PARTIAL_ELEMENTS // part_size))
    span = evenly(pieces(pixels, parts), max(blocks.pixels, _USUAL_WORK // work))
    span = max(span, blocks.pixels // 2)
    parts, step = min(parts, pieces(pixels, span)), max(1, _LEAST_WORK // (span * work))
    sums = space.scratch((parts * part_size,), filter.dtype)

    def panel_of(block: int) -> int:
        group, within = divmod(block, group_blocks)
        return int(group * panels.each + within * block_panels)

    for first in range(0, total, most):
        taken = min(most, total - first)
        chunk = range(panel_of(first), panel_of(first + taken))
        cut = span, part_size, blocks.deep, first, taken, group_blocks, block_panels, chunk.start
        for pixel in range(0, pixels, parts * span):
            size = min(parts, pieces(pixels - pixel, span)) * taken * blocks.deep
            space.launch(
                size, step, kernel, (panels, _Round(pixel, pixels, *cut), sums), *arguments
            )
        given = flag, filter, sums, parts, part_size
        launch_over_bands(space, unpack(tile, side), panels, chunk, parts, *given)


@contextmanager
def each_unit(tile: Tile, shared: Any, start: Lanes, stop: Lanes) -> Iterator[tuple[Panels, Unit]]:
    panels, cut, sums = Panels(*shared[0]), _Round(*shared[1]), shared[2]
    with count(start, stop) as number:
        part, block = number / cut.deep / cut.blocks, number / cut.deep % cut.blocks
        group = (cut.first_block + block) / cut.group_blocks
        panel = (cut.first_block + block) % cut.group_blocks * cut.block_panels
        sums += part * cut.part_size + (group * panels.each + panel - cut.first_panel) * panels.size
        first, column = cut.first_pixel + part * cut.unit_pixels, panel * tile.columns
        pixels = first, least(first + cut.unit_pixels, cut.stop_pixel)
        columns = least(panels.columns - column, cut.block_panels * tile.columns)
        place = number % cut.deep, group, column, columns
        yield panels, Unit(sums, cut.first_pixel == 0, *pixels, *place)


def add_to(place: Memory, terms: Lanes, is_first: Lanes) -> None:
    """At first the place is uninitialised."""
    assert terms.count is not None
    place.store(where(is_first, 0, place.load(terms.count)) + terms)


def adding_to(rows: Memory, tile: Tile, is_first: Lanes) -> Finish:
    """For the product that gives these rows of one panel."""
    return lambda row, column, terms, left: add_to(
        rows + (row * tile.columns + column), terms, is_first
    )
