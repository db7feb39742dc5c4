"""A loop's body: a graph that stands on its parameters alone."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from gradwire._graph.encoding import encode_body
from gradwire._graph.grad import value_of
from gradwire._graph.inference import Parameter, spec_of
from gradwire._graph.nodes import Expression, FirstDim, Node, OnesLike, Step, in_order, rewrite
from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import DType


class Body:
    """The parameters are the carry, a row of each of xs, and the constants.

    The results are the next carry, and then ys.
    """

    def __init__(self, parameters: list[Parameter], results: list[Expression]) -> None:
        self.parameters, self.results = parameters, results
        self.nodes = list(in_order(results))
        inner = [x.attrs["body"].depth for x in self.nodes if isinstance(x, Step) and is_loop(x)]
        self.depth: int = 1 + max(inner, default=0)

    @property
    def dtypes(self) -> list[DType]:
        return [result.dtype for result in self.results]

    @cached_property
    def encoded(self) -> bytes:
        return encode_body(self.parameters, self.results)

    def __repr__(self) -> str:
        return f"<a loop's body of {len(self.nodes)} nodes>"

    def infer(self, arguments: list[Spec]) -> list[Spec]:
        is_known = arguments == [parameter.spec for parameter in self.parameters]
        results = self.results if is_known else self.applied(list(map(Parameter, arguments)))
        return list(map(spec_of, results))

    def applied(self, arguments: Sequence[Expression]) -> list[Expression]:
        given: dict[Node, Node] = dict(zip(self.parameters, arguments, strict=True))
        return rewrite(self.results, given.get)

    def spreading(self, marked: Sequence[bool], count: int) -> list[bool]:
        """Marks each of the `count` carries too that a marked parameter reaches, in any turn."""
        marked = list(marked)
        while True:
            sources = [x for x, is_marked in zip(self.parameters, marked, strict=True) if is_marked]
            reached = depending_on(sources, self.nodes, by_value=True)
            more = [at for at in range(count) if not marked[at] and self.results[at] in reached]
            if not more:
                return marked
            for at in more:
                marked[at] = True


def is_loop(node: Any) -> bool:
    return isinstance(node, Step) and isinstance(node.op, LoopOp)


def depending_on(
    sources: Collection[Node], nodes: Iterable[Node], *, by_value: bool = False
) -> set[Node]:
    """The sources, and those of the ordered nodes that follow from them.

    With `by_value`, what follows only from their shapes is left out.
    """
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node._operands) and not (by_value and _measures(node)):
            found.add(node)
    return found


def _measures(node: Node) -> bool:
    return node.op.measures if isinstance(node, Step) else isinstance(node, (FirstDim, OnesLike))


def positions_of(tensors: Iterable[Expression]) -> dict[object, int]:
    """By value, the first of each."""
    return {value_of(x): at for at, x in reversed(list(enumerate(tensors)))}
