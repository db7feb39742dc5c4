"""The chain rule: one walk over the graph, which knows no op by name."""

from collections import defaultdict
from typing import Any

from gradwire._errors import InvalidArgumentError
from gradwire._graph import (
    Constant,
    Expression,
    FirstDim,
    Node,
    OnesLike,
    Output,
    Placeholder,
    Resident,
    Step,
    Upstream,
    in_order,
)
from gradwire._operands import Operand, to_expression
from gradwire._rules import RULES, Gradient, PartialShape, SparseGradient
from gradwire._structure import leaves, map_leaves
from gradwire._tensors import FLOATS
from gradwire.ops import add_n


def grad(output: Expression, wrt: Any, upstream: Operand | None = None) -> Any:
    """Expressions for the gradient of `output`, which run in one round trip with the forward pass.

    `wrt` is an expression or a `RemoteTensor`, or a list of them, and the result has the same
    structure. `upstream` is the gradient for `output`; the default is ones. The gradient for the
    `data` of a segment op built with `sparse_gradient=True` is a pair of rows and their indices.
    """
    output = _float_expression("output", output)
    labelled = [
        ("wrt" if isinstance(wrt, Expression) else f"wrt[{position}]", leaf)
        for position, leaf in enumerate(leaves(wrt))
    ]
    targets = [_float_expression(label, leaf) for label, leaf in labelled]
    seed = OnesLike(output) if upstream is None else _checked_upstream(upstream, output)
    gradients = backpropagate(output, targets, seed)
    for (label, _), gradient in zip(labelled, gradients, strict=True):
        if gradient is None:
            raise InvalidArgumentError(
                f"grad: output does not depend on {label}; "
                "pass the same expression that output was built from"
            )
    remaining = iter(gradients)
    return map_leaves(lambda _: next(remaining), wrt)


def backpropagate(
    output: Expression, targets: list[Expression], seed: Expression
) -> list[Gradient | None]:
    """The gradient for each target, or None where the output does not depend on it."""
    nodes = list(in_order([output]))
    wanted = {value_of(target) for target in targets}
    # The values through which some target reaches the output.
    live: set[object] = set()
    for node in nodes:
        carries = isinstance(node, Step) or (isinstance(node, Output) and node.dtype in FLOATS)
        if value_of(node) in wanted or (
            carries and any(value_of(operand) in live for operand in node._operands)
        ):
            live.add(value_of(node))

    terms: dict[object, list[Gradient]] = defaultdict(list)
    terms[value_of(output)].append(seed)
    for step in reversed(nodes):
        if isinstance(step, Step) and step in live:
            rule = RULES.get(step.signature.name)
            if rule is None:
                raise InvalidArgumentError(
                    f"grad: {step.signature.name} is a gradient op and has no gradient of its own"
                )
            if flowing := terms[step, rule.output]:
                upstream = _dense(_total(flowing), f"to pass through {step.signature.name}")
                for position, gradient in rule.backward(step, upstream).items():
                    terms[value_of(step.inputs[position])].append(gradient)
    found = [terms[value_of(target)] for target in targets]
    return [_total(flowing) if flowing else None for flowing in found]


def value_of(node: Node) -> object:
    """Two nodes may stand for one value."""
    while isinstance(node, Upstream):
        node = node.source
    return (node.step, node.index) if isinstance(node, Output) else node


def _total(terms: list[Gradient]) -> Gradient:
    """The sum, which replaces the terms so that it is built once."""
    if len(terms) > 1:
        terms[:] = [add_n([_dense(term, "to be added to another gradient") for term in terms])]
    return terms[0]


def _dense(gradient: Gradient, purpose: str) -> Expression:
    if isinstance(gradient, SparseGradient):
        raise InvalidArgumentError(
            f"grad: the gradient of an op built with sparse_gradient=True would have to be dense "
            f"{purpose}; build that op with sparse_gradient=False"
        )
    return gradient


def _float_expression(label: str, value: object) -> Expression:
    if not isinstance(value, Expression):
        raise InvalidArgumentError(
            f"grad: {label} is {type(value).__name__}, expected an expression or a RemoteTensor; "
            "wrap an array in gradwire.constant() before building on it"
        )
    if value.dtype not in FLOATS:
        raise InvalidArgumentError(
            f"grad: {label} is {value.dtype.name}, expected a float: integers have no gradient"
        )
    return to_expression(label, value)


def _checked_upstream(value: Operand, output: Expression) -> Expression:
    # Some gradient ops never see the forward output, so they could not tell a wrong shape.
    upstream = to_expression("grad: upstream", value, output.dtype)
    if upstream.dtype != output.dtype:
        raise InvalidArgumentError(
            f"grad: upstream is {upstream.dtype.name}, expected {output.dtype.name} like output"
        )
    came, expected = known_shape(upstream), known_shape(output)
    if came is not None and expected is not None:
        dims = zip(came, expected, strict=False)
        if len(came) != len(expected) or any(a != b and None not in (a, b) for a, b in dims):
            raise InvalidArgumentError(
                f"grad: upstream has shape {list(came)}, expected {list(expected)} like output"
            )
        if None not in came and None not in expected:
            return upstream
    return Upstream(upstream, output)


def known_shape(expression: Expression) -> PartialShape | None:
    shapes: dict[Node, Any] = {}
    for node in in_order([expression]):
        shapes[node] = None
        if isinstance(node, (Constant, Resident)):
            shapes[node] = node.shape
        elif isinstance(node, Placeholder) and node.shape is not None:
            shapes[node] = tuple(size if isinstance(size, int) else None for size in node.shape)
        elif isinstance(node, FirstDim):
            shapes[node] = ()
        elif isinstance(node, (OnesLike, Upstream)):
            shapes[node] = shapes[node.source]
        elif isinstance(node, Output):
            rule = RULES.get(node.step.signature.name)
            if rule and node.index == rule.output and shapes[node.step.inputs[0]] is not None:
                shapes[node] = rule.shape(node.step, [shapes[x] for x in node.step.inputs])
    shape: PartialShape | None = shapes[expression]
    return shape
