import numpy as np

from gradwire._shared.declarations.spec import MAX_RANK
from gradwire._shared.tensors import INT64, Array
from gradwire_server.cuda.launch import Kernels, set_bytes
from gradwire_server.device.interface import DeviceArray

_KERNELS = Kernels(__file__, (INT64,))
_BYTES_A_LAUNCH = INT64.itemsize * MAX_RANK


def write(target: DeviceArray, values: Array) -> None:
    data = values.tobytes()
    for start in range(0, len(data), _BYTES_A_LAUNCH):
        piece = data[start : start + _BYTES_A_LAUNCH]
        words = np.frombuffer(piece.ljust(_BYTES_A_LAUNCH, b"\0"), INT64)
        _KERNELS.launch(
            "write_bytes", INT64, len(piece), target.data.ptr + start, words, len(piece)
        )


def find_faults(reports: DeviceArray, found: DeviceArray) -> None:
    """`found` becomes 1 if a kernel has written to any of the reports, and otherwise 0."""
    _KERNELS.launch("find_faults", INT64, reports.size, reports, reports.size, set_bytes(found))
