"""Functions of each element. At a tie or a kink, the gradient is JAX's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, Untyped
from gradwire._graph.operands import cast
from gradwire._graph.promotion import beside_tensors
from gradwire._numpy import dtypes
from gradwire._numpy.axes import integer
from gradwire._numpy.table import UnsupportedError, implements
from gradwire._shared.tensors import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType

_Build = Callable[..., Expression]
_NO_ZERO = "An integer divisor of 0 is an error."
_TIES = "A tie shares the gradient equally."


def _same(x: Expression) -> Expression:
    return x


def _for_dtype(dtype: DType, floats: _Build | None, integers: Any, bools: Any) -> _Build:
    build: _Build | None = floats if dtype in FLOATS else bools if dtype == BOOL else integers
    if build is None:
        raise UnsupportedError(f"it takes no {dtype.name} values; convert them with .astype()")
    return build


def _declared(names: str, note: str, apply: _Build) -> _Build:
    """With the parameters of NumPy's ufunc."""

    def of_one(x: Any, /) -> Expression:
        return apply(x)

    def of_two(x1: Any, x2: Any, /) -> Expression:
        return apply(x1, x2)

    build: _Build = of_two if getattr(getattr(np, names.split()[0]), "nin", 1) == 2 else of_one
    return implements(names, note)(build)


def _one_op(
    names: str,
    floats: _Build | None,
    integers: _Build | None = None,
    bools: _Build | None = None,
    *,
    least: DType = BOOL,
    note: str = "",
) -> _Build:
    """A function that is one op for each kind of dtype."""

    def apply(*values: Any) -> Expression:
        operands, dtype = dtypes.for_builder(values, least)
        return _for_dtype(dtype, floats, integers, bools)(*operands)

    return _declared(names, note, apply)


def _composed(
    names: str,
    integers: _Build | None = None,
    bools: _Build | None = None,
    *,
    least: DType = BOOL,
    note: str = "",
) -> Callable[[_Build], _Build]:
    """Declares a function by its formula, which gets tensors of float32 or float64."""

    def declare(floats: _Build) -> _Build:
        def apply(*values: Any) -> Expression:
            operands, dtype = dtypes.for_builder(values, least)
            build = _for_dtype(dtype, floats, integers, bools)
            common = beside_tensors(dtype, operands)
            result = build(*[dtypes.widened(dtypes.converted(x, common)) for x in operands])
            result = result if result.dtype == BOOL else cast(result, dtype)
            is_number = result.dtype.itemsize == 8 and dtypes.are_numbers(values)
            return Untyped(result) if is_number else result

        return _declared(names, note, apply)

    return declare


def _through_integers(builder: _Build) -> _Build:
    return lambda *flags: builder(*[dtypes.converted(x, INT32) for x in flags])


def _never(x: Expression) -> Expression:
    return ops.not_equal(x, x)


def _always(x: Expression) -> Expression:
    return ops.equal(x, x)


_one_op("add", ops.add_v2, ops.add_v2, ops.logical_or)
_one_op("subtract", ops.sub, ops.sub)
_one_op("multiply", ops.mul, ops.mul, ops.logical_and)
_one_op("negative", ops.neg, ops.neg)
_one_op("positive", _same, _same)
_one_op("conjugate conj", _same, _same, _same)
_one_op("square", ops.square, ops.square)
_one_op("sign", ops.sign, ops.sign)
_one_op("reciprocal", ops.reciprocal, note="Floats only.")
_one_op("power pow", ops.pow, ops.pow)
_one_op("remainder mod", ops.floor_mod, ops.floor_mod, note=_NO_ZERO)
_one_op("fmod", ops.truncate_mod, ops.truncate_mod, note=_NO_ZERO)
_one_op("arctan2 atan2", ops.atan2, least=FLOAT16)
_one_op("floor", ops.floor, _same, _same)
_one_op("ceil", ops.ceil, _same, _same)
_one_op("rint", ops.round, least=FLOAT16)
_one_op("equal", ops.equal, ops.equal, ops.equal)
_one_op("not_equal", ops.not_equal, ops.not_equal, ops.not_equal)
_one_op("bitwise_and", None, ops.bitwise_and, ops.logical_and)
_one_op("bitwise_or", None, ops.bitwise_or, ops.logical_or)
_one_op("bitwise_xor", None, ops.bitwise_xor, ops.not_equal)
_one_op("invert bitwise_not bitwise_invert", None, ops.invert, ops.logical_not)
for _name in ("less", "less_equal", "greater", "greater_equal"):
    _builder = getattr(ops, _name)
    _one_op(_name, _builder, _builder, _through_integers(_builder))
for _name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _one_op(_name, getattr(ops, _name), least=FLOAT16)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _one_op(f"arc{_name} a{_name}", getattr(ops, f"a{_name}"), least=FLOAT16)


@implements("divide true_divide")
def _divide(x1: Any, x2: Any, /) -> Expression:
    return ops.real_div(*dtypes.for_builder([x1, x2], FLOAT64)[0])


@implements("float_power")
def _float_power(x1: Any, x2: Any, /) -> Expression:
    return ops.pow(dtypes.converted(x1, FLOAT64), dtypes.converted(x2, FLOAT64))


@implements("logical_and")
def _logical_and(x1: Any, x2: Any, /) -> Expression:
    return ops.logical_and(dtypes.truth(x1), dtypes.truth(x2))


@implements("logical_or")
def _logical_or(x1: Any, x2: Any, /) -> Expression:
    return ops.logical_or(dtypes.truth(x1), dtypes.truth(x2))


@implements("logical_xor")
def _logical_xor(x1: Any, x2: Any, /) -> Expression:
    return ops.not_equal(dtypes.truth(x1), dtypes.truth(x2))


@implements("logical_not")
def _logical_not(x: Any, /) -> Expression:
    return ops.logical_not(dtypes.truth(x))


@_composed("isnan", _never, _never)
def isnan(x: Expression) -> Expression:
    return ops.not_equal(x, x)


@_composed("isinf", _never, _never)
def isinf(x: Expression) -> Expression:
    return ops.equal(ops.abs(x), math.inf)


@_composed("isfinite", _always, _always)
def isfinite(x: Expression) -> Expression:
    return ops.less(ops.abs(x), math.inf)


@_composed("signbit", least=FLOAT16)
def _signbit(x: Expression) -> Expression:
    return ops.bitcast(x, INT32 if x.dtype == FLOAT32 else INT64) < 0


@_composed("absolute abs", ops.abs, _same, note="The gradient at 0 is 1.")
def absolute(x: Expression) -> Expression:
    # Adding 0 makes -0 positive.
    return ops.select_v2(x == 0, x + 0.0, ops.abs(x))


_composed("fabs", least=FLOAT16)(absolute)


@_composed("copysign", least=FLOAT16)
def _copysign(x: Expression, y: Expression) -> Expression:
    size = absolute(x)
    return ops.select_v2(_signbit(y), -size, size)


def _sharing_ties(chosen: Expression, x: Expression, y: Expression) -> Expression:
    gap = x - y
    return ops.select_v2(gap == 0, x - 0.5 * gap, chosen)


@_composed("maximum", ops.maximum, ops.logical_or, note=_TIES)
def maximum(x: Expression, y: Expression) -> Expression:
    return _sharing_ties(ops.maximum(x, y), x, y)


@_composed("minimum", ops.minimum, ops.logical_and, note=_TIES)
def minimum(x: Expression, y: Expression) -> Expression:
    return _sharing_ties(ops.minimum(x, y), x, y)


@_composed("fmax", ops.maximum, ops.logical_or)
def _fmax(x: Expression, y: Expression) -> Expression:
    return ops.select_v2((x > y) | isnan(y), x, y)


@_composed("fmin", ops.minimum, ops.logical_and)
def _fmin(x: Expression, y: Expression) -> Expression:
    return ops.select_v2((x < y) | isnan(y), x, y)


@implements("clip", "At a bound the gradient is shared with it.")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Expression:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise UnsupportedError("a bound is given twice, expected a_min and a_max or min and max")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if not dtypes.are_numbers([a]):
        a = dtypes.converted(a, dtypes.common_dtype([x for x in (a, low, high) if x is not None]))
    raised: Expression = a if low is None else maximum(a, low)
    return raised if high is None else minimum(raised, high)


@_composed("floor_divide", ops.floor_div, note=_NO_ZERO)
def floor_divide(x: Expression, y: Expression) -> Expression:
    # FloorDiv rounds the quotient first, so that 1 // 0.1 would be 10 and not 9.
    rest = ops.truncate_mod(x, y)
    is_behind = (rest != 0) & ((rest < 0) != (y < 0))
    whole = ops.round((x - rest) / y) - cast(is_behind, x.dtype)
    return ops.select_v2(y == 0, ops.floor_div(x, y), whole)


@implements("divmod", _NO_ZERO)
def _divmod(x1: Any, x2: Any, /) -> tuple[Expression, Expression]:
    operands = dtypes.for_builder([x1, x2])[0]
    return floor_divide(*operands), ops.floor_mod(*operands)


@_composed("trunc fix", _same, _same)
def _trunc(x: Expression) -> Expression:
    return ops.select_v2(x < 0, ops.ceil(x), ops.floor(x))


@implements("round around")
def _round(a: Any, decimals: int = 0) -> Expression:
    x, places = dtypes.tensor(a), integer("decimals", decimals)
    if x.dtype not in FLOATS and places >= 0:
        return cast(x, FLOAT16) if x.dtype == BOOL else x
    if not places:
        return ops.round(x)
    scale, y = 10.0 ** abs(places), dtypes.floating(x)
    return cast(
        ops.round(y * scale) / scale if places > 0 else ops.round(y / scale) * scale, x.dtype
    )


@_composed("heaviside", least=FLOAT16)
def _heaviside(x: Expression, at_zero: Expression) -> Expression:
    return ops.select_v2(x == 0, at_zero, ops.maximum(ops.sign(x), 0))


@_composed("exp2", least=FLOAT16)
def _exp2(x: Expression) -> Expression:
    return ops.pow(2, x)


def _whole_if_exact(y: Expression, inverse: _Build, x: Expression) -> Expression:
    """Otherwise the floor of log10(1000) would be 2."""
    whole = ops.round(y)
    is_exact = (inverse(whole) == x) & isfinite(y)
    return y + ops.stop_gradient(ops.select_v2(is_exact, whole - y, 0))


@_composed("log2", least=FLOAT16)
def _log2(x: Expression) -> Expression:
    return _whole_if_exact(ops.log(x) / math.log(2), _exp2, x)


@_composed("log10", least=FLOAT16)
def _log10(x: Expression) -> Expression:
    def power(n: Expression) -> Expression:
        return cast(ops.pow(10, cast(n, FLOAT64)), x.dtype)

    return _whole_if_exact(ops.log(x) / math.log(10), power, x)


@_composed("cbrt", least=FLOAT16)
def _cbrt(x: Expression) -> Expression:
    return _whole_if_exact(_copysign(absolute(x) ** (1 / 3), x), lambda n: n * n * n, x)


@_composed("logaddexp", least=FLOAT16)
def _logaddexp(x: Expression, y: Expression) -> Expression:
    high, low = ops.maximum(x, y), ops.select_v2(x >= y, y, x)
    return high + ops.log1p(ops.exp(ops.select_v2(isinf(high), -math.inf, low - high)))


def root(x: Expression, degree: float = 2) -> Expression:
    """With a gradient of 0 at 0, as a norm needs."""
    is_zero = x == 0
    safe = ops.select_v2(is_zero, 1, x)
    return ops.select_v2(is_zero, 0, ops.sqrt(safe) if degree == 2 else safe ** (1 / degree))


@_composed("hypot", least=FLOAT16, note="The gradient at 0 is 0.")
def _hypot(x: Expression, y: Expression) -> Expression:
    # Scaled, since the squares may overflow.
    most = ops.stop_gradient(ops.maximum(ops.abs(x), ops.abs(y)))
    scale = ops.select_v2(most > 0, most, 1)
    found = scale * root(ops.square(x / scale) + ops.square(y / scale))
    return ops.select_v2(isinf(x) | isinf(y), math.inf, found)


@_composed("deg2rad radians", least=FLOAT16)
def _deg2rad(x: Expression) -> Expression:
    return x * (math.pi / 180)


@_composed("rad2deg degrees", least=FLOAT16)
def _rad2deg(x: Expression) -> Expression:
    return x * (180 / math.pi)


@_composed("sinc", least=FLOAT64)
def _sinc(x: Expression) -> Expression:
    # Near 0 the quotient's derivatives cancel to noise, and the series' do not.
    angle = math.pi * x
    is_small, square = ops.abs(angle) < 0.03, ops.square(angle)
    safe = ops.select_v2(is_small, 1, angle)
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return ops.select_v2(is_small, series, ops.sin(safe) / safe)


@implements("real")
def _real(val: Any) -> Expression:
    return dtypes.tensor(val)


@implements("nan_to_num")
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Expression:
    y = dtypes.tensor(x)
    if y.dtype not in FLOATS:
        return y
    most = float(np.nextafter(y.dtype.type(math.inf), y.dtype.type(0)))
    for is_there, value in [
        (isnan(y), nan),
        (y == math.inf, most if posinf is None else posinf),
        (y == -math.inf, -most if neginf is None else neginf),
    ]:
        y = ops.select_v2(is_there, dtypes.converted(value, y.dtype), y)
    return y


@implements("isclose")
def isclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Expression:
    x, y = map(dtypes.widened, dtypes.promoted([a, b], FLOAT64))
    is_near = ops.abs(x - y) <= atol + rtol * ops.abs(y)
    is_close = ops.logical_or(is_near & isfinite(y), ops.equal(x, y))
    return is_close | (isnan(x) & isnan(y)) if equal_nan else is_close
