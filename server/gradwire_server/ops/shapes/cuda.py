from gradwire_server.cuda.launch import WORDS, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.strides import copy_axes

_KERNELS = Kernels(__file__, WORDS.values())


def copy(space: Workspace, source: DeviceArray, target: DeviceArray) -> None:
    axes = copy_axes(source.shape, source.strides, target.shape, target.strides)
    sizes, source_strides, target_strides = zip(*axes, strict=True)
    views = source.data.ptr, source_strides, target.data.ptr, target_strides
    word = WORDS[target.dtype.itemsize]
    _KERNELS.launch("copy", word, target.size, *views, target.size, len(axes), sizes)
