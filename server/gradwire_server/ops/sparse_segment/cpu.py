import math
from functools import partial
from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, Array, compute_dtype
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.cpu.scalars import add_in_any_order, like, narrow, widen
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.cpu_indices import require_below, require_within
from gradwire_server.ops.elementwise.kernels import cast_into, converted
from gradwire_server.ops.shapes.kernels import zeroed
from gradwire_server.ops.sparse_segment import cpu_groups
from gradwire_server.ops.sparse_segment.cpu_groups import Groups
from gradwire_server.ops.sparse_segment.cpu_rows import sum_groups
from gradwire_server.ops.sparse_segment.forms import ID_LIMIT, Reduction, under_every_name, unsorted

# For narrower rows than this, sorting the entries would cost more than adding them.
_LEAST_SORTED_WIDTH = 16


def forward(
    space: Workspace,
    data: Array,
    indices: Array,
    segment_ids: Array,
    weights: Any,
    rows: int | None,
) -> tuple[Array]:
    require_within("indices", indices, len(data))
    position, limit = _first_descent(segment_ids), ID_LIMIT if rows is None else rows
    # The ends of sorted ids speak for the rest.
    if position >= 0 or (segment_ids.size and not 0 <= segment_ids[0] <= segment_ids[-1] < limit):
        require_within("segment_ids", segment_ids, limit)
    if position >= 0:
        raise unsorted(position, segment_ids[position], segment_ids[position - 1])
    if rows is None:
        rows = int(segment_ids[-1]) + 1 if segment_ids.size else 0
    output = space.output((rows, *data.shape[1:]), data.dtype)
    groups = cpu_groups.of_sorted(space, segment_ids, indices)
    if isinstance(weights, Reduction):
        sum_groups(space, data, groups, _no_weights(data), weights, output)
    else:
        wide = converted(space, weights, compute_dtype(data.dtype))
        sum_groups(space, data, groups, wide, Reduction.Sum, output)
    return (output,)


def grad(
    space: Workspace, grad: Array, indices: Array, segment_ids: Array, weights: Any, rows: int
) -> tuple[Array]:
    output = space.result()
    groups, weights = _group_by_index(space, grad, indices, segment_ids, weights, rows)
    sum_groups(space, grad, groups, weights, Reduction.Sum, output)
    return (output,)


def grad_v2(
    space: Workspace, grad: Array, indices: Array, segment_ids: Array, weights: Any, rows: int
) -> tuple[Array, Array]:
    groups, weights = _group_by_index(space, grad, indices, segment_ids, weights, rows)
    output = space.output((groups.keys.size, *grad.shape[1:]), grad.dtype)
    unique_indices = space.output(groups.keys.shape, indices.dtype, 1)
    unique_indices[:] = groups.keys
    space.charge(groups.keys.nbytes)
    packed = groups._replace(keys=np.arange(groups.keys.size))
    sum_groups(space, grad, packed, weights, Reduction.Sum, output)
    return output, unique_indices


def weights_grad(
    space: Workspace, grad: Array, data: Array, indices: Array, segment_ids: Array, attrs: Any
) -> tuple[Array]:
    require_within("indices", indices, len(data))
    require_within("segment_ids", segment_ids, len(grad))
    output, width = space.result(), math.prod(data.shape[1:])
    if output.size:
        matrices = (jit.flat(x).reshape(len(x), width) for x in (grad, data))
        places = (converted(space, x, INT64) for x in (segment_ids, indices))
        step = max(1, jit.STEP // (width + 16))
        space.launch(output.size, step, _dots, *matrices, *places, jit.flat(output))
    return (output,)


def unsorted_sum(
    space: Workspace, data: Array, segment_ids: Array, _: Any, attrs: Any
) -> tuple[Array]:
    output, ids = space.result(), segment_ids.ravel()
    require_below("segment_ids", segment_ids, len(output))
    if data.size == 0 or output.size == 0:
        return (zeroed(space, output),)
    rows = data.reshape(ids.size, -1)
    if data.dtype in FLOATS and rows.shape[1] >= _LEAST_SORTED_WIDTH:
        groups = cpu_groups.of_kept(space, ids)
        sum_groups(space, rows, groups, _no_weights(data), Reduction.Sum, output)
        return (output,)
    dtype = FLOAT64 if data.dtype in FLOATS else data.dtype
    sums = zeroed(space, output if output.dtype == dtype else space.scratch(output.shape, dtype))
    arrays = jit.flat(data).reshape(rows.shape), ids, sums.reshape(len(sums), -1)
    jit.in_order(space, ids.size, partial(_add_rows, *arrays), max(1, jit.SLICE // rows.shape[1]))
    return (output if sums is output else cast_into(space, sums, output),)


def _no_weights(source: Array) -> Array:
    return np.empty(0, compute_dtype(source.dtype))


def _group_by_index(
    space: Workspace, grad: Array, indices: Array, segment_ids: Array, weights: Any, rows: int
) -> tuple[Groups, Array]:
    """The groups, and the weight of each of their sources."""
    require_within("indices", indices, rows)
    require_within("segment_ids", segment_ids, len(grad))
    dtype = compute_dtype(grad.dtype)
    if not isinstance(weights, Reduction):
        space.charge(32 * indices.size)
        groups = cpu_groups.of_unsorted(space, indices, np.arange(indices.size))
        order, weights = groups.sources, converted(space, weights, dtype)
        sources = segment_ids.take(order, mode="clip")
        return groups._replace(sources=sources), weights.take(order, mode="clip")
    groups = cpu_groups.of_unsorted(space, indices, segment_ids)
    if weights == Reduction.Sum or grad.size == 0:
        return groups, _no_weights(grad)
    space.charge(24 * len(grad) + 8 * segment_ids.size)
    sizes = np.bincount(segment_ids, minlength=len(grad)).clip(1)
    by_row = (1 / (sizes if weights == Reduction.Mean else np.sqrt(sizes))).astype(dtype)
    return groups, by_row.take(groups.sources, mode="clip")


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


@jit.shared(
    (reads(t, 2), reads(t, 2), reads(types.int64), reads(types.int64), writes(t))
    for t in jit.FLOAT_TYPES
)
def _dots(
    grad: Array,
    data: Array,
    segment_ids: Array,
    indices: Array,
    output: Array,
    start: int,
    stop: int,
) -> None:
    for entry in range(start, stop):
        a, b, total = grad[segment_ids[entry]], data[indices[entry]], like(0, widen(output[0]))
        for i in range(a.size):
            total = add_in_any_order(total, widen(a[i]) * widen(b[i]))
        output[entry] = narrow(total, output)


@jit.kernel(
    (reads(t, 2), reads(index), writes(t if t in jit.INDEX_TYPES else types.float64, 2), SIZE, SIZE)
    for t in (*jit.FLOAT_TYPES, *jit.INDEX_TYPES)
    for index in jit.INDEX_TYPES
)
def _add_rows(rows: Array, ids: Array, sums: Array, start: int, stop: int) -> None:
    for entry in range(start, stop):
        if ids[entry] >= 0:
            for i in range(rows.shape[1]):
                sums[np.uint64(ids[entry]), i] += widen(rows[entry, i])


KERNELS = under_every_name(forward, grad, grad_v2) | {
    "SparseSegmentWeightsGrad": weights_grad,
    "UnsortedSegmentSum": unsorted_sum,
}
