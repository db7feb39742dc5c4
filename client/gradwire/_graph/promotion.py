"""The dtype in which an op works when some of its operands are numbers, which have none."""

from typing import Any

from gradwire._graph.nodes import Expression, Number, Untyped
from gradwire._graph.operands import is_in_range, to_expression
from gradwire._shared.declarations.op import Op
from gradwire._shared.tensors import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType


def among_numbers(op: Op, labelled: list[tuple[str, Any]]) -> tuple[DType, bool]:
    """For an op that is given nothing else. Also whether its results count as numbers in turn.

    A function's integers and a shape's dimensions get 64 bits whatever their values, as in NumPy.
    """
    values = [value for _, value in labelled]
    is_wide = any(
        isinstance(x, Untyped) or (isinstance(x, Number) and x.dtype == FLOAT64) for x in values
    )
    floats = (FLOAT64, True) if is_wide else (FLOAT32, False)
    if INT32 not in op.dtypes and BOOL not in op.dtypes:
        return floats
    natural = {_natural(label, value) for label, value in labelled}
    if not natural.isdisjoint(FLOATS):
        return floats
    computes = len(values) > 1 or any(output.dtype is None for output in op.outputs)
    if computes and INT64 in op.dtypes and any(isinstance(x, Expression) for x in values):
        return INT64, True
    return next(dtype for dtype in (INT64, INT32, BOOL) if dtype in natural), False


def beside_tensors(dtype: DType, values: list[Any]) -> DType:
    """The tensors' dtype, or a wider one if that would spoil a number, as float16 would 100,000."""
    for value in values:
        if isinstance(value, Untyped) or (isinstance(value, Number) and value.is_settled):
            if dtype in FLOATS and dtype.itemsize == 2:
                dtype = FLOAT32
            elif dtype == INT32 and value.dtype == INT64:
                dtype = INT64
        elif type(value) in (int, float) and dtype in FLOATS and not is_in_range(value, dtype):
            dtype = FLOAT32 if dtype.itemsize == 2 and is_in_range(value, FLOAT32) else FLOAT64
    return dtype


def _natural(label: str, value: Any) -> DType:
    if type(value) is float:
        return FLOAT32
    return (value if isinstance(value, Expression) else to_expression(label, value)).dtype
