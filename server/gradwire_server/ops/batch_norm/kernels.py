"""Made of the declaration's formulas and of sums, whose terms go through the first output."""

import math
from typing import Any

from gradwire._shared.declarations.activations import channel_axis
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.batch_norm.declarations import named_operands
from gradwire_server.ops.elementwise.formulas import BATCH_NORM, OF_OP
from gradwire_server.ops.elementwise.kernels import evaluate, evaluate_named
from gradwire_server.ops.reductions.kernels import reduce_into
from gradwire_server.ops.shapes.kernels import copy, zeroed
from gradwire_server.ops.widening import in_float32


class _Values(dict[str, Any]):
    """By the names in the formulas. Vectors are shaped to broadcast with x."""

    def __init__(self, space: Workspace, attrs: Any, x: DeviceArray, **vectors: Any) -> None:
        axis = channel_axis(x.ndim, attrs.data_format)
        self._space, self._others = space, [other for other in range(x.ndim) if other != axis]
        self._shape = x.shape[axis], *[1] * (x.ndim - 1 - axis)
        count = math.prod([x.shape[other] for other in self._others])
        super().__init__({name: vector.reshape(self._shape) for name, vector in vectors.items()})
        self.update(x=x, n=float(count), epsilon=attrs.epsilon)

    def compute(self, formula: str, output: DeviceArray = None, **changed: Any) -> DeviceArray:
        """With no output it is a vector, which is kept under the formula's name."""
        if output is None:
            output = self[formula] = self._space.scratch(self._shape, self["x"].dtype)
        return evaluate_named(self._space, BATCH_NORM[formula], self | changed, output)

    def reduce(self, name: str, terms: DeviceArray, output: DeviceArray = None) -> DeviceArray:
        output = self._space.scratch(self._shape, terms.dtype) if output is None else output
        return reduce_into(name, self._space, terms, self._others, output).reshape(self._shape)


def _forward(space: Workspace, *arguments: Any) -> list[DeviceArray]:
    x, scale, offset, *moving, attrs = arguments
    outputs = list(map(space.result, range(6)))
    moved, used, zero = outputs[1:3], outputs[3:5], zeroed(space, outputs[5])

    def compute(x: DeviceArray, y: DeviceArray) -> None:
        values = _Values(
            space, attrs, x, scale=scale, offset=offset, mean=used[0], variance=used[1]
        )
        if attrs.is_training:
            values.reduce("Mean", x, used[0])
            values.reduce("Mean", values.compute("square", y), used[1])
            factor, n = attrs.exponential_avg_factor, values["n"]
            corrections = 1.0, n / max(1, n - 1)
            olds = moving if factor != 1 else [zero] * 2
            for output, old, new, correction in zip(moved, olds, used, corrections, strict=True):
                values.compute(
                    "moved", output, old=old, new=new, factor=factor, correction=correction
                )
        else:
            for source, target in zip(moving * 2, moved + used, strict=True):
                copy(space, source, target)
        values.compute("gain")
        values.compute("y", y)

    in_float32(space, compute, [x], outputs[:1])
    return outputs


def _backward(space: Workspace, *arguments: Any) -> list[DeviceArray]:
    g, x, scale, mean, variance, _, attrs = arguments
    outputs = list(map(space.result, range(5)))

    def compute(g: DeviceArray, x: DeviceArray, dx: DeviceArray) -> None:
        values = _Values(space, attrs, x, scale=scale, mean=mean, variance=variance)
        along = values.reduce("Sum", values.compute("along", dx, g=g))
        values.compute("gain", outputs[1].reshape(along.shape), scale=along)
        total, gain = values.reduce("Sum", g, outputs[2]), values.compute("gain")
        if attrs.is_training:
            values.compute("slope", along_sum=along)
            values.compute("share", g_sum=total)
            values.compute("dx", dx, g=g)
        else:
            evaluate(space, OF_OP["Mul"], [g, gain], dx)

    if x.size:
        in_float32(space, compute, [g, x], outputs[:1])
    else:
        # An empty batch's variance is NaN, but nothing depends on it.
        for sums in outputs[1:3]:
            zeroed(space, sums)
    return outputs


def _part(space: Workspace, inputs: list[DeviceArray], count: Any, attrs: Any) -> Any:
    named = named_operands(attrs, inputs, count)
    return (evaluate_named(space, BATCH_NORM[attrs.formula], named, space.result()),)


KERNELS = {
    "FusedBatchNormV3": _forward,
    "FusedBatchNormGradV3": _backward,
    "BatchNormPart": _part,
}
