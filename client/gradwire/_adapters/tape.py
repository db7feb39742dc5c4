"""A forward call that leaves on the server what its backward call will need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gradwire._adapters.computations import Computation
from gradwire._connection.client import Client
from gradwire._graph.grad import backpropagate, value_of
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import (
    Constant,
    Expression,
    Kept,
    Node,
    Output,
    Placeholder,
    Resident,
    in_order,
    rewrite,
)
from gradwire._graph.sums import Gradient
from gradwire._shared.structure import leaves, map_leaves
from gradwire._shared.tensors import FLOATS, Array

_LARGEST_SENT_AGAIN = 256


class Tape:
    """One forward call. Its resident tensors go when it does."""

    def __init__(
        self, outputs: list[Any], targets: list[Expression], snapshot: Sequence[Expression]
    ) -> None:
        """`snapshot` is kept too, for a backward call that computes the outputs again."""
        self._outputs, self._targets, self.snapshot = outputs, targets, snapshot
        self._upstreams = {
            position: Placeholder(output.dtype, partial_shape(output))
            for position, output in enumerate(self._outputs)
            if output.dtype in FLOATS
        }
        self._for_all = self._backpropagated(list(self._upstreams))
        self._saved: dict[object, Any] = {}

    def forward(self, client: Client) -> list[Array]:
        saved: dict[object, Any] = {}
        snapshot = {value_of(x): x for x in self.snapshot}
        for value, read in (self._read_by_backward() | snapshot).items():
            if isinstance(read, Constant) and read.nbytes <= _LARGEST_SENT_AGAIN:
                # Cheaper to send again than to keep. The caller may change the original meanwhile.
                saved[value] = Constant(read.array.copy(), read.dtype, is_fixed=True)
            elif not isinstance(read, Resident):
                saved[value] = Kept(read)
        to_keep = {value: x for value, x in saved.items() if isinstance(x, Kept)}
        results, kept = client.run((self._outputs, to_keep))
        self._saved = saved | kept
        self.snapshot = [self._saved.get(value_of(x), x) for x in self.snapshot]
        return list(results)

    def gradients(self, upstreams: dict[int, Expression]) -> list[Gradient | None]:
        """For the outputs at these positions, which may be fewer than all."""
        is_all = upstreams.keys() == self._upstreams.keys()
        gradients = self._for_all if is_all else self._backpropagated(list(upstreams))
        given = self._saved | {self._upstreams[position]: x for position, x in upstreams.items()}
        rebuilt = iter(rewrite(_expressions(gradients), lambda node: given.get(value_of(node))))
        return list(map_leaves(lambda leaf: None if leaf is None else next(rebuilt), gradients))

    def _backpropagated(self, flowing: list[int]) -> list[Gradient | None]:
        seeds = [(self._outputs[position], self._upstreams[position]) for position in flowing]
        return backpropagate(seeds, self._targets)

    def _read_by_backward(self) -> dict[object, Expression]:
        nodes = set(in_order(self._outputs))

        def is_forward(node: Node) -> bool:
            # A gradient rule may read an output that the forward pass leaves unused.
            return (node.step if isinstance(node, Output) else node) in nodes

        return {
            value_of(operand): operand
            for node in in_order(_expressions(self._for_all))
            if not is_forward(node)
            for operand in node._operands
            if isinstance(operand, Expression) and is_forward(operand)
        }


@dataclass(frozen=True, eq=False)
class TapeGradients(Computation):
    """From the upstream gradients of a tape's `flowing` outputs to its gradients."""

    tape: Tape
    flowing: Sequence[int]

    def on(self, inputs: Sequence[Expression]) -> Sequence[Gradient | None]:
        return self.tape.gradients(dict(zip(self.flowing, inputs, strict=True)))


def _expressions(gradients: list[Any]) -> list[Expression]:
    return [leaf for leaf in leaves(gradients) if leaf is not None]
