"""On the CPU a product adds its bias, a residual or another product itself."""

import numpy as np
import pytest

from gradwire import constant, ops
from tests.reference import assert_close, normal


@pytest.fixture
def fused_products(compiled, plain, last_ops, device):
    """Checks results against the plain run, and that so many products add something."""

    def check(results, count):
        for came, expected in zip(compiled.run(results), plain.run(results), strict=True):
            assert_close(came, expected)
        assert last_ops().count("MatMulAdd") == count * (device == "cpu")

    return check


def whole(*shape, seed=0, dtype=np.float32):
    """Small integers, whose sums are exact in any order."""
    return constant(np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype))


def test_a_bias_or_a_residual_with_every_way_of_cutting(fused_products):
    sizes = [(7, 5, 19), (301, 130, 101), (131, 1200, 133), (9, 3001, 10), (1, 301, 403)]
    for rows, depth, columns in [*sizes, (403, 301, 1)]:
        results = []
        for seed, shape in enumerate([(columns,), (1, columns), (rows, columns)] * 4):
            flip_a, flip_b = bool(seed & 1), bool(seed & 2)
            a = whole(*(rows, depth)[:: -1 if flip_a else 1], seed=seed)
            b = whole(*(depth, columns)[:: -1 if flip_b else 1], seed=seed)
            product = ops.mat_mul(a, b, transpose_a=flip_a, transpose_b=flip_b)
            results.append(whole(*shape) + product)
        fused_products(results, 12)


def test_bias_add_on_a_batch_in_float64(fused_products):
    x, weights, bias = (constant(normal(shape, "float64")) for shape in [(2, 3, 4), (4, 3), (3,)])
    fused_products([ops.bias_add(x @ weights, bias)], 1)
    fused_products([ops.bias_add(x @ weights, bias, data_format="NCHW")], 0)


def test_products_pass_a_sum_along(fused_products, last_ops, device):
    products = [whole(2, 3, 4) @ whole(4, 5, seed=seed) for seed in range(3)]
    fused_products([ops.add_n([whole(2, 3, 5), *products])], 3)
    assert device != "cpu" or last_ops() == ["MatMulAdd"] * 3
    fused_products([ops.add_n([whole(2, 3, 5), whole(2, 3, 5, seed=1), *products])], 3)
    fused_products([ops.add_n([products[0], products[1], products[1]])], 0)
    fused_products([products[0] + products[1] + products[2]], 2)


def test_what_cannot_be_added_in_registers_stays(fused_products):
    product = whole(3, 4) @ whole(4, 5)
    fused_products([product + whole(5), product], 0)
    fused_products([product + whole(5), product * product], 0)
    for shape in (), (1,), (3, 1), (1, 1, 5), (2, 3, 5):
        fused_products([product + whole(*shape)], 0)
    fused_products([whole(2, 3, 4) @ whole(2, 4, 5) + whole(5)], 0)
    fused_products([whole(3, 0) @ whole(0, 5) + whole(5)], 0)
    a, b, bias = (whole(*shape, dtype=np.float16) for shape in [(3, 4), (4, 5), (5,)])
    fused_products([a @ b + bias], 0)
