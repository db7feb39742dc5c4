from gradwire._base.tensors import FLOAT32, FLOAT64
from gradwire_server.backends.base import DeviceArray, Workspace
from gradwire_server.ops.cuda_indices import Report
from gradwire_server.toolkit.launch import WARP, Kernels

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
