"""Four ops on one row kernel. With p the softmax of a row, it writes p, log p, or the
gradient of a cross-entropy."""

from functools import partial
from typing import Any

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.shapes.kernels import expanded, zeroed
from gradwire_server.ops.widening import in_float32


def _softmax(logarithm: bool, space: Workspace, logits: DeviceArray, attrs: Any) -> Any:
    output = space.result()
    if output.size:
        rows = partial(part("losses", space.kind).softmax, space, logarithm=logarithm)
        in_float32(space, rows, *([x.reshape(-1, logits.shape[-1])] for x in (logits, output)))
    return (output,)


def _cross_entropy(space: Workspace, features: DeviceArray, labels: DeviceArray, attrs: Any) -> Any:
    loss, backprop = space.result(0), space.result(1)
    if backprop.size == 0:
        return zeroed(space, loss), backprop

    def rows(
        logits: DeviceArray, shares: DeviceArray, losses: DeviceArray, output: DeviceArray
    ) -> None:
        part("losses", space.kind).softmax(space, logits, output, labels=shares, losses=losses)

    inputs = [expanded(space, x, backprop.shape) for x in (features, labels)]
    in_float32(space, rows, inputs, [loss, backprop])
    return loss, backprop


def _sparse_cross_entropy(
    space: Workspace, features: DeviceArray, labels: DeviceArray, attrs: Any
) -> Any:
    loss, backprop, device = space.result(0), space.result(1), part("losses", space.kind)

    def rows(logits: DeviceArray, losses: DeviceArray, output: DeviceArray) -> None:
        classes = device.checked_classes(space, labels, features.shape[1])
        device.softmax(space, logits, output, classes=classes, losses=losses)

    if loss.size:
        in_float32(space, rows, [features], [loss, backprop])
    return loss, backprop


KERNELS = {
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
}
