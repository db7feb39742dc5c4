import functools

import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests.reference import NUMBERS, assert_same_bits, normal


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(
    ("count", "shape"), [(1, (5,)), (2, ()), (2, (0, 3)), (4, (270_001,)), (11, (40_001,))]
)
def test_adds_in_order_and_rounds_once(client, dtype, count, shape):
    terms = [normal(shape, dtype, seed) for seed in range(count)]
    widened = [term.astype(np.float32 if "16" in dtype else dtype) for term in terms]
    expected = np.asarray(functools.reduce(np.add, widened)).astype(dtype)
    assert_same_bits(client.run(ops.add_n(terms)), expected)


def test_integers_wrap_around(client):
    assert client.run(ops.add_n([2**31 - 1, 1])) == -(2**31)


def test_float16_overflows_to_infinity(client):
    assert client.run(ops.add_n([np.float16([65504, 65504]), [15, 16]])).tolist() == [65504, np.inf]


def test_shapes_must_match(client):
    with pytest.raises(gradwire.InvalidArgumentError, match=r"AddN: inputs\[1\] has shape \[1\]"):
        client.run(ops.add_n([[1.0, 2.0], [1.0]]))
