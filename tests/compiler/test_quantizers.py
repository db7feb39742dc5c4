"""QuantizeAndDequantize joins fused kernels, and keeps its bits and its errors there."""

import numpy as np
import pytest

import gradwire
from gradwire import constant, grad, ops
from tests import reference
from tests.compiler.listings import last_listing
from tests.reference import FLOATS, assert_close, assert_same_bits, normal

on_cpu = pytest.mark.on_cpu
V4, GRAD = "QuantizeAndDequantizeV4", "QuantizeAndDequantizeV4Grad"
_GIVEN = {"range_given": True}
_ODD = [0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-40, 3e38, 65504, -65504, 0.5, -0.5, 1.5, 2.5]
# Lopsided, empty, denormal, huge and infinite ones too.
_RANGES = [(-1, 2), (-3, 0.5), (-8, 7), (0, 0), (0.5, 1), (-1e-40, 1e-40), (-65504, 65504)]
_RANGES += [(-3.3e38, 3.3e38), (-np.inf, np.inf), (-2, -1)]


@np.errstate(over="ignore")
def odd_tensor(shape, dtype, seed=0):
    return np.resize(np.concatenate([_ODD, normal((27,), "float64", seed)]), shape).astype(dtype)


@np.errstate(over="ignore")
def odd_bounds(dtype):
    return np.array(_RANGES).T.astype(dtype)


def fused_ops(server):
    """The ops in each fused kernel of the newest program."""
    listing = last_listing(server).splitlines()
    return [line.rpartition("# ")[2].split() for line in listing if "  # " in line]


@np.errstate(all="ignore")
def check_both_ways(compiled, plain, x, low, high, axis, **attrs):
    g, attrs = odd_tensor(x.shape, x.dtype, 1)[::-1], attrs | {"range_given": True, "axis": axis}
    input, bounds = -constant(-x), [constant(low), constant(high)]
    results = [
        ops.quantize_and_dequantize_v4(input, *bounds, **attrs),
        ops.quantize_and_dequantize_v4_grad(g, input, *bounds, axis=axis).input_backprop,
    ]
    right = (
        reference.quantize(x, low, high, **attrs),
        reference.quantize_grad(g, x, low, high, axis),
    )
    for came, apart, expected in zip(compiled.run(results), plain.run(results), right, strict=True):
        assert_same_bits(came, apart)
        assert_same_bits(came, expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_bit_is_kept(compiled, plain, compiling_server, dtype):
    x = odd_tensor((len(_RANGES), 43), dtype)
    grids = [{"num_bits": 4}, {"signed_input": False}, {"narrow_range": True}, {"num_bits": 1}]
    for attrs in [*grids, {"num_bits": 61}]:
        check_both_ways(compiled, plain, x, *odd_bounds(dtype), 0, **attrs)
        assert fused_ops(compiling_server) == [["Neg", V4, GRAD]]


@pytest.mark.parametrize("axis", [-1, 1, 2])
def test_in_any_layout(compiled, plain, compiling_server, axis):
    x, bounds = odd_tensor((3, len(_RANGES), len(_RANGES)), "float32"), odd_bounds("float32")
    for low, high in bounds.T if axis < 0 else [bounds]:
        check_both_ways(compiled, plain, x, low, high, axis, num_bits=4, round_mode="HALF_UP")
        assert fused_ops(compiling_server) == [["Neg", V4, GRAD]]


@on_cpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_value(compiled, plain, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    for high in np.array([6e-5, 1.0, 65504.0]).astype(dtype):
        check_both_ways(compiled, plain, x, -high, high, -1, num_bits=13)


@on_cpu
@pytest.mark.parametrize("version", [2, 3])
def test_the_older_versions_with_computed_bounds(compiled, compiling_server, version):
    x = normal((5, 33))
    high = ops.max(abs(constant(x)), 1) * 0.5
    op = getattr(ops, f"quantize_and_dequantize_v{version}")
    came = compiled.run(op(x, -high, high, num_bits=3, range_given=True, axis=0) * 3)
    bound = abs(x).max(1) / 2
    right = reference.quantize(x, -bound, bound, num_bits=3, range_given=True, axis=0) * 3
    assert_same_bits(came, right)
    assert fused_ops(compiling_server)[-1] == [f"QuantizeAndDequantizeV{version}", "Mul"]


@on_cpu
def test_alone_each_stays_on_its_own_kernel(compiled, plain, last_ops):
    x, weights = constant(normal((9, 8))), normal((8, 8))
    y = ops.quantize_and_dequantize_v4(x @ weights, -1, 1, range_given=True) @ weights
    results = [y, grad(y, x, normal((9, 8)))]
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        assert_close(came, right)
    assert [name for name in last_ops() if "MatMul" not in name] == [V4, GRAD]


@on_cpu
def test_the_bounds_still_get_their_zeros(compiled):
    x, low, high = (constant(v) for v in (normal((4, 3)), -np.ones(3, "f4"), np.ones(3, "f4")))
    y = ops.quantize_and_dequantize_v4(x * 2, low, high, range_given=True, axis=1)
    dx, *zeros = compiled.run(grad(y * 3, [x, low, high]))
    assert_same_bits(dx, np.float32(6) * (abs(normal((4, 3))) <= 0.5))
    assert np.array(zeros).tolist() == [[0] * 3] * 2


@pytest.mark.parametrize(
    ("way", "low", "message"),
    [
        ("forward", 2, r"V3: input_min\[1\] is 2.0, expected at most input_max\[1\], which is 1.0"),
        ("unused", np.nan, r"V3: input_min\[1\] is NaN"),
        ("backward", np.nan, r"V4Grad: input_min\[1\] is NaN"),
    ],
)
def test_a_bad_range_names_its_op_and_line(compiled, way, low, message):
    def run(low):
        x, bounds = -constant(normal((2, 9))), (np.float32([0, low]), np.float32([1, 1]))
        if way == "backward":
            return compiled.run(-ops.quantize_and_dequantize_v4_grad(x, x, *bounds, axis=0)[0])
        y = ops.quantize_and_dequantize_v3(x, *bounds, 8, axis=0)
        return compiled.run(-y if way == "forward" else ops.shape(y))

    # Also once the plan is replayed.
    for _ in range(3):
        with pytest.raises(gradwire.InvalidArgumentError, match=message) as raised:
            run(low)
        assert "test_quantizers.py" in str(raised.value)
        run(0)


@on_cpu
@pytest.mark.parametrize("axis", [-1, 1])
def test_images_stay_in_nhwc_through_a_quantizer(compiled, plain, last_ops, axis):
    x, high = constant(normal((2, 8, 5, 6))), np.ones(() if axis < 0 else 8, "f4")
    options = {"strides": [1, 1, 1, 1], "padding": "SAME", "data_format": "NCHW"}
    pooled = ops.max_pool(x, ksize=[1, 1, 2, 2], **options)
    rounded = ops.quantize_and_dequantize_v4(pooled * 0.5, -high, high, range_given=True, axis=axis)
    y = ops.max_pool(rounded, ksize=[1, 1, 2, 2], **options)
    results = [y, grad(y, x)]
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        assert_same_bits(came, right)
    assert last_ops().count("Transpose") == 3


def learned_activation(x, scale, zero):
    zero = ops.quantize_and_dequantize_v4(zero, 0, 15, signed_input=False, num_bits=4, **_GIVEN)
    steps = ops.quantize_and_dequantize_v4(ops.relu(x) / scale, -32, 31, num_bits=6, **_GIVEN)
    return ops.minimum(ops.maximum(steps, -zero), 15 - zero) * scale


def test_a_learned_grid_is_one_pass_each_way(compiled, compiling_server):
    shape, step, identity = (3, 7, 40), 0.125, np.eye(40, dtype="f4")
    values, g = normal(shape), normal(shape, seed=1)
    x, scale, zero = map(constant, (values, np.float32(step), np.float32(4.2)))
    # The products keep the two directions apart.
    y = learned_activation(x, scale, zero) @ identity
    came = compiled.run([y, *grad(y, [x, scale, zero], g)])
    exact = np.maximum(values, 0) / step
    steps, is_inside = np.minimum(np.rint(exact), 11), np.rint(exact) <= 11
    for_scale = np.sum(g * (steps - exact * is_inside), dtype=float)
    right = steps * step, g * is_inside * (values > 0), for_scale, -step * g[~is_inside].sum()
    for a, b in zip(came, right, strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-6)
    listing = last_listing(compiling_server).splitlines()
    # Forward, two products and backward, which reads the input and stores only its gradient.
    assert sum(line.split(" = ")[0].count(str(list(shape))) for line in listing) == 4


@on_cpu
@pytest.mark.parametrize("channels", [(6, 1, 1, 1), (20,)])
def test_so_is_a_weights_by_channel(compiled, plain, compiling_server, channels):
    shape = (6, 3, 3, 20)
    w, unit = constant(normal(shape)), normal(channels, seed=1)
    scale = ops.exp(log_scale := constant(normal(channels, seed=2) - 2))
    steps = ops.quantize_and_dequantize_v4(w * unit / scale, -8, 7, num_bits=4, **_GIVEN)
    y = (steps * scale) @ normal((20, 20))
    results = [y, *grad(y, [w, log_scale], normal(shape, seed=3))]
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        np.testing.assert_allclose(came, right, 1e-4, 1e-4)
    listing = last_listing(compiling_server).splitlines()
    assert sum(line.split(" = ")[0].count(str(list(shape))) for line in listing) == 4
