"""The elementary functions over their whole range, to a few units in the last place."""

import math

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, ops
from tests.reference import assert_same_bits

ULPS = 4
FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": lambda x: np.vectorize(math.erf)(x.astype(float)),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{name: getattr(np, name) for name in ("expm1", "sin", "cos", "tan", "sinh", "cosh")},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}


def everywhere(dtype, seed=0):
    """Any bit pattern, the usual range densely, and the ends."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    patterns = np.frombuffer(random.bytes(4000 * info.bits // 8), dtype)
    ends = [
        0,
        1,
        2,
        0.5,
        3,
        np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        np.log(info.max),
    ]
    usual = [random.uniform(-scale, scale, 3000) for scale in (0.01, 1.5, 5, 110, 750)]
    return np.concatenate(
        [np.where(np.isnan(patterns), 0, patterns), ends, np.negative(ends), *usual], dtype=dtype
    )


def assert_within_ulps(came, exact):
    with np.errstate(all="ignore"):
        right = exact.astype(came.dtype)
        finite = np.isfinite(right)
        np.testing.assert_array_equal(came[~finite], right[~finite])
        spacing = np.abs(right - np.nextafter(right, 0)).clip(
            np.finfo(came.dtype).smallest_subnormal
        )
        errors = (np.abs(came - exact) / spacing)[finite]
    assert errors.max() <= ULPS, f"at {right[finite][errors.argmax()]}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_argument(client, name, dtype):
    x = everywhere(dtype)
    if name == "sigmoid":
        # Below that, exp(-x) overflows and the result is 0 rather than subnormal.
        x = x[~(x < np.log(np.finfo(dtype).tiny))]
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.longdouble))
    assert_within_ulps(client.run(getattr(ops, name)(x)), exact)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves_at_their_zeros_and_peaks_far_from_the_origin(client, name):
    x = (np.arange(-(2**20), 2**20, 31) * (np.pi / 2)).astype(np.float32)
    assert_within_ulps(client.run(getattr(ops, name)(x)), FUNCTIONS[name](x.astype(float)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_and_remainders(client, dtype):
    ends = everywhere(dtype)[4000:4022]
    x = np.concatenate([everywhere(dtype), np.repeat(ends, ends.size), everywhere(dtype, 2)])
    y = np.concatenate(
        [everywhere(dtype, 1), np.tile(ends, ends.size), np.rint(everywhere(dtype, 3)[::-1] / 30)]
    )
    powers, remainders = client.run([ops.pow(x, y), ops.floor_mod(x, y)])
    with np.errstate(all="ignore"):
        assert_within_ulps(powers, x.astype(np.longdouble) ** y)
        np.testing.assert_array_equal(remainders, x % y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_angles_and_truncated_remainders(client, dtype):
    ends = everywhere(dtype)[4000:4022]
    x = np.concatenate([everywhere(dtype), np.repeat(ends, ends.size)])
    y = np.concatenate([everywhere(dtype, 1), np.tile(ends, ends.size)])
    angles, remainders = client.run([ops.atan2(y, x), ops.truncate_mod(x, y)])
    with np.errstate(all="ignore"):
        assert_within_ulps(angles, np.arctan2(y.astype(np.longdouble), x))
        np.testing.assert_array_equal(remainders, np.fmod(x, y))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_an_angle_has_its_gradient_where_the_squares_do_not_fit(cpu, scale):
    y, x = (gradwire.constant(np.float32(side * scale)) for side in (3, -4))
    came = cpu.run(gradwire.grad(ops.atan2(y, x), [y, x]))
    np.testing.assert_allclose(came, np.array([-4, -3]) / 25 / scale, 1e-6)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_wrap_and_never_trap(client, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, y = (
        np.array([[least], [most], [-7], [7], [0]], dtype),
        np.array([-1, 1, 2, -2, least, most], dtype),
    )
    came = client.run(
        [ops.floor_div(x, y), ops.floor_mod(x, y), x * ops.abs(y), ops.pow(x, abs(y[:4]) * 21)]
    )
    with np.errstate(all="ignore"):
        for result, right in zip(
            came, [x // y, x % y, x * abs(y), x ** (abs(y[:4]) * 21)], strict=True
        ):
            assert_same_bits(result, right)
    assert_same_bits(client.run(ops.truncate_mod(x, y)), np.fmod(x, y))
    zeros = np.array([[3, 1], [0, 0]], dtype)
    for builder in (ops.floor_div, ops.floor_mod, ops.truncate_mod):
        with pytest.raises(InvalidArgumentError, match=r"y\[1, 0\] is 0, expected an integer that"):
            client.run(builder(7, zeros))
    with pytest.raises(InvalidArgumentError, match=r"^Pow: y\[1, 0\] is -1, expected 0 or more"):
        client.run(ops.pow(7, zeros - 1))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_float_that_no_integer_holds_gives_the_nearest(client, dtype):
    bounds, x = np.iinfo(dtype), np.float32([1e30, -np.inf, np.nan, -2.9, 2.9])
    assert client.run(ops.cast(x, dtype)).tolist() == [bounds.max, bounds.min, 0, -2, 2]


def test_the_generator_is_philox(client):
    # Random123's known answer for a counter and a key of zeros.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert client.run(ops.stateless_random_uniform([4], [0, 0])).tolist() == list(
        (words >> 8) / 2**24
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_random_values_have_their_distribution(cpu, dtype):
    count = 1 << 20
    uniform, normal, other = (
        x.astype(float)
        for x in cpu.run(
            [
                ops.stateless_random_uniform([count], [1, 2], dtype=dtype),
                *(ops.stateless_random_normal([count], [3, n], dtype=dtype) for n in (4, 5)),
            ]
        )
    )
    assert 0 <= uniform.min() < uniform.max() < 1
    for point in np.linspace(-3, 3, 13):
        assert abs((normal < point).mean() - (1 + math.erf(point / 2**0.5)) / 2) < 3e-3
        assert abs((uniform < (point + 3) / 6).mean() - (point + 3) / 6) < 3e-3
    assert max(abs((normal * other).mean()), abs((normal[1:] * normal[:-1]).mean())) < 5e-3
