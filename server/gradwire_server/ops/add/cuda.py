from typing import Any

import numpy as np

from gradwire._shared.tensors import INT64, NUMBERS
from gradwire_server.cuda.launch import Kernels, packs
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, NUMBERS)


def add_n(space: Workspace, inputs: list[DeviceArray], attrs: Any) -> tuple[DeviceArray]:
    total = space.output(inputs[0].shape, inputs[0].dtype)
    if total.size:
        terms = space.upload(np.array([term.data.ptr for term in inputs], INT64))
        _KERNELS.launch("add_n", total.dtype, packs(total), terms, len(inputs), total, total.size)
    return (total,)


KERNELS = {"AddN": add_n}
