"""Operators on each element."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, Output
from gradwire._graph.rule_kit import as_dtype, known, rank
from gradwire._onnx.operators.table import OPERATORS, Flag, Operator, Takes, operator
from gradwire._onnx.tensors import Tensor, value_of
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import EVERY_DTYPE, FLOAT32, FLOAT64, FLOATS, INT32, compute_dtype

each = partial(operator, takes=Takes.ELEMENTS)


def _difference(x: Expression, y: Expression) -> Expression:
    """`x - log(sum(exp(x)))` stands for LogSoftmax. Taken literally, it would overflow."""
    total = _input_of(y, "Log")
    if _input_of(_input_of(total, "Sum"), "Exp") is not x or not total.step.attrs.get("keep_dims"):
        return ops.sub(x, y)
    if len(axes := known(total.step.inputs[1]) or ()) != 1:
        return ops.sub(x, y)
    order = sorted(range(rank(x)), key=lambda axis: axis == axes[0] % rank(x))
    return Tensor(ops.log_softmax(Tensor(x).arranged(order)), order).plain


def _input_of(result: Any, op: str) -> Any:
    """The first, if that op has made the result."""
    return result.step.inputs[0] if type(result) is Output and result.step.op.name == op else None


_Builders = dict[str, Callable[..., Expression]]
_NAMED_ALIKE = "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Expm1 Log1p Softsign"
_ARITHMETIC: _Builders = {
    "Add": ops.add_v2,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Log": ops.log,
    "Mul": ops.mul,
    "Reciprocal": ops.reciprocal,
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Sub": _difference,
    "Sum": lambda *inputs: reduce(ops.add_v2, inputs),
    "Tanh": ops.tanh,
    "Mean": lambda *inputs: reduce(ops.add_v2, inputs) / len(inputs),
    # As PyTorch has it, the gradient at 0 is the slope. ONNX's function would give 1.
    "PRelu": lambda x, slope: ops.select_v2(x > 0, x, x * slope),
    **{name: getattr(ops, name.lower()) for name in _NAMED_ALIKE.split()},
}
_EXACT: _Builders = {
    "Abs": ops.abs,
    "Max": lambda *inputs: reduce(ops.maximum, inputs),
    "Min": lambda *inputs: reduce(ops.minimum, inputs),
    "Neg": ops.neg,
    "Relu": ops.relu,
    "Where": ops.select_v2,
}
_LOGIC: _Builders = {
    "And": ops.logical_and,
    "Equal": ops.equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "IsNaN": lambda x: ops.not_equal(x, x),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Xor": ops.not_equal,
}
# These jump, so they take a 16-bit input as it was rounded.
_STEPS: _Builders = {
    "Ceil": ops.ceil,
    "Floor": ops.floor,
    "Round": ops.round,
    "Sign": ops.sign,
}
_BITWISE: _Builders = {
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.invert,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
}


def _without_attrs(builder: Callable[..., Expression], **options: Any) -> Operator:
    return Operator(lambda *inputs: builder(*inputs), Takes.ELEMENTS, **options)


OPERATORS |= {name: _without_attrs(x, widens=True) for name, x in _ARITHMETIC.items()}
OPERATORS |= {name: _without_attrs(x, moves=True) for name, x in _EXACT.items()}
OPERATORS |= {name: _without_attrs(x) for name, x in (_LOGIC | _STEPS | _BITWISE).items()}


_OF_OTHER_DTYPES = "`saturate` and `round_mode` concern only dtypes that gradwire lacks."


@operator("Cast", Takes.TENSORS, limits=_OF_OTHER_DTYPES)
def _cast(x: Tensor, *, to: Any, saturate: Flag = 1, round_mode: str = "up") -> Tensor:
    if to not in EVERY_DTYPE:
        # Loading allows it only from a file's own integers, to a dtype that holds them all.
        require(x.dtype == INT32, f"the dtype to cast to {to.name}", x.dtype.name, "a narrower one")
        return x
    x = x.widened if to in (FLOAT32, FLOAT64) else x
    return x if to == x.dtype else x.like(as_dtype(x.stored, to))


@operator("CastLike", Takes.TENSORS, limits=_OF_OTHER_DTYPES)
def _cast_like(x: Tensor, like: Tensor, *, saturate: Flag = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, to=like.dtype)


@each("BitCast")
def _bit_cast(x: Expression, *, to: Any) -> Expression:
    return x if to == x.dtype else ops.bitcast(x, to)


@each("BitShift")
def _bit_shift(x: Expression, y: Expression, *, direction: Literal["LEFT", "RIGHT"]) -> Expression:
    is_left, bits = direction == "LEFT", 8 * x.dtype.itemsize
    # The greatest power of 2 is negative, so it may multiply and not divide.
    is_within = ops.logical_and(y >= 0, y < (bits if is_left else bits - 1))
    power = ops.pow(x.dtype.type(2), ops.select_v2(is_within, y, 0))
    if is_left:
        return ops.select_v2(is_within, x * power, 0)
    return ops.select_v2(is_within, ops.floor_div(x, power), ops.minimum(ops.sign(x), 0))


@each("IsInf")
def _is_inf(x: Expression, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Expression:
    if detect_negative:
        return ops.equal(ops.abs(x) if detect_positive else -x, math.inf)
    # Nothing equals a NaN.
    return ops.equal(x, math.inf if detect_positive else math.nan)


@each("Div", widens=True)
def _div(a: Expression, b: Expression) -> Expression:
    if a.dtype in FLOATS:
        return a / b
    # ONNX rounds toward zero.
    floor = ops.floor_div(a, b)
    return ops.select_v2(ops.logical_and(floor < 0, ops.not_equal(floor * b, a)), floor + 1, floor)


@each("Mod")
def _mod(a: Expression, b: Expression, *, fmod: Flag = 0) -> Expression:
    if not fmod:
        return ops.floor_mod(a, b)
    if a.dtype in FLOATS:
        return ops.sign(a) * ops.floor_mod(ops.abs(a), ops.abs(b))
    rest = ops.floor_mod(a, b)
    return ops.select_v2(ops.sign(rest) * ops.sign(a) < 0, rest - b, rest)


@each("Pow", widens=True)
def _pow(x: Expression, y: Expression) -> Any:
    if value_of(y) == 2 and len(y.shape) <= len(x.shape):
        return ops.square(x)
    dtype = x.dtype
    if y.dtype != dtype and FLOAT64 in (dtype, y.dtype):
        dtype = FLOAT64
    elif y.dtype != dtype:
        dtype = compute_dtype(dtype) if dtype in FLOATS else np.result_type(dtype, y.dtype)
    return as_dtype(ops.pow(as_dtype(x, dtype), as_dtype(y, dtype)), x.dtype)


@each("Clip", moves=True)
def _clip(
    x: Expression, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    bounds = [value_of(low) if min is None else min, value_of(high) if max is None else max]
    if bounds == [0, 6]:
        return ops.relu6(x)
    return clipped(x, low if min is None else min, high if max is None else max)


def clipped(x: Expression, low: Any, high: Any) -> Expression:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


@each("LeakyRelu", widens=True)
def _leaky_relu(x: Expression, *, alpha: float = 0.01) -> Expression:
    return ops.leaky_relu(x, alpha=alpha)


@each("Elu", widens=True)
def _elu(x: Expression, *, alpha: float = 1.0) -> Expression:
    return ops.elu(x) if alpha == 1 else ops.select_v2(x > 0, x, alpha * ops.elu(x))


@each("Celu", widens=True)
def _celu(x: Expression, *, alpha: float = 1.0) -> Expression:
    # ONNX's function holds only for a positive alpha.
    require(alpha != 0, "alpha", alpha, "a number that is not 0")
    return ops.select_v2(x > 0, x, alpha * ops.expm1(x / alpha))


@each("Selu", widens=True)
def _selu(
    x: Expression, *, alpha: float = 1.67326319217682, gamma: float = 1.05070102214813
) -> Any:
    return gamma * _elu(x, alpha=alpha)


@each("HardSigmoid", widens=True)
def _hard_sigmoid(x: Expression, *, alpha: float = 0.2, beta: float = 0.5) -> Expression:
    return clipped(alpha * x + beta, 0, 1)


@each("HardSwish", widens=True)
def _hard_swish(x: Expression) -> Expression:
    return x * (ops.relu6(x + 3) / 6)


@each("Gelu", widens=True)
def _gelu(x: Expression, *, approximate: Literal["none", "tanh"] = "none") -> Expression:
    if approximate == "none":
        return ops.gelu(x)
    return x * ops.sigmoid(x * (math.sqrt(8 / math.pi) * (1 + 0.044715 * ops.square(x))))
