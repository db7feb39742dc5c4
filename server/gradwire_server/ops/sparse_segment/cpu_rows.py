"""The segment ops' kernel: each output row is a sum of source rows, added in a fixed order.

One worker writes each output element, so there are no atomics and the bits never vary.
"""

import math
from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit, uncached
from gradwire_server.cpu.jit import FLAG, SIZE, compute_type, reads, writes
from gradwire_server.cpu.scalars import like, line_length, narrow, prefetch, widen
from gradwire_server.cpu.uncached import new_tile
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.sparse_segment.cpu_groups import Groups
from gradwire_server.ops.sparse_segment.forms import Reduction

_WIDEST_BAND = 2048
_new_band = on_stack(_WIDEST_BAND)
# A row with more additions than this is cut into bands of columns, so that it can be cancelled.
_HOT_ROW_WORK = 1 << 26
_PREFETCH_AHEAD = 16
# Columns whose sums stay in registers, and the same for what is left of a row.
_WIDEST, _WIDE, _NARROW = 128, 64, 16
# A longer group is summed in batches, so that its rounding errors do not pile up.
_BATCH = 128
_LIST = reads(types.int64)


def sum_groups(
    space: Workspace,
    source: Array,
    groups: Groups,
    weights: Array,
    divide: Reduction,
    output: Array,
) -> None:
    """`weights` has one for each of the groups' sources, or is empty."""
    if output.size == 0:
        return
    width = math.prod(output.shape[1:])
    longest = _longest_group(groups.offsets)
    band = min(width, _WIDEST_BAND, max(16, _HOT_ROW_WORK // max(1, longest)))
    # Slices are equal in rows written plus rows read.
    cost = len(output) + groups.sources.size
    matrices = jit.flat(source).reshape(-1, width), jit.flat(output).reshape(-1, width)
    options = int(divide), uncached.should_stream(output), band
    size, step = cost * -(-width // band), max(1, jit.STEP // (band + 16))
    space.launch(size, step, _sum_bands, *matrices, *groups, weights, *options)


@jit.kernel([(_LIST,)])
def _longest_group(offsets: Array) -> int:
    longest, ends = 0, offsets[1:]
    for group in range(ends.size):
        longest = max(longest, ends[group] - offsets[group])
    return longest


@jit.helper
def _first_group_from(keys: Array, row: int) -> int:
    low, high = 0, keys.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < row else (low, middle)
    return low


@jit.helper
def _row_at_cost(keys: Array, offsets: Array, rows: int, cost: int) -> int:
    """The first output row with at least `cost` rows written and read before it."""
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        before = middle + offsets[_first_group_from(keys, middle)]
        low, high = (middle + 1, high) if before < cost else (low, middle)
    return low


@jit.inlined_exactly
def _sum_columns(
    source: Array, column: int, rows: Any, weights: Array, sums: Array, width: int
) -> None:
    """Sets sums[:width]. With a constant `width`, LLVM keeps the running sums in registers."""
    sources, first, end = rows
    running, one, lanes = new_tile(sums), like(1, sums[0]), line_length(source)
    for i in range(width):
        running[i] = 0
    for entry in range(first, end):
        ahead = sources[np.uint64(min(entry + _PREFETCH_AHEAD, sources.size - 1))]
        at = ahead * source.shape[1] + column
        for line in range((width + lanes - 1) // lanes):
            prefetch(source, at + line * lanes)
        # A row need not start at a line. After many lines, the CPU fetches the last by itself.
        if width < _WIDEST:
            prefetch(source, at + width - 1)
        row = np.uint64(sources[np.uint64(entry)])
        weight = weights[np.uint64(entry)] if weights.size else one
        for i in range(width):
            running[i] += weight * widen(source[row, np.uint64(column + i)])
    for i in range(width):
        sums[i] = running[i]


@jit.helper
def _accumulate(source: Array, column: int, rows: Any, weights: Array, sums: Array) -> None:
    """`rows` is a vector of the source's rows, and where to start and stop in it."""
    done = 0
    while jit.AVX512 and done + _WIDEST <= sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], _WIDEST)
        done += _WIDEST
    while done + _WIDE <= sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], _WIDE)
        done += _WIDE
    while done + _NARROW <= sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], _NARROW)
        done += _NARROW
    if done < sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], sums.size - done)


@jit.shared(
    (reads(t, 2), writes(t, 2), _LIST, _LIST, reads(i), reads(compute_type(t)), SIZE, FLAG, SIZE)
    for t in jit.FLOAT_TYPES
    for i in jit.INDEX_TYPES
)
def _sum_bands(
    source: Array,
    output: Array,
    keys: Array,
    offsets: Array,
    sources: Array,
    weights: Array,
    divide: int,
    streams: bool,
    band: int,
    start: int,
    stop: int,
) -> None:
    """Each band of columns spans the cost of all rows."""
    cost, groups = len(output) + sources.size, (keys, offsets, sources)
    for number in range(start // cost, (stop + cost - 1) // cost):
        first = _row_at_cost(keys, offsets, len(output), start - number * cost)
        rows = first, _row_at_cost(keys, offsets, len(output), stop - number * cost)
        columns = number * band, min(band, output.shape[1] - number * band)
        options = divide, streams and band <= uncached.TILE
        _sum_rows(source, output, groups, weights, options, rows, columns)


@jit.inlined_exactly
def _sum_rows(
    source: Array, output: Array, groups: Any, weights: Array, options: Any, rows: Any, columns: Any
) -> None:
    (keys, offsets, sources), (divide, streams), (column, width) = groups, options, columns
    sums, batch, tile = _new_band(weights)[:width], _new_band(weights)[:width], new_tile(output)
    group = _first_group_from(keys, rows[0])
    for row in range(rows[0], rows[1]):
        place = output[row][column : column + width]
        target = tile if streams else place
        if group == keys.size or keys[group] != row:
            for i in range(sums.size):
                target[i] = 0
        else:
            first, end = offsets[group], offsets[group + 1]
            group += 1
            for at in range(first, end, _BATCH):
                into = sums if at == first else batch
                _accumulate(source, column, (sources, at, min(end, at + _BATCH)), weights, into)
                for i in range(0 if at == first else sums.size):
                    sums[i] += batch[i]
            size = like(end - first, sums[0])
            if divide != Reduction.Sum:
                divisor = size if divide == Reduction.Mean else np.sqrt(size)
                for i in range(sums.size):
                    sums[i] /= divisor
            for i in range(sums.size):
                target[i] = narrow(sums[i], target)
        if streams:
            uncached.stream(tile, place)
