"""The losses on classes. Their function bodies would count a negative label from the end."""

from typing import Literal

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.shapes import with_shape
from gradwire._onnx.operators.table import Takes, Use, operator
from gradwire._onnx.tensors import Tensor
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import INT64

_Reduction = Literal["mean", "none", "sum"]


def _require_classes(x: Tensor) -> None:
    require(x.rank >= 2, "the rank of the scores", x.rank, "2 or more")


@operator("NegativeLogLikelihoodLoss", Takes.TENSORS, widens=True)
def _negative_log_likelihood(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _Reduction = "mean",
) -> Expression:
    _require_classes(x)
    require(labels.dtype.kind == "i", "the dtype of the labels", labels.dtype.name, "an integer")
    ids = as_dtype(with_shape(labels, [x.dims[0], *x.dims[2:]], "the labels"), INT64)
    counts = ops.equal(ids, ids) if ignore_index is None else ops.not_equal(ids, ignore_index)
    ids = ops.select_v2(counts, ids, 0)
    picked = ops.gather_v2(x.arranged(x.channels_last), ids, -1, batch_dims=x.rank - 1)
    losses, shares = ops.select_v2(counts, -picked, 0), ops.cast(counts, x.dtype)
    if weights is not None:
        shares *= ops.gather_v2(with_shape(weights, [x.dims[1]], "the weights"), ids, 0)
        losses *= shares
    if reduction == "none":
        return losses
    total = ops.sum_to_shape(losses, [])
    return total if reduction == "sum" else total / ops.sum_to_shape(shares, [])


@operator("SoftmaxCrossEntropyLoss", Takes.TENSORS)
def _softmax_cross_entropy(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _Reduction = "mean",
    use: Use,
) -> list[Tensor]:
    _require_classes(x)
    logs = Tensor(ops.log_softmax(x.widened.arranged(x.channels_last)), x.channels_last)
    loss = _negative_log_likelihood(
        logs, labels, weights and weights.widened, ignore_index=ignore_index, reduction=reduction
    )
    return [each.rounded(x.dtype) for each in (Tensor(loss), logs)[: use.outputs]]
