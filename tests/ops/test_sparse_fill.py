import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests import reference
from tests.reference import NUMBERS, assert_close, assert_same_bits, normal


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("count", "rows", "rank"), [(0, 5, 1), (3000, 2500, 2), (700, 3, 3)])
def test_fill_matches_the_formula(client, dtype, count, rows, rank):
    index_dtype = np.int32 if rank == 3 else np.int64
    indices = np.random.default_rng(0).integers(0, rows, (count, rank), index_dtype)
    values, default = normal((count,), dtype), normal((), dtype, 1)
    result = client.run(ops.sparse_fill_empty_rows(indices, values, [rows] * rank, default))
    for came, expected in zip(result, reference.fill(indices, values, rows, default), strict=True):
        assert_same_bits(came, expected)


def test_fill_of_several_slices(client):
    indices, values = np.random.default_rng(0).integers(0, 300_000, (20_000, 1)), normal((20_000,))
    result = client.run(ops.sparse_fill_empty_rows(indices, values, [300_000], 7))
    for came, expected in zip(result, reference.fill(indices, values, 300_000, 7), strict=True):
        assert_same_bits(came, expected)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("count", "size"), [(0, 0), (90, 100), (280_000, 300_001)])
def test_gradient_matches_the_formula(client, dtype, count, size):
    places = np.random.default_rng(0).integers(0, size, count, np.int32 if count < 99 else np.int64)
    gradients = normal((size,), dtype)
    d_values, d_default_value = client.run(ops.sparse_fill_empty_rows_grad(places, gradients))
    assert_same_bits(d_values, gradients[places])
    assert_close(d_default_value, np.delete(gradients, places).astype(float).sum(), dtype)


def test_a_nan_among_the_named_entries_stays_out_of_the_sum(client):
    result = client.run(ops.sparse_fill_empty_rows_grad([1], [2.0, np.nan, 3.0]))
    assert result.d_default_value == 5


def test_large_integers_keep_every_digit(client):
    result = client.run(ops.sparse_fill_empty_rows_grad([], [2**62, 1]))
    assert result.d_default_value == 2**62 + 1


def test_the_first_bad_entry_is_named(client):
    places = np.arange(600_000)
    places[[300_000, 599_999]] = -1, 10**9
    message = r"reverse_index_map\[300000\] is -1, outside \[0, 600000\)$"
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        client.run(ops.sparse_fill_empty_rows_grad(places, normal((600_000,))))


@pytest.mark.parametrize(
    ("indices", "dense_shape", "message"),
    [
        ([[0, 9], [4, 0]], [4, 4], r"indices\[1, 0\] is 4, outside \[0, 4\)$"),
        ([[0, 0], [0, 1]], [0, 4], r"indices\[0, 0\] is 0, outside \[0, 0\)$"),
        ([[0, 0], [0, 1]], [-1, 4], r"dense_shape\[0\] is -1, expected 0 or more"),
        ([[0, 0], [0, 1]], [4], r"dense_shape has shape \[1\], expected \[2\]"),
        ([[], []], [], r"dense_shape is \[\], expected 1 or more dimensions"),
        ([[0, 0]], [4, 4], r"values has shape \[2\], expected \[1\]"),
    ],
)
def test_bad_input_is_named_alike_on_every_device(client, indices, dense_shape, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        client.run(ops.sparse_fill_empty_rows(indices, [1.0, 2.0], dense_shape, 0))
