"""A forward call that leaves on the server what its backward call will need."""

from typing import Any

from gradwire._base.structure import leaves, map_leaves
from gradwire._base.tensors import Array
from gradwire._connection.client import Client
from gradwire._graph.grad import backpropagate, value_of
from gradwire._graph.nodes import (
    Constant,
    Expression,
    Kept,
    Node,
    Placeholder,
    Resident,
    in_order,
    rewrite,
)
from gradwire._graph.operands import to_expression

_LARGEST_SENT_AGAIN = 256


class Tape:
    """The backward program of one forward call. Its resident tensors go when it does."""

    def __init__(self, client: Client, gradients: list[Any], upstream: Expression) -> None:
        self._client = client
        self._gradients = gradients
        self._upstream = upstream

    def backward(self, upstream: Array) -> list[Any]:
        """For each target: an array, a pair of rows and indices, or None."""
        given = to_expression("remote: the upstream gradient", upstream)
        gradients = _rewritten(self._gradients, {self._upstream: given})
        results = iter(self._client.run([g for g in gradients if g is not None]))
        return [None if gradient is None else next(results) for gradient in gradients]


def record(client: Client, output: Expression, targets: list[Expression]) -> tuple[Array, Tape]:
    upstream = Placeholder(output.dtype, output.shape)
    gradients = backpropagate(output, targets, upstream)
    saved: dict[object, Any] = {}
    for value, expression in _needed_from_forward(gradients, upstream).items():
        if isinstance(expression, Constant) and expression.nbytes <= _LARGEST_SENT_AGAIN:
            # Cheaper to send again than to keep. The caller may change the original meanwhile.
            saved[value] = Constant(expression.array.copy(), expression.dtype, is_fixed=True)
        elif not isinstance(expression, Resident):
            saved[value] = Kept(expression)
    result, kept = client.run((output, {k: x for k, x in saved.items() if isinstance(x, Kept)}))
    return result, Tape(client, _rewritten(gradients, saved | kept), upstream)


def _needed_from_forward(gradients: list[Any], upstream: Expression) -> dict[object, Any]:
    """The tensors that the backward program reads and that do not depend on `upstream`."""
    backward: set[Node] = {upstream}
    needed: dict[object, Any] = {}
    for node in in_order(_expressions(gradients)):
        if not backward.isdisjoint(node._operands):
            backward.add(node)
            needed.update((value_of(x), x) for x in node._operands if x not in backward)
    return needed


def _expressions(gradients: list[Any]) -> list[Expression]:
    return [leaf for leaf in leaves(gradients) if leaf is not None]


def _rewritten(gradients: list[Any], replacements: dict[Any, Any]) -> list[Any]:
    rebuilt = iter(rewrite(_expressions(gradients), lambda node: replacements.get(value_of(node))))
    return list(map_leaves(lambda leaf: None if leaf is None else next(rebuilt), gradients))
