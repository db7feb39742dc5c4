"""An elementwise op's formula is a Python expression over its inputs and float attrs.

It may use arithmetic, comparisons, `and`, `or`, `not`, `a if c else b` and the functions in NUMPY.
Each device translates it into a kernel. Every part is computed, as in `numpy.where`.
"""

import ast
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from gradwire._shared.tensors import Array, DType

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
}
_FUNCTIONS = "abs sign floor rint sqrt exp expm1 log log1p tanh maximum minimum where bitwise_and"
_FUNCTIONS += " sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"
_FUNCTIONS += " arctan2 ceil fmod bitwise_or bitwise_xor invert"

NUMPY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in (*_OPERATORS.values(), *_FUNCTIONS.split())},
    "erf": lambda x: np.vectorize(math.erf, [x.dtype])(x),
    # TensorFlow rounds the quotient of two floats before it takes the floor.
    "floor_divide": lambda x, y: x // y if x.dtype.kind == "i" else np.floor(x / y),
}
# The builders whose names are not NumPy's.
_BUILDERS = {
    "add": "add_v2",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "real_div",
    "negative": "neg",
    "where": "select_v2",
}


def translate(
    formula: str,
    names: Mapping[str, Any],
    number: Callable[[float], Any],
    call: Callable[..., Any],
) -> Any:
    """`call(function, *operands)` gets NumPy's name for each operator and function."""

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return names[name]
            case ast.Constant(int(value) | float(value)):
                return number(value)
            case ast.UnaryOp(op, x):
                return call(_OPERATORS[type(op)], visit(x))
            case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]) | ast.BoolOp(op, [x, y]):
                return call(_OPERATORS[type(op)], visit(x), visit(y))
            case ast.IfExp(condition, x, y):
                return call("where", visit(condition), visit(x), visit(y))
            case ast.Call(ast.Name(function), operands, []) if function in NUMPY:
                return call(function, *map(visit, operands))
        raise ValueError(f"a formula cannot hold {ast.unparse(node)}")

    return visit(_parsed(formula))


@cache
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def in_numpy(formula: str, names: Mapping[str, Any], lead: Array) -> Any:
    """Numbers take the dtype of `lead`."""
    number = lead.dtype.type
    typed = {name: number(x) if type(x) is float else x for name, x in names.items()}
    return translate(formula, typed, number, lambda name, *operands: NUMPY[name](*operands))


def in_ops(ops: Any, formula: str, names: Mapping[str, Any], dtype: DType) -> Any:
    """For a gradient rule. Numbers take the dtype."""
    typed = {name: dtype.type(x) if type(x) is float else x for name, x in names.items()}
    return translate(
        formula, typed, dtype.type, lambda f, *x: getattr(ops, _BUILDERS.get(f, f))(*x)
    )


def names_in(formula: str) -> list[str]:
    """Of its operands, which may be those of functions too."""
    nodes = list(ast.walk(_parsed(formula)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return sorted({node.id for node in nodes if isinstance(node, ast.Name) and node not in called})
