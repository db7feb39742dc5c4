"""Sort the entries by output row, then reduce. No kernel follows an index before it is checked."""

import math
from typing import Any

from gradwire._shared.tensors import INT64, NUMBERS, compute_dtype
from gradwire_server.cuda.launch import Kernels, lanes_for, set_bytes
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
        arguments = keys, report.slots, keys.size, rows is None
        _KERNELS.launch("check_order", data.dtype, keys.size, *arguments)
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
    keys, sources, weights = _by_index(space, report, grad, indices, segment_ids, weights, rows)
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
    keys, sources, weights = _by_index(space, report, grad, indices, segment_ids, weights, limit)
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


def sort_entries(
    space: Workspace, grad: DeviceArray, indices: DeviceArray, segment_ids: DeviceArray, *rest: Any
) -> None:
    _by_index(space, Report(space, indices, segment_ids), grad, indices, segment_ids, *rest)


def sum_runs(
    space: Workspace,
    source: DeviceArray,
    keys: DeviceArray,
    source_rows: DeviceArray,
    weights: DeviceArray,
) -> DeviceArray:
    """Scratch with a row for each sorted key. Only the first of equal keys is set, to their sum.

    So no shape depends on how many keys are distinct, and the host need not wait to learn it.
    """
    sums = space.scratch((keys.size, *source.shape[1:]), source.dtype)
    if _can_reduce(source, keys, sums):
        row_threads, entries = _sum_stretches(space, source, keys, source_rows, weights)
        threads = keys.size * row_threads
        _KERNELS.launch("sum_runs", sums.dtype, threads, *entries, keys, sums, keys.size)
    return sums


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
        rows = data.reshape(segment_ids.size, *output.shape[1:])
        _reduce(space, rows, *groups, None, Reduction.Sum, output)
    return (output,)


def _can_reduce(source: DeviceArray, keys: DeviceArray, output: DeviceArray) -> bool:
    """A bad index has become 0, which is a row of the source if it has any. So no kernel waits."""
    return bool(output.size and (source.size or not keys.size))


def _by_index(
    space: Workspace,
    report: Report,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    weights: Any,
    rows: int,
    outputs: list[DeviceArray] | None = None,
) -> list[DeviceArray]:
    """Each entry's output row, its row of grad and its weight, in the order of the first."""
    dtype, count = grad.dtype, indices.size
    keys = report.checked("indices", indices, rows)
    ids = report.checked("segment_ids", segment_ids, len(grad))
    if count == 0 or (outputs is None and (weights is Reduction.Sum or grad.size == 0)):
        return [*cuda_indices.sort_pairs(space, keys, ids, rows), None]
    given, sizes, reduction = weights, None, Reduction.Sum
    if isinstance(weights, Reduction):
        given, reduction = None, weights if grad.size else Reduction.Sum
    if reduction is not Reduction.Sum:
        sizes = set_bytes(space.scratch((len(grad),), INT64))
        _KERNELS.launch("count_entries", dtype, count, ids, sizes, count)
    keys, order = cuda_indices.sort_pairs(space, keys, None, rows)
    outputs = outputs or [keys, order, space.scratch((count,), compute_dtype(dtype))]
    inputs = keys, order, ids, given, sizes, int(reduction)
    _KERNELS.launch("follow_order", dtype, count, *inputs, *outputs, count)
    return outputs


def _sum_stretches(
    space: Workspace,
    source: DeviceArray,
    keys: DeviceArray,
    source_rows: DeviceArray,
    weights: DeviceArray | None,
) -> tuple[int, tuple[Any, ...]]:
    """Gives the threads that a row needs, and the first arguments of the kernel that sums rows."""
    dtype, width = source.dtype, math.prod(source.shape[1:])
    row_threads = width // lanes_for(dtype, width)
    # The hottest row then adds at most about 8 * sqrt(entries) terms.
    stretch = max(_SHORTEST_STRETCH, math.isqrt(keys.size) // 8)
    stretches = keys.size // stretch
    partials = space.scratch((stretches, width), compute_dtype(dtype))
    entries = source, source_rows, weights, width, stretch, partials
    if stretches:
        _KERNELS.launch("sum_stretches", dtype, stretches * row_threads, *entries, keys, stretches)
    return row_threads, entries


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
    row_threads, entries = _sum_stretches(space, source, keys, source_rows, weights)
    rest = offsets, output, len(output), int(divide)
    _KERNELS.launch("sum_rows", output.dtype, len(output) * row_threads, *entries, *rest)


KERNELS = under_every_name(forward, grad, grad_v2, sort_entries) | {
    "SparseSegmentWeightsGrad": weights_grad,
    "UnsortedSegmentSum": unsorted_sum,
}
