"""Python's numbers and a shape's dimensions beside tensors, against Python's own arithmetic."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradwire import InvalidArgumentError, constant, grad, ops
from tests.reference import assert_close

PRIME = 1_000_003


def test_a_number_outside_float16_keeps_its_value(cpu):
    x = constant(np.float16([3000, 2**-7]))
    came = cpu.run([x / 100_000, x[1:] * 65536, x[:1] * 1e-8, grad(x / 100_000, x), x < 1e5])
    rights = [[0.03, 2**-7 / 1e5], [512], [3e-5], [1e-5] * 2, [True] * 2]
    for result, right in zip(came, rights, strict=True):
        assert result.dtype in (np.float16, bool)
        np.testing.assert_array_equal(result, np.array(right).astype(result.dtype))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_so_does_one_outside_float32(cpu, dtype):
    result = cpu.run(constant(np.array(2.0**-100, dtype)) * 2.0**200)
    assert (result.dtype, float(result)) == (dtype, 2.0**100)


def test_a_number_that_its_dtype_would_lose_is_refused(cpu):
    half = np.float16([1, 2])
    scale = cpu.function(lambda x, factor: x * factor)
    for attempt, words in [
        (lambda: ops.pad_v2(half, [[1, 1]], 1e5), "constant_values holds 100000.0, which is inf"),
        (lambda: constant(half) + [1, 70000], "holds 70000, which is inf in float16"),  # noqa: RUF005
        (lambda: constant(1e39), "1e\\+39, which is inf in float32"),
        (lambda: scale(half, 65536.0), "factor holds 65536.0, which is inf in float16"),
        (lambda: scale(half, 1e-9), "factor holds 1e-09, which is 0.0 in float16"),
        (lambda: scale([2**63 + 5, 3], 1), "x holds 9223372036854775813, expected integers"),
        (lambda: ops.gather_v2(half, [[-1], [2**63]], 0), "indices holds 9223372036854775808"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            attempt()


@given(st.lists(st.integers(0, 2**32), min_size=1, max_size=4))
def test_an_id_hashes_alike_whatever_it_comes_in(cpu, ids):
    def row(ids):
        return (ops.reshape(ids, [-1]) * 1_000_000_007 + 1) % PRIME

    rows, function = [(n * 1_000_000_007 + 1) % PRIME for n in ids], cpu.function(row)
    assert function(ids).tolist() == function(np.int64(ids)).tolist() == rows
    assert function(ids[0]) == function(np.int64(ids[0])) == rows[0]


def test_integers_that_were_indices_first_are_not_narrowed(cpu):
    function = cpu.function(lambda ids: (ops.gather_v2(np.arange(9), ids, 0), ids * 2**30))
    assert [x.tolist() for x in function([8])] == [[8], [2**33]]


def test_what_numbers_alone_give_still_takes_the_dtype_of_its_use(cpu):
    function = cpu.function(lambda x, a, b: (x * (a * 2), x + (b + 1), b * 2**40 > ops.shape(x)[0]))
    scaled, shifted, is_larger = function(np.float32([1]), np.float64(0.25), np.int64(3))
    assert (scaled.dtype, scaled, shifted, is_larger) == (np.float32, 0.5, 5, True)
    assert cpu.function(lambda x: x - 1)(np.float64(1 + 2**-30)) == 2**-30


@pytest.mark.parametrize(
    "line",
    [
        lambda x: constant(np.arange(9.0))[: x.shape[0]],
        lambda x: x[x.shape[0] // 2 :, -x.shape[1]],
        lambda x: ops.reshape(x, [x.shape[1], x.shape[0]]),
        lambda x: ops.fill(x.shape, 2.0),
        lambda x: ops.relu(x) * ops.relu(x).shape[-1] ** -0.5 / x.shape[0],
    ],
)
def test_a_line_with_dimensions_means_the_same_in_a_function(cpu, line):
    function = cpu.function(line)
    for shape in (2, 3), (5, 1):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        right = cpu.run(line(constant(x)))
        assert_close(function(x), right, right.dtype.name)


def test_a_count_past_float16_divides_it(cpu):
    assert cpu.function(lambda x: x[0] / x.shape[0])(np.full(2**17, 256, np.float16)) == 2**-9


def test_a_dimension_that_values_decide_slices_too(cpu):
    sums = ops.sparse_segment_sum(np.ones((3, 2)), [0, 1], cpu.put([0, 2]))
    assert sums.shape == (None, 2)
    assert cpu.run(constant(np.arange(9))[: sums.shape[0]]).tolist() == [0, 1, 2]
    with pytest.raises(InvalidArgumentError, match="neither true nor false"):
        bool(sums.shape[0] == 3)
    for python_wants_a_number in np.arange(9).__getitem__, lambda part: range(part.stop):
        with pytest.raises(TypeError, match="only the run decides"):
            python_wants_a_number(slice(sums.shape[0]))
