"""The kernels of a product. Each takes the arguments that cpu_layout.py describes."""

from itertools import chain, product
from typing import Any

from llvmlite import ir

from gradwire._shared.tensors import DType
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import INT64, Lanes, sum_of_lanes, where
from gradwire_server.cpu.native import Local, count, new_function
from gradwire_server.ops.products.cpu_layout import (
    Block,
    Order,
    ProductLayout,
    Task,
    either,
    with_adjacent_columns,
)
from gradwire_server.ops.products.cpu_packing import copy_to_strips, transpose_to_strips
from gradwire_server.ops.products.cpu_tile import (
    Matrix,
    Size,
    Sums,
    Tile,
    as_lanes,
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
# A power of two leaves two or four rows over, for which a shorter tile is quicker.
_SHORT_ROWS = 4


class _Packer:
    """Packs either operand. It is a function of its own, which is compiled once for its callers."""

    def __init__(self, module: Any, dtype: DType) -> None:
        matrix, tile = [stored_type(dtype).as_pointer(), INT64, INT64], tile_for(dtype)
        shape = ir.FunctionType(ir.VoidType(), [*matrix, *matrix, INT64, INT64, INT64])
        self._function, code = new_function(module, "pack", shape)
        self._function.linkage = "internal"
        source, target = (
            Matrix(Memory(code, address, dtype), *[Lanes(code, x) for x in strides])
            for address, *strides in (self._function.args[:3], self._function.args[3:6])
        )
        order, *sizes = (Lanes(code, x) for x in self._function.args[6:])
        for width in tile.rows, tile.columns:
            with code.if_then(((order == Order.ROWS) & (target.row_stride == width)).raw):
                rows = with_adjacent_columns(source)
                copy_to_strips(rows, target._replace(row_stride=width), *sizes)
        with code.if_then((order == Order.COLUMNS).raw):
            transpose_to_strips(source, target._replace(row_stride=tile.columns), *sizes)
        code.ret_void()

    def pack(
        self, order: Size, source: Matrix, target: Matrix, rows: Lanes, columns: Lanes
    ) -> None:
        """The target's row stride is the width of a strip."""
        operands = *source, *target, order, rows, columns
        raw = [(x if isinstance(x, Memory) else as_lanes(rows.code, x)).raw for x in operands]
        rows.code.call(self._function, raw)


@generated
def matrix_by_matrix(*arguments: Any) -> None:
    """Sizes decide which jobs a product needs. One kernel has all, so no new size compiles."""
    layout = ProductLayout(*arguments)
    packer = _Packer(layout.code.module, layout.dtype)
    with layout.code.if_then((layout.cut.job == Task.PACK).raw):
        _pack(layout, packer)
    with layout.code.if_then((layout.cut.job == Task.ADD_PARTS).raw):
        _add_parts(layout)
    with layout.code.if_then((layout.cut.job == Task.MULTIPLY).raw):
        _multiply(layout, packer)


def _pack(layout: ProductLayout, packer: _Packer) -> None:
    block, start, stop = layout.matrix(0), layout.start, layout.stop
    by_rows, width = layout.b_order == Order.ROWS, block.a.row_stride
    corner = where(by_rows, start, 0), where(by_rows, 0, start * width)
    rows = where(by_rows, stop - start, block.depth)
    columns = where(by_rows, block.columns, least(stop * width, block.columns) - corner[1])
    source, target = block.b.starting_at(*corner), block.a.starting_at(*corner)
    packer.pack(layout.b_order, source, target, rows, columns)


def _add_parts(layout: ProductLayout) -> None:
    block, tile = layout.matrix(0), tile_for(layout.dtype)._replace(vectors=1)
    size = block.rows * block.columns
    with count(layout.start, layout.stop) as row:
        for _, column, left in strips(tile, block.columns):
            first = with_adjacent_columns(block.a).at(row, column)
            total = Local(first.load(tile.lanes, left))
            with count(size, layout.matrices * size, size) as offset:
                total.set(total.get() + (first + offset).load(tile.lanes, left))
            block.finish(row, column, total.get(), left)


def _multiply(layout: ProductLayout, packer: _Packer) -> None:
    """Each operand that needs it is packed on the stack, a block at a time."""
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
        with code.if_then((cut.is_b_ready == 0).raw):
            packer.pack(layout.b_order, block.b, b, block.depth, block.columns)
        b = either(cut.is_b_ready != 0, block.b, b)
        with count(zero, block.rows, cut.block_rows) as row:
            part = block.part(row, 0, cut.block_rows, block.columns)
            with code.if_then(is_a_transposed.raw):
                packer.pack(Order.ROWS, part.a.transposed(), a.transposed(), part.depth, part.rows)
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
        is_short = (part.rows <= _SHORT_ROWS) & (needed == tile.vectors)
        choices = [(tile._replace(rows=_SHORT_ROWS), is_short)] + [
            (tile._replace(vectors=x), (needed == x) & ~is_short)
            for x in range(1, tile.vectors + 1)
        ]
        for choice, is_chosen in choices:
            with code.if_then(is_chosen.raw):
                sums = Sums(code, dtype, choice)
                sums.add_product(a_rows[: choice.rows], part.a.column_stride, b, part.depth)
                places = product(range(choice.rows), range(0, choice.columns, tile.lanes))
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
    layout = ProductLayout(*arguments)
    tile, depth = tile_for(layout.dtype)._replace(rows=1, vectors=4), layout.cut.block_depth
    with layout.each_block() as whole, count(depth.like(0), whole.depth, depth) as start:
        block = whole.layer(start, depth)
        b = with_adjacent_columns(block.b)
        multiply_block(block.a, b, 1, block.depth, block.columns, block.finish, tile)


@generated
def vector_by_columns(*arguments: Any) -> None:
    """For one row of `a` and a transposed `b`. Both run along the depth, and so do the lanes."""
    layout = ProductLayout(*arguments)
    code, zero, lanes = layout.code, layout.start.like(0), tile_for(layout.dtype).lanes
    with layout.each_block() as block, count(zero, block.columns, _COLUMNS_AT_ONCE) as column:
        b, whole = with_adjacent_columns(block.b.transposed()), block.depth & -lanes
        starts = b.row_starts(column, _COLUMNS_AT_ONCE, block.columns)
        (sums,) = Sums(code, layout.dtype, Tile(1, _COLUMNS_AT_ONCE, lanes)).vectors
        for width, first, stop in (lanes, zero, whole), (1, whole, block.depth):
            with count(first, stop, width) as at:
                factor = (block.a.data + at).load(width)
                for start, total in zip(starts, sums, strict=True):
                    total.set(multiply_add(factor, (start + at).load(width), total.get()))
            sums = [Local(sum_of_lanes(total.get())) for total in sums]
        for more, total in enumerate(sums):
            with code.if_then((column + more < block.columns).raw):
                block.finish(zero, column + more, total.get(), None)
