"""Arithmetic on each element. Integers wrap around.

The gradients use MulNoNan and Xdivy, so that where no gradient comes in none goes out, even if the
slope is infinite or NaN, as it may be in a branch that was not taken.
"""

import math
from typing import Any

from gradwire._shared.declarations.elementwise import binary, elementwise
from gradwire._shared.declarations.op import Ops, Use
from gradwire._shared.declarations.references import fold_computed
from gradwire._shared.tensors import NUMBERS

_ERF_PEAK = 2 / math.sqrt(math.pi)
_PLAIN: dict[str, Any] = {"dtypes": NUMBERS, "exact": True, "fold": fold_computed}
_DIVIDES: dict[str, Any] = {
    "doc": "An integer divisor of 0 is an error.",
    "refuses": ("y", 0, 0),
    "draws": {"y": "nonzero"},
}


def _pow_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    logarithm = ops.log(ops.select_v2(u.x > 0, u.x, 1))
    # x ** 0 is flat at 0 too.
    slope = ops.mul_no_nan(u.x ** (u.y - 1), u.y)
    return {"x": ops.mul_no_nan(slope, g), "y": ops.mul_no_nan(u.z * logarithm, g)}


def _product_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    return {"x": ops.mul_no_nan(u.y, g), "y": ops.mul_no_nan(u.x, g)}


def _guarded_product_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    # Where y is 0 the result does not depend on x, even under an infinite gradient.
    return {"x": ops.zero_with(u.y, ops.mul_no_nan(u.y, g)), "y": ops.mul_no_nan(u.x, g)}


def _quotient_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    return {"x": ops.xdivy(g, u.y), "y": ops.mul_no_nan(-u.z / u.y, g)}


def _truncated_remainder_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    # From the remainder, since x / y may round up to a whole number.
    return {"x": g, "y": ops.mul_no_nan(ops.round((u.z - u.x) / u.y), g)}


def _choice(ops: Ops, takes_x: Any, g: Any) -> dict[str, Any]:
    return {"x": ops.select_v2(takes_x, g, 0), "y": ops.select_v2(takes_x, 0, g)}


OPS = [
    binary("AddV2", "x + y", lambda ops, u, g: {"x": g, "y": g}, **_PLAIN),
    binary("Sub", "x - y", lambda ops, u, g: {"x": g, "y": -g}, **_PLAIN),
    binary("Mul", "x * y", _product_gradient, **_PLAIN),
    binary(
        "MulNoNan",
        "0 if y == 0 else x * y",
        _guarded_product_gradient,
        exact=True,
    ),
    binary("RealDiv", "x / y", _quotient_gradient, draws={"y": "nonzero"}, exact=True),
    binary(
        "Xdivy",
        "0 if x == 0 else x / y",
        lambda ops, u, g: {"x": ops.xdivy(g, u.y), "y": ops.mul_no_nan(ops.xdivy(-u.z, u.y), g)},
        draws={"y": "nonzero"},
        exact=True,
    ),
    binary(
        "DivNoNan",
        "0 if y == 0 else x / y",
        lambda ops, u, g: {
            "x": ops.select_v2(u.y == 0, 0, ops.xdivy(g, u.y)),
            "y": ops.select_v2(u.y == 0, 0, ops.mul_no_nan(ops.div_no_nan(-u.z, u.y), g)),
        },
        draws={"y": "nonzero"},
        exact=True,
    ),
    binary("FloorDiv", "x // y", **_PLAIN, **_DIVIDES),
    binary(
        "FloorMod",
        "x % y",
        lambda ops, u, g: {"x": g, "y": ops.mul_no_nan(-ops.floor_div(u.x, u.y), g)},
        **_PLAIN,
        **_DIVIDES,
    ),
    binary(
        "TruncateMod",
        "fmod(x, y)",
        _truncated_remainder_gradient,
        **_PLAIN,
        **_DIVIDES | {"doc": f"The remainder with the sign of x. {_DIVIDES['doc']}"},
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
    elementwise(
        "Abs", "abs(x)", lambda ops, u, g: {"x": ops.mul_no_nan(ops.sign(u.x), g)}, **_PLAIN
    ),
    elementwise("Sign", "sign(x)", **_PLAIN),
    elementwise("Floor", "floor(x)", exact=True),
    elementwise("Ceil", "ceil(x)", exact=True),
    elementwise("Round", "rint(x)", doc="Halves go to even.", dtypes=NUMBERS, exact=True),
    elementwise("Square", "x * x", lambda ops, u, g: {"x": ops.mul_no_nan(u.x * 2, g)}, **_PLAIN),
    elementwise("Exp", "exp(x)", lambda ops, u, g: {"x": ops.mul_no_nan(u.y, g)}),
    elementwise("Expm1", "expm1(x)", lambda ops, u, g: {"x": ops.mul_no_nan(ops.exp(u.x), g)}),
    elementwise(
        "Log", "log(x)", lambda ops, u, g: {"x": ops.xdivy(g, u.x)}, draws={"x": "positive"}
    ),
    elementwise(
        "Log1p", "log1p(x)", lambda ops, u, g: {"x": ops.xdivy(g, 1 + u.x)}, draws={"x": "positive"}
    ),
    elementwise(
        "Erf",
        "erf(x)",
        lambda ops, u, g: {"x": ops.mul_no_nan(_ERF_PEAK * ops.exp(-ops.square(u.x)), g)},
    ),
]
