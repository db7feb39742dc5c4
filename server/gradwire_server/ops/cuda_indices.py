"""Index work that the sparse families share on a GPU.

CuPy's own sort and scan would take memory outside the budget, and compile during a request.
"""

from gradwire._tensors import INT64, INTEGERS
from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.backends.launch import BLOCK, Kernels, set_bytes
from gradwire_server.ops.contract import outside

_KERNELS = Kernels(__file__, INTEGERS, "cuda_indices.cu")
# As in cuda_indices.cu.
_SCAN_TILE = 8 * BLOCK
_SORT_TILE = 512
_DIGIT_BITS = 8
_WARP = 32

# All ones: the largest unsigned number, which any position lowers.
NO_FAULT = -1


def fault_flags(space: Workspace, count: int) -> DeviceArray:
    return set_bytes(space.scratch((count,), INT64), 0xFF)


def element(space: Workspace, array: DeviceArray, position: int) -> int:
    return int(space.read(array.reshape(-1)[position : position + 1])[0])


def by_width(indices: DeviceArray) -> tuple[DeviceArray | None, DeviceArray | None]:
    """For a kernel that takes an int32 pointer and an int64 pointer, one of them null."""
    return (None, indices) if indices.dtype == INT64 else (indices, None)


class Report:
    """What kernels tell the host in one step: bad indices, and sizes. It is read back once."""

    # The slots that a family's own kernels may write, after those of the range checks.
    FIRST_OWN_SLOT = 2

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._checks: list[tuple[str, DeviceArray, int]] = []
        self.slots = fault_flags(space, 4)

    def expect_within(self, name: str, indices: DeviceArray, limit: int) -> int:
        """Returns the slot where a kernel should put the first position outside [0, limit)."""
        self._checks.append((name, indices, limit))
        return len(self._checks) - 1

    def checked(self, name: str, indices: DeviceArray, limit: int) -> DeviceArray:
        """A vector, or a matrix's first column, as int64 and with 0 for any bad entry."""
        count, slot = len(indices), self.expect_within(name, indices, limit)
        copy = self._space.scratch((count,), INT64)
        if count:
            layout = count, indices.size // count, limit
            _KERNELS.launch(
                "checked_copy", indices.dtype, count, indices, copy, self.slots, slot, *layout
            )
        return copy

    def read(self) -> list[int]:
        """Raises for a bad index. Otherwise returns the family's own slots."""
        found: list[int] = self._space.read(self.slots).tolist()
        for (name, indices, limit), position in zip(self._checks, found, strict=False):
            if position != NO_FAULT:
                value = element(self._space, indices, position * (indices.size // len(indices)))
                raise outside(
                    name, f"{position}, 0" if indices.ndim == 2 else position, value, limit
                )
        return found[self.FIRST_OWN_SLOT :]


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
    starts = space.scratch((tiles << _DIGIT_BITS,), INT64)
    for shift in range(0, max(1, (limit - 1).bit_length()), _DIGIT_BITS):
        _KERNELS.launch(
            "count_digits", INT64, tiles * _WARP, keys, starts, count, shift, block=_WARP
        )
        exclusive_scan(space, starts)
        arrays = keys, own_values if shift else values, starts, spare_keys, spare_values
        _KERNELS.launch("scatter_digits", INT64, tiles * _WARP, *arrays, count, shift, block=_WARP)
        keys, spare_keys, own_values, spare_values = spare_keys, keys, spare_values, own_values
    return keys, own_values


def row_offsets(space: Workspace, sorted_keys: DeviceArray, rows: int) -> DeviceArray:
    offsets = space.scratch((rows + 1,), INT64)
    _KERNELS.launch("row_offsets", INT64, rows + 1, sorted_keys, offsets, sorted_keys.size, rows)
    return offsets
