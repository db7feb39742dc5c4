from typing import Any

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.fused.declarations import unpacked_sizes


def _fused(space: Workspace, inputs: list[DeviceArray], sizes: Any, attrs: Any) -> Any:
    outputs = [space.result(at) for at in range(len(attrs.graph.results))]
    domain = unpacked_sizes(sizes).domain
    part("elementwise", space.kind).run(space, attrs.graph, domain, outputs, inputs, attrs.numbers)
    return outputs


KERNELS = {"Fused": _fused}
