"""The tensor codec: NumPy arrays to and from `Tensor` messages."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gradwire._shared.wire import field_prefix
from gradwire.v1 import tensor_pb2
from gradwire.v1.tensor_pb2 import Tensor

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

# A shorter array is quicker to copy than to view.
_LEAST_VIEWED_BYTES = 16 << 10

FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
BYTE: DType = np.dtype(np.uint8)

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOATS: tuple[DType, ...] = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)
INTEGERS = (INT32, INT64)
NUMBERS = FLOATS + INTEGERS
EVERY_DTYPE = (*NUMBERS, BOOL)

DTYPES: dict[int, DType] = {
    tensor_pb2.DT_FLOAT: FLOAT32,
    tensor_pb2.DT_DOUBLE: FLOAT64,
    tensor_pb2.DT_HALF: FLOAT16,
    tensor_pb2.DT_BFLOAT16: BFLOAT16,
    tensor_pb2.DT_INT32: INT32,
    tensor_pb2.DT_INT64: INT64,
    tensor_pb2.DT_BOOL: BOOL,
}
DTYPES = {code: dtype for code, dtype in DTYPES.items() if dtype in EVERY_DTYPE}
DTYPE_CODES: dict[DType, Any] = {dtype: code for code, dtype in DTYPES.items()}


def dtype_names(dtypes: tuple[DType, ...]) -> str:
    names = [dtype.name for dtype in dtypes]
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def compute_dtype(dtype: DType) -> DType:
    """16-bit floats are computed in float32, and rounded once at the end."""
    return FLOAT32 if dtype.itemsize == 2 else dtype


def byte_count(dtype: DType, shape: Shape) -> int:
    return math.prod(shape) * dtype.itemsize


def describe(dtype: DType, shape: Shape, **fields: Any) -> Tensor:
    """A message with a dtype and a shape, and any further fields."""
    dims = [tensor_pb2.TensorShape.Dim(size=size) for size in shape]
    return Tensor(dtype=DTYPE_CODES[dtype], tensor_shape=tensor_pb2.TensorShape(dim=dims), **fields)


def shape_of(tensor: Tensor) -> Shape:
    return tuple([dim.size for dim in tensor.tensor_shape.dim])


def encode_field(number: int, array: Array) -> bytes:
    """An array in native byte order, as the serialized `Tensor` field `number` of some message."""
    return b"".join(field_parts(number, array))


def field_parts(number: int, array: Array) -> tuple[bytes, bytes | memoryview]:
    """The same in pieces, so that a large array is copied only into its message."""
    is_viewed = array.nbytes >= _LEAST_VIEWED_BYTES and array.flags.c_contiguous
    content = bytes_of(array) if is_viewed else array.tobytes()
    return _field_head(number, array.dtype, array.shape), content


@lru_cache(maxsize=1024)
def header(dtype: DType, shape: Shape) -> bytes:
    """A serialized `Tensor` with only a dtype and a shape."""
    return describe(dtype, shape).SerializeToString()


@lru_cache(maxsize=1024)
def _field_head(number: int, dtype: DType, shape: Shape) -> bytes:
    size = byte_count(dtype, shape)
    head = header(dtype, shape) + field_prefix(Tensor.TENSOR_CONTENT_FIELD_NUMBER, size)
    return field_prefix(number, len(head) + size) + head


def bytes_of(array: Array) -> memoryview:
    """The bytes of a contiguous array, without a copy."""
    return array.reshape(-1).view(BYTE).data
