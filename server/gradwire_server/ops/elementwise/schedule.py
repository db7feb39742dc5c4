"""Orders a graph's nodes into loops over a row. Each reduction along the row ends a loop.

A later loop computes a value again, since its inputs are still in the cache. Only a costly value
waits in the row of an output that is not due yet.
"""

from collections.abc import Container, Iterable
from functools import lru_cache
from typing import NamedTuple

from gradwire_server.ops.elementwise.graph import Extent, Graph, Kind

_LEAST_STASHED_COST = 12


class Loop(NamedTuple):
    """All are nodes in the graph's order. Outputs go by their position among the results."""

    # For each element: inputs and formulas, after the values that come back from outputs.
    reloads: dict[int, int]
    nodes: list[int]
    reductions: list[int]
    # By output.
    stores: dict[int, int]
    # The formulas on whole rows that can be computed after it.
    after: list[int]


class Schedule(NamedTuple):
    scalars: list[int]
    # The inputs and formulas on whole rows that need no loop.
    first: list[int]
    loops: list[Loop]
    # Whether the first output may be an input's memory.
    overwrites: bool


@lru_cache(maxsize=256)
def schedule(graph: Graph) -> Schedule:
    nodes = graph.nodes
    # How many loops must have ended before each node's value is known.
    waits: list[int] = []
    for node in nodes:
        waits.append(max([waits[at] for at in node.operands], default=0) + node.is_reduction)
    reductions = [at for at, node in enumerate(nodes) if node.is_reduction]
    due = {at: x.node for at, x in enumerate(graph.results) if x.extent is Extent.FULL}
    count = max([waits[at] for at in reductions] + [waits[at] + 1 for at in due.values()] + [0])

    def needed_in(turn: int) -> list[int]:
        terms = [nodes[at].operands[0] for at in reductions if waits[at] == turn + 1]
        return terms + [at for at in due.values() if waits[at] == turn]

    def on_rows(turn: int) -> list[int]:
        ready = [at for at, node in enumerate(nodes) if waits[at] == turn and not node.is_reduction]
        return [at for at in ready if nodes[at].extent is Extent.ROW]

    # By output: the node whose values it holds so far.
    held: dict[int, int] = {}
    loops = []
    for turn in range(count):
        sources = {node: output for output, node in held.items()}
        used = _cone(graph, needed_in(turn), sources)
        stores = {output: node for output, node in due.items() if waits[node] == turn}
        held |= stores
        # An output must stay free until the last loop, which is the last to read from it.
        free = [output for output, node in due.items() if waits[node] == count - 1 > turn]
        later = [at for following in range(turn + 1, count) for at in needed_in(following)]
        for output in [x for x in free if x not in held]:
            kept = set(held.values())
            costs = {
                at: sum([nodes[x].cost for x in _cone(graph, [at], kept)])
                for at in _cone(graph, later, kept)
                if at in used and at not in kept and nodes[at].dtype == nodes[due[output]].dtype
            }
            if max(costs.values(), default=0) >= _LEAST_STASHED_COST:
                held[output] = stores[output] = max(costs, key=costs.__getitem__)
        reloads = {at: sources[at] for at in used if at in sources}
        ending = [at for at in reductions if waits[at] == turn + 1]
        computed = [at for at in used if at not in sources]
        loops.append(Loop(reloads, computed, ending, stores, on_rows(turn + 1)))
    scalars = [at for at, node in enumerate(nodes) if node.extent is Extent.SCALAR]
    return Schedule(scalars, on_rows(0), loops, _may_overwrite(graph, loops))


def _cone(graph: Graph, wanted: Iterable[int], known: Container[int]) -> list[int]:
    """The nodes that these need for each element, down to those that are known."""
    found, pending = set[int](), list(wanted)
    while pending:
        node = graph.nodes[at := pending.pop()]
        if at not in found and node.extent in (Extent.FULL, Extent.BROADCAST):
            found.add(at)
            pending += () if at in known else node.operands
    return sorted(found)


def _may_overwrite(graph: Graph, loops: list[Loop]) -> bool:
    """Within a loop, each element is read before it is written."""
    first = next((turn for turn, loop in enumerate(loops) if 0 in loop.stores), None)
    return first is not None and not any(
        graph.nodes[at].kind is Kind.INPUT and graph.nodes[at].extent is Extent.FULL
        for loop in loops[first + 1 :]
        for at in loop.nodes
    )
