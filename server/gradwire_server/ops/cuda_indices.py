"""Index work that the sparse families share on a GPU.

CuPy's own sort and scan would take memory outside the budget, and compile during a request.
"""

from collections.abc import Callable

from gradwire._shared.tensors import INT64, INTEGERS
from gradwire_server.cuda.launch import BLOCK, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.faults import outside, refused

_KERNELS = Kernels(__file__, INTEGERS, "cuda_indices.cu")
# As in cuda_indices.cu.
_SCAN_TILE = 8 * BLOCK
_SORT_TILE = 8 * BLOCK
_MOST_DIGIT_BITS = 10
_COLUMN_BITS = 3

# All ones: the largest unsigned number, which any position lowers.
NO_FAULT = -1


def element(space: Workspace, array: DeviceArray, position: int) -> int:
    return int(space.read(array.reshape(-1)[position : position + 1])[0])


def by_width(indices: DeviceArray) -> tuple[DeviceArray | None, DeviceArray | None]:
    """For a kernel that takes an int32 pointer and an int64 pointer, one of them null."""
    return (None, indices) if indices.dtype == INT64 else (indices, None)


class Report:
    """What kernels tell the host of one step: bad indices, and sizes.

    It is heard at the host's next wait, after which nothing more may be written to it.
    """

    # The slots that a family's own kernels may write, after those of the range checks.
    _FIRST_OWN_SLOT = 2

    def __init__(
        self,
        space: Workspace,
        *held: DeviceArray,
        explain_own: Callable[[list[int]], None] = lambda own: None,
    ) -> None:
        self._space = space
        self._checks: list[tuple[str, DeviceArray, int, int]] = []
        self._explain_own = explain_own
        self._own: list[int] = []
        self.slots = space.report(self._explain, *held)

    def expect_within(self, name: str, indices: DeviceArray, limit: int, stride: int = 1) -> int:
        """Returns the slot where a kernel should put the first position outside [0, limit)."""
        self._checks.append((name, indices, limit, stride))
        return len(self._checks) - 1

    def checked(
        self, name: str, indices: DeviceArray, limit: int, stride: int = 1, *, drops: bool = False
    ) -> DeviceArray:
        """The indices, or with a stride a matrix's first column, as a vector of int64.

        A bad entry becomes 0. If it `drops` negative ones, they are no fault, and become `limit`.
        """
        count, slot = indices.size // stride, self.expect_within(name, indices, limit, stride)
        copy = self._space.scratch((count,), INT64)
        if count:
            layout = slot, count, stride, limit, drops
            _KERNELS.launch(
                "checked_copy", indices.dtype, count, indices, copy, self.slots, *layout
            )
        return copy

    def read(self) -> list[int]:
        """Waits, and raises for a bad index. Otherwise returns the family's own slots."""
        self._space.wait()
        return self._own

    def _explain(self, found: list[int]) -> None:
        for (name, indices, limit, stride), entry in zip(self._checks, found, strict=False):
            if entry != NO_FAULT:
                value = element(self._space, indices, entry * stride)
                raise outside(name, indices.shape, entry * stride, value, limit)
        self._own = found[self._FIRST_OWN_SLOT :]
        self._explain_own(self._own)


def refuse(space: Workspace, name: str, values: DeviceArray, least: int, greatest: int) -> None:
    def explain(found: list[int]) -> None:
        if (position := found[0]) != NO_FAULT:
            raise refused(name, values.shape, position, element(space, values, position), least)

    slots = space.report(explain, values)
    _KERNELS.launch(
        "find_between", values.dtype, values.size, values, slots, values.size, least, greatest
    )


def exclusive_scan(space: Workspace, values: DeviceArray) -> None:
    tiles = -(-values.size // _SCAN_TILE)
    totals = space.scratch((tiles,), INT64)
    _KERNELS.launch("scan_tiles", INT64, tiles * BLOCK, values, totals, values.size)
    if tiles > 1:
        exclusive_scan(space, totals)
        _KERNELS.launch("add_tile_starts", INT64, values.size, values, totals, values.size)


def sort_pairs(
    space: Workspace, keys: DeviceArray, values: DeviceArray | None, limit: int
) -> tuple[DeviceArray, DeviceArray]:
    """A stable sort by keys in [0, limit), which it overwrites. Values default to positions."""
    count, tiles = keys.size, -(-keys.size // _SORT_TILE)
    own_values = space.scratch((count,), INT64) if values is None else values
    if count == 0:
        return keys, own_values
    spare_keys, spare_values = space.scratch((count,), INT64), space.scratch((count,), INT64)
    bits = max(_COLUMN_BITS, (limit - 1).bit_length())
    passes = -(-bits // _MOST_DIGIT_BITS)
    digit_bits = -(-bits // passes)
    digits, threads = 1 << digit_bits, tiles * BLOCK
    counts = space.scratch((tiles + 1, digits), INT64) if tiles > 1 else None
    for shift in range(0, bits, digit_bits):
        if counts is not None:
            _KERNELS.launch("count_digits", INT64, threads, keys, counts, count, shift, digits)
            scanners = (digits >> _COLUMN_BITS) * BLOCK
            _KERNELS.launch("scan_counts", INT64, scanners, counts, tiles, digits)
        arrays = keys, own_values if shift else values, counts, spare_keys, spare_values
        _KERNELS.launch("scatter_digits", INT64, threads, *arrays, count, shift, digits)
        keys, spare_keys, own_values, spare_values = spare_keys, keys, spare_values, own_values
    return keys, own_values


def row_offsets(space: Workspace, sorted_keys: DeviceArray, rows: int) -> DeviceArray:
    offsets = space.scratch((rows + 1,), INT64)
    _KERNELS.launch("row_offsets", INT64, rows + 1, sorted_keys, offsets, sorted_keys.size, rows)
    return offsets


def by_segment(
    space: Workspace, segment_ids: DeviceArray, output: DeviceArray
) -> tuple[DeviceArray, DeviceArray, DeviceArray] | None:
    """The ids in order, where each one was, and `row_offsets`. Negative ids come after all rows.

    For an empty output it only checks them.
    """
    rows = len(output)
    ids = Report(space, segment_ids).checked("segment_ids", segment_ids, rows, drops=True)
    if output.size == 0:
        return None
    keys, sources = sort_pairs(space, ids, None, rows + 1)
    return keys, sources, row_offsets(space, keys, rows)
