"""Shapes on both sides of where a GPU gives a fused group's row another number of threads."""

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops
from tests.reference import assert_close, normal


@pytest.mark.parametrize("shape", [(3, 129), (300, 130), (1025, 130), (2100, 5)])
def test_sums_along_rows_and_columns_in_one_kernel(compiled, last_ops, shape):
    x, upstream, (scale, offset) = normal(shape), normal(shape, seed=1), normal((2, shape[1]))
    inputs = list(map(gradwire.constant, (x, scale, offset)))
    normalized = (x - x.mean(1, float, keepdims=True)) / np.sqrt(x.var(1, float) + 1e-5)[:, None]
    y = nn.layer_norm(*inputs)
    came, *_, d_scale, d_offset = compiled.run([y, *gradwire.grad(y, inputs, upstream)])
    assert_close(came, normalized * scale + offset)
    assert_close(d_scale, (normalized * upstream).sum(0))
    assert_close(d_offset, upstream.sum(0, float))
    assert "Sum" not in last_ops()
    # With no sum along a row, each column has a thread.
    terms = ops.relu(inputs[0] * scale + offset)
    came, sums = compiled.run([terms, ops.sum(terms, 0)])
    assert_close(came, right := np.maximum(x * scale + offset, 0))
    assert_close(sums, right.sum(0, float))
    assert "Sum" not in last_ops()
