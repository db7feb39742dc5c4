"""ResNet-18's distinct convolutions and two depthwise ones, each with both its gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import tensorflow_peer
from benchmarks.runs import Tables
from benchmarks.timing import Contender, race, require_agreement, timed, timed_on_worker
from benchmarks.workloads import Workload
from gradwire_server.runtime.direct import DirectOp
from gradwire_server.runtime.engine import Engine

_BATCH = 16


class Layer(NamedTuple):
    side: int
    channels: int
    # 0 for a depthwise layer.
    filters: int
    window: int
    stride: int

    def __str__(self) -> str:
        kind = f"to {self.filters}" if self.filters else "depthwise"
        return f"{self.window}x{self.window}/{self.stride} on {self.side}², {self.channels} {kind}"


LAYERS = [Layer(224, 3, 64, 7, 2), Layer(56, 64, 64, 3, 1)]
for _side, _channels in ((56, 64), (28, 128), (14, 256)):
    LAYERS += [Layer(_side, _channels, 2 * _channels, window, 2) for window in (3, 1)]
    LAYERS += [Layer(_side // 2, 2 * _channels, 2 * _channels, 3, 1)]
LAYERS += [Layer(112, 32, 0, 3, 1), Layer(56, 128, 0, 3, 1)]


def workloads(layer: Layer, batch: int = _BATCH) -> list[Workload]:
    side, channels, filters, window, stride = layer
    normal, pad = np.random.default_rng(0).standard_normal, window // 2
    x = normal((batch, side, side, channels), np.float32)
    w = normal((window, window, channels, filters or 1), np.float32)
    g = normal((batch, side // stride, side // stride, filters or channels), np.float32)
    attrs = {"strides": [1, stride, stride, 1], "padding": "EXPLICIT"}
    attrs["explicit_paddings"] = [0, 0, pad, pad, pad, pad, 0, 0]
    name = "Conv2D" if filters else "DepthwiseConv2dNative"
    inputs = {
        "": {"input": x, "filter": w},
        "BackpropInput": {"input_sizes": np.int32(x.shape), "filter": w, "out_backprop": g},
        "BackpropFilter": {"input": x, "filter_sizes": np.int32(w.shape), "out_backprop": g},
    }
    return [Workload(name + suffix, given, attrs) for suffix, given in inputs.items()]


def _in_pytorch(layer: Layer, parts: list[Workload], memory: Any) -> Callable[[], Any]:
    """Its results are views in TensorFlow's layouts."""
    (x, w), g = parts[0].inputs.values(), parts[1].inputs["out_backprop"]
    orders = (0, 3, 1, 2), (3, 2, 0, 1) if layer.filters else (2, 3, 0, 1), (0, 3, 1, 2)
    x, w, g = (
        torch.tensor(array).permute(order).contiguous(memory_format=memory).requires_grad_()
        for array, order in zip((x, w, g), orders, strict=True)
    )
    back = [np.argsort(orders[which]).tolist() for which in (0, 0, 1)]

    def call() -> Any:
        groups = 1 if layer.filters else layer.channels
        y = torch.conv2d(x, w, None, layer.stride, layer.window // 2, 1, groups)
        return list(map(torch.permute, (y.detach(), *torch.autograd.grad(y, (x, w), g)), back))

    return call


def _in_turn(engine: Engine, kernels: list[DirectOp]) -> Contender:
    return timed_on_worker(engine, lambda: [kernel() for kernel in kernels])


def _scratch(kernels: list[DirectOp]) -> int:
    return max(-kernel.results()[0].nbytes + kernel.peak_bytes for kernel in kernels)


def _beside_peers(engine: Engine, layer: Layer) -> dict[str, float]:
    parts = workloads(layer)
    kernels = [part.kernel(engine) for part in parts]
    calls = list(map(tensorflow_peer.in_process, parts))
    peers = {
        "TensorFlow": lambda: [call() for call in calls],
        "PyTorch": _in_pytorch(layer, parts, torch.contiguous_format),
        "PyTorch, channels last": _in_pytorch(layer, parts, torch.channels_last),
    }
    results = [kernel.results() for kernel in kernels]
    for name, peer in peers.items():
        require_agreement(f"{layer}, {name}", results, peer())
    contenders = {name: timed(peer) for name, peer in peers.items()}
    row = race({"gradwire": _in_turn(engine, kernels), **contenders}, rounds=7, calls=2)
    return row | {"gradwire / fastest": row["gradwire"] / min(row[name] for name in peers)}


def _growth(engine: Engine, layer: Layer) -> dict[str, float]:
    usual, large = ([x.kernel(engine) for x in workloads(layer, n * _BATCH)] for n in (1, 10))
    scratch = _scratch(usual), _scratch(large)
    # Ten small batches in a row take as long as the large one, and so meet the same disturbances.
    row = race({"1": _in_turn(engine, 10 * usual), "10": _in_turn(engine, large)}, 3, 2)
    return {
        "time": 10 * row["10"] / row["1"],
        "scratch": scratch[1] / scratch[0],
        "MiB of scratch": scratch[0] / 2**20,
    }


def measure(engine: Engine, only: tuple[str, ...]) -> Tables:
    layers = [x for x in LAYERS if not only or any(part in str(x) for part in only)]
    tables = {
        "Convolutions, in milliseconds": {str(x): _beside_peers(engine, x) for x in layers},
        "Convolutions at ten times the batch": {str(x): _growth(engine, x) for x in layers},
    }
    return tables if layers else {}
