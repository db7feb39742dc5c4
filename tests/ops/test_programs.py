"""Several ops in one call, with tensors that stay on the device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests import reference
from tests.reference import assert_close, assert_same_bits, normal


def test_a_training_step_with_resident_tensors(client):
    images, upstream = normal((4, 20, 40, 96)), normal((4, 20, 40, 96), seed=1)
    x = client.put(images)
    y = client.run(gradwire.keep(ops.lrn(x)))
    assert (y.shape, y.dtype) == (images.shape, np.float32)
    expected = reference.lrn_grad(upstream, images, reference.lrn(images))
    assert_close(client.run(ops.lrn_grad(upstream, x, y)), expected)
    assert_same_bits(x.numpy(), images)


def test_sizes_that_only_values_decide_flow_through_the_chain_rule(client):
    values, default = gradwire.constant([2.0, 4.0]), gradwire.constant(10.0)
    filled = ops.sparse_fill_empty_rows([[1], [1]], values, [3], default).output_values
    means = ops.sparse_segment_mean(filled, [0, 1, 2, 3], [0, 0, 0, 2])
    output, (d_values, d_default) = client.run([means, gradwire.grad(means, [values, default])])
    assert_close(output, np.array([16 / 3, 0, 10]))
    assert_close(d_values, np.array([1 / 3, 1 / 3]))
    assert_close(d_default, np.array(4 / 3))


def test_filled_rows_feed_a_segment_op_in_one_program(client):
    table = gradwire.constant(np.float32([[1], [10], [100]]))
    filled = ops.sparse_fill_empty_rows([[2, 0], [0, 0], [0, 1]], [1, 1, 2], [4, 2], 0)
    means = ops.sparse_segment_mean(table, filled.output_values, filled.output_indices[:, 0])
    came, gradient = client.run([means, gradwire.grad(means, table)])
    assert (came.ravel().tolist(), gradient.ravel().tolist()) == ([55, 1, 10, 1], [2, 1.5, 0.5])


def test_a_size_may_be_resident(client):
    grad = normal((2, 3))
    assert client.run(ops.sparse_segment_sum_grad(grad, [1], [1], client.put(4))).shape == (4, 3)
    with pytest.raises(gradwire.InvalidArgumentError, match="output_dim0 is -4"):
        client.run(ops.sparse_segment_sum_grad(grad, [], [], client.put(-4)))


def test_concurrent_large_calls_keep_their_own_bytes(client):
    def call(seed):
        x = normal((1_400_003,), seed=seed)
        assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(12)))
