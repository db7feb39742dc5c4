from gradwire.v1 import activations_pb2 as _activations_pb2
from gradwire.v1 import add_pb2 as _add_pb2
from gradwire.v1 import arithmetic_pb2 as _arithmetic_pb2
from gradwire.v1 import batch_norm_pb2 as _batch_norm_pb2
from gradwire.v1 import boxes_pb2 as _boxes_pb2
from gradwire.v1 import convolution_pb2 as _convolution_pb2
from gradwire.v1 import determinants_pb2 as _determinants_pb2
from gradwire.v1 import fake_quant_pb2 as _fake_quant_pb2
from gradwire.v1 import indexing_pb2 as _indexing_pb2
from gradwire.v1 import linear_algebra_pb2 as _linear_algebra_pb2
from gradwire.v1 import logic_pb2 as _logic_pb2
from gradwire.v1 import losses_pb2 as _losses_pb2
from gradwire.v1 import lrn_pb2 as _lrn_pb2
from gradwire.v1 import optimizers_pb2 as _optimizers_pb2
from gradwire.v1 import pooling_pb2 as _pooling_pb2
from gradwire.v1 import products_pb2 as _products_pb2
from gradwire.v1 import quantize_pb2 as _quantize_pb2
from gradwire.v1 import random_pb2 as _random_pb2
from gradwire.v1 import reductions_pb2 as _reductions_pb2
from gradwire.v1 import scans_pb2 as _scans_pb2
from gradwire.v1 import searching_pb2 as _searching_pb2
from gradwire.v1 import segments_pb2 as _segments_pb2
from gradwire.v1 import shapes_pb2 as _shapes_pb2
from gradwire.v1 import sparse_fill_pb2 as _sparse_fill_pb2
from gradwire.v1 import sparse_segment_pb2 as _sparse_segment_pb2
from gradwire.v1 import state_pb2 as _state_pb2
from gradwire.v1 import tensor_pb2 as _tensor_pb2
from gradwire.v1 import trigonometry_pb2 as _trigonometry_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Step(_message.Message):
    __slots__ = ("quantize_and_dequantize_v4", "quantize_and_dequantize_v4_grad", "lrn", "lrn_grad", "sparse_segment_sum", "sparse_segment_sum_grad", "sparse_segment_sum_grad_v2", "sparse_segment_mean", "sparse_segment_mean_grad", "sparse_segment_mean_grad_v2", "sparse_segment_sqrt_n", "sparse_segment_sqrt_n_grad", "sparse_segment_sqrt_n_grad_v2", "sparse_fill_empty_rows", "sparse_fill_empty_rows_grad", "add_n", "quantize_and_dequantize_v2", "quantize_and_dequantize_v3", "lrn_window_sum", "sparse_segment_weighted_sum", "sparse_segment_weighted_sum_grad", "sparse_segment_weighted_sum_grad_v2", "sparse_segment_weights_grad", "add_v2", "sub", "mul", "real_div", "div_no_nan", "floor_div", "floor_mod", "pow", "maximum", "minimum", "neg", "abs", "sign", "floor", "round", "square", "exp", "log", "log1p", "erf", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "logical_and", "logical_or", "logical_not", "select_v2", "cast", "stop_gradient", "relu", "relu_grad", "relu6", "relu6_grad", "leaky_relu", "leaky_relu_grad", "elu", "elu_grad", "selu", "selu_grad", "softplus", "softplus_grad", "softsign", "softsign_grad", "sigmoid", "sigmoid_grad", "tanh", "tanh_grad", "sqrt", "sqrt_grad", "rsqrt", "rsqrt_grad", "reciprocal", "reciprocal_grad", "bias_add", "bias_add_grad", "mat_mul", "batch_mat_mul_v2", "sum", "mean", "max", "min", "arg_max", "sum_to_shape", "softmax", "log_softmax", "softmax_cross_entropy_with_logits", "sparse_softmax_cross_entropy_with_logits", "shape", "reshape", "transpose", "expand_dims", "squeeze", "broadcast_to", "concat_v2", "pack", "pad_v2", "fill", "range", "strided_slice", "strided_slice_grad", "one_hot", "gather_v2", "unsorted_segment_sum", "stateless_random_uniform", "stateless_random_normal", "sgd_update", "momentum_update", "adagrad_update", "adam_update", "conv2d", "conv2d_backprop_input", "conv2d_backprop_filter", "depthwise_conv2d_native", "depthwise_conv2d_native_backprop_input", "depthwise_conv2d_native_backprop_filter", "max_pool", "max_pool_grad", "max_pool_grad_grad", "avg_pool", "avg_pool_grad", "fused_batch_norm_v3", "fused_batch_norm_grad_v3", "fake_quant_with_min_max_args", "fake_quant_with_min_max_args_gradient", "fake_quant_with_min_max_vars", "fake_quant_with_min_max_vars_gradient", "fake_quant_with_min_max_vars_per_channel", "fake_quant_with_min_max_vars_per_channel_gradient", "require_shape", "gelu", "gelu_grad", "mul_no_nan", "xdivy", "expm1", "bitwise_and", "bitcast", "prod", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "cumsum", "cumprod", "cumulative_logsumexp", "linear_recurrence", "top_kv2", "where", "unsorted_segment_max", "unsorted_segment_min", "unsorted_segment_prod", "matrix_determinant", "matrix_cofactors", "non_max_suppression_v3", "truncate_mod", "ceil", "bitwise_or", "bitwise_xor", "invert", "atan2", "lower_bound", "upper_bound", "matrix_solve", "matrix_triangular_solve", "matrix_inverse", "cholesky", "log_matrix_determinant", "scan")
    QUANTIZE_AND_DEQUANTIZE_V4_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_AND_DEQUANTIZE_V4_GRAD_FIELD_NUMBER: _ClassVar[int]
    LRN_FIELD_NUMBER: _ClassVar[int]
    LRN_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SUM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SUM_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SUM_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_MEAN_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_MEAN_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_MEAN_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SQRT_N_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SQRT_N_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_SQRT_N_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FILL_EMPTY_ROWS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FILL_EMPTY_ROWS_GRAD_FIELD_NUMBER: _ClassVar[int]
    ADD_N_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_AND_DEQUANTIZE_V2_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_AND_DEQUANTIZE_V3_FIELD_NUMBER: _ClassVar[int]
    LRN_WINDOW_SUM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_WEIGHTED_SUM_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_WEIGHTED_SUM_GRAD_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_WEIGHTED_SUM_GRAD_V2_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SEGMENT_WEIGHTS_GRAD_FIELD_NUMBER: _ClassVar[int]
    ADD_V2_FIELD_NUMBER: _ClassVar[int]
    SUB_FIELD_NUMBER: _ClassVar[int]
    MUL_FIELD_NUMBER: _ClassVar[int]
    REAL_DIV_FIELD_NUMBER: _ClassVar[int]
    DIV_NO_NAN_FIELD_NUMBER: _ClassVar[int]
    FLOOR_DIV_FIELD_NUMBER: _ClassVar[int]
    FLOOR_MOD_FIELD_NUMBER: _ClassVar[int]
    POW_FIELD_NUMBER: _ClassVar[int]
    MAXIMUM_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    NEG_FIELD_NUMBER: _ClassVar[int]
    ABS_FIELD_NUMBER: _ClassVar[int]
    SIGN_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    SQUARE_FIELD_NUMBER: _ClassVar[int]
    EXP_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    LOG1P_FIELD_NUMBER: _ClassVar[int]
    ERF_FIELD_NUMBER: _ClassVar[int]
    LESS_FIELD_NUMBER: _ClassVar[int]
    LESS_EQUAL_FIELD_NUMBER: _ClassVar[int]
    GREATER_FIELD_NUMBER: _ClassVar[int]
    GREATER_EQUAL_FIELD_NUMBER: _ClassVar[int]
    EQUAL_FIELD_NUMBER: _ClassVar[int]
    NOT_EQUAL_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_AND_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_OR_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_NOT_FIELD_NUMBER: _ClassVar[int]
    SELECT_V2_FIELD_NUMBER: _ClassVar[int]
    CAST_FIELD_NUMBER: _ClassVar[int]
    STOP_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    RELU_FIELD_NUMBER: _ClassVar[int]
    RELU_GRAD_FIELD_NUMBER: _ClassVar[int]
    RELU6_FIELD_NUMBER: _ClassVar[int]
    RELU6_GRAD_FIELD_NUMBER: _ClassVar[int]
    LEAKY_RELU_FIELD_NUMBER: _ClassVar[int]
    LEAKY_RELU_GRAD_FIELD_NUMBER: _ClassVar[int]
    ELU_FIELD_NUMBER: _ClassVar[int]
    ELU_GRAD_FIELD_NUMBER: _ClassVar[int]
    SELU_FIELD_NUMBER: _ClassVar[int]
    SELU_GRAD_FIELD_NUMBER: _ClassVar[int]
    SOFTPLUS_FIELD_NUMBER: _ClassVar[int]
    SOFTPLUS_GRAD_FIELD_NUMBER: _ClassVar[int]
    SOFTSIGN_FIELD_NUMBER: _ClassVar[int]
    SOFTSIGN_GRAD_FIELD_NUMBER: _ClassVar[int]
    SIGMOID_FIELD_NUMBER: _ClassVar[int]
    SIGMOID_GRAD_FIELD_NUMBER: _ClassVar[int]
    TANH_FIELD_NUMBER: _ClassVar[int]
    TANH_GRAD_FIELD_NUMBER: _ClassVar[int]
    SQRT_FIELD_NUMBER: _ClassVar[int]
    SQRT_GRAD_FIELD_NUMBER: _ClassVar[int]
    RSQRT_FIELD_NUMBER: _ClassVar[int]
    RSQRT_GRAD_FIELD_NUMBER: _ClassVar[int]
    RECIPROCAL_FIELD_NUMBER: _ClassVar[int]
    RECIPROCAL_GRAD_FIELD_NUMBER: _ClassVar[int]
    BIAS_ADD_FIELD_NUMBER: _ClassVar[int]
    BIAS_ADD_GRAD_FIELD_NUMBER: _ClassVar[int]
    MAT_MUL_FIELD_NUMBER: _ClassVar[int]
    BATCH_MAT_MUL_V2_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    ARG_MAX_FIELD_NUMBER: _ClassVar[int]
    SUM_TO_SHAPE_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    LOG_SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_CROSS_ENTROPY_WITH_LOGITS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_SOFTMAX_CROSS_ENTROPY_WITH_LOGITS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    EXPAND_DIMS_FIELD_NUMBER: _ClassVar[int]
    SQUEEZE_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_TO_FIELD_NUMBER: _ClassVar[int]
    CONCAT_V2_FIELD_NUMBER: _ClassVar[int]
    PACK_FIELD_NUMBER: _ClassVar[int]
    PAD_V2_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    STRIDED_SLICE_FIELD_NUMBER: _ClassVar[int]
    STRIDED_SLICE_GRAD_FIELD_NUMBER: _ClassVar[int]
    ONE_HOT_FIELD_NUMBER: _ClassVar[int]
    GATHER_V2_FIELD_NUMBER: _ClassVar[int]
    UNSORTED_SEGMENT_SUM_FIELD_NUMBER: _ClassVar[int]
    STATELESS_RANDOM_UNIFORM_FIELD_NUMBER: _ClassVar[int]
    STATELESS_RANDOM_NORMAL_FIELD_NUMBER: _ClassVar[int]
    SGD_UPDATE_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_UPDATE_FIELD_NUMBER: _ClassVar[int]
    ADAGRAD_UPDATE_FIELD_NUMBER: _ClassVar[int]
    ADAM_UPDATE_FIELD_NUMBER: _ClassVar[int]
    CONV2D_FIELD_NUMBER: _ClassVar[int]
    CONV2D_BACKPROP_INPUT_FIELD_NUMBER: _ClassVar[int]
    CONV2D_BACKPROP_FILTER_FIELD_NUMBER: _ClassVar[int]
    DEPTHWISE_CONV2D_NATIVE_FIELD_NUMBER: _ClassVar[int]
    DEPTHWISE_CONV2D_NATIVE_BACKPROP_INPUT_FIELD_NUMBER: _ClassVar[int]
    DEPTHWISE_CONV2D_NATIVE_BACKPROP_FILTER_FIELD_NUMBER: _ClassVar[int]
    MAX_POOL_FIELD_NUMBER: _ClassVar[int]
    MAX_POOL_GRAD_FIELD_NUMBER: _ClassVar[int]
    MAX_POOL_GRAD_GRAD_FIELD_NUMBER: _ClassVar[int]
    AVG_POOL_FIELD_NUMBER: _ClassVar[int]
    AVG_POOL_GRAD_FIELD_NUMBER: _ClassVar[int]
    FUSED_BATCH_NORM_V3_FIELD_NUMBER: _ClassVar[int]
    FUSED_BATCH_NORM_GRAD_V3_FIELD_NUMBER: _ClassVar[int]
    FAKE_QUANT_WITH_MIN_MAX_ARGS_FIELD_NUMBER: _ClassVar[int]
    FAKE_QUANT_WITH_MIN_MAX_ARGS_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    FAKE_QUANT_WITH_MIN_MAX_VARS_FIELD_NUMBER: _ClassVar[int]
    FAKE_QUANT_WITH_MIN_MAX_VARS_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    FAKE_QUANT_WITH_MIN_MAX_VARS_PER_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    FAKE_QUANT_WITH_MIN_MAX_VARS_PER_CHANNEL_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    GELU_FIELD_NUMBER: _ClassVar[int]
    GELU_GRAD_FIELD_NUMBER: _ClassVar[int]
    MUL_NO_NAN_FIELD_NUMBER: _ClassVar[int]
    XDIVY_FIELD_NUMBER: _ClassVar[int]
    EXPM1_FIELD_NUMBER: _ClassVar[int]
    BITWISE_AND_FIELD_NUMBER: _ClassVar[int]
    BITCAST_FIELD_NUMBER: _ClassVar[int]
    PROD_FIELD_NUMBER: _ClassVar[int]
    SIN_FIELD_NUMBER: _ClassVar[int]
    COS_FIELD_NUMBER: _ClassVar[int]
    TAN_FIELD_NUMBER: _ClassVar[int]
    ASIN_FIELD_NUMBER: _ClassVar[int]
    ACOS_FIELD_NUMBER: _ClassVar[int]
    ATAN_FIELD_NUMBER: _ClassVar[int]
    SINH_FIELD_NUMBER: _ClassVar[int]
    COSH_FIELD_NUMBER: _ClassVar[int]
    ASINH_FIELD_NUMBER: _ClassVar[int]
    ACOSH_FIELD_NUMBER: _ClassVar[int]
    ATANH_FIELD_NUMBER: _ClassVar[int]
    CUMSUM_FIELD_NUMBER: _ClassVar[int]
    CUMPROD_FIELD_NUMBER: _ClassVar[int]
    CUMULATIVE_LOGSUMEXP_FIELD_NUMBER: _ClassVar[int]
    LINEAR_RECURRENCE_FIELD_NUMBER: _ClassVar[int]
    TOP_KV2_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    UNSORTED_SEGMENT_MAX_FIELD_NUMBER: _ClassVar[int]
    UNSORTED_SEGMENT_MIN_FIELD_NUMBER: _ClassVar[int]
    UNSORTED_SEGMENT_PROD_FIELD_NUMBER: _ClassVar[int]
    MATRIX_DETERMINANT_FIELD_NUMBER: _ClassVar[int]
    MATRIX_COFACTORS_FIELD_NUMBER: _ClassVar[int]
    NON_MAX_SUPPRESSION_V3_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_MOD_FIELD_NUMBER: _ClassVar[int]
    CEIL_FIELD_NUMBER: _ClassVar[int]
    BITWISE_OR_FIELD_NUMBER: _ClassVar[int]
    BITWISE_XOR_FIELD_NUMBER: _ClassVar[int]
    INVERT_FIELD_NUMBER: _ClassVar[int]
    ATAN2_FIELD_NUMBER: _ClassVar[int]
    LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    UPPER_BOUND_FIELD_NUMBER: _ClassVar[int]
    MATRIX_SOLVE_FIELD_NUMBER: _ClassVar[int]
    MATRIX_TRIANGULAR_SOLVE_FIELD_NUMBER: _ClassVar[int]
    MATRIX_INVERSE_FIELD_NUMBER: _ClassVar[int]
    CHOLESKY_FIELD_NUMBER: _ClassVar[int]
    LOG_MATRIX_DETERMINANT_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    quantize_and_dequantize_v4: _quantize_pb2.QuantizeAndDequantizeV4Request
    quantize_and_dequantize_v4_grad: _quantize_pb2.QuantizeAndDequantizeV4GradRequest
    lrn: _lrn_pb2.LRNRequest
    lrn_grad: _lrn_pb2.LRNGradRequest
    sparse_segment_sum: _sparse_segment_pb2.SparseSegmentSumRequest
    sparse_segment_sum_grad: _sparse_segment_pb2.SparseSegmentSumGradRequest
    sparse_segment_sum_grad_v2: _sparse_segment_pb2.SparseSegmentSumGradV2Request
    sparse_segment_mean: _sparse_segment_pb2.SparseSegmentMeanRequest
    sparse_segment_mean_grad: _sparse_segment_pb2.SparseSegmentMeanGradRequest
    sparse_segment_mean_grad_v2: _sparse_segment_pb2.SparseSegmentMeanGradV2Request
    sparse_segment_sqrt_n: _sparse_segment_pb2.SparseSegmentSqrtNRequest
    sparse_segment_sqrt_n_grad: _sparse_segment_pb2.SparseSegmentSqrtNGradRequest
    sparse_segment_sqrt_n_grad_v2: _sparse_segment_pb2.SparseSegmentSqrtNGradV2Request
    sparse_fill_empty_rows: _sparse_fill_pb2.SparseFillEmptyRowsRequest
    sparse_fill_empty_rows_grad: _sparse_fill_pb2.SparseFillEmptyRowsGradRequest
    add_n: _add_pb2.AddNRequest
    quantize_and_dequantize_v2: _quantize_pb2.QuantizeAndDequantizeV2Request
    quantize_and_dequantize_v3: _quantize_pb2.QuantizeAndDequantizeV3Request
    lrn_window_sum: _lrn_pb2.LRNWindowSumRequest
    sparse_segment_weighted_sum: _sparse_segment_pb2.SparseSegmentWeightedSumRequest
    sparse_segment_weighted_sum_grad: _sparse_segment_pb2.SparseSegmentWeightedSumGradRequest
    sparse_segment_weighted_sum_grad_v2: _sparse_segment_pb2.SparseSegmentWeightedSumGradV2Request
    sparse_segment_weights_grad: _sparse_segment_pb2.SparseSegmentWeightsGradRequest
    add_v2: _arithmetic_pb2.AddV2Request
    sub: _arithmetic_pb2.SubRequest
    mul: _arithmetic_pb2.MulRequest
    real_div: _arithmetic_pb2.RealDivRequest
    div_no_nan: _arithmetic_pb2.DivNoNanRequest
    floor_div: _arithmetic_pb2.FloorDivRequest
    floor_mod: _arithmetic_pb2.FloorModRequest
    pow: _arithmetic_pb2.PowRequest
    maximum: _arithmetic_pb2.MaximumRequest
    minimum: _arithmetic_pb2.MinimumRequest
    neg: _arithmetic_pb2.NegRequest
    abs: _arithmetic_pb2.AbsRequest
    sign: _arithmetic_pb2.SignRequest
    floor: _arithmetic_pb2.FloorRequest
    round: _arithmetic_pb2.RoundRequest
    square: _arithmetic_pb2.SquareRequest
    exp: _arithmetic_pb2.ExpRequest
    log: _arithmetic_pb2.LogRequest
    log1p: _arithmetic_pb2.Log1pRequest
    erf: _arithmetic_pb2.ErfRequest
    less: _logic_pb2.LessRequest
    less_equal: _logic_pb2.LessEqualRequest
    greater: _logic_pb2.GreaterRequest
    greater_equal: _logic_pb2.GreaterEqualRequest
    equal: _logic_pb2.EqualRequest
    not_equal: _logic_pb2.NotEqualRequest
    logical_and: _logic_pb2.LogicalAndRequest
    logical_or: _logic_pb2.LogicalOrRequest
    logical_not: _logic_pb2.LogicalNotRequest
    select_v2: _logic_pb2.SelectV2Request
    cast: _logic_pb2.CastRequest
    stop_gradient: _logic_pb2.StopGradientRequest
    relu: _activations_pb2.ReluRequest
    relu_grad: _activations_pb2.ReluGradRequest
    relu6: _activations_pb2.Relu6Request
    relu6_grad: _activations_pb2.Relu6GradRequest
    leaky_relu: _activations_pb2.LeakyReluRequest
    leaky_relu_grad: _activations_pb2.LeakyReluGradRequest
    elu: _activations_pb2.EluRequest
    elu_grad: _activations_pb2.EluGradRequest
    selu: _activations_pb2.SeluRequest
    selu_grad: _activations_pb2.SeluGradRequest
    softplus: _activations_pb2.SoftplusRequest
    softplus_grad: _activations_pb2.SoftplusGradRequest
    softsign: _activations_pb2.SoftsignRequest
    softsign_grad: _activations_pb2.SoftsignGradRequest
    sigmoid: _activations_pb2.SigmoidRequest
    sigmoid_grad: _activations_pb2.SigmoidGradRequest
    tanh: _activations_pb2.TanhRequest
    tanh_grad: _activations_pb2.TanhGradRequest
    sqrt: _activations_pb2.SqrtRequest
    sqrt_grad: _activations_pb2.SqrtGradRequest
    rsqrt: _activations_pb2.RsqrtRequest
    rsqrt_grad: _activations_pb2.RsqrtGradRequest
    reciprocal: _activations_pb2.ReciprocalRequest
    reciprocal_grad: _activations_pb2.ReciprocalGradRequest
    bias_add: _activations_pb2.BiasAddRequest
    bias_add_grad: _activations_pb2.BiasAddGradRequest
    mat_mul: _products_pb2.MatMulRequest
    batch_mat_mul_v2: _products_pb2.BatchMatMulV2Request
    sum: _reductions_pb2.SumRequest
    mean: _reductions_pb2.MeanRequest
    max: _reductions_pb2.MaxRequest
    min: _reductions_pb2.MinRequest
    arg_max: _reductions_pb2.ArgMaxRequest
    sum_to_shape: _reductions_pb2.SumToShapeRequest
    softmax: _losses_pb2.SoftmaxRequest
    log_softmax: _losses_pb2.LogSoftmaxRequest
    softmax_cross_entropy_with_logits: _losses_pb2.SoftmaxCrossEntropyWithLogitsRequest
    sparse_softmax_cross_entropy_with_logits: _losses_pb2.SparseSoftmaxCrossEntropyWithLogitsRequest
    shape: _shapes_pb2.ShapeRequest
    reshape: _shapes_pb2.ReshapeRequest
    transpose: _shapes_pb2.TransposeRequest
    expand_dims: _shapes_pb2.ExpandDimsRequest
    squeeze: _shapes_pb2.SqueezeRequest
    broadcast_to: _shapes_pb2.BroadcastToRequest
    concat_v2: _shapes_pb2.ConcatV2Request
    pack: _shapes_pb2.PackRequest
    pad_v2: _shapes_pb2.PadV2Request
    fill: _shapes_pb2.FillRequest
    range: _shapes_pb2.RangeRequest
    strided_slice: _indexing_pb2.StridedSliceRequest
    strided_slice_grad: _indexing_pb2.StridedSliceGradRequest
    one_hot: _indexing_pb2.OneHotRequest
    gather_v2: _indexing_pb2.GatherV2Request
    unsorted_segment_sum: _indexing_pb2.UnsortedSegmentSumRequest
    stateless_random_uniform: _random_pb2.StatelessRandomUniformRequest
    stateless_random_normal: _random_pb2.StatelessRandomNormalRequest
    sgd_update: _optimizers_pb2.SgdUpdateRequest
    momentum_update: _optimizers_pb2.MomentumUpdateRequest
    adagrad_update: _optimizers_pb2.AdagradUpdateRequest
    adam_update: _optimizers_pb2.AdamUpdateRequest
    conv2d: _convolution_pb2.Conv2DRequest
    conv2d_backprop_input: _convolution_pb2.Conv2DBackpropInputRequest
    conv2d_backprop_filter: _convolution_pb2.Conv2DBackpropFilterRequest
    depthwise_conv2d_native: _convolution_pb2.DepthwiseConv2dNativeRequest
    depthwise_conv2d_native_backprop_input: _convolution_pb2.DepthwiseConv2dNativeBackpropInputRequest
    depthwise_conv2d_native_backprop_filter: _convolution_pb2.DepthwiseConv2dNativeBackpropFilterRequest
    max_pool: _pooling_pb2.MaxPoolRequest
    max_pool_grad: _pooling_pb2.MaxPoolGradRequest
    max_pool_grad_grad: _pooling_pb2.MaxPoolGradGradRequest
    avg_pool: _pooling_pb2.AvgPoolRequest
    avg_pool_grad: _pooling_pb2.AvgPoolGradRequest
    fused_batch_norm_v3: _batch_norm_pb2.FusedBatchNormV3Request
    fused_batch_norm_grad_v3: _batch_norm_pb2.FusedBatchNormGradV3Request
    fake_quant_with_min_max_args: _fake_quant_pb2.FakeQuantWithMinMaxArgsRequest
    fake_quant_with_min_max_args_gradient: _fake_quant_pb2.FakeQuantWithMinMaxArgsGradientRequest
    fake_quant_with_min_max_vars: _fake_quant_pb2.FakeQuantWithMinMaxVarsRequest
    fake_quant_with_min_max_vars_gradient: _fake_quant_pb2.FakeQuantWithMinMaxVarsGradientRequest
    fake_quant_with_min_max_vars_per_channel: _fake_quant_pb2.FakeQuantWithMinMaxVarsPerChannelRequest
    fake_quant_with_min_max_vars_per_channel_gradient: _fake_quant_pb2.FakeQuantWithMinMaxVarsPerChannelGradientRequest
    require_shape: _shapes_pb2.RequireShapeRequest
    gelu: _activations_pb2.GeluRequest
    gelu_grad: _activations_pb2.GeluGradRequest
    mul_no_nan: _arithmetic_pb2.MulNoNanRequest
    xdivy: _arithmetic_pb2.XdivyRequest
    expm1: _arithmetic_pb2.Expm1Request
    bitwise_and: _logic_pb2.BitwiseAndRequest
    bitcast: _logic_pb2.BitcastRequest
    prod: _reductions_pb2.ProdRequest
    sin: _trigonometry_pb2.SinRequest
    cos: _trigonometry_pb2.CosRequest
    tan: _trigonometry_pb2.TanRequest
    asin: _trigonometry_pb2.AsinRequest
    acos: _trigonometry_pb2.AcosRequest
    atan: _trigonometry_pb2.AtanRequest
    sinh: _trigonometry_pb2.SinhRequest
    cosh: _trigonometry_pb2.CoshRequest
    asinh: _trigonometry_pb2.AsinhRequest
    acosh: _trigonometry_pb2.AcoshRequest
    atanh: _trigonometry_pb2.AtanhRequest
    cumsum: _scans_pb2.CumsumRequest
    cumprod: _scans_pb2.CumprodRequest
    cumulative_logsumexp: _scans_pb2.CumulativeLogsumexpRequest
    linear_recurrence: _scans_pb2.LinearRecurrenceRequest
    top_kv2: _searching_pb2.TopKV2Request
    where: _searching_pb2.WhereRequest
    unsorted_segment_max: _segments_pb2.UnsortedSegmentMaxRequest
    unsorted_segment_min: _segments_pb2.UnsortedSegmentMinRequest
    unsorted_segment_prod: _segments_pb2.UnsortedSegmentProdRequest
    matrix_determinant: _determinants_pb2.MatrixDeterminantRequest
    matrix_cofactors: _determinants_pb2.MatrixCofactorsRequest
    non_max_suppression_v3: _boxes_pb2.NonMaxSuppressionV3Request
    truncate_mod: _arithmetic_pb2.TruncateModRequest
    ceil: _arithmetic_pb2.CeilRequest
    bitwise_or: _logic_pb2.BitwiseOrRequest
    bitwise_xor: _logic_pb2.BitwiseXorRequest
    invert: _logic_pb2.InvertRequest
    atan2: _trigonometry_pb2.Atan2Request
    lower_bound: _searching_pb2.LowerBoundRequest
    upper_bound: _searching_pb2.UpperBoundRequest
    matrix_solve: _linear_algebra_pb2.MatrixSolveRequest
    matrix_triangular_solve: _linear_algebra_pb2.MatrixTriangularSolveRequest
    matrix_inverse: _linear_algebra_pb2.MatrixInverseRequest
    cholesky: _linear_algebra_pb2.CholeskyRequest
    log_matrix_determinant: _linear_algebra_pb2.LogMatrixDeterminantRequest
    scan: Scan
    def __init__(self, quantize_and_dequantize_v4: _Optional[_Union[_quantize_pb2.QuantizeAndDequantizeV4Request, _Mapping]] = ..., quantize_and_dequantize_v4_grad: _Optional[_Union[_quantize_pb2.QuantizeAndDequantizeV4GradRequest, _Mapping]] = ..., lrn: _Optional[_Union[_lrn_pb2.LRNRequest, _Mapping]] = ..., lrn_grad: _Optional[_Union[_lrn_pb2.LRNGradRequest, _Mapping]] = ..., sparse_segment_sum: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSumRequest, _Mapping]] = ..., sparse_segment_sum_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSumGradRequest, _Mapping]] = ..., sparse_segment_sum_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSumGradV2Request, _Mapping]] = ..., sparse_segment_mean: _Optional[_Union[_sparse_segment_pb2.SparseSegmentMeanRequest, _Mapping]] = ..., sparse_segment_mean_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentMeanGradRequest, _Mapping]] = ..., sparse_segment_mean_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentMeanGradV2Request, _Mapping]] = ..., sparse_segment_sqrt_n: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSqrtNRequest, _Mapping]] = ..., sparse_segment_sqrt_n_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSqrtNGradRequest, _Mapping]] = ..., sparse_segment_sqrt_n_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentSqrtNGradV2Request, _Mapping]] = ..., sparse_fill_empty_rows: _Optional[_Union[_sparse_fill_pb2.SparseFillEmptyRowsRequest, _Mapping]] = ..., sparse_fill_empty_rows_grad: _Optional[_Union[_sparse_fill_pb2.SparseFillEmptyRowsGradRequest, _Mapping]] = ..., add_n: _Optional[_Union[_add_pb2.AddNRequest, _Mapping]] = ..., quantize_and_dequantize_v2: _Optional[_Union[_quantize_pb2.QuantizeAndDequantizeV2Request, _Mapping]] = ..., quantize_and_dequantize_v3: _Optional[_Union[_quantize_pb2.QuantizeAndDequantizeV3Request, _Mapping]] = ..., lrn_window_sum: _Optional[_Union[_lrn_pb2.LRNWindowSumRequest, _Mapping]] = ..., sparse_segment_weighted_sum: _Optional[_Union[_sparse_segment_pb2.SparseSegmentWeightedSumRequest, _Mapping]] = ..., sparse_segment_weighted_sum_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentWeightedSumGradRequest, _Mapping]] = ..., sparse_segment_weighted_sum_grad_v2: _Optional[_Union[_sparse_segment_pb2.SparseSegmentWeightedSumGradV2Request, _Mapping]] = ..., sparse_segment_weights_grad: _Optional[_Union[_sparse_segment_pb2.SparseSegmentWeightsGradRequest, _Mapping]] = ..., add_v2: _Optional[_Union[_arithmetic_pb2.AddV2Request, _Mapping]] = ..., sub: _Optional[_Union[_arithmetic_pb2.SubRequest, _Mapping]] = ..., mul: _Optional[_Union[_arithmetic_pb2.MulRequest, _Mapping]] = ..., real_div: _Optional[_Union[_arithmetic_pb2.RealDivRequest, _Mapping]] = ..., div_no_nan: _Optional[_Union[_arithmetic_pb2.DivNoNanRequest, _Mapping]] = ..., floor_div: _Optional[_Union[_arithmetic_pb2.FloorDivRequest, _Mapping]] = ..., floor_mod: _Optional[_Union[_arithmetic_pb2.FloorModRequest, _Mapping]] = ..., pow: _Optional[_Union[_arithmetic_pb2.PowRequest, _Mapping]] = ..., maximum: _Optional[_Union[_arithmetic_pb2.MaximumRequest, _Mapping]] = ..., minimum: _Optional[_Union[_arithmetic_pb2.MinimumRequest, _Mapping]] = ..., neg: _Optional[_Union[_arithmetic_pb2.NegRequest, _Mapping]] = ..., abs: _Optional[_Union[_arithmetic_pb2.AbsRequest, _Mapping]] = ..., sign: _Optional[_Union[_arithmetic_pb2.SignRequest, _Mapping]] = ..., floor: _Optional[_Union[_arithmetic_pb2.FloorRequest, _Mapping]] = ..., round: _Optional[_Union[_arithmetic_pb2.RoundRequest, _Mapping]] = ..., square: _Optional[_Union[_arithmetic_pb2.SquareRequest, _Mapping]] = ..., exp: _Optional[_Union[_arithmetic_pb2.ExpRequest, _Mapping]] = ..., log: _Optional[_Union[_arithmetic_pb2.LogRequest, _Mapping]] = ..., log1p: _Optional[_Union[_arithmetic_pb2.Log1pRequest, _Mapping]] = ..., erf: _Optional[_Union[_arithmetic_pb2.ErfRequest, _Mapping]] = ..., less: _Optional[_Union[_logic_pb2.LessRequest, _Mapping]] = ..., less_equal: _Optional[_Union[_logic_pb2.LessEqualRequest, _Mapping]] = ..., greater: _Optional[_Union[_logic_pb2.GreaterRequest, _Mapping]] = ..., greater_equal: _Optional[_Union[_logic_pb2.GreaterEqualRequest, _Mapping]] = ..., equal: _Optional[_Union[_logic_pb2.EqualRequest, _Mapping]] = ..., not_equal: _Optional[_Union[_logic_pb2.NotEqualRequest, _Mapping]] = ..., logical_and: _Optional[_Union[_logic_pb2.LogicalAndRequest, _Mapping]] = ..., logical_or: _Optional[_Union[_logic_pb2.LogicalOrRequest, _Mapping]] = ..., logical_not: _Optional[_Union[_logic_pb2.LogicalNotRequest, _Mapping]] = ..., select_v2: _Optional[_Union[_logic_pb2.SelectV2Request, _Mapping]] = ..., cast: _Optional[_Union[_logic_pb2.CastRequest, _Mapping]] = ..., stop_gradient: _Optional[_Union[_logic_pb2.StopGradientRequest, _Mapping]] = ..., relu: _Optional[_Union[_activations_pb2.ReluRequest, _Mapping]] = ..., relu_grad: _Optional[_Union[_activations_pb2.ReluGradRequest, _Mapping]] = ..., relu6: _Optional[_Union[_activations_pb2.Relu6Request, _Mapping]] = ..., relu6_grad: _Optional[_Union[_activations_pb2.Relu6GradRequest, _Mapping]] = ..., leaky_relu: _Optional[_Union[_activations_pb2.LeakyReluRequest, _Mapping]] = ..., leaky_relu_grad: _Optional[_Union[_activations_pb2.LeakyReluGradRequest, _Mapping]] = ..., elu: _Optional[_Union[_activations_pb2.EluRequest, _Mapping]] = ..., elu_grad: _Optional[_Union[_activations_pb2.EluGradRequest, _Mapping]] = ..., selu: _Optional[_Union[_activations_pb2.SeluRequest, _Mapping]] = ..., selu_grad: _Optional[_Union[_activations_pb2.SeluGradRequest, _Mapping]] = ..., softplus: _Optional[_Union[_activations_pb2.SoftplusRequest, _Mapping]] = ..., softplus_grad: _Optional[_Union[_activations_pb2.SoftplusGradRequest, _Mapping]] = ..., softsign: _Optional[_Union[_activations_pb2.SoftsignRequest, _Mapping]] = ..., softsign_grad: _Optional[_Union[_activations_pb2.SoftsignGradRequest, _Mapping]] = ..., sigmoid: _Optional[_Union[_activations_pb2.SigmoidRequest, _Mapping]] = ..., sigmoid_grad: _Optional[_Union[_activations_pb2.SigmoidGradRequest, _Mapping]] = ..., tanh: _Optional[_Union[_activations_pb2.TanhRequest, _Mapping]] = ..., tanh_grad: _Optional[_Union[_activations_pb2.TanhGradRequest, _Mapping]] = ..., sqrt: _Optional[_Union[_activations_pb2.SqrtRequest, _Mapping]] = ..., sqrt_grad: _Optional[_Union[_activations_pb2.SqrtGradRequest, _Mapping]] = ..., rsqrt: _Optional[_Union[_activations_pb2.RsqrtRequest, _Mapping]] = ..., rsqrt_grad: _Optional[_Union[_activations_pb2.RsqrtGradRequest, _Mapping]] = ..., reciprocal: _Optional[_Union[_activations_pb2.ReciprocalRequest, _Mapping]] = ..., reciprocal_grad: _Optional[_Union[_activations_pb2.ReciprocalGradRequest, _Mapping]] = ..., bias_add: _Optional[_Union[_activations_pb2.BiasAddRequest, _Mapping]] = ..., bias_add_grad: _Optional[_Union[_activations_pb2.BiasAddGradRequest, _Mapping]] = ..., mat_mul: _Optional[_Union[_products_pb2.MatMulRequest, _Mapping]] = ..., batch_mat_mul_v2: _Optional[_Union[_products_pb2.BatchMatMulV2Request, _Mapping]] = ..., sum: _Optional[_Union[_reductions_pb2.SumRequest, _Mapping]] = ..., mean: _Optional[_Union[_reductions_pb2.MeanRequest, _Mapping]] = ..., max: _Optional[_Union[_reductions_pb2.MaxRequest, _Mapping]] = ..., min: _Optional[_Union[_reductions_pb2.MinRequest, _Mapping]] = ..., arg_max: _Optional[_Union[_reductions_pb2.ArgMaxRequest, _Mapping]] = ..., sum_to_shape: _Optional[_Union[_reductions_pb2.SumToShapeRequest, _Mapping]] = ..., softmax: _Optional[_Union[_losses_pb2.SoftmaxRequest, _Mapping]] = ..., log_softmax: _Optional[_Union[_losses_pb2.LogSoftmaxRequest, _Mapping]] = ..., softmax_cross_entropy_with_logits: _Optional[_Union[_losses_pb2.SoftmaxCrossEntropyWithLogitsRequest, _Mapping]] = ..., sparse_softmax_cross_entropy_with_logits: _Optional[_Union[_losses_pb2.SparseSoftmaxCrossEntropyWithLogitsRequest, _Mapping]] = ..., shape: _Optional[_Union[_shapes_pb2.ShapeRequest, _Mapping]] = ..., reshape: _Optional[_Union[_shapes_pb2.ReshapeRequest, _Mapping]] = ..., transpose: _Optional[_Union[_shapes_pb2.TransposeRequest, _Mapping]] = ..., expand_dims: _Optional[_Union[_shapes_pb2.ExpandDimsRequest, _Mapping]] = ..., squeeze: _Optional[_Union[_shapes_pb2.SqueezeRequest, _Mapping]] = ..., broadcast_to: _Optional[_Union[_shapes_pb2.BroadcastToRequest, _Mapping]] = ..., concat_v2: _Optional[_Union[_shapes_pb2.ConcatV2Request, _Mapping]] = ..., pack: _Optional[_Union[_shapes_pb2.PackRequest, _Mapping]] = ..., pad_v2: _Optional[_Union[_shapes_pb2.PadV2Request, _Mapping]] = ..., fill: _Optional[_Union[_shapes_pb2.FillRequest, _Mapping]] = ..., range: _Optional[_Union[_shapes_pb2.RangeRequest, _Mapping]] = ..., strided_slice: _Optional[_Union[_indexing_pb2.StridedSliceRequest, _Mapping]] = ..., strided_slice_grad: _Optional[_Union[_indexing_pb2.StridedSliceGradRequest, _Mapping]] = ..., one_hot: _Optional[_Union[_indexing_pb2.OneHotRequest, _Mapping]] = ..., gather_v2: _Optional[_Union[_indexing_pb2.GatherV2Request, _Mapping]] = ..., unsorted_segment_sum: _Optional[_Union[_indexing_pb2.UnsortedSegmentSumRequest, _Mapping]] = ..., stateless_random_uniform: _Optional[_Union[_random_pb2.StatelessRandomUniformRequest, _Mapping]] = ..., stateless_random_normal: _Optional[_Union[_random_pb2.StatelessRandomNormalRequest, _Mapping]] = ..., sgd_update: _Optional[_Union[_optimizers_pb2.SgdUpdateRequest, _Mapping]] = ..., momentum_update: _Optional[_Union[_optimizers_pb2.MomentumUpdateRequest, _Mapping]] = ..., adagrad_update: _Optional[_Union[_optimizers_pb2.AdagradUpdateRequest, _Mapping]] = ..., adam_update: _Optional[_Union[_optimizers_pb2.AdamUpdateRequest, _Mapping]] = ..., conv2d: _Optional[_Union[_convolution_pb2.Conv2DRequest, _Mapping]] = ..., conv2d_backprop_input: _Optional[_Union[_convolution_pb2.Conv2DBackpropInputRequest, _Mapping]] = ..., conv2d_backprop_filter: _Optional[_Union[_convolution_pb2.Conv2DBackpropFilterRequest, _Mapping]] = ..., depthwise_conv2d_native: _Optional[_Union[_convolution_pb2.DepthwiseConv2dNativeRequest, _Mapping]] = ..., depthwise_conv2d_native_backprop_input: _Optional[_Union[_convolution_pb2.DepthwiseConv2dNativeBackpropInputRequest, _Mapping]] = ..., depthwise_conv2d_native_backprop_filter: _Optional[_Union[_convolution_pb2.DepthwiseConv2dNativeBackpropFilterRequest, _Mapping]] = ..., max_pool: _Optional[_Union[_pooling_pb2.MaxPoolRequest, _Mapping]] = ..., max_pool_grad: _Optional[_Union[_pooling_pb2.MaxPoolGradRequest, _Mapping]] = ..., max_pool_grad_grad: _Optional[_Union[_pooling_pb2.MaxPoolGradGradRequest, _Mapping]] = ..., avg_pool: _Optional[_Union[_pooling_pb2.AvgPoolRequest, _Mapping]] = ..., avg_pool_grad: _Optional[_Union[_pooling_pb2.AvgPoolGradRequest, _Mapping]] = ..., fused_batch_norm_v3: _Optional[_Union[_batch_norm_pb2.FusedBatchNormV3Request, _Mapping]] = ..., fused_batch_norm_grad_v3: _Optional[_Union[_batch_norm_pb2.FusedBatchNormGradV3Request, _Mapping]] = ..., fake_quant_with_min_max_args: _Optional[_Union[_fake_quant_pb2.FakeQuantWithMinMaxArgsRequest, _Mapping]] = ..., fake_quant_with_min_max_args_gradient: _Optional[_Union[_fake_quant_pb2.FakeQuantWithMinMaxArgsGradientRequest, _Mapping]] = ..., fake_quant_with_min_max_vars: _Optional[_Union[_fake_quant_pb2.FakeQuantWithMinMaxVarsRequest, _Mapping]] = ..., fake_quant_with_min_max_vars_gradient: _Optional[_Union[_fake_quant_pb2.FakeQuantWithMinMaxVarsGradientRequest, _Mapping]] = ..., fake_quant_with_min_max_vars_per_channel: _Optional[_Union[_fake_quant_pb2.FakeQuantWithMinMaxVarsPerChannelRequest, _Mapping]] = ..., fake_quant_with_min_max_vars_per_channel_gradient: _Optional[_Union[_fake_quant_pb2.FakeQuantWithMinMaxVarsPerChannelGradientRequest, _Mapping]] = ..., require_shape: _Optional[_Union[_shapes_pb2.RequireShapeRequest, _Mapping]] = ..., gelu: _Optional[_Union[_activations_pb2.GeluRequest, _Mapping]] = ..., gelu_grad: _Optional[_Union[_activations_pb2.GeluGradRequest, _Mapping]] = ..., mul_no_nan: _Optional[_Union[_arithmetic_pb2.MulNoNanRequest, _Mapping]] = ..., xdivy: _Optional[_Union[_arithmetic_pb2.XdivyRequest, _Mapping]] = ..., expm1: _Optional[_Union[_arithmetic_pb2.Expm1Request, _Mapping]] = ..., bitwise_and: _Optional[_Union[_logic_pb2.BitwiseAndRequest, _Mapping]] = ..., bitcast: _Optional[_Union[_logic_pb2.BitcastRequest, _Mapping]] = ..., prod: _Optional[_Union[_reductions_pb2.ProdRequest, _Mapping]] = ..., sin: _Optional[_Union[_trigonometry_pb2.SinRequest, _Mapping]] = ..., cos: _Optional[_Union[_trigonometry_pb2.CosRequest, _Mapping]] = ..., tan: _Optional[_Union[_trigonometry_pb2.TanRequest, _Mapping]] = ..., asin: _Optional[_Union[_trigonometry_pb2.AsinRequest, _Mapping]] = ..., acos: _Optional[_Union[_trigonometry_pb2.AcosRequest, _Mapping]] = ..., atan: _Optional[_Union[_trigonometry_pb2.AtanRequest, _Mapping]] = ..., sinh: _Optional[_Union[_trigonometry_pb2.SinhRequest, _Mapping]] = ..., cosh: _Optional[_Union[_trigonometry_pb2.CoshRequest, _Mapping]] = ..., asinh: _Optional[_Union[_trigonometry_pb2.AsinhRequest, _Mapping]] = ..., acosh: _Optional[_Union[_trigonometry_pb2.AcoshRequest, _Mapping]] = ..., atanh: _Optional[_Union[_trigonometry_pb2.AtanhRequest, _Mapping]] = ..., cumsum: _Optional[_Union[_scans_pb2.CumsumRequest, _Mapping]] = ..., cumprod: _Optional[_Union[_scans_pb2.CumprodRequest, _Mapping]] = ..., cumulative_logsumexp: _Optional[_Union[_scans_pb2.CumulativeLogsumexpRequest, _Mapping]] = ..., linear_recurrence: _Optional[_Union[_scans_pb2.LinearRecurrenceRequest, _Mapping]] = ..., top_kv2: _Optional[_Union[_searching_pb2.TopKV2Request, _Mapping]] = ..., where: _Optional[_Union[_searching_pb2.WhereRequest, _Mapping]] = ..., unsorted_segment_max: _Optional[_Union[_segments_pb2.UnsortedSegmentMaxRequest, _Mapping]] = ..., unsorted_segment_min: _Optional[_Union[_segments_pb2.UnsortedSegmentMinRequest, _Mapping]] = ..., unsorted_segment_prod: _Optional[_Union[_segments_pb2.UnsortedSegmentProdRequest, _Mapping]] = ..., matrix_determinant: _Optional[_Union[_determinants_pb2.MatrixDeterminantRequest, _Mapping]] = ..., matrix_cofactors: _Optional[_Union[_determinants_pb2.MatrixCofactorsRequest, _Mapping]] = ..., non_max_suppression_v3: _Optional[_Union[_boxes_pb2.NonMaxSuppressionV3Request, _Mapping]] = ..., truncate_mod: _Optional[_Union[_arithmetic_pb2.TruncateModRequest, _Mapping]] = ..., ceil: _Optional[_Union[_arithmetic_pb2.CeilRequest, _Mapping]] = ..., bitwise_or: _Optional[_Union[_logic_pb2.BitwiseOrRequest, _Mapping]] = ..., bitwise_xor: _Optional[_Union[_logic_pb2.BitwiseXorRequest, _Mapping]] = ..., invert: _Optional[_Union[_logic_pb2.InvertRequest, _Mapping]] = ..., atan2: _Optional[_Union[_trigonometry_pb2.Atan2Request, _Mapping]] = ..., lower_bound: _Optional[_Union[_searching_pb2.LowerBoundRequest, _Mapping]] = ..., upper_bound: _Optional[_Union[_searching_pb2.UpperBoundRequest, _Mapping]] = ..., matrix_solve: _Optional[_Union[_linear_algebra_pb2.MatrixSolveRequest, _Mapping]] = ..., matrix_triangular_solve: _Optional[_Union[_linear_algebra_pb2.MatrixTriangularSolveRequest, _Mapping]] = ..., matrix_inverse: _Optional[_Union[_linear_algebra_pb2.MatrixInverseRequest, _Mapping]] = ..., cholesky: _Optional[_Union[_linear_algebra_pb2.CholeskyRequest, _Mapping]] = ..., log_matrix_determinant: _Optional[_Union[_linear_algebra_pb2.LogMatrixDeterminantRequest, _Mapping]] = ..., scan: _Optional[_Union[Scan, _Mapping]] = ...) -> None: ...

class Scan(_message.Message):
    __slots__ = ("length", "init", "xs", "constants", "body", "reverse", "in_slices")
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    INIT_FIELD_NUMBER: _ClassVar[int]
    XS_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    IN_SLICES_FIELD_NUMBER: _ClassVar[int]
    length: _tensor_pb2.Tensor
    init: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    xs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    constants: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    body: Program
    reverse: bool
    in_slices: bool
    def __init__(self, length: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., init: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., xs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., body: _Optional[_Union[Program, _Mapping]] = ..., reverse: bool = ..., in_slices: bool = ...) -> None: ...

class Program(_message.Message):
    __slots__ = ("steps", "fetch", "keep", "assign", "labels")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    ASSIGN_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    fetch: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    keep: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    assign: _containers.RepeatedCompositeFieldContainer[_state_pb2.Assignment]
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    def __init__(self, steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., fetch: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keep: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., assign: _Optional[_Iterable[_Union[_state_pb2.Assignment, _Mapping]]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ("text", "steps", "gradient_steps")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_STEPS_FIELD_NUMBER: _ClassVar[int]
    text: str
    steps: _containers.RepeatedScalarFieldContainer[int]
    gradient_steps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, text: _Optional[str] = ..., steps: _Optional[_Iterable[int]] = ..., gradient_steps: _Optional[_Iterable[int]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("program", "arguments", "keep_as", "free", "max_result_bytes", "check_numerics", "profile", "function", "argument_names", "request_id", "sequence", "epochs", "program_id", "publish", "bundle")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    KEEP_AS_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    MAX_RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CHECK_NUMERICS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    ARGUMENT_NAMES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_ID_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    program: Program
    arguments: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    keep_as: _containers.RepeatedScalarFieldContainer[str]
    free: _containers.RepeatedScalarFieldContainer[str]
    max_result_bytes: int
    check_numerics: bool
    profile: bool
    function: str
    argument_names: _containers.RepeatedScalarFieldContainer[str]
    request_id: str
    sequence: _state_pb2.Sequence
    epochs: _containers.RepeatedScalarFieldContainer[int]
    program_id: bytes
    publish: _state_pb2.Publication
    bundle: _state_pb2.Bundle
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., arguments: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keep_as: _Optional[_Iterable[str]] = ..., free: _Optional[_Iterable[str]] = ..., max_result_bytes: _Optional[int] = ..., check_numerics: bool = ..., profile: bool = ..., function: _Optional[str] = ..., argument_names: _Optional[_Iterable[str]] = ..., request_id: _Optional[str] = ..., sequence: _Optional[_Union[_state_pb2.Sequence, _Mapping]] = ..., epochs: _Optional[_Iterable[int]] = ..., program_id: _Optional[bytes] = ..., publish: _Optional[_Union[_state_pb2.Publication, _Mapping]] = ..., bundle: _Optional[_Union[_state_pb2.Bundle, _Mapping]] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("fetched", "kept", "lease_seconds", "profile", "fetched_names")
    FETCHED_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    FETCHED_NAMES_FIELD_NUMBER: _ClassVar[int]
    fetched: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    kept: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    lease_seconds: float
    profile: Profile
    fetched_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, fetched: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., kept: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., lease_seconds: _Optional[float] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., fetched_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ("queue_seconds", "compile_seconds", "step_seconds", "peak_bytes", "entries", "step_ops", "labels")
    QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    COMPILE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    STEP_OPS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    queue_seconds: float
    compile_seconds: float
    step_seconds: _containers.RepeatedScalarFieldContainer[float]
    peak_bytes: int
    entries: _containers.RepeatedCompositeFieldContainer[ProfileEntry]
    step_ops: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    def __init__(self, queue_seconds: _Optional[float] = ..., compile_seconds: _Optional[float] = ..., step_seconds: _Optional[_Iterable[float]] = ..., peak_bytes: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[ProfileEntry, _Mapping]]] = ..., step_ops: _Optional[_Iterable[str]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ...) -> None: ...

class ProfileEntry(_message.Message):
    __slots__ = ("op", "seconds", "steps")
    OP_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    op: str
    seconds: float
    steps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, op: _Optional[str] = ..., seconds: _Optional[float] = ..., steps: _Optional[_Iterable[int]] = ...) -> None: ...

class RunStreamRequest(_message.Message):
    __slots__ = ("start", "chunk", "segment")
    START_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    start: RunRequest
    chunk: bytes
    segment: str
    def __init__(self, start: _Optional[_Union[RunRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ..., segment: _Optional[str] = ...) -> None: ...

class RunStreamResponse(_message.Message):
    __slots__ = ("go_ahead", "chunk", "results")
    GO_AHEAD_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    go_ahead: GoAhead
    chunk: bytes
    results: RunResponse
    def __init__(self, go_ahead: _Optional[_Union[GoAhead, _Mapping]] = ..., chunk: _Optional[bytes] = ..., results: _Optional[_Union[RunResponse, _Mapping]] = ...) -> None: ...

class GoAhead(_message.Message):
    __slots__ = ("chunk_bytes", "segment_bytes")
    CHUNK_BYTES_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    chunk_bytes: int
    segment_bytes: int
    def __init__(self, chunk_bytes: _Optional[int] = ..., segment_bytes: _Optional[int] = ...) -> None: ...

class RenewLeaseRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RenewLeaseResponse(_message.Message):
    __slots__ = ("lease_seconds", "resident_tensors")
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: float
    resident_tensors: int
    def __init__(self, lease_seconds: _Optional[float] = ..., resident_tensors: _Optional[int] = ...) -> None: ...

class FreeRequest(_message.Message):
    __slots__ = ("handles", "all")
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    all: bool
    def __init__(self, handles: _Optional[_Iterable[str]] = ..., all: bool = ...) -> None: ...

class FreeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSegmentRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSegmentResponse(_message.Message):
    __slots__ = ("segment",)
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    segment: str
    def __init__(self, segment: _Optional[str] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("version", "device", "ops", "workers", "queue_limit", "active_calls", "memory_limit", "memory_in_use", "resident_tensors", "resident_bytes", "max_message_size", "shared_bytes", "group", "variables", "functions", "group_bytes", "stateless", "resumed_from")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_CALLS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_IN_USE_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHARED_BYTES_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    GROUP_BYTES_FIELD_NUMBER: _ClassVar[int]
    STATELESS_FIELD_NUMBER: _ClassVar[int]
    RESUMED_FROM_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    ops: _containers.RepeatedScalarFieldContainer[str]
    workers: int
    queue_limit: int
    active_calls: int
    memory_limit: int
    memory_in_use: int
    resident_tensors: int
    resident_bytes: int
    max_message_size: int
    shared_bytes: int
    group: str
    variables: int
    functions: int
    group_bytes: int
    stateless: bool
    resumed_from: str
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., ops: _Optional[_Iterable[str]] = ..., workers: _Optional[int] = ..., queue_limit: _Optional[int] = ..., active_calls: _Optional[int] = ..., memory_limit: _Optional[int] = ..., memory_in_use: _Optional[int] = ..., resident_tensors: _Optional[int] = ..., resident_bytes: _Optional[int] = ..., max_message_size: _Optional[int] = ..., shared_bytes: _Optional[int] = ..., group: _Optional[str] = ..., variables: _Optional[int] = ..., functions: _Optional[int] = ..., group_bytes: _Optional[int] = ..., stateless: bool = ..., resumed_from: _Optional[str] = ...) -> None: ...
