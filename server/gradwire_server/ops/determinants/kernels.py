"""Gauss-Jordan elimination in place, in float64, by the greatest element that is left.

So a pivot is 0 only if all later ones are. The last step multiplies by its pivot in place of
dividing, which turns the inverse into the cofactors, and holds for a singular matrix too.
No rows or columns are swapped: `partners` has each row's pivot column, then each column's row.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.tensors import FLOAT64, INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.kernels import cast_into
from gradwire_server.ops.shapes.kernels import copy


def _eliminate(gives_cofactors: bool, space: Workspace, input: DeviceArray, attrs: Any) -> Any:
    output = space.result()
    if input.size == 0:
        return (copy(space, space.upload(np.ones((), output.dtype)), output),)
    count, side = math.prod(input.shape[:-2]), input.shape[-1]
    shape = count, side, side
    matrices = cast_into(space, input.reshape(shape), space.scratch(shape, FLOAT64))
    partners = space.scratch((count, 2, side), INT64)
    results = space.scratch((count, side * side if gives_cofactors else 1), FLOAT64)
    part("determinants", space.kind).eliminate(space, matrices, partners, results, gives_cofactors)
    return (cast_into(space, results.reshape(output.shape), output),)


KERNELS = {
    "MatrixDeterminant": partial(_eliminate, False),
    "MatrixCofactors": partial(_eliminate, True),
}
