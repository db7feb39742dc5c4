"""Reads from a Loop's condition how many turns its counters allow, as in `while i < n`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.inference import spec_of
from gradwire._graph.nodes import Expression, Node, Output, substituted
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.tensors import constant, scalar, value_of, vector
from gradwire._onnx.varying import varying
from gradwire._shared.tensors import INT64, INTEGERS

# Sums of a few such numbers still fit in an int64.
ENDLESS = 2**60
# For each: the sign of `right - left` while it holds, and whether it also holds at 0.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}
_LONGEST_FORMULA = 32

# How much an integer grows when each of the carried ones grows by 1.
_Slopes = dict[Node, int]


class Carried(NamedTuple):
    start: Expression
    # In the next turn, from the placeholders of this one.
    after: Expression


class Counters:
    """Of one trace of a body, whose carried values and turn are the placeholders in `carried`."""

    def __init__(self, carried: Mapping[Node, Carried], goes_on: Expression) -> None:
        self._carried, self._goes_on = carried, goes_on
        roots = [goes_on, *(x.after for x in carried.values() if _is_one_integer(x.start))]
        self._varying = varying(roots, carried.__contains__)
        # What each turn adds to a counter.
        self.steps = {x: step for x in carried if (step := self._step(x)) is not None}

    def limits(self) -> tuple[list[Expression], list[Expression], bool]:
        """For a loop that starts at all: the counts of turns that counters allow, the flags that
        no turn changes, and whether those are all of the condition.
        """
        counts, flags, is_all = [], [], True
        for term in _terms(self._goes_on):
            if term not in self._varying:
                flags.append(ops.reshape(self._at_start(term), vector([])))
            elif (count := self._count(term)) is not None:
                counts.append(count)
            else:
                is_all = False
        return counts, flags, is_all

    def _step(self, x: Any) -> int | None:
        start, after = self._carried[x]
        if not _is_one_integer(start) or self._slopes(after) != {x: 1}:
            return None
        zero = constant(np.zeros(spec_of(start).dims, start.dtype))
        step: int | None = value_of(substituted([after], {x: zero})[0])
        return step

    def _count(self, term: Any) -> Expression | None:
        is_negated = _op(term) == "LogicalNot"
        term = _unmoved(term.step.inputs[0]) if is_negated else term
        if _op(term) not in _COMPARISONS:
            return None
        sign, holds_at_zero = _COMPARISONS[_op(term)]
        if is_negated:
            sign, holds_at_zero = -sign, 1 - holds_at_zero
        left, right = map(self._growth, term.step.inputs)
        if left is None or right is None or (shrinking := sign * (left - right)) <= 0:
            return None
        first, second = (tamed(self._at_start(x)) for x in term.step.inputs)
        room = sign * (second - first) + holds_at_zero
        # The body works the condition out, so the turn in which it first fails still runs.
        return ops.maximum(-ops.floor_div(-room, min(shrinking, ENDLESS)), 0) + 1

    def _growth(self, x: Expression) -> int | None:
        """In each turn."""
        if (slopes := self._slopes(x)) is None or not slopes.keys() <= self.steps.keys():
            return None
        return sum(slope * self.steps[counter] for counter, slope in slopes.items())

    def _slopes(self, x: Any, depth: int = _LONGEST_FORMULA) -> _Slopes | None:
        """None unless it is linear in them."""
        if not _is_one_integer(x) or not depth:
            return None
        if x not in self._varying or x in self._carried:
            return {x: 1} if x in self._carried else {}
        if (op := _op(x)) in ("AddV2", "Sub"):
            # Halving the depth bounds the work for a formula that uses its parts twice.
            parts = zip(x.step.inputs, (1, 1 if op == "AddV2" else -1), strict=True)
            return self._combined(list(parts), depth // 2)
        if op == "Mul":
            a, b = sorted(x.step.inputs, key=lambda y: value_of(y) is not None)
            return None if value_of(b) is None else self._combined([(a, value_of(b))], depth - 1)
        is_same = op == "Cast" or (op and x.step.op.views)
        return self._slopes(x.step.inputs[0], depth - 1) if is_same else None

    def _combined(self, parts: list[tuple[Expression, int]], depth: int) -> _Slopes | None:
        total: _Slopes = {}
        for part, factor in parts:
            if (slopes := self._slopes(part, depth)) is None:
                return None
            total |= {x: total.get(x, 0) + factor * slope for x, slope in slopes.items()}
        return total

    def _at_start(self, x: Expression) -> Expression:
        starts = {key: carried.start for key, carried in self._carried.items()}
        found: Expression = substituted([x], starts)[0]
        return found


def tamed(count: Expression) -> Expression:
    """An int64 scalar that cannot overflow."""
    count = ops.reshape(as_dtype(count, INT64), vector([]))
    return ops.maximum(ops.minimum(count, scalar(ENDLESS)), scalar(-ENDLESS))


def _terms(flag: Expression) -> Iterator[Expression]:
    """All of them must hold."""
    waiting, seen = [flag], set[Node]()
    while waiting:
        if (term := _unmoved(waiting.pop())) not in seen:
            seen.add(term)
            if _op(term) == "LogicalAnd":
                waiting += term.step.inputs
            elif not value_of(term):
                yield term


def _unmoved(flag: Any) -> Any:
    while _op(flag) and flag.step.op.views and flag.step.inputs[0].dtype == flag.dtype:
        flag = flag.step.inputs[0]
    return flag


def _is_one_integer(x: Expression) -> bool:
    return x.dtype in INTEGERS and spec_of(x).size == 1


def _op(x: Any) -> str:
    return x.step.op.name if type(x) is Output else ""
