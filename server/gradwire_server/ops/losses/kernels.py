from functools import partial
from typing import Any

from gradwire._shared.tensors import INT32, INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.kernels import run_on_rows
from gradwire_server.ops.losses import graphs
from gradwire_server.ops.shapes.kernels import zeroed


def _softmax(logarithm: bool, space: Workspace, logits: DeviceArray, attrs: Any) -> Any:
    output = space.result()
    run_on_rows(space, graphs.softmax(logits.dtype, logarithm), [output], [logits])
    return (output,)


def _cross_entropy(space: Workspace, features: DeviceArray, labels: DeviceArray, attrs: Any) -> Any:
    loss, backprop = space.result(0), space.result(1)
    if backprop.size == 0:
        return zeroed(space, loss), backprop
    run_on_rows(space, graphs.cross_entropy(loss.dtype), [backprop, loss], [features, labels])
    return loss, backprop


def _sparse_cross_entropy(
    space: Workspace, features: DeviceArray, labels: DeviceArray, attrs: Any
) -> Any:
    loss, backprop, classes = space.result(0), space.result(1), features.shape[1]
    if loss.size:
        labels = part("elementwise", space.kind).checked_indices(space, "labels", labels, classes)
        class_dtype = INT32 if classes < 1 << 31 else INT64
        graph = graphs.sparse_cross_entropy(loss.dtype, class_dtype)
        run_on_rows(space, graph, [backprop, loss], [features, labels])
    return loss, backprop


KERNELS = {
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
}
