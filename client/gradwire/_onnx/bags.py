"""Runs all the turns of a Loop at once, if each only reduces its own run of rows.

Both of PyTorch's exporters write EmbeddingBag so. Turn by turn, each bag would have another size,
and would make a gradient as large as the table.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._graph.rule_kit import as_dtype, counts, known
from gradwire._onnx.graph import Graph, Node
from gradwire._onnx.guards import count_of, refused_if
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.lists import Listed
from gradwire._onnx.operators.shapes import places_up_to
from gradwire._onnx.tensors import Tensor, constant, value_of, vector
from gradwire._shared.tensors import FLOATS, INT64, INTEGERS

# Builds one node on these values.
Apply = Callable[[Node, Mapping[str, Tensor]], list[Tensor]]

_RESHAPES = {"Reshape", "Squeeze", "Unsqueeze"}
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Equal", "Greater", "Less", "Cast", "CastLike"}
_REDUCTIONS = {"ReduceMax", "ReduceMean", "ReduceSum"}
_OTHERS = {"Concat", "Constant", "Expand", "Gather", "Identity", "If", "SequenceInsert", "Shape"}
_KINDS = {*_RESHAPES, *_ELEMENTWISE, *_REDUCTIONS, *_OTHERS, "Slice"}


class _UnfitError(Exception):
    """The Loop does something else, and runs turn by turn."""


@dataclass(frozen=True)
class _Each:
    """A tensor for each turn, along a first axis."""

    all: Tensor
    # If it is a counter plus a number: the counter's name, and that number.
    counts_as: tuple[str, int] | None = None


@dataclass(eq=False)
class _Spans:
    """The rows that each turn takes, of a tensor that has `length`."""

    starts: Expression
    ends: Expression
    length: Any

    @cached_property
    def sizes(self) -> Expression:
        return ops.maximum(self._within(self.ends) - self._within(self.starts), 0)

    @cached_property
    def turns(self) -> Expression:
        """That of each row, with the turns' rows one after another."""
        total = ops.sum(self.sizes, 0)
        return ops.cumsum(counts(ops.cumsum(self.sizes, 0), total + 1)[:-1], 0)

    @cached_property
    def places(self) -> Expression:
        shifts = self._within(self.starts) - ops.cumsum(self.sizes, 0, exclusive=True)
        return places_up_to(ops.sum(self.sizes, 0)) + ops.gather_v2(shifts, self.turns, 0)

    def _within(self, bounds: Expression) -> Expression:
        return clipped(ops.select_v2(bounds < 0, bounds + self.length, bounds), 0, self.length)


@dataclass(frozen=True)
class _Runs:
    """Some rows for each turn."""

    rows: Tensor
    spans: _Spans
    # What they were sliced from, if nothing has changed them since.
    source: Tensor | None = None


def _sliced(x: Tensor, starts: Expression, ends: Expression) -> _Runs:
    spans = _Spans(starts, ends, x.dims[0])
    return _Runs(Tensor(ops.gather_v2(x.plain, spans.places, 0)), spans, x)


def at_once(
    graph: Graph,
    inputs: Mapping[str, Tensor],
    steps: Mapping[str, int],
    count: Expression,
    apply: Apply,
    outside: Mapping[str, Tensor],
) -> list[Tensor] | None:
    """The body's outputs for all turns, or None. `inputs` are those of the first turn.

    Only the counters in `steps` change. A list gets one run, with an item from each turn.
    """
    kinds = {node.kind for node in graph.every_node()}
    if not kinds <= _KINDS or "Slice" not in kinds or kinds.isdisjoint(_REDUCTIONS):
        return None
    turns, values = _Turns(count, apply), dict[str, Any](inputs)
    for name, step in steps.items():
        first = inputs[name]
        added = ops.reshape(places_up_to(count) * step, vector([count, *[1] * first.rank]))
        values[name] = _Each(Tensor(first.plain + as_dtype(added, first.dtype)), (name, 0))
    try:
        found = turns.outputs(graph, {**outside, **values}, None)
        results = [x if isinstance(x, Listed) else turns.each(x).all for x in found]
    except _UnfitError:
        return None
    return results if turns.has_reduced else None


class _Turns:
    def __init__(self, count: Expression, apply: Apply) -> None:
        self._count, self._apply = count if (n := value_of(count)) is None else n, apply
        self.has_reduced = False

    def outputs(self, graph: Graph, outside: Any, taken: Expression | None) -> list[Any]:
        """Within an If, `taken` tells which turns take this branch."""
        own = {name: Tensor(constant(x)) for name, x in graph.initializers.items()}
        values = ChainMap[str, Any](own, outside)
        for node in graph.nodes:
            inputs = [values[name] if name else None for name in node.inputs]
            if node.kind == "If":
                found = self._chosen(node, values, taken)
            else:
                found = [self._result(node, inputs, taken)]
            own |= zip(node.outputs, found, strict=False)
        return [values[name] for name in graph.outputs]

    def each(self, x: Any) -> _Each:
        if type(x) is Tensor:
            return _Each(Tensor(ops.broadcast_to(x.plain, vector([self._count, *x.dims]))))
        _fit(isinstance(x, _Each))
        each: _Each = x
        return each

    def _result(self, node: Node, inputs: list[Any], taken: Expression | None) -> Any:
        kind, first = node.kind, inputs[0] if inputs else None
        if kind == "Identity":
            return first
        if kind == "SequenceInsert":
            _fit(isinstance(first, Listed) and not first.runs and not any(inputs[2:]))
            return first and first.followed_by([self.each(inputs[1]).all])
        if kind == "CastLike" and isinstance(like := inputs[1], (_Each, _Runs)):
            inputs = [first, like.all if isinstance(like, _Each) else like.rows]
        # In a branch, these could fail or make a NaN for a turn that does not take it.
        _fit(taken is None or kind not in ("Gather", "Mul"))
        if all(x is None or isinstance(x, Tensor) for x in inputs):
            _fit(taken is None or kind != "Div")
            return self._built(node, inputs)
        if kind == "Slice":
            return self._slice(inputs, taken)
        if kind == "Gather":
            _fit(type(first) is Tensor and not node.attrs.get("axis"))
            if isinstance(ids := inputs[1], _Runs):
                return _Runs(self._built(node, [first, ids.rows]), ids.spans)
            return _Each(self._built(node, [first, ids.all]))
        if isinstance(first, _Runs):
            return self._on_runs(node, first, inputs[1:])
        if kind in _RESHAPES:
            _fit(isinstance(first, _Each) and all(type(x) is Tensor for x in inputs[1:]))
            return self._reshaped(node, inputs)
        _fit(kind in _ELEMENTWISE)
        return self._elementwise(node, inputs, taken)

    def _built(self, node: Node, inputs: list[Any]) -> Tensor:
        names = [str(place) * (x is not None) for place, x in enumerate(inputs)]
        values = dict(zip(names, inputs, strict=True))
        return self._apply(replace(node, inputs=names), values)[0]

    def _reshaped(self, node: Node, inputs: list[Any]) -> _Each:
        whole = inputs[0].all
        one = Tensor(Placeholder(whole.dtype, whole.shape[1:]))
        shape = self._built(node, [one, *inputs[1:]]).shape
        _fit(None not in shape)
        moved = ops.reshape(whole.plain, vector([self._count, *shape]))
        return _Each(Tensor(moved), inputs[0].counts_as)

    def _elementwise(self, node: Node, inputs: list[Any], taken: Expression | None) -> _Each:
        if node.kind in ("Cast", "CastLike"):
            return _Each(self._built(node, [self.each(inputs[0]).all, *inputs[1:]]))
        rank = max(self.each(x).all.rank for x in inputs)
        a, b = (_with_rank(self.each(x).all, rank) for x in inputs)
        if node.kind == "Div" and taken is not None:
            b = Tensor(ops.select_v2(_with_rank(Tensor(taken), rank).plain, b.plain, 1))
        counts_as = None
        if node.kind == "Add" and type(inputs[1]) is Tensor and inputs[0].counts_as:
            (counter, before), number = inputs[0].counts_as, value_of(inputs[1].stored)
            counts_as = None if number is None else (counter, before + number)
        return _Each(self._built(node, [a, b]), counts_as)

    def _slice(self, inputs: list[Any], taken: Expression | None) -> Any:
        x, first, last, *rest = inputs
        _fit(type(x) is Tensor and x.rank)
        for given, usual in zip(rest, (0, 1), strict=False):
            _fit(given is None or (type(given) is Tensor and known(given.plain) == (usual,)))
        start, end = self.each(first), self.each(last)
        _fit(start.all.shape[1:] == end.all.shape[1:] == (1,) and start.all.dtype in INTEGERS)
        if start.counts_as and end.counts_as == (start.counts_as[0], start.counts_as[1] + 1):
            # One offset. A place past the end is an error here, as an empty bound is in the file.
            _fit(taken is None and x.dtype in INTEGERS)
            return _Each(Tensor(ops.gather_v2(x.plain, start.all.plain, 0)))
        starts, ends = (as_dtype(ops.reshape(y.all.plain, [-1]), INT64) for y in (start, end))
        return _sliced(x, starts, ends)

    def _on_runs(self, node: Node, x: _Runs, others: list[Any]) -> Any:
        if node.kind == "Mul":
            (y,) = others
            _fit(isinstance(y, _Runs) and y.rows.rank == x.rows.rank)
            differs = count_of(x.spans.sizes != y.spans.sizes) > 0
            message = "the slices that a turn multiplies differ in length, expected one length"
            factors = Tensor(refused_if(differs, message, y.rows.plain))
            return _Runs(self._built(node, [x.rows, factors]), x.spans)
        _fit(all(type(y) is Tensor for y in others))
        axes = known(others[0].plain) if others else tuple(node.attrs.get("axes", ()))
        if node.kind == "Unsqueeze":
            _fit(axes and min(axes) > 0)
            return _Runs(self._built(node, [x.rows, *others]), x.spans)
        _fit(node.kind in _REDUCTIONS and axes == (0,) and x.rows.dtype in FLOATS)
        self.has_reduced = True
        rows, turns = x.rows.widened.plain, x.spans.turns
        sizes = _with_rank(Tensor(x.spans.sizes), x.rows.rank).plain
        if node.kind == "ReduceMax":
            greatest = ops.unsorted_segment_max(rows, turns, self._count)
            found = ops.select_v2(sizes > 0, greatest, -math.inf)
        else:
            found = ops.unsorted_segment_sum(rows, turns, self._count)
        if node.kind == "ReduceMean":
            found = found / ops.cast(ops.maximum(sizes, 1), found.dtype)
        found = ops.expand_dims(found, 1) if node.attrs.get("keepdims", 1) else found
        return _Each(Tensor(as_dtype(found, x.rows.dtype)))

    def _chosen(self, node: Node, values: Any, taken: Expression | None) -> list[Any]:
        _fit(all(len(x.outputs) == len(node.outputs) and not x.inputs for x in node.branches))
        condition, sides = values[node.inputs[0]], ("then_branch", "else_branch")
        if type(condition) is Tensor and (is_true := value_of(condition.stored)) is not None:
            return self.outputs(node.attrs[sides[not is_true]], values, taken)
        flags = ops.reshape(self.each(condition).all.plain, vector([self._count]))
        branches = [
            self.outputs(
                node.attrs[side], values, own if taken is None else ops.logical_and(own, taken)
            )
            for side, own in zip(sides, (flags, ops.logical_not(flags)), strict=True)
        ]
        return [self._picked(flags, *pair) for pair in zip(*branches, strict=True)]

    def _picked(self, flags: Expression, first: Any, second: Any) -> _Each | _Runs:
        if isinstance(first, _Runs) and first.source is not None:
            _fit(isinstance(second, _Runs) and second.source is first.source)
            starts = ops.select_v2(flags, first.spans.starts, second.spans.starts)
            ends = ops.select_v2(flags, first.spans.ends, second.spans.ends)
            return _sliced(first.source, starts, ends)
        a, b = self.each(first).all, self.each(second).all
        _fit(a.shape[1:] == b.shape[1:] and None not in a.shape[1:])
        picks = _with_rank(Tensor(flags), a.rank).plain
        return _Each(Tensor(ops.select_v2(picks, a.plain, b.plain)))


def _with_rank(x: Tensor, rank: int) -> Tensor:
    """The new axes follow that of the turns."""
    return Tensor(x.plain[(slice(None), *[None] * (rank - x.rank))]) if x.rank < rank else x


def _fit(condition: object) -> None:
    if not condition:
        raise _UnfitError
