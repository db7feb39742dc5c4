"""What a forward call read from variables, which may have changed by its backward call.

A snapshot is a few tensors: the last values on each path from a variable that need no gradient.
So a weight matrix is in it whole, and of a table only the rows that were looked up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradwire._adapters.computations import Computation, ExpressionGraph
from gradwire._graph import builders, rule_kit
from gradwire._graph.grad import value_of
from gradwire._graph.inference import known_shape, spec_of
from gradwire._graph.nodes import (
    Constant,
    Expression,
    Node,
    Placeholder,
    Step,
    Stored,
    in_order,
)
from gradwire._graph.origins import building_for
from gradwire._shared.tensors import FLOATS, INTEGERS


class Snapshot(NamedTuple):
    # From a function's inputs to the snapshot.
    taking: ExpressionGraph
    # From those inputs and then the snapshot to the function's outputs. It reads no variable.
    using: ExpressionGraph

    def at(self, values: Sequence[Expression]) -> Computation:
        """The function of its inputs alone."""
        return _At(self.using, values)

    def with_outputs(self) -> ExpressionGraph:
        """From the inputs to the function's outputs, and then the snapshot."""
        inputs, values = self.taking.inputs, self.taking.outputs
        return ExpressionGraph(inputs, [*self.using.on([*inputs, *values]), *values])


@dataclass(frozen=True, eq=False)
class _At(Computation):
    using: ExpressionGraph
    values: Sequence[Expression]

    def on(self, inputs: Sequence[Expression]) -> list[Expression]:
        return self.using.on([*inputs, *self.values])


def snapshot_of(function: ExpressionGraph, *, needs_shapes: bool = False) -> Snapshot | None:
    """None if it reads no variable. With `needs_shapes`, no value decides a shape in it."""
    nodes = list(in_order(function.outputs))
    if not any(isinstance(node, Stored) for node in nodes):
        return None
    finder = _SnapshotFinder(function.inputs, needs_shapes)
    for node in nodes:
        finder.add(node)
    outputs = [finder.without_variables(output) for output in function.outputs]
    used: list[Any] = [node for node in in_order(outputs) if node in finder.taken]
    return Snapshot(
        ExpressionGraph(function.inputs, [finder.taken[stand_in] for stand_in in used]),
        ExpressionGraph([*function.inputs, *used], outputs),
    )


class _SnapshotFinder:
    """Takes nodes in order, and puts a placeholder for each that a snapshot could hold."""

    def __init__(self, inputs: Sequence[Expression], needs_shapes: bool) -> None:
        self.taken: dict[Node, Expression] = {}
        self._needs_shapes = needs_shapes
        self._differentiable: set[Node] = {x for x in inputs if x.dtype in FLOATS}
        # By value: what replaces each node that depends on a variable.
        self._replacements: dict[object, Node] = {}

    def without_variables(self, node: Node) -> Any:
        return self._replacements.get(self._key(node), node)

    def add(self, node: Node) -> None:
        carries = not isinstance(node, Expression) or node.dtype in FLOATS
        if carries and not self._differentiable.isdisjoint(node._operands):
            self._differentiable.add(node)
        reads = any(self._key(x) in self._replacements for x in node._operands)
        if (reads or isinstance(node, Stored)) and self._key(node) not in self._replacements:
            self._replacements[self._key(node)] = self._replacement(node)

    @staticmethod
    def _key(node: Node) -> object:
        return value_of(node) if isinstance(node, Stored) else node

    def _replacement(self, node: Node) -> Node:
        may_take = isinstance(node, Expression) and node not in self._differentiable
        if may_take and (stand_in := self._stand_in(node)) is not None:
            return stand_in
        operands = [self.without_variables(x) for x in node._operands]
        if isinstance(node, Step) and node.op.name.startswith("SparseSegment"):
            self._read_rows_alone(node, operands)
        return node._on(tuple(operands))

    def _stand_in(self, value: Any) -> Expression | None:
        shape: Any = known_shape(value)
        if shape is None or None in shape:
            if self._needs_shapes:
                return None
        elif value.dtype in INTEGERS and (spec := spec_of(value)).has_all_values:
            # Sizes, which later shapes may follow.
            array = np.array(spec.values, value.dtype).reshape(shape)
            return Constant(array, value.dtype, is_fixed=True)
        self.taken[stand_in := Placeholder(value.dtype, shape)] = value
        return stand_in

    def _read_rows_alone(self, lookup: Step, operands: list[Any]) -> None:
        """The gradient for a lookup's weights reads the table, but only at the lookup's ids."""
        if "data" not in lookup.names:
            return
        data, indices = lookup.names.index("data"), lookup.names.index("indices")
        table, ids = lookup.inputs[data], lookup.inputs[indices]
        if operands[data] not in self.taken or _has_as_few_rows(table, ids):
            return
        with building_for(lookup.origin):
            if (rows := self._stand_in(builders.gather_v2(table, ids, 0))) is not None:
                operands[data] = rows
                operands[indices] = builders.range(np.int64(0), rule_kit.rows(rows), 1)


def _has_as_few_rows(table: Expression, ids: Expression) -> bool:
    rows, count = ((known_shape(x) or [None])[0] for x in (table, ids))
    return rows is not None and count is not None and rows <= count
