"""Emits copies of a block of a matrix, into the layout that cpu_tile.py reads."""

from collections.abc import Sequence

from gradwire_server.cpu.lanes import Lanes, shuffled
from gradwire_server.cpu.native import count
from gradwire_server.ops.products.cpu_tile import Matrix, Size, as_lanes, least, prefetch, tile_for

# Shuffles are quick only within this part of a vector.
_SHUFFLED_BYTES = 16
# A copy reads a few rows side by side. They may be short, which the CPU's prefetcher cannot follow.
_ROWS_AT_ONCE, _ROWS_AHEAD = 8, 16


def copy_to_strips(source: Matrix, target: Matrix, rows: Lanes, columns: Lanes) -> None:
    """Cuts `source`, whose columns are adjacent, into strips as wide as `target`'s row stride.

    `target.at` holds only for a strip's first column. Ones fill up the last strip.
    """
    width = target.row_stride
    assert type(width) is int
    zero, whole = rows.like(0), columns - columns % width
    with count(zero, rows, _ROWS_AT_ONCE) as first:
        stop = least(first + _ROWS_AT_ONCE, rows)
        for span, left in ((zero, whole), None), ((whole, columns), columns - whole):
            with count(*span, width) as column, count(first, stop) as row:
                prefetch(source.at(row + _ROWS_AHEAD, column))
                target.at(row, column).store(source.at(row, column).load(width, left))


def transpose_to_strips(source: Matrix, target: Matrix, rows: Lanes, columns: Lanes) -> None:
    """The same for a `source` whose rows are adjacent. Only the last vector is filled up."""
    with count(rows.like(0), columns, target.row_stride) as column:
        strip = Matrix(source.at(0, column), source.column_stride)
        width = least(columns - column, target.row_stride)
        transpose_block(strip, Matrix(target.at(0, column), target.row_stride), width, rows)


def transpose_block(source: Matrix, target: Matrix, rows: Size, columns: Size) -> None:
    """Row i of `source` becomes column i of `target`. The columns of both are adjacent.

    It writes whole vectors, so `target` needs room for `rows` rounded up to the tile's lanes.
    That room gets copies of the last row.
    """
    dtype, end = source.data.dtype, as_lanes(source.data.code, columns)
    lanes, side = tile_for(dtype).lanes, _SHUFFLED_BYTES // dtype.itemsize
    whole = end - end % side
    with count(end.like(0), rows, lanes) as row:
        starts, strip = source.row_starts(row, lanes, rows), target.starting_at(0, row)
        with count(end.like(0), whole, side) as column:
            parts = [(start + column).load(side) for start in starts]
            squares = _transposed([_joined(parts[at::side]) for at in range(side)])
            for at, vector in enumerate(squares):
                strip.at(column + at).store(vector)
        with count(whole, end) as column:
            strip.at(column).store(_joined([(start + column).load(1) for start in starts]))


def _joined(parts: Sequence[Lanes]) -> Lanes:
    if len(parts) == 1:
        return parts[0]
    first, second = _joined(parts[: len(parts) // 2]), _joined(parts[len(parts) // 2 :])
    return shuffled(first, second, range(2 * first.raw.type.count))


def _transposed(vectors: list[Lanes]) -> list[Lanes]:
    """The vectors are the rows of squares that lie side by side. Each square is transposed."""
    side, lanes = len(vectors), vectors[0].raw.type.count
    half = side // 2
    low = [at // side * side + at % side // 2 + at % 2 * lanes for at in range(lanes)]
    orders = low, [at + half for at in low]
    for _ in range(side.bit_length() - 1):
        vectors = [
            shuffled(vectors[at], vectors[at + half], x) for at in range(half) for x in orders
        ]
    return vectors
