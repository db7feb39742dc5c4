from gradwire_server.cuda.launch import WORDS, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.cuda_indices import Report

_KERNELS = Kernels(__file__, WORDS.values())


def checked_places(space: Workspace, indices: DeviceArray, limit: int) -> DeviceArray:
    return Report(space, indices).checked("indices", indices, limit)


def gather(
    space: Workspace, rows: DeviceArray, places: DeviceArray, output: DeviceArray, *layout: int
) -> None:
    word = WORDS[rows.dtype.itemsize]
    arrays = rows.view(word), places, output.view(word)
    _KERNELS.launch("gather", word, output.size, *arrays, output.size, rows.shape[1], *layout)
