"""Fake quantization. Between the two operators, the integers travel as floats."""

from typing import Any, Literal

import numpy as np

from gradwire._base.tensors import FLOAT32, FLOATS, DType
from gradwire._declarations.spec import require, require_axis
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.shapes import with_length
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.tensors import Tensor

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
NARROW: tuple[DType, ...] = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16")))


def _grid(x: Tensor, axis: int, scale: Tensor, zero: Tensor | None) -> tuple[Any, Any, Any]:
    """The values in float32, then the scale and the zero point, shaped to broadcast with them."""
    require(scale.dtype in FLOATS, "the dtype of the scale", scale.dtype.name, "a float")
    require(scale.rank <= 1, "the rank of the scale", scale.rank, "0 or 1")
    shape = []
    if scale.shape not in ((), (1,)):
        x = with_length(x, require_axis("axis", axis, x.rank), scale.dims[0], "the quantized input")
        shape = [-1] + [1] * (x.rank - 1 - x.place(axis))

    def spread(vector: Tensor) -> Expression:
        return ops.stop_gradient(ops.reshape(as_dtype(vector.stored, FLOAT32), shape))

    return as_dtype(x.stored, FLOAT32), spread(scale), 0 if zero is None else spread(zero)


@operator(
    QUANTIZE,
    Takes.TENSORS,
    limits=f"To 8 or 16 bits, and only into a {DEQUANTIZE}. The gradient passes where the rounded "
    "value is in range, and the scale gets none.",
)
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Literal[0] = 0,
    output_dtype: Any = None,
    precision: Literal[0, 1] = 0,
    saturate: Flag = 1,
    use: Use,
) -> Tensor:
    usual = np.dtype("uint8") if output_dtype is None else output_dtype
    dtype = usual if zero_point is None else use.narrow[2]
    require(dtype is not None and dtype in NARROW, "the zero point", dtype, "one of 8 or 16 bits")
    values, step, zero = _grid(x, axis, scale, zero_point)
    scaled, bounds = values / step, np.iinfo(dtype)
    rounded = ops.round(ops.stop_gradient(scaled)) + zero
    integers = clipped(rounded, bounds.min, bounds.max)
    passing = ops.select_v2(ops.equal(integers, rounded), scaled, 0)
    return x.like(integers + (passing - ops.stop_gradient(passing)))


@operator(
    DEQUANTIZE,
    Takes.TENSORS,
    limits=f"From a {QUANTIZE}, or from integers in the file, which do not train.",
)
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Literal[0] = 0,
    output_dtype: Any = None,
) -> Tensor:
    integers, step, zero = _grid(x, axis, scale, zero_point)
    dtype = scale.dtype if output_dtype is None else output_dtype
    return x.like(as_dtype((integers - zero) * step, dtype))
