"""The words that tell a kernel its product: how a plan writes them, and how it reads them."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

from gradwire_server.cpu.generated import Memory
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.native import Local, repeat
from gradwire_server.ops.products.cpu_tile import Matrix, Size, as_lanes, least

# A product's arrays.
A, B, OUTPUT, ADDEND, SCRATCH = range(5)


class Order(IntEnum):
    """How an operand lies in memory."""

    ROWS = 0
    COLUMNS = 1
    # Packed for the tiles. Its strides hold only from one strip to another, and along the depth.
    STRIPS = 2


class Task(IntEnum):
    MULTIPLY = 0
    # Copies `b` into strips, in the place of `a`. A unit is a row, or a strip if `b` is transposed.
    PACK = 1
    # Adds up the matrices of `a`, in order. A unit is a row.
    ADD_PARTS = 2


class View(NamedTuple):
    """A stack of matrices in one of the arrays. Its offset and strides count elements."""

    array: int
    offset: int
    matrix_stride: int
    row_stride: int
    column_stride: int

    def starting_at(self, row: int, column: int, matrix: int = 0) -> "View":
        array, offset, matrices, rows, columns = self
        offset += matrix * matrices + row * rows + column * columns
        return View(array, offset, matrices, rows, columns)

    def transposed(self) -> "View":
        return View(*self[:3], self.column_stride, self.row_stride)


class Cut(NamedTuple):
    """Ints in a plan, and Lanes in a kernel."""

    # Workers share units. They are numbered across each matrix, and then down.
    unit_rows: Any = 0
    unit_columns: Any = 0
    # What a worker packs and multiplies at once.
    block_rows: Any = 0
    block_depth: Any = 0
    block_columns: Any = 0
    # How much less deep the last matrix is than the others.
    last_shortfall: Any = 0
    # Whether the tiles read `b` where it lies, since it is packed already or need not be.
    is_b_ready: Any = False
    job: Any = Task.MULTIPLY


class Product(NamedTuple):
    """output = a x b + addend, for each of so many matrices."""

    matrices: int
    rows: int
    depth: int
    columns: int
    a: View
    b: View
    output: View
    addend: View | None

    @property
    def a_order(self) -> Order:
        if self.a.array == SCRATCH:
            return Order.STRIPS
        return Order.ROWS if self.depth == 1 or self.a.column_stride == 1 else Order.COLUMNS

    @property
    def b_order(self) -> Order:
        if self.b.array == SCRATCH:
            return Order.STRIPS
        is_transposed = self.b.row_stride == 1 if self.columns == 1 else self.b.column_stride != 1
        return Order.COLUMNS if is_transposed else Order.ROWS

    def transposed(self) -> "Product":
        matrices, rows, depth, columns, a, b, output, addend = self
        views = b.transposed(), a.transposed(), output.transposed(), addend and addend.transposed()
        return Product(matrices, columns, depth, rows, *views)

    def part(self, row: int, column: int, rows: int, columns: int, matrix: int = 0) -> "Product":
        """A rectangle of one matrix."""
        return Product(
            1,
            min(rows, self.rows - row),
            self.depth,
            min(columns, self.columns - column),
            self.a.starting_at(row, 0, matrix),
            self.b.starting_at(0, column, matrix),
            self.output.starting_at(row, column, matrix),
            self.addend and self.addend.starting_at(row, column, matrix),
        )

    def layer(self, start: int, depth: int) -> "Product":
        """Part of the depth. Each part but the first adds to the output."""
        return self._replace(
            depth=min(depth, self.depth - start),
            a=self.a.starting_at(0, start),
            b=self.b.starting_at(start, 0),
            addend=self.output if start else self.addend,
        )

    def arguments(self, cut: Cut) -> tuple[bytes, list[int]]:
        """A kernel's words, and which arrays come after them."""
        views = self.a, self.b, self.output, self.addend or self.output
        words = [*cut, *self[:4], self.a_order, self.b_order, self.addend is not None]
        for view in views:
            words += view[1:]
        return struct.pack(f"{len(words)}q", *words), [view.array for view in views]


class Block(NamedTuple):
    """One matrix of a Product, or part of one, as a kernel sees it."""

    rows: Lanes
    depth: Lanes
    columns: Lanes
    a: Matrix
    b: Matrix
    output: Matrix
    addend: Matrix
    has_addend: Lanes

    def part(self, row: Size, column: Size, rows: Size, columns: Size) -> "Block":
        return self._replace(
            rows=least(self.rows - row, rows),
            columns=least(self.columns - column, columns),
            a=self.a.starting_at(row),
            b=self.b.starting_at(0, column),
            output=self.output.starting_at(row, column),
            addend=self.addend.starting_at(row, column),
        )

    def layer(self, start: Lanes, depth: Size) -> "Block":
        return self._replace(
            depth=least(self.depth - start, depth),
            a=self.a.starting_at(0, start),
            b=self.b.starting_at(start),
            addend=either(start == 0, self.addend, self.output),
            has_addend=self.has_addend | (start > 0),
        )

    def finish(self, row: Lanes, column: Lanes, sums: Lanes, left: Lanes | None) -> None:
        total = Local(sums)
        with sums.code.if_then(self.has_addend.raw):
            total.set(sums + self.addend.at(row, column).load(sums.raw.type.count, left))
        self.output.at(row, column).store(total.get(), left)


class ProductLayout:
    """Reads a launch's arguments."""

    def __init__(self, words: Memory, *rest: Any) -> None:
        self._arrays: Sequence[Memory] = rest[:-2]
        self.code, self.dtype, self.start, self.stop = words.code, rest[0].dtype, *rest[-2:]
        first = len(Cut._fields)
        self.cut = Cut(*[words[at] for at in range(first)])
        self.matrices, *self._sizes, self.a_order, self.b_order, self._has_addend = (
            words[first + at] for at in range(7)
        )
        self._views = [words + (first + 7 + 4 * at) for at in range(4)]

    def matrix(self, number: Size) -> Block:
        rows, depth, columns = self._sizes
        depth -= where(self.matrices - 1 == number, self.cut.last_shortfall, 0)
        a, b, output, addend = (
            Matrix(array + (view[0] + view[1] * number), view[2], view[3])
            for array, view in zip(self._arrays, self._views, strict=True)
        )
        results = with_adjacent_columns(output), with_adjacent_columns(addend)
        return Block(rows, depth, columns, a, b, *results, self._has_addend != 0)

    @contextmanager
    def each_block(self) -> Iterator[Block]:
        """A loop over the slice's units. Those that make a rectangle come as one block."""
        (rows, _, columns), (height, width) = self._sizes, self.cut[:2]
        down, across = (rows + height - 1) / height, (columns + width - 1) / width
        unit = Local(self.start)
        with repeat(self.code, lambda: unit.get() < self.stop):
            at = unit.get()
            row, column = at / across % down, at % across
            wide = least(self.stop - at, across - column)
            tall = where(across == 1, least(self.stop - at, down - row), 1)
            whole = self.matrix(at / across / down)
            yield whole.part(row * height, column * width, tall * height, wide * width)
            unit.set(at + wide * tall)


def with_adjacent_columns(matrix: Matrix) -> Matrix:
    """Compiles in what the plan has made sure of."""
    return Matrix(matrix.data, matrix.row_stride)


def either(condition: Lanes, then: Matrix, otherwise: Matrix) -> Matrix:
    code = condition.code
    address = code.select(condition.raw, then.data.raw, otherwise.data.raw)
    strides = [
        first if first is second else where(condition, as_lanes(code, first), second)
        for first, second in zip(then[1:], otherwise[1:], strict=True)
    ]
    return Matrix(Memory(code, address, then.data.dtype), *strides)
