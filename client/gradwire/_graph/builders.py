"""Generated from gradwire/_shared/declarations by `make protos`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gradwire._graph.building import build
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import Operand

__all__ = [
    "abs",
    "acos",
    "acosh",
    "adagrad_update",
    "adam_update",
    "add_n",
    "add_v2",
    "arg_max",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "avg_pool",
    "avg_pool_grad",
    "batch_mat_mul_v2",
    "bias_add",
    "bias_add_grad",
    "bitcast",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "cast",
    "ceil",
    "cholesky",
    "concat_v2",
    "conv2d",
    "conv2d_backprop_filter",
    "conv2d_backprop_input",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "cumulative_logsumexp",
    "depthwise_conv2d_native",
    "depthwise_conv2d_native_backprop_filter",
    "depthwise_conv2d_native_backprop_input",
    "div_no_nan",
    "elu",
    "elu_grad",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "fake_quant_with_min_max_args",
    "fake_quant_with_min_max_args_gradient",
    "fake_quant_with_min_max_vars",
    "fake_quant_with_min_max_vars_gradient",
    "fake_quant_with_min_max_vars_per_channel",
    "fake_quant_with_min_max_vars_per_channel_gradient",
    "fill",
    "floor",
    "floor_div",
    "floor_mod",
    "fused_batch_norm_grad_v3",
    "fused_batch_norm_v3",
    "gather_v2",
    "gelu",
    "gelu_grad",
    "greater",
    "greater_equal",
    "invert",
    "leaky_relu",
    "leaky_relu_grad",
    "less",
    "less_equal",
    "linear_recurrence",
    "log",
    "log1p",
    "log_matrix_determinant",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "lower_bound",
    "lrn",
    "lrn_grad",
    "lrn_window_sum",
    "mat_mul",
    "matrix_cofactors",
    "matrix_determinant",
    "matrix_inverse",
    "matrix_solve",
    "matrix_triangular_solve",
    "max",
    "max_pool",
    "max_pool_grad",
    "max_pool_grad_grad",
    "maximum",
    "mean",
    "min",
    "minimum",
    "momentum_update",
    "mul",
    "mul_no_nan",
    "neg",
    "non_max_suppression_v3",
    "not_equal",
    "one_hot",
    "pack",
    "pad_v2",
    "pow",
    "prod",
    "quantize_and_dequantize_v2",
    "quantize_and_dequantize_v3",
    "quantize_and_dequantize_v4",
    "quantize_and_dequantize_v4_grad",
    "range",
    "real_div",
    "reciprocal",
    "reciprocal_grad",
    "relu",
    "relu6",
    "relu6_grad",
    "relu_grad",
    "require_shape",
    "reshape",
    "round",
    "rsqrt",
    "rsqrt_grad",
    "select_v2",
    "selu",
    "selu_grad",
    "sgd_update",
    "shape",
    "sigmoid",
    "sigmoid_grad",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softplus",
    "softplus_grad",
    "softsign",
    "softsign_grad",
    "sparse_fill_empty_rows",
    "sparse_fill_empty_rows_grad",
    "sparse_segment_mean",
    "sparse_segment_mean_grad",
    "sparse_segment_mean_grad_v2",
    "sparse_segment_sqrt_n",
    "sparse_segment_sqrt_n_grad",
    "sparse_segment_sqrt_n_grad_v2",
    "sparse_segment_sum",
    "sparse_segment_sum_grad",
    "sparse_segment_sum_grad_v2",
    "sparse_segment_weighted_sum",
    "sparse_segment_weighted_sum_grad",
    "sparse_segment_weighted_sum_grad_v2",
    "sparse_segment_weights_grad",
    "sparse_softmax_cross_entropy_with_logits",
    "sqrt",
    "sqrt_grad",
    "square",
    "squeeze",
    "stateless_random_normal",
    "stateless_random_uniform",
    "stop_gradient",
    "strided_slice",
    "strided_slice_grad",
    "sub",
    "sum",
    "sum_to_shape",
    "tan",
    "tanh",
    "tanh_grad",
    "top_kv2",
    "transpose",
    "truncate_mod",
    "unsorted_segment_max",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sum",
    "upper_bound",
    "where",
    "xdivy",
]


class QuantizeAndDequantizeV4Grad(NamedTuple):
    input_backprop: Expression
    input_min_backprop: Expression
    input_max_backprop: Expression


class SparseGradient(NamedTuple):
    output: Expression
    sorted_unique_indices: Expression


class SparseFillEmptyRows(NamedTuple):
    output_indices: Expression
    output_values: Expression
    empty_row_indicator: Expression
    reverse_index_map: Expression


class SparseFillEmptyRowsGrad(NamedTuple):
    d_values: Expression
    d_default_value: Expression


class SoftmaxCrossEntropyWithLogits(NamedTuple):
    loss: Expression
    backprop: Expression


class SparseSoftmaxCrossEntropyWithLogits(NamedTuple):
    loss: Expression
    backprop: Expression


class FusedBatchNormV3(NamedTuple):
    y: Expression
    batch_mean: Expression
    batch_variance: Expression
    reserve_space_1: Expression
    reserve_space_2: Expression
    reserve_space_3: Expression


class FusedBatchNormGradV3(NamedTuple):
    x_backprop: Expression
    scale_backprop: Expression
    offset_backprop: Expression
    reserve_space_4: Expression
    reserve_space_5: Expression


class FakeQuantWithMinMaxVarsGradient(NamedTuple):
    backprops_wrt_input: Expression
    backprop_wrt_min: Expression
    backprop_wrt_max: Expression


class FakeQuantWithMinMaxVarsPerChannelGradient(NamedTuple):
    backprops_wrt_input: Expression
    backprop_wrt_min: Expression
    backprop_wrt_max: Expression


class TopKV2(NamedTuple):
    values: Expression
    indices: Expression


class LogMatrixDeterminant(NamedTuple):
    sign: Expression
    log_abs_determinant: Expression


class MomentumUpdate(NamedTuple):
    new_var: Expression
    new_momentum_buffer: Expression


class AdagradUpdate(NamedTuple):
    new_var: Expression
    new_sum: Expression


class AdamUpdate(NamedTuple):
    new_var: Expression
    new_exp_avg: Expression
    new_exp_avg_sq: Expression
    new_step: Expression


def quantize_and_dequantize_v4(
    input: Operand,
    input_min: Operand,
    input_max: Operand,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = 'HALF_TO_EVEN',
    narrow_range: bool = False,
    axis: int = -1,
) -> Expression:
    """Rounds each value to a grid of `num_bits` bits with no zero point, and scales it back.

    With `range_given` values are clamped to the bounds, which are widened until zero lies on the
    grid. Without it the bounds are ignored, and the range is that of the values.

    Args:
        input: Any shape. Float32, float64, float16 or bfloat16.
        input_min: A scalar, or [input.shape[axis]] with an axis. Without range_given it is ignored.
            In the dtype of input.
        input_max: Like input_min. With range_given, a NaN or less than it is an error. In the dtype
            of input.
        signed_input: Whether the grid has negative points. Default true.
        num_bits: 1 to 61 when signed, 1 to 62 when not. Default 8.
        range_given: Whether to clamp to the bounds. If not, a range is its values' own, leaving out
            NaNs. Default false.
        round_mode: How ties are rounded. One of HALF_TO_EVEN or HALF_UP. Default "HALF_TO_EVEN".
        narrow_range: Whether a signed grid drops its lowest point, for symmetry. Default false.
        axis: -1 means one range for the whole tensor, not the last axis. An axis in [0, rank) gives
            each slice along it its own range. Default -1.

    Returns:
        output: Shaped like input. A NaN stays NaN. In the dtype of input.
    """
    return build("QuantizeAndDequantizeV4", (input, input_min, input_max,), (signed_input, num_bits, range_given, round_mode, narrow_range, axis,))[0]


def quantize_and_dequantize_v4_grad(
    gradients: Operand,
    input: Operand,
    input_min: Operand,
    input_max: Operand,
    *,
    axis: int = -1,
) -> QuantizeAndDequantizeV4Grad:
    """The straight-through gradient: `gradients` where `input` is within the bounds, else 0.

    The gradients for the bounds are zeros, so ranges cannot be learned through this op.

    Args:
        gradients: The upstream gradient, shaped like input. In the dtype of input.
        input: The forward op's input. Float32, float64, float16 or bfloat16.
        input_min: Inclusive: a scalar, or [input.shape[axis]] with an axis. In the dtype of input.
        input_max: Like input_min. A NaN in either is an error. In the dtype of input.
        axis: -1 means one range for the whole tensor, not the last axis. An axis in [0, rank) gives
            each slice along it its own range. Default -1.

    Returns:
        input_backprop: gradients times 1 within the bounds, and times 0 outside. In the dtype of
            input.
        input_min_backprop: Zeros shaped like input_min. In the dtype of input.
        input_max_backprop: Zeros shaped like input_max. In the dtype of input.
    """
    return QuantizeAndDequantizeV4Grad(*build("QuantizeAndDequantizeV4Grad", (gradients, input, input_min, input_max,), (axis,)))


def quantize_and_dequantize_v2(
    input: Operand,
    input_min: Operand,
    input_max: Operand,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = 'HALF_TO_EVEN',
    narrow_range: bool = False,
    axis: int = -1,
) -> Expression:
    """The values of QuantizeAndDequantizeV4, with a gradient that passes outside the range too.

    Args:
        input: Any shape. Float32, float64, float16 or bfloat16.
        input_min: A scalar, or [input.shape[axis]] with an axis. Without range_given it is ignored.
            In the dtype of input.
        input_max: Like input_min. With range_given, a NaN or less than it is an error. In the dtype
            of input.
        signed_input: Whether the grid has negative points. Default true.
        num_bits: 1 to 61 when signed, 1 to 62 when not. Default 8.
        range_given: Whether to clamp to the bounds. If not, a range is its values' own, leaving out
            NaNs. Default false.
        round_mode: How ties are rounded. One of HALF_TO_EVEN or HALF_UP. Default "HALF_TO_EVEN".
        narrow_range: Whether a signed grid drops its lowest point, for symmetry. Default false.
        axis: -1 means one range for the whole tensor, not the last axis. An axis in [0, rank) gives
            each slice along it its own range. Default -1.

    Returns:
        output: Shaped like input. A NaN stays NaN. In the dtype of input.
    """
    return build("QuantizeAndDequantizeV2", (input, input_min, input_max,), (signed_input, num_bits, range_given, round_mode, narrow_range, axis,))[0]


def quantize_and_dequantize_v3(
    input: Operand,
    input_min: Operand,
    input_max: Operand,
    num_bits: Operand,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Expression:
    """QuantizeAndDequantizeV2, with `num_bits` as an input and `range_given` on by default.

    Args:
        input: Any shape. Float32, float64, float16 or bfloat16.
        input_min: A scalar, or [input.shape[axis]] with an axis. Without range_given it is ignored.
            In the dtype of input.
        input_max: Like input_min. With range_given, a NaN or less than it is an error. In the dtype
            of input.
        num_bits: A scalar: 1 to 61 when signed, 1 to 62 when not. Integers.
        signed_input: Whether the grid has negative points. Default true.
        range_given: Whether to clamp to the bounds. If not, a range is its values' own, leaving out
            NaNs. Default true.
        narrow_range: Whether a signed grid drops its lowest point, for symmetry. Default false.
        axis: -1 means one range for the whole tensor, not the last axis. An axis in [0, rank) gives
            each slice along it its own range. Default -1.

    Returns:
        output: Shaped like input. A NaN stays NaN. In the dtype of input.
    """
    return build("QuantizeAndDequantizeV3", (input, input_min, input_max, num_bits,), (signed_input, range_given, narrow_range, axis,))[0]


def lrn(
    input: Operand,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    data_format: str = 'NHWC',
) -> Expression:
    """Local response normalization across channels.

    Divides each value by `(bias + alpha * s) ** beta`, where `s` is the sum of squares over the
    channels at most `depth_radius` away.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        depth_radius: The window holds the channels at most this far away. Not negative. Default 5.
        bias: Added to the scaled sum of squares. Default 1.0.
        alpha: Scales the sum of squares. It is not divided by the window's size. Default 1.0.
        beta: The exponent. Default 0.5.
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Shaped like input. In the dtype of input.
    """
    return build("LRN", (input,), (depth_radius, bias, alpha, beta, data_format,))[0]


def lrn_grad(
    input_grads: Operand,
    input_image: Operand,
    output_image: Operand,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    data_format: str = 'NHWC',
) -> Expression:
    """The gradient of LRN. The attrs must be those of the forward op.

    Args:
        input_grads: The upstream gradient, shaped like input_image. In the dtype of input_image.
        input_image: The forward op's input. Rank 4, in data_format. Float32, float64, float16 or
            bfloat16.
        output_image: The forward op's output. It is used as given, not recomputed. In the dtype of
            input_image.
        depth_radius: The window holds the channels at most this far away. Not negative. Default 5.
        bias: Added to the scaled sum of squares. Default 1.0.
        alpha: Scales the sum of squares. It is not divided by the window's size. Default 1.0.
        beta: The exponent. Default 0.5.
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: The gradient for input_image. In the dtype of input_image.
    """
    return build("LRNGrad", (input_grads, input_image, output_image,), (depth_radius, bias, alpha, beta, data_format,))[0]


def lrn_window_sum(
    input: Operand,
    *,
    depth_radius: int = 5,
    data_format: str = 'NHWC',
) -> Expression:
    """The sum over each of LRN's windows, from which its higher derivatives are made.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        depth_radius: The window holds the channels at most this far away. Not negative. Default 5.
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Shaped like input. In the dtype of input.
    """
    return build("LRNWindowSum", (input,), (depth_radius, data_format,))[0]


def sparse_segment_sum(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Row `s` is the sum of `data[indices[i]]` over the entries with `segment_ids[i] == s`.

    Args:
        data: Rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each in [0, data.shape[0]). Integers.
        segment_ids: [N], sorted and not negative. Integers.
        num_segments: A scalar above every id. Default: the last id plus one. Integers.
        sparse_gradient: Whether the chain rule gives only the rows touched. It does not change the
            result. Default false.

    Returns:
        output: [num_segments, *data.shape[1:]]. An empty segment is zeros. In the dtype of data.
    """
    return build("SparseSegmentSum", (data, indices, segment_ids, num_segments,), (sparse_gradient,))[0]


def sparse_segment_sum_grad(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    output_dim0: Operand,
) -> Expression:
    """The gradient of SparseSegmentSum for every row of its data.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [output_dim0, *grad.shape[1:]]. In the dtype of grad.
    """
    return build("SparseSegmentSumGrad", (grad, indices, segment_ids, output_dim0,), ())[0]


def sparse_segment_sum_grad_v2(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    dense_output_dim0: Operand,
) -> SparseGradient:
    """The rows of SparseSegmentSumGrad that `indices` names, whatever `dense_output_dim0` is.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        dense_output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [rows touched, *grad.shape[1:]], in index order. In the dtype of grad.
        sorted_unique_indices: [rows touched]. In the dtype of indices.
    """
    return SparseGradient(*build("SparseSegmentSumGradV2", (grad, indices, segment_ids, dense_output_dim0,), ()))


def sparse_segment_mean(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Row `s` is the mean of `data[indices[i]]` over the entries with `segment_ids[i] == s`.

    Args:
        data: Rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each in [0, data.shape[0]). Integers.
        segment_ids: [N], sorted and not negative. Integers.
        num_segments: A scalar above every id. Default: the last id plus one. Integers.
        sparse_gradient: Whether the chain rule gives only the rows touched. It does not change the
            result. Default false.

    Returns:
        output: [num_segments, *data.shape[1:]]. An empty segment is zeros. In the dtype of data.
    """
    return build("SparseSegmentMean", (data, indices, segment_ids, num_segments,), (sparse_gradient,))[0]


def sparse_segment_mean_grad(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    output_dim0: Operand,
) -> Expression:
    """The gradient of SparseSegmentMean for every row of its data.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [output_dim0, *grad.shape[1:]]. In the dtype of grad.
    """
    return build("SparseSegmentMeanGrad", (grad, indices, segment_ids, output_dim0,), ())[0]


def sparse_segment_mean_grad_v2(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    dense_output_dim0: Operand,
) -> SparseGradient:
    """The rows of SparseSegmentMeanGrad that `indices` names, whatever `dense_output_dim0` is.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        dense_output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [rows touched, *grad.shape[1:]], in index order. In the dtype of grad.
        sorted_unique_indices: [rows touched]. In the dtype of indices.
    """
    return SparseGradient(*build("SparseSegmentMeanGradV2", (grad, indices, segment_ids, dense_output_dim0,), ()))


def sparse_segment_sqrt_n(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Row `s` is the sum of `data[indices[i]]`, divided by the root of their number, over the
    entries with `segment_ids[i] == s`.

    Args:
        data: Rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each in [0, data.shape[0]). Integers.
        segment_ids: [N], sorted and not negative. Integers.
        num_segments: A scalar above every id. Default: the last id plus one. Integers.
        sparse_gradient: Whether the chain rule gives only the rows touched. It does not change the
            result. Default false.

    Returns:
        output: [num_segments, *data.shape[1:]]. An empty segment is zeros. In the dtype of data.
    """
    return build("SparseSegmentSqrtN", (data, indices, segment_ids, num_segments,), (sparse_gradient,))[0]


def sparse_segment_sqrt_n_grad(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    output_dim0: Operand,
) -> Expression:
    """The gradient of SparseSegmentSqrtN for every row of its data.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [output_dim0, *grad.shape[1:]]. In the dtype of grad.
    """
    return build("SparseSegmentSqrtNGrad", (grad, indices, segment_ids, output_dim0,), ())[0]


def sparse_segment_sqrt_n_grad_v2(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    dense_output_dim0: Operand,
) -> SparseGradient:
    """The rows of SparseSegmentSqrtNGrad that `indices` names, whatever `dense_output_dim0` is.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        dense_output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [rows touched, *grad.shape[1:]], in index order. In the dtype of grad.
        sorted_unique_indices: [rows touched]. In the dtype of indices.
    """
    return SparseGradient(*build("SparseSegmentSqrtNGradV2", (grad, indices, segment_ids, dense_output_dim0,), ()))


def sparse_segment_weighted_sum(
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
    weights: Operand,
    *,
    num_segments: Operand | None = None,
    sparse_gradient: bool = False,
) -> Expression:
    """Row `s` is the sum of `weights[i] * data[indices[i]]` over the entries with `segment_ids[i]
    == s`.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        data: Rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each in [0, data.shape[0]). Integers.
        segment_ids: [N], sorted and not negative. Integers.
        weights: [N]. In the dtype of data.
        num_segments: A scalar above every id. Default: the last id plus one. Integers.
        sparse_gradient: Whether the chain rule gives only the rows touched. It does not change the
            result. Default false.

    Returns:
        output: [num_segments, *data.shape[1:]]. An empty segment is zeros. In the dtype of data.
    """
    return build("SparseSegmentWeightedSum", (data, indices, segment_ids, weights, num_segments,), (sparse_gradient,))[0]


def sparse_segment_weighted_sum_grad(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    weights: Operand,
    output_dim0: Operand,
) -> Expression:
    """The gradient of SparseSegmentWeightedSum for every row of its data.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        weights: [N]. In the dtype of grad.
        output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [output_dim0, *grad.shape[1:]]. In the dtype of grad.
    """
    return build("SparseSegmentWeightedSumGrad", (grad, indices, segment_ids, weights, output_dim0,), ())[0]


def sparse_segment_weighted_sum_grad_v2(
    grad: Operand,
    indices: Operand,
    segment_ids: Operand,
    weights: Operand,
    dense_output_dim0: Operand,
) -> SparseGradient:
    """The rows of SparseSegmentWeightedSumGrad that `indices` names, whatever `dense_output_dim0`
    is.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.
        weights: [N]. In the dtype of grad.
        dense_output_dim0: The rows of the forward op's data, a scalar. Integers.

    Returns:
        output: [rows touched, *grad.shape[1:]], in index order. In the dtype of grad.
        sorted_unique_indices: [rows touched]. In the dtype of indices.
    """
    return SparseGradient(*build("SparseSegmentWeightedSumGradV2", (grad, indices, segment_ids, weights, dense_output_dim0,), ()))


def sparse_segment_weights_grad(
    grad: Operand,
    data: Operand,
    indices: Operand,
    segment_ids: Operand,
) -> Expression:
    """The gradient of SparseSegmentWeightedSum for its weights.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        grad: The upstream gradient, of rank 1 or more. Float32, float64, float16 or bfloat16.
        data: Rank 1 or more. In the dtype of grad.
        indices: [N], each a row of the forward op's data. Integers.
        segment_ids: [N], each in [0, grad.shape[0]), in any order. Integers.

    Returns:
        output: [N]: the dot product of grad[segment_ids[i]] and data[indices[i]]. In the dtype of
            grad.
    """
    return build("SparseSegmentWeightsGrad", (grad, data, indices, segment_ids,), ())[0]


def sparse_fill_empty_rows(
    indices: Operand,
    values: Operand,
    dense_shape: Operand,
    default_value: Operand,
) -> SparseFillEmptyRows:
    """Gives each empty row `r` of a sparse tensor the entry `[r, 0, ...]` with `default_value`.

    Args:
        indices: [N, rank]. The first column is in [0, dense_shape[0]), in any order. Integers.
        values: [N]. Float32, float64, float16, bfloat16, int32 or int64.
        dense_shape: [rank], with a rank of 1 or more. Integers.
        default_value: A scalar. In the dtype of values.

    Returns:
        output_indices: [N + empty rows, rank]: ordered by row, and in input order within a row.
            Int64.
        output_values: [N + empty rows]. In the dtype of values.
        empty_row_indicator: [dense_shape[0]]: whether the row was empty. Bool.
        reverse_index_map: [N]: where each input entry went. Int64.
    """
    return SparseFillEmptyRows(*build("SparseFillEmptyRows", (indices, values, dense_shape, default_value,), ()))


def sparse_fill_empty_rows_grad(
    reverse_index_map: Operand,
    grad_values: Operand,
) -> SparseFillEmptyRowsGrad:
    """The gradient of SparseFillEmptyRows.

    Args:
        reverse_index_map: [N], each in [0, len(grad_values)). An entry may repeat. Integers.
        grad_values: The upstream gradient, a vector. Float32, float64, float16, bfloat16, int32 or
            int64.

    Returns:
        d_values: [N]: grad_values[reverse_index_map]. In the dtype of grad_values.
        d_default_value: A scalar: the sum of the entries that the map does not name. In the dtype
            of grad_values.
    """
    return SparseFillEmptyRowsGrad(*build("SparseFillEmptyRowsGrad", (reverse_index_map, grad_values,), ()))


def add_n(
    inputs: Sequence[Operand],
) -> Expression:
    """Adds one or more tensors of one shape and dtype, in order.

    Args:
        inputs: One or more tensors of one shape. Float32, float64, float16, bfloat16, int32 or
            int64.

    Returns:
        sum: Shaped like the inputs. In the dtype of inputs.
    """
    return build("AddN", (inputs,), ())[0]


def add_v2(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x + y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("AddV2", (x, y,), ())[0]


def sub(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x - y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("Sub", (x, y,), ())[0]


def mul(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x * y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("Mul", (x, y,), ())[0]


def mul_no_nan(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `0 if y == 0 else x * y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16 or bfloat16.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("MulNoNan", (x, y,), ())[0]


def real_div(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x / y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16 or bfloat16.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("RealDiv", (x, y,), ())[0]


def xdivy(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `0 if x == 0 else x / y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16 or bfloat16.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("Xdivy", (x, y,), ())[0]


def div_no_nan(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `0 if y == 0 else x / y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16 or bfloat16.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("DivNoNan", (x, y,), ())[0]


def floor_div(
    x: Operand,
    y: Operand,
) -> Expression:
    """An integer divisor of 0 is an error. Each element is `x // y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("FloorDiv", (x, y,), ())[0]


def floor_mod(
    x: Operand,
    y: Operand,
) -> Expression:
    """An integer divisor of 0 is an error. Each element is `x % y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("FloorMod", (x, y,), ())[0]


def truncate_mod(
    x: Operand,
    y: Operand,
) -> Expression:
    """The remainder with the sign of x. An integer divisor of 0 is an error. Each element is
    `fmod(x, y)`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("TruncateMod", (x, y,), ())[0]


def pow(
    x: Operand,
    y: Operand,
) -> Expression:
    """A negative integer exponent is an error. Each element is `x ** y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("Pow", (x, y,), ())[0]


def maximum(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `maximum(x, y)`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("Maximum", (x, y,), ())[0]


def minimum(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `minimum(x, y)`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("Minimum", (x, y,), ())[0]


def neg(
    x: Operand,
) -> Expression:
    """Each element is `-x`.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Neg", (x,), ())[0]


def abs(
    x: Operand,
) -> Expression:
    """Each element is `abs(x)`.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Abs", (x,), ())[0]


def sign(
    x: Operand,
) -> Expression:
    """Each element is `sign(x)`.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Sign", (x,), ())[0]


def floor(
    x: Operand,
) -> Expression:
    """Each element is `floor(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Floor", (x,), ())[0]


def ceil(
    x: Operand,
) -> Expression:
    """Each element is `ceil(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Ceil", (x,), ())[0]


def round(
    x: Operand,
) -> Expression:
    """Halves go to even. Each element is `rint(x)`.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Round", (x,), ())[0]


def square(
    x: Operand,
) -> Expression:
    """Each element is `x * x`.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Square", (x,), ())[0]


def exp(
    x: Operand,
) -> Expression:
    """Each element is `exp(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Exp", (x,), ())[0]


def expm1(
    x: Operand,
) -> Expression:
    """Each element is `expm1(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Expm1", (x,), ())[0]


def log(
    x: Operand,
) -> Expression:
    """Each element is `log(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Log", (x,), ())[0]


def log1p(
    x: Operand,
) -> Expression:
    """Each element is `log1p(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Log1p", (x,), ())[0]


def erf(
    x: Operand,
) -> Expression:
    """Each element is `erf(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Erf", (x,), ())[0]


def less(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x < y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. Bool.
    """
    return build("Less", (x, y,), ())[0]


def less_equal(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x <= y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. Bool.
    """
    return build("LessEqual", (x, y,), ())[0]


def greater(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x > y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. Bool.
    """
    return build("Greater", (x, y,), ())[0]


def greater_equal(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x >= y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. Bool.
    """
    return build("GreaterEqual", (x, y,), ())[0]


def equal(
    x: Operand,
    y: Operand,
    *,
    incompatible_shape_error: bool = True,
) -> Expression:
    """Each element is `x == y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32, int64 or bool.
        y: The inputs' shapes broadcast. In the dtype of x.
        incompatible_shape_error: If false, shapes that do not broadcast count as unequal, and the
            result is a scalar. Default true.

    Returns:
        z: Shaped like the inputs. Bool.
    """
    return build("Equal", (x, y,), (incompatible_shape_error,))[0]


def not_equal(
    x: Operand,
    y: Operand,
    *,
    incompatible_shape_error: bool = True,
) -> Expression:
    """Each element is `x != y`.

    Args:
        x: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32, int64 or bool.
        y: The inputs' shapes broadcast. In the dtype of x.
        incompatible_shape_error: If false, shapes that do not broadcast count as unequal, and the
            result is a scalar. Default true.

    Returns:
        z: Shaped like the inputs. Bool.
    """
    return build("NotEqual", (x, y,), (incompatible_shape_error,))[0]


def logical_and(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x and y`.

    Args:
        x: The inputs' shapes broadcast. Bool.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("LogicalAnd", (x, y,), ())[0]


def logical_or(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `x or y`.

    Args:
        x: The inputs' shapes broadcast. Bool.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("LogicalOr", (x, y,), ())[0]


def logical_not(
    x: Operand,
) -> Expression:
    """Each element is `not x`.

    Args:
        x: Any shape. Bool.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("LogicalNot", (x,), ())[0]


def bitwise_and(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `bitwise_and(x, y)`.

    Args:
        x: The inputs' shapes broadcast. Int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("BitwiseAnd", (x, y,), ())[0]


def bitwise_or(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `bitwise_or(x, y)`.

    Args:
        x: The inputs' shapes broadcast. Int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("BitwiseOr", (x, y,), ())[0]


def bitwise_xor(
    x: Operand,
    y: Operand,
) -> Expression:
    """Each element is `bitwise_xor(x, y)`.

    Args:
        x: The inputs' shapes broadcast. Int32 or int64.
        y: The inputs' shapes broadcast. In the dtype of x.

    Returns:
        z: Shaped like the inputs. In the dtype of x.
    """
    return build("BitwiseXor", (x, y,), ())[0]


def invert(
    x: Operand,
) -> Expression:
    """Each element is `invert(x)`.

    Args:
        x: Any shape. Int32 or int64.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Invert", (x,), ())[0]


def select_v2(
    condition: Operand,
    t: Operand,
    e: Operand,
) -> Expression:
    """Each element is `t if condition else e`.

    Args:
        condition: The inputs' shapes broadcast. Bool.
        t: The inputs' shapes broadcast. Float32, float64, float16, bfloat16, int32, int64 or bool.
        e: The inputs' shapes broadcast. In the dtype of t.

    Returns:
        output: Shaped like the inputs. In the dtype of t.
    """
    return build("SelectV2", (condition, t, e,), ())[0]


def cast(
    x: Operand,
    DstT: DTypeLike,
    *,
    Truncate: bool = False,
) -> Expression:
    """Converts each element to another dtype.

    A float becomes an integer by dropping its fraction. Out of range it gives the nearest integer
    of that dtype, and a NaN gives 0. Anything but 0 is true.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        DstT: The result's dtype. One of float32, float64, float16, bfloat16, int32, int64 or bool.
            Required.
        Truncate: Whether a narrower float drops digits instead of rounding. Default false.

    Returns:
        y: Shaped like x. In the dtype of DstT.
    """
    return build("Cast", (x,), (DstT, Truncate,))[0]


def bitcast(
    input: Operand,
    type: DTypeLike,
) -> Expression:
    """Reads each element's bits as another dtype of the same size. No gradient passes.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        type: The result's dtype. One of float32, float64, float16, bfloat16, int32 or int64.
            Required.

    Returns:
        output: Shaped like input. In the dtype of type.
    """
    return build("Bitcast", (input,), (type,))[0]


def stop_gradient(
    input: Operand,
) -> Expression:
    """Gives its input, and a gradient of zero.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.

    Returns:
        output: The input. In the dtype of input.
    """
    return build("StopGradient", (input,), ())[0]


def relu(
    features: Operand,
) -> Expression:
    """Each element is `maximum(features, 0)`.

    Args:
        features: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Relu", (features,), ())[0]


def relu_grad(
    gradients: Operand,
    features: Operand,
) -> Expression:
    """The gradient of Relu, where `features` is its input. Each element is `gradients if features >
    0 else 0`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16, bfloat16, int32 or int64.
        features: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("ReluGrad", (gradients, features,), ())[0]


def relu6(
    features: Operand,
) -> Expression:
    """Each element is `minimum(maximum(features, 0), 6)`.

    Args:
        features: Any shape. Float32, float64, float16, bfloat16, int32 or int64.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Relu6", (features,), ())[0]


def relu6_grad(
    gradients: Operand,
    features: Operand,
) -> Expression:
    """The gradient of Relu6, where `features` is its input. Each element is `gradients if features
    > 0 and features < 6 else 0`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16, bfloat16, int32 or int64.
        features: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("Relu6Grad", (gradients, features,), ())[0]


def leaky_relu(
    features: Operand,
    *,
    alpha: float = 0.2,
) -> Expression:
    """Each element is `features if features > 0 else features * alpha`.

    Args:
        features: Any shape. Float32, float64, float16 or bfloat16.
        alpha: The slope below zero. Default 0.2.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("LeakyRelu", (features,), (alpha,))[0]


def leaky_relu_grad(
    gradients: Operand,
    features: Operand,
    *,
    alpha: float = 0.2,
) -> Expression:
    """The gradient of LeakyRelu, where `features` is its input. Each element is `gradients if
    features > 0 else gradients * alpha`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16 or bfloat16.
        features: The inputs have one shape. In the dtype of gradients.
        alpha: The slope below zero. Default 0.2.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("LeakyReluGrad", (gradients, features,), (alpha,))[0]


def elu(
    features: Operand,
) -> Expression:
    """Each element is `expm1(features) if features < 0 else features`.

    Args:
        features: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Elu", (features,), ())[0]


def elu_grad(
    gradients: Operand,
    outputs: Operand,
) -> Expression:
    """The gradient of Elu, where `outputs` is its output. Each element is `0 if gradients == 0 else
    gradients * (outputs + 1) if outputs < 0 else gradients`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16 or bfloat16.
        outputs: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("EluGrad", (gradients, outputs,), ())[0]


def selu(
    features: Operand,
) -> Expression:
    """Each element is `1.7580993408473768 * expm1(features) if features < 0 else 1.0507009873554805
    * features`.

    Args:
        features: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Selu", (features,), ())[0]


def selu_grad(
    gradients: Operand,
    outputs: Operand,
) -> Expression:
    """The gradient of Selu, where `outputs` is its output. Each element is `0 if gradients == 0
    else gradients * (outputs + 1.7580993408473768 if outputs < 0 else 1.0507009873554805)`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16 or bfloat16.
        outputs: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("SeluGrad", (gradients, outputs,), ())[0]


def softplus(
    features: Operand,
) -> Expression:
    """Each element is `maximum(features, 0) + log1p(exp(-abs(features)))`.

    Args:
        features: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Softplus", (features,), ())[0]


def softplus_grad(
    gradients: Operand,
    features: Operand,
) -> Expression:
    """The gradient of Softplus, where `features` is its input. Each element is `0 if gradients == 0
    else gradients / (1 + exp(-features))`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16 or bfloat16.
        features: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("SoftplusGrad", (gradients, features,), ())[0]


def softsign(
    features: Operand,
) -> Expression:
    """Each element is `features / (1 + abs(features))`.

    Args:
        features: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Softsign", (features,), ())[0]


def softsign_grad(
    gradients: Operand,
    features: Operand,
) -> Expression:
    """The gradient of Softsign, where `features` is its input. Each element is `0 if gradients == 0
    else gradients / ((1 + abs(features)) * (1 + abs(features)))`.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16 or bfloat16.
        features: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("SoftsignGrad", (gradients, features,), ())[0]


def gelu(
    features: Operand,
) -> Expression:
    """Each element is `features * (0.5 + 0.5 * erf(features * 0.7071067811865476))`.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        features: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        activations: Shaped like the inputs. In the dtype of features.
    """
    return build("Gelu", (features,), ())[0]


def gelu_grad(
    gradients: Operand,
    features: Operand,
) -> Expression:
    """The gradient of Gelu, where `features` is its input. Each element is `0 if gradients == 0
    else gradients * (0.5 + 0.5 * erf(features * 0.7071067811865476) + features * 0.3989422804014327
    * exp(-0.5 * features * features))`.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        gradients: The inputs have one shape. Float32, float64, float16 or bfloat16.
        features: The inputs have one shape. In the dtype of gradients.

    Returns:
        backprops: Shaped like the inputs. In the dtype of gradients.
    """
    return build("GeluGrad", (gradients, features,), ())[0]


def sigmoid(
    x: Operand,
) -> Expression:
    """Each element is `1 / (1 + exp(-x))`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Sigmoid", (x,), ())[0]


def sigmoid_grad(
    y: Operand,
    dy: Operand,
) -> Expression:
    """The gradient of Sigmoid, where `y` is its output. Each element is `0 if dy == 0 else dy * y *
    (1 - y)`.

    Args:
        y: The inputs have one shape. Float32, float64, float16 or bfloat16.
        dy: The inputs have one shape. In the dtype of y.

    Returns:
        z: Shaped like the inputs. In the dtype of y.
    """
    return build("SigmoidGrad", (y, dy,), ())[0]


def tanh(
    x: Operand,
) -> Expression:
    """Each element is `tanh(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Tanh", (x,), ())[0]


def tanh_grad(
    y: Operand,
    dy: Operand,
) -> Expression:
    """The gradient of Tanh, where `y` is its output. Each element is `0 if dy == 0 else dy * (1 - y
    * y)`.

    Args:
        y: The inputs have one shape. Float32, float64, float16 or bfloat16.
        dy: The inputs have one shape. In the dtype of y.

    Returns:
        z: Shaped like the inputs. In the dtype of y.
    """
    return build("TanhGrad", (y, dy,), ())[0]


def sqrt(
    x: Operand,
) -> Expression:
    """Each element is `sqrt(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Sqrt", (x,), ())[0]


def sqrt_grad(
    y: Operand,
    dy: Operand,
) -> Expression:
    """The gradient of Sqrt, where `y` is its output. Each element is `0 if dy == 0 else 0.5 * dy /
    y`.

    Args:
        y: The inputs have one shape. Float32, float64, float16 or bfloat16.
        dy: The inputs have one shape. In the dtype of y.

    Returns:
        z: Shaped like the inputs. In the dtype of y.
    """
    return build("SqrtGrad", (y, dy,), ())[0]


def rsqrt(
    x: Operand,
) -> Expression:
    """Each element is `1 / sqrt(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Rsqrt", (x,), ())[0]


def rsqrt_grad(
    y: Operand,
    dy: Operand,
) -> Expression:
    """The gradient of Rsqrt, where `y` is its output. Each element is `0 if dy == 0 else -0.5 * (dy
    * y) * (y * y)`.

    Args:
        y: The inputs have one shape. Float32, float64, float16 or bfloat16.
        dy: The inputs have one shape. In the dtype of y.

    Returns:
        z: Shaped like the inputs. In the dtype of y.
    """
    return build("RsqrtGrad", (y, dy,), ())[0]


def reciprocal(
    x: Operand,
) -> Expression:
    """Each element is `1 / x`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Reciprocal", (x,), ())[0]


def reciprocal_grad(
    y: Operand,
    dy: Operand,
) -> Expression:
    """The gradient of Reciprocal, where `y` is its output. Each element is `0 if dy == 0 else -dy *
    y * y`.

    Args:
        y: The inputs have one shape. Float32, float64, float16 or bfloat16.
        dy: The inputs have one shape. In the dtype of y.

    Returns:
        z: Shaped like the inputs. In the dtype of y.
    """
    return build("ReciprocalGrad", (y, dy,), ())[0]


def bias_add(
    value: Operand,
    bias: Operand,
    *,
    data_format: str = 'NHWC',
) -> Expression:
    """Adds a bias to each channel.

    Args:
        value: Rank 2 or more. Float32, float64, float16, bfloat16, int32 or int64.
        bias: [channels]. In the dtype of value.
        data_format: Channels are the last axis in NHWC, and axis 1 in NCHW. One of NHWC or NCHW.
            Default "NHWC".

    Returns:
        output: Shaped like value. In the dtype of value.
    """
    return build("BiasAdd", (value, bias,), (data_format,))[0]


def bias_add_grad(
    out_backprop: Operand,
    *,
    data_format: str = 'NHWC',
) -> Expression:
    """The gradient of BiasAdd for its bias: the sum over every axis but the channels'.

    Args:
        out_backprop: The upstream gradient, of rank 2 or more. Float32, float64, float16, bfloat16,
            int32 or int64.
        data_format: Channels are the last axis in NHWC, and axis 1 in NCHW. One of NHWC or NCHW.
            Default "NHWC".

    Returns:
        output: [channels]. In the dtype of out_backprop.
    """
    return build("BiasAddGrad", (out_backprop,), (data_format,))[0]


def mat_mul(
    a: Operand,
    b: Operand,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expression:
    """The product of two matrices.

    Args:
        a: [rows, inner]. Float32, float64, float16, bfloat16, int32 or int64.
        b: [inner, columns]. In the dtype of a.
        transpose_a: Whether the last two axes of a are swapped first. Default false.
        transpose_b: Whether the last two axes of b are swapped first. Default false.

    Returns:
        product: [rows, columns]. In the dtype of a.
    """
    return build("MatMul", (a, b,), (transpose_a, transpose_b,))[0]


def batch_mat_mul_v2(
    x: Operand,
    y: Operand,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
) -> Expression:
    """Products of matrices, whose leading dimensions broadcast.

    Args:
        x: [..., rows, inner]. Float32, float64, float16, bfloat16, int32 or int64.
        y: [..., inner, columns]. In the dtype of x.
        adj_x: Whether the last two axes of x are swapped first. Default false.
        adj_y: Whether the last two axes of y are swapped first. Default false.

    Returns:
        output: [..., rows, columns]. In the dtype of x.
    """
    return build("BatchMatMulV2", (x, y,), (adj_x, adj_y,))[0]


def sum(
    input: Operand,
    axis: Operand,
    *,
    keep_dims: bool = False,
) -> Expression:
    """The sum over some axes.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        axis: One axis, or a vector of distinct axes. Integers.
        keep_dims: Whether those axes stay, with a length of 1. Default false.

    Returns:
        output: Shaped like input, without those axes. In the dtype of input.
    """
    return build("Sum", (input, axis,), (keep_dims,))[0]


def mean(
    input: Operand,
    axis: Operand,
    *,
    keep_dims: bool = False,
) -> Expression:
    """The mean over some axes. That of integers is rounded toward zero.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        axis: One axis, or a vector of distinct axes. Integers.
        keep_dims: Whether those axes stay, with a length of 1. Default false.

    Returns:
        output: Shaped like input, without those axes. In the dtype of input.
    """
    return build("Mean", (input, axis,), (keep_dims,))[0]


def prod(
    input: Operand,
    axis: Operand,
    *,
    keep_dims: bool = False,
) -> Expression:
    """The product over some axes.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        axis: One axis, or a vector of distinct axes. Integers.
        keep_dims: Whether those axes stay, with a length of 1. Default false.

    Returns:
        output: Shaped like input, without those axes. In the dtype of input.
    """
    return build("Prod", (input, axis,), (keep_dims,))[0]


def max(
    input: Operand,
    axis: Operand,
    *,
    keep_dims: bool = False,
) -> Expression:
    """The maximum over some axes. A NaN wins.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        axis: One axis, or a vector of distinct axes. Integers.
        keep_dims: Whether those axes stay, with a length of 1. Default false.

    Returns:
        output: Shaped like input, without those axes. In the dtype of input.
    """
    return build("Max", (input, axis,), (keep_dims,))[0]


def min(
    input: Operand,
    axis: Operand,
    *,
    keep_dims: bool = False,
) -> Expression:
    """The minimum over some axes. A NaN wins.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        axis: One axis, or a vector of distinct axes. Integers.
        keep_dims: Whether those axes stay, with a length of 1. Default false.

    Returns:
        output: Shaped like input, without those axes. In the dtype of input.
    """
    return build("Min", (input, axis,), (keep_dims,))[0]


def arg_max(
    input: Operand,
    dimension: Operand,
    *,
    output_type: DTypeLike = np.int64,
) -> Expression:
    """The position of the first maximum along an axis. A NaN counts as minus infinity.

    Args:
        input: Rank 1 or more. Float32, float64, float16, bfloat16, int32 or int64.
        dimension: An axis that is not empty. Integers.
        output_type: The result's dtype. One of int32 or int64. Default int64.

    Returns:
        output: Shaped like input, without that axis. In the dtype of output_type.
    """
    return build("ArgMax", (input, dimension,), (output_type,))[0]


def sum_to_shape(
    input: Operand,
    shape: Operand,
) -> Expression:
    """Undoes a broadcast, by summing over the axes along which `shape` would be repeated.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32 or int64.
        shape: A shape that broadcasts to that of input. Integers.

    Returns:
        output: Of that shape. In the dtype of input.
    """
    return build("SumToShape", (input, shape,), ())[0]


def softmax(
    logits: Operand,
) -> Expression:
    """`exp(logits)`, scaled so that it sums to 1 along the last axis.

    Args:
        logits: [..., classes]. Float32, float64, float16 or bfloat16.

    Returns:
        softmax: Shaped like logits. In the dtype of logits.
    """
    return build("Softmax", (logits,), ())[0]


def log_softmax(
    logits: Operand,
) -> Expression:
    """The logarithm of Softmax, without its underflow.

    Args:
        logits: [..., classes]. Float32, float64, float16 or bfloat16.

    Returns:
        logsoftmax: Shaped like logits. In the dtype of logits.
    """
    return build("LogSoftmax", (logits,), ())[0]


def softmax_cross_entropy_with_logits(
    features: Operand,
    labels: Operand,
) -> SoftmaxCrossEntropyWithLogits:
    """Each row's `-sum(labels * log_softmax(features))`, and its gradient.

    A row of `labels` may have any sum, and a class whose label is 0 adds nothing.

    Args:
        features: [batch, classes]: the logits. Float32, float64, float16 or bfloat16.
        labels: [batch, classes]: probabilities or weights. The two shapes broadcast. In the dtype
            of features.

    Returns:
        loss: [batch]. In the dtype of features.
        backprop: [batch, classes]: `sum(labels) * softmax - labels`. In the dtype of features.
    """
    return SoftmaxCrossEntropyWithLogits(*build("SoftmaxCrossEntropyWithLogits", (features, labels,), ()))


def sparse_softmax_cross_entropy_with_logits(
    features: Operand,
    labels: Operand,
) -> SparseSoftmaxCrossEntropyWithLogits:
    """Each row's `-log_softmax(features)[label]`, and its gradient.

    Args:
        features: [batch, classes]: the logits. Float32, float64, float16 or bfloat16.
        labels: [batch], each in [0, classes). Integers.

    Returns:
        loss: [batch]. In the dtype of features.
        backprop: [batch, classes]: the softmax, minus 1 at the label. In the dtype of features.
    """
    return SparseSoftmaxCrossEntropyWithLogits(*build("SparseSoftmaxCrossEntropyWithLogits", (features, labels,), ()))


def shape(
    input: Operand,
    *,
    out_type: DTypeLike = np.int32,
) -> Expression:
    """The shape of a tensor. It costs nothing at run time.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        out_type: The result's dtype. One of int32 or int64. Default int32.

    Returns:
        output: [rank of input]. In the dtype of out_type.
    """
    return build("Shape", (input,), (out_type,))[0]


def reshape(
    tensor: Operand,
    shape: Operand,
) -> Expression:
    """The same elements in another shape, without a copy.

    Args:
        tensor: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        shape: A vector. One -1 stands for what is left. Integers.

    Returns:
        output: Of that shape. In the dtype of tensor.
    """
    return build("Reshape", (tensor, shape,), ())[0]


def require_shape(
    input: Operand,
    shape: Operand,
    *,
    label: str = 'input',
    message: str = '',
) -> Expression:
    """Gives its input, and fails unless it has this shape. It costs nothing at run time.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        shape: A vector. A -1 stands for any length. Integers.
        label: What an error calls the input. Default "input".
        message: If not empty, the error says this in place of the shapes. Default "".

    Returns:
        output: The input. In the dtype of input.
    """
    return build("RequireShape", (input, shape,), (label, message,))[0]


def transpose(
    x: Operand,
    perm: Operand,
) -> Expression:
    """Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.

    Args:
        x: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        perm: Each axis of x once. Integers.

    Returns:
        y: With the dimensions in that order. In the dtype of x.
    """
    return build("Transpose", (x, perm,), ())[0]


def expand_dims(
    input: Operand,
    axis: Operand,
) -> Expression:
    """Inserts an axis of length 1, without a copy.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        axis: Its place in the result. Integers.

    Returns:
        output: With one more axis. In the dtype of input.
    """
    return build("ExpandDims", (input, axis,), ())[0]


def squeeze(
    input: Operand,
    *,
    axis: Sequence[int] = (),
) -> Expression:
    """Removes axes of length 1, without a copy.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        axis: The axes to remove. None at all means each one of length 1. Default [].

    Returns:
        output: Without those axes. In the dtype of input.
    """
    return build("Squeeze", (input,), (axis,))[0]


def broadcast_to(
    input: Operand,
    shape: Operand,
) -> Expression:
    """Repeats a tensor to fill a shape.

    Args:
        input: A shape that broadcasts to it. Float32, float64, float16, bfloat16, int32, int64 or
            bool.
        shape: A vector. Integers.

    Returns:
        output: Of that shape. In the dtype of input.
    """
    return build("BroadcastTo", (input, shape,), ())[0]


def concat_v2(
    values: Sequence[Operand],
    axis: Operand,
) -> Expression:
    """Joins tensors along an axis that they have.

    Args:
        values: One or more tensors of one shape, but for the axis. Float32, float64, float16,
            bfloat16, int32, int64 or bool.
        axis: A scalar. Integers.

    Returns:
        output: As long along the axis as all of them. In the dtype of values.
    """
    return build("ConcatV2", (values, axis,), ())[0]


def pack(
    values: Sequence[Operand],
    *,
    axis: int = 0,
) -> Expression:
    """Stacks tensors along a new axis.

    Args:
        values: One or more tensors of one shape. Float32, float64, float16, bfloat16, int32, int64
            or bool.
        axis: The new axis's place in the result. Default 0.

    Returns:
        output: With one more axis. In the dtype of values.
    """
    return build("Pack", (values,), (axis,))[0]


def pad_v2(
    input: Operand,
    paddings: Operand,
    constant_values: Operand,
) -> Expression:
    """Surrounds a tensor with a constant.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        paddings: [rank of input, 2]: how much goes before and after, on each axis. Integers.
        constant_values: A scalar. In the dtype of input.

    Returns:
        output: Larger by the paddings. In the dtype of input.
    """
    return build("PadV2", (input, paddings, constant_values,), ())[0]


def fill(
    dims: Operand,
    value: Operand,
) -> Expression:
    """A tensor that holds one value throughout.

    Args:
        dims: A vector. Integers.
        value: A scalar. Float32, float64, float16, bfloat16, int32, int64 or bool.

    Returns:
        output: Of shape dims. In the dtype of value.
    """
    return build("Fill", (dims, value,), ())[0]


def range(
    start: Operand,
    limit: Operand,
    delta: Operand,
) -> Expression:
    """`start`, `start + delta` and so on, up to but without `limit`.

    Args:
        start: A finite scalar. Float32, float64, float16, bfloat16, int32 or int64.
        limit: A finite scalar. In the dtype of start.
        delta: A finite scalar. In the dtype of start.

    Returns:
        output: A vector. In the dtype of start.
    """
    return build("Range", (start, limit, delta,), ())[0]


def strided_slice(
    input: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Expression:
    """NumPy's basic slicing, which `x[...]` builds.

    Args:
        input: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.
        begin: A vector: where each slice starts. Negative values count from the end. Integers.
        end: Like begin: where each slice stops. Integers.
        strides: Like begin: each slice's step, which is not 0. Integers.
        begin_mask: Bit i ignores begin[i], and starts at the first element. Default 0.
        end_mask: Bit i ignores end[i], and goes on through the last element. Default 0.
        ellipsis_mask: Bit i stands for all the axes that are not named. At most one is set. Default
            0.
        new_axis_mask: Bit i inserts an axis of length 1. Default 0.
        shrink_axis_mask: Bit i takes the element at begin[i], and drops the axis. Default 0.

    Returns:
        output: The slice. In the dtype of input.
    """
    return build("StridedSlice", (input, begin, end, strides,), (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask,))[0]


def strided_slice_grad(
    shape: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand,
    dy: Operand,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Expression:
    """The gradient of StridedSlice: zeros, with `dy` where the slice was.

    Args:
        shape: The shape that was sliced. Integers.
        begin: A vector: where each slice starts. Negative values count from the end. Integers.
        end: Like begin: where each slice stops. Integers.
        strides: Like begin: each slice's step, which is not 0. Integers.
        dy: The upstream gradient, shaped like the slice. Float32, float64, float16, bfloat16,
            int32, int64 or bool.
        begin_mask: Bit i ignores begin[i], and starts at the first element. Default 0.
        end_mask: Bit i ignores end[i], and goes on through the last element. Default 0.
        ellipsis_mask: Bit i stands for all the axes that are not named. At most one is set. Default
            0.
        new_axis_mask: Bit i inserts an axis of length 1. Default 0.
        shrink_axis_mask: Bit i takes the element at begin[i], and drops the axis. Default 0.

    Returns:
        output: Of that shape. In the dtype of dy.
    """
    return build("StridedSliceGrad", (shape, begin, end, strides, dy,), (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask,))[0]


def one_hot(
    indices: Operand,
    depth: Operand,
    on_value: Operand,
    off_value: Operand,
    *,
    axis: int = -1,
) -> Expression:
    """`on_value` at each index along a new axis, and `off_value` elsewhere.

    Args:
        indices: Any shape. One outside [0, depth) gives off_value throughout. Integers.
        depth: A scalar: the new axis's length. Integers.
        on_value: A scalar. Float32, float64, float16, bfloat16, int32, int64 or bool.
        off_value: A scalar. In the dtype of on_value.
        axis: The new axis's place in the result; -1 is the last. Default -1.

    Returns:
        output: Shaped like indices, with one more axis. In the dtype of on_value.
    """
    return build("OneHot", (indices, depth, on_value, off_value,), (axis,))[0]


def gather_v2(
    params: Operand,
    indices: Operand,
    axis: Operand,
    *,
    batch_dims: int = 0,
) -> Expression:
    """Takes slices of `params` along an axis.

    Args:
        params: Rank 1 or more. Float32, float64, float16, bfloat16, int32, int64 or bool.
        indices: Any shape, each in [0, params.shape[axis]). Integers.
        axis: A scalar. Integers.
        batch_dims: How many leading axes params and indices share. Default 0.

    Returns:
        output: Shaped like params, with the dimensions of indices for the axis. In the dtype of
            params.
    """
    return build("GatherV2", (params, indices, axis,), (batch_dims,))[0]


def unsorted_segment_sum(
    data: Operand,
    segment_ids: Operand,
    num_segments: Operand,
) -> Expression:
    """Row `s` is the sum of the slices of `data` whose id is `s`.

    Args:
        data: Its shape starts with that of segment_ids. Float32, float64, float16, bfloat16, int32
            or int64.
        segment_ids: Each below num_segments. A negative one drops its slice. Integers.
        num_segments: A scalar. Integers.

    Returns:
        output: [num_segments, ...]. An empty segment gives zeros. In the dtype of data.
    """
    return build("UnsortedSegmentSum", (data, segment_ids, num_segments,), ())[0]


def stateless_random_uniform(
    shape: Operand,
    seed: Operand,
    *,
    dtype: DTypeLike = np.float32,
) -> Expression:
    """Uniform values in [0, 1). The same seed gives the same values, which are not TensorFlow's.

    Args:
        shape: A vector. Integers.
        seed: [2]. Integers.
        dtype: The result's dtype. One of float32, float64, float16 or bfloat16. Default float32.

    Returns:
        output: Of that shape. In the dtype of dtype.
    """
    return build("StatelessRandomUniform", (shape, seed,), (dtype,))[0]


def stateless_random_normal(
    shape: Operand,
    seed: Operand,
    *,
    dtype: DTypeLike = np.float32,
) -> Expression:
    """Standard normal values. The same seed gives the same values, which are not TensorFlow's.

    Args:
        shape: A vector. Integers.
        seed: [2]. Integers.
        dtype: The result's dtype. One of float32, float64, float16 or bfloat16. Default float32.

    Returns:
        output: Of that shape. In the dtype of dtype.
    """
    return build("StatelessRandomNormal", (shape, seed,), (dtype,))[0]


def conv2d(
    input: Operand,
    filter: Operand,
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Expression:
    """Slides a filter over images, without flipping it.

    A filter with fewer input channels than the images splits their channels, and its own output
    channels, into that many equal groups.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16, bfloat16, int32 or int64.
        filter: [height, width, input channels of a group, output channels]. In the dtype of input.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".
        dilations: The step between the window's own places, like strides. Default [1, 1, 1, 1].

    Returns:
        output: Rank 4, in data_format. It has a row and a column for each of the window's
            positions. In the dtype of input.
    """
    return build("Conv2D", (input, filter,), (strides, padding, explicit_paddings, data_format, dilations,))[0]


def conv2d_backprop_input(
    input_sizes: Operand,
    filter: Operand,
    out_backprop: Operand,
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Expression:
    """The gradient of Conv2D for its input, also called a transposed convolution.

    Args:
        input_sizes: The input's shape, or only its height and width. Integers.
        filter: [height, width, input channels of a group, output channels]. Float32, float64,
            float16 or bfloat16.
        out_backprop: The upstream gradient, like the output of Conv2D. In the dtype of filter.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".
        dilations: The step between the window's own places, like strides. Default [1, 1, 1, 1].

    Returns:
        output: Shaped like the input. In the dtype of filter.
    """
    return build("Conv2DBackpropInput", (input_sizes, filter, out_backprop,), (strides, padding, explicit_paddings, data_format, dilations,))[0]


def conv2d_backprop_filter(
    input: Operand,
    filter_sizes: Operand,
    out_backprop: Operand,
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Expression:
    """The gradient of Conv2D for its filter.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        filter_sizes: The filter's shape. Integers.
        out_backprop: The upstream gradient, like the output of Conv2D. In the dtype of input.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".
        dilations: The step between the window's own places, like strides. Default [1, 1, 1, 1].

    Returns:
        output: Shaped like the filter. In the dtype of input.
    """
    return build("Conv2DBackpropFilter", (input, filter_sizes, out_backprop,), (strides, padding, explicit_paddings, data_format, dilations,))[0]


def depthwise_conv2d_native(
    input: Operand,
    filter: Operand,
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Expression:
    """Convolves each channel alone. Channel `c` gives those from `c * multiplier` on.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        filter: [height, width, channels, multiplier]. In the dtype of input.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".
        dilations: The step between the window's own places, like strides. Default [1, 1, 1, 1].

    Returns:
        output: Rank 4, in data_format. It has a row and a column for each of the window's
            positions. In the dtype of input.
    """
    return build("DepthwiseConv2dNative", (input, filter,), (strides, padding, explicit_paddings, data_format, dilations,))[0]


def depthwise_conv2d_native_backprop_input(
    input_sizes: Operand,
    filter: Operand,
    out_backprop: Operand,
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Expression:
    """The gradient of DepthwiseConv2dNative for its input, also called a transposed convolution.

    Args:
        input_sizes: The input's shape. Integers.
        filter: [height, width, channels, multiplier]. Float32, float64, float16 or bfloat16.
        out_backprop: The upstream gradient, like the output of DepthwiseConv2dNative. In the dtype
            of filter.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".
        dilations: The step between the window's own places, like strides. Default [1, 1, 1, 1].

    Returns:
        output: Shaped like the input. In the dtype of filter.
    """
    return build("DepthwiseConv2dNativeBackpropInput", (input_sizes, filter, out_backprop,), (strides, padding, explicit_paddings, data_format, dilations,))[0]


def depthwise_conv2d_native_backprop_filter(
    input: Operand,
    filter_sizes: Operand,
    out_backprop: Operand,
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Expression:
    """The gradient of DepthwiseConv2dNative for its filter.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        filter_sizes: The filter's shape. Integers.
        out_backprop: The upstream gradient, like the output of DepthwiseConv2dNative. In the dtype
            of input.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".
        dilations: The step between the window's own places, like strides. Default [1, 1, 1, 1].

    Returns:
        output: Shaped like the filter. In the dtype of input.
    """
    return build("DepthwiseConv2dNativeBackpropFilter", (input, filter_sizes, out_backprop,), (strides, padding, explicit_paddings, data_format, dilations,))[0]


def max_pool(
    input: Operand,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
) -> Expression:
    """The greatest value in each window, or NaN if it holds one.

    It may instead pool channels alone, with strides like a ksize that divides them.

    Args:
        input: Rank 4, in data_format. Float32, float64, float16, bfloat16, int32 or int64.
        ksize: The window's length along each axis, in data_format's order. Required.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Rank 4, in data_format. It has a row and a column for each of the window's
            positions. In the dtype of input.
    """
    return build("MaxPool", (input,), (ksize, strides, padding, explicit_paddings, data_format,))[0]


def max_pool_grad(
    orig_input: Operand,
    orig_output: Operand,
    grad: Operand,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    *,
    explicit_paddings: Sequence[int] = (),
    data_format: str = 'NHWC',
) -> Expression:
    """The gradient of MaxPool. Each window's goes to its first maximum, row by row.

    Args:
        orig_input: MaxPool's input. Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        orig_output: MaxPool's output. Only its shape is used. In the dtype of orig_input.
        grad: The upstream gradient, shaped like orig_output. In the dtype of orig_input.
        ksize: The window's length along each axis, in data_format's order. Required.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID or EXPLICIT. Required.
        explicit_paddings: With EXPLICIT padding: the amounts before and after each axis, in
            data_format's order. Default [].
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Shaped like orig_input. In the dtype of orig_input.
    """
    return build("MaxPoolGrad", (orig_input, orig_output, grad,), (ksize, strides, padding, explicit_paddings, data_format,))[0]


def max_pool_grad_grad(
    orig_input: Operand,
    orig_output: Operand,
    grad: Operand,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    *,
    data_format: str = 'NHWC',
) -> Expression:
    """The gradient of MaxPoolGrad: for each window, `grad` at its first maximum.

    Args:
        orig_input: MaxPool's input. Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        orig_output: MaxPool's output. Only its shape is used. In the dtype of orig_input.
        grad: The upstream gradient, shaped like orig_input. In the dtype of orig_input.
        ksize: The window's length along each axis, in data_format's order. Required.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID. Required.
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Shaped like orig_output. In the dtype of orig_input.
    """
    return build("MaxPoolGradGrad", (orig_input, orig_output, grad,), (ksize, strides, padding, data_format,))[0]


def avg_pool(
    value: Operand,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    *,
    data_format: str = 'NHWC',
) -> Expression:
    """The mean of each window, leaving out padding.

    Args:
        value: Rank 4, in data_format. Float32, float64, float16 or bfloat16.
        ksize: The window's length along each axis, in data_format's order. Required.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID. Required.
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Rank 4, in data_format. It has a row and a column for each of the window's
            positions. In the dtype of value.
    """
    return build("AvgPool", (value,), (ksize, strides, padding, data_format,))[0]


def avg_pool_grad(
    orig_input_shape: Operand,
    grad: Operand,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    *,
    data_format: str = 'NHWC',
) -> Expression:
    """The gradient of AvgPool.

    Args:
        orig_input_shape: The shape of AvgPool's input. Integers.
        grad: The upstream gradient, like the output of AvgPool. Float32, float64, float16 or
            bfloat16.
        ksize: The window's length along each axis, in data_format's order. Required.
        strides: The window's step along each axis, in data_format's order. Required.
        padding: SAME pads until there are ceil(size / stride) windows, with any odd one at the end.
            VALID pads nothing. One of SAME or VALID. Required.
        data_format: The order of an image's axes: batch (N), height, width and channels. One of
            NHWC or NCHW. Default "NHWC".

    Returns:
        output: Of the shape orig_input_shape. In the dtype of grad.
    """
    return build("AvgPoolGrad", (orig_input_shape, grad,), (ksize, strides, padding, data_format,))[0]


def fused_batch_norm_v3(
    x: Operand,
    scale: Operand,
    offset: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1.0,
    data_format: str = 'NHWC',
    is_training: bool = True,
) -> FusedBatchNormV3:
    """Gives each channel a mean of 0 and a variance of 1, then scales it and adds the offset.

    Args:
        x: Rank 2 or more. Float32, float64, float16 or bfloat16.
        scale: [channels]. Float64 if x is, or else float32.
        offset: [channels]. Float64 if x is, or else float32.
        mean: [channels]. It is ignored, and may be empty, in training with a factor of 1. Float64
            if x is, or else float32.
        variance: [channels]. It is ignored, and may be empty, in training with a factor of 1.
            Float64 if x is, or else float32.
        epsilon: Added to the variance. Default 0.0001.
        exponential_avg_factor: The batch's share in the moving statistics. Default 1.0.
        data_format: Channels are axis 1 in those that start with NC, and otherwise the last axis.
            One of NHWC or NCHW or NDHWC or NCDHW. Default "NHWC".
        is_training: Whether to use the batch's own mean and variance. Default true.

    Returns:
        y: Shaped like x. In the dtype of x.
        batch_mean: The next moving mean, or outside training `mean`. NaN for an empty batch. In the
            dtype of scale.
        batch_variance: Likewise. The batch's share in it is divided by n - 1, not n. In the dtype
            of scale.
        reserve_space_1: The mean that was used. In the dtype of scale.
        reserve_space_2: The variance that was used. In the dtype of scale.
        reserve_space_3: A scalar 0. In the dtype of scale.
    """
    return FusedBatchNormV3(*build("FusedBatchNormV3", (x, scale, offset, mean, variance,), (epsilon, exponential_avg_factor, data_format, is_training,)))


def fused_batch_norm_grad_v3(
    y_backprop: Operand,
    x: Operand,
    scale: Operand,
    reserve_space_1: Operand,
    reserve_space_2: Operand,
    reserve_space_3: Operand,
    *,
    epsilon: float = 0.0001,
    data_format: str = 'NHWC',
    is_training: bool = True,
) -> FusedBatchNormGradV3:
    """The gradient of FusedBatchNormV3's `y`. The attrs must be those of the forward op.

    Args:
        y_backprop: The upstream gradient, shaped like x. In the dtype of x.
        x: The forward op's input. Float32, float64, float16 or bfloat16.
        scale: [channels]. Float64 if x is, or else float32.
        reserve_space_1: The mean that the forward op used. Float64 if x is, or else float32.
        reserve_space_2: The variance that the forward op used. Float64 if x is, or else float32.
        reserve_space_3: Ignored. Float64 if x is, or else float32.
        epsilon: Added to the variance. Default 0.0001.
        data_format: Channels are axis 1 in those that start with NC, and otherwise the last axis.
            One of NHWC or NCHW or NDHWC or NCDHW. Default "NHWC".
        is_training: Whether to use the batch's own mean and variance. Default true.

    Returns:
        x_backprop: Shaped like x. In the dtype of x.
        scale_backprop: [channels]. In the dtype of scale.
        offset_backprop: [channels]. In the dtype of scale.
        reserve_space_4: Empty. In the dtype of scale.
        reserve_space_5: Empty. In the dtype of scale.
    """
    return FusedBatchNormGradV3(*build("FusedBatchNormGradV3", (y_backprop, x, scale, reserve_space_1, reserve_space_2, reserve_space_3,), (epsilon, data_format, is_training,)))


def fake_quant_with_min_max_args(
    inputs: Operand,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Expression:
    """Clamps each value to a range, and rounds it to the nearest of `2 ** num_bits` points there.

    The range is first moved until zero is one of the points.

    Args:
        inputs: Any shape. Float32, float64, float16 or bfloat16.
        min: Less than max. Default -6.0.
        max: The range's upper end. Default 6.0.
        num_bits: 2 to 16. Default 8.
        narrow_range: Whether the grid drops its lowest point. Default false.

    Returns:
        outputs: Shaped like inputs. A NaN stays NaN. In the dtype of inputs.
    """
    return build("FakeQuantWithMinMaxArgs", (inputs,), (min, max, num_bits, narrow_range,))[0]


def fake_quant_with_min_max_args_gradient(
    gradients: Operand,
    inputs: Operand,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Expression:
    """The straight-through gradient of FakeQuantWithMinMaxArgs.

    Args:
        gradients: The upstream gradient, shaped like inputs. In the dtype of inputs.
        inputs: Any shape. Float32, float64, float16 or bfloat16.
        min: Less than max. Default -6.0.
        max: The range's upper end. Default 6.0.
        num_bits: 2 to 16. Default 8.
        narrow_range: Whether the grid drops its lowest point. Default false.

    Returns:
        backprops: `gradients` times 1 within the nudged range, and times 0 outside. In the dtype of
            inputs.
    """
    return build("FakeQuantWithMinMaxArgsGradient", (gradients, inputs,), (min, max, num_bits, narrow_range,))[0]


def fake_quant_with_min_max_vars(
    inputs: Operand,
    min: Operand,
    max: Operand,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Expression:
    """FakeQuantWithMinMaxArgs, with a range that gets a gradient.

    Bounds that have crossed change places, and equal ones stand for the range from there to 0. With
    `min == max == 0` the output is zeros, and every gradient passes.

    Args:
        inputs: Any shape. Float32, float64, float16 or bfloat16.
        min: A scalar. In the dtype of inputs.
        max: A scalar. In the dtype of inputs.
        num_bits: 2 to 16. Default 8.
        narrow_range: Whether the grid drops its lowest point. Default false.

    Returns:
        outputs: Shaped like inputs. A NaN stays NaN. In the dtype of inputs.
    """
    return build("FakeQuantWithMinMaxVars", (inputs, min, max,), (num_bits, narrow_range,))[0]


def fake_quant_with_min_max_vars_gradient(
    gradients: Operand,
    inputs: Operand,
    min: Operand,
    max: Operand,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> FakeQuantWithMinMaxVarsGradient:
    """The straight-through gradient of FakeQuantWithMinMaxVars.

    Args:
        gradients: The upstream gradient, shaped like inputs. In the dtype of inputs.
        inputs: Any shape. Float32, float64, float16 or bfloat16.
        min: A scalar. In the dtype of inputs.
        max: A scalar. In the dtype of inputs.
        num_bits: 2 to 16. Default 8.
        narrow_range: Whether the grid drops its lowest point. Default false.

    Returns:
        backprops_wrt_input: `gradients` times 1 within the nudged range, and times 0 outside. In
            the dtype of inputs.
        backprop_wrt_min: The sum of `gradients` below the nudged range. In the dtype of inputs.
        backprop_wrt_max: The sum of `gradients` above it. In the dtype of inputs.
    """
    return FakeQuantWithMinMaxVarsGradient(*build("FakeQuantWithMinMaxVarsGradient", (gradients, inputs, min, max,), (num_bits, narrow_range,)))


def fake_quant_with_min_max_vars_per_channel(
    inputs: Operand,
    min: Operand,
    max: Operand,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Expression:
    """FakeQuantWithMinMaxVars, with a range for each place on the last axis.

    Args:
        inputs: Rank 1 or more. Float32, float64, float16 or bfloat16.
        min: [inputs.shape[-1]]. In the dtype of inputs.
        max: [inputs.shape[-1]]. In the dtype of inputs.
        num_bits: 2 to 16. Default 8.
        narrow_range: Whether the grid drops its lowest point. Default false.

    Returns:
        outputs: Shaped like inputs. A NaN stays NaN. In the dtype of inputs.
    """
    return build("FakeQuantWithMinMaxVarsPerChannel", (inputs, min, max,), (num_bits, narrow_range,))[0]


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: Operand,
    inputs: Operand,
    min: Operand,
    max: Operand,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> FakeQuantWithMinMaxVarsPerChannelGradient:
    """The straight-through gradient of FakeQuantWithMinMaxVarsPerChannel.

    Args:
        gradients: The upstream gradient, shaped like inputs. In the dtype of inputs.
        inputs: Rank 1 or more. Float32, float64, float16 or bfloat16.
        min: [inputs.shape[-1]]. In the dtype of inputs.
        max: [inputs.shape[-1]]. In the dtype of inputs.
        num_bits: 2 to 16. Default 8.
        narrow_range: Whether the grid drops its lowest point. Default false.

    Returns:
        backprops_wrt_input: `gradients` times 1 within the nudged range, and times 0 outside. In
            the dtype of inputs.
        backprop_wrt_min: The sum of `gradients` below the nudged range. In the dtype of inputs.
        backprop_wrt_max: The sum of `gradients` above it. In the dtype of inputs.
    """
    return FakeQuantWithMinMaxVarsPerChannelGradient(*build("FakeQuantWithMinMaxVarsPerChannelGradient", (gradients, inputs, min, max,), (num_bits, narrow_range,)))


def non_max_suppression_v3(
    boxes: Operand,
    scores: Operand,
    max_output_size: Operand,
    iou_threshold: Operand,
    score_threshold: Operand,
) -> Expression:
    """Picks boxes by falling score, and passes over those that overlap an earlier pick.

    Of equal scores the earlier comes first. A box with no area, or with a NaN, overlaps nothing.
    Unlike TensorFlow's, it also takes a batch, and picks for each image and class.

    Args:
        boxes: [count, 4] or [batch, count, 4]: y and x of two opposite corners. Float32 or float16.
        scores: [count] or [batch, classes, count]. In the dtype of boxes.
        max_output_size: A scalar: the most picks for one image and class. Integers.
        iou_threshold: A scalar in [0, 1]. Boxes overlap if their intersection over union is
            greater. In the dtype of boxes.
        score_threshold: A scalar. Only greater scores are picked. In the dtype of boxes.

    Returns:
        selected_indices: The picks' places in the flattened scores. Int32.
    """
    return build("NonMaxSuppressionV3", (boxes, scores, max_output_size, iou_threshold, score_threshold,), ())[0]


def sin(
    x: Operand,
) -> Expression:
    """Each element is `sin(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Sin", (x,), ())[0]


def cos(
    x: Operand,
) -> Expression:
    """Each element is `cos(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Cos", (x,), ())[0]


def tan(
    x: Operand,
) -> Expression:
    """Each element is `tan(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Tan", (x,), ())[0]


def asin(
    x: Operand,
) -> Expression:
    """Each element is `arcsin(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Asin", (x,), ())[0]


def acos(
    x: Operand,
) -> Expression:
    """Each element is `arccos(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Acos", (x,), ())[0]


def atan(
    x: Operand,
) -> Expression:
    """Each element is `arctan(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Atan", (x,), ())[0]


def atan2(
    y: Operand,
    x: Operand,
) -> Expression:
    """The angle of the point (x, y), in [-pi, pi]. Each element is `arctan2(y, x)`.

    Args:
        y: The inputs' shapes broadcast. Float32, float64, float16 or bfloat16.
        x: The inputs' shapes broadcast. In the dtype of y.

    Returns:
        z: Shaped like the inputs. In the dtype of y.
    """
    return build("Atan2", (y, x,), ())[0]


def sinh(
    x: Operand,
) -> Expression:
    """Each element is `sinh(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Sinh", (x,), ())[0]


def cosh(
    x: Operand,
) -> Expression:
    """Each element is `cosh(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Cosh", (x,), ())[0]


def asinh(
    x: Operand,
) -> Expression:
    """Each element is `arcsinh(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Asinh", (x,), ())[0]


def acosh(
    x: Operand,
) -> Expression:
    """Each element is `arccosh(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Acosh", (x,), ())[0]


def atanh(
    x: Operand,
) -> Expression:
    """Each element is `arctanh(x)`.

    Args:
        x: Any shape. Float32, float64, float16 or bfloat16.

    Returns:
        y: Shaped like the inputs. In the dtype of x.
    """
    return build("Atanh", (x,), ())[0]


def cumsum(
    x: Operand,
    axis: Operand,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Expression:
    """The running sum along an axis.

    Args:
        x: Rank 1 or more. Float32, float64, float16, bfloat16, int32 or int64.
        axis: A scalar. Integers.
        exclusive: Whether each element is left out of its own result. Default false.
        reverse: Whether it runs from the end of the axis. Default false.

    Returns:
        out: Shaped like x. In the dtype of x.
    """
    return build("Cumsum", (x, axis,), (exclusive, reverse,))[0]


def cumprod(
    x: Operand,
    axis: Operand,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Expression:
    """The running product along an axis.

    Args:
        x: Rank 1 or more. Float32, float64, float16, bfloat16, int32 or int64.
        axis: A scalar. Integers.
        exclusive: Whether each element is left out of its own result. Default false.
        reverse: Whether it runs from the end of the axis. Default false.

    Returns:
        out: Shaped like x. In the dtype of x.
    """
    return build("Cumprod", (x, axis,), (exclusive, reverse,))[0]


def cumulative_logsumexp(
    x: Operand,
    axis: Operand,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Expression:
    """The logarithm of the running sum of `exp(x)` along an axis. It does not overflow.

    Args:
        x: Rank 1 or more. Float32, float64, float16 or bfloat16.
        axis: A scalar. Integers.
        exclusive: Whether each element is left out of its own result. Default false.
        reverse: Whether it runs from the end of the axis. Default false.

    Returns:
        out: Shaped like x. In the dtype of x.
    """
    return build("CumulativeLogsumexp", (x, axis,), (exclusive, reverse,))[0]


def linear_recurrence(
    factors: Operand,
    terms: Operand,
    axis: Operand,
    *,
    reverse: bool = False,
) -> Expression:
    """Along an axis, `out[0]` is 0 and `out[i + 1]` is `factors[i] * out[i] + terms[i]`.

    Where `out[i]` is 0, so is the product. The gradients of Cumprod and CumulativeLogsumexp are
    made of it, and so need no division.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        factors: Rank 1 or more. Float32, float64, float16 or bfloat16.
        terms: Shaped like factors. In the dtype of factors.
        axis: A scalar. Integers.
        reverse: Whether it runs from the end of the axis. Default false.

    Returns:
        out: Shaped like factors. In the dtype of factors.
    """
    return build("LinearRecurrence", (factors, terms, axis,), (reverse,))[0]


def top_kv2(
    input: Operand,
    k: Operand,
    *,
    sorted: bool = True,
    index_type: DTypeLike = np.int32,
) -> TopKV2:
    """The `k` greatest elements along the last axis, the greatest first.

    Of equal ones the earlier comes first. A NaN is greater than any number.

    Args:
        input: Rank 1 or more. Float32, float64, float16, bfloat16, int32 or int64.
        k: A scalar, at most the last dimension. Integers.
        sorted: It has no effect: the result is always sorted. Default true.
        index_type: The dtype of indices. One of int32 or int64. Default int32.

    Returns:
        values: Shaped like input, with a last dimension of k. In the dtype of input.
        indices: Like values: where each one was. In the dtype of index_type.
    """
    return TopKV2(*build("TopKV2", (input, k,), (sorted, index_type,)))


def where(
    condition: Operand,
) -> Expression:
    """The positions of the elements that are not 0. SelectV2 is the op that chooses values.

    Args:
        condition: Any shape. Float32, float64, float16, bfloat16, int32, int64 or bool.

    Returns:
        index: [count, rank], in row-major order. Int64.
    """
    return build("Where", (condition,), ())[0]


def lower_bound(
    sorted_inputs: Operand,
    values: Operand,
    *,
    out_type: DTypeLike = np.int32,
) -> Expression:
    """How many elements of a sorted row are below each value.

    A NaN is greater than any number. The order of a row is not checked.

    Args:
        sorted_inputs: [rows, length], each row in rising order. Float32, float64, float16,
            bfloat16, int32 or int64.
        values: [rows, count]. In the dtype of sorted_inputs.
        out_type: The result's dtype. One of int32 or int64. Default int32.

    Returns:
        output: Shaped like values. In the dtype of out_type.
    """
    return build("LowerBound", (sorted_inputs, values,), (out_type,))[0]


def upper_bound(
    sorted_inputs: Operand,
    values: Operand,
    *,
    out_type: DTypeLike = np.int32,
) -> Expression:
    """How many elements of a sorted row are at most each value.

    A NaN is greater than any number. The order of a row is not checked.

    Args:
        sorted_inputs: [rows, length], each row in rising order. Float32, float64, float16,
            bfloat16, int32 or int64.
        values: [rows, count]. In the dtype of sorted_inputs.
        out_type: The result's dtype. One of int32 or int64. Default int32.

    Returns:
        output: Shaped like values. In the dtype of out_type.
    """
    return build("UpperBound", (sorted_inputs, values,), (out_type,))[0]


def unsorted_segment_max(
    data: Operand,
    segment_ids: Operand,
    num_segments: Operand,
) -> Expression:
    """Row `s` is the maximum of the slices of `data` whose id is `s`. A NaN wins.

    Args:
        data: Its shape starts with that of segment_ids. Float32, float64, float16, bfloat16, int32
            or int64.
        segment_ids: Each below num_segments. A negative one drops its slice. Integers.
        num_segments: A scalar. Integers.

    Returns:
        output: [num_segments, ...]. An empty segment gives the dtype's least finite number. In the
            dtype of data.
    """
    return build("UnsortedSegmentMax", (data, segment_ids, num_segments,), ())[0]


def unsorted_segment_min(
    data: Operand,
    segment_ids: Operand,
    num_segments: Operand,
) -> Expression:
    """Row `s` is the minimum of the slices of `data` whose id is `s`. A NaN wins.

    Args:
        data: Its shape starts with that of segment_ids. Float32, float64, float16, bfloat16, int32
            or int64.
        segment_ids: Each below num_segments. A negative one drops its slice. Integers.
        num_segments: A scalar. Integers.

    Returns:
        output: [num_segments, ...]. An empty segment gives the dtype's greatest finite number. In
            the dtype of data.
    """
    return build("UnsortedSegmentMin", (data, segment_ids, num_segments,), ())[0]


def unsorted_segment_prod(
    data: Operand,
    segment_ids: Operand,
    num_segments: Operand,
) -> Expression:
    """Row `s` is the product of the slices of `data` whose id is `s`.

    Args:
        data: Its shape starts with that of segment_ids. Float32, float64, float16, bfloat16, int32
            or int64.
        segment_ids: Each below num_segments. A negative one drops its slice. Integers.
        num_segments: A scalar. Integers.

    Returns:
        output: [num_segments, ...]. An empty segment gives ones. In the dtype of data.
    """
    return build("UnsortedSegmentProd", (data, segment_ids, num_segments,), ())[0]


def matrix_determinant(
    input: Operand,
) -> Expression:
    """The determinant of each matrix, computed in float64. An infinity in one gives NaN.

    Args:
        input: [..., n, n]. Float32, float64, float16 or bfloat16.

    Returns:
        output: Shaped like input, without its last two axes. In the dtype of input.
    """
    return build("MatrixDeterminant", (input,), ())[0]


def matrix_cofactors(
    input: Operand,
) -> Expression:
    """The derivative of each matrix's determinant by its elements, also where it is singular.

    Its own gradient divides by the determinant, and so is not finite there.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        input: [..., n, n]. Float32, float64, float16 or bfloat16.

    Returns:
        output: Shaped like input. In the dtype of input.
    """
    return build("MatrixCofactors", (input,), ())[0]


def matrix_solve(
    matrix: Operand,
    rhs: Operand,
    *,
    adjoint: bool = False,
) -> Expression:
    """The x for which `matrix @ x` is `rhs`. A singular matrix is an error.

    Args:
        matrix: [..., n, n]. Float32 or float64.
        rhs: [..., n, k]. The leading dimensions of the two broadcast. In the dtype of matrix.
        adjoint: Whether each matrix is transposed first. Default false.

    Returns:
        output: [..., n, k]. In the dtype of matrix.
    """
    return build("MatrixSolve", (matrix, rhs,), (adjoint,))[0]


def matrix_triangular_solve(
    matrix: Operand,
    rhs: Operand,
    *,
    lower: bool = True,
    adjoint: bool = False,
) -> Expression:
    """MatrixSolve for one triangle of each matrix. A 0 on the diagonal is an error.

    Args:
        matrix: [..., n, n]. Float32 or float64.
        rhs: [..., n, k]. The leading dimensions of the two broadcast. In the dtype of matrix.
        lower: Whether the lower triangle is read, or the upper. Default true.
        adjoint: Whether each matrix is transposed first. Default false.

    Returns:
        output: [..., n, k]. In the dtype of matrix.
    """
    return build("MatrixTriangularSolve", (matrix, rhs,), (lower, adjoint,))[0]


def matrix_inverse(
    input: Operand,
    *,
    adjoint: bool = False,
) -> Expression:
    """The inverse of each matrix. A singular one is an error.

    Args:
        input: [..., n, n]. Float32 or float64.
        adjoint: Whether each matrix is transposed first. Default false.

    Returns:
        output: Shaped like input. In the dtype of input.
    """
    return build("MatrixInverse", (input,), (adjoint,))[0]


def cholesky(
    input: Operand,
) -> Expression:
    """The lower triangular L for which `L @ L.T` is each symmetric matrix.

    Only the lower triangle is read, and the gradient is symmetric. A matrix that is not positive
    definite is an error.

    Args:
        input: [..., n, n]. Float32 or float64.

    Returns:
        output: Shaped like input, with zeros above the diagonal. In the dtype of input.
    """
    return build("Cholesky", (input,), ())[0]


def log_matrix_determinant(
    input: Operand,
) -> LogMatrixDeterminant:
    """The sign of each matrix's determinant, and the logarithm of its absolute value.

    Args:
        input: [..., n, n]. Float32 or float64.

    Returns:
        sign: Shaped like input, without its last two axes. 0 if it is singular. In the dtype of
            input.
        log_abs_determinant: Like sign. Minus infinity if it is singular. In the dtype of input.
    """
    return LogMatrixDeterminant(*build("LogMatrixDeterminant", (input,), ()))


def sgd_update(
    var: Operand,
    lr: Operand,
    grad: Operand,
    *,
    indices: Operand | None = None,
    enabled: Operand | None = None,
    weight_decay: float = 0.0,
) -> Expression:
    """Gradient descent: `var - lr * grad`.

    With `indices`, `grad` has a row for each of them, and only those rows of `var` and its state
    change. This op has no gradient.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        var: The values to update. Float32, float64, float16 or bfloat16.
        lr: The learning rate, a scalar. Float64 if var is, or else float32.
        grad: The gradient for var, or for its rows at indices. In the dtype of var.
        indices: [N], increasing, each a row of var. Integers.
        enabled: A scalar. If it is 0, nothing changes, not even a count of steps. Integers.
        weight_decay: This much of `var` is added to the gradient first. Default 0.0.

    Returns:
        new_var: The next var. In the dtype of var.
    """
    return build("SgdUpdate", (var, lr, grad, indices, enabled,), (weight_decay,))[0]


def momentum_update(
    var: Operand,
    momentum_buffer: Operand,
    lr: Operand,
    grad: Operand,
    *,
    indices: Operand | None = None,
    enabled: Operand | None = None,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> MomentumUpdate:
    """Gradient descent along `momentum * momentum_buffer + grad`, which is the next buffer.

    With `indices`, `grad` has a row for each of them, and only those rows of `var` and its state
    change. This op has no gradient.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        var: The values to update. Float32, float64, float16 or bfloat16.
        momentum_buffer: The velocity, with the shape of var. Float64 if var is, or else float32.
        lr: The learning rate, a scalar. Float64 if var is, or else float32.
        grad: The gradient for var, or for its rows at indices. In the dtype of var.
        indices: [N], increasing, each a row of var. Integers.
        enabled: A scalar. If it is 0, nothing changes, not even a count of steps. Integers.
        momentum: The share of the velocity that stays. Default 0.9.
        nesterov: Whether the step is `grad + momentum *` the next buffer. Default false.
        weight_decay: This much of `var` is added to the gradient first. Default 0.0.

    Returns:
        new_var: The next var. In the dtype of var.
        new_momentum_buffer: The next momentum_buffer. In the dtype of momentum_buffer.
    """
    return MomentumUpdate(*build("MomentumUpdate", (var, momentum_buffer, lr, grad, indices, enabled,), (momentum, nesterov, weight_decay,)))


def adagrad_update(
    var: Operand,
    sum: Operand,
    lr: Operand,
    grad: Operand,
    *,
    indices: Operand | None = None,
    enabled: Operand | None = None,
    eps: float = 1e-10,
) -> AdagradUpdate:
    """Adagrad: adds `grad ** 2` to `sum`, and divides the step by the root of that.

    With `indices`, `grad` has a row for each of them, and only those rows of `var` and its state
    change. This op has no gradient.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        var: The values to update. Float32, float64, float16 or bfloat16.
        sum: The sum of squared gradients, with the shape of var. Float64 if var is, or else
            float32.
        lr: The learning rate, a scalar. Float64 if var is, or else float32.
        grad: The gradient for var, or for its rows at indices. In the dtype of var.
        indices: [N], increasing, each a row of var. Integers.
        enabled: A scalar. If it is 0, nothing changes, not even a count of steps. Integers.
        eps: Added to the root that divides the gradient. Default 1e-10.

    Returns:
        new_var: The next var. In the dtype of var.
        new_sum: The next sum. In the dtype of sum.
    """
    return AdagradUpdate(*build("AdagradUpdate", (var, sum, lr, grad, indices, enabled,), (eps,)))


def adam_update(
    var: Operand,
    exp_avg: Operand,
    exp_avg_sq: Operand,
    step: Operand,
    lr: Operand,
    grad: Operand,
    *,
    indices: Operand | None = None,
    enabled: Operand | None = None,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-08,
    weight_decay: float = 0.0,
    decoupled: bool = False,
) -> AdamUpdate:
    """Adam: steps along the mean gradient over the root of its mean square, both unbiased.

    With `indices`, `grad` has a row for each of them, and only those rows of `var` and its state
    change. This op has no gradient.

    This op is gradwire's own: TensorFlow lacks it.

    Args:
        var: The values to update. Float32, float64, float16 or bfloat16.
        exp_avg: The moving mean of the gradient, with the shape of var. Float64 if var is, or else
            float32.
        exp_avg_sq: The moving mean of its square, with the shape of var. Float64 if var is, or else
            float32.
        step: How many updates came before, an int64 scalar. Integers.
        lr: The learning rate, a scalar. Float64 if var is, or else float32.
        grad: The gradient for var, or for its rows at indices. In the dtype of var.
        indices: [N], increasing, each a row of var. Integers.
        enabled: A scalar. If it is 0, nothing changes, not even a count of steps. Integers.
        beta1: The share of exp_avg that stays. Default 0.9.
        beta2: The share of exp_avg_sq that stays. Default 0.999.
        eps: Added to the root that divides the gradient. Default 1e-08.
        weight_decay: This much of `var` is added to the gradient first. Default 0.0.
        decoupled: Whether `var` shrinks by `lr * weight_decay` instead: AdamW. Default false.

    Returns:
        new_var: The next var. In the dtype of var.
        new_exp_avg: The next exp_avg. In the dtype of exp_avg.
        new_exp_avg_sq: The next exp_avg_sq. In the dtype of exp_avg_sq.
        new_step: The next step. In the dtype of step.
    """
    return AdamUpdate(*build("AdamUpdate", (var, exp_avg, exp_avg_sq, step, lr, grad, indices, enabled,), (beta1, beta2, eps, weight_decay, decoupled,)))
