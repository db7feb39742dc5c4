from typing import Any

from gradwire._shared.declarations.sparse_fill import checked_row_count
from gradwire._shared.tensors import BOOL, INT64, NUMBERS
from gradwire_server.cuda.launch import BLOCK, Kernels, set_bytes
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import cuda_indices
from gradwire_server.ops.cuda_indices import Report, by_width

_KERNELS = Kernels(__file__, NUMBERS)
# ENTRIES in kernels.cu.
_ENTRIES = 4
# Fixed, not read from the card, so that the order of additions follows from the request alone.
_MOST_SUMMING_BLOCKS = 1024
_ELEMENTS_PER_BLOCK = 8 * BLOCK


def fill(
    space: Workspace,
    indices: DeviceArray,
    values: DeviceArray,
    dense_shape: DeviceArray,
    default_value: DeviceArray,
    attrs: Any,
) -> tuple[DeviceArray, DeviceArray, DeviceArray, DeviceArray]:
    dtype, (count, rank) = values.dtype, indices.shape
    rows = checked_row_count(cuda_indices.element(space, dense_shape, 0))
    report = Report(space, indices)
    is_empty = space.output((rows,), BOOL, 2)
    sorted_rows, order = cuda_indices.sort_pairs(
        space, report.checked("indices", indices, rows, rank), None, rows
    )
    offsets = cuda_indices.row_offsets(space, sorted_rows, rows)
    empty_before = space.scratch((rows + 1,), INT64)
    _KERNELS.launch("mark_empty_rows", dtype, rows + 1, offsets, is_empty, empty_before, rows)
    cuda_indices.exclusive_scan(space, empty_before)
    _KERNELS.launch("report_empty_rows", dtype, 1, empty_before, report.slots, rows)
    total = count + report.read()[0]

    results = space.output((total, rank), INT64, 0), space.output((total,), dtype, 1)
    places = space.output((count,), INT64, 3)
    if count:
        entries = *by_width(indices), values, sorted_rows, order, empty_before
        _KERNELS.launch("move_entries", dtype, count, *entries, *results, places, count, rank)
    if total > count:
        layout = is_empty, offsets, empty_before
        _KERNELS.launch("add_defaults", dtype, rows, *layout, default_value, *results, rows, rank)
    return *results, is_empty, places


def fill_grad(
    space: Workspace, reverse_index_map: DeviceArray, grad_values: DeviceArray, attrs: Any
) -> tuple[DeviceArray, DeviceArray]:
    dtype, count, size = grad_values.dtype, reverse_index_map.size, grad_values.size
    d_values, d_default_value = space.output((count,), dtype, 0), space.output((), dtype, 1)
    named, report = set_bytes(space.scratch((size,), BOOL)), Report(space, reverse_index_map)
    report.expect_within("reverse_index_map", reverse_index_map, size)
    if count:
        arrays = *by_width(reverse_index_map), grad_values, d_values, named, report.slots
        _KERNELS.launch("gather", dtype, -(-count // _ENTRIES), *arrays, count, size)
    blocks = min(_MOST_SUMMING_BLOCKS, size // _ELEMENTS_PER_BLOCK + 1)
    partials = space.scratch((blocks,), INT64)
    _KERNELS.launch("sum_unnamed", dtype, blocks * BLOCK, grad_values, named, partials, size)
    _KERNELS.launch("sum_partials", dtype, BLOCK, partials, d_default_value, blocks)
    return d_values, d_default_value


KERNELS = {"SparseFillEmptyRows": fill, "SparseFillEmptyRowsGrad": fill_grad}
