"""Functions from a list of tensors to a list of tensors, whose derivatives are such functions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._connection.client import Client
from gradwire._graph.builders import SparseGradient
from gradwire._graph.forward import push_forward
from gradwire._graph.grad import backpropagate
from gradwire._graph.nodes import Expression, Node, Number, rewrite
from gradwire._graph.operands import to_tensor
from gradwire._graph.rule_kit import as_dtype
from gradwire._graph.sums import Gradient, dense
from gradwire._shared.tensors import Array


class Computation(ABC):
    @abstractmethod
    def on(self, inputs: Sequence[Expression]) -> Sequence[Gradient | None]:
        """None stands for a gradient to which nothing flows."""

    def run(self, client: Client, arrays: Sequence[Any]) -> list[Any]:
        """For each output: an array, a pair of rows and indices, or None."""
        return self.run_on(client, constants(arrays))

    def run_on(self, client: Client, inputs: Sequence[Expression]) -> list[Any]:
        outputs = self.on(inputs)
        present = [output for output in outputs if output is not None]
        results = iter(client.run(present) if present else ())
        return [None if output is None else next(results) for output in outputs]


class ExpressionGraph(Computation):
    """Expressions on placeholders."""

    def __init__(self, inputs: list[Expression], outputs: list[Expression]) -> None:
        self.inputs, self.outputs = inputs, outputs

    def on(self, inputs: Sequence[Expression]) -> list[Expression]:
        bound: dict[Node, Expression] = {
            # A number has taken the dtype of its first use.
            stand_in: as_dtype(x, stand_in.dtype) if isinstance(stand_in, Number) else x
            for stand_in, x in zip(self.inputs, inputs, strict=True)
        }
        return rewrite(self.outputs, bound.get)


@dataclass(frozen=True, eq=False)
class Derivative(Computation):
    """From the inputs of `of`, then an upstream gradient for each of its `flowing` outputs, to the
    gradient for each of its `wanted` inputs. It needs nothing from an earlier call."""

    of: Computation
    wanted: Sequence[int]
    flowing: Sequence[int]

    def on(self, inputs: Sequence[Expression]) -> Sequence[Gradient | None]:
        count = len(inputs) - len(self.flowing)
        outputs = self.of.on(inputs[:count])
        seeds = []
        for position, upstream in zip(self.flowing, inputs[count:], strict=True):
            if (output := outputs[position]) is not None:
                whole = dense(output, upstream)
                # JAX may have narrowed the output.
                seeds.append((whole, as_dtype(upstream, whole.dtype)))
        return backpropagate(seeds, [inputs[position] for position in self.wanted])


@dataclass(frozen=True, eq=False)
class Tangent(Computation):
    """From the inputs of `of`, then a tangent for each of its `moved` inputs, to the tangent of
    each of its `wanted` outputs. It is the transpose of a `Derivative`."""

    of: Computation
    moved: Sequence[int]
    wanted: Sequence[int]

    def on(self, inputs: Sequence[Expression]) -> Sequence[Gradient | None]:
        count = len(inputs) - len(self.moved)
        outputs = self.of.on(inputs[:count])
        seeds = [
            # In JAX a tangent may be a Python number.
            (inputs[position], as_dtype(tangent, inputs[position].dtype))
            for position, tangent in zip(self.moved, inputs[count:], strict=True)
        ]
        present = {i: x for i in self.wanted if (x := outputs[i]) is not None}
        values = [x.output if isinstance(x, SparseGradient) else x for x in present.values()]
        found: dict[int, Gradient] = {
            position: x._replace(output=tangent) if isinstance(x, SparseGradient) else tangent
            for (position, x), tangent in zip(
                present.items(), push_forward(values, seeds), strict=True
            )
            if tangent is not None
        }
        return [found.get(position) for position in self.wanted]


def constants(arrays: Sequence[Any]) -> list[Expression]:
    return [to_tensor("remote: an input", np.asarray(x)) for x in arrays]


def densified(gradient: Any, like: Any) -> Array:
    """One of the results of `run`, of which only the rows touched may have travelled."""
    if isinstance(gradient, np.ndarray):
        return gradient
    whole = np.zeros(like.shape, like.dtype)
    if gradient is not None:
        rows, indices = gradient
        whole[indices] = rows
    return whole
