"""Turns what callers pass into expressions. Arrays keep their dtype; Python numbers take one."""

import numbers
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradwire._graph.nodes import (
    Constant,
    Expression,
    Kept,
    Number,
    Output,
    Placeholder,
    Repeated,
    Step,
    Untyped,
    Update,
)
from gradwire._graph.origins import find_origin
from gradwire._shared.declarations import OPS
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import map_leaves
from gradwire._shared.tensors import (
    BOOL,
    DTYPE_CODES,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    Array,
    DType,
    dtype_names,
)

Operand: TypeAlias = Expression | ArrayLike
_Structure = TypeVar("_Structure")

_LIMITS: dict[DType, Any] = dict(zip(FLOATS, map(ml_dtypes.finfo, FLOATS), strict=True))
_NORMAL_RANGES = {dtype: (float(x.smallest_normal), float(x.max)) for dtype, x in _LIMITS.items()}
# NumPy's limit, which also ends the walk down a list that contains itself.
_MOST_DIMENSIONS = 64
_PYTHON_NUMBERS = {float, int, bool}
_UNTYPED = {*_PYTHON_NUMBERS, list, tuple, range}

# While an adapter reads a function: gives an expression for a tensor of its framework that the
# function closes over. As a mere array, that tensor would lose its gradient.
adopting: ContextVar[Callable[[Any], Expression | None] | None] = ContextVar("adopt", default=None)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Expression:
    """An expression for a value, for instance to take a gradient with respect to it.

    An array keeps its dtype and is not copied: it is read when the expression runs. Python numbers
    become `dtype`, or by default float32, int32 (int64 if they need it) or bool.
    """
    wanted = None if dtype is None else supported_dtype("constant: dtype", np.dtype(dtype))
    expression = to_expression("constant: value", value, wanted)
    if wanted is not None and expression.dtype != wanted:
        raise InvalidArgumentError(
            f"constant: value is {expression.dtype.name}, expected {wanted.name}; "
            "arrays are not cast"
        )
    return expression


def keep(expression: _Structure) -> _Structure:
    """Marks an expression, or each one in a structure, to stay on the server.

    `Client.run` returns a `RemoteTensor` in its place.
    """
    kept: _Structure = map_leaves(_keep_one, expression)
    return kept


def _keep_one(value: Operand) -> Kept:
    return Kept(to_expression("keep: expression", value))


def has_dtype(value: Any) -> bool:
    """False for Python numbers, lists of them, and expressions that stand for such."""
    for _ in range(_MOST_DIMENSIONS):
        if not (isinstance(value, (list, tuple)) and value):
            break
        value = value[0]
    if type(value) is Number:
        return value.is_settled and value.dtype not in INTEGERS
    return type(value) not in _UNTYPED and not isinstance(value, Untyped)


def is_in_range(number: float, dtype: DType) -> bool:
    """Whether it keeps as many digits as the float dtype has."""
    least, greatest = _NORMAL_RANGES[dtype]
    return least <= abs(number) <= greatest or number in (0, np.inf, -np.inf) or number != number


def holds_expressions(value: Any) -> bool:
    """Whether it is a list with an expression somewhere inside."""
    seen, unread = set(), [value] if isinstance(value, (list, tuple)) else []
    while unread:
        items = unread.pop()
        if id(items) not in seen and not _PYTHON_NUMBERS.issuperset(map(type, items)):
            seen.add(id(items))
            if any(isinstance(item, Expression) for item in items):
                return True
            unread += [item for item in items if isinstance(item, (list, tuple))]
    return False


def to_expression(label: str, value: Any, dtype: DType | None = None) -> Expression:
    """`dtype` is what Python numbers become. `label` names the argument in errors."""
    if type(value) is np.ndarray and value.dtype in DTYPE_CODES:
        return Constant(value, value.dtype)
    if type(value) is float and dtype is FLOAT32 and is_in_range(value, dtype):
        return Constant(np.array(value, dtype), dtype, is_fixed=True)
    if type(value) is Number and not value.is_settled:
        _settle(label, value, dtype)
    if isinstance(value, Placeholder):
        supported_dtype(label, value.given_dtype)
    if isinstance(value, Expression):
        plain = value.source if isinstance(value, (Kept, Repeated, Untyped)) else value
        if dtype is None or dtype == plain.dtype or has_dtype(value):
            return plain
        _require_convertible(label, plain.dtype, dtype)
        return cast(plain, dtype)
    if (adopt := adopting.get()) and (adopted := adopt(value)) is not None:
        return adopted
    array = as_array(label, value)
    if not has_dtype(value):
        array = converted_numbers(label, array, dtype)
    return Constant(array, supported_dtype(label, array.dtype), is_fixed=_is_copied(value))


def to_indices(label: str, value: Any) -> Expression:
    """Integers of any dtype. Those that the wire lacks are widened when they are sent."""
    if isinstance(value, Placeholder) and type(value) is not Number:
        return value
    if isinstance(value, Expression):
        return to_expression(label, value)
    if type(value) is int and -(2**31) <= value < 2**31:
        return Constant(np.array(value, INT32), INT32, is_fixed=True)
    if (adopt := adopting.get()) and (adopted := adopt(value)) is not None:
        return adopted
    array = as_array(label, value)
    if not has_dtype(value):
        # NumPy reads an empty list as floats.
        array = converted_numbers(label, array, None if array.size else INT32)
    if array.dtype.kind not in "iu":
        if array.dtype not in DTYPE_CODES:
            raise InvalidArgumentError(f"{label} is {array.dtype.name}, expected integers")
        return Constant(array, array.dtype)
    if array.dtype.name == "uint64" and not _fits(array, INT64):
        raise InvalidArgumentError(f"{label} holds {array.max()}, expected values that fit int64")
    return Constant(array, index_dtype(array.dtype), is_fixed=_is_copied(value))


def to_tensor(label: str, value: Any) -> Expression:
    """For an input whose use is not known yet, which may be as indices."""
    if isinstance(value, Expression):
        return to_expression(label, value)
    array = as_array(label, value)
    if not has_dtype(value):
        # An empty list suits any use as integers do.
        return to_expression(label, value, None if array.size else INT32)
    return (to_indices if array.dtype.kind in "iu" else to_expression)(label, array)


def cast(tensor: Expression, dtype: DType) -> Expression:
    """For the code that the builders stand on. It also takes integers that travel widened."""
    if dtype == tensor.dtype == getattr(tensor, "given_dtype", dtype):
        return tensor
    return Output(Step(OPS["Cast"], ("x",), (tensor,), {"DstT": dtype}, find_origin()), 0, dtype)


def _settle(label: str, number: Number, dtype: DType | None) -> None:
    if dtype is not None and dtype != number.dtype:
        _require_convertible(label, number.dtype, dtype)
        number.dtype = number.given_dtype = dtype
    number.is_settled = True


def _require_convertible(label: str, came: DType, dtype: DType) -> None:
    if dtype == BOOL or (came in FLOATS and dtype not in FLOATS):
        raise InvalidArgumentError(f"{label} holds {came.name} values, expected {dtype.name}")


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def require_text(label: str, text: Any, *, may_be_empty: bool = False) -> str:
    if not isinstance(text, str) or not text.isprintable() or not (text or may_be_empty):
        raise InvalidArgumentError(f"{label} is {text!r:.300}, expected printable text")
    return text


def _is_copied(value: Any) -> bool:
    return isinstance(value, (int, float, list, tuple, range, np.generic))


def index_dtype(integers: DType) -> DType:
    return INT32 if np.can_cast(integers, INT32) else INT64


def require_unmasked(label: str, value: Any) -> None:
    """NumPy would drop a mask, and the hidden values would count. `value` is not cyclic."""
    if isinstance(value, (list, tuple)):
        if not _PYTHON_NUMBERS.issuperset(map(type, value)):
            for item in value:
                require_unmasked(label, item)
    elif isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise InvalidArgumentError(
            f"{label} has masked values, expected a plain array; choose what they become "
            "with .filled()"
        )


def as_array(label: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if value is None or isinstance(value, Update):
        raise InvalidArgumentError(f"{label} is {value!r}, expected a tensor")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, np.ma.MaskError) as error:
        if "requires grad" in str(error):
            raise InvalidArgumentError(
                f"{label} holds a tensor that requires grad, and its gradient would be lost; pass "
                "it to a remote function by itself, or detach() it"
            ) from None
        raise InvalidArgumentError(f"{label} cannot be read as an array: {error}") from error
    require_unmasked(label, value)
    if type(value) in (list, tuple) and array.dtype == FLOAT64 and (array >= 2**63).any():
        _refuse_if_integers(label, value)
    return array


def _refuse_if_integers(label: str, items: Any) -> None:
    """NumPy rounds integers to floats when one of them is past int64."""
    exact = np.array(items, object).ravel()
    if all(isinstance(item, (int, np.integer)) for item in exact):
        raise InvalidArgumentError(f"{label} holds {max(exact)}, expected integers that fit int64")


def supported_dtype(label: str, dtype: DType) -> DType:
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if native not in DTYPE_CODES:
        expected = dtype_names(tuple(DTYPE_CODES))
        raise InvalidArgumentError(f"{label} is {dtype.name}, expected {expected}")
    return native


def converted_numbers(label: str, array: Array, dtype: DType | None) -> Array:
    kind = array.dtype.kind
    if kind not in "biuf":
        raise InvalidArgumentError(
            f"{label} holds {array.dtype.name} values, expected real numbers that fit in 64 bits"
        )
    if dtype is None:
        dtype = {"b": BOOL, "f": FLOAT32}.get(kind, INT32 if _fits(array, INT32) else INT64)
    if dtype in FLOATS:
        return _rounded(label, array, dtype)
    if array.size and (kind == "f" or (dtype == BOOL and kind != "b")):
        raise InvalidArgumentError(
            f"{label} holds {array.dtype.name} values, expected {dtype.name}"
        )
    if dtype in INTEGERS and not _fits(array, dtype):
        raise InvalidArgumentError(
            f"{label} holds values from {array.min()} to {array.max()}, outside {dtype.name}"
        )
    return array.astype(dtype)


def _rounded(label: str, array: Array, dtype: DType) -> Array:
    """In a list, numbers too small for the dtype are ordinary. One alone is a rate or a factor."""
    with np.errstate(over="ignore"):
        rounded = array.astype(dtype)
    if array.ndim or not rounded or np.isinf(rounded):
        lost = np.isinf(rounded) & np.isfinite(array) | (not array.ndim and rounded == 0 != array)
        if lost.any():
            raise InvalidArgumentError(
                f"{label} holds {array[lost][0]}, which is {rounded[lost][0]} in {dtype.name}; "
                "expected a number in its range, or cast the tensors to a wider dtype"
            )
    return rounded


def _fits(array: Array, dtype: DType) -> bool:
    if array.size == 0 or array.dtype.kind not in "iu":
        return True
    bounds = np.iinfo(dtype)
    return bounds.min <= int(array.min()) and int(array.max()) <= bounds.max
