from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradwire._shared.tensors import BOOL, FLOAT64, INT64, Array
from gradwire_server.cpu import jit, lanes, uncached
from gradwire_server.cpu.generated import Memory, fail_if, generated
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.loops import in_vectors
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import cpu_indices, faults
from gradwire_server.ops.elementwise.cpu_functions import as_type
from gradwire_server.ops.elementwise.cpu_loop import SUMS_ALIGNMENT, Header, graph_loop
from gradwire_server.ops.elementwise.domain import Domain
from gradwire_server.ops.elementwise.graph import Extent, Graph

# That of adding two tensors, for which a step has jit.STEP elements.
_PLAIN_COST = 10
# A block with no rows is a few whole cache lines.
_PLAIN_SPAN = 64
# A block with closing sums has enough terms to pay for its row of partial sums.
_LEAST_SUMMED_ROWS, _LEAST_SUMMED_ELEMENTS, _MOST_SUMMED_BLOCKS = 32, 1 << 12, 512


class _Launch(NamedTuple):
    blocks: int
    step: int
    layout: bytes
    # For closing sums.
    header: Header
    second_layout: bytes


def run(
    space: Workspace,
    graph: Graph,
    domain: Domain,
    outputs: Sequence[Array],
    inputs: Sequence[Array],
    numbers: Sequence[float],
) -> None:
    blocks, step, layout, header, second_layout = _launch_of(graph, domain)
    # A row's outputs may be read again, and an input that is overwritten is in the cache anyway.
    is_uncached = uncached.should_stream(outputs[0]) and not (
        graph.has_rows or any(x is outputs[0] for x in inputs)
    )
    kernel, arguments = graph_loop(graph, is_uncached), [*outputs, *inputs, *map(float, numbers)]
    if not graph.closing:
        space.launch(blocks, step, kernel, *arguments, layout)
        return
    # Both launches are of one kernel. If the second had to be compiled, the step would start over
    # with an input that has been overwritten.
    arguments.append(space.scratch((blocks, header.width), FLOAT64))
    space.launch(blocks, step, kernel, *arguments, layout)
    runs, sums = max(1, header.columns // SUMS_ALIGNMENT), len(graph.closing)
    step = max(1, jit.STEP // (blocks * sums * SUMS_ALIGNMENT))
    space.launch(runs, step, kernel, *arguments, second_layout)


@lru_cache(maxsize=4096)
def _launch_of(graph: Graph, domain: Domain) -> _Launch:
    span, columns, width = domain.depth if graph.has_rows else _PLAIN_SPAN, 0, 0
    if graph.closing:
        elements = max(_LEAST_SUMMED_ELEMENTS, domain.size // _MOST_SUMMED_BLOCKS)
        over_rows = sum([graph.nodes[at].extent is Extent.COLUMN for at in graph.closing])
        span *= max(_LEAST_SUMMED_ROWS if over_rows else 1, -(-elements // span))
        columns = domain.depth + -domain.depth % SUMS_ALIGNMENT if over_rows else 0
        width = over_rows * columns + (len(graph.closing) - over_rows) * SUMS_ALIGNMENT
    axes = [*domain.axes, (1, *[0] * len(graph.broadcasts))][: max(2, len(domain.axes))]
    header = Header(domain.size, span, columns, width, False, len(axes))
    first, second = (
        np.array([*x, *(number for axis in axes for number in axis)], INT64).tobytes()
        for x in (header, header._replace(is_second_launch=True))
    )
    elements = jit.STEP * _PLAIN_COST // max(graph.cost, _PLAIN_COST)
    elements *= 4 if all(node.dtype == BOOL for node in graph.nodes) else 1
    return _Launch(-(-domain.size // span), max(1, elements // span), first, header, second)


def refuse(space: Workspace, name: str, values: Array, least: int, greatest: int) -> None:
    try:
        space.launch(values.size, jit.STEP, _refuse_between(), values, least, greatest)
    except IndexError:
        flat = values.ravel()
        position = int(
            np.argmax((flat >= max(least, np.iinfo(flat.dtype).min)) & (flat <= greatest))
        )
        raise faults.refused(name, values.shape, position, flat[position], least) from None


@generated
def _refuse_between(
    values: Memory, least: Lanes, greatest: Lanes, start: Lanes, stop: Lanes
) -> None:
    for at, length in in_vectors(start, stop, (8, 1)):
        found = as_type((values + at).load(length), lanes.INT64)
        fail_if(((found >= least.spread(length)) & (found <= greatest.spread(length))).any())


checked_indices = cpu_indices.checked
