"""A loop over vectors of several tensors, whose body is emitted once and has no masks.

The last few elements go through buffers on the stack, which hold a whole vector.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from gradwire_server.cpu.generated import Memory
from gradwire_server.cpu.lanes import INT32, Lanes, where
from gradwire_server.cpu.loops import in_vectors
from gradwire_server.cpu.native import Local, count, repeat


class Stream(NamedTuple):
    """A tensor's elements along a row."""

    start: Memory
    # For one that may be constant along the row: -1, or 0 if it starts with a vector of its value.
    moves: Lanes | None = None

    def at(self, column: Lanes) -> Memory:
        return self.start + (column if self.moves is None else column & self.moves)


class Place(NamedTuple):
    """Where the body is."""

    column: Lanes
    # Integers of 32 bits, which are -1 in the lanes that lie within the row, and otherwise 0.
    is_inside: Lanes
    reads: list[Memory]
    writes: list[Memory]


@contextmanager
def sweep(
    length: Lanes, lanes: int, reads: Sequence[Stream], writes: Sequence[Stream]
) -> Iterator[Place]:
    code, done, streams = length.code, Local(length.like(0)), [*reads, *writes]
    buffers = [Memory.on_stack(code, x.start.dtype, lanes) for x in streams]
    # It turns once for the whole vectors, and once for the rest.
    with repeat(code, lambda: done.get() < length):
        left = length - (first := done.get())
        is_rest, sources = left < lanes, [x.at(first) for x in streams]
        with code.if_then(is_rest.raw, likely=False):
            for source, buffer in zip(sources[: len(reads)], buffers, strict=False):
                _fill(buffer, source, lanes, left)
        current = [
            Stream(choose(is_rest, buffer, source), stream.moves)
            for buffer, source, stream in zip(buffers, sources, streams, strict=True)
        ]
        inside = left.intrinsic("smin", lanes).convert("trunc", INT32).spread(lanes)
        is_inside = (lane_numbers(code, INT32, lanes) < inside).convert("sext", INT32)
        stop = where(is_rest, lanes, left & -lanes)
        with count(length.like(0), stop, lanes) as at:
            places = [x.at(at) for x in current]
            yield Place(first + at, is_inside, places[: len(reads)], places[len(reads) :])
        with code.if_then(is_rest.raw, likely=False):
            for target, buffer in zip(sources[len(reads) :], buffers[len(reads) :], strict=True):
                _copy(buffer, target, left)
        done.set(first + stop)


def choose(condition: Lanes, then: Memory, otherwise: Memory) -> Memory:
    return Memory(then.code, then.code.select(condition.raw, then.raw, otherwise.raw), then.dtype)


def lane_numbers(code: Any, element: Any, lanes: int) -> Lanes:
    return Lanes(code, ir.VectorType(element, lanes)(list(range(lanes))))


def _fill(buffer: Memory, source: Memory, lanes: int, length: Lanes) -> None:
    if source.dtype.itemsize >= 4:
        buffer.store(source.load(lanes, length))
    else:
        # AVX2 has no masks for these, and LLVM would branch for each lane.
        buffer.store(Lanes(buffer.code, ir.VectorType(buffer.raw.type.pointee, lanes)(None)))
        cgutils.raw_memcpy(buffer.code, buffer.raw, source.raw, length.raw, source.dtype.itemsize)


def _copy(source: Memory, target: Memory, length: Lanes) -> None:
    """On AMD's CPUs this is quicker than a store with a mask."""
    for at, lanes in in_vectors(length.like(0), length, (4, 1)):
        (target + at).store((source + at).load(lanes))
