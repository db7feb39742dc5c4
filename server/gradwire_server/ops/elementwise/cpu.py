from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.tensors import BOOL, FLOAT64, INT64, Array
from gradwire_server.cpu import jit, lanes, uncached
from gradwire_server.cpu.generated import Memory, fail_if, generated
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.native import count
from gradwire_server.device.interface import Workspace
from gradwire_server.ops import faults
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
    def explain(position: int) -> Exception:
        return faults.refused(name, values.shape, position, values.flat[position], least)

    _require(space, values, least, greatest, False, explain)


def checked_indices(space: Workspace, name: str, indices: Array, limit: int) -> Array:
    def explain(position: int) -> Exception:
        return faults.outside(name, indices.shape, position, indices.flat[position], limit)

    _require(space, indices, 0, limit - 1, True, explain)
    return indices


def _require(
    space: Workspace,
    values: Array,
    least: int,
    greatest: int,
    is_between: bool,
    explain: Callable[[int], Exception],
) -> None:
    """Either all the integers must lie between the two, or none may."""
    try:
        space.launch(values.size, jit.STEP, _check(), values, least, greatest, is_between)
    except IndexError:
        flat = values.ravel()
        for start in range(0, flat.size, jit.SLICE):
            piece = flat[start : start + jit.SLICE].astype(INT64, copy=False)
            if (is_bad := ((least <= piece) & (piece <= greatest)) != is_between).any():
                raise explain(start + int(is_bad.argmax())) from None
        # They are in shared memory, and have changed meanwhile.
        raise explain(0) from None


@generated
def _check(values: Memory, least: Lanes, greatest: Lanes, is_between: Lanes, *span: Any) -> None:
    with count(*span) as at:
        value = as_type(values[at], lanes.INT64)
        fail_if(((value >= least) & (value <= greatest)) ^ (is_between != 0))
