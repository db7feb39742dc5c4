"""The keys of keyed tables. They travel as int64, and a uint64 as its bits."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gradwire._graph.nodes import (
    Constant,
    Derived,
    Expression,
    Node,
    Placeholder,
    Step,
    Stored,
    in_order,
)
from gradwire._graph.operands import holds_expressions, require_unmasked, to_indices
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import INT64


class Keys(Derived):
    """A function's argument, where it is used as keys."""

    __slots__ = ()


def is_keyed(value: object) -> bool:
    return isinstance(value, Stored) and None in value._shape


def is_unsigned(value: object) -> bool:
    """Whether it is an array, or a NumPy number, of uint64."""
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.str[1:] == "u8"


def to_keys(label: str, value: Any) -> Expression:
    if type(value) is Placeholder:
        return Keys(value)
    if isinstance(value, (int, list, tuple)) and not holds_expressions(value):
        exact = np.array(value, object)
        if all(type(x) in (int, np.uint64, np.int64) for x in exact.flat) and exact.size:
            numbers = list(map(int, exact.flat))
            for key in min(numbers), max(numbers):
                require(-(2**63) <= key < 2**64, f"{label}: a key", key, "an int64 or a uint64")
            bits = np.array([key % 2**64 for key in numbers], np.uint64).reshape(exact.shape)
            return Constant(bits.view(INT64), INT64, is_fixed=True)
    elif not isinstance(value, Expression) and hasattr(value, "__array__"):
        require_unmasked(label, value)
        if str(getattr(value, "dtype", "")).lower().endswith(("uint64", "u8")):
            return Constant(np.asarray(value), INT64)
    return to_indices(label, value)


def used_only_as_keys(inputs: Iterable[Placeholder], roots: Iterable[Node]) -> set[Placeholder]:
    """Any other use would take a uint64 past 2^63 for a negative number."""
    keys, others = set[Node](), set(roots := list(roots))
    for node in in_order(roots):
        if not (isinstance(node, Step) and node.op.measures):
            (keys if type(node) is Keys else others).update(node._operands)
    return {x for x in inputs if x in keys and x not in others and x.dtype == INT64}
