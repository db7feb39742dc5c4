import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests import reference
from tests.reference import FLOATS, assert_close, assert_same_bits, normal

REDUCTIONS = ["sum", "mean", "sqrt_n"]


def check_family(client, reduction, dtype, row_shape, indices, ids, rows, segments):
    forward, dense, sparse = (
        getattr(ops, f"sparse_segment_{reduction}{form}") for form in ("", "_grad", "_grad_v2")
    )
    data, grad = normal((rows, *row_shape), dtype), normal((segments, *row_shape), dtype, 1)
    output, gradient, (touched, unique) = client.run(
        [
            forward(data, indices, np.sort(ids), num_segments=segments),
            dense(grad, indices, ids, rows),
            sparse(grad, indices, ids, rows),
        ]
    )
    assert_close(output, reference.segment(reduction, data, indices, np.sort(ids), segments), dtype)
    expected = reference.segment_grad(reduction, grad, indices, ids, rows)
    assert_close(gradient, expected, dtype)
    assert_same_bits(unique, np.unique(indices))
    assert_close(touched, expected[unique], dtype)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("row_shape", [(), (3,), (2, 8), (0,)])
def test_matches_the_formula(client, reduction, dtype, row_shape):
    random = np.random.default_rng(0)
    indices, ids = random.integers(0, 290, 700, np.int32), 2 * random.integers(0, 20, 700)
    check_family(client, reduction, dtype, row_shape, indices, ids, 300, 43)


def test_hot_rows_among_many_cold_ones(client):
    random = np.random.default_rng(0)
    indices, ids = (
        random.zipf(1.2, 20_000) % 70_000,
        (random.zipf(1.5, 20_000) % 99).astype(np.int32),
    )
    check_family(client, "mean", "float32", (20,), indices, ids, 70_000, 99)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_of_wide_narrow_and_partial_blocks(client, dtype):
    check_family(client, "mean", dtype, (163,), np.arange(300) % 7, np.arange(300) % 2, 8, 3)


def test_rows_wider_than_one_band(client):
    check_family(client, "sum", "float32", (5003,), np.arange(9) % 4, np.arange(9) % 2, 5, 3)


def test_sparse_gradient_of_a_table_with_2_to_the_62_rows(client):
    grad, indices = normal((9, 2)), np.array([2**62 - 1, 5, 2**62 - 1, 2**40])
    rows, unique = client.run(ops.sparse_segment_sum_grad_v2(grad, indices, [8, 1, 2, 3], 2**62))
    assert unique.tolist() == [5, 2**40, 2**62 - 1]
    assert_close(rows, np.stack([grad[1], grad[3], grad[8] + grad[2]]))


@pytest.mark.parametrize(
    ("builder", "arguments", "message"),
    [
        (
            "sum_grad",
            ([0, 1, 2, 12, 99], [0] * 5, 10),
            r"SumGrad: indices\[3\] is 12, outside \[0, 10\)$",
        ),
        ("mean_grad", ([0, 0], [0, 3], 10), r"segment_ids\[1\] is 3, outside \[0, 3\)$"),
        ("sum_grad", ([0], [0], 0), r"indices\[0\] is 0, outside \[0, 0\)$"),
        ("sum_grad_v2", ([-(2**40)], [0], 4), rf"indices\[0\] is {-(2**40)}, outside \[0, 4\)$"),
        ("sum_grad_v2", ([0], [0], -1), "dense_output_dim0 is -1, expected 0 or more"),
        ("sum_grad", ([0], [0], [4]), r"output_dim0 has rank 1 \(shape \[1\]\), expected rank 0"),
        ("sum_grad", ([0.5], [0], 4), "indices is float32, expected int32 or int64"),
        ("sqrt_n", ([0, 3], [0, 0]), r"SqrtN: indices\[1\] is 3, outside \[0, 3\)$"),
        ("sum", ([0, 0], [-1, 0]), r"segment_ids\[0\] is -1, outside"),
        ("sum", ([0, 0, 0], [0, 2, 1]), r"segment_ids\[2\] is 1 after 2, expected sorted ids$"),
    ],
)
def test_bad_input_is_named_alike_on_every_device(client, builder, arguments, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        client.run(getattr(ops, f"sparse_segment_{builder}")(normal((3, 2)), *arguments))


def test_an_id_into_a_gradient_with_no_rows_is_refused(client):
    with pytest.raises(
        gradwire.InvalidArgumentError, match=r"segment_ids\[0\] is 0, outside \[0, 0\)"
    ):
        client.run(ops.sparse_segment_mean_grad(normal((0, 2)), [0], [0], 4))


@pytest.mark.parametrize("rows", [1, 5, 1 << 13, 10**7, 1 << 45])
def test_the_sort_is_stable_for_skewed_and_spread_indices(cpu, rows):
    """Each row's sum is 0 only if its terms come in their own order."""
    random = np.random.default_rng(0)
    for count in 1, 700, 25_000:
        spread = random.integers(0, rows, count)
        for drawn in spread, random.zipf(1.2, count) % rows, np.full(count, rows - 1):
            indices = np.tile(distinct := random.permutation(np.unique(drawn)), 3)
            ids, grad = np.repeat([0, 1, 2], distinct.size), np.float32([1, 1e9, -1e9])
            sums, unique = cpu.run(ops.sparse_segment_sum_grad_v2(grad, indices, ids, rows))
            assert_same_bits(unique, np.sort(distinct))
            assert not sums.any()
            ones = ops.sparse_segment_sum_grad_v2(grad, drawn, np.zeros_like(drawn), rows)
            assert cpu.run(ones.output).tolist() == np.unique(drawn, return_counts=True)[1].tolist()
