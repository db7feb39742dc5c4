"""A loop's derivatives are loops, and so have derivatives in turn."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from gradwire._graph import builders, forward, grad, rule_kit
from gradwire._graph.bodies import Body, depending_on, positions_of
from gradwire._graph.building import outputs_of
from gradwire._graph.forward import Tangents, or_zeros, push_forward
from gradwire._graph.grad import backpropagate, value_of
from gradwire._graph.inference import Parameter, partial_shape, spec_of
from gradwire._graph.loops import Tensors, closed_loop, keeps_shapes, like, loop, row_of
from gradwire._graph.nodes import Expression, Output, Step, in_order, rewrite, substituted
from gradwire._graph.sums import Gradient, dense
from gradwire._shared.tensors import FLOATS

# In elements. Each turn can add to the whole gradient of such a table in next to no time.
_LARGEST_SMALL_TABLE = 1 << 12


def register() -> None:
    grad.OWN_RULES["Scan"] = _gradients
    forward.OWN_RULES["Scan"] = _tangents


class Parts:
    """Of a loop's step."""

    def __init__(self, step: Step) -> None:
        self.length, self.init, self.xs, self.constants = step.by_input(step.inputs)
        self.operands: Tensors = list(step.inputs[1:])
        self.body: Body = step.attrs["body"]
        self.flags: dict[str, Any] = {x: step.attrs.get(x, False) for x in ("reverse", "in_slices")}

    def split(self, for_operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Into those for init, for xs and for the constants."""
        carried, stacked = len(self.init), len(self.init) + len(self.xs)
        return for_operands[:carried], for_operands[carried:stacked], for_operands[stacked:]

    def moving(self, marked: list[bool]) -> list[bool]:
        """For each operand, whether it or its carry has a derivative by the marked ones."""
        pairs = zip(self.body.spreading(marked, len(self.init)), self.operands, strict=True)
        return [is_marked and x.dtype in FLOATS for is_marked, x in pairs]


def _for_moving(moving: list[bool], found: Tangents, carry: Sequence[Expression]) -> Tensors:
    """A carry that has a derivative in any turn needs one in all, if only zeros."""
    return or_zeros([*compress(found, moving)], [*compress(carry, moving)])


def _tangents(step: Step, outputs: Tensors, tangents: Tangents) -> Tangents:
    """One loop carries each value beside its tangent, and so stores nothing."""
    parts = Parts(step)
    moving = parts.moving([x is not None for x in tangents[1:]])
    moving_carry, moving_rows, _ = parts.split(moving)
    for_init, for_xs, for_constants = parts.split(tangents[1:])
    count, reached = len(parts.init), list[bool]()

    def turn(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        # Parameters keep the walk inside, and tell two uses of one tensor apart.
        constants = [Parameter(spec_of(x)) for x in parts.constants]
        arguments = [*carry[:count], *rows[: len(parts.xs)], *constants]
        given = [
            *carry[count:],
            *rows[len(parts.xs) :],
            *(x for x in for_constants if x is not None),
        ]
        results = parts.body.applied(arguments)
        found = push_forward(results, list(zip(compress(arguments, moving), given, strict=True)))
        reached.extend(x is not None for x in found[count:])
        following = _for_moving(moving_carry, found, results)
        wanted = [*results[:count], *following, *(x for x in found[count:] if x is not None)]
        wanted = substituted(wanted, dict(zip(constants, parts.constants, strict=True)), given)
        return wanted[: len(carry)], wanted[len(carry) :]

    init = parts.init + _for_moving(moving_carry, for_init, parts.init)
    xs = parts.xs + list(compress(for_xs, moving_rows))
    last, ys = loop(turn, parts.length, init, xs, **parts.flags)
    remaining = iter(last[count:] + ys)
    return [next(remaining) if has_one else None for has_one in moving_carry + reached]


def _gradients(
    step: Step, upstream: list[Expression | None], is_wanted: Callable[[Expression], bool]
) -> list[Any]:
    """A loop in the other direction, which reads what each turn has saved."""
    parts, outputs = Parts(step), outputs_of(step)
    body, count, in_slices = parts.body, len(parts.init), parts.flags["in_slices"]
    moving = parts.moving([is_wanted(x) for x in parts.operands])
    moving_carry = moving[:count]

    before = [like(x) for x in parts.init]
    rows = {row_of(x, in_slices=in_slices): x for x in parts.xs}
    constants = {Parameter(spec_of(x)): x for x in parts.constants}
    arguments: Tensors = [*before, *rows, *constants]
    results = body.applied(arguments)
    flowing = _for_moving(moving_carry, upstream, parts.init)
    carry = {like(x): x for x in flowing}
    seeds: list[Any] = list(zip(compress(results, moving_carry), carry, strict=True))
    for result, given in zip(results[count:], upstream[count:], strict=True):
        if given is not None:
            rows[row := row_of(given, in_slices=in_slices)] = given
            seeds.append((result, row))
    targets = list(compress(arguments, moving))
    found = dict(zip(targets, backpropagate(seeds, targets), strict=True))
    for_carry, for_rows, for_constants = parts.split(
        [None if (g := found.get(x)) is None else dense(g, x) for x in arguments]
    )
    following = _for_moving(moving_carry, for_carry, before)
    ys = [x for x in for_rows if x is not None]

    # The carry of a loop in slices is only added to, so nothing needs more than its shape.
    saved: dict[object, Expression] = (
        dict(zip(before, parts.init, strict=True)) if in_slices else {}
    )
    for value, at in {} if in_slices else positions_of(results[count:]).items():
        # An integer may be a size, which must stay known before the turn runs.
        is_size = outputs[count + at].dtype not in FLOATS and not isinstance(value, Parameter)
        if value not in rows and value not in constants and not is_size:
            rows[row := row_of(outputs[count + at])] = outputs[count + at]
            saved[value] = row

    sums = _Sums(ys, [*before, *rows, *carry], may_stack=not in_slices)
    totals = [sums.add(term, x) for term, x in zip(for_constants, parts.constants, strict=True)]
    carry |= sums.carry
    wanted = [*following, *sums.following, *ys, *sums.ys]
    wanted = rewrite(
        wanted, lambda x: saved.get(value_of(x)) if isinstance(x, Expression) else None
    )
    wanted = substituted(wanted, constants, parts.init)
    flags = parts.flags | {"reverse": not parts.flags["reverse"]}
    last, stacked = closed_loop(
        parts.length, carry, rows, wanted[: len(carry)], wanted[len(carry) :], flags, parts.operands
    )
    for_init, for_xs = iter(last), iter(stacked)
    return [
        None,
        *(next(for_init) if is_moving else None for is_moving in moving_carry),
        *(None if x is None else next(for_xs) for x in for_rows),
        *(total(last[len(following) :], stacked[len(ys) :]) for total in totals),
    ]


class _Sums:
    """Adds up the constants' gradients over the turns.

    A term is added to a carry, unless one op after the loop does the work of all turns for less.
    """

    def __init__(self, stacked: Tensors, changing: list[Any], *, may_stack: bool) -> None:
        self.carry: dict[Parameter, Expression] = {}
        self.following: Tensors = []
        self.ys: Tensors = []
        self._changing, self._may_stack = changing, may_stack
        self._stacked = stacked

    def add(
        self, gradient: Expression | None, constant: Expression
    ) -> Callable[[Tensors, Tensors], Gradient | None]:
        """Gives what finds the sum among the loop's last carries and its ys."""
        terms = [] if gradient is None else [gradient]
        if type(gradient) is Output and gradient.step.op.name == "AddN":
            terms = list(gradient.step.inputs)
        later: list[Callable[[Tensors, Tensors], Expression]] = []
        each_turn = []
        for term in terms:
            if type(term) is Output and self._is_better_after(term):
                later.append(self._after(term.step, constant))
            else:
                each_turn.append(term)
        if each_turn:
            at = len(self.carry)
            self.carry[total := like(constant)] = rule_kit.zeros_like(constant)
            self.following.append(builders.add_n([total, *each_turn]))
            later.append(lambda last, _: last[at])

        def total_of(last: Tensors, ys: Tensors) -> Expression | None:
            found = [term(last, ys) for term in later]
            return builders.add_n(found) if len(found) > 1 else next(iter(found), None)

        return total_of

    def _is_better_after(self, term: Output) -> bool:
        step = term.step
        if step.op.name == "MatMul" and step.attrs == {"transpose_a": True}:
            # Stacking its operands must not take much more memory than xs' gradients do.
            is_worth_it = all(any(_is_no_larger(x, y) for y in self._stacked) for x in step.inputs)
        else:
            is_worth_it = step.op.name == "UnsortedSegmentSum" and _has_few_rows(term)
        if not (is_worth_it and self._may_stack):
            return False
        nodes = list(in_order([term]))
        varying = depending_on(self._changing, nodes, by_value=True)
        return varying.issuperset(step.inputs[:2]) and keeps_shapes(self._changing, nodes)

    def _after(self, step: Step, constant: Expression) -> Callable[[Tensors, Tensors], Expression]:
        at = len(self.ys)
        self.ys += step.inputs[:2]

        def total(_: Tensors, ys: Tensors) -> Expression:
            if step.op.name == "MatMul":
                a, b = (rule_kit.merge_leading(x, 2) for x in ys[at : at + 2])
                return builders.mat_mul(a, b, transpose_a=True)
            return builders.unsorted_segment_sum(ys[at], ys[at + 1], rule_kit.rows(constant))

        return total


def _extent(tensor: Expression) -> tuple[int, int]:
    """How many dimensions only the run decides, and the product of the others."""
    shape = partial_shape(tensor)
    return shape.count(None), math.prod([size for size in shape if size is not None])


def _is_no_larger(matrix: Expression, other: Expression) -> bool:
    """An unknown number of rows is taken to be a batch that both have."""
    (rows, width), (unknown, size) = partial_shape(matrix), _extent(other)
    if rows is None and rule_kit.rank(other) > 1:
        rows = partial_shape(other)[0]
    if unknown:
        rows = 1
    return rows is not None and width is not None and rows * width <= size


def _has_few_rows(gradient: Output) -> bool:
    """Whether a turn looks up little of a large table. One of unknown size must hold vectors."""
    unknown, size = _extent(gradient)
    if unknown:
        return rule_kit.rank(gradient) > 1
    return size > max(_LARGEST_SMALL_TABLE, _extent(gradient.step.inputs[0])[1])
