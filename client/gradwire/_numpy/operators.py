"""Hands Python's operators and NumPy's calls on an expression to the table."""

import numbers
from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.inference import UnknownLengthError, partial_shape
from gradwire._graph.nodes import OPERATORS, Expression, Output
from gradwire._graph.origins import at_users_line
from gradwire._graph.rule_kit import rank
from gradwire._numpy import dtypes
from gradwire._numpy.indexing import indexed
from gradwire._numpy.shapes import inferred_shape
from gradwire._numpy.table import FUNCTIONS, UnsupportedError, call
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
# The chain rule builds thousands of these on floats that agree, which need no promotion.
_PLAIN = {"add": ops.add_v2, "subtract": ops.sub, "multiply": ops.mul, "divide": ops.real_div}


@cache
def _names() -> dict[Any, str]:
    """From NumPy's functions, as far as this version of it has them."""
    found: dict[Any, str] = {}
    for name in FUNCTIONS:
        *path, last = name.split(".")
        owner = reduce(getattr, path, np)
        if not isinstance(owner, np.ufunc) and last in vars(owner):
            found.setdefault(vars(owner)[last], name)
    return found


def _unsupported(name: str) -> Exception:
    return at_users_line(
        UnsupportedError(
            f"{name} is not supported on an expression; compose it of the functions in "
            "docs/numpy.md and gradwire.ops, or call it on the result of client.run()"
        )
    )


def _function(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if (name := _names().get(function)) is None:
        module = str(function.__module__).replace("numpy", "np", 1)
        raise _unsupported(f"{module}.{function.__name__}")
    return call(name, *args, **keywords)


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name = _names().get(ufunc)
    if name in _COMPARISONS and method == "__call__" and _was_a_scalar(*inputs):
        inputs = inputs[0][()], inputs[1]
    if name and method == "outer" and not ufunc.signature:
        x, y = dtypes.promoted(inputs)
        return call(name, x[(..., *[None] * rank(y))], y, **keywords)
    suffix = "" if method == "__call__" else f".{method}"
    if f"{name}{suffix}" not in FUNCTIONS:
        owner = "np." if vars(np).get(ufunc.__name__) is ufunc else "the ufunc "
        raise _unsupported(f"{owner}{ufunc.__name__}{suffix}")
    return call(f"{name}{suffix}", *inputs, **keywords)


def _was_a_scalar(x: Any, y: Any) -> bool:
    """A NumPy scalar on the left of a comparison arrives as an array, whose dtype would count."""
    return type(x) is np.ndarray and not x.ndim and x.dtype != getattr(y, "dtype", x.dtype)


def _operate(name: str, *operands: Any) -> Any:
    if name in _PLAIN and _agree(*operands):
        return _PLAIN[name](*operands)
    try:
        return FUNCTIONS[name].build(*operands)
    except (InvalidArgumentError, UnsupportedError) as error:
        raise at_users_line(error, f"{name}: ") from None


def _agree(x: Any, y: Any) -> bool:
    x, y = (x, y) if type(x) is Output else (y, x)
    if type(x) is not Output or x.dtype not in FLOATS:
        return False
    return type(y) in (int, float) or (type(y) is Output and y.dtype == x.dtype)


def _compare(name: str, x: Expression, other: Any) -> Any:
    """What is no tensor at all, such as None or a string, is simply unequal."""
    is_tensor = isinstance(other, (numbers.Number, list, tuple)) or hasattr(other, "__array__")
    return _operate(name, x, other) if is_tensor else NotImplemented


def _index(x: Expression, index: Any) -> Expression:
    try:
        return indexed(x, index)
    except InvalidArgumentError as error:
        raise at_users_line(error) from None


def _length(x: Expression, instead: str = "x.shape[0] is an expression for it") -> int:
    shape = partial_shape(x)
    if not shape or shape[0] is None:
        advice = f"; {instead}" if shape else ""
        message = f"{x!r} has shape {list(shape)}, expected a known first dimension{advice}"
        raise at_users_line((UnknownLengthError if shape else TypeError)(message))
    return shape[0]


def _rows(x: Expression) -> Iterator[Expression]:
    count = _length(x, "gradwire.scan loops over any length, and x.reshape(n) fixes one")
    return (x[position] for position in range(count))


_HANDLERS: dict[str, Callable[..., Any]] = {
    "shape": inferred_shape,
    "len": _length,
    "iter": _rows,
    "index": _index,
    "operate": _operate,
    "compare": _compare,
    "call": call,
    "ufunc": _ufunc,
    "function": _function,
}
OPERATORS.update(_HANDLERS)
