from gradwire._shared.tensors import FLOAT32, FLOAT64
from gradwire_server.cuda.launch import Kernels, packs
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64))


def draw(
    space: Workspace, seed: DeviceArray, digits: int, normal: bool, output: DeviceArray
) -> None:
    _KERNELS.launch("draw", output.dtype, packs(output), seed, output, output.size, digits, normal)
