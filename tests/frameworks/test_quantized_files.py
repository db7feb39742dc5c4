"""Quantized files in ONNX Runtime, whose optimizer rewrites them in many ways of its own."""

import numpy as np
import onnx
import pytest

import gradwire.onnx
from tests.frameworks.quantized import (
    WIDTHS,
    assert_file_is_simulated,
    float_layers,
    in_onnx_runtime,
    kinds_in,
)
from tests.onnx_files import loaded, normal

ROWS, TOKENS, IMAGES = (16, 32), (16, 5, 32), (16, 8, 6, 6)
CONV, DEPTHWISE, PADS = (8, 8, 3, 3), (8, 1, 3, 3), "pads = [1, 1, 1, 1]"
NUMBERS = {"zero": 0, "one": 1, "six": 6, "minus": -1}


def between_convolutions(nodes, **shapes):
    """They make `b` from `a`."""
    text = f"a = Conv<{PADS}>(x, w, c) {nodes} y = Conv(b, v)"
    return IMAGES, text, {"w": CONV, "c": (8,), "v": CONV} | shapes


# The input's shape, the nodes, and the weights' shapes.
ON_INTEGERS = {
    "dense": (TOKENS, "a = MatMul(x, w) y = Add(c, a)", {"w": (32, 32), "c": (32,)}),
    "rows": (
        ROWS,
        "a = MatMul(x, w) b = Add(a, c) h = Relu(b) y = Gemm<transB = 1>(h, v, d)",
        {"w": (32, 32), "c": (32,), "v": (7, 32), "d": (1, 7)},
    ),
    "transposed": (TOKENS, "t = Transpose(w) y = MatMul(x, t)", {"w": (32, 32)}),
    "shared": (TOKENS, "a = MatMul(x, w) h = Tanh(a) y = MatMul(h, w)", {"w": (32, 32)}),
    "relu6": between_convolutions("b = Clip(a, zero, six)"),
    "hardtanh": between_convolutions("b = Clip(a, minus, one)"),
    "idle": between_convolutions("d = Div(a, one) e = Dropout(d) b = Cast<to = 1>(e)"),
    "relu read twice": between_convolutions("r = Relu(a) b = Add(r, a)"),
    "silu": between_convolutions("s = Sigmoid(a) b = Mul(a, s)"),
    "leaky": between_convolutions("b = LeakyRelu<alpha = 0.1>(a)"),
    "residual": between_convolutions(
        f"d = Conv<{PADS}, group = 8>(a, u) s = Add(a, d) b = Relu(s)", u=DEPTHWISE
    ),
    "pools": between_convolutions(
        f"m = MaxPool<kernel_shape = [3, 3], {PADS}>(a) "
        f"p = AveragePool<kernel_shape = [3, 3], {PADS}>(a) b = Concat<axis = 1>(m, p)",
        v=(8, 16, 3, 3),
    ),
    "ragged pool": between_convolutions(
        "b = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, "
        "count_include_pad = 1>(a)"
    ),
    "gate": between_convolutions(
        "g = GlobalAveragePool(a) e = Conv(g, u) s = Sigmoid(e) b = Mul(a, s)", u=(8, 8, 1, 1)
    ),
    "softmax": between_convolutions("b = Softmax<axis = 1>(a)"),
    "patches": (IMAGES, "y = Conv<strides = [2, 2]>(x, w, c)", {"w": (5, 8, 2, 2), "c": (5,)}),
    "sound": ((16, 8, 20), "y = Conv<group = 2>(x, w, c)", {"w": (6, 4, 3), "c": (6,)}),
}
IN_FLOATS = {
    "weight first": (TOKENS, "y = MatMul(w, x)", {"w": (5, 5)}),
    "batched": ((16, 3, 5, 32), "y = MatMul(x, w)", {"w": (3, 32, 32)}),
    "both axes": (
        ROWS,
        "a = MatMul(x, w) h = Tanh(a) y = Gemm<transB = 1>(h, w)",
        {"w": (32, 32)},
    ),
    "scaled": (ROWS, "y = Gemm<alpha = 0.5, beta = 2.0>(x, w, c)", {"w": (32, 8), "c": (8,)}),
    "einsum": (TOKENS, 'y = Einsum<equation = "nti,oi->nto">(x, w)', {"w": (8, 32)}),
    "upwards": between_convolutions("b = ConvTranspose(a, u, d)", u=(8, 8, 2, 2), d=(8,)),
    "upwards in groups": between_convolutions(
        "b = ConvTranspose<group = 2>(a, u, d)", u=(8, 4, 2, 2), d=(8,)
    ),
    "constants": (
        TOKENS,
        "a = MatMul(x, w) b = MatMul(u, w) p = Add(b, c) y = Mul(a, p)",
        {"w": (32, 32), "u": (1, 5, 32), "c": (32,)},
    ),
    "branch": (
        ROWS,
        """flag = Constant<value = bool {1}>()
        y = If(flag) <then_branch = t () => (float[n, 32] p) { p = MatMul(x, w) },
                      else_branch = e () => (float[n, 32] q) { q = Neg(x) }>""",
        {"w": (32, 32)},
    ),
}


def built(folder, case, batch="n"):
    shape, nodes, shapes = case
    arrays = {name: normal(i, *x) / 4 for i, (name, x) in enumerate(shapes.items())}
    arrays |= {name: np.float32(x) for name, x in NUMBERS.items() if name in nodes}
    x, y = ", ".join(map(str, [batch, *shape[1:]])), ", ".join("?" * len(shape))
    model = loaded(folder, f"(float[{x}] x) => (float[{y}] y) {{ {nodes} }}", **arrays)
    return model, {"x": normal(10, *shape)}, {"x": normal(11, *shape)}


def cases():
    for name in ON_INTEGERS | IN_FLOATS:
        for widths in WIDTHS:
            is_quick = widths == "8-8" or name in ("rows", "residual", "branch")
            yield pytest.param(name, widths, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "widths"), list(cases()))
def test_the_file_is_what_was_simulated(cpu, tmp_path, name, widths):
    model, samples, unseen = built(tmp_path, (ON_INTEGERS | IN_FLOATS)[name])
    bits = dict(zip(("weight_bits", "activation_bits"), WIDTHS[widths], strict=True))
    quantized = gradwire.onnx.quantize(model, samples, client=cpu, **bits)
    graph = assert_file_is_simulated(cpu, tmp_path, model, quantized, unseen)
    if widths == "8-8" and name in ON_INTEGERS:
        assert not float_layers(graph)


@pytest.mark.parametrize("weight_bits", [8, 4])
def test_fixed_shapes_which_onnx_runtime_fuses_in_other_ways(cpu, tmp_path, weight_bits):
    nodes = "a = MatMul(x, w) b = Add(a, c) h = Relu(b) d = MatMul(x, u) e = Add(d, c) "
    nodes += "g = Mul(h, e) f = MatMul(g, v) y = Add(f, c)"
    shapes = dict.fromkeys("wuv", (32, 32)) | {"c": (32,)}
    model, samples, unseen = built(tmp_path, (TOKENS, nodes, shapes), batch=16)
    quantized = gradwire.onnx.quantize(model, samples, client=cpu, weight_bits=weight_bits)
    graph = assert_file_is_simulated(cpu, tmp_path, model, quantized, unseen)
    assert weight_bits == 4 or not float_layers(graph)


def test_convolutions_stay_in_integers_from_end_to_end(cpu, tmp_path):
    nodes = f"""a = Conv<{PADS}>(x, w, c) r = Clip(a, zero, six)
        m = MaxPool<kernel_shape = [2, 2]>(r) d = Conv<{PADS}, group = 8>(m, u)
        s = Add(m, d) h = Relu(s) p = GlobalAveragePool(h) f = Flatten(p) g = Gemm(f, v, c)
        axes = Constant<value_ints = [2, 3]>() y = Unsqueeze(g, axes)"""
    shapes = {"w": CONV, "c": (8,), "u": DEPTHWISE, "v": (8, 8)}
    model, samples, unseen = built(tmp_path, (IMAGES, nodes, shapes))
    quantized = gradwire.onnx.quantize(model, {"x": 9 * samples["x"]}, client=cpu)
    kinds = kinds_in(assert_file_is_simulated(cpu, tmp_path, model, quantized, unseen))
    assert (kinds["QuantizeLinear"], kinds["DequantizeLinear"], kinds["QLinearConv"]) == (1, 0, 2)


def test_onnx_runtime_leaves_a_skipped_layer_in_float(cpu, tmp_path):
    model, samples, unseen = built(
        tmp_path, between_convolutions("b = Conv(a, u, c)", u=(8, 8, 1, 1))
    )
    quantized = gradwire.onnx.quantize(model, samples, client=cpu, skip="u")
    graph = assert_file_is_simulated(cpu, tmp_path, model, quantized, unseen)
    assert kinds_in(graph)["QLinearConv"] == 2


@pytest.mark.parametrize(
    ("shape", "node", "weight"),
    [
        (TOKENS, "MatMul(x, w)", (32, 32)),
        (ROWS, "Gemm(x, w)", (32, 32)),
        (IMAGES, "Conv(x, w)", (16, 8, 3, 3)),
        (IMAGES, "Conv<group = 8>(x, w)", (16, 1, 3, 3)),
        (IMAGES, "Conv<group = 8>(x, w)", DEPTHWISE),
        ((16, 32, 6, 6), "Conv<group = 32>(x, w)", (32, 1, 3, 3)),
        ((16, 32, 7, 7), "Conv<group = 32>(x, w)", (32, 1, 5, 5)),
    ],
)
def test_the_largest_inputs_and_weights_do_not_saturate(cpu, tmp_path, shape, node, weight):
    """An x86 without VNNI adds pairs of products in 16 bits."""
    signs = np.sign(normal(0, weight[0], 1, 1, 1) if len(weight) == 4 else normal(0, 32))
    values = (signs * (1 + normal(1, *weight) / 100)).astype(np.float32)
    sizes, rank = ", ".join(map(str, shape)), ", ".join("?" * len(shape))
    model = loaded(tmp_path, f"(float[{sizes}] x) => (float[{rank}] y) {{ y = {node} }}", w=values)
    inputs = {"x": 1 + normal(2, *shape) / 100}
    quantized = gradwire.onnx.quantize(model, inputs, client=cpu)
    gradwire.onnx.save(quantized, {}, path := tmp_path / "quantized.onnx")
    came, graph = in_onnx_runtime(path, inputs)
    assert not float_layers(graph)
    np.testing.assert_allclose(came, in_onnx_runtime(tmp_path / "model.onnx", inputs)[0], 0.02)


@pytest.mark.parametrize("widths", ["8-8", "8-16"])
def test_a_dead_channel_keeps_its_bias(cpu, tmp_path, widths):
    w, c = normal(0, 32, 4) * np.float32([1, 0, 1e-30, 0]), np.float32([1, 500, -70, 0])
    model = loaded(tmp_path, "(float[n, 32] x) => (float[n, 4] y) { y = Gemm(x, w, c) }", w=w, c=c)
    inputs = {"x": normal(1, *ROWS)}
    quantized = gradwire.onnx.quantize(model, inputs, client=cpu, activation_bits=WIDTHS[widths][1])
    gradwire.onnx.save(quantized, {}, path := tmp_path / "quantized.onnx")
    for y in in_onnx_runtime(path, inputs)[0], cpu.run(quantized(inputs))["y"]:
        np.testing.assert_allclose(y[:, 1:], np.tile(c[1:], (16, 1)), 1e-6)


@pytest.mark.parametrize("widths", WIDTHS)
def test_a_tied_table_is_dequantized_only_where_it_is_read(cpu, tmp_path, widths):
    text = """(int64[n, t] ids) => (float[n, t, 99] y) {
        rows = Gather(table, ids) h = Tanh(rows) y = MatMul(h, again)
    }"""
    table = normal(0, 99, 32)
    model = loaded(tmp_path, text, table=table, again=table.T)
    inputs = {"ids": np.random.default_rng(0).integers(-99, 99, (16, 5))}
    bits = dict(zip(("weight_bits", "activation_bits"), WIDTHS[widths], strict=True))
    quantized = gradwire.onnx.quantize(model, inputs, client=cpu, **bits)
    graph = assert_file_is_simulated(cpu, tmp_path, model, quantized, inputs)
    stored = onnx.load(tmp_path / "quantized.onnx").graph.initializer
    assert [x.dims for x in stored if len(x.dims) == 2] == [[99, 32]]
    if widths == "8-8":
        assert not {"DequantizeLinear", "Transpose"} & kinds_in(graph).keys()


@pytest.mark.parametrize("attrs", ["", ', auto_pad = "SAME_UPPER"', ", pads = [1, 0, 0, 0]"])
def test_patches_are_those_of_the_convolution_at_any_size(cpu, tmp_path, attrs):
    text = f"""(float[n, 3, h, w] x) => (float[n, 5, ?, ?] y) {{
        [stem] y = Conv<strides = [4, 4] {attrs}>(x, w, c)
    }}"""
    model = loaded(tmp_path, text, w=normal(0, 5, 3, 4, 4), c=normal(1, 5))
    quantized = gradwire.onnx.quantize(model, {"x": normal(2, 64, 3, 8, 8)}, client=cpu)
    gradwire.onnx.save(quantized, {}, path := tmp_path / "quantized.onnx")
    inputs = {"x": normal(3, 2, 3, 11, 14)}
    (came, graph), (expected, _) = (
        in_onnx_runtime(x, inputs) for x in (path, tmp_path / "model.onnx")
    )
    np.testing.assert_allclose(came, expected, atol=0.1 * expected.std())
    assert ("QLinearConv" in kinds_in(graph)) == bool(attrs)
    with pytest.raises(gradwire.InvalidArgumentError, match="match every layer"):
        gradwire.onnx.quantize(model, inputs, skip="stem", client=cpu)
