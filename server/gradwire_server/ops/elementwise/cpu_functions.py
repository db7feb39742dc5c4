"""What a formula's operators and functions are on the CPU, and how its values are stored."""

import operator
from collections.abc import Callable
from typing import Any

from gradwire._shared.tensors import BFLOAT16, BOOL, FLOAT16, DType
from gradwire_server.cpu import elementary, halves
from gradwire_server.cpu.generated import stored_type
from gradwire_server.cpu.lanes import DOUBLE, FLOAT, INT8, Lanes, where


def widened(stored: Lanes, dtype: DType) -> Lanes:
    if dtype.itemsize == 2:
        return (halves.from_float16 if dtype == FLOAT16 else halves.from_bfloat16)(stored)
    return stored != 0 if dtype == BOOL else stored


def narrowed(value: Lanes, dtype: DType) -> Lanes:
    """Converts as Cast does."""
    if dtype == BOOL:
        return (value if value.width == 1 else value != 0).convert("zext", INT8)
    if dtype.itemsize == 2:
        single = as_type(value, FLOAT)
        return (halves.to_bfloat16 if dtype == BFLOAT16 else halves.to_float16)(single)
    return as_type(value, stored_type(dtype))


def as_type(value: Lanes, element: Any) -> Lanes:
    if value.element == element:
        return value
    if element in (FLOAT, DOUBLE):
        between_floats = "fpext" if element == DOUBLE else "fptrunc"
        from_integer = "uitofp" if value.width == 1 else "sitofp"
        return value.convert(between_floats if value.is_float else from_integer, element)
    if not value.is_float:
        growing = "zext" if value.width == 1 else "sext"
        return value.convert(growing if element.width > value.width else "trunc", element)
    end = 1 << element.width - 1
    inside = where(abs(value) < end, value, 0).convert("fptosi", element)
    return where(value >= end, end - 1, where(value <= -end, -end, inside))


def _divided(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """The quotient and the remainder of integers, toward zero. The CPU would trap on 0 and -1."""
    safe = where((y == 0) | (y == -1), 1, y)
    return where(y == -1, -x, x / safe), x % safe


def _wraps(rest: Lanes, y: Lanes) -> Lanes:
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _floor_divide(x: Lanes, y: Lanes) -> Lanes:
    if x.is_float:
        return (x / y).intrinsic("floor")
    quotient, rest = _divided(x, y)
    return where(_wraps(rest, y), quotient - 1, quotient)


def _fmod(x: Lanes, y: Lanes) -> Lanes:
    return elementary.fmod(x, y) if x.is_float else _divided(x, y)[1]


def _remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _fmod(x, y)
    return where(_wraps(rest, y), rest + y, rest)


def _power(x: Lanes, y: Lanes) -> Lanes:
    if x.is_float:
        return elementary.power(x, y)
    code, before = x.code, x.code.block
    body, after = code.append_basic_block(), code.append_basic_block()
    code.branch(body)
    code.position_at_end(body)
    result, base, exponent = state = [x.wrap(code.phi(x.raw.type)) for _ in range(3)]
    following = where(exponent & 1 != 0, result * base, result), base * base, exponent >> 1
    for phi, first, later in zip(state, (x.like(1), x, y), following, strict=True):
        phi.raw.add_incoming(first.raw, before)
        phi.raw.add_incoming(later.raw, body)
    code.cbranch((following[2] > 0).any().raw, body, after)
    code.position_at_end(after)
    return following[0]


def _on_floats(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.intrinsic(name) if x.is_float else x


def _in_libm(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.through_libm(name)


# Too seldom used to be worth a vector version.
_RARE = "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"
FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "power": _power,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "where": where,
    "abs": abs,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x))),
    "maximum": lambda x, y: where((x > y) | (x != x), x, y),
    "minimum": lambda x, y: where((x < y) | (x != x), x, y),
    **{name: _on_floats(name) for name in ("floor", "ceil", "rint", "sqrt")},
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf")},
    "sin": elementary.sin,
    "cos": elementary.cos,
    "arctan2": lambda y, x: y.through_libm("atan2", x),
    **{name: _in_libm(name.replace("arc", "a")) for name in _RARE.split()},
}
