"""Lets a kernel for float32 serve the 16-bit floats."""

from collections.abc import Callable
from typing import Any

from gradwire._shared.tensors import compute_dtype
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.elementwise.kernels import cast_into, converted


def in_float32(
    space: Workspace,
    compute: Callable[..., Any],
    inputs: list[DeviceArray],
    outputs: list[DeviceArray],
) -> None:
    """Calls `compute(*inputs, *outputs)`, and rounds the outputs once."""
    wide = [
        space.scratch(x.shape, compute_dtype(x.dtype)) if x.dtype.itemsize == 2 else x
        for x in outputs
    ]
    compute(*[converted(space, x, compute_dtype(x.dtype)) for x in inputs], *wide)
    for result, output in zip(wide, outputs, strict=True):
        if result is not output:
            cast_into(space, result, output)
