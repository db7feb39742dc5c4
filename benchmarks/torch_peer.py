"""PyTorch's nearest equivalent of a workload, on the CPU or a GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from benchmarks import torch_model_ops
from benchmarks.model_workloads import share_that_may_differ
from benchmarks.workloads import Workload


class Peer(NamedTuple):
    call: Callable[[], torch.Tensor]
    # Quantization rounds a tie, and ends its mask, half a step away from TensorFlow's.
    may_differ: float = 0.0


def equivalent(workload: Workload, device: str) -> Peer | None:
    """It computes the workload's first output. A gradient's forward pass is not timed."""
    op, attrs = workload.op, workload.attrs
    if op in torch_model_ops.EQUIVALENTS:
        return Peer(torch_model_ops.call(workload, device), share_that_may_differ(op))
    given = [
        torch.as_tensor(np.asarray(value), device=device) for value in workload.inputs.values()
    ]
    if op == "LRN":
        return Peer(lambda: _lrn(given[0], attrs))
    if op == "LRNGrad":
        return Peer(_backward(lambda x: _lrn(x, attrs), given[1], given[0]))
    if op == "QuantizeAndDequantizeV4" and attrs["range_given"]:
        quantize = _quantizer(given[2], attrs.get("narrow_range", False))
        return Peer(lambda: quantize(given[0]), 1e-4)
    if op == "QuantizeAndDequantizeV4Grad":
        return Peer(_backward(_quantizer(given[3], True), given[1], given[0]), 0.01)
    if op.startswith(("SparseSegmentSum", "SparseSegmentMean")) and "V2" not in op:
        offsets = torch.searchsorted(
            given[2], torch.arange(int(given[2][-1]) + 1, device=device)
        ).int()
        mode = "sum" if "Sum" in op else "mean"

        def bags(table: torch.Tensor) -> torch.Tensor:
            return functional.embedding_bag(given[1], table, offsets, mode=mode)

        if "Grad" not in op:
            return Peer(lambda: bags(given[0]))
        table = torch.zeros(int(given[3]), given[0].shape[1], device=device)
        return Peer(_backward(bags, table, given[0]))
    if op == "SparseFillEmptyRowsGrad":
        return Peer(lambda: _fill_grad(*given))
    if op == "AddN":
        return Peer(lambda: (given[0][0] + given[0][1]).add_(given[0][2]))
    return None


def _lrn(x: torch.Tensor, attrs: dict[str, Any]) -> torch.Tensor:
    size = 2 * attrs["depth_radius"] + 1
    numbers = attrs["alpha"] * size, attrs["beta"], attrs["bias"]
    return functional.local_response_norm(x.permute(0, 3, 1, 2), size, *numbers).permute(0, 2, 3, 1)


def _quantizer(high: torch.Tensor, narrow: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    step, lowest = high / 127, -127 if narrow else -128
    if high.ndim == 0:
        scale = float(step)
        return lambda x: torch.fake_quantize_per_tensor_affine(x, scale, 0, lowest, 127)
    zeros = torch.zeros_like(step, dtype=torch.int32)
    return lambda x: torch.fake_quantize_per_channel_affine(x, step, zeros, 3, lowest, 127)


def _backward(forward: Any, x: torch.Tensor, upstream: torch.Tensor) -> Callable[[], torch.Tensor]:
    y = forward(x.requires_grad_())
    return lambda: torch.autograd.grad(y, x, upstream, retain_graph=True)[0]


def _fill_grad(places: torch.Tensor, gradients: torch.Tensor) -> torch.Tensor:
    gradients.index_fill(0, places, 0).sum()
    return gradients[places]
