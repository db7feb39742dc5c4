import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests import reference
from tests.reference import FLOATS, assert_same_bits, normal

# Several slices, a tail, and channels that change every element, every few and every many.
LAYOUTS = [
    ((300_007,), -1),
    ((9, 11_003, 3), 2),
    ((4001, 5, 3), 1),
    ((3, 100_003), 0),
    ((2, 20_011), 1),
]


def bounds_for(shape, axis, dtype):
    high = np.random.default_rng(1).uniform(0.5, 2, () if axis < 0 else shape[axis])
    return np.asarray(-0.6 * high).astype(dtype), np.asarray(high).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_matches_the_formula_bit_for_bit(client, dtype, shape, axis):
    x, g, bounds = normal(shape, dtype), normal(shape, dtype, 1), bounds_for(shape, axis, dtype)
    x.flat[::1009] = np.nan
    for attrs in ({"range_given": True, "num_bits": 5}, {"round_mode": "HALF_UP"}):
        came = client.run(ops.quantize_and_dequantize_v4(x, *bounds, axis=axis, **attrs))
        assert_same_bits(came, reference.quantize(x, *bounds, axis=axis, **attrs))
    gradients = client.run(ops.quantize_and_dequantize_v4_grad(g, x, *bounds, axis=axis))
    assert_same_bits(gradients.input_backprop, reference.quantize_grad(g, x, *bounds, axis))
    for gradient in gradients[1:]:
        assert_same_bits(gradient, np.zeros_like(bounds[0]))


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if "16" in dtype])
def test_every_16_bit_value_is_read_and_rounded_correctly(client, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    for high in (6e-5, 1.0, 65504.0):
        bounds = np.array(-high).astype(dtype), np.array(high).astype(dtype)
        came = client.run(ops.quantize_and_dequantize_v4(x, *bounds, range_given=True, num_bits=13))
        assert_same_bits(came, reference.quantize(x, *bounds, range_given=True, num_bits=13))


def test_denormals_are_not_flushed(client):
    tiny = np.float32([1e-40, -3e-41])
    result = client.run(ops.quantize_and_dequantize_v4_grad(tiny, tiny, 0.0, 1.0))
    assert_same_bits(result.input_backprop, np.float32([1e-40, -0.0]))


def test_a_reversed_range_names_its_channel(client):
    expression = ops.quantize_and_dequantize_v4(
        np.zeros((0, 3), np.float32), [0, 2, 3], [1, 1, 1], range_given=True, axis=1
    )
    message = r"V4: input_min\[1\] is 2.0, expected at most input_max\[1\], which is 1.0"
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        client.run(expression)


@pytest.mark.parametrize(("signed", "most"), [(True, 61), (False, 62)])
def test_num_bits_has_an_upper_limit(client, signed, most):
    x, attrs = normal((9,), "float64"), {"signed_input": signed}
    came = client.run(ops.quantize_and_dequantize_v4(x, 0, 0, num_bits=most, **attrs))
    assert_same_bits(came, reference.quantize(x, 0, 0, num_bits=most, **attrs))
    with pytest.raises(
        gradwire.InvalidArgumentError, match=f"num_bits is {most + 1}, expected 1 to"
    ):
        client.run(ops.quantize_and_dequantize_v4(x, 0, 0, num_bits=most + 1, **attrs))


def test_an_empty_tensor_with_a_huge_axis_costs_nothing(client):
    empty = np.zeros((0, 1 << 40), np.float32)
    assert client.run(ops.quantize_and_dequantize_v4(empty, 0, 0, axis=1)).shape == empty.shape


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["forward", "gradient"])
@pytest.mark.parametrize("name", ["input_min", "input_max"])
def test_a_nan_bound_is_named(client, op, name, dtype):
    x = np.ones((2, 3), dtype)
    bounds = {"input_min": -x[0], "input_max": x[0].copy()}
    bounds[name][2] = np.nan
    if op == "forward":
        expression = ops.quantize_and_dequantize_v4(x, **bounds, range_given=True, axis=1)
    else:
        expression = ops.quantize_and_dequantize_v4_grad(x, x, **bounds, axis=1)
    with pytest.raises(gradwire.InvalidArgumentError, match=rf"{name}\[2\] is NaN"):
        client.run(expression)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tiny"),
    [("float32", 1e-44), ("float32", 1e-38), ("float32", 2e-37), ("float64", 1e-307)],
)
def test_a_dead_channel_stays_within_its_range(client, dtype, tiny, given):
    x, high = np.array([[tiny, 0, -tiny], [1, 0, -1]], dtype), np.array([tiny, 1], dtype)
    y = client.run(ops.quantize_and_dequantize_v4(x, -high, high, range_given=given, axis=0))
    assert (y[0, 0], y[0, 1], x[0, 2] <= y[0, 2] <= 0) == (x[0, 0], 0, True)
    assert_same_bits(y[1], x[1])


def test_a_grid_point_past_the_largest_float_is_not_infinite(client):
    x = np.float16([-65504, 65152])
    assert_same_bits(client.run(ops.quantize_and_dequantize_v4(x, 0, 0)), x)
