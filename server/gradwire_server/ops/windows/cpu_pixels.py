"""What the generated kernels for images share: walks over pixels, and vectors of channels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from gradwire._shared.tensors import INT64, Array, DType
from gradwire_server.cpu.generated import Memory, stored_type
from gradwire_server.cpu.lanes import INT32, Lanes, branch, where
from gradwire_server.cpu.native import Local, count
from gradwire_server.ops.products.cpu_tile import Size, least


def read_only(value: int, dtype: DType) -> Array:
    """One element, which a replayed launch may keep."""
    array = np.full(1, value, dtype)
    array.flags.writeable = False
    return array


# For a kernel that does nothing unless a flag is set.
ALWAYS = read_only(1, INT64)


def pieces(size: int, most: int) -> int:
    return -(-size // most)


def evenly(size: int, most: int, unit: int = 1) -> int:
    """The length of the fewest equal pieces of `size`, in whole units, of about `most` at most."""
    return unit * pieces(pieces(size, pieces(size, max(1, most))), unit)


def greatest(first: Lanes, second: Size) -> Lanes:
    return first.intrinsic("smax", second)


def clamped(value: Lanes, low: Size, high: Size) -> Lanes:
    return least(greatest(value, low), high)


def is_within(index: Lanes, size: Lanes) -> Lanes:
    return index.wrap(index.code.icmp_unsigned("<", index.raw, size.raw))


def zeros(like: Memory, lanes: int) -> Lanes:
    return Lanes(like.code, ir.VectorType(stored_type(like.dtype), lanes)(None))


def either(condition: Lanes, then: Memory, otherwise: Memory) -> Memory:
    return Memory(then.code, then.code.select(condition.raw, then.raw, otherwise.raw), then.dtype)


def load_part(place: Memory, lanes: int, left: Lanes) -> Lanes:
    """A vector, of which only `left` lanes are read if those are fewer. Masks are slow."""
    return branch(left >= lanes, lambda: place.load(lanes), lambda: place.load(lanes, left))


def gathered(first: Memory, offsets: Sequence[Lanes]) -> Lanes:
    vector = zeros(first, len(offsets)).raw
    for lane, offset in enumerate(offsets):
        vector = first.code.insert_element(vector, first[offset].raw, INT32(lane))
    return Lanes(first.code, vector)


def store_part(place: Memory, value: Lanes, left: Lanes) -> None:
    with place.code.if_else((left >= value.count).raw, likely=True) as (whole, in_part):
        with whole:
            place.store(value)
        with in_part:
            place.store(value, left)


@contextmanager
def up_to(stop: Lanes, step: Size = 1) -> Iterator[Lanes]:
    with count(stop.like(0), stop, step) as at:
        yield at


def return_unless(condition: Lanes) -> None:
    with condition.code.if_then((~condition).raw):
        condition.code.ret(ir.IntType(64)(0))


class Cursor:
    """A place in a batch of grids. It moves on by addition, since divisions are slow."""

    def __init__(self, number: Lanes, rows: Lanes, columns: Lanes) -> None:
        self._rows, self._columns, line = rows, columns, number / columns
        self._parts = list(map(Local, (line / rows, line % rows, number % columns)))

    def next(self) -> tuple[Lanes, Lanes, Lanes]:
        """Gives the image, the row and the column, and then moves on."""
        image, row, column = (part.get() for part in self._parts)
        ends_row = column + 1 == self._columns
        ends_image = ends_row & (row + 1 == self._rows)
        self._parts[0].set(where(ends_image, image + 1, image))
        self._parts[1].set(where(ends_image, 0, where(ends_row, row + 1, row)))
        self._parts[2].set(where(ends_row, 0, column + 1))
        return image, row, column


class Corners:
    """Goes through the output's pixels from some pixel on. The layout holds Lanes."""

    def __init__(self, layout: Any, first: Lanes) -> None:
        self._layout = layout
        self._cursor = Cursor(first, layout.rows, layout.columns)

    def next(self) -> tuple[Lanes, Lanes, Lanes]:
        """The number of its image's first row, and the row and column where its window starts."""
        layout, (image, row, column) = self._layout, self._cursor.next()
        top, left = row * layout.row_stride, column * layout.column_stride
        return image * layout.height, top - layout.top, left - layout.left
