"""Every index, axis, permutation and size is checked."""

import numpy as np
import pytest

import gradwire
from gradwire import ops

X = np.zeros((2, 3), np.float32)
IMAGE, FILTER = np.zeros((1, 3, 3, 4), np.float32), np.zeros((2, 2, 4, 6), np.float32)
ONES, WINDOW, FOUR = [1, 1, 1, 1], [1, 2, 2, 1], np.ones(4, np.float32)
CASES = [
    (ops.add_v2(X, X.T), r"y has shape \[3, 2\], expected one that broadcasts with \[2, 3\] of x"),
    (ops.add_v2(X, X.astype("f8")), "y is float64, expected float32 like x"),
    (ops.exp(np.int32([1])), "x is int32, expected float32"),
    (ops.select_v2(X, X, X), "condition is float32, expected bool"),
    (ops.relu_grad(X, X[0]), r"features has shape \[3\], expected \[2, 3\] like gradients"),
    (ops.bias_add(X, X[:, 0]), r"bias has shape \[2\], expected \[3\]"),
    (ops.bias_add(X, X[0], data_format="nchw"), "data_format is 'nchw', expected NHWC or NCHW"),
    (ops.batch_mat_mul_v2(np.zeros((2, 1, 1)), np.zeros((3, 1, 1))), "y has .* batch dimensions"),
    (ops.sum(X, 2), r"axis is 2, expected an axis in \[-2, 2\)"),
    (ops.sum(X, [1, -1]), r"axis is \[1, -1\], expected each of the 2 axes of input at most once"),
    (ops.sum(X, np.float32(0)), "axis is float32, expected int32 or int64"),
    (ops.sum(X, np.zeros(65, int)), "axis has shape .* at most 64 elements"),
    (ops.arg_max(X[:0], 0), "the length of input along dimension 0 is 0"),
    (ops.sum_to_shape(X, [2]), r"shape is \[2\], expected one that broadcasts to \[2, 3\]"),
    (ops.softmax(1.0), "logits has rank 0"),
    (
        ops.sparse_softmax_cross_entropy_with_logits(X, [0, 3]),
        r"labels\[1\] is 3, outside \[0, 3\)",
    ),
    (ops.reshape(X, [4, -1]), r"shape is \[4, -1\], expected one that holds the 6 elements"),
    (ops.reshape(X, [-1, -1]), "no negative dimension but a single -1"),
    (ops.reshape(1.0, [1] * 33), "the output's rank is 33, expected at most 32"),
    (ops.transpose(X, [0, 0]), r"perm is \[0, 0\], expected each axis once"),
    (ops.transpose(X, [0, 2]), "an entry of perm is 2"),
    (ops.expand_dims(X, 3), r"axis is 3, expected an axis in \[-3, 3\)"),
    (
        ops.squeeze(X, axis=[0]),
        r"input has shape \[2, 3\], expected a length of 1 along axis \[0\]",
    ),
    (ops.broadcast_to(X, [3]), r"input has shape \[2, 3\], expected one that broadcasts to \[3\]"),
    (ops.concat_v2([X, X.T], 0), r"values\[1\] has shape \[3, 2\], expected \[None, 3\]"),
    (ops.pack([X, X], axis=-4), "axis is -4"),
    (ops.pad_v2(X, [[0, 0], [-1, 0]], 0), "paddings is .* expected nothing negative"),
    (ops.fill([-1], 0), r"dims is \[-1\], expected no negative dimension"),
    (ops.fill([2**40] * 2, 0), "overflows"),
    (ops.shape(ops.fill([0, 2**31], 0)), "expected dimensions that fit out_type, int32"),
    (ops.range(0, 5, 0), "delta is 0, expected a step from start"),
    (ops.range(0.0, np.inf, 1.0), "limit is inf, expected a finite number"),
    (ops.strided_slice(X, [0], [1], [0]), r"strides\[0\] is 0"),
    (gradwire.constant(X)[0, -4], r"begin\[1\] is -4, expected an index in \[-3, 3\)"),
    (gradwire.constant(X)[0, 0, 0], "begin indexes 3 axes, expected at most the 2"),
    (ops.strided_slice_grad([9], [0], [4], [1], X[0]), r"dy has shape \[3\], expected \[4\]"),
    (ops.one_hot([0], -1, 1, 0), "depth is -1, expected 0 or more"),
    (ops.gather_v2(X, [[0, 1], [-1, 0]], 1), r"indices\[1, 0\] is -1, outside \[0, 3\)"),
    (ops.gather_v2(X[:0], 0, 0), r"indices is 0, outside \[0, 0\)"),
    (ops.gather_v2(X, [0, 0], 0, batch_dims=1), "batch_dims is 1, expected 0 to 0"),
    (ops.unsorted_segment_sum(X, [-1, 2], 2), r"segment_ids\[1\] is 2, outside \[0, 2\)"),
    (ops.sparse_segment_weighted_sum(X, [0], [0], [1, 2]), r"weights has shape \[2\]"),
    (ops.sparse_segment_weights_grad(X, X, [0], [2]), r"segment_ids\[0\] is 2, outside"),
    (ops.stateless_random_normal([1], [1]), r"seed has shape \[1\], expected \[2\]"),
    (
        ops.stateless_random_normal([1], [1, 2], dtype=np.int32),
        "dtype is 'int32', expected float32",
    ),
    (ops.quantize_and_dequantize_v3(X, 0, 1, 62), "num_bits is 62, expected 1 to 61"),
    (
        ops.conv2d(IMAGE, FILTER, [1, 0, 1, 1], "SAME"),
        r"strides is \[1, 0, 1, 1\], expected 4 numbers from 1",
    ),
    (ops.conv2d(IMAGE, FILTER, 2, "SAME"), r"strides is \[2\], expected 4 numbers"),
    (ops.conv2d(IMAGE, FILTER, [], "SAME"), r"strides is \[\], expected 4 numbers"),
    (
        ops.conv2d(IMAGE, FILTER, WINDOW, "SAME", data_format="NCHW"),
        "expected 1 for the batch and the channels in NCHW",
    ),
    (
        ops.conv2d(IMAGE, FILTER, ONES, "same"),
        "padding is 'same', expected SAME or VALID or EXPLICIT",
    ),
    (ops.conv2d(IMAGE, FILTER, ONES, "EXPLICIT"), r"explicit_paddings is \[\], expected 8 numbers"),
    (
        ops.conv2d(IMAGE, FILTER, ONES, "SAME", explicit_paddings=[0] * 8),
        "expected none, since padding is SAME",
    ),
    (
        ops.conv2d(IMAGE, FILTER, ONES, "EXPLICIT", explicit_paddings=[1] * 8),
        "expected 0 for the batch",
    ),
    (
        ops.conv2d(IMAGE, FILTER, ONES, "VALID", dilations=[1, 1, 4, 1]),
        "the width of the filter, with its dilation, is 5, expected at most 3",
    ),
    (
        ops.conv2d(IMAGE, FILTER[:0], ONES, "SAME"),
        "the height of the filter is 0, expected 1 or more",
    ),
    (
        ops.conv2d(IMAGE, FILTER[:, :, :3], ONES, "SAME"),
        r"filter has shape \[2, 2, 3, 6\], .* divisor of the input's 4",
    ),
    (
        ops.conv2d(IMAGE, FILTER[:, :, :0], ONES, "SAME"),
        r"filter has shape \[2, 2, 0, 6\], .* divisor",
    ),
    (ops.conv2d(IMAGE, FILTER[:, :, :1], ONES, "SAME"), "on axis 3 a multiple of the 4 groups"),
    (ops.conv2d(IMAGE[0], FILTER, ONES, "SAME"), "input has rank 3"),
    (ops.depthwise_conv2d_native(IMAGE, FILTER[:, :, :2], ONES, "SAME"), "expected 4 on axis 2"),
    (
        ops.conv2d_backprop_input(IMAGE.shape, FILTER, IMAGE, ONES, "SAME"),
        r"out_backprop has shape \[1, 3, 3, 4\], expected \[1, 3, 3, 6\]",
    ),
    (
        ops.conv2d_backprop_input([1, -3, 3, 4], FILTER, IMAGE, ONES, "SAME"),
        "input_sizes is .* no negative dimension",
    ),
    (
        ops.conv2d_backprop_filter(IMAGE, [2, 2, 4], IMAGE, ONES, "SAME"),
        r"filter_sizes is \[2, 2, 4\], expected 4 numbers",
    ),
    (
        ops.depthwise_conv2d_native_backprop_filter(IMAGE, [2, 2, 4, 1], IMAGE, ONES, "VALID"),
        r"out_backprop has .* expected \[1, 2, 2, 4\]",
    ),
    (
        ops.max_pool(IMAGE, [1, 2**31, 1, 1], ONES, "SAME"),
        "ksize is .* expected 4 numbers from 1 to",
    ),
    (
        ops.max_pool(IMAGE, [1, 5, 1, 1], ONES, "VALID"),
        "the height of ksize is 5, expected at most 3",
    ),
    (
        ops.max_pool(IMAGE, [1, 1, 1, 3], [1, 1, 1, 3], "VALID"),
        "a divisor of the input's 4 channels",
    ),
    (
        ops.max_pool(IMAGE, [1, 2, 2, 2], [1, 2, 2, 2], "VALID"),
        "channels or pixels pooled, not both",
    ),
    (
        ops.max_pool(IMAGE, WINDOW, ONES, "EXPLICIT", explicit_paddings=[0, 0, 2, 0, 0, 0, 0, 0]),
        "explicit_paddings is .* expected less than ksize",
    ),
    (
        ops.max_pool_grad(IMAGE, IMAGE, IMAGE[:, 1:], WINDOW, ONES, "SAME"),
        r"grad has shape \[1, 2, 3, 4\], expected \[1, 3, 3, 4\]",
    ),
    (
        ops.max_pool_grad_grad(IMAGE, IMAGE, IMAGE, WINDOW, ONES, "VALID"),
        "orig_output has shape .* like the output of MaxPool",
    ),
    (
        ops.avg_pool_grad([1, 9, 3, 4], IMAGE, WINDOW, ONES, "SAME"),
        r"grad has shape .* expected \[1, 9, 3, 4\]",
    ),
    (
        ops.fused_batch_norm_v3(IMAGE, FOUR, FOUR, [], [], is_training=False),
        r"mean has shape \[0\], expected \[4\]",
    ),
    (
        ops.fused_batch_norm_v3(IMAGE, FOUR, FOUR, [], [], data_format="NCHW"),
        r"scale has shape \[4\], expected \[3\]",
    ),
    (
        ops.fused_batch_norm_grad_v3(IMAGE[:, 1:], IMAGE, *[FOUR] * 4),
        "y_backprop has shape .* like x",
    ),
    (ops.fake_quant_with_min_max_args(X, min=1, max=1), "min is 1.0, expected less than max"),
    (ops.fake_quant_with_min_max_args_gradient(X.T, X), "gradients has shape .* like inputs"),
    (ops.fake_quant_with_min_max_vars(X, -1, 1, num_bits=17), "num_bits is 17, expected 2 to 16"),
    (ops.fake_quant_with_min_max_vars(X, [-1], 1), r"min has shape \[1\], expected \[\]"),
    (
        ops.fake_quant_with_min_max_vars_per_channel(X, FOUR, FOUR),
        r"min has shape \[4\], expected \[3\] to match the last axis",
    ),
]


@pytest.mark.parametrize(("expression", "words"), CASES, ids=[words for _, words in CASES])
def test_the_error_names_the_argument(client, expression, words):
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        client.run(expression)


def test_an_output_that_cannot_fit_is_refused_before_it_is_allocated(client):
    column, count = ops.fill([1 << 20, 1], 1.0), client.put(1 << 40)
    for huge in (
        column * ops.transpose(column, [1, 0]),
        ops.mat_mul(column, column, transpose_b=True),
        ops.sum(ops.fill([0, 1 << 40], 1.0), 0),
        ops.range(np.int64(0), count, 1),
        ops.one_hot([0], count, 1, 0),
        ops.conv2d(IMAGE, FILTER, ONES, "EXPLICIT", explicit_paddings=[0, 0, *[1 << 20] * 4, 0, 0]),
    ):
        with pytest.raises(gradwire.ResourceExhaustedError, match="more than the memory limit"):
            client.run(ops.sum_to_shape(huge, []))
