"""Scans, searches, segments and determinants, where their examples do not reach."""

import ml_dtypes
import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, ops
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.drawing import Draw
from tests.ops.test_derivatives import assert_derivatives
from tests.ops.test_every_op import run_all
from tests.reference import normal

X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize("name", ["Cumsum", "Cumprod", "CumulativeLogsumexp", "LinearRecurrence"])
def test_scans_along_lines_that_a_gpu_cuts_into_parts(client, name):
    op, draw, found = OPS[name], Draw(), []
    for shape, axis in (((2, 700, 3), 1), ((257,), 0), ((2, 300), 0)):
        for reverse in (False, True):
            inputs = {x.name: draw.factors(*shape) for x in op.inputs[:-1]}
            flags = {x.name: reverse for x in op.attrs}
            found.append(inputs | flags | {"axis": axis})
    run_all(client, op, found)


def test_a_running_sum_does_not_stall_in_its_own_dtype(client):
    ones = np.ones(4096, np.float16)
    assert client.run(ops.cumsum(ones, 0))[-1] == 4096
    x = np.float32([2**24, 1, 1, 1, 1])
    assert client.run(ops.cumsum(x, 0))[-1] == 2**24 + 4


@pytest.mark.parametrize("zeros", [[1], [0, 3], [1, 2, 4]])
@pytest.mark.parametrize(
    ("function", "orders"),
    [
        (lambda x: ops.prod(x, [0, 1]), 3),
        (lambda x: ops.cumprod(ops.reshape(x, [6]), 0), 3),
        (lambda x: ops.cumprod(ops.reshape(x, [6]), 0, exclusive=True, reverse=True), 3),
        (lambda x: ops.unsorted_segment_prod(x, [[0, 0, 0], [0, 1, -1]], 2), 2),
    ],
    ids=["Prod", "Cumprod", "Cumprod backward", "UnsortedSegmentProd"],
)
def test_derivatives_of_products_with_zeros(cpu, function, orders, zeros):
    values = normal((2, 3), "float64")
    values.flat[zeros] = 0
    x = gradwire.constant(values)
    assert_derivatives(cpu, [function(x)], [x], orders)


def test_a_running_log_sum_of_huge_and_masked_values(client):
    x = gradwire.constant(np.float32([-np.inf, -np.inf, 1000, 1000, -np.inf, -1000]))
    y = ops.cumulative_logsumexp(x, 0)
    values, gradient = client.run([y, gradwire.grad(y, x, np.ones(6, np.float32))])
    np.testing.assert_allclose(values, np.logaddexp.accumulate(x.array), 1e-6)
    np.testing.assert_allclose(gradient, [0, 0, 2.5, 1.5, 0, 0], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_top_k_of_ties_and_ends_in_short_and_long_rows(client, dtype):
    random, is_float = np.random.default_rng(0), dtype.startswith("float")
    bounds = (np.finfo if is_float else np.iinfo)(dtype)
    pool = [bounds.min, bounds.max, -2, -1, 0, 1, 2]
    pool += [np.nan, -np.nan, np.inf, -np.inf, -0.0, bounds.smallest_subnormal] if is_float else []
    found = [
        {"input": random.choice(np.array(pool, dtype), (2, length)), "k": k}
        for length, k in ((20, 20), (20, 6), (520, 400))
    ]
    run_all(client, OPS["TopKV2"], found)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_bounds_are_those_of_searchsorted(client, dtype):
    bounds = (np.iinfo if dtype == "int64" else np.finfo)(dtype)
    pool = [bounds.min, bounds.max, -2, -1, 0, 1, 2]
    pool += [np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype != "int64" else []
    values = np.array([pool], dtype)
    row = np.sort(np.random.default_rng(0).choice(values[0], (1, 40)))
    came = client.run([ops.lower_bound(row, values), ops.upper_bound(row, values)])
    for places, side in zip(came, ("left", "right"), strict=True):
        np.testing.assert_array_equal(places, np.searchsorted(row[0], values, side))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_empty_segments_differ_from_those_of_infinities(client, dtype):
    x, most = np.array([np.inf, 5, 7], dtype), float(ml_dtypes.finfo(dtype).max)
    builders = ops.unsorted_segment_min, ops.unsorted_segment_prod
    found = [f(x, [0, 2, -1], 3) for f in builders] + [ops.unsorted_segment_max(-x, [0, 2, -1], 3)]
    expected = [[np.inf, most, 5], [np.inf, 1, 5], [-np.inf, -most, -5]]
    assert [y.astype(float).tolist() for y in client.run(found)] == expected


def test_singular_matrices_have_gradients(client):
    random = np.random.default_rng(0)
    of_rank = [random.integers(-3, 4, (5, n)) @ random.integers(-3, 4, (n, 5)) for n in range(6)]
    x = gradwire.constant(np.float64([*of_rank, np.eye(5, k=1), np.eye(5)[::-1]]))
    y = ops.matrix_determinant(x)
    values, gradients = client.run([y, gradwire.grad(y, x, np.ones(8))])
    np.testing.assert_allclose(values, np.linalg.det(x.array), atol=1e-7)
    for i, j in np.ndindex(5, 5):
        # A determinant is linear in each element.
        moved = x.array + np.outer(np.eye(5)[i], np.eye(5)[j])
        np.testing.assert_allclose(gradients[:, i, j], np.linalg.det(moved) - values, atol=1e-7)


def test_the_determinant_of_a_matrix_that_takes_several_rounds(cpu):
    x = np.eye(150) + normal((2, 150, 150), "float64") / 30
    values, cofactors = cpu.run([ops.matrix_determinant(x), ops.matrix_cofactors(x)])
    np.testing.assert_allclose(values, np.linalg.det(x), 1e-12)
    expected = values[:, None, None] * np.linalg.inv(x).swapaxes(1, 2)
    np.testing.assert_allclose(cofactors, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (ops.cumsum(X, 2), r"axis is 2, expected an axis in \[-2, 2\)"),
        (ops.cumprod(1.0, 0), r"axis is 0, expected an axis in \[0, 0\)"),
        (ops.linear_recurrence(X, X.T, 0), r"terms has shape \[3, 2\], expected \[2, 3\]"),
        (ops.top_kv2(X, 4), "k is 4, expected at most 3"),
        (ops.top_kv2(X, -1), "k is -1, expected 0 or more"),
        (ops.top_kv2(1.0, 1), "input has rank 0"),
        (ops.lower_bound(X, X.T), r"values has shape \[3, 2\], expected \[2, 2\] to match"),
        (ops.upper_bound(X[0], X), "sorted_inputs has rank 1"),
        (ops.unsorted_segment_max(X, [-1, 2], 2), r"segment_ids\[1\] is 2, outside \[0, 2\)"),
        (ops.unsorted_segment_prod(X, [0, 0], 0), r"segment_ids\[0\] is 0, outside \[0, 0\)"),
        (ops.matrix_determinant(X), r"input has shape \[2, 3\], expected square matrices"),
        (ops.bitcast(X, np.int64), "type is 'int64', expected a dtype of 4 bytes"),
        (ops.bitwise_and(X, X), "x is float32, expected int32 or int64"),
    ],
)
def test_refusals(client, expression, message):
    with pytest.raises(InvalidArgumentError, match=message):
        client.run(expression)
