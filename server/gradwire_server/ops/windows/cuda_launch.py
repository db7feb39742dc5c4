from typing import Any

from gradwire._shared.tensors import FLOAT16, FLOAT32, FLOAT64, INTEGERS
from gradwire_server.cuda.launch import Kernels, lanes_for
from gradwire_server.device.interface import DeviceArray
from gradwire_server.ops.windows.layout import Layout

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))


def launch(name: str, layout: Layout, size: int, output: DeviceArray, *rest: Any) -> None:
    """Every kernel of kernels.cu starts with these. It writes `size` elements."""
    if name.startswith("depthwise"):
        width = layout.channels if layout.filters == layout.channels else 1
    else:
        width = layout.channels // layout.groups
    lanes = lanes_for(output.dtype, width)
    dtype = FLOAT32 if name == "unfold_halves" else output.dtype
    _KERNELS.launch(name, dtype, size // lanes, layout, size, lanes, output, *rest)


def unfold(
    layout: Layout, x: DeviceArray, fill: DeviceArray, first: int, tile: DeviceArray
) -> None:
    name, arrays = "unfold", [x, fill]
    if x.itemsize == 2:
        name, tile = "unfold_halves", tile.view(FLOAT16)
        arrays = [None if array is None else array.view(FLOAT16) for array in arrays]
    launch(name, layout, tile.size, tile, *arrays, first, tile.shape[1])
