from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gradwire._shared.tensors import EVERY_DTYPE, FLOAT32, FLOAT64, DType
from gradwire_server.cuda.launch import BLOCK, WARP, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import cuda_indices
from gradwire_server.ops.elementwise.cuda_source import source_of
from gradwire_server.ops.elementwise.domain import Domain
from gradwire_server.ops.elementwise.formulas import EVERY_FORMULA, graph_of
from gradwire_server.ops.elementwise.graph import Graph

# RUN in kernels.cu.
_RUN = 4
# From these depths a whole block takes a row. With closing sums a team takes several rows, so there
# are fewer teams to fill the device with.
_LEAST_WIDE_DEPTH, _LEAST_WIDE_SUMMED_DEPTH = 2048, BLOCK
_LEAST_SUMMED_ROWS, _MOST_SUMMING_TEAMS = 8, 4096
# So few rows leave a large card idle unless each has a block.
_MOST_FEW_ROWS = 1024
_MOST_TEAMS_FOR_A_WARP = 256
_MOST_THREADS_A_ROW = 1 << 20
_MOST_UNUSED_KERNELS = 256


class _Kernel(NamedTuple):
    kernels: Kernels
    name: str
    dtype: DType


_declared: dict[Graph, _Kernel] = {}
# A module goes with its graph, and so outlasts every plan that may launch it.
_loaded: WeakKeyDictionary[Graph, _Kernel] = WeakKeyDictionary()
_newest: deque[Graph] = deque(maxlen=_MOST_UNUSED_KERNELS)


def declare(dtypes: Iterable[DType], graphs_in: Callable[[DType], Mapping[str, Graph]]) -> None:
    """Graphs that are known ahead are precompiled, in one module for each dtype."""

    def source(dtype: DType) -> str:
        return "".join([source_of(graph, name) for name, graph in graphs_in(dtype).items()])

    kernels = Kernels(__file__, dtypes, generated=source)
    for dtype in kernels.dtypes:
        _declared.update({x: _Kernel(kernels, name, dtype) for name, x in graphs_in(dtype).items()})


def _formulas_in(dtype: DType) -> dict[str, Graph]:
    return {f"{x.name}_each": graph_of(x, dtype) for x in EVERY_FORMULA if dtype in x.dtypes}


declare(EVERY_DTYPE, _formulas_in)


def run(
    space: Workspace,
    graph: Graph,
    domain: Domain,
    outputs: Sequence[DeviceArray],
    inputs: Sequence[DeviceArray],
    numbers: Sequence[float],
) -> None:
    kernels, name, dtype = _declared.get(graph) or _loaded.get(graph) or _new_kernel(graph)
    sizes, *strides = zip(*domain.axes, strict=True)
    given, axes = (*outputs, *inputs, *strides, *numbers), (len(sizes), sizes)
    if not graph.has_rows:
        kernels.launch(name, dtype, -(-domain.size // _RUN), *given, domain.size, *axes)
        return
    depth, rows = domain.depth, domain.size // domain.depth
    width, span = _team(graph, rows, depth)
    teams = -(-rows // span)
    sums = space.scratch((teams, len(graph.closing), depth), FLOAT64) if graph.closing else None
    kernels.launch(name, dtype, teams * width, *given, sums, rows, span, width, *axes)
    if graph.closing:
        width = BLOCK if teams > _MOST_TEAMS_FOR_A_WARP else WARP
        layout = rows, teams, depth, width
        kernels.launch(f"{name}_columns", dtype, width * depth, *outputs, sums, *layout)


def _team(graph: Graph, rows: int, depth: int) -> tuple[int, int]:
    """The threads that share a row, and the rows that they take in turn."""
    span = max(_LEAST_SUMMED_ROWS, -(-rows // _MOST_SUMMING_TEAMS)) if graph.closing else 1
    if not any(x.is_reduction and at not in graph.closing for at, x in enumerate(graph.nodes)):
        # Its threads exchange nothing, so each column can have one.
        return min(depth, _MOST_THREADS_A_ROW), span
    if rows <= _MOST_FEW_ROWS and BLOCK // 2 < depth < _LEAST_WIDE_DEPTH:
        return BLOCK, min(span, -(-rows // _MOST_TEAMS_FOR_A_WARP))
    is_wide = depth >= (_LEAST_WIDE_SUMMED_DEPTH if graph.closing else _LEAST_WIDE_DEPTH)
    return BLOCK if is_wide else min(WARP, 1 << (depth - 1).bit_length()), span


def _new_kernel(graph: Graph) -> _Kernel:
    source = source_of(graph, "fused")
    kernels = Kernels(__file__, [FLOAT32], generated=lambda dtype: source, is_declared=False)
    _newest.append(graph)
    return _loaded.setdefault(graph, _Kernel(kernels, "fused", FLOAT32))


def checked_indices(space: Workspace, name: str, indices: DeviceArray, limit: int) -> DeviceArray:
    return cuda_indices.Report(space, indices).checked(name, indices, limit)


refuse = cuda_indices.refuse
