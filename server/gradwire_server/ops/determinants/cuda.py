from gradwire._shared.tensors import FLOAT64
from gradwire_server.cuda.launch import BLOCK, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT64,))


def eliminate(
    space: Workspace,
    matrices: DeviceArray,
    partners: DeviceArray,
    results: DeviceArray,
    gives_cofactors: bool,
) -> None:
    count, side, _ = matrices.shape
    block, arguments = min(BLOCK, side), (matrices, partners, results, side, gives_cofactors)
    _KERNELS.launch("eliminate", FLOAT64, count * block, *arguments, block=block)
