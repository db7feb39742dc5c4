from typing import Any

from gradwire._base.tensors import FLOAT32, FLOAT64, INTEGERS
from gradwire_server.backends.base import DeviceArray
from gradwire_server.ops.windows.layout import Layout
from gradwire_server.toolkit.launch import Kernels

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))


def launch(name: str, layout: Layout, threads: int, output: DeviceArray, *rest: Any) -> None:
    """Every kernel of kernels.cu starts with these."""
    _KERNELS.launch(name, output.dtype, threads, layout, threads, output, *rest)
