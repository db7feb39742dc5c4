"""Reads `Tensor` messages from callers that cannot be trusted to have built them well."""

from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from gradwire._shared.declarations.spec import MAX_RANK, Spec, require_addressable
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tables import ANY_KEY
from gradwire._shared.tensors import (
    BFLOAT16,
    BOOL,
    DTYPE_CODES,
    DTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    Array,
    DType,
    Shape,
)
from gradwire.v1.tensor_pb2 import DataType, Tensor
from gradwire_server.compiler.program import Argument

VALUE_LISTS = {
    FLOAT32: "float_val",
    FLOAT64: "double_val",
    FLOAT16: "half_val",
    BFLOAT16: "half_val",
    INT32: "int_val",
    INT64: "int64_val",
    BOOL: "bool_val",
}
# One call into protobuf holds the GIL throughout, so long lists go in pieces.
VALUES_PER_TURN = 1 << 14
# Lower numbers are TensorFlow's, and ignored if unknown.
_FIRST_OWN_FIELD = 100
_VARIABLE_FIELDS = {"variable", "dtype", "tensor_shape", "if_missing", "upstream_of"}
_HINTS = {
    "streamed": "; only RunStream's arguments can be streamed",
    "variable": "; only a tensor inside a program can name a variable",
}


def read_argument(tensor: Tensor, label: str, *, may_stream: bool = False) -> Argument:
    try:
        return _read(tensor, may_stream)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{label}{error}") from None


def read_variable(tensor: Tensor, label: str) -> Argument:
    """A tensor in a program that names a variable."""
    extra = {field.name for field, _ in tensor.ListFields()} - _VARIABLE_FIELDS
    if extra:
        raise InvalidArgumentError(f"{label} has variable and {min(extra)}, expected only one")
    if not (tensor.dtype or tensor.HasField("if_missing")):
        return Argument(None, variable=tensor.variable)
    like = Tensor(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape)
    if is_keyed := len(dims := like.tensor_shape.dim) == 2 and dims[0].size == ANY_KEY:
        dims[0].size = 1
    zeros = read_argument(like, label)
    assert zeros.values is not None and zeros.spec is not None
    spec = Spec(zeros.spec.dtype, (None, zeros.spec.shape[1])) if is_keyed else zeros.spec
    if not tensor.HasField("if_missing"):
        return Argument(spec, variable=tensor.variable)
    with np.errstate(all="ignore"):
        filling = np.full(zeros.values.shape, tensor.if_missing).astype(zeros.values.dtype)
    if filling.dtype not in FLOATS and (filling != tensor.if_missing).any():
        raise InvalidArgumentError(
            f"{label}.if_missing is {tensor.if_missing}, expected a value of {filling.dtype.name}"
        )
    return Argument(spec, variable=tensor.variable, if_missing=filling)


def _read(tensor: Tensor, may_stream: bool) -> Argument:
    """Errors start with the words that follow the argument's name."""
    fields = {field.name: value for field, value in tensor.ListFields()}
    code = fields.pop("dtype", 0)
    shape = fields.pop("tensor_shape", None)
    if len(fields) > 1:
        raise InvalidArgumentError(f" has {' and '.join(fields)}, expected only one of them")
    carried: Any
    carrier, carried = fields.popitem() if fields else (None, b"")
    if carrier == "resident":
        return Argument(None, handle=carried)
    dims = () if shape is None else shape.dim
    if len(dims) > MAX_RANK:
        raise InvalidArgumentError(
            f" has rank {len(dims)}, expected at most the limit of {MAX_RANK}"
        )
    spec, size = _checked_spec(code, tuple([dim.size for dim in dims]))

    if carrier == "tensor_content":
        if len(carried) != size:
            raise InvalidArgumentError(
                f" has {len(carried)} bytes of tensor_content, expected {size} for "
                f"{spec.dtype.name} of shape {list(spec.shape)}"
            )
        return from_content(spec, carried)
    if carrier == "streamed" and carried and may_stream:
        return Argument(spec)
    if carrier == VALUE_LISTS[spec.dtype]:
        values = _listed(carried, carrier, spec)
    elif carrier is None:
        unknown_fields: Any = UnknownFieldSet(tensor)
        for unknown in unknown_fields:
            if unknown.field_number >= _FIRST_OWN_FIELD:
                raise InvalidArgumentError(f" has the unknown field {unknown.field_number}")
        values = np.zeros(1 if size else spec.dims, spec.dtype)
    else:
        hint = _HINTS.get(carrier, "")
        raise InvalidArgumentError(
            f" has {carrier}, expected tensor_content or {VALUE_LISTS[spec.dtype]} "
            f"for {spec.dtype.name}{hint}"
        )
    return Argument(spec, values)


def from_content(spec: Spec, content: bytes) -> Argument:
    return Argument(spec, np.ndarray(spec.dims, spec.dtype, content))


@lru_cache(maxsize=1024)
def _checked_spec(code: int, shape: Shape) -> tuple[Spec, int]:
    if code not in DTYPES:
        came = DataType.Name(code) if code in DataType.values() else code
        expected = ", ".join(DataType.Name(known) for known in DTYPE_CODES.values())
        raise InvalidArgumentError(f" has dtype {came}, expected one of {expected}")
    if any(size < 0 for size in shape):
        raise InvalidArgumentError(f" has shape {list(shape)}, expected no negative dimension")
    require_addressable("", DTYPES[code], shape)
    spec = Spec(DTYPES[code], shape)
    return spec, spec.nbytes


def _listed(listed: Any, name: str, spec: Spec) -> Array:
    if len(listed) > spec.size:
        raise InvalidArgumentError(
            f" has {len(listed)} values in {name}, expected at most {spec.size} "
            f"for shape {list(spec.shape)}"
        )
    if name == "half_val":
        bits = _as_array(listed, INT32)
        if (wrong := np.flatnonzero(bits >> 16)).size:
            raise InvalidArgumentError(
                f".half_val[{wrong[0]}] is {bits[wrong[0]]}, expected a bit pattern in [0, 65535]"
            )
        values = bits.astype(np.uint16).view(spec.dtype)
    else:
        values = _as_array(listed, spec.dtype)
    return values.reshape(spec.dims) if values.size == spec.size else values


def _as_array(listed: Any, dtype: DType) -> Array:
    values = np.empty(len(listed), dtype)
    for start in range(0, len(values), VALUES_PER_TURN):
        values[start : start + VALUES_PER_TURN] = listed[start : start + VALUES_PER_TURN]
    return values
