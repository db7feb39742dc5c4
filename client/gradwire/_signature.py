"""What a builder needs to know of its op, read from the op's proto messages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from gradwire._errors import InvalidArgumentError
from gradwire._graph import Expression, Output, Step
from gradwire._operands import has_dtype, to_expression, to_indices
from gradwire._tensors import FLOAT32, DType
from gradwire.v1 import service_pb2

# Each op's field in a program step, by TensorFlow's name for the op.
STEP_FIELDS: dict[str, Any] = {
    field.message_type.name.removesuffix("Request"): field
    for field in service_pb2.Step.DESCRIPTOR.fields
    if field.message_type
}


def _is_int64(value: Any) -> bool:
    integral = type(value) is int or isinstance(value, np.integer)
    return integral and -(2**63) <= int(value) < 2**63


def _is_float(value: Any) -> bool:
    if isinstance(value, (float, np.floating)):
        return True
    return _is_int64(value)


# For each proto type: what an attr must be, its test, and its conversion.
_ATTR_TYPES: dict[int, tuple[str, Callable[[Any], bool], Callable[[Any], Any]]] = {
    FieldDescriptor.TYPE_INT64: ("a 64-bit integer", _is_int64, int),
    FieldDescriptor.TYPE_FLOAT: ("a number", _is_float, float),
    FieldDescriptor.TYPE_BOOL: ("True or False", lambda v: isinstance(v, (bool, np.bool_)), bool),
    FieldDescriptor.TYPE_STRING: ("an ASCII string", lambda v: type(v) is str and v.isascii(), str),
}


class Signature:
    """Builds the steps of one op.

    The inputs named in `indices` are integers. The others share one dtype, which is `default_dtype`
    if all of them are Python numbers; None lets the first one choose.
    """

    def __init__(
        self, name: str, indices: tuple[str, ...] = (), default_dtype: DType | None = FLOAT32
    ) -> None:
        self.name = name
        self.step_field: str = STEP_FIELDS[name].name
        self._indices = indices
        self._default_dtype = default_dtype
        fields = STEP_FIELDS[name].message_type.fields
        self._labels = {field.name: f"{name}: {field.name}" for field in fields}
        self._attr_types = {f.name: _ATTR_TYPES[f.type] for f in fields if not f.message_type}

    def step(self, inputs: list[tuple[str, Any]], **attrs: Any) -> Step:
        for name, value in attrs.items():
            expected, accepts, convert = self._attr_types[name]
            if not accepts(value):
                raise InvalidArgumentError(
                    f"{self._labels[name]} is {value!r}, expected {expected}"
                )
            attrs[name] = convert(value)

        dtype, operands = self._default_dtype, [value for _, value in inputs]
        for position, (name, value) in enumerate(inputs):
            if name not in self._indices and has_dtype(value):
                operands[position] = to_expression(self._labels[name], value)
                dtype = operands[position].dtype
                break
        for position, (name, _) in enumerate(inputs):
            if name in self._indices:
                operands[position] = to_indices(self._labels[name], operands[position])
            else:
                operands[position] = to_expression(self._labels[name], operands[position], dtype)
                dtype = operands[position].dtype if dtype is None else dtype
        return Step(self, tuple([name for name, _ in inputs]), tuple(operands), attrs)

    def output(self, inputs: list[tuple[str, Any]], **attrs: Any) -> Expression:
        """For an op with one output, in the dtype of its first input."""
        step = self.step(inputs, **attrs)
        return Output(step, 0, step.inputs[0].dtype)
