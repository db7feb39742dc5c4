"""Checks the type of what callers pass as an attr. The op's shape rule checks its value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._shared.declarations.op import Attr, Op
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import DTYPE_CODES


def _is_int64(value: Any) -> bool:
    integral = type(value) is int or isinstance(value, np.integer)
    return integral and -(2**63) <= int(value) < 2**63


def _is_float(value: Any) -> bool:
    return isinstance(value, (float, np.floating)) or _is_int64(value)


def _is_int_list(value: Any) -> bool:
    listed = isinstance(value, (list, tuple, range)) or np.ndim(value) == 1
    return all(map(_is_int64, value)) if listed else _is_int64(value)


def _is_dtype(value: Any) -> bool:
    try:
        # NumPy reads None as float64.
        return value is not None and np.dtype(value) in DTYPE_CODES
    except (TypeError, ValueError):
        return False


# For each kind of attr: what it must be, its test, and its conversion.
_KINDS: dict[type, tuple[str, Callable[[Any], bool], Callable[[Any], Any]]] = {
    int: ("a 64-bit integer", _is_int64, int),
    float: ("a number", _is_float, float),
    bool: ("True or False", lambda v: isinstance(v, (bool, np.bool_)), bool),
    str: ("an ASCII string", lambda v: type(v) is str and v.isascii(), str),
    tuple: ("a list of integers", _is_int_list, lambda v: tuple(map(int, np.ravel(v)))),
    np.dtype: ("", _is_dtype, np.dtype),
}


def read_attrs(op: Op, given: tuple[Any, ...]) -> dict[str, Any]:
    """Without those that have their default, which need not travel."""
    attrs = {}
    for attr, value in zip(op.attrs, given, strict=True):
        if value is not attr.default or value is None:
            converted = _converted(op, attr, value)
            if attr.default is None or converted != attr.default:
                attrs[attr.name] = converted
    return attrs


def _converted(op: Op, attr: Attr, value: Any) -> Any:
    expected, accepts, convert = _KINDS[attr.kind]
    if not accepts(value):
        raise InvalidArgumentError(
            f"{op.name}: {attr.name} is {value!r}, expected {expected or attr.allowed}"
        )
    return convert(value)
