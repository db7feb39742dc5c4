from gradwire._shared.tensors import FLOAT32, FLOAT64, INTEGERS
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import cuda_indices

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))


def reduce(
    space: Workspace, rows: DeviceArray, segment_ids: DeviceArray, output: DeviceArray, kind: int
) -> None:
    if groups := cuda_indices.by_segment(space, segment_ids, output):
        layout = output.size, rows.shape[1], kind
        _KERNELS.launch("reduce", rows.dtype, output.size, rows, *groups[1:], output, *layout)
