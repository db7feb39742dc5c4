"""Rebuilds a graph that was made for one example, so that it takes a batch of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gradwire._graph import builders
from gradwire._graph.batching_rules import (
    RULES,
    Batch,
    Mapped,
    Value,
    elementwise,
    for_each,
    moved,
)
from gradwire._graph.bodies import is_loop
from gradwire._graph.building import outputs_of
from gradwire._graph.inference import known_shape
from gradwire._graph.loop_derivatives import Parts
from gradwire._graph.loops import Tensors, loop
from gradwire._graph.nodes import (
    Expression,
    FirstDim,
    Node,
    OnesLike,
    Output,
    Step,
    Upstream,
    in_order,
)
from gradwire._graph.origins import building_for, located
from gradwire._graph.slices_as_gathers import as_gathers
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64

# A guess, for a batch whose size only the run decides.
_USUAL_SIZE = 256
_examples = ContextVar("examples", default=1)


def examples_ahead() -> int:
    """How many times larger the `vmap`s around the caller will make what it builds."""
    return _examples.get()


@contextmanager
def building_for_one_of(size: Any) -> Iterator[None]:
    outside = _examples.set(examples_ahead() * (size if type(size) is int else _USUAL_SIZE))
    try:
        yield
    finally:
        _examples.reset(outside)


def batched(outputs: Sequence[Expression], given: Mapping[Any, Value], size: Any) -> list[Value]:
    """The outputs, if each of the `given` nodes is replaced. Others stay the nodes they are."""
    values: dict[Node, Any] = dict(given)
    for node in in_order(outputs, given):
        if any(operand in values for operand in node._operands):
            operands = [values.get(operand, operand) for operand in node._operands]
            if isinstance(node, Step):
                with building_for(node.origin):
                    values[node] = _outputs(Batch(size, node, operands))
            elif isinstance(node, Output):
                values[node] = operands[0][node.index]
            else:
                values[node] = _derived(node, operands, size)
    return [values.get(output, output) for output in outputs]


def _derived(node: Node, operands: list[Any], size: Any) -> Any:
    if not any(isinstance(operand, Mapped) for operand in operands):
        return node._on(tuple(operands))
    if isinstance(node, FirstDim):
        return builders.shape(operands[0].tensor, out_type=INT64)[1]
    if isinstance(node, OnesLike):
        shape = builders.shape(operands[0].tensor, out_type=INT64)[1:]
        return builders.fill(shape, node.dtype.type(1))
    if isinstance(node, Upstream):
        return Mapped(Upstream(*[for_each(operand, size) for operand in operands]))
    return Mapped(operands[0].tensor)


def _outputs(batch: Batch) -> Sequence[Value]:
    step, operands = batch.step, batch.operands
    pairs = zip(step.names, operands, strict=True)
    mapped = {name for name, operand in pairs if isinstance(operand, Mapped)}
    if not mapped:
        return outputs_of(step._on(tuple(operands)))
    if step.op.measures:
        return [batch.again({})[0][1:]]
    if step.op.name == "Where":
        message = (
            "vmap: a boolean mask picks another number of elements from each example, expected "
            "one shape for all; keep the shape with np.where(mask, x, 0)"
        )
        raise InvalidArgumentError(located(message, step.origin))
    # This also checks the step as it was built, where a wrong axis cannot mean the batch's.
    has_ranks = known_shape(outputs_of(step)[0]) is not None
    if has_ranks and mapped.isdisjoint(x.name for x in step.op.inputs if x.is_read):
        if is_loop(step):
            return _loop(batch)
        rule = elementwise if step.op.formula else RULES.get(step.op.name)
        found = rule and rule(batch, step.op.use(step.by_input(operands), step.attrs))
        if found is not None:
            return [Mapped(x) for x in (found if type(found) is list else [found])]
    if has_ranks and mapped <= {"input", "dy", "begin"} and (same := as_gathers(step)) is not None:
        return batched([same], dict(zip(step.inputs, operands, strict=True)), batch.size)
    return _one_by_one(batch)


def _one_by_one(batch: Batch) -> list[Value]:
    def turn(_: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        remaining = iter(rows)
        operands = [next(remaining) if isinstance(x, Mapped) else x for x in batch.operands]
        return [], outputs_of(batch.step._on(tuple(operands)))

    xs = [x.tensor for x in batch.operands if isinstance(x, Mapped)]
    shared = [x for x in batch.operands if not isinstance(x, Mapped)]
    return list(map(Mapped, loop(turn, batch.size, [], xs, outside=shared)[1]))


def _loop(batch: Batch) -> list[Value]:
    """One loop, each of whose turns takes the whole batch."""
    parts, size, (length, *operands) = Parts(batch.step), batch.size, batch.operands
    count, first = len(parts.init), int(parts.flags["in_slices"])
    is_mapped = parts.body.spreading([isinstance(x, Mapped) for x in operands], count)
    init, xs, constants = parts.split(operands)
    kinds: list[bool] = []

    def turn(carry: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        arguments: list[Value] = [
            *(Mapped(x) if flag else x for x, flag in zip(carry, is_mapped, strict=False)),
            *(
                Mapped(moved(row, first, 0)) if isinstance(x, Mapped) else row
                for row, x in zip(rows, xs, strict=True)
            ),
            *constants,
        ]
        given = dict(zip(parts.body.parameters, arguments, strict=True))
        results = batched(parts.body.results, given, size)
        kinds.extend(isinstance(y, Mapped) for y in results[count:])
        pairs = zip(results[:count], is_mapped, strict=False)
        following: Any = [for_each(x, size) if flag else x for x, flag in pairs]
        ys = [moved(y.tensor, 0, first) if isinstance(y, Mapped) else y for y in results[count:]]
        return following, ys

    init = [for_each(x, size) if flag else x for x, flag in zip(init, is_mapped, strict=False)]
    stacked = [moved(x.tensor, 0, 1) if isinstance(x, Mapped) else x for x in xs]
    last, ys = loop(turn, length, init, stacked, **parts.flags)
    return [
        *(Mapped(x) if flag else x for x, flag in zip(last, is_mapped, strict=False)),
        *(Mapped(moved(y, 1, 0)) if flag else y for y, flag in zip(ys, kinds, strict=True)),
    ]
