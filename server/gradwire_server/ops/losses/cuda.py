from gradwire._shared.tensors import FLOAT32, FLOAT64
from gradwire_server.cuda.launch import WARP, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.cuda_indices import Report

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64))


def checked_classes(space: Workspace, labels: DeviceArray, limit: int) -> DeviceArray:
    return Report(space, labels).checked("labels", labels, limit)


def softmax(
    space: Workspace,
    logits: DeviceArray,
    output: DeviceArray,
    *,
    logarithm: bool = False,
    labels: DeviceArray = None,
    classes: DeviceArray = None,
    losses: DeviceArray = None,
) -> None:
    arrays = logits, labels, classes, output, losses
    _KERNELS.launch("softmax", logits.dtype, WARP * len(logits), *arrays, logarithm, *logits.shape)
