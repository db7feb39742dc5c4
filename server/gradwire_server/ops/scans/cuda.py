import math

from gradwire._shared.tensors import FLOAT32, FLOAT64, INT64, INTEGERS
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))
_SHORTEST_PART = 128


def scan(
    space: Workspace, factors: DeviceArray, terms: DeviceArray, output: DeviceArray, *options: int
) -> None:
    outer, count, inner = output.shape
    length = max(_SHORTEST_PART, math.isqrt(count))
    parts = -(-count // length)
    threads, summaries = outer * parts * inner, None
    layout = threads, count, length, inner, *options
    if parts > 1:
        summaries = space.scratch((threads, 2), INT64)
        _KERNELS.launch("scan", output.dtype, threads, factors, terms, summaries, None, *layout)
    _KERNELS.launch("scan", output.dtype, threads, factors, terms, summaries, output, *layout)
