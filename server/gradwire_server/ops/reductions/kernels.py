"""Each run of neighbouring axes is one pass over [outer, count, inner], which drops the middle."""

import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.activations import channel_axis
from gradwire._shared.declarations.reductions import summed_axes
from gradwire._shared.tensors import INT32, INT64, INTEGERS, DType
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.kernels import cast_into, converted
from gradwire_server.ops.shapes.kernels import copy
from gradwire_server.ops.widening import in_float32


def _of_nothing(name: str, dtype: DType) -> float:
    if name == "Prod":
        return 1
    if dtype in INTEGERS:
        return {"Max": np.iinfo(dtype).min, "Min": np.iinfo(dtype).max}.get(name, 0)
    return {"Sum": 0, "Mean": math.nan, "Max": -math.inf, "Min": math.inf}[name]


def _reduce(name: str, space: Workspace, input: DeviceArray, axes: Iterable[int]) -> Any:
    return (reduce_into(name, space, input, axes, space.result()),)


def reduce_into(
    name: str, space: Workspace, input: DeviceArray, axes: Iterable[int], output: DeviceArray
) -> DeviceArray:
    """`name` is Sum, Mean, Prod, Max or Min."""
    if input.size == 0:
        nothing = np.array(_of_nothing(name, input.dtype), input.dtype)
        return copy(space, space.upload(nothing), output)
    passes = partial(_in_passes, name, space, {axis % input.ndim for axis in axes})
    if name == "Mean" and input.dtype == INT32:
        # The sum may overflow where the mean does not.
        wide = space.scratch(output.shape, INT64)
        passes(converted(space, input, INT64), wide)
        return cast_into(space, wide, output)
    in_float32(space, passes, [input], [output])
    return output


def _in_passes(
    name: str, space: Workspace, axes: set[int], values: DeviceArray, output: DeviceArray
) -> None:
    marked = [(axis in axes, size) for axis, size in enumerate(values.shape) if size > 1]
    runs = [
        (is_reduced, math.prod(size for _, size in run))
        for is_reduced, run in itertools.groupby(marked, lambda entry: entry[0])
    ]
    sizes = [size for _, size in runs] + [1]
    # The longest first, so that the later passes have least to read.
    order = sorted((i for i, run in enumerate(runs) if run[0]), key=lambda i: -sizes[i]) or [
        len(runs)
    ]
    divisor = values.size // output.size if name == "Mean" else 1
    for at in order:
        outer, count, inner = math.prod(sizes[:at]), sizes[at], math.prod(sizes[at + 1 :])
        is_last, sizes[at] = at == order[-1], 1
        reduced = (
            output.reshape(outer, inner) if is_last else space.scratch((outer, inner), values.dtype)
        )
        arrays = values.reshape(outer, count, inner), reduced
        if name in ("Max", "Min"):
            part("reductions", space.kind).extreme(space, *arrays, name == "Min")
        elif name == "Prod":
            part("reductions", space.kind).product(space, *arrays)
        else:
            part("reductions", space.kind).total(space, *arrays, divisor if is_last else 1)
        values = reduced


def _along(name: str, space: Workspace, input: DeviceArray, axis: Any, attrs: Any) -> Any:
    return _reduce(name, space, input, axis)


def _sum_to_shape(space: Workspace, input: DeviceArray, shape: Any, attrs: Any) -> Any:
    return _reduce("Sum", space, input, summed_axes(input.shape, shape))


def _bias_add_grad(space: Workspace, out_backprop: DeviceArray, attrs: Any) -> Any:
    rank = out_backprop.ndim
    return _reduce(
        "Sum", space, out_backprop, {*range(rank)} - {channel_axis(rank, attrs.data_format)}
    )


def _arg_max(space: Workspace, input: DeviceArray, dimension: Any, attrs: Any) -> Any:
    output, axis = space.result(), dimension[0] % input.ndim
    if output.size:
        places = output if output.dtype == INT64 else space.scratch(output.shape, INT64)
        outer = math.prod(input.shape[:axis])
        find = partial(part("reductions", space.kind).arg_max, space)
        in_float32(
            space, find, [input.reshape(outer, input.shape[axis], -1)], [places.reshape(outer, -1)]
        )
        if places is not output:
            cast_into(space, places, output)
    return (output,)


KERNELS = {
    **{name: partial(_along, name) for name in ("Sum", "Mean", "Prod", "Max", "Min")},
    "SumToShape": _sum_to_shape,
    "BiasAddGrad": _bias_add_grad,
    "ArgMax": _arg_max,
}
