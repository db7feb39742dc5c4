from gradwire._shared.tensors import FLOAT32, FLOAT64, INT64, INTEGERS
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import cuda_indices

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))
# Up to here, comparing all pairs of a row takes less than the passes of a sort.
_LONGEST_UNSORTED_ROW = 512
# As in kernels.cu.
_WORD_BITS, _BY_ROW = 32, -1


def true_places(space: Workspace, flags: DeviceArray) -> DeviceArray:
    size, before = flags.size, space.scratch((flags.size + 1,), INT64)
    _KERNELS.launch("mark_true", INT64, size + 1, flags, before, size)
    cuda_indices.exclusive_scan(space, before)
    places = space.scratch((cuda_indices.element(space, before, size),), INT64)
    if places.size:
        _KERNELS.launch("list_true", INT64, size, flags, before, places, size)
    return places


def top_places(space: Workspace, rows: DeviceArray, places: DeviceArray) -> None:
    dtype, size, length, k = rows.dtype, rows.size, rows.shape[1], places.shape[1]
    if length <= _LONGEST_UNSORTED_ROW:
        _KERNELS.launch("place_by_counting", dtype, size, rows, places, size, length, k)
        return
    keys, order = space.scratch((size,), INT64), None
    for shift in [*range(0, 8 * dtype.itemsize, _WORD_BITS), _BY_ROW]:
        _KERNELS.launch("sort_words", dtype, size, rows, order, keys, size, length, shift)
        limit = len(rows) if shift == _BY_ROW else 1 << _WORD_BITS
        keys, order = cuda_indices.sort_pairs(space, keys, order, limit)
    _KERNELS.launch("take_first", dtype, places.size, order, places, places.size, length, k)


def bisect(
    space: Workspace, after_ties: bool, rows: DeviceArray, values: DeviceArray, places: DeviceArray
) -> None:
    sizes = values.size, rows.shape[1], values.shape[1]
    _KERNELS.launch("bisect", rows.dtype, values.size, rows, values, places, *sizes, after_ties)
