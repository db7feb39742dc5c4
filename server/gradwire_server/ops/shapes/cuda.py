import math

from gradwire_server.cuda.launch import PACK_BYTES, WORDS, Kernels, lanes_for
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.strides import copy_axes

_KERNELS = Kernels(__file__, WORDS.values())


def copy(space: Workspace, source: DeviceArray, target: DeviceArray) -> None:
    axes = copy_axes(source.shape, source.strides, target.shape, target.strides)
    (length, *steps), itemsize = axes[0], target.dtype.itemsize
    offsets = source.data.ptr, target.data.ptr, *[step for _, *steps in axes[1:] for step in steps]
    lanes = lanes_for(target.dtype, length)
    if steps != [itemsize, itemsize] or math.gcd(*offsets) % PACK_BYTES:
        lanes = 1
    axes[0] = [length // lanes, *[lanes * step for step in steps]]
    sizes, source_strides, target_strides = zip(*axes, strict=True)
    views, size = (
        (source.data.ptr, source_strides, target.data.ptr, target_strides),
        target.size // lanes,
    )
    _KERNELS.launch("copy", WORDS[itemsize], size, *views, size, len(axes), sizes, lanes > 1)
