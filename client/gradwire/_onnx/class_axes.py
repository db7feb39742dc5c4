"""Finds the axis of an output that has its classes."""

from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression, Output
from gradwire._onnx.guards import refused_if
from gradwire._onnx.tensors import scalar, vector
from gradwire._shared.declarations.spec import require_axis
from gradwire._shared.errors import InvalidArgumentError

# Each has its features on its last axis.
_LAYERS = {"BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "GatherV2"}
_LAYERS |= {"LogSoftmax", "MatMul", "Softmax"}
_RESHAPES = {"ExpandDims", "Reshape", "Squeeze"}
_KEEPS_AXES = {"BiasAdd", "Cast", "RequireShape"}
_LONGEST_TAIL = 64
_LABELS_OF_EITHER = "for classes on the output's last or second axis, the input 'labels'"


class ClassAxis:
    """Puts the classes last, in tensors of the output's shape."""

    def __init__(self, output: Expression, labels: Expression, chosen: int | None) -> None:
        """`labels` has one axis less than the output."""
        shape, self._dims = partial_shape(output), rule_kit.dims(output)
        last = len(shape) - 1
        axes = [last, 1] if last > 1 else [last]
        axes = axes if chosen is None else [require_axis("--class-axis", chosen, len(shape))]
        if not (axes := [axis for axis in axes if shape[axis] != 1]):
            raise InvalidArgumentError(
                f"the output has the shape {list(shape)}, so one class, whose cross-entropy is "
                "always 0; use --loss binary-cross-entropy, or a --head with more classes"
            )
        self._axis: Any = axes[0]
        if axes[1:]:
            labels = self._left_to_the_call(output, labels)
        label = "the input 'labels'" if not axes[1:] else _LABELS_OF_EITHER
        self.labels = ops.require_shape(labels, vector(self._moved(self._dims)[:-1]), label=label)

    def rows(self, x: Expression) -> Expression:
        """A row for each label."""
        order = self._moved(list(range(len(self._dims))))
        if isinstance(self._axis, Expression) or order != sorted(order):
            x = ops.transpose(x, vector(order))
        *dims, classes = self._moved(self._dims)
        return ops.reshape(x, vector([rule_kit.product(dims), classes]))

    def _moved(self, entries: list[Any]) -> list[Any]:
        """One for each axis, with that of the classes last."""
        if not isinstance(self._axis, Expression):
            return [*entries[: self._axis], *entries[self._axis + 1 :], entries[self._axis]]
        pairs = zip(entries[1:], [*entries[2:], entries[1]], strict=True)
        is_last = self._axis != 1
        return [entries[0], *(ops.select_v2(is_last, scalar(a), scalar(b)) for a, b in pairs)]

    def _left_to_the_call(self, output: Expression, labels: Expression) -> Expression:
        dims, given = self._dims, rule_kit.dims(labels)
        fits_last, fits_second = _equal(given[1:], dims[1:-1]), _equal(given[1:], dims[2:])
        likely = _likely_axis(output)
        is_second = _only(fits_second, fits_last)
        if likely == 1:
            is_second = ops.logical_not(_only(fits_last, fits_second))
        self._axis = ops.select_v2(is_second, np.int64(1), np.int64(len(dims) - 1))
        if likely is not None:
            return labels
        message = (
            "the input 'labels' fits classes on the output's last axis and on its second, since "
            "those are equally long; say which with --class-axis"
        )
        return refused_if(ops.logical_and(fits_last, fits_second), message, labels)


def _equal(a: list[Any], b: list[Any]) -> Expression:
    found: Expression = scalar(a[0]) == scalar(b[0])
    return ops.logical_and(found, _equal(a[1:], b[1:])) if a[1:] else found


def _only(a: Expression, b: Expression) -> Expression:
    return ops.logical_and(a, ops.logical_not(b))


def _likely_axis(output: Expression) -> int | None:
    """What the file says where the shapes fit both. A model has a fixed number of classes."""
    shape = partial_shape(output)
    both = 1, len(shape) - 1
    if len(fixed := [axis for axis in both if shape[axis] is not None]) == 1:
        return fixed[0]
    found = layer_under(output)
    return found[1] if found and found[1] in both else None


def layer_under(x: Any, depth: int = _LONGEST_TAIL) -> tuple[Output, int] | None:
    """The last layer's result, and the axis of `x` on which its features have ended up."""
    if type(x) is not Output or not depth:
        return None
    op, inputs, shape = x.step.op, x.step.inputs, partial_shape(x)
    if op.name in _LAYERS:
        is_plain = x.step.attrs.get("data_format", "NHWC") == "NHWC"
        is_plain &= op.name != "GatherV2" or rule_kit.known(inputs[2]) == (0,)
        return (x, len(shape) - 1) if is_plain and shape else None
    source: Any = inputs[0]
    if op.formula:
        source = next((y for y in inputs if _is_as_large(y, x)), None)
    elif op.name not in {"Transpose", *_RESHAPES, *_KEEPS_AXES}:
        return None
    if (found := layer_under(source, depth - 1)) is None:
        return None
    layer, axis = found
    if op.name == "Transpose":
        order = rule_kit.known(inputs[1])
        return None if order is None else (layer, [n % len(shape) for n in order].index(axis))
    if op.name in _RESHAPES:
        # It is followed where all that comes after it stays as it is.
        tail = partial_shape(source)[axis:]
        is_kept = None not in tail and shape[-len(tail) :] == tail
        return (layer, len(shape) - len(tail)) if is_kept else None
    return found


def _is_as_large(operand: Expression, result: Expression) -> bool:
    return type(operand) is Output and partial_shape(operand) == partial_shape(result)
