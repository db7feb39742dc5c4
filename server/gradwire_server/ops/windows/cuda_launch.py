from typing import Any

from gradwire._shared.tensors import FLOAT16, FLOAT32, FLOAT64, INTEGERS
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray
from gradwire_server.ops.windows.layout import Layout

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))


def launch(name: str, layout: Layout, threads: int, output: DeviceArray, *rest: Any) -> None:
    """Every kernel of kernels.cu starts with these."""
    _KERNELS.launch(name, output.dtype, threads, layout, threads, output, *rest)


def unfold(
    layout: Layout, x: DeviceArray, fill: DeviceArray, first: int, tile: DeviceArray
) -> None:
    name, dtype, arrays = "unfold", x.dtype, [tile, x, fill]
    if x.itemsize == 2:
        name, dtype = "unfold_halves", FLOAT32
        arrays = [None if array is None else array.view(FLOAT16) for array in arrays]
    _KERNELS.launch(name, dtype, tile.size, layout, tile.size, *arrays, first, tile.shape[1])
