"""Seeded random convolutions, pools, batch norms and fake quantizations, with their gradients.

The reference is TensorFlow wherever it has a CPU kernel. Convolutions and pools also meet PyTorch.
"""

import os
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.nn import functional

import gradwire
from gradwire import ops
from gradwire._shared.declarations import OPS
from gradwire._shared.structure import leaves
from tests.reference import FLOATS, TOLERANCE, assert_same_bits, normal
from tests.windows import Windows, convolved, pick, some_convolution, some_windows

CASES = int(os.environ.get("CONFORMANCE_CASES", 120))


def each_case():
    for seed in range(CASES):
        random = np.random.default_rng(seed)
        yield random, pick(random, "float32", *FLOATS), partial(normal, seed=seed)


def in_gradwire(client, function, arrays, orders):
    """The outputs; the gradients of their sum under seeded weights; those of theirs; and so on."""
    inputs = list(map(gradwire.constant, arrays))
    found = [leaves(function(*inputs))]
    for order in range(orders):
        weights = [normal(y.shape, y.dtype.name, 1000 + order) for y in found[-1]]
        terms = [ops.sum_to_shape(y * g, []) for y, g in zip(found[-1], weights, strict=True)]
        found.append(gradwire.grad(ops.add_n(terms), inputs))
    return client.run(found), [[(y.shape, y.dtype.name) for y in level] for level in found]


def weights_for(kinds, order, dtype):
    return [normal(*kind, 1000 + order).astype(dtype) for kind in kinds[order]]


def in_tensorflow(function, arrays, kinds, dtype):
    inputs = [tf.constant(x.astype(dtype)) for x in arrays]

    def up_to(order):
        if order == 0:
            return [tf.nest.flatten(function(*inputs))]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            found = up_to(order - 1)
        weights = list(map(tf.constant, weights_for(kinds, order - 1, dtype)))
        return [*found, tape.gradient(found[-1], inputs, weights, unconnected_gradients="zero")]

    return up_to(len(kinds) - 1)


def in_pytorch(function, arrays, kinds):
    inputs = [torch.tensor(x.astype("f8"), requires_grad=True) for x in arrays]
    found = [leaves(function(*inputs))]
    for order in range(len(kinds) - 1):
        pairs = zip(found[-1], weights_for(kinds, order, "f8"), strict=True)
        total = sum((y * torch.tensor(g)).sum() for y, g in pairs) + 0 * inputs[0].sum()
        found.append(torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True))
    return [[y.detach() for y in level] for level in found]


def assert_agrees(came, theirs, roughest, note):
    for level, (ours, others) in enumerate(zip(came, theirs, strict=True)):
        for position, (a, b) in enumerate(zip(ours, others, strict=True)):
            right = np.asarray(b, float)
            # They round too. A sum's terms are about 1, however small it turns out.
            allowed = 2 * TOLERANCE[roughest] * np.abs(right).max(initial=1)
            where = f"{note}: result {position} of order {level}"
            assert a.shape == right.shape, where
            np.testing.assert_allclose(a.astype(float), right, 0, allowed, False, where)


def padded_in_pytorch(windows, x, value=0):
    return functional.pad(x.permute(0, 3, 1, 2), [*windows.pads[1], *windows.pads[0]], value=value)


def convolution_in_pytorch(windows, is_depthwise, x, w):
    w = w.flatten(2)[:, :, None] if is_depthwise else w
    settings = windows.strides, 0, windows.dilations, x.shape[3] // w.shape[2]
    x, w = (
        tensor.clone(memory_format=torch.contiguous_format)
        for tensor in (padded_in_pytorch(windows, x), w.permute(3, 2, 0, 1))
    )
    return torch.conv2d(x, w, None, *settings).permute(0, 2, 3, 1)


def convolution_in_tensorflow(windows, is_depthwise, x, w):
    op = tf.raw_ops.DepthwiseConv2dNative if is_depthwise else tf.raw_ops.Conv2D
    return op(
        input=x, filter=w, **windows._replace(data_format="NHWC").attrs(dilations="dilations")
    )


def orders_in_tensorflow(windows, filter, is_depthwise):
    """How many of the value and its two derivatives it has."""
    is_plain = windows.dilations == (1, 1) and filter[2] == windows.image[3]
    if not is_depthwise:
        return 3 if is_plain else 1
    # For an empty batch, its filter's gradient is uninitialised.
    return (3 if windows.image[0] else 1) * (is_plain and len(set(windows.strides)) == 1)


@pytest.mark.parametrize("is_depthwise", [False, True], ids=["Conv2D", "Depthwise"])
def test_convolutions(client, is_depthwise):
    met_tensorflow = 0
    for random, dtype, draw in each_case():
        windows, filter = some_convolution(random, is_depthwise)
        arrays, note = [draw(windows.image, dtype), draw(filter, dtype)], (windows, filter, dtype)
        ours = partial(convolved, windows, is_depthwise=is_depthwise)
        came, kinds = in_gradwire(client, ours, arrays, 2)
        theirs = in_pytorch(partial(convolution_in_pytorch, windows, is_depthwise), arrays, kinds)
        assert_agrees(came, theirs, dtype, note)
        if orders := orders_in_tensorflow(windows, filter, is_depthwise):
            function = partial(convolution_in_tensorflow, windows, is_depthwise)
            theirs = in_tensorflow(function, arrays, kinds[:orders], "f8")
            assert_agrees(came[:orders], theirs, dtype, note)
            met_tensorflow += orders > 1
    assert met_tensorflow > CASES / 5


@pytest.mark.parametrize("side", [3, 5])
def test_convolutions_of_many_channels(cpu, side):
    for seed, padding in enumerate(["SAME", "VALID", ((0, 6), (5, 1))]):
        windows = Windows((3, 13 + seed, 16 + seed, 35), (side, side), padding=padding)
        arrays = [normal(windows.image, seed=seed), normal((side, side, 35, 48), seed=9)]
        came, kinds = in_gradwire(cpu, partial(convolved, windows), arrays, 2)
        theirs = in_tensorflow(
            partial(convolution_in_tensorflow, windows, False), arrays, kinds, "f8"
        )
        assert_agrees(came, theirs, "float32", windows)


def pool_in_pytorch(windows, name, x):
    def pool(x, value=0):
        function = functional.max_pool2d if name == "MaxPool" else functional.avg_pool2d
        pooled = function(padded_in_pytorch(windows, x, value), windows.window, windows.strides)
        return pooled.permute(0, 2, 3, 1)

    return pool(x, -np.inf) if name == "MaxPool" else pool(x) / pool(torch.ones_like(x))


@pytest.mark.parametrize("name", ["MaxPool", "AvgPool"])
def test_pools_with_ties(client, name):
    builder = getattr(ops, OPS[name].snake_name)
    for random, dtype, draw in each_case():
        channels = pick(random, 1, 3, 16, 19)
        windows = some_windows(random, channels, is_pool=True, may_be_explicit=name == "MaxPool")
        x = draw(windows.image, "float64")
        # A product gives a pool a second derivative. Powers of two keep its terms exact in 16 bits.
        x = (
            np.sign(x) * 2 ** np.round(x) if random.random() < 0.5 or dtype[-2:] == "16" else x
        ).astype(dtype)
        attrs = windows._replace(data_format="NHWC").attrs("ksize")

        def ours(x, windows=windows):
            return windows.around(partial(builder, **windows.attrs("ksize")), x) ** 2

        def theirs(x, attrs=attrs):
            return getattr(tf.raw_ops, name)(**{OPS[name].inputs[0].name: x}, **attrs) ** 2

        # A mean's gradient is several ops in a row, each of which rounds.
        came, kinds = in_gradwire(client, ours, [x], 1 if dtype[-2:] == "16" else 2)
        in_torch = in_pytorch(lambda x, w=windows: pool_in_pytorch(w, name, x) ** 2, [x], kinds)
        assert_agrees(came, in_torch, dtype, windows)
        # It has no second derivative with explicit padding.
        orders = 2 if "explicit_paddings" in attrs else 3
        assert_agrees(
            came[:orders], in_tensorflow(theirs, [x], kinds[:orders], "f8"), dtype, windows
        )


def test_integers_and_pooled_channels(client):
    x, w = normal((2, 5, 4, 6), "int32") // 100, normal((2, 3, 6, 4), "int32", 1) // 100
    steps = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    for op, inputs in (
        ("Conv2D", {"input": x, "filter": w, **steps}),
        ("MaxPool", {"input": x.astype("i8"), "ksize": [1, 2, 3, 1], **steps}),
        (
            "MaxPool",
            {"input": x, "ksize": [1, 1, 1, 3], "strides": [1, 1, 1, 3], "padding": "VALID"},
        ),
    ):
        came = client.run(getattr(ops, OPS[op].snake_name)(**inputs))
        inputs["input"] = tf.constant(inputs["input"])
        assert_same_bits(came, getattr(tf.raw_ops, op)(**inputs).numpy())


@pytest.mark.parametrize("name", ["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"])
def test_a_window_larger_than_its_input_has_tensorflows_result_or_an_error(cpu, name):
    op, outcomes = OPS[name], set()
    for padding in ("VALID", "SAME"):
        for length in range(3, 11):
            for stride in (1, 2, 3):
                inputs = {op.inputs[0].name: normal((1, 3, 9, 2)), "padding": padding}
                inputs["strides"] = [1, stride, stride, 1]
                inputs |= (
                    {"ksize": [1, length, 1, 1]}
                    if "Pool" in name
                    else {"filter": normal((length, 1, 2, 1))}
                )
                ours = getattr(ops, op.snake_name)(**inputs)
                try:
                    theirs = getattr(tf.raw_ops, name)(**inputs).numpy()
                except tf.errors.InvalidArgumentError:
                    with pytest.raises(gradwire.InvalidArgumentError, match="expected at most 3"):
                        cpu.run(ours)
                    outcomes.add("error")
                else:
                    assert_agrees([[cpu.run(ours)]], [[theirs]], "float32", inputs)
                    outcomes.add(bool(theirs.size))
    assert outcomes == {"error", True, False}


def test_infinities_meet_padding_as_in_tensorflow(client):
    x, w = np.ones((1, 2, 1, 2), "f4"), np.float32([np.inf, 1, 1, 1, 1, 1]).reshape(3, 1, 2, 1)
    for name in ("Conv2D", "DepthwiseConv2dNative"):
        inputs = {"input": x, "filter": w, "strides": [1] * 4, "padding": "SAME"}
        came = client.run(getattr(ops, OPS[name].snake_name)(**inputs))
        assert_same_bits(came, getattr(tf.raw_ops, name)(**inputs).numpy())


def test_batch_norm(client):
    for random, dtype, _ in each_case():
        data_format = pick(random, "NHWC", "NCHW", "NDHWC", "NCDHW")
        shape = [pick(random, 2, 3, 5), *(pick(random, 1, 2, 3, 7) for _ in data_format[1:])]
        shape[data_format.index("H")] += 3
        wide, channels = "f8" if dtype == "float64" else "f4", shape[data_format.index("C")]
        x, vectors = (random.normal(2, 3, shape)).astype(dtype), random.normal(size=(4, channels))
        scale, offset, mean, variance = vectors.astype(wide)
        attrs = {"data_format": data_format, "is_training": random.random() < 0.7}
        attrs |= {
            "epsilon": pick(random, 1e-4, 0.1),
            "exponential_avg_factor": pick(random, 1.0, 0.3),
        }
        attrs |= {"mean": mean, "variance": np.abs(variance) + 0.1}
        note, roughest = (shape, dtype, attrs), max(dtype, "float32", key=TOLERANCE.get)

        def ours(x, scale, offset, attrs=attrs):
            return ops.fused_batch_norm_v3(x, scale, offset, **attrs)

        def theirs(x, scale, offset, attrs=attrs):
            return tf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, **attrs)

        # Outside training, their reserve spaces are uninitialised.
        arrays, count = [x, scale, offset], 5 if attrs["is_training"] else 3
        for part, orders in ((slice(count), 0), (slice(1), 1)):
            came, kinds = in_gradwire(client, lambda *xs, at=part: ours(*xs)[at], arrays, orders)
            right = in_tensorflow(lambda *xs, at=part: theirs(*xs)[at], arrays, kinds, "f4")
            assert_agrees(came, right, roughest, note)


def test_batch_norm_of_an_empty_batch(client):
    inputs = {"x": np.zeros((0, 2, 2, 3), "f4"), "scale": normal(3)}
    forward = inputs | {"offset": normal(3), "mean": normal(0), "variance": normal(0)}
    reserves = {f"reserve_space_{n}": np.ones(3, "f4") for n in (1, 2, 3)}
    backward = inputs | reserves | {"y_backprop": inputs["x"]}
    came = client.run(
        [ops.fused_batch_norm_v3(**forward), ops.fused_batch_norm_grad_v3(**backward)]
    )
    right = tf.raw_ops.FusedBatchNormV3(**forward), tf.raw_ops.FusedBatchNormGradV3(**backward)
    for ours, theirs in zip(came[0][:3] + came[1], right[0][:3] + right[1], strict=True):
        assert_same_bits(ours, theirs.numpy())


def some_ranges(random, shape, is_any):
    """Symmetric ones put the zero point on a tie."""
    high = np.float32(random.uniform(0.1, 3, shape) * pick(random, 1, 1, 1e-3, 300))
    lows = [-high, 0 * high, 0.5 * high, np.float32(-high * random.uniform(0.1, 3, shape))]
    low = np.choose(random.integers(4, size=shape), lows)
    if random.random() < 0.2:
        low, high = -high, -low
    if is_any and random.random() < 0.3:
        low, high = pick(random, (high, low), (high, high), (0 * low, 0 * low))
    return np.asarray(low, "f4"), np.asarray(high, "f4")


def in_order(low, high):
    """The range that docs/ops.md gives for bounds that have met or crossed."""
    other = np.where(low == high, np.float32(0), high)
    return {"min": np.minimum(low, other), "max": np.maximum(low, other)}


@pytest.mark.parametrize("kind", ["Args", "Vars", "VarsPerChannel"])
def test_fake_quantization_has_tensorflows_bits(client, kind):
    name = f"FakeQuantWithMinMax{kind}"
    for random, _, draw in each_case():
        # It has no kernel for float64.
        dtype = pick(random, "float32", "float32", "float16", "bfloat16")
        shape = [
            pick(random, 0, *[1, 2, 7, 19] * 8) for _ in range(random.integers("Per" in kind, 4))
        ]
        low, high = some_ranges(random, shape[-1:] * ("Per" in kind), kind != "Args")
        attrs = {"num_bits": int(random.integers(2, 17)), "narrow_range": random.random() < 0.5}
        points = 2 ** attrs["num_bits"] - 1 - attrs["narrow_range"]
        x = draw(shape) * (high - low + (high == low))
        # Half of them lie about halfway between two points.
        halves = np.round(2 * points * draw(shape)) * ((high - low) / np.float32(2 * points))
        x = np.where(random.random(shape) < 0.5, x, halves)
        x = np.where(random.random(shape) < 0.03, pick(random, np.nan, np.inf, -np.inf), x)
        given = {"inputs": x.astype(dtype), "gradients": normal(shape, dtype, 1)}
        if kind == "Args":
            attrs |= {"min": float(low), "max": float(high)}
        else:
            given |= {"min": low.astype(dtype), "max": high.astype(dtype)}
        for op in (OPS[name], OPS[f"{name}Gradient"]):
            inputs = {input.name: given[input.name] for input in op.inputs}
            came = leaves(client.run(getattr(ops, op.snake_name)(**inputs, **attrs)))
            wide = {key: value.astype("f4") for key, value in inputs.items()}
            is_crossed = kind != "Args" and wide["min"] > wide["max"]
            wide |= {} if kind == "Args" else in_order(wide["min"], wide["max"])
            first, *sums = tf.nest.flatten(getattr(tf.raw_ops, op.name)(**wide, **attrs))
            sums = [np.where(is_crossed, *pair) for pair in zip(sums[::-1], sums, strict=True)]
            assert_same_bits(came[0], np.asarray(first).astype(dtype))
            assert_agrees([came[1:]], [sums], dtype, (inputs, attrs))


@pytest.mark.parametrize("kind", ["Args", "Vars", "VarsPerChannel"])
def test_the_chain_rule_through_fake_quantization(client, kind):
    op, bounds = OPS[f"FakeQuantWithMinMax{kind}"], np.float32([[-1, -0.5, -0.2], [0.3, 0.9, 1]])
    arrays, attrs = [normal((50, 3))], {"num_bits": 3, "narrow_range": True}
    arrays += {"Args": [], "Vars": list(map(np.asarray, bounds[:, 0]))}.get(kind, list(bounds))
    attrs |= {"min": -1.0, "max": 0.3} if kind == "Args" else {}

    def theirs(*inputs):
        named = dict(zip(("inputs", "min", "max"), inputs, strict=False))
        return getattr(tf.raw_ops, op.name)(**named, **attrs)

    came, kinds = in_gradwire(client, partial(getattr(ops, op.snake_name), **attrs), arrays, 1)
    assert all(gradient.any() for gradient in came[1])
    assert_agrees(came, in_tensorflow(theirs, arrays, kinds, "f4"), "float32", kind)


def test_lrn_in_nchw_is_pytorchs(client):
    attrs = {"depth_radius": 2, "bias": 2.0, "alpha": 0.25, "beta": 0.75, "data_format": "NCHW"}
    for dtype in ("float32", "float64"):
        x = normal((3, 19, 4, 5), dtype)
        came, kinds = in_gradwire(client, partial(ops.lrn, **attrs), [x], 2)
        theirs = in_pytorch(
            lambda x: functional.local_response_norm(x, 5, 1.25, 0.75, 2), [x], kinds
        )
        assert_agrees(came, theirs, dtype, dtype)
