"""Emits matrix products inside a generated kernel, one tile of registers at a time.

    a, b, c = Matrix(x, depth), Matrix(w, columns), Matrix(y, columns)
    multiply_block(a, b, rows, depth, columns, store_to(c))

`a` may have any strides. The columns of `b` must be adjacent; cpu_packing.py makes them so. Each
sum is taken in the order of the depth, so its bits do not depend on how the result is cut up.
Nothing here blocks for the caches: the operands should fit the second level.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from llvmlite import binding, ir

from gradwire._shared.tensors import DType
from gradwire_server.cpu import native
from gradwire_server.cpu.generated import Memory, stored_type
from gradwire_server.cpu.lanes import INT32, INT64, Lanes, call
from gradwire_server.cpu.native import Local, count, repeat

# An int64 that the kernel computes, or one that is compiled in.
Size: TypeAlias = Lanes | int
# Emits what becomes of a vector of sums. It gets their row, their first column, the sums, and how
# many of them are inside the result, or None if all are, as Memory's `load` and `store` take it.
Finish: TypeAlias = Callable[[Lanes, Lanes, Lanes, Lanes | None], None]


class Tile(NamedTuple):
    """The sums that stay in registers: `rows` times `vectors`, each of `lanes` columns."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


@cache
def tile_for(dtype: DType) -> Tile:
    """In float32 it is 6 x 16 with AVX2 or NEON, 6 x 64 with AVX-512, and 6 x 8 with SSE."""
    features = native.features().split(",")
    width = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
    has_32_registers = width == 64 or binding.get_process_triple().startswith(("aarch64", "arm64"))
    return Tile(6, 4 if has_32_registers else 2, width // dtype.itemsize)


class Matrix(NamedTuple):
    """Strides count elements."""

    data: Memory
    row_stride: Size
    column_stride: Size = 1

    def at(self, row: Size, column: Size = 0) -> Memory:
        return self.data + _times(row, self.row_stride) + _times(column, self.column_stride)

    def starting_at(self, row: Size, column: Size = 0) -> "Matrix":
        return self._replace(data=self.at(row, column))

    def transposed(self) -> "Matrix":
        return Matrix(self.data, self.column_stride, self.row_stride)

    def row_starts(self, first: Size, wanted: int, stop: Size | None = None) -> list[Memory]:
        """The last row before `stop` stands in for those after it."""
        rows = [as_lanes(self.data.code, first) + at for at in range(wanted)]
        return [self.at(row if stop is None else least(row, stop - 1)) for row in rows]


class Sums:
    """A tile's sums, which start as zeros. It is for kernels that add several products to them."""

    def __init__(self, code: Any, dtype: DType, tile: Tile) -> None:
        zeros = Lanes(code, ir.VectorType(stored_type(dtype), tile.lanes)(None))
        self.tile = tile
        self.vectors = [[Local(zeros) for _ in range(tile.vectors)] for _ in range(tile.rows)]

    def add_product(
        self,
        a_rows: Sequence[Memory],
        a_stride: Size,
        b: Matrix,
        depth: Size,
        left: Lanes | None = None,
    ) -> None:
        """`a_rows` has the start of each row, whose elements are `a_stride` apart.

        Only `left` lanes of the last vector of `b` are read.
        """
        assert type(b.column_stride) is int and b.column_stride == 1
        _, vectors, lanes = self.tile
        # Unrolled four times, this loop was 5% slower on Zen.
        with count(as_lanes(b.data.code, 0), depth) as at:
            b_row, offset = b.at(at), _times(at, a_stride)
            factors = [
                (b_row + x * lanes).load(lanes, left if x == vectors - 1 else None)
                for x in range(vectors)
            ]
            for a_row, row in zip(a_rows, self.vectors, strict=True):
                element = a_row[offset].spread(lanes)
                for factor, sums in zip(factors, row, strict=True):
                    sums.set(multiply_add(element, factor, sums.get()))

    def finish(
        self, finish: Finish, row: Lanes, column: Lanes, rows: Size | None, left: Lanes | None
    ) -> None:
        """The tile starts at `row` and `column` of a result that has so many `rows`."""
        columns = [column + at * self.tile.lanes for at in range(self.tile.vectors)]
        for down, vectors in enumerate(self.vectors):
            at = row + down
            is_inside = None if rows is None or down == 0 else (at < rows).raw
            with nullcontext() if is_inside is None else row.code.if_then(is_inside, likely=True):
                for start, sums in zip(columns, vectors, strict=True):
                    finish(at, start, sums.get(), left if sums is vectors[-1] else None)


def multiply_block(
    a: Matrix,
    b: Matrix,
    rows: Size,
    depth: Size,
    columns: Size,
    finish: Finish,
    tile: Tile | None = None,
    whole_tiles: bool = False,
) -> None:
    """Gives each vector of a x b to `finish` once, and reads nothing outside the operands.

    `whole_tiles` promises that `columns` is a multiple of the tile's, which saves code.
    """
    code, tile = a.data.code, tile or tile_for(a.data.dtype)
    for strip, column, left in strips(tile, as_lanes(code, columns), whole_tiles):
        with count(column.like(0), rows, tile.rows) as row:
            sums = Sums(code, a.data.dtype, strip)
            a_rows = a.row_starts(row, tile.rows, rows)
            sums.add_product(a_rows, a.column_stride, b.starting_at(0, column), depth, left)
            sums.finish(finish, row, column, rows, left)


def strips(
    tile: Tile, columns: Lanes, whole_tiles: bool = False
) -> Iterator[tuple[Tile, Lanes, Lanes | None]]:
    """Emits loops over the columns: whole tiles, then narrower ones, then part of a vector.

    The caller emits each loop's body, given its tile, its column and the lanes that are inside.
    """
    column = Local(columns.like(0))
    for vectors in [tile.vectors] + [2] * (tile.vectors > 2 and not whole_tiles):
        strip = tile._replace(vectors=vectors)
        with count(column.get(), columns - (strip.columns - 1), strip.columns) as at:
            yield strip, at, None
            column.set(at + strip.columns)
    if not whole_tiles:
        with repeat(columns.code, lambda: column.get() < columns):
            at = column.get()
            yield tile._replace(vectors=1), at, least(columns - at, tile.lanes)
            column.set(at + tile.lanes)


def store_to(c: Matrix, accumulate: bool = False) -> Finish:
    """Writes the sums to `c`, whose columns are adjacent, or adds them to it."""

    def finish(row: Lanes, column: Lanes, sums: Lanes, left: Lanes | None) -> None:
        assert sums.count is not None
        place = c.at(row, column)
        place.store(sums + place.load(sums.count, left) if accumulate else sums, left)

    return finish


def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return a.intrinsic("fmuladd", b, c) if a.is_float else a * b + c


def prefetch(place: Memory, level: int = 1) -> None:
    """Asks for a line in the cache of that level. Any address is harmless."""
    address = place.code.bitcast(place.raw, ir.IntType(8).as_pointer())
    call(place.code, "llvm.prefetch.p0", ir.VoidType(), address, *map(INT32, (0, 4 - level, 1)))


def as_lanes(code: Any, size: Size) -> Lanes:
    return size if isinstance(size, Lanes) else Lanes(code, INT64(int(size)))


def least(first: Lanes, second: Size) -> Lanes:
    return first.intrinsic("smin", second)


def _times(first: Size, second: Size) -> Size:
    for factor, other in (first, second), (second, first):
        if type(factor) is int and factor in (0, 1):
            return other if factor else 0
    return first * second
