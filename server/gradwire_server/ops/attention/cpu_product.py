"""The matrix product that all attention kernels call. Inline, it would be most of their code."""

from functools import cache

from llvmlite import ir

from gradwire._shared.tensors import DType
from gradwire_server.cpu import native
from gradwire_server.cpu.generated import Memory, stored_type
from gradwire_server.cpu.lanes import INT64, Lanes, where
from gradwire_server.cpu.native import count
from gradwire_server.ops.products.cpu_tile import Matrix, Size, Sums, as_lanes, store_to, tile_for


def multiply(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    sizes: tuple[Lanes, Lanes, Lanes],
    adds: Size = 0,
    scale: tuple[Lanes, Lanes] | None = None,
) -> None:
    """Emits a call. `sizes` are the rows, the depth and the columns of a x b.

    The columns of `b` and `c` are adjacent. Unless `adds` is 0 the product is added to `c`.
    `scale` has its factor, and what a sum of 0 gives, which is 0 even for some infinite factors.
    """
    code, dtype = a.data.code, a.data.dtype
    numbers = [x.raw for x in scale] if scale else list(map(stored_type(dtype), (1, 0)))
    integers = a.row_stride, a.column_stride, b.row_stride, c.row_stride, *sizes, adds
    operands = [x.data.raw for x in (a, b, c)] + numbers + [as_lanes(code, x).raw for x in integers]
    address = INT64(_compiled(dtype).address("multiply"))
    code.call(code.inttoptr(address, _signature(dtype).as_pointer()), operands)


def _signature(dtype: DType) -> ir.FunctionType:
    element = stored_type(dtype)
    return ir.FunctionType(ir.VoidType(), [element.as_pointer()] * 3 + [element] * 2 + [INT64] * 8)


@cache
def _compiled(dtype: DType) -> native.MachineCode:
    module = ir.Module("attention")
    function, code = native.new_function(module, "multiply", _signature(dtype))
    a, b, c = (Memory(code, raw, dtype) for raw in function.args[:3])
    factor, for_zero, *integers = (Lanes(code, raw) for raw in function.args[3:])
    a_row, a_column, b_row, c_row, rows, depth, columns, adds = integers
    matrices = Matrix(a, a_row, a_column), Matrix(b, b_row), Matrix(c, c_row)
    _emit(*matrices, (rows, depth, columns), adds != 0, factor, for_zero)
    code.ret_void()
    return native.MachineCode(module)


def _emit(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    sizes: tuple[Lanes, Lanes, Lanes],
    adds: Lanes,
    factor: Lanes,
    for_zero: Lanes,
) -> None:
    (rows, depth, columns), code, tile = sizes, a.data.code, tile_for(a.data.dtype)
    # Whole vectors have strips of their own, since some CPUs are slow to store part of one.
    whole = columns - columns % tile.lanes
    wide = columns - columns % tile.columns
    narrow = tile._replace(vectors=1)

    def scale(row: Lanes, column: Lanes, sums: Lanes, left: Lanes | None) -> None:
        place = c.at(row, column)
        scaled = where(sums == 0, for_zero.spread(tile.lanes), sums * factor.spread(tile.lanes))
        place.store(scaled + where(adds.spread(tile.lanes), place.load(tile.lanes, left), 0), left)

    for strip, first, stop in (
        (tile, rows.like(0), wide),
        (narrow, wide, whole),
        (narrow, whole, columns),
    ):
        left = columns - whole if stop is columns else None
        with (
            count(first, stop, strip.columns) as column,
            count(rows.like(0), rows, tile.rows) as row,
        ):
            sums, a_rows = Sums(code, a.data.dtype, strip), a.row_starts(row, tile.rows, rows)
            sums.add_product(a_rows, a.column_stride, b.starting_at(0, column), depth, left)
            if strip is not tile:
                sums.finish(scale, row, column, rows, left)
                continue
            with code.if_else(((factor == 1) & ~adds).raw) as (plain, scaled):
                with plain:
                    sums.finish(store_to(c), row, column, rows, left)
                with scaled:
                    sums.finish(scale, row, column, rows, left)
