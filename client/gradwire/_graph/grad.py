"""The chain rule: one walk over the graph, which knows no op's rule."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from gradwire._graph import builders, rule_kit
from gradwire._graph.building import outputs_of
from gradwire._graph.inference import known_shape, partial_shape
from gradwire._graph.nodes import (
    Expression,
    Node,
    OnesLike,
    Output,
    Step,
    Stored,
    Upstream,
    in_order,
)
from gradwire._graph.operands import Operand, to_expression
from gradwire._graph.origins import building_for
from gradwire._graph.sums import Gradient, dense, repeated, total
from gradwire._shared.declarations.spec import shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import leaves, map_leaves
from gradwire._shared.tensors import FLOATS, INT64


def grad(output: Expression, wrt: Any, upstream: Operand | None = None) -> Any:
    """Expressions for the gradient of `output`, which run in one round trip with the forward pass.

    `wrt` is an expression or a `RemoteTensor`, or any nesting of them, and the result has the same
    structure. `upstream` is the gradient for `output`; the default is ones. The results can be
    differentiated again. A tensor that is read only by ops built with `sparse_gradient=True` gets a
    pair of rows and their indices.
    """
    output = _float_expression("output", output)
    labelled = [
        ("wrt" if isinstance(wrt, Expression) else f"wrt[{position}]", leaf)
        for position, leaf in enumerate(leaves(wrt))
    ]
    targets = [_float_expression(label, leaf) for label, leaf in labelled]
    seed = OnesLike(output) if upstream is None else _checked_upstream(upstream, output)
    gradients = backpropagate([(output, seed)], targets)
    advice = "pass the same expression that output was built from"
    faults = [f"grad: output does not depend on {label}; {advice}" for label, _ in labelled]
    remaining = _marking_repeats(_with_zeros(gradients, output, targets, faults), targets)
    return map_leaves(lambda _: next(remaining), wrt)


def _marking_repeats(gradients: list[Gradient], targets: list[Expression]) -> Iterator[Gradient]:
    firsts: dict[object, Gradient] = {}
    for gradient, value in zip(gradients, map(value_of, targets), strict=True):
        yield repeated(firsts[value]) if value in firsts else firsts.setdefault(value, gradient)


def for_training(label: str, loss: Expression, variables: list[Any]) -> list[Gradient]:
    """A table that is only looked up in gets a sparse gradient."""
    gradients = backpropagate([(loss, OnesLike(loss))], variables, set(map(value_of, variables)))
    faults = [f"{label}: the loss does not depend on {variable!r}" for variable in variables]
    return _with_zeros(gradients, loss, variables, faults)


def trainable_under(loss: Expression) -> list[Stored]:
    """Those from which a path of floats leads to it, other than through StopGradient."""
    nodes: list[Any] = list(in_order([loss]))
    reached = {loss}
    for node in reversed(nodes):
        is_stop = isinstance(node, Step) and node.op.name == "StopGradient"
        if node in reached and not is_stop and not isinstance(node, OnesLike):
            reached.update(x for x in node._operands if isinstance(x, Step) or x.dtype in FLOATS)
    found = [x for x in nodes if isinstance(x, Stored) and x in reached and x.trainable]
    return list({variable.name: variable for variable in found}.values())


def _with_zeros(
    gradients: list[Gradient | None],
    output: Expression,
    targets: list[Expression],
    faults: list[str],
) -> list[Gradient]:
    """Zeros where the path is flat or stopped. No path at all is that target's fault."""
    is_whole = all(gradient is not None for gradient in gradients)
    reached = set() if is_whole else set(map(value_of, in_order([output])))

    def zeros(target: Expression, fault: str) -> Expression:
        if value_of(target) not in reached:
            raise InvalidArgumentError(fault)
        # Through its shape these zeros depend on the target, and so have a gradient in turn.
        return builders.fill(builders.shape(target, out_type=INT64), target.dtype.type(0))

    return [
        zeros(target, fault) if gradient is None else gradient
        for gradient, target, fault in zip(gradients, targets, faults, strict=True)
    ]


def backpropagate(
    seeds: Sequence[tuple[Expression, Expression]],
    targets: list[Expression],
    tables: Collection[object] = (),
) -> list[Gradient | None]:
    """The gradient for each target, or None where nothing flows to it.

    Each seed is an output and its upstream gradient. Every lookup in one of `tables`, which are
    values, counts as built with `sparse_gradient`.
    """
    nodes = list(in_order([output for output, _ in seeds]))
    # The values through which some target reaches an output.
    live = {value_of(target) for target in targets}
    for node in nodes:
        carries = isinstance(node, Step) or (isinstance(node, Output) and node.dtype in FLOATS)
        if carries and any(value_of(operand) in live for operand in node._operands):
            live.add(value_of(node))

    terms: dict[object, list[Gradient]] = defaultdict(list)
    for output, upstream in seeds:
        terms[value_of(output)].append(upstream)
    for step in reversed(nodes):
        if isinstance(step, Step) and step in live:
            origin = step.origin
            if origin is not None and origin.gradient_of is None:
                origin = origin._replace(gradient_of=step.op.name)
            with building_for(origin):
                for operand, gradient in _through(step, terms, live, tables):
                    terms[value_of(operand)].append(gradient)
    return [total(terms[value_of(target)], target) for target in targets]


def value_of(node: Node) -> object:
    """Two nodes may stand for one value."""
    while isinstance(node, Upstream):
        node = node.source
    if isinstance(node, Stored):
        return node.name
    return (node.step, node.index) if isinstance(node, Output) else node


def _through(
    step: Step, terms: dict[object, list[Gradient]], live: set[object], tables: Collection[object]
) -> Iterator[tuple[Expression, Gradient]]:
    op, outputs = step.op, outputs_of(step)
    flowing = [total(terms[value_of(output)], output) for output in outputs]
    if all(gradient is None for gradient in flowing):
        return
    upstream = [None if g is None else dense(g, y) for g, y in zip(flowing, outputs, strict=True)]
    given = [attr for attr in op.attrs if attr.name in step.attrs]
    attrs = {attr.name: attr.on_the_wire(step.attrs[attr.name]) for attr in given}
    use = op.use(step.by_input(step.inputs), attrs)
    if value_of(step.inputs[0]) in tables:
        use.sparse_gradient = True
    for declared, output in zip(op.outputs, outputs, strict=True):
        setattr(use, declared.name, output)
    for name, found in op.gradient(rule_kit, use, *upstream).items():
        operands = getattr(use, name)
        pairs = zip(operands, found, strict=True) if type(operands) is list else [(operands, found)]
        for operand, gradient in pairs:
            if value_of(operand) in live:
                if op.broadcasts and (not op.formula or _may_stretch(operand, step.inputs)):
                    gradient = rule_kit.sum_like(gradient, operand)
                yield operand, gradient


def _may_stretch(operand: Expression, all_operands: Iterable[Expression]) -> bool:
    """Whether a broadcast with the others could make it larger, whatever its Nones turn out as."""
    own = partial_shape(operand)
    return any(
        len(shape) > len(own)
        or any(b != 1 and a in (1, None) for a, b in zip(own[::-1], shape[::-1], strict=False))
        for shape in (partial_shape(other) for other in all_operands if other is not operand)
    )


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
        if not shapes_agree(came, expected):
            raise InvalidArgumentError(
                f"grad: upstream has shape {list(came)}, expected {list(expected)} like output"
            )
        if None not in came and None not in expected:
            return upstream
    return Upstream(upstream, output)
