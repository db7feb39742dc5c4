"""The kernels of a product. Each takes the arguments that cpu_layout.py describes."""

from itertools import chain, product
from typing import Any

from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.native import Variable, count
from gradwire_server.ops.products.cpu_layout import (
    Block,
    Layout,
    Order,
    either,
    with_adjacent_columns,
)
from gradwire_server.ops.products.cpu_packing import copy_to_strips, shuffled, transpose_to_strips
from gradwire_server.ops.products.cpu_tile import (
    Matrix,
    Sums,
    Tile,
    least,
    multiply_add,
    multiply_block,
    prefetch,
    strips,
    tile_for,
)

# The room for a packed block of each operand.
ROOM_BYTES = 320 << 10
_LINE_BYTES = 64
_COLUMNS_AT_ONCE = 4


@generated
def matrix_by_matrix(*arguments: Any) -> None:
    """Each operand that needs it is packed on the stack, a block at a time."""
    layout = Layout(*arguments)
    code, dtype, cut, tile = layout.code, layout.dtype, layout.cut, tile_for(layout.dtype)
    a_room, b_room = (Memory.on_stack(code, dtype, ROOM_BYTES // dtype.itemsize) for _ in range(2))
    zero, is_a_transposed = layout.start.like(0), layout.a_order == Order.COLUMNS
    with (
        layout.each_block() as whole,
        count(zero, whole.columns, cut.block_columns) as column,
        count(zero, whole.depth, cut.block_depth) as start,
    ):
        block = whole.part(0, column, whole.rows, cut.block_columns).layer(start, cut.block_depth)
        # An odd length keeps the strips from sharing the cache's sets.
        length = block.depth | 1
        a, b = Matrix(a_room, length, tile.rows), Matrix(b_room, tile.columns, length)
        with code.if_then((layout.b_order == Order.ROWS).raw):
            copy_to_strips(with_adjacent_columns(block.b), b, block.depth, block.columns)
        with code.if_then((layout.b_order == Order.COLUMNS).raw):
            transpose_to_strips(block.b, b, block.depth, block.columns)
        b = either(layout.b_order == Order.STRIPS, block.b._replace(row_stride=b.row_stride), b)
        with count(zero, block.rows, cut.block_rows) as row:
            part = block.part(row, 0, cut.block_rows, block.columns)
            with code.if_then(is_a_transposed.raw):
                source = with_adjacent_columns(part.a.transposed())
                copy_to_strips(source, a.transposed(), part.depth, part.rows)
            part = part._replace(a=either(is_a_transposed, a, part.a), b=b)
            _multiply_tiles(part, layout.a_order == Order.ROWS)


def _multiply_tiles(block: Block, is_a_in_place: Lanes) -> None:
    zero, code, dtype = block.rows.like(0), block.rows.code, block.a.data.dtype
    tile = tile_for(dtype)
    # A tile that sticks out of the result goes here first, which keeps the others' code short.
    spill = Matrix(Memory.on_stack(code, dtype, tile.rows * tile.columns), tile.columns)
    row_stride = where(is_a_in_place, block.a.row_stride, 1)
    with (
        count(zero, block.columns, tile.columns) as column,
        count(zero, block.rows, tile.rows) as row,
    ):
        part = block.part(row, column, tile.rows, tile.columns)
        a_rows = Matrix(part.a.data, row_stride).row_starts(0, tile.rows, part.rows)
        for down in range(tile.rows):
            for across in range(tile.columns - 1, 0, -_LINE_BYTES // dtype.itemsize):
                prefetch(part.output.at(down, across))
        sticks_out = (part.rows < tile.rows) | (part.columns & (tile.lanes - 1) != 0)
        target, b = either(sticks_out, spill, part.output), with_adjacent_columns(part.b)
        needed = (part.columns + (tile.lanes - 1)) >> (tile.lanes.bit_length() - 1)
        for vectors in range(tile.vectors, 0, -1):
            with code.if_then((needed == vectors).raw):
                sums = Sums(code, dtype, tile._replace(vectors=vectors))
                sums.add_product(a_rows, part.a.column_stride, b, part.depth)
                places = product(range(tile.rows), range(0, sums.tile.columns, tile.lanes))
                totals = list(zip(places, chain(*sums.vectors), strict=True))
                with code.if_then((part.has_addend & ~sticks_out).raw):
                    for place, total in totals:
                        total.set(total.get() + part.addend.at(*place).load(tile.lanes))
                for place, total in totals:
                    target.at(*place).store(total.get())
        with code.if_then(sticks_out.raw, likely=False), count(zero, part.rows) as at:
            for _, start, left in strips(tile._replace(vectors=1), part.columns):
                part.finish(at, start, spill.at(at, start).load(tile.lanes), left)


@generated
def vector_by_rows(*arguments: Any) -> None:
    """For one row of `a`. It reads `b` in place, a few rows at a time."""
    layout = Layout(*arguments)
    tile, depth = tile_for(layout.dtype)._replace(rows=1, vectors=4), layout.cut.block_depth
    with layout.each_block() as whole, count(depth.like(0), whole.depth, depth) as start:
        block = whole.layer(start, depth)
        b = with_adjacent_columns(block.b)
        multiply_block(block.a, b, 1, block.depth, block.columns, block.finish, tile)


@generated
def vector_by_columns(*arguments: Any) -> None:
    """For one row of `a` and a transposed `b`. Both run along the depth, and so do the lanes."""
    layout = Layout(*arguments)
    code, zero, lanes = layout.code, layout.start.like(0), tile_for(layout.dtype).lanes
    with layout.each_block() as block, count(zero, block.columns, _COLUMNS_AT_ONCE) as column:
        b, whole = with_adjacent_columns(block.b.transposed()), block.depth & -lanes
        starts = b.row_starts(column, _COLUMNS_AT_ONCE, block.columns)
        (sums,) = Sums(code, layout.dtype, Tile(1, _COLUMNS_AT_ONCE, lanes)).vectors
        for width, span in (lanes, (zero, whole)), (1, (whole, block.depth)):
            with count(*span, width) as at:
                factor = (block.a.data + at).load(width)
                for start, total in zip(starts, sums, strict=True):
                    total.set(multiply_add(factor, (start + at).load(width), total.get()))
            sums = [Variable(_sum_of_lanes(total.get())) for total in sums]
        for more, total in enumerate(sums):
            with code.if_then((column + more < block.columns).raw):
                block.finish(zero, column + more, total.get(), None)


@generated
def pack(order: Order, width: int, *arguments: Any) -> None:
    """Copies `b` into strips of that width, in the place of `a`. A unit is a row or a strip."""
    layout = Layout(*arguments)
    block, start, stop = layout.matrix(0), layout.start, layout.stop
    target = block.a._replace(row_stride=width)
    if order is Order.ROWS:
        source = with_adjacent_columns(block.b).starting_at(start)
        copy_to_strips(source, target.starting_at(start), stop - start, block.columns)
    else:
        columns = least(stop * width, block.columns) - start * width
        source, target = (x.starting_at(0, start * width) for x in (block.b, target))
        transpose_to_strips(source, target, block.depth, columns)


@generated
def add_parts(*arguments: Any) -> None:
    """Adds up the matrices of `a`, in order. A unit is a row."""
    layout = Layout(*arguments)
    block, tile = layout.matrix(0), tile_for(layout.dtype)._replace(vectors=1)
    size = block.rows * block.columns
    with count(layout.start, layout.stop) as row:
        for _, column, left in strips(tile, block.columns):
            first = with_adjacent_columns(block.a).at(row, column)
            total = Variable(first.load(tile.lanes, left))
            with count(size, layout.matrices * size, size) as offset:
                total.set(total.get() + (first + offset).load(tile.lanes, left))
            block.finish(row, column, total.get(), left)


def _sum_of_lanes(vector: Lanes) -> Lanes:
    while (half := vector.raw.type.count // 2) > 0:
        low, high = (shuffled(vector, vector, range(at, at + half)) for at in (0, half))
        vector = low + high
    return vector
