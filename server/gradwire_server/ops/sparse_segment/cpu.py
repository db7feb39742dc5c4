"""All nine ops are one kernel: each output row is a sum of source rows, added in a fixed order.

One worker writes each output element, so there are no atomics and the bits never vary.
"""

import math
from typing import Any

import numpy as np
from numba import types

from gradwire._tensors import Array, compute_dtype
from gradwire_server.backends import jit, stores
from gradwire_server.backends.base import Workspace
from gradwire_server.backends.jit import FLAG, SIZE, compute_type, reads, writes
from gradwire_server.backends.scalars import like, line_length, narrow, prefetch, widen
from gradwire_server.ops.cpu_indices import require_within
from gradwire_server.ops.sparse_segment import cpu_groups
from gradwire_server.ops.sparse_segment.checks import ID_LIMIT, Reduction, SegmentAttrs, unsorted
from gradwire_server.ops.sparse_segment.cpu_groups import Groups

_WIDEST_BAND = 2048
# A row with more additions than this is cut into bands of columns, so that it can be cancelled.
_HOT_ROW_WORK = 1 << 26
_PREFETCH_AHEAD = 16
# Columns whose sums stay in registers, and the same for what is left of a row.
_WIDE, _NARROW = 64, 16
# A longer group is summed in batches, so that its rounding errors do not pile up.
_BATCH = 128


def forward(
    space: Workspace,
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: Array | None,
    attrs: SegmentAttrs,
) -> tuple[Array]:
    require_within("indices", indices, len(data))
    require_within(
        "segment_ids", segment_ids, ID_LIMIT if num_segments is None else int(num_segments)
    )
    position = _first_descent(segment_ids)
    if position >= 0:
        raise unsorted(position, segment_ids[position], segment_ids[position - 1])
    if num_segments is not None:
        rows = int(num_segments)
    else:
        rows = int(segment_ids[-1]) + 1 if segment_ids.size else 0
    output = space.output((rows, *data.shape[1:]), data.dtype)
    groups = cpu_groups.of_sorted(space, segment_ids, indices)
    _reduce(space, data, groups, _no_weights(data), attrs.reduction, output)
    return (output,)


def grad(
    space: Workspace,
    grad: Array,
    indices: Array,
    segment_ids: Array,
    output_dim0: Array,
    attrs: SegmentAttrs,
) -> tuple[Array]:
    output = space.output((int(output_dim0), *grad.shape[1:]), grad.dtype)
    groups, weights = _group_by_index(space, grad, indices, segment_ids, len(output), attrs)
    _reduce(space, grad, groups, weights, Reduction.Sum, output)
    return (output,)


def grad_v2(
    space: Workspace,
    grad: Array,
    indices: Array,
    segment_ids: Array,
    dense_output_dim0: Array,
    attrs: SegmentAttrs,
) -> tuple[Array, Array]:
    groups, weights = _group_by_index(
        space, grad, indices, segment_ids, int(dense_output_dim0), attrs
    )
    output = space.output((groups.keys.size, *grad.shape[1:]), grad.dtype)
    unique_indices = space.output(groups.keys.shape, indices.dtype, 1)
    unique_indices[:] = groups.keys
    space.charge(groups.keys.nbytes)
    packed = groups._replace(keys=np.arange(groups.keys.size))
    _reduce(space, grad, packed, weights, Reduction.Sum, output)
    return output, unique_indices


def _no_weights(source: Array) -> Array:
    return np.empty(0, compute_dtype(source.dtype))


def _group_by_index(
    space: Workspace,
    grad: Array,
    indices: Array,
    segment_ids: Array,
    rows: int,
    attrs: SegmentAttrs,
) -> tuple[Groups, Array]:
    """The groups, and the weight of each row of grad."""
    require_within("indices", indices, rows)
    require_within("segment_ids", segment_ids, len(grad))
    weights = _no_weights(grad)
    if attrs.reduction != Reduction.Sum and grad.size:
        space.charge(24 * len(grad) + 8 * segment_ids.size)
        sizes = np.bincount(segment_ids, minlength=len(grad)).clip(1)
        weights = (1 / (sizes if attrs.reduction == Reduction.Mean else np.sqrt(sizes))).astype(
            weights.dtype
        )
    return cpu_groups.of_unsorted(space, indices, segment_ids), weights


def _reduce(
    space: Workspace,
    source: Array,
    groups: Groups,
    weights: Array,
    divide: Reduction,
    output: Array,
) -> None:
    if output.size == 0:
        return
    width = math.prod(output.shape[1:])
    longest = _longest_group(groups.offsets)
    band = min(width, _WIDEST_BAND, max(16, _HOT_ROW_WORK // max(1, longest)))
    bands = -(-width // band)
    # Slices are equal in rows written plus rows read.
    cost, step = len(output) + groups.sources.size, max(1, 2 * jit.SLICE // (band + 16))
    matrices = jit.flat(source).reshape(-1, width), jit.flat(output).reshape(-1, width)
    options = int(divide), band <= stores.TILE and stores.should_stream(output)

    def run(index: int) -> None:
        part, column = index // bands, index % bands * band
        sums = np.empty((2, min(band, width - column)), weights.dtype)
        _sum_rows(
            *matrices, *groups, weights, sums, *options, column, part * step, (part + 1) * step
        )

    space.parallel(-(-cost // step) * bands, run)


@jit.kernel((reads(t),) for t in jit.INDEX_TYPES)
def _first_descent(ids: Array) -> int:
    # A loop that may end early does not vectorise, so it runs only to find a known descent.
    descents, later = 0, ids[1:]
    for i in range(later.size):
        descents += later[i] < ids[i]
    for i in range(1, ids.size if descents else 0):
        if ids[i] < ids[i - 1]:
            return i
    return -1


@jit.kernel([(reads(types.int64),)])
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
    running, one, lanes = stores.new_tile(sums), like(1, sums[0]), line_length(source)
    for i in range(width):
        running[i] = 0
    for entry in range(first, end):
        ahead = sources[np.uint64(min(entry + _PREFETCH_AHEAD, sources.size - 1))]
        at = ahead * source.shape[1] + column
        for line in range((width + lanes - 1) // lanes):
            prefetch(source, at + line * lanes)
        # A row need not start at a line.
        prefetch(source, at + width - 1)
        row = np.uint64(sources[np.uint64(entry)])
        weight = weights[row] if weights.size else one
        for i in range(width):
            running[i] += weight * widen(source[row, np.uint64(column + i)])
    for i in range(width):
        sums[i] = running[i]


@jit.helper
def _accumulate(source: Array, column: int, rows: Any, weights: Array, sums: Array) -> None:
    """`rows` is a vector of the source's rows, and where to start and stop in it."""
    done = 0
    while done + _WIDE <= sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], _WIDE)
        done += _WIDE
    while done + _NARROW <= sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], _NARROW)
        done += _NARROW
    if done < sums.size:
        _sum_columns(source, column + done, rows, weights, sums[done:], sums.size - done)


@jit.kernel(
    (
        reads(t, 2),
        writes(t, 2),
        *[reads(types.int64)] * 3,
        reads(c),
        writes(c, 2),
        SIZE,
        FLAG,
        *[SIZE] * 3,
    )
    for t in jit.FLOAT_TYPES
    for c in [compute_type(t)]
)
def _sum_rows(
    source: Array,
    output: Array,
    keys: Array,
    offsets: Array,
    sources: Array,
    weights: Array,
    work: Array,
    divide: int,
    streams: bool,
    column: int,
    start_cost: int,
    stop_cost: int,
) -> None:
    sums, batch, tile = work[0], work[1], stores.new_tile(output)
    start = _row_at_cost(keys, offsets, len(output), start_cost)
    group = _first_group_from(keys, start)
    for row in range(start, _row_at_cost(keys, offsets, len(output), stop_cost)):
        place = output[row][column : column + sums.size]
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
            stores.stream(tile, place)
