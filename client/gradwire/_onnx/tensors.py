"""An ONNX tensor as an expression, whose axes stay in any order until an operator needs another."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.inference import partial_shape, spec_of
from gradwire._graph.nodes import Constant, Expression, Output
from gradwire._shared.declarations.spec import (
    MOST_KNOWN_VALUES,
    PartialShape,
    require,
    require_axis,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BFLOAT16, FLOAT16, FLOAT32, INT64, Array, DType

# ONNX's number for each axis of an expression.
Order = tuple[int, ...]
HALVES = FLOAT16, BFLOAT16


class Tensor:
    def __init__(self, stored: Expression, order: Sequence[int] | None = None) -> None:
        self.stored = _folded(stored)
        self.dtype: DType = stored.dtype
        self.rank = rule_kit.rank(stored)
        self.order: Order = tuple(range(self.rank) if order is None else order)
        self.shape: PartialShape = self._in_onnx_order(partial_shape(stored))
        self._arrangements = {self.order: self.stored}
        # The float32 values that it was rounded from.
        self.unrounded: Tensor | None = None

    @property
    def plain(self) -> Expression:
        return self.arranged(range(self.rank))

    @property
    def is_plain(self) -> bool:
        return self.order == tuple(range(self.rank))

    @property
    def channels_last(self) -> Order:
        return (0, *range(2, self.rank), 1)

    @cached_property
    def dims(self) -> tuple[Any, ...]:
        """Numbers, and expressions where only the run decides."""
        return self._in_onnx_order(rule_kit.dims(self.stored))

    @cached_property
    def widened(self) -> "Tensor":
        """In float32 if it has 16 bits."""
        if self.unrounded is not None or self.dtype not in HALVES:
            return self.unrounded or self
        if isinstance(self.stored, Constant) and self.stored.is_fixed:
            return self.like(constant(self.stored.array.astype(FLOAT32)))
        return self.like(ops.cast(self.stored, FLOAT32))

    def rounded(self, dtype: DType) -> "Tensor":
        """The next operator that widens gets these values back, with no rounding in between."""
        if dtype not in HALVES:
            return self.like(rule_kit.as_dtype(self.stored, dtype))
        result = self.like(rule_kit.as_dtype(self.stored, dtype))
        result.unrounded = self
        return result

    def place(self, axis: int) -> int:
        """Where ONNX's axis is in `stored`."""
        return self.order.index(require_axis("axis", axis, self.rank))

    def like(self, stored: Expression) -> "Tensor":
        return Tensor(stored, self.order)

    def arranged(self, order: Sequence[int]) -> Expression:
        if (order := tuple(order)) not in self._arrangements:
            long = [[axis for axis in x if self.shape[axis] != 1] for x in (order, self.order)]
            self._arrangements[order] = (
                ops.reshape(self.stored, vector([self.dims[axis] for axis in order]))
                if long[0] == long[1]
                else ops.transpose(self.stored, [self.order.index(axis) for axis in order])
            )
        return self._arrangements[order]

    def _in_onnx_order(self, stored: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([stored[self.order.index(axis)] for axis in range(self.rank)])


class NoTensor(Tensor):
    """One of ONNX's sequences, which only some operators can read."""

    def arranged(self, order: Sequence[int]) -> NoReturn:
        raise InvalidArgumentError("it gives a sequence, expected a tensor")


def aligned(tensors: Sequence[Tensor | None]) -> tuple[list[Any], Order | None]:
    """For broadcasting: all in the order of the first whose axes have moved."""
    given = [x for x in tensors if x is not None]
    rank = max([x.rank for x in given])
    order = next((x.order for x in given if x.rank == rank and not x.is_plain), None)
    # A sequence that was cut from an image would otherwise stay transposed through every layer.
    if rank == 3 and any(x.rank == rank and x.is_plain and 1 not in x.shape[1:] for x in given):
        order = None

    def arranged(x: Tensor) -> Expression:
        if order is None or not x.rank:
            return x.plain
        if x.rank < rank:
            x = Tensor(ops.reshape(x.plain, vector([*[1] * (rank - x.rank), *x.dims])))
        return x.arranged(order)

    return [None if x is None else arranged(x) for x in tensors], order


def constant(array: Array) -> Constant:
    """A small one is copied, so that shapes can rely on it."""
    is_small = array.size <= MOST_KNOWN_VALUES
    return Constant(array.copy() if is_small else array, array.dtype, is_fixed=is_small)


def _folded(x: Expression) -> Expression:
    spec = spec_of(x)
    if type(x) is Output and spec.has_all_values:
        return constant(np.array(spec.values, spec.dtype).reshape(spec.dims))
    return x


def is_number(entry: Any) -> bool:
    return not isinstance(entry, Expression)


def is_short_vector(x: Expression) -> bool:
    """Such as a shape."""
    return x.dtype == INT64 and rule_kit.rank(x) == 1 and 0 < spec_of(x).size <= MOST_KNOWN_VALUES


def entries(name: str, given: Expression | Sequence[int]) -> list[Any]:
    """Of an attr or a vector of integers: numbers, and expressions where only the run decides."""
    if not isinstance(given, Expression):
        return list(given)
    spec = spec_of(given)
    is_vector = spec.rank <= 1 and None not in spec.shape and spec.size <= MOST_KNOWN_VALUES
    if spec.dtype.kind != "i" or not is_vector:
        raise InvalidArgumentError(
            f"{name} is {spec.dtype.name}{list(spec.shape)}, expected a vector of integers whose "
            f"length is known and at most {MOST_KNOWN_VALUES}"
        )
    x = rule_kit.as_dtype(given, INT64)
    return [entry_of(x, i) if n is None else n for i, n in enumerate(spec.elements)]


def entry_of(x: Expression, position: int) -> Expression:
    """It looks through the op that made the vector, which spares the program a step."""
    if not rule_kit.rank(x):
        return x
    if (known := spec_of(x).elements[position]) is not None:
        return constant(np.array(known, x.dtype))
    if type(x) is Output and x.step.op.name in ("Pack", "ExpandDims"):
        return x.step.inputs[position]
    return x[position]


def numbers(name: str, given: Expression | Sequence[int]) -> list[int]:
    found = entries(name, given)
    if not all(map(is_number, found)):
        raise InvalidArgumentError(f"{name} is known only at run time, expected a constant")
    return found


def distinct_axes(given: Expression | Sequence[int], rank: int) -> list[int]:
    typed = numbers("axes", given)
    axes = [require_axis("one of axes", axis, rank) for axis in typed]
    require(len(set(axes)) == len(axes), "axes", typed, "each axis at most once")
    return axes


def scalar(entry: Any) -> Expression:
    found: Expression = constant(np.array(entry, INT64)) if is_number(entry) else entry
    return found


def vector(items: Sequence[Any]) -> Expression:
    """The reverse of `entries`."""
    if all(map(is_number, items)):
        require(all(-(2**63) <= n < 2**63 for n in items), "a size", items, "one that fits int64")
        return constant(np.array(items, INT64))
    return ops.pack([scalar(entry) for entry in items])


def value_of(x: Expression | None) -> Any:
    """That of a constant with one element, or None."""
    return spec_of(x).elements[0] if x is not None and spec_of(x).size == 1 else None


def larger(a: Any, b: Any) -> Any:
    return max(a, b) if is_number(a) and is_number(b) else ops.maximum(a, b)


def quotient(a: Any, b: Any) -> Any:
    return a // b if is_number(a) and is_number(b) else ops.floor_div(a, b)
