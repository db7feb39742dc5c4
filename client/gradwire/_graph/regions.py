"""Parts of a graph, for the transformations that must not walk all that lies before them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gradwire._graph.nodes import Node


def in_order_after(roots: Iterable[Node], given: Collection[Node]) -> Iterator[Node]:
    """As `in_order`, without the `given` nodes and those that only they lead to."""
    seen = set(given)
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                stack.append((node, iter(node._operands)))
                break
        else:
            if (finished := stack.pop()[0]) is not None:
                yield finished


def substituted(
    roots: Sequence[Node], replaced: Mapping[Any, Node], outside: Iterable[Node] = ()
) -> list[Any]:
    """Unlike in `rewrite`, what does not follow from a replaced node stays the node that it is.

    So a gradient by that can still be taken.
    """
    rebuilt = dict(replaced)
    for node in in_order_after(roots, [*replaced, *outside]):
        if any(operand in rebuilt for operand in node._operands):
            rebuilt[node] = node._on(tuple(rebuilt.get(x, x) for x in node._operands))
    return [rebuilt.get(root, root) for root in roots]
