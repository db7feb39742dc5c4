from collections.abc import Sequence

from gradwire._graph import Constant, Expression, FirstDim, Output, Resident, Step
from gradwire._operands import Operand, constant
from gradwire._rules import RULES, Gradient, PartialShape, Rule, SparseGradient
from gradwire._signature import Signature
from gradwire._tensors import INTEGERS

__all__ = [
    "sparse_segment_mean",
    "sparse_segment_mean_grad",
    "sparse_segment_mean_grad_v2",
    "sparse_segment_sqrt_n",
    "sparse_segment_sqrt_n_grad",
    "sparse_segment_sqrt_n_grad_v2",
    "sparse_segment_sum",
    "sparse_segment_sum_grad",
    "sparse_segment_sum_grad_v2",
]

_INDICES = ("indices", "segment_ids", "num_segments", "output_dim0", "dense_output_dim0")
_SIGNATURES = {
    name: Signature(name, _INDICES)
    for reduction in ("Sum", "Mean", "SqrtN")
    for name in (f"SparseSegment{reduction}{form}" for form in ("", "Grad", "GradV2"))
}


def sparse_segment_sum(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Row `s` is the sum of `data[indices[i]]` over the entries with `segment_ids[i] == s`.

    Ids are sorted and not negative. There are `num_segments` rows, by default the last id plus one,
    and an empty segment gives zeros. With `sparse_gradient`, `gradwire.grad` returns only the rows
    of `data` that were touched.
    """
    return _forward("SparseSegmentSum", data, indices, segment_ids, num_segments, sparse_gradient)


def sparse_segment_sum_grad(
    grad: Operand, indices: Operand, segment_ids: Operand, output_dim0: Operand
) -> Expression:
    """The gradient of `sparse_segment_sum` for all `output_dim0` rows; ids may be unsorted."""
    return _dense_grad("SparseSegmentSumGrad", grad, indices, segment_ids, output_dim0)


def sparse_segment_sum_grad_v2(
    grad: Operand, indices: Operand, segment_ids: Operand, dense_output_dim0: Operand
) -> SparseGradient:
    """The rows of `sparse_segment_sum_grad` that `indices` names, and their sorted indices."""
    return _sparse_grad("SparseSegmentSumGradV2", grad, indices, segment_ids, dense_output_dim0)


def sparse_segment_mean(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Like `sparse_segment_sum`, with each row divided by the size of its segment."""
    return _forward("SparseSegmentMean", data, indices, segment_ids, num_segments, sparse_gradient)


def sparse_segment_mean_grad(
    grad: Operand, indices: Operand, segment_ids: Operand, output_dim0: Operand
) -> Expression:
    """The gradient of `sparse_segment_mean` for all `output_dim0` rows; ids may be unsorted."""
    return _dense_grad("SparseSegmentMeanGrad", grad, indices, segment_ids, output_dim0)


def sparse_segment_mean_grad_v2(
    grad: Operand, indices: Operand, segment_ids: Operand, dense_output_dim0: Operand
) -> SparseGradient:
    """The rows of `sparse_segment_mean_grad` that `indices` names, and their sorted indices."""
    return _sparse_grad("SparseSegmentMeanGradV2", grad, indices, segment_ids, dense_output_dim0)


def sparse_segment_sqrt_n(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Like `sparse_segment_sum`, with each row divided by the square root of its segment's size."""
    return _forward("SparseSegmentSqrtN", data, indices, segment_ids, num_segments, sparse_gradient)


def sparse_segment_sqrt_n_grad(
    grad: Operand, indices: Operand, segment_ids: Operand, output_dim0: Operand
) -> Expression:
    """The gradient of `sparse_segment_sqrt_n` for all `output_dim0` rows; ids may be unsorted."""
    return _dense_grad("SparseSegmentSqrtNGrad", grad, indices, segment_ids, output_dim0)


def sparse_segment_sqrt_n_grad_v2(
    grad: Operand, indices: Operand, segment_ids: Operand, dense_output_dim0: Operand
) -> SparseGradient:
    """The rows of `sparse_segment_sqrt_n_grad` that `indices` names, and their sorted indices."""
    return _sparse_grad("SparseSegmentSqrtNGradV2", grad, indices, segment_ids, dense_output_dim0)


def _forward(
    op: str,
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    num_segments: Operand | None,
    sparse_gradient: bool,
) -> Expression:
    inputs = [("data", data), ("indices", indices), ("segment_ids", segment_ids)]
    if num_segments is not None:
        inputs.append(("num_segments", num_segments))
    return _SIGNATURES[op].output(inputs, sparse_gradient=sparse_gradient)


def _dense_grad(op: str, *operands: Operand) -> Expression:
    names = ("grad", "indices", "segment_ids", "output_dim0")
    return _SIGNATURES[op].output(list(zip(names, operands, strict=True)))


def _sparse_grad(op: str, *operands: Operand) -> SparseGradient:
    names = ("grad", "indices", "segment_ids", "dense_output_dim0")
    step = _SIGNATURES[op].step(list(zip(names, operands, strict=True)))
    grad, indices = step.inputs[:2]
    return SparseGradient(Output(step, 0, grad.dtype), Output(step, 1, indices.dtype))


def _backward(step: Step, upstream: Expression) -> dict[int, Gradient]:
    data, indices, segment_ids = step.inputs[:3]
    operands = (upstream, indices, segment_ids, _row_count(data))
    if step.attrs["sparse_gradient"]:
        return {0: _sparse_grad(f"{step.signature.name}GradV2", *operands)}
    return {0: _dense_grad(f"{step.signature.name}Grad", *operands)}


def _row_count(data: Expression) -> Expression:
    """A number where the client knows it, so that a table need not travel for its length."""
    if isinstance(data, (Constant, Resident)) and data.shape:
        return constant(data.shape[0])
    return FirstDim(data)


def _shape(step: Step, shapes: Sequence[PartialShape]) -> PartialShape:
    rows = None
    last = step.inputs[-1]
    if isinstance(last, Constant) and last.dtype in INTEGERS and last.array.size:
        value = int(last.array.flat[-1])
        rows = value if step.names[-1] == "num_segments" else value + 1
    return (rows, *shapes[0][1:])


RULES.update({name: Rule(_backward, _shape) for name in _SIGNATURES if "Grad" not in name})
