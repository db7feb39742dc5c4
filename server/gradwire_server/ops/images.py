"""Lets a kernel for NHWC serve NCHW, and one for float32 serve the 16-bit floats."""

from collections.abc import Callable
from typing import Any

from gradwire._shared.declarations.images import CONVERTED_ELEMENTS, in_nhwc
from gradwire._shared.tensors import DType, compute_dtype
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.elementwise.kernels import converted
from gradwire_server.ops.shapes.kernels import copy


def by_images(
    space: Workspace,
    data_format: str,
    compute: Callable[..., Any],
    inputs: list[DeviceArray],
    output: DeviceArray = None,
    *,
    widens: bool = True,
) -> None:
    """Calls `compute(*inputs, output)` on images that are not empty, in order.

    Those that must be converted go a few at a time, so that the scratch ignores the batch.
    """
    stored: DType = inputs[0].dtype
    dtype = compute_dtype(stored) if widens else stored
    images = inputs if output is None else [*inputs, output]
    if data_format == "NHWC" and dtype == stored:
        compute(*images)
        return
    views = [x.transpose(in_nhwc(range(4), data_format)) for x in images]
    batch = len(images[0])
    step = max(1, CONVERTED_ELEMENTS * batch // sum([x.size for x in images]))

    def convert(parts: list[DeviceArray]) -> None:
        packed = (copy(space, x, space.scratch(x.shape, stored)) for x in parts[: len(inputs)])
        given = [converted(space, x, dtype) for x in packed]
        if output is None:
            compute(*given)
        else:
            compute(*given, result := space.scratch(parts[-1].shape, dtype))
            copy(space, converted(space, result, stored), parts[-1])

    for start in range(0, batch, step):
        with space.scratch_scope():
            convert([view[start : start + step] for view in views])
