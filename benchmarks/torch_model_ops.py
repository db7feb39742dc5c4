"""PyTorch's own kernel for each op that models are made of, with its result materialised."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.workloads import Workload
from gradwire._shared.declarations import OPS
from gradwire._shared.structure import map_leaves

aten = torch.ops.aten
_SELU = 1.6732632423543772, 1.0507009873554805
# Builders, each with PyTorch's function after a colon if that has another name.
_SAME_NAME = """
    sub mul floor_div:floor_divide floor_mod:remainder real_div:div add_v2:add pow maximum minimum
    neg abs sign floor round square exp log log1p erf less less_equal greater greater_equal equal:eq
    not_equal logical_and logical_or logical_not select_v2:where relu selu sigmoid tanh sqrt rsqrt
    reciprocal bias_add:add batch_mat_mul_v2:matmul expm1 sin cos tan asin acos atan sinh cosh asinh
    acosh atanh bitwise_and prod cumsum cumprod cumulative_logsumexp:logcumsumexp where:nonzero
    matrix_determinant:det atan2 ceil truncate_mod:fmod bitwise_or bitwise_xor invert:bitwise_not
"""
_BY_SNAKE_NAME = {op.snake_name: name for name, op in OPS.items()}


def _rows(table: torch.Tensor, indices: Any, ids: Any, weights: Any) -> Callable[[], torch.Tensor]:
    offsets = torch.searchsorted(ids, torch.arange(int(ids[-1]) + 1, device=ids.device)).int()
    return partial(
        functional.embedding_bag, indices, table, offsets, mode="sum", per_sample_weights=weights
    )


def _loss(features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """With its gradient, as the op gives it."""
    features = features.detach().requires_grad_()
    loss = functional.cross_entropy(features, labels, reduction="none")
    torch.autograd.grad(loss, features, torch.ones_like(loss))
    return loss.detach()


def _slice_grad(shape: Any, begin: Any, end: Any, strides: Any, dy: torch.Tensor) -> torch.Tensor:
    return aten.slice_backward(dy, shape, 1, begin[1], end[1], 1)


def _by_segment(how: str, empty: float, data: torch.Tensor, ids: Any, rows: int) -> torch.Tensor:
    places = ids.long()[:, None].expand_as(data)
    return data.new_full((rows, data.shape[1]), empty).scatter_reduce_(0, places, data, how)


def _on_images(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For an op on the first example's NHWC images and window. They are "channels last" to it."""

    def call(*inputs: Any, **attrs: Any) -> torch.Tensor:
        given = [x.permute(0, 3, 1, 2) if getattr(x, "ndim", 0) == 4 else x for x in inputs]
        return function(*given).permute(0, 2, 3, 1)

    return call


def _convolutions(name: str, order: tuple[int, ...], is_depthwise: bool) -> dict[str, Any]:
    """`order` turns a filter into PyTorch's."""
    grad, back = torch.nn.grad, np.argsort(order).tolist()

    def with_filter(function: Any, shape: Any, w: torch.Tensor, *rest: Any) -> torch.Tensor:
        groups = w.shape[2] if is_depthwise else 1
        return function(shape, w.permute(order), *rest, padding=1, groups=groups)

    def forward(x: Any, w: Any, **attrs: Any) -> Any:
        return _on_images(lambda x: with_filter(torch.conv2d, x, w))(x)

    def for_input(sizes: Any, w: Any, g: Any, **attrs: Any) -> Any:
        shape = [sizes[axis] for axis in (0, 3, 1, 2)]
        return _on_images(lambda g: with_filter(grad.conv2d_input, shape, w, g))(g)

    def for_filter(x: Any, sizes: Any, g: Any, **attrs: Any) -> Any:
        x, g, shape = x.permute(0, 3, 1, 2), g.permute(0, 3, 1, 2), [sizes[axis] for axis in order]
        groups = sizes[2] if is_depthwise else 1
        return grad.conv2d_weight(x, shape, g, padding=1, groups=groups).permute(back)

    return {name: forward, f"{name}BackpropInput": for_input, f"{name}BackpropFilter": for_filter}


EQUIVALENTS: dict[str, Callable[..., Any]] = {
    **{
        _BY_SNAKE_NAME[entry.partition(":")[0]]: getattr(torch, entry.rpartition(":")[2])
        for entry in _SAME_NAME.split()
    },
    "Cast": lambda x, DstT: x.to(DstT),
    "MulNoNan": lambda x, y: torch.where(y == 0, 0, x * y),
    "Xdivy": lambda x, y: torch.where(x == 0, 0, x / y),
    "Relu6": functional.relu6,
    "LeakyRelu": partial(functional.leaky_relu, negative_slope=0.2),
    "Elu": functional.elu,
    "Softplus": functional.softplus,
    "Gelu": functional.gelu,
    "GeluGrad": aten.gelu_backward,
    "Softsign": functional.softsign,
    "ReluGrad": lambda g, x: aten.threshold_backward(g, x, 0),
    "Relu6Grad": lambda g, x: aten.hardtanh_backward(g, x, 0, 6),
    "LeakyReluGrad": lambda g, x: aten.leaky_relu_backward(g, x, 0.2, False),
    "EluGrad": lambda g, y: aten.elu_backward(g, 1, 1, 1, True, y),
    "SeluGrad": lambda g, y: aten.elu_backward(g, *_SELU, 1, True, y),
    "SoftplusGrad": lambda g, x: aten.softplus_backward(g, x, 1, 20),
    "SigmoidGrad": lambda y, g: aten.sigmoid_backward(g, y),
    "TanhGrad": lambda y, g: aten.tanh_backward(g, y),
    "BiasAddGrad": lambda g, data_format: g.sum(0),
    "MatMul": lambda a, b, transpose_a=False, transpose_b=False: (
        (a.T if transpose_a else a) @ (b.T if transpose_b else b)
    ),
    "Sum": torch.sum,
    "Mean": torch.mean,
    "Max": torch.amax,
    "Min": torch.amin,
    "ArgMax": torch.argmax,
    "SumToShape": torch.Tensor.sum_to_size,
    "Softmax": partial(torch.softmax, dim=-1),
    "LogSoftmax": partial(torch.log_softmax, dim=-1),
    "SoftmaxCrossEntropyWithLogits": _loss,
    "SparseSoftmaxCrossEntropyWithLogits": lambda features, labels: _loss(features, labels.long()),
    "Transpose": lambda x, perm: x.permute(perm).contiguous(),
    "BroadcastTo": lambda x, shape: x.expand(shape).contiguous(),
    "ConcatV2": torch.cat,
    "Pack": torch.stack,
    "PadV2": lambda x, pads, value: functional.pad(x, pads[1] + pads[0], value=value),
    "Fill": torch.full,
    "Range": torch.arange,
    "StridedSlice": lambda x, begin, end, strides: x[:, begin[1] : end[1]].contiguous(),
    "StridedSliceGrad": _slice_grad,
    "GatherV2": lambda params, indices, axis: params.index_select(axis, indices),
    "UnsortedSegmentSum": lambda data, ids, rows: data.new_zeros(rows, data.shape[1]).index_add_(
        0, ids, data
    ),
    "UnsortedSegmentMax": partial(_by_segment, "amax", torch.finfo().min),
    "UnsortedSegmentMin": partial(_by_segment, "amin", torch.finfo().max),
    "UnsortedSegmentProd": partial(_by_segment, "prod", 1),
    "LowerBound": partial(torch.searchsorted, out_int32=True),
    "UpperBound": partial(torch.searchsorted, out_int32=True, right=True),
    "MatrixSolve": torch.linalg.solve,
    "MatrixTriangularSolve": partial(torch.linalg.solve_triangular, upper=False),
    "MatrixInverse": torch.linalg.inv,
    "Cholesky": torch.linalg.cholesky,
    "LogMatrixDeterminant": lambda x: torch.linalg.slogdet(x).sign,
    "TopKV2": lambda x, k: x.topk(k).values,
    "StatelessRandomUniform": lambda shape, seed, dtype: torch.rand(shape, device=seed.device),
    "StatelessRandomNormal": lambda shape, seed, dtype: torch.randn(shape, device=seed.device),
    "SparseSegmentWeightedSum": _rows,
    **_convolutions("Conv2D", (3, 2, 0, 1), is_depthwise=False),
    **_convolutions("DepthwiseConv2dNative", (2, 3, 0, 1), is_depthwise=True),
    "MaxPool": _on_images(lambda x: functional.max_pool2d(x, 3, 2, ceil_mode=True)),
    "AvgPool": _on_images(lambda x: functional.avg_pool2d(x, 3, 2, ceil_mode=True)),
    "FusedBatchNormV3": _on_images(
        lambda x, scale, offset, *_: functional.batch_norm(
            x, None, None, scale, offset, True, 0, 1e-4
        )
    ),
}


def call(workload: Workload, device: str) -> Callable[[], torch.Tensor]:
    op, attrs = workload.op, dict(workload.attrs)
    reads = {input.name for input in OPS[op].inputs if input.is_read}
    # It takes these as numbers, and reading one back from a GPU would count against it.
    reads |= {"Fill": {"value"}, "PadV2": {"constant_values"}}.get(op, set())
    if op in ("Fill", "Range"):
        attrs["device"] = device
    if op.startswith("Cum"):
        # The first example has neither `exclusive` nor `reverse`.
        attrs = {}
    if op == "Cast":
        attrs["DstT"] = getattr(torch, attrs["DstT"].name)
    inputs = [
        x.tolist()
        if name in reads
        else map_leaves(lambda a: torch.as_tensor(np.asarray(a), device=device), x)
        for name, x in workload.inputs.items()
    ]
    function = partial(EQUIVALENTS[op], *inputs, **attrs)
    return function() if function.func is _rows else function
