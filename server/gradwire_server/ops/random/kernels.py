from functools import partial
from typing import Any

from gradwire._shared.declarations.random import digits_of
from gradwire._shared.tensors import INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.kernels import converted
from gradwire_server.ops.widening import in_float32


def _draw(normal: bool, space: Workspace, shape: Any, seed: DeviceArray, attrs: Any) -> Any:
    output = space.result()
    if output.size:
        options = converted(space, seed, INT64), digits_of(output.dtype, normal), normal
        in_float32(space, partial(part("random", space.kind).draw, space, *options), [], [output])
    return (output,)


KERNELS = {
    "StatelessRandomUniform": partial(_draw, False),
    "StatelessRandomNormal": partial(_draw, True),
}
