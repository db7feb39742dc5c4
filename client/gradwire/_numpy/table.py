"""The NumPy functions that take expressions. Dispatch and docs/numpy.md both read this table."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.origins import at_users_line
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, INT64

_Build = TypeVar("_Build", bound=Callable[..., Any])

# Keywords that no function here has, with the values that ask for nothing.
_IDLE: dict[str, tuple[Any, ...]] = {"order": (None, "C"), "where": (True,)}
_IDLE |= dict.fromkeys(["out", "dtype", "device"], (None,))
_INSTEAD = {
    "out": "an expression cannot be written into an array: use the result, and write "
    "`a = a + x` for `a += x`",
    "where": "choose with np.where",
    "dtype": "convert with .astype()",
}


class UnsupportedError(TypeError):
    """NumPy can do this with an array, and gradwire cannot with an expression."""


@dataclass(frozen=True)
class Function:
    # As they follow `np.`, such as "linalg.norm" or "add.reduce".
    names: tuple[str, ...]
    # Its parameters are NumPy's. Those after the first that it lacks are keyword-only.
    build: Callable[..., Any]
    # How it differs from NumPy's, for the manual.
    note: str

    @cached_property
    def signature(self) -> inspect.Signature:
        """As the manual and errors show it."""
        parameters = inspect.signature(self.build).parameters.values()
        return inspect.Signature([x.replace(annotation=x.empty) for x in parameters])


FUNCTIONS: dict[str, Function] = {}


def implements(names: str, note: str = "") -> Callable[[_Build], _Build]:
    """`names` has spaces between the names of one function."""

    def declare(build: _Build) -> _Build:
        function = Function(tuple(names.split()), build, note)
        FUNCTIONS.update(dict.fromkeys(function.names, function))
        return build

    return declare


def call(name: str, /, *args: Any, **keywords: Any) -> Any:
    """An error names the function and the user's line."""
    function = FUNCTIONS[name]
    try:
        result = function.build(*args, **_checked_keywords(function, args, keywords))
    except (InvalidArgumentError, UnsupportedError) as error:
        raise at_users_line(error, f"np.{name}: ") from None
    if isinstance(result, Expression) and result.dtype in FLOATS and any(result is x for x in args):
        # A step of its own, or a gradient by `x.copy()` would count the other uses of x too.
        return ops.reshape(result, ops.shape(result, out_type=INT64))
    return result


def _checked_keywords(
    function: Function, args: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any]:
    signature, known = function.signature, {}
    for name, value in keywords.items():
        if name in signature.parameters:
            known[name] = value
        elif not any(type(value) is type(idle) and value == idle for idle in _IDLE.get(name, ())):
            instead = _INSTEAD.get(name, f"it takes {signature}")
            raise UnsupportedError(f"{name}= is not supported on an expression; {instead}")
    try:
        signature.bind(*args, **known)
    except TypeError as error:
        raise UnsupportedError(f"{error}; on an expression it takes {signature}") from None
    return known


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, (str, int, float, type(None))) or value not in choices:
        raise UnsupportedError(
            f"{name}={value!r:.100} is not supported on an expression, "
            f"expected {' or '.join(map(repr, choices))}"
        )
