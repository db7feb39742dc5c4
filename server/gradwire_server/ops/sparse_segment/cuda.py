"""Sort the entries by output row, then reduce. No kernel follows an index before it is checked."""

import math
from typing import Any

from gradwire._shared.tensors import INT64, NUMBERS, compute_dtype
from gradwire_server.cuda.launch import Kernels, set_bytes
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import cuda_indices
from gradwire_server.ops.cuda_indices import NO_FAULT, Report, element
from gradwire_server.ops.elementwise.kernels import converted
from gradwire_server.ops.sparse_segment.forms import ID_LIMIT, Reduction, under_every_name, unsorted

_KERNELS = Kernels(__file__, NUMBERS)
_SHORTEST_STRETCH = 32


def forward(
    space: Workspace,
    data: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    weights: Any,
    rows: int | None,
) -> tuple[DeviceArray]:
    def explain(own: list[int]) -> None:
        if (descent := own[0]) != NO_FAULT:
            raise unsorted(descent, *(element(space, segment_ids, descent - n) for n in (0, 1)))

    report = Report(space, indices, segment_ids, explain_own=explain)
    sources = report.checked("indices", indices, len(data))
    keys = report.checked("segment_ids", segment_ids, ID_LIMIT if rows is None else rows)
    if keys.size:
        _KERNELS.launch("check_order", data.dtype, keys.size, keys, report.slots, keys.size)
    if rows is None:
        # With no entries, the last id reads as -1.
        rows = report.read()[1] + 1
    output = space.output((rows, *data.shape[1:]), data.dtype)
    if _can_reduce(data, keys, output):
        offsets = cuda_indices.row_offsets(space, keys, rows)
        if isinstance(weights, Reduction):
            _reduce(space, data, keys, sources, offsets, None, weights, output)
        else:
            wide = converted(space, weights, compute_dtype(data.dtype))
            _reduce(space, data, keys, sources, offsets, wide, Reduction.Sum, output)
    return (output,)


def grad(
    space: Workspace,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    weights: Any,
    rows: int,
) -> tuple[DeviceArray]:
    output, report = space.result(), Report(space, indices, segment_ids)
    keys, sources, weights = _sorted_entries(
        space, report, grad, indices, segment_ids, weights, rows
    )
    if _can_reduce(grad, keys, output):
        offsets = cuda_indices.row_offsets(space, keys, rows)
        _reduce(space, grad, keys, sources, offsets, weights, Reduction.Sum, output)
    return (output,)


def grad_v2(
    space: Workspace,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    weights: Any,
    limit: int,
) -> tuple[DeviceArray, DeviceArray]:
    dtype, count, report = grad.dtype, indices.size, Report(space, indices, segment_ids)
    keys, sources, weights = _sorted_entries(
        space, report, grad, indices, segment_ids, weights, limit
    )
    ranks, offsets = (space.scratch((count + 1,), INT64) for _ in range(2))
    _KERNELS.launch("mark_starts", dtype, count + 1, keys, ranks, count)
    cuda_indices.exclusive_scan(space, ranks)
    _KERNELS.launch("distinct_offsets", dtype, count + 1, ranks, offsets, report.slots, count)
    rows = report.read()[0]

    output = space.output((rows, *grad.shape[1:]), dtype)
    unique = space.output((rows,), indices.dtype, 1)
    if rows:
        _KERNELS.launch(
            "distinct_keys", dtype, rows, keys, offsets, *cuda_indices.by_width(unique), rows
        )
    if output.size:
        _reduce(space, grad, keys, sources, offsets, weights, Reduction.Sum, output)
    return output, unique


def weights_grad(
    space: Workspace,
    grad: DeviceArray,
    data: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    attrs: Any,
) -> tuple[DeviceArray]:
    output, report = space.result(), Report(space, indices, segment_ids)
    rows = report.checked("indices", indices, len(data))
    ids = report.checked("segment_ids", segment_ids, len(grad))
    if output.size and len(data) and len(grad):
        layout = output.size, data.size // len(data)
        _KERNELS.launch("dots", data.dtype, output.size, grad, ids, data, rows, output, *layout)
    return (output,)


def unsorted_sum(
    space: Workspace, data: DeviceArray, segment_ids: DeviceArray, _: Any, attrs: Any
) -> tuple[DeviceArray]:
    output = space.result()
    if groups := cuda_indices.by_segment(space, segment_ids, output):
        _reduce(space, data, *groups, None, Reduction.Sum, output)
    return (output,)


def _can_reduce(source: DeviceArray, keys: DeviceArray, output: DeviceArray) -> bool:
    """A bad index has become 0, which is a row of the source if it has any. So no kernel waits."""
    return bool(output.size and (source.size or not keys.size))


def _sorted_entries(
    space: Workspace,
    report: Report,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    weights: Any,
    rows: int,
) -> tuple[DeviceArray, DeviceArray, DeviceArray | None]:
    """Each entry's output row, its row of grad and its weight, in the order of the first."""
    dtype, count = grad.dtype, indices.size
    keys = report.checked("indices", indices, rows)
    ids = report.checked("segment_ids", segment_ids, len(grad))
    if weights is Reduction.Sum or count == 0 or grad.size == 0:
        return *cuda_indices.sort_pairs(space, keys, ids, rows), None
    ordered = space.scratch((count,), compute_dtype(dtype))
    if isinstance(weights, Reduction):
        keys, ids = cuda_indices.sort_pairs(space, keys, ids, rows)
        sizes = set_bytes(space.scratch((len(grad),), INT64))
        _KERNELS.launch("count_entries", dtype, count, ids, sizes, count)
        _KERNELS.launch("to_weights", dtype, count, sizes, ids, ordered, count, int(weights))
        return keys, ids, ordered
    keys, order = cuda_indices.sort_pairs(space, keys, None, rows)
    _KERNELS.launch("follow_order", dtype, count, order, ids, weights, ordered, count)
    return keys, order, ordered


def _reduce(
    space: Workspace,
    source: DeviceArray,
    keys: DeviceArray,
    source_rows: DeviceArray,
    offsets: DeviceArray,
    weights: DeviceArray | None,
    divide: Reduction,
    output: DeviceArray,
) -> None:
    dtype, rows = output.dtype, len(output)
    width, lanes = output.size // rows, 16 // dtype.itemsize
    row_threads = width if width % lanes else width // lanes
    # The hottest row then adds at most about 8 * sqrt(entries) terms.
    stretch = max(_SHORTEST_STRETCH, math.isqrt(keys.size) // 8)
    stretches = keys.size // stretch
    partials = space.scratch((stretches, width), compute_dtype(dtype))
    entries = source, source_rows, weights, width, stretch
    if stretches:
        _KERNELS.launch(
            "sum_stretches", dtype, stretches * row_threads, *entries, keys, partials, stretches
        )
    _KERNELS.launch(
        "sum_rows",
        dtype,
        rows * row_threads,
        *entries,
        offsets,
        partials,
        output,
        rows,
        int(divide),
    )


KERNELS = under_every_name(forward, grad, grad_v2) | {
    "SparseSegmentWeightsGrad": weights_grad,
    "UnsortedSegmentSum": unsorted_sum,
}
