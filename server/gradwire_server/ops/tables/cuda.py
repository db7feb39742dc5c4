"""As cpu.py. Its launches need no team, so `launch` goes unused."""

from typing import Any

from gradwire._shared.tensors import FLOATS
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray
from gradwire_server.ops.tables.layout import FirstValues

_KERNELS = Kernels(__file__, FLOATS)


def read_rows(
    launch: Any,
    blocks: DeviceArray,
    shift: int,
    keys: DeviceArray,
    slots: DeviceArray,
    first: FirstValues,
    rows: DeviceArray,
) -> None:
    size, width = slots.size * rows.shape[1], rows.shape[1]
    arguments = rows, size, width, blocks, shift, slots, keys, *first
    _KERNELS.launch("read_rows", rows.dtype, size, *arguments)


def write_rows(
    launch: Any, blocks: DeviceArray, shift: int, slots: DeviceArray, rows: DeviceArray, stride: int
) -> None:
    size, width = slots.size * rows.shape[1], rows.shape[1]
    _KERNELS.launch("write_rows", rows.dtype, size, rows, size, width, blocks, shift, slots, stride)
