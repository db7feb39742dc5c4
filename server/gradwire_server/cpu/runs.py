"""Vector loops over short runs of elements, such as one pixel's channels.

LLVM's own loops test for overlap first and end with single elements, which takes longer than such
a run does. These end with one masked vector.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gradwire._shared.tensors import Array
from gradwire_server.cpu.lanes import FLOAT, INT64, Lanes, load_first, store_first
from gradwire_server.cpu.native import Variable
from gradwire_server.cpu.scalars import operation

_LANES = 16


def over_runs(function: Callable[..., Any]) -> Any:
    """An operation on a tuple of vectors and numbers, as far as the shortest vector goes.

    `function` takes Lanes of each, and gives the first one's new value.
    """

    def define(typing: Any, operands: Any) -> Any:
        def build(context: Any, code: Any, signature: Any, arguments: Any) -> None:
            given = list(zip(operands, cgutils.unpack_tuple(code, arguments[0]), strict=True))
            arrays = {
                position: context.make_array(kind)(context, code, value)
                for position, (kind, value) in enumerate(given)
                if isinstance(kind, types.Array)
            }
            sizes = [Lanes(code, array.nitems) for array in arrays.values()]
            count = reduce(lambda a, b: a.intrinsic("smin", b), sizes)

            def operand(position: int, vector: _Vector) -> Lanes:
                if position in arrays:
                    return vector.load(arrays[position].data)
                return Lanes(code, given[position][1]).spread(_LANES)

            for vector in _vectors(count):
                result = function(*[operand(position, vector) for position in range(len(given))])
                vector.store(result, arrays[0].data)

        return types.void(operands), build

    return operation(define)


def over_grid(
    begin: Callable[[Lanes], Sequence[Lanes]], step: Callable[..., Sequence[Lanes]]
) -> Any:
    """An operation that reduces a grid of runs, in registers, to a target vector.

    It takes that, the source, and the grid: its first element, its rows, its columns, and the
    elements from row to row and from column to column. Nothing checks them. The results start as
    `begin(the first run)`, and become `step(*results, run, its first element)` for each run.
    The first of them is stored.
    """

    def define(typing: Any, target: Any, source: Any, grid: Any) -> Any:
        def build(context: Any, code: Any, signature: Any, arguments: Any) -> None:
            output = context.make_array(target)(context, code, arguments[0])
            data = context.make_array(source)(context, code, arguments[1]).data
            numbers = (Lanes(code, x) for x in cgutils.unpack_tuple(code, arguments[2]))
            first, rows, columns, down, across = numbers
            for vector in _vectors(Lanes(code, output.nitems)):
                results = list(map(Variable, begin(vector.load(code.gep(data, [first.raw])))))
                for row, column in _places(code, rows.raw, columns.raw):
                    at = first + down * first.wrap(row) + across * first.wrap(column)
                    run = vector.load(code.gep(data, [at.raw]))
                    later = step(*[x.get() for x in results], run, at.spread(_LANES))
                    for result, value in zip(results, later, strict=True):
                        result.set(value)
                vector.store(results[0].get(), output.data)

        return types.void(target, source, grid), build

    return operation(define)


@operation
def add_products(typing: Any, target: Any, counts: Any, a: Any, b: Any) -> Any:
    """Adds the products of two grids of runs to the target, summing in registers.

    `counts` are the grids' rows and columns. Each is a vector that starts with its first run, and
    the elements from row to row and from column to column. Nothing checks them.
    """

    def build(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        output = context.make_array(target)(context, code, arguments[0])
        grids = [cgutils.unpack_tuple(code, grid) for grid in arguments[2:]]
        starts = [
            context.make_array(kind[0])(context, code, grid[0]).data
            for kind, grid in zip((a, b), grids, strict=True)
        ]
        for vector in _vectors(Lanes(code, output.nitems)):
            total = Variable(vector.load(output.data))
            for place in _places(code, *cgutils.unpack_tuple(code, arguments[1])):
                moves = (map(code.mul, place, grid[1:]) for grid in grids)
                x, y = (
                    vector.load(code.gep(start, [code.add(*move)]))
                    for start, move in zip(starts, moves, strict=True)
                )
                total.set(x.intrinsic("fmuladd", y, total.get()))
            vector.store(total.get(), output.data)

    return types.void(target, counts, a, b), build


def mixing(matrices: Sequence[Array]) -> Any:
    """An operation that multiplies runs of float32 by the matrix of a given number.

    It takes that, the addresses of the runs that it reads and of those that it writes, and their
    length. Nothing checks them. A zero in a matrix costs nothing, and lets no NaN through.
    """

    def emit(matrix: Array, count: Lanes, lists: list[Any]) -> None:
        code = count.code
        sources, targets = (
            [
                code.inttoptr(code.load(code.gep(x, [INT64(i)])), FLOAT.as_pointer())
                for i in range(n)
            ]
            for x, n in zip(lists, matrix.shape[::-1], strict=True)
        )
        for vector in _vectors(count):
            values = list(map(vector.load, sources))
            for row, target in zip(matrix.tolist(), targets, strict=True):
                (factor, x), *rest = [pair for pair in zip(row, values, strict=True) if pair[0]]
                total = x * factor
                for factor, x in rest:
                    total = x.intrinsic("fmuladd", factor, total)
                vector.store(total, target)

    def define(typing: Any, number: Any, sources: Any, targets: Any, length: Any) -> Any:
        def build(context: Any, code: Any, signature: Any, arguments: Any) -> None:
            lists = [context.make_array(sources)(context, code, x).data for x in arguments[1:3]]
            for which, matrix in enumerate(matrices):
                with code.if_then((Lanes(code, arguments[0]) == which).raw):
                    emit(matrix, Lanes(code, arguments[3]), lists)

        return types.void(types.int64, sources, sources, types.int64), build

    return operation(define)


class _Vector(NamedTuple):
    """One stretch of any run: whole, or the `left` elements at its end."""

    start: Lanes
    left: Lanes | None

    def load(self, data: Any) -> Lanes:
        if self.left is None:
            return self.start.wrap(self.start.code.load(self._place(data), align=1))
        return load_first(self._place(data), self.left)

    def store(self, value: Lanes, data: Any) -> None:
        if self.left is None:
            self.start.code.store(value.raw, self._place(data), align=1)
        else:
            store_first(value, self._place(data), self.left)

    def _place(self, data: Any) -> Any:
        code, vector = self.start.code, ir.VectorType(data.type.pointee, _LANES)
        return code.bitcast(code.gep(data, [self.start.raw]), vector.as_pointer())


def _vectors(count: Lanes) -> Iterator[_Vector]:
    """Gives one inside a loop and one after it, for the caller to emit its work on each."""
    code, whole = count.code, count & -_LANES
    with cgutils.for_range_slice(code, INT64(0), whole.raw, INT64(_LANES)) as (start, _):
        yield _Vector(count.wrap(start), None)
    with code.if_then((whole < count).raw):
        yield _Vector(whole, count - whole)


def _places(code: Any, rows: Any, columns: Any) -> Iterator[Any]:
    """Like `_vectors`, for a grid's rows and columns. The usual 3x3 is spelled out."""
    is_usual = (Lanes(code, rows) == 3) & (Lanes(code, columns) == 3)
    with code.if_else(is_usual.raw) as (usual, other):
        with usual:
            yield from product(map(INT64, range(3)), repeat=2)
        with other, cgutils.loop_nest(code, [rows, columns], INT64) as place:
            yield place


clear = over_runs(lambda target: target.like(0))
copy = over_runs(lambda target, source: source)
add = over_runs(lambda target, source: target + source)
