"""Fake quantization. Between the two operators, the integers travel as floats."""

from typing import Any, Literal

import ml_dtypes
import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.shapes import places_up_to, with_length, with_shape
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, quotient
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.tensors import FLOAT32, FLOATS, DType

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# A file holds two of these in a byte.
PACKED: tuple[DType, ...] = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))
NARROW: tuple[DType, ...] = (*PACKED, *map(np.dtype, ("int8", "uint8", "int16", "uint16")))
# The file's integers may go through these first. They travel as int32.
MOVE_INTEGERS = "Cast", "Gather", "Reshape", "Transpose"


def bounds_of(dtype: Any) -> tuple[int, int]:
    bounds = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return bounds.min, bounds.max


def _grid(
    x: Tensor, axis: int, block_size: int, scale: Tensor, zero: Tensor | None
) -> tuple[Any, Any, Any]:
    """The values in float32, then the scale and the zero point, shaped to broadcast with them."""
    require(scale.dtype in FLOATS, "the dtype of the scale", scale.dtype.name, "a float")
    require(block_size >= 0, "block_size", block_size, "0 or more")
    shape = []
    if not block_size:
        require(scale.rank <= 1, "the rank of the scale", scale.rank, "0 or 1")
    if not block_size and scale.shape not in ((), (1,)):
        x = with_length(x, require_axis("axis", axis, x.rank), scale.dims[0], "the quantized input")
        shape = [-1] + [1] * (x.rank - 1 - x.place(axis))

    def spread(given: Tensor) -> Expression:
        wide = given.like(as_dtype(given.stored, FLOAT32))
        found = (
            _by_block(wide, x, axis, block_size) if block_size else ops.reshape(wide.stored, shape)
        )
        return ops.stop_gradient(found)

    return as_dtype(x.stored, FLOAT32), spread(scale), 0 if zero is None else spread(zero)


def _by_block(given: Tensor, x: Tensor, axis: int, block_size: int) -> Expression:
    """With a value for each element of `x`. The last block may be shorter."""
    axis, sizes = require_axis("axis", axis, x.rank), list(x.dims)
    sizes[axis] = quotient(sizes[axis] + (block_size - 1), block_size)
    blocks = Tensor(with_shape(given, sizes, "the scale or zero point")).arranged(x.order)
    return ops.gather_v2(blocks, places_up_to(x.dims[axis]) // block_size, x.place(axis))


@operator(
    QUANTIZE,
    Takes.TENSORS,
    limits=f"To 4, 8 or 16 bits, and only into a {DEQUANTIZE}. The gradient passes where the "
    "rounded value is in range, and the scale gets none.",
)
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = None,
    precision: Literal[0, 1] = 0,
    saturate: Flag = 1,
    use: Use,
) -> Tensor:
    usual = np.dtype("uint8") if output_dtype is None else output_dtype
    dtype = usual if zero_point is None else use.narrow[2]
    require(dtype is not None and dtype in NARROW, "the zero point", dtype, "one of 4 to 16 bits")
    values, step, zero = _grid(x, axis, block_size, scale, zero_point)
    scaled = values / step
    rounded = ops.round(ops.stop_gradient(scaled)) + zero
    integers = clipped(rounded, *bounds_of(dtype))
    passing = ops.select_v2(ops.equal(integers, rounded), scaled, 0)
    return x.like(integers + (passing - ops.stop_gradient(passing)))


@operator(
    DEQUANTIZE,
    Takes.TENSORS,
    limits=f"From a {QUANTIZE}, or from integers in the file, which do not train. Those may "
    f"first go through {', '.join(MOVE_INTEGERS[:-1])} or {MOVE_INTEGERS[-1]}.",
)
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = None,
) -> Tensor:
    integers, step, zero = _grid(x, axis, block_size, scale, zero_point)
    dtype = scale.dtype if output_dtype is None else output_dtype
    return x.like(as_dtype((integers - zero) * step, dtype))
