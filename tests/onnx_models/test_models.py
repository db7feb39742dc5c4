"""A loaded model as a function of expressions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gradwire.onnx
from gradwire import InvalidArgumentError, ops, optim
from tests.onnx_files import loaded, mlp, mlp_by_formula, mlp_weights, normal, saved, steps_of


def test_gradients_at_two_batch_sizes_with_weights_of_any_kind(trainer, tmp_path):
    model, weights = gradwire.onnx.load(saved(tmp_path, mlp())), mlp_weights(1)
    given = {"w1": trainer.variable("w1", weights["w1"]), "b1": trainer.put(weights["b1"])}
    given["w2"], weights["b2"] = gradwire.constant(weights["w2"]), model.weights["b2"]

    @trainer.function
    def gradients(x, upstream):
        logits = model({"x": x}, given)["logits"]
        assert logits.shape == (None, 3)
        wrt = {f"grad/{name}": value for name, value in {"x": x, **given}.items()}
        return {"logits": logits} | gradwire.grad(logits, wrt, upstream)

    for batch in (1, 5):
        x, upstream = normal(2, batch, 4), normal(3, batch, 3)
        expected = mlp_by_formula(weights, x, upstream=upstream)
        for name, came in gradients(x, upstream).items():
            np.testing.assert_allclose(came, expected[name], 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, r"the inputs lack \['x'\]"),
        ({"x": normal(0, 1, 4), "z": 1}, r"the inputs include \['z'\], expected only \['x'\]"),
        ({"x": normal(0, 4)}, r"the input 'x' is float32\[4\], expected float32\[None, 4\]"),
        ({"x": normal(0, 4, 1)}, r"the input 'x' (is float32|has shape )\[4, 1\], expected"),
        ({"x": np.ones((1, 4))}, r"the input 'x' is float64"),
        ([normal(0, 1, 4)], "expected a dict by name"),
    ],
)
def test_wrong_inputs(cpu, tmp_path, inputs, words):
    model = gradwire.onnx.load(saved(tmp_path, mlp()))
    with pytest.raises(InvalidArgumentError, match=words):
        model(inputs)
    with pytest.raises(InvalidArgumentError, match=words.replace(r"float32\[4\]", ".*")):
        cpu.function(model)(inputs)


def test_an_error_names_the_node_before_and_during_the_run(cpu, tmp_path):
    text = '(float[n, m] x) => (float[n, 2] y) { ["head/product"] z = MatMul(x, w) y = Neg(z) }'
    model = loaded(tmp_path, text, w=normal(0, 3, 2))
    for run in model, cpu.function(model):
        with pytest.raises(InvalidArgumentError, match=r"model.onnx: node 'head/product' \(MatMul"):
            run({"x": normal(0, 1, 4)})


def test_a_convolution_counts_its_groups(cpu, tmp_path):
    text = "(float[1, c, 3] x) => (float[1, 4, 3] y) { y = Conv<group = 2>(x, w) }"
    run = cpu.function(loaded(tmp_path, text, w=np.ones((4, 1, 1), np.float32)))
    assert run({"x": np.float32([[[1] * 3, [2] * 3]])})["y"][0, :, 0].tolist() == [1, 1, 2, 2]
    with pytest.raises(InvalidArgumentError, match="the input of Conv"):
        run({"x": normal(0, 1, 4, 3)})


def test_a_chain_of_convolutions_changes_layout_once(tmp_path):
    model = loaded(
        tmp_path,
        """(float[n, 4, 9, 9] x) => (float[n, 8] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w, v)
            b = BatchNormalization(a, v, v, v, v)
            c = Relu(b)
            d = Add(c, x)
            e = LRN<size = 3>(d)
            f = Mul(gains, e)
            g = Pad(f, pads)
            h = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(g)
            q = QuantizeLinear(h, v)
            i = DequantizeLinear(q, v)
            j = Dropout(i)
            k = Conv(j, w)
            l = AveragePool<kernel_shape = [3, 3], pads = [0, 0, 0, 0]>(j)
            m = Concat<axis = 1>(k, l)
            gate = GlobalAveragePool(m)
            o = Mul(m, gate)
            p = GlobalAveragePool(o)
            y = Flatten(p)
        }""",
        w=normal(0, 4, 4, 3, 3),
        v=np.ones(4, np.float32),
        gains=normal(1, 4, 1, 1),
        pads=np.int64([0, 0, 1, 1] * 2),
    )
    x = gradwire.constant(normal(2, 2, 4, 9, 9))
    y = model({"x": x})["y"]
    moved = [step.inputs[0].shape for step in steps_of([y, gradwire.grad(y, x)], "Transpose")]
    assert sorted(moved) == [(2, 4, 9, 9), (2, 9, 9, 4), (4, 4, 3, 3)]


def test_a_sequence_of_patches_is_not_transposed_in_each_layer(tmp_path):
    layers = " ".join(f"p{n} = MatMul(h{n}, w) h{n + 1} = Add(p{n}, h{n})" for n in range(3))
    body = f"h0 = Transpose<perm = [0, 2, 1]>(x) {layers}"
    text = f"(float[2, 4, 5] x) => (float[2, 5, 4] h3) {{ {body} }}"
    y = loaded(tmp_path, text, w=normal(0, 4, 4))({"x": normal(1, 2, 4, 5)})["h3"]
    assert len(steps_of(y, "Transpose")) <= 1


def test_a_log_softmax_that_is_spelled_out_does_not_overflow(client, tmp_path):
    text = """(float[1, 3] x) => (float[1, 3] y) {
        powers = Exp(x) total = ReduceSum<axes = [1]>(powers) excess = Log(total) y = Sub(x, excess)
    }"""
    y = loaded(tmp_path, text, 11)({"x": np.float32([[500, 0, -500]])})["y"]
    assert client.run(y).tolist() == [[0, -500, -1000]]


def test_a_token_table_trains_sparsely(trainer, tmp_path):
    text = (
        "(int64[n, m] ids) => (float[n, m, 2] y) { same = Identity(table) y = Gather(same, ids) }"
    )
    model = loaded(tmp_path, text, table=np.ones((6, 2), np.float32))
    table = trainer.variable("table", model.weights["table"])
    # A dense update would shrink the other rows too.
    sgd = optim.SGD(0.5, weight_decay=1)
    step = trainer.function(lambda ids: sgd.minimize(model({"ids": ids}, {"table": table})["y"]))
    step(np.int32([[1, -1], [1, 2]]))
    assert table.numpy()[:, 0].tolist() == [1, -0.5, 0, 1, 1, 0]
    for wrong in (6, -7):
        with pytest.raises(InvalidArgumentError, match=rf"is {wrong}, outside"):
            step(np.int64([[0, wrong]]))


LAYER_NORM = """(float[n, m, 8] x) => (float[n, m, 8] y) {{
    mean = ReduceMean<axes = [{}]>(x)
    centered = Sub(x, mean)
    squared = Pow(centered, two)
    variance = ReduceMean<axes = [{}]>(squared)
    safe = Add(variance, epsilon)
    deviation = Sqrt(safe)
    y = Div(centered, deviation)
}}"""


@pytest.mark.parametrize("axes", [(-1, -1), (1, -1), (-1, 1)])
def test_a_norm_that_is_spelled_out_keeps_its_axes(client, tmp_path, axes):
    numbers = {"two": np.float32(2), "epsilon": np.float32(0.25)}
    x = normal(0, 2, 3, 8)
    y = loaded(tmp_path, LAYER_NORM.format(*axes), 11, **numbers)({"x": x})["y"]
    centered = x - x.mean(axes[0], keepdims=True)
    expected = centered / np.sqrt((centered**2).mean(axes[1], keepdims=True) + 0.25)
    np.testing.assert_allclose(client.run(y), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("inner", "outer", "factors"),
    [
        ("Div(x, root)", "p = Mul(x, gate) y = Mul(p, half)", (2**-0.5, 0.5)),
        ("Mul(inverse, x)", "p = Mul(half, x) y = Mul(gate, p)", (2**-0.5, 0.5)),
        ("Div(x, root)", "p = Mul(gate, half) y = Mul(x, p)", (2**-0.5, 0.5)),
        ("Mul(x, root)", "p = Mul(x, gate) y = Mul(p, half)", (2**0.5, 0.5)),
        ("Div(x, root)", "p = Mul(x, gate) y = Mul(p, one)", (2**-0.5, 1)),
    ],
)
def test_a_gelu_that_is_spelled_out_keeps_its_numbers(client, tmp_path, inner, outer, factors):
    numbers = {"root": 2**0.5, "inverse": 2**-0.5, "half": 0.5, "one": 1}
    text = f"(float[9] x) => (float[9] y) {{ a = {inner} e = Erf(a) gate = Add(e, one) {outer} }}"
    x = normal(0, 9)
    y = loaded(tmp_path, text, **{k: np.float32(n) for k, n in numbers.items()})({"x": x})["y"]
    expected = [factors[1] * n * (1 + math.erf(factors[0] * n)) for n in x.tolist()]
    np.testing.assert_allclose(client.run(y), expected, 1e-5, 1e-6)


def test_a_number_that_is_given_as_a_weight_is_not_taken_from_the_file(cpu, tmp_path):
    model = loaded(tmp_path, "(float x) => (float y) { y = Pow(x, n) }", n=np.float32(2))
    assert cpu.run(model({"x": 3}, {"n": 3}))["y"] == pytest.approx(27)
    n = gradwire.constant(2.0)
    slope = gradwire.grad(model({"x": 3}, {"n": n})["y"], n)
    assert cpu.run(slope) == pytest.approx(9 * math.log(3))


def test_fake_quantization_passes_its_gradient_in_range(client, tmp_path):
    text = """(float[n] x) => (float[n] y) {
        q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)
    }"""
    model = loaded(tmp_path, text, scale=np.float32(0.5), zero=np.int8(125))
    x = gradwire.constant(np.float32([-np.inf, -127, -126.5, 0.25, 0.75, 1.2, 1.3, np.inf]))
    y = model({"x": x})["y"]
    values, slopes = client.run([y, gradwire.grad(y, x)])
    assert values.tolist() == [-126.5, -126.5, -126.5, 0, 1, 1, 1, 1]
    assert slopes.tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


@pytest.fixture(scope="module")
def division(server, tmp_path_factory):
    text = """(int64[n] a, int64[n] b) => (int64[n] q, int64[n] r) {
        q = Div(a, b) r = Mod<fmod = 1>(a, b)
    }"""
    with server.client() as client:
        yield client.function(loaded(tmp_path_factory.mktemp("division"), text))


@given(
    st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1).filter(lambda n: n + 1 and n)
)
def test_integers_divide_toward_zero(division, a, b):
    found = division({"a": np.int64([a]), "b": np.int64([b])})
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    assert (found["q"][0], found["r"][0]) == (quotient, a - quotient * b)


def test_shape_arithmetic_with_comparisons_is_planned_before_the_run(cpu):
    """Otherwise its memory would be found wanting only as the run came to it."""

    @cpu.function
    def expanded(x):
        sizes = ops.concat_v2([ops.shape(x), ops.fill([1], -1)], 0)
        vast = ops.broadcast_to(0.0, ops.select_v2(ops.equal(sizes, -1), 1 << 30, sizes))
        return ops.gather_v2(x, 99, 0), vast

    with pytest.raises(gradwire.ResourceExhaustedError):
        expanded(normal(0, 9))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "double"])
def test_other_floats_and_an_empty_batch(client, tmp_path, dtype):
    text = f"""({dtype}[n, 2, 4] x) => ({dtype}[n, 2] y) {{
        a = Conv(x, w) b = LayerNormalization(a, gains) c = Gelu(b)
        d = MaxPool<kernel_shape = [3]>(c) y = Flatten(d)
    }}"""
    dtype = np.dtype(dtype)
    w, gains, x = (normal(0, *shape).astype(dtype) for shape in ((2, 2, 2), (3,), (5, 2, 4)))
    model = loaded(tmp_path, text, 20, w=w, gains=gains)
    run = client.function(lambda x: (y := model({"x": x})["y"], gradwire.grad(y, x)))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), 2, 2)
    a = np.einsum("ncit,mct->nmi", windows, w.astype(float))
    b = (
        (a - a.mean(2, keepdims=True))
        / np.sqrt(a.var(2, keepdims=True) + 1e-5)
        * gains.astype(float)
    )
    expected = (b * (1 + np.vectorize(math.erf)(b / 2**0.5)) / 2).max(2)
    y, gradient = run(x)
    assert y.dtype == gradient.dtype == dtype
    np.testing.assert_allclose(y.astype(float), expected, 0, 1e-9 if dtype.itemsize == 8 else 0.01)
    assert [result.shape for result in run(x[:0])] == [(0, 2), (0, 2, 4)]


def test_a_fully_masked_row_has_no_gradient(cpu, tmp_path):
    text = """(float[2, 3] x) => (float[2, 3] y) {
        masked = Add(x, mask) p = Softmax(masked) bad = IsNaN(p) y = Where(bad, zero, p)
    }"""
    mask = np.float32([[-np.inf] * 3, [-np.inf, 0, 0]])
    model = loaded(tmp_path, text, mask=mask, zero=np.float32(0))
    x, upstream = gradwire.constant(scores := normal(0, 2, 3)), normal(1, 2, 3)
    came = cpu.run(gradwire.grad(model({"x": x})["y"], x, upstream))
    shares = np.exp(scores[1] + mask[1]) / np.exp(scores[1, 1:]).sum()
    np.testing.assert_allclose(came, [[0] * 3, shares * (upstream[1] - shares @ upstream[1])], 1e-5)


@pytest.mark.parametrize("hidden", ["h", "same"])
def test_the_gradient_for_an_inner_output_takes_every_path(cpu, tmp_path, hidden):
    """One reader takes it transposed, and the other as it is."""
    text = f"""(float[3, 2] x) => (float[2, 4] y, float[2, 3] {hidden}) {{
        h = Transpose(x) same = Identity(h) square = Mul(h, h) both = Add(square, h)
        a = MatMul(both, w) b = MatMul(h, w) y = Add(a, b)
    }}"""
    x, w = normal(0, 3, 2), normal(1, 3, 4)
    outputs = loaded(tmp_path, text, w=w)({"x": x})
    came = cpu.run(gradwire.grad(outputs["y"], outputs[hidden]))
    np.testing.assert_allclose(came, (2 * x.T + 2) * w.sum(1), 1e-5)


RMS_NORM = """(float[n, m, 8] x) => (float[n, m, 8] y) {
    squared = Mul(x, x) mean = ReduceMean<axes = [-1]>(squared)
    safe = Add(mean, epsilon) size = Sqrt(safe) y = Div(x, size)
}"""


@pytest.mark.parametrize("text", [LAYER_NORM.format(-1, -1), RMS_NORM], ids=["layer", "rms"])
def test_a_spelled_out_norm_does_not_overflow_in_float16(cpu, tmp_path, text):
    numbers = {"two": np.float16(2), "epsilon": np.float16(0.25)}
    model = loaded(tmp_path, text.replace("float", "float16"), 11, **numbers)
    x = (900 * normal(0, 2, 3, 8)).astype(np.float16)
    wide = x.astype(float) - (text != RMS_NORM) * x.astype(float).mean(2, keepdims=True)
    y = cpu.run(model({"x": x})["y"])
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, wide / np.sqrt((wide**2).mean(2, keepdims=True) + 0.25), 1e-3)


@pytest.mark.parametrize("bounds", [(0, 0.3, 0.1), (1, 0.1, -0.3), (0, 1, 0.25), (1, 0, 0.5)])
def test_a_range_of_floats_is_counted_in_float64(cpu, tmp_path, bounds):
    model = loaded(tmp_path, "(float a, float b, float c) => (float[n] y) { y = Range(a, b, c) }")
    inputs = dict(zip("abc", np.float32(bounds), strict=True))
    expected = np.arange(*np.float32(bounds).tolist()).astype(np.float32)
    for came in cpu.run(model(inputs)), cpu.function(model)(inputs):
        np.testing.assert_allclose(came["y"], expected, 1e-6, 1e-7, strict=True)


@pytest.mark.parametrize(("pool", "expected"), [("MaxPool", [2, 4]), ("AveragePool", [1, 3.5])])
def test_ceil_mode_counts_beside_valid(cpu, tmp_path, pool, expected):
    attrs = 'kernel_shape = [3], strides = [3], auto_pad = "VALID", ceil_mode = 1'
    model = loaded(
        tmp_path, f"(float[1, 1, 5] x) => (float[1, 1, 2] y) {{ y = {pool}<{attrs}>(x) }}"
    )
    np.testing.assert_allclose(cpu.run(model({"x": [[[0, 1, 2, 3, 4]]]}))["y"], [[expected]], 1e-6)
