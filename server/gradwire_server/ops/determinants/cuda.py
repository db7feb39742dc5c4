from gradwire._base.tensors import FLOAT64
from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.toolkit.launch import BLOCK, Kernels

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
