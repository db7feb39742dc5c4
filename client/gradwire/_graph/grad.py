"""The chain rule: one walk over the graph, which knows no op's rule."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gradwire._graph import builders, rule_kit
from gradwire._graph.building import outputs_of
from gradwire._graph.inference import known_shape, partial_shape
from gradwire._graph.keys import is_keyed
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
from gradwire._graph.operands import Operand, to_expression, to_indices
from gradwire._graph.origins import building_for
from gradwire._graph.sums import Gradient, dense, repeated, total
from gradwire._shared.declarations.spec import shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import leaves, with_leaves
from gradwire._shared.tensors import FLOATS

# By op: what stands in for `gradients_of`, since it needs more than a declared rule gets.
OWN_RULES: dict[str, Callable[..., list[Any]]] = {}


def grad(output: Expression, wrt: Any, upstream: Operand | None = None) -> Any:
    """Expressions for the gradient of `output`, which run in one round trip with the forward pass.

    `wrt` is an expression or a `RemoteTensor`, or any nesting of them, and the result has the same
    structure. `upstream` is the gradient for `output`; the default is ones. The results can be
    differentiated again. A tensor that is read only by ops built with `sparse_gradient=True` gets a
    pair of rows and their indices.
    """
    output = _float_expression("grad", "output", output)
    labelled = float_leaves("grad", "wrt", wrt)
    targets = list(labelled.values())
    seed = (
        OnesLike(output)
        if upstream is None
        else shaped_like("grad: upstream", upstream, "output", output)
    )
    gradients = backpropagate([(output, seed)], targets)
    faults = [_no_path("grad", label) for label in labelled]
    found = _marking_repeats(_with_zeros(gradients, output, targets, faults), targets)
    return with_leaves(wrt, found)


def float_leaves(caller: str, name: str, nesting: Any) -> dict[str, Expression]:
    """By what errors call them."""
    found = {
        name if isinstance(nesting, Expression) else f"{name}[{position}]": leaf
        for position, leaf in enumerate(leaves(nesting))
    }
    return {label: _float_expression(caller, label, leaf) for label, leaf in found.items()}


def require_paths(caller: str, outputs: list[Expression], targets: dict[str, Expression]) -> None:
    reached = set(map(value_of, in_order(outputs)))
    for label, target in targets.items():
        if value_of(target) not in reached:
            raise InvalidArgumentError(_no_path(caller, label))


def _no_path(caller: str, label: str) -> str:
    advice = "pass the same expression that output was built from"
    return f"{caller}: output does not depend on {label}; {advice}"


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

    def zeros(target: Expression, fault: str) -> Gradient:
        if value_of(target) not in reached:
            raise InvalidArgumentError(fault)
        if is_keyed(target):
            rows = to_expression("no rows", np.zeros((0, target.shape[1]), target.dtype))
            return rule_kit.summed_rows(rows, to_indices("no keys", []), rule_kit.rows(target))
        return rule_kit.measured_zeros(target)

    return [
        zeros(target, fault) if gradient is None else gradient
        for gradient, target, fault in zip(gradients, targets, faults, strict=True)
    ]


def backpropagate(
    seeds: Sequence[tuple[Expression, Expression]],
    targets: list[Expression],
    tables: Collection[object] = (),
    given: Collection[Node] = (),
) -> list[Gradient | None]:
    """The gradient for each target, or None where nothing flows to it.

    Each seed is an output and its upstream gradient. Every lookup in one of `tables`, which are
    values, counts as built with `sparse_gradient`. The walk stops at the `given` nodes.
    """
    nodes = list(in_order([output for output, _ in seeds], given))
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
            with chain_rule_for(step):
                for operand, gradient in _through(step, terms, live, tables):
                    terms[value_of(operand)].append(gradient)
    return [total(terms[value_of(target)], target) for target in targets]


def chain_rule_for(step: Step) -> AbstractContextManager[None]:
    origin = step.origin
    if origin is not None and origin.gradient_of is None:
        origin = origin._replace(gradient_of=step.op.name)
    return building_for(origin)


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
    gradients = gradients_of(
        step, upstream, lambda x: value_of(x) in live, value_of(step.inputs[0]) in tables
    )
    for operand, gradient in zip(step.inputs, gradients, strict=True):
        if gradient is not None and value_of(operand) in live:
            if op.broadcasts and (not op.formula or may_stretch(operand, step.inputs)):
                gradient = rule_kit.sum_like(gradient, operand)
            yield operand, gradient


def gradients_of(
    step: Step,
    upstream: list[Expression | None],
    is_wanted: Callable[[Expression], bool],
    is_sparse: bool = False,
) -> list[Any]:
    """What its op's rule gives for each operand, before any broadcast is undone."""
    op = step.op
    if op.name in OWN_RULES:
        return OWN_RULES[op.name](step, upstream, is_wanted)
    given = [attr for attr in op.attrs if attr.name in step.attrs]
    attrs = {attr.name: attr.on_the_wire(step.attrs[attr.name]) for attr in given}
    use = op.use(step.by_input(step.inputs), attrs)
    if is_sparse or is_keyed(step.inputs[0]):
        use.sparse_gradient = True
    for declared, output in zip(op.outputs, outputs_of(step), strict=True):
        setattr(use, declared.name, output)
    found = {
        name: iter(entry if type(getattr(use, name)) is list else [entry])
        for name, entry in op.gradient(rule_kit, use, *upstream).items()
    }
    return [next(found[name]) if name in found else None for name in step.names]


def may_stretch(operand: Expression, all_operands: Iterable[Expression]) -> bool:
    """Whether a broadcast with the others could make it larger, whatever its Nones turn out as."""
    own = partial_shape(operand)
    return any(
        len(shape) > len(own)
        or any(b != 1 and a in (1, None) for a, b in zip(own[::-1], shape[::-1], strict=False))
        for shape in (partial_shape(other) for other in all_operands if other is not operand)
    )


def _float_expression(caller: str, label: str, value: object) -> Expression:
    if not isinstance(value, Expression):
        raise InvalidArgumentError(
            f"{caller}: {label} is {type(value).__name__}, expected an expression or a "
            "RemoteTensor; wrap an array in gradwire.constant() before building on it"
        )
    if value.dtype not in FLOATS:
        raise InvalidArgumentError(
            f"{caller}: {label} is {value.dtype.name}, expected a float: integers have no gradient"
        )
    return to_expression(label, value)


def shaped_like(label: str, value: Operand, name: str, model: Expression) -> Expression:
    """Some gradient ops never see the forward output, so they could not tell a wrong shape."""
    tensor = to_expression(label, value, model.dtype)
    if tensor.dtype != model.dtype:
        raise InvalidArgumentError(
            f"{label} is {tensor.dtype.name}, expected {model.dtype.name} like {name}"
        )
    came, expected = known_shape(tensor), known_shape(model)
    if came is not None and expected is not None:
        if not shapes_agree(came, expected):
            raise InvalidArgumentError(
                f"{label} has shape {list(came)}, expected {list(expected)} like {name}"
            )
        if None not in came and None not in expected:
            return tensor
    if name == "output" or expected is None:
        return Upstream(tensor, model)
    return builders.require_shape(tensor, rule_kit.shape_of(model), label=label)
