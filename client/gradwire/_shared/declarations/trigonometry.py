"""The trigonometric and hyperbolic functions, and their inverses. Angles are in radians."""

from collections.abc import Callable
from typing import Any

from gradwire._shared.declarations.elementwise import binary, elementwise
from gradwire._shared.declarations.op import Op, Ops, Use
from gradwire._shared.tensors import compute_dtype


def _function(name: str, slope: Callable[[Ops, Use], Any], draw: str = "__call__") -> Op:
    return elementwise(
        name,
        f"{name.replace('A', 'arc').lower()}(x)",
        lambda ops, u, g: {"x": ops.mul_no_nan(slope(ops, u), g)},
        draws={"x": draw},
    )


def _one_less_square(x: Any) -> Any:
    """In factors, which keep their digits near 1."""
    return (1 - x) * (1 + x)


def _angle_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    x, y, g = (ops.as_dtype(value, compute_dtype(u.z.dtype)) for value in (u.x, u.y, g))
    # In units of the longer side, since the squares may overflow or vanish. Any unit would do.
    unit = ops.stop_gradient(ops.maximum(ops.abs(x), ops.abs(y)))
    x, y = x / unit, y / unit
    squares = ops.square(x) + ops.square(y)
    slopes = {"y": x / squares / unit, "x": -y / squares / unit}
    return {name: ops.as_dtype(ops.mul_no_nan(s, g), u.z.dtype) for name, s in slopes.items()}


OPS = [
    _function("Sin", lambda ops, u: ops.cos(u.x)),
    _function("Cos", lambda ops, u: -ops.sin(u.x)),
    _function("Tan", lambda ops, u: 1 + ops.square(u.y), "within_one"),
    _function("Asin", lambda ops, u: ops.rsqrt(_one_less_square(u.x)), "within_one"),
    _function("Acos", lambda ops, u: -ops.rsqrt(_one_less_square(u.x)), "within_one"),
    _function("Atan", lambda ops, u: ops.reciprocal(1 + ops.square(u.x))),
    binary(
        "Atan2",
        "arctan2(y, x)",
        _angle_gradient,
        doc="The angle of the point (x, y), in [-pi, pi].",
        inputs=("y", "x"),
        draws={"x": "nonzero", "y": "nonzero"},
    ),
    _function("Sinh", lambda ops, u: ops.cosh(u.x)),
    _function("Cosh", lambda ops, u: ops.sinh(u.x)),
    # By the output, since the square of the input may overflow.
    _function("Asinh", lambda ops, u: ops.reciprocal(ops.cosh(u.y))),
    _function("Acosh", lambda ops, u: ops.reciprocal(ops.sinh(u.y)), "above_one"),
    _function("Atanh", lambda ops, u: ops.reciprocal(_one_less_square(u.x)), "within_one"),
]
