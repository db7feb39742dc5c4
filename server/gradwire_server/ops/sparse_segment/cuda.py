"""Sort the entries by output row, then reduce. No kernel follows an index before it is checked."""

import math

from gradwire._tensors import FLOATS, INT64, compute_dtype
from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.backends.launch import Kernels, set_bytes
from gradwire_server.ops import cuda_indices
from gradwire_server.ops.cuda_indices import NO_FAULT, Report, element
from gradwire_server.ops.sparse_segment.checks import ID_LIMIT, Reduction, SegmentAttrs, unsorted

_KERNELS = Kernels(__file__, FLOATS)
_SHORTEST_STRETCH = 32


def forward(
    space: Workspace,
    data: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    num_segments: DeviceArray | None,
    attrs: SegmentAttrs,
) -> tuple[DeviceArray]:
    limit = ID_LIMIT if num_segments is None else int(space.read(num_segments))
    report = Report(space)
    sources = report.checked("indices", indices, len(data))
    keys = report.checked("segment_ids", segment_ids, limit)
    if keys.size:
        _KERNELS.launch("check_order", data.dtype, keys.size, keys, report.slots, keys.size)
    # With no entries, the last id reads as -1.
    descent, last_id = report.read()
    if descent != NO_FAULT:
        raise unsorted(descent, element(space, keys, descent), element(space, keys, descent - 1))
    rows = last_id + 1 if num_segments is None else limit
    output = space.output((rows, *data.shape[1:]), data.dtype)
    if output.size:
        offsets = cuda_indices.row_offsets(space, keys, rows)
        _reduce(space, data, keys, sources, offsets, None, attrs.reduction, output)
    return (output,)


def grad(
    space: Workspace,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    output_dim0: DeviceArray,
    attrs: SegmentAttrs,
) -> tuple[DeviceArray]:
    rows, report = int(space.read(output_dim0)), Report(space)
    output = space.output((rows, *grad.shape[1:]), grad.dtype)
    keys, sources = _sorted_entries(space, report, grad, indices, segment_ids, rows)
    # A bad id has become 0, which is a row of grad if it has any. So the kernels need not wait.
    if output.size and (grad.size or not keys.size):
        offsets = cuda_indices.row_offsets(space, keys, rows)
        weights = _weights(space, grad, sources, attrs.reduction)
        _reduce(space, grad, keys, sources, offsets, weights, Reduction.Sum, output)
    report.read()
    return (output,)


def grad_v2(
    space: Workspace,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    dense_output_dim0: DeviceArray,
    attrs: SegmentAttrs,
) -> tuple[DeviceArray, DeviceArray]:
    dtype, count, report = grad.dtype, indices.size, Report(space)
    limit = int(space.read(dense_output_dim0))
    keys, sources = _sorted_entries(space, report, grad, indices, segment_ids, limit)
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
        weights = _weights(space, grad, sources, attrs.reduction)
        _reduce(space, grad, keys, sources, offsets, weights, Reduction.Sum, output)
    return output, unique


def _sorted_entries(
    space: Workspace,
    report: Report,
    grad: DeviceArray,
    indices: DeviceArray,
    segment_ids: DeviceArray,
    rows: int,
) -> tuple[DeviceArray, DeviceArray]:
    keys = report.checked("indices", indices, rows)
    sources = report.checked("segment_ids", segment_ids, len(grad))
    return cuda_indices.sort_pairs(space, keys, sources, rows)


def _weights(
    space: Workspace, grad: DeviceArray, ids: DeviceArray, reduction: Reduction
) -> DeviceArray | None:
    if reduction == Reduction.Sum or ids.size == 0:
        return None
    segments = len(grad)
    sizes = set_bytes(space.scratch((segments,), INT64))
    weights = space.scratch((segments,), compute_dtype(grad.dtype))
    _KERNELS.launch("count_entries", grad.dtype, ids.size, ids, sizes, ids.size)
    _KERNELS.launch("to_weights", grad.dtype, segments, sizes, weights, segments, int(reduction))
    return weights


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
