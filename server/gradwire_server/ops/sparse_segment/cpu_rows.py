"""The segment ops' kernel: each output row is a sum of source rows.

One worker writes each output element, so there are no atomics and the bits never vary.
"""

import math
from typing import Any

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit, uncached
from gradwire_server.cpu.generated import Memory, generated
from gradwire_server.cpu.lanes import Lanes, where
from gradwire_server.cpu.loops import first_where, in_bands, store_uncached
from gradwire_server.cpu.native import Local, count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.elementwise.cpu_functions import as_type, narrowed
from gradwire_server.ops.products.cpu_tile import least
from gradwire_server.ops.shapes.kernels import zeroed
from gradwire_server.ops.sparse_segment.cpu_entries import FIRST_LEVEL, Entries
from gradwire_server.ops.sparse_segment.forms import Reduction

# How many columns may be summed in registers at once. A band takes the most that fit it.
_LENGTHS = 128, 64, 32, 16, 4, 1
_MOST_BYTES_IN_REGISTERS = 512 if jit.AVX512 else 256
_LEAST_STREAMED_LENGTH = 16


def sum_rows(
    space: Workspace,
    source: Array,
    entries: Entries,
    output: Array,
    divide: Reduction = Reduction.Sum,
    level: int = FIRST_LEVEL,
) -> Array:
    """It leaves out the entries whose key is len(output), and returns the output.

    `level` is the cache that the source's rows are prefetched into.
    """
    if output.size == 0 or entries.length == 0:
        return zeroed(space, output)  # type: ignore[no-any-return]
    rows, width = len(output), math.prod(output.shape[1:])
    band = entries.band(width)
    # Slices are equal in rows written plus rows read.
    size, step = (rows + entries.length) * -(-width // band), max(1, 2 * jit.STEP // (band + 16))
    options = int(divide), int(uncached.should_stream(output))
    space.launch(
        size, step, _sum_bands(level), source, entries, output, rows, width, band, *options
    )
    return output


@generated
def _sum_bands(
    level: int,
    source: Memory,
    fields: tuple[Any, ...],
    output: Memory,
    rows: Lanes,
    width: Lanes,
    band: Lanes,
    divide: Lanes,
    streams: Lanes,
    start: Lanes,
    stop: Lanes,
) -> None:
    entries, code = Entries(*fields), rows.code
    size = entries.weights.dtype.itemsize
    lengths = [x for x in _LENGTHS if x * size <= _MOST_BYTES_IN_REGISTERS]
    for number, *ends in in_bands(start, stop, rows + entries.length):
        first, end = (_row_at_cost(entries, cost) for cost in ends)
        left, entry = number * band, Local(entries.first_from(first))
        right = least(left + band, width)
        for lanes, longer in zip(lengths, [2**62, *lengths], strict=False):
            fits = (right - left >= lanes) & (right - left < longer)
            with code.if_then(fits.raw), count(first, end) as row:
                run = entry.get()
                with count(left, right, lanes) as at:
                    # The last vector may overlap the one before.
                    column = least(at, right - lanes)
                    sums, after = entries.sum_run(run, row, source + column, width, lanes, level)
                    entry.set(after)
                    values = narrowed(_divided(sums, after - run, divide), output.dtype)
                    _store(output + row * width + column, values, streams, width)


def _row_at_cost(entries: Entries, cost: Lanes) -> Lanes:
    """The row that is reached once so many rows have been written or read."""
    return cost - first_where(lambda at: entries.keys[at] + at >= cost, entries.length)


def _divided(sums: Lanes, terms: Lanes, divide: Lanes) -> Lanes:
    assert sums.count is not None
    result = Local(sums)
    with sums.code.if_then((divide != Reduction.Sum).raw):
        result.set(sums / divisor(terms, divide, sums.element).spread(sums.count))
    return result.get()


def divisor(terms: Lanes, reduction: Lanes, element: Any) -> Lanes:
    """For a Mean or a SqrtN. That of an empty segment is 1."""
    size = as_type(terms.intrinsic("smax", 1), element)
    return where(reduction == Reduction.Mean, size, size.intrinsic("sqrt"))


def _store(place: Memory, values: Lanes, streams: Lanes, width: Lanes) -> None:
    """It `streams` past the caches only if the row is made of whole vectors."""
    if (lanes := values.count or 1) < _LEAST_STREAMED_LENGTH:
        place.store(values)
    else:
        store_uncached(place, values, (streams != 0) & (width & (lanes - 1) == 0))
