"""Forward mode. No op has a rule for it, since each one's is the transpose of its gradient."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from gradwire._graph import builders, rule_kit
from gradwire._graph.building import outputs_of
from gradwire._graph.grad import (
    backpropagate,
    chain_rule_for,
    float_leaves,
    gradients_of,
    may_stretch,
    require_paths,
    shaped_like,
    value_of,
)
from gradwire._graph.nodes import Expression, Step, in_order
from gradwire._graph.sums import Gradient, dense, total
from gradwire._shared.structure import leaves, matching_leaves, nested_like
from gradwire._shared.tensors import FLOATS

Tangents: TypeAlias = list[Expression | None]

# By op, where a transposed gradient would be wasteful.
OWN_RULES: dict[str, Callable[[Step, list[Expression], Tangents], Tangents]] = {}


def jvp(output: Any, wrt: Any, tangent: Any) -> Any:
    """Expressions for the derivative of `output` as `wrt` moves along `tangent`.

    Each argument is an expression or a nesting of them. `tangent` is nested and shaped like `wrt`,
    and the result like `output`. The `jvp` of a `grad` is a Hessian-vector product.
    """
    outputs = outputs_in("jvp", output)
    targets = float_leaves("jvp", "wrt", wrt)
    given = matching_leaves("jvp: tangent", tangent, "wrt", wrt)
    seeds = [
        (target, shaped_like(f"jvp: tangent{label.removeprefix('wrt')}", value, label, target))
        for (label, target), value in zip(targets.items(), given, strict=True)
    ]
    require_paths("jvp", outputs, targets)
    return nested_like(output, or_zeros(push_forward(outputs, seeds), outputs))


def outputs_in(caller: str, output: Any) -> list[Expression]:
    """None may stand in a nesting, as it does for a loop with no ys."""
    is_nesting = isinstance(output, (tuple, list, dict))
    given = [x for x in leaves(output) if x is not None]
    return list(float_leaves(caller, "output", given if is_nesting else output).values())


def or_zeros(tangents: Tangents, tensors: Sequence[Expression]) -> list[Expression]:
    pairs = zip(tangents, tensors, strict=True)
    return [rule_kit.measured_zeros(x) if tangent is None else tangent for tangent, x in pairs]


def push_forward(
    outputs: Sequence[Expression], seeds: Sequence[tuple[Expression, Expression]]
) -> Tangents:
    """The tangent of each output, or None where nothing flows to it.

    Each seed is a tensor and its tangent.
    """
    terms: dict[object, list[Gradient]] = defaultdict(list)
    for target, tangent in seeds:
        terms[value_of(target)].append(tangent)

    def tangent_of(tensor: Expression) -> Any:
        return total(terms[value_of(tensor)], tensor)

    for step in list(in_order(outputs)):
        if isinstance(step, Step) and any(terms.get(value_of(x)) for x in step.inputs):
            with chain_rule_for(step):
                for output, found in _through(step, [tangent_of(x) for x in step.inputs]):
                    if found is not None:
                        terms[value_of(output)].append(found)
    return [tangent_of(output) for output in outputs]


def _through(step: Step, tangents: Tangents) -> Iterator[tuple[Expression, Expression | None]]:
    outputs = outputs_of(step)
    if not any(output.dtype in FLOATS for output in outputs):
        return iter(())
    rule = OWN_RULES.get(step.op.name, _elementwise if step.op.formula else _transposed)
    return zip(outputs, rule(step, outputs, tangents), strict=True)


def _elementwise(step: Step, outputs: list[Expression], tangents: Tangents) -> Tangents:
    """Its Jacobian is diagonal, and so its own transpose."""
    (output,) = outputs
    terms: list[Gradient] = []
    for position, (operand, tangent) in enumerate(zip(step.inputs, tangents, strict=True)):
        if tangent is not None:
            if step.op.broadcasts and may_stretch(operand, step.inputs):
                tangent = builders.broadcast_to(tangent, rule_kit.shape_of(output))
            term = gradients_of(step, [tangent], lambda _: True)[position]
            terms += [] if term is None else [term]
    found: Any = total(terms, output)
    return [found]


def _transposed(step: Step, outputs: list[Expression], tangents: Tangents) -> Tangents:
    """A gradient is linear in its upstream, so the value of that does not matter."""
    upstream = [rule_kit.zeros_like(y) if y.dtype in FLOATS else None for y in outputs]
    gradients = gradients_of(step, upstream, lambda _: True)
    seeds = []
    for operand, gradient, tangent in zip(step.inputs, gradients, tangents, strict=True):
        if gradient is not None and tangent is not None:
            whole = dense(gradient, operand)
            seeds.append(
                (rule_kit.sum_like(whole, operand) if step.op.broadcasts else whole, tangent)
            )
    targets = [x for x in upstream if x is not None]
    found = iter(backpropagate(seeds, targets, given=[step, *step.inputs]))
    pairs = ((x, None if x is None else next(found)) for x in upstream)
    return [None if x is None or term is None else dense(term, x) for x, term in pairs]
