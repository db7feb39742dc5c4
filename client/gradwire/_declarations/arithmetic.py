"""Arithmetic on each element. Integers wrap around."""

import math
from typing import Any

from gradwire._base.tensors import NUMBERS
from gradwire._declarations.elementwise import binary, elementwise
from gradwire._declarations.op import Ops, Use
from gradwire._declarations.references import fold_computed

_PLAIN: dict[str, Any] = {"dtypes": NUMBERS, "exact": True, "fold": fold_computed}
_DIVIDES: dict[str, Any] = {
    "doc": "An integer divisor of 0 is an error.",
    "refuses": ("y", 0, 0),
    "draws": {"y": "nonzero"},
}


def _pow_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    logarithm = ops.log(ops.select_v2(u.x > 0, u.x, 1))
    return {"x": g * u.y * u.x ** (u.y - 1), "y": g * u.z * logarithm}


def _choice(ops: Ops, takes_x: Any, g: Any) -> dict[str, Any]:
    return {"x": ops.select_v2(takes_x, g, 0), "y": ops.select_v2(takes_x, 0, g)}


OPS = [
    binary("AddV2", "x + y", lambda ops, u, g: {"x": g, "y": g}, **_PLAIN),
    binary("Sub", "x - y", lambda ops, u, g: {"x": g, "y": -g}, **_PLAIN),
    binary("Mul", "x * y", lambda ops, u, g: {"x": g * u.y, "y": g * u.x}, **_PLAIN),
    binary(
        "RealDiv",
        "x / y",
        lambda ops, u, g: {"x": g / u.y, "y": g * (-u.z / u.y)},
        draws={"y": "nonzero"},
        exact=True,
    ),
    binary(
        "DivNoNan",
        "0 if y == 0 else x / y",
        lambda ops, u, g: {"x": ops.div_no_nan(g, u.y), "y": g * ops.div_no_nan(-u.z, u.y)},
        draws={"y": "nonzero"},
        exact=True,
    ),
    binary("FloorDiv", "x // y", **_PLAIN, **_DIVIDES),
    binary(
        "FloorMod",
        "x % y",
        lambda ops, u, g: {"x": g, "y": g * -ops.floor_div(u.x, u.y)},
        **_PLAIN,
        **_DIVIDES,
    ),
    binary(
        "Pow",
        "x ** y",
        _pow_gradient,
        doc="A negative integer exponent is an error.",
        dtypes=NUMBERS,
        refuses=("y", -(2**63), -1),
        draws={"x": "positive", "y": "positive"},
    ),
    binary("Maximum", "maximum(x, y)", lambda ops, u, g: _choice(ops, u.x >= u.y, g), **_PLAIN),
    binary("Minimum", "minimum(x, y)", lambda ops, u, g: _choice(ops, u.x <= u.y, g), **_PLAIN),
    elementwise("Neg", "-x", lambda ops, u, g: {"x": -g}, **_PLAIN),
    elementwise("Abs", "abs(x)", lambda ops, u, g: {"x": g * ops.sign(u.x)}, **_PLAIN),
    elementwise("Sign", "sign(x)", **_PLAIN),
    elementwise("Floor", "floor(x)", exact=True),
    elementwise("Round", "rint(x)", doc="Halves go to even.", dtypes=NUMBERS, exact=True),
    elementwise("Square", "x * x", lambda ops, u, g: {"x": g * (u.x * 2)}, **_PLAIN),
    elementwise("Exp", "exp(x)", lambda ops, u, g: {"x": g * u.y}),
    elementwise("Log", "log(x)", lambda ops, u, g: {"x": g / u.x}, draws={"x": "positive"}),
    elementwise(
        "Log1p", "log1p(x)", lambda ops, u, g: {"x": g / (1 + u.x)}, draws={"x": "positive"}
    ),
    elementwise(
        "Erf",
        "erf(x)",
        lambda ops, u, g: {"x": g * (2 / math.sqrt(math.pi)) * ops.exp(-ops.square(u.x))},
    ),
]
