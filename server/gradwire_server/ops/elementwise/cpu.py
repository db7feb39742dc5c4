from functools import lru_cache

import numpy as np

from gradwire._shared.tensors import BOOL, INT64, Array, Shape
from gradwire_server.cpu import jit
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import faults
from gradwire_server.ops.elementwise.cpu_loop import formula_loop
from gradwire_server.ops.elementwise.formulas import Formula
from gradwire_server.ops.strides import broadcast_strides, collapsed


def evaluate(
    space: Workspace, formula: Formula, inputs: list[Array], output: Array, numbers: list[float]
) -> None:
    dtype = inputs[-1].dtype
    layout = _layout(output.shape, *[array.shape for array in inputs])
    step = jit.STEP * (4 if dtype == BOOL else 1)
    space.launch(
        output.size,
        step,
        formula_loop(formula, dtype),
        output,
        *inputs,
        *map(float, numbers),
        layout,
    )


def refuse(space: Workspace, name: str, values: Array, least: int, greatest: int) -> None:
    flat = values.ravel()
    for start in range(0, flat.size, jit.SLICE):
        piece = flat[start : start + jit.SLICE].astype(INT64, copy=False)
        if (found := np.flatnonzero((least <= piece) & (piece <= greatest))).size:
            position = start + int(found[0])
            raise faults.refused(name, values.shape, position, flat[position], least)


@lru_cache(maxsize=1024)
def _layout(target: Shape, *shapes: Shape) -> bytes:
    axes = collapsed(target, [broadcast_strides(shape, target) for shape in shapes])
    axes += [[1] + [0] * len(shapes)] * (len(axes) == 1)
    return np.array([len(axes), *(number for axis in axes for number in axis)], INT64).tobytes()
