from functools import cache
from typing import Any

from gradwire._shared.tensors import Array, DType, compute_dtype
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.elementwise import cpu
from gradwire_server.ops.elementwise.domain import domain_of
from gradwire_server.ops.elementwise.graph import Builder, Extent, Graph, Result

# Terms that one pass adds. Several streams at once keep the memory bus busy.
_MOST_TERMS = 8


def add_n(space: Workspace, inputs: list[Array], attrs: Any) -> tuple[Array]:
    output, (running, *rest) = space.result(), inputs
    if output.size == 0:
        return (output,)
    domain, wide, totals = domain_of(output.shape, False), compute_dtype(output.dtype), output
    if len(inputs) > _MOST_TERMS and wide != output.dtype:
        totals = space.scratch(output.shape, wide)
    for start in range(0, max(1, len(rest)), _MOST_TERMS - 1):
        terms = rest[start : start + _MOST_TERMS - 1]
        result = output if start + len(terms) == len(rest) else totals
        graph = _sum_graph(running.dtype, output.dtype, len(terms), result.dtype)
        cpu.run(space, graph, domain, [result], [running, *terms], ())
        running = result
    return (output,)


@cache
def _sum_graph(first: DType, others: DType, count: int, gives: DType) -> Graph:
    builder = Builder()
    terms = [builder.input(dtype) for dtype in (first, *[others] * count)]
    return builder.finish([Result(builder.sum_of(terms, gives), Extent.FULL)])


KERNELS = {"AddN": add_n}
