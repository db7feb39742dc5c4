import numpy as np
import pytest

from gradwire import ops
from tests import reference
from tests.reference import FLOATS, assert_close, normal


def check_both(client, x, **attrs):
    g, dtype = normal(x.shape, x.dtype.name, 1), x.dtype.name
    y = reference.lrn(x, **attrs).astype(dtype)
    output, gradient = client.run([ops.lrn(x, **attrs), ops.lrn_grad(g, x, y, **attrs)])
    assert_close(output, reference.lrn(x, **attrs), dtype)
    assert_close(gradient, reference.lrn_grad(g, x, y, **attrs), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("beta", [0.5, 0.75, 1.0, 0.37, -0.5])
def test_matches_the_formula(client, dtype, beta):
    check_both(client, normal((2, 3, 5, 97), dtype), depth_radius=2, bias=2.0, alpha=0.3, beta=beta)


# Each kernel changes its method somewhere between these radii, and its tiling between these depths.
@pytest.mark.parametrize("radius", [0, 1, 3, 8, 9, 24, 25, 32, 33, 100, 2**62])
@pytest.mark.parametrize("shape", [(1, 9, 41, 3), (1, 2, 9, 67), (1, 1, 2, 1201)])
def test_any_radius_on_any_depth(client, radius, shape):
    check_both(client, normal(shape), depth_radius=radius, alpha=0.1, beta=0.75)


@pytest.mark.parametrize("shape", [(3, 17, 29, 96), (1, 1, 2, 140_001)])
def test_tensors_of_several_slices(client, shape):
    check_both(client, normal(shape), depth_radius=2)


def test_gradient_matches_finite_differences(client):
    x, g = normal((1, 1, 2, 7), "float64"), normal((1, 1, 2, 7), "float64", 1)
    attrs = {"depth_radius": 2, "alpha": 0.5, "beta": 0.75}
    expected = reference.finite_differences(lambda v: (reference.lrn(v, **attrs) * g).sum(), x)
    np.testing.assert_allclose(
        client.run(ops.lrn_grad(g, x, ops.lrn(x, **attrs), **attrs)), expected, atol=1e-8
    )


@pytest.mark.parametrize("radius", [1, 5, 40])
@pytest.mark.parametrize("odd", [np.nan, np.inf, 3e30])
def test_an_odd_value_touches_only_its_own_windows(client, radius, odd):
    x = normal((1, 1, 3, 200))
    x[0, 0, 1, 199] = odd
    check_both(client, x, depth_radius=radius)


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e12, 1e30])
@pytest.mark.parametrize("beta", [0.5, 0.75, 0.6])
def test_squares_beyond_float32_are_still_right(client, scale, beta):
    x = normal((1, 1, 2, 9)) * np.float32(scale)
    assert_close(client.run(ops.lrn(x, bias=0, beta=beta)), reference.lrn(x, bias=0, beta=beta))
    if beta == 0.5:
        check_both(client, x, bias=0, beta=beta)


@pytest.mark.parametrize("beta", [1.0, 2.0, 0.5])
def test_a_negative_norm_follows_the_formula(client, beta):
    check_both(client, normal((1, 1, 2, 9)), bias=-2.0, alpha=0.01, beta=beta)


def test_no_gradient_gives_zero_even_where_the_norm_is_zero(client):
    zeros = np.zeros((1, 1, 1, 4), np.float32)
    assert not client.run(ops.lrn_grad(zeros, zeros, zeros, bias=0)).any()
