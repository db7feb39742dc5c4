"""NumPy 2's promotion, except that two float tensors must agree.

Numbers, lists of them and the expressions that stand for such take the dtype of the tensors beside
them. So does a NumPy scalar, since `x * np.sqrt(2)` would otherwise be refused for a float32 `x`.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, Number, Placeholder, Untyped
from gradwire._graph.operands import (
    as_array,
    cast,
    has_dtype,
    holds_expressions,
    supported_dtype,
    to_expression,
    to_indices,
)
from gradwire._shared.declarations.spec import MAX_RANK
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    DType,
    compute_dtype,
)

_LABEL = "an operand"
_OF_NUMBERS = {bool: BOOL, int: INT64, float: FLOAT64}


class _Operand(NamedTuple):
    value: Any
    # What it counts as in a promotion, which may be a dtype that the wire lacks.
    dtype: DType
    is_number: bool


def tensor(value: Any) -> Expression:
    return promoted([value])[0]


def floating(value: Any) -> Expression:
    """Integers and bools become float64, as for a mean."""
    x = tensor(value)
    return x if x.dtype in FLOATS else cast(x, FLOAT64)


def promoted(values: Sequence[Any], least: DType = BOOL) -> list[Expression]:
    """In one dtype. If none is a float, it is at least `least`."""
    operands = [_read(value) for value in values]
    dtype = _common(operands, least)
    return [_converted(operand, dtype) for operand in operands]


def for_builder(values: Sequence[Any], least: DType = BOOL) -> tuple[list[Any], DType]:
    """The same, but numbers stay as they are: a builder keeps their value beside 16 bits."""
    operands = [_read(value) for value in values]
    dtype = _common(operands, least)
    return [x.value if x.is_number else _converted(x, dtype) for x in operands], dtype


def common_dtype(values: Sequence[Any]) -> DType:
    return _common([_read(value) for value in values], BOOL)


def are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(x, np.generic) or not has_dtype(x) for x in values)


def converted(value: Any, dtype: Any) -> Expression:
    """As `astype` does, whatever is lost."""
    wanted = read_dtype(dtype)
    operand = _read(value)
    if operand.is_number:
        fits = wanted != BOOL and _kind(operand.dtype) <= _kind(wanted)
        return cast(_converted(operand, wanted if fits else _common([operand], BOOL)), wanted)
    return cast(operand.value, wanted)


def read_dtype(dtype: Any) -> DType:
    try:
        return supported_dtype("dtype", np.dtype(dtype))
    except TypeError:
        raise InvalidArgumentError(f"dtype is {dtype!r:.100}, expected a dtype") from None


def truth(value: Any) -> Expression:
    return converted(value, BOOL)


def widened(x: Expression) -> Expression:
    """A composition in 16 bits would round after each op."""
    return cast(x, compute_dtype(x.dtype))


def countable(x: Expression) -> Expression:
    """For the ops that take no bools."""
    return cast(x, INT64) if x.dtype == BOOL else x


def _read(value: Any, depth: int = 0) -> _Operand:
    if type(value) in _OF_NUMBERS:
        return _Operand(value, _OF_NUMBERS[type(value)], True)
    if isinstance(value, np.generic) and (value.dtype.kind in "biuf" or value.dtype == BFLOAT16):
        return _Operand(value.item(), value.dtype, True)
    if holds_expressions(value):
        value = _packed(value, depth)
    if not has_dtype(value):
        own = value.dtype if isinstance(value, Expression) else _dtype_of_list(value)
        return _Operand(value, (BOOL, INT64, FLOAT64)[_kind(own)], True)
    if isinstance(value, Placeholder) and type(value) is not Number:
        return _Operand(value, value.given_dtype, False)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return _Operand(to_indices(_LABEL, value), value.dtype.newbyteorder("="), False)
    expression = to_expression(_LABEL, value)
    return _Operand(expression, expression.dtype, False)


def _dtype_of_list(items: Any) -> DType:
    array = as_array(_LABEL, items)
    if array.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"{_LABEL} holds {array.dtype.name} values, expected numbers")
    return array.dtype if array.size else BOOL


def _packed(items: Sequence[Any], depth: int) -> Expression:
    if depth >= MAX_RANK:
        raise InvalidArgumentError(
            f"{_LABEL} is nested too deeply, expected at most {MAX_RANK} lists"
        )
    operands = [_read(item, depth + 1) for item in items]
    dtype = _common(operands, BOOL)
    packed = ops.pack([_converted(operand, dtype) for operand in operands])
    is_number = dtype.itemsize == 8 and all(operand.is_number for operand in operands)
    return Untyped(packed) if is_number else packed


def _kind(dtype: DType) -> int:
    return 0 if dtype == BOOL else 1 if dtype.kind in "iu" else 2


def _wider(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if BFLOAT16 not in (a, b):
        return np.promote_types(a, b)
    # NumPy has no rule for it, so it goes as float16 does.
    wider = np.promote_types(FLOAT16, b if a == BFLOAT16 else a)
    return BFLOAT16 if wider == FLOAT16 else wider


def _common(operands: Sequence[_Operand], least: DType) -> DType:
    typed = [x.dtype for x in operands if not x.is_number]
    floats = list(dict.fromkeys(dtype for dtype in typed if _kind(dtype) == 2))
    if len(floats) > 1:
        raise InvalidArgumentError(
            f"{_LABEL} is {floats[1].name}, expected {floats[0].name} like the one before: floats "
            "are not promoted, so convert one with .astype()"
        )
    if typed:
        dtype = reduce(_wider, typed)
    elif _are_single_floats([x.value for x in operands]):
        dtype = FLOAT32
    else:
        dtype = (BOOL, INT64, FLOAT64)[max(_kind(x.dtype) for x in operands)]
    for other in [*(x.dtype for x in operands if x.is_number), least]:
        dtype = _wider(dtype, other) if _kind(other) > _kind(dtype) else dtype
    return supported_dtype(_LABEL, dtype)


def _are_single_floats(numbers: list[Any]) -> bool:
    """A function's Python floats that meet no tensor travel as float32, as they do for an op."""
    dtypes = {x.dtype for x in numbers if isinstance(x, Expression)}
    return FLOAT32 in dtypes and not any(isinstance(x, Untyped) for x in numbers)


def _converted(operand: _Operand, dtype: DType) -> Expression:
    if operand.is_number:
        return to_expression(_LABEL, operand.value, dtype)
    return cast(operand.value, dtype)
