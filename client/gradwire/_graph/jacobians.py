"""Jacobians: a gradient for each element of the output, or a tangent for each of the input."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gradwire._graph import builders, rule_kit
from gradwire._graph.batching import batched, examples_ahead
from gradwire._graph.batching_rules import Mapped, for_each
from gradwire._graph.bodies import depending_on, is_loop
from gradwire._graph.forward import outputs_in, push_forward
from gradwire._graph.grad import backpropagate, float_leaves, require_paths
from gradwire._graph.inference import known_shape, partial_shape
from gradwire._graph.loops import Tensors, like, loop
from gradwire._graph.nodes import Expression, OnesLike, Output, in_order
from gradwire._graph.sums import dense
from gradwire._shared.structure import nested_like, with_leaves
from gradwire._shared.tensors import INT64

# By output, and then by input. None stands for zeros.
Blocks: TypeAlias = list[list[Expression | None]]

# In elements, over all steps. So little work needs no slices, and is quicker without a loop.
_MOST_UNSLICED = 1 << 20


def jacobian(output: Any, wrt: Any) -> Any:
    """Expressions for the derivative of each element of `output` by each element of `wrt`.

    The shape is `output.shape + wrt.shape`. Both may be nestings: the result is then nested like
    `output`, with a nesting like `wrt` at each leaf.
    """
    outputs, targets = _checked("jacobian", output, wrt)
    rows = _jacobians(outputs, targets)
    return nested_like(output, [with_leaves(wrt, row) for row in rows])


def hessian(output: Any, wrt: Any) -> Any:
    """Expressions for the second derivatives. For a scalar, the shape is `wrt.shape` twice.

    It is the `jacobian` of the `jacobian`, and is nested and shaped like that.
    """
    outputs, targets = _checked("hessian", output, wrt)
    first = [block for row in _jacobians(outputs, targets) for block in row]
    rows = iter(_jacobians(first, targets, is_forward=True))
    return nested_like(
        output,
        [with_leaves(wrt, [with_leaves(wrt, next(rows)) for _ in targets]) for _ in outputs],
    )


def _checked(caller: str, output: Any, wrt: Any) -> tuple[Tensors, Tensors]:
    outputs = outputs_in(caller, output)
    targets = float_leaves(caller, "wrt", wrt)
    require_paths(caller, outputs, targets)
    return outputs, list(targets.values())


def _jacobians(outputs: Tensors, targets: Tensors, is_forward: bool = False) -> list[Tensors]:
    """Forward mode takes a pass for each element of the input, and reverse of the output."""
    choice = is_forward or _has_fewer(targets, outputs)
    if choice is not None:
        ways = [(_forward if choice else _reverse)(outputs, targets, 1)]
    else:
        # The run decides. The other way gets no turns, and gives no elements.
        sizes = (sum(map(rule_kit.size, x), np.int64(0)) for x in (targets, outputs))
        is_on = builders.cast(builders.less(*sizes), INT64)
        ways = [_forward(outputs, targets, is_on), _reverse(outputs, targets, 1 - is_on)]

    def block(y: Expression, x: Expression, found: list[Expression | None]) -> Expression:
        shape, parts = [*rule_kit.dims(y), *rule_kit.dims(x)], [g for g in found if g is not None]
        if len(parts) < len(found):
            return builders.broadcast_to(rule_kit.measured_zeros(x), shape)
        if len(parts) > 1:
            parts = [builders.concat_v2([builders.reshape(g, [-1]) for g in parts], 0)]
        return builders.reshape(parts[0], shape)

    return [
        [block(y, x, [way[row][at] for way in ways]) for at, x in enumerate(targets)]
        for row, y in enumerate(outputs)
    ]


def _has_fewer(targets: Tensors, outputs: Tensors) -> bool | None:
    """Whether the targets have fewer elements than the outputs. None if only the run can tell."""
    shapes = [[partial_shape(x) for x in tensors] for tensors in (targets, outputs)]
    columns, rows = (
        sum(math.prod(n for n in shape if n is not None) for shape in x) for x in shapes
    )
    open_columns, open_rows = (max([shape.count(None) for shape in x], default=0) for x in shapes)
    if rows <= columns and not open_rows:
        return False
    if columns < rows and not open_columns:
        return True
    # A batch's size is on both sides.
    return columns < rows if open_rows == open_columns and min(rows, columns) > 1 else None


def _reverse(outputs: Tensors, targets: Tensors, is_on: Any) -> Blocks:
    def gradients(y: Expression, upstream: Expression) -> list[Expression | None]:
        pairs = zip(backpropagate([(y, upstream)], targets), targets, strict=True)
        return [None if g is None else dense(g, x) for g, x in pairs]

    return [_for_each_element(y, gradients, is_on) for y in outputs]


def _forward(outputs: Tensors, targets: Tensors, is_on: Any) -> Blocks:
    def tangents(x: Expression, tangent: Expression) -> list[Expression | None]:
        return push_forward(outputs, [(x, tangent)])

    def turned(columns: Expression | None, x: Expression) -> Expression | None:
        if columns is None:
            return None
        last = rule_kit.rank(columns)
        block = builders.transpose(columns, [*range(1, last), 0])
        return block if block.dtype == x.dtype else builders.cast(block, x.dtype)

    by_input = [[turned(y, x) for y in _for_each_element(x, tangents, is_on)] for x in targets]
    return [[columns[at] for columns in by_input] for at in range(len(outputs))]


def _for_each_element(
    tensor: Expression, linear: Callable[[Expression, Expression], list[Any]], is_on: Any
) -> list[Expression | None]:
    """Stacks what `linear` gives for each unit vector. The server cuts them to fit its memory."""
    count, is_certain = rule_kit.size(tensor), type(is_on) is int
    if is_certain and type(count) is int and count == 1:
        found = linear(tensor, OnesLike(tensor))
        return [None if x is None else builders.expand_dims(x, 0) for x in found]
    found = linear(tensor, unit := like(tensor))
    wanted = [x for x in found if x is not None]

    def turn(_: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        size, one = rule_kit.rows(rows[0]), tensor.dtype.type
        units = builders.one_hot(rows[0], count, one(1), one(0))
        units = builders.reshape(units, [size, *rule_kit.dims(tensor)])
        return [], [for_each(x, size) for x in batched(wanted, {unit: Mapped(units)}, size)]

    length = count * is_on
    numbers = [builders.range(np.int64(0), length, 1)]
    passes = length * examples_ahead() if type(length) is int else None
    if passes is not None and passes * _elements_after(unit, wanted) <= _MOST_UNSLICED:
        stacked = iter(turn([], numbers)[1])
    else:
        stacked = iter(loop(turn, length, [], numbers, in_slices=True)[1])
    return [None if x is None else next(stacked) for x in found]


def _elements_after(source: Expression, outputs: Tensors) -> float:
    total = 0.0
    for node in depending_on([source], in_order(outputs)):
        if type(node) is Output:
            shape: Any = known_shape(node)
            is_known = shape is not None and None not in shape and not is_loop(node.step)
            total += math.prod(shape) if is_known else math.inf
    return total
