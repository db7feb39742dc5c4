from gradwire._base.tensors import FLOAT32, FLOAT64
from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.toolkit.launch import Kernels, packs

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64))


def draw(
    space: Workspace, seed: DeviceArray, digits: int, normal: bool, output: DeviceArray
) -> None:
    _KERNELS.launch("draw", output.dtype, packs(output), seed, output, output.size, digits, normal)
