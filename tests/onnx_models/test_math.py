"""Elementwise, reducing, sorting and random operators, beyond the onnx package's own cases."""

import numpy as np
import pytest
from onnx import helper

import gradwire
from tests.onnx_files import loaded, normal

INF = np.inf


@pytest.fixture
def built(tmp_path):
    """A model of those nodes, on inputs whose sizes it does not know. Gives its outputs."""

    def build(nodes, outputs="y", opset=None, constants=None, **inputs):
        def declared(name, x):
            kind = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(x.dtype))
            return f"{kind.partition('.')[2].lower()}[{','.join('?' * len(x.shape))}] {name}"

        taken = ", ".join(declared(*entry) for entry in inputs.items()).replace("[]", "")
        text = f"({taken}) => ({outputs}) {{ {nodes} }}"
        model = loaded(tmp_path, text, opset or 28, **constants or {})
        return list(model(inputs).values())

    return build


def with_gradient(cpu, built, nodes, values, **options):
    x = gradwire.constant(np.float32(values))
    (y,) = built(nodes, x=x, **options)
    return cpu.run([y, gradwire.grad(gradwire.ops.sum_to_shape(y, []), x)])


def test_a_norm_neither_overflows_nor_vanishes_and_is_flat_at_zero(cpu, built):
    x = [[3e30, -4e30], [3e-30, 4e-30], [0, 0]]
    y, gradient = with_gradient(cpu, built, "y = ReduceL2<axes=[1], keepdims=0>(x)", x, opset=13)
    np.testing.assert_allclose(y, [5e30, 5e-30, 0], 1e-6)
    np.testing.assert_allclose(gradient, [[0.6, -0.8], [0.6, 0.8], [0, 0]], 1e-6)


def test_norms_of_integers_and_of_what_is_not_finite(cpu, built):
    node = "y = ReduceL2<axes=[1], keepdims=0>(x)"
    whole = np.int64([[3, 4], [20, 21], [119, -120], [1, 1]])
    assert cpu.run(built(node, opset=13, x=whole))[0].tolist() == [5, 29, 169, 1]
    (y,) = cpu.run(built(node, opset=13, x=np.float32([[-INF, 1], [np.nan, 0]])))
    np.testing.assert_array_equal(y, [INF, np.nan])


def test_log_sum_exp_of_huge_and_masked_rows(cpu, built):
    x = [[1000, 1000], [-1000, -INF], [-INF, -INF]]
    y, gradient = with_gradient(cpu, built, "y = ReduceLogSumExp<axes=[1]>(x)", x, opset=13)
    np.testing.assert_allclose(y[:, 0], [1000 + np.log(2), -1000, -INF], 1e-6)
    assert gradient.tolist() == [[0.5, 0.5], [1, 0], [0, 0]]


REDUCTIONS = {
    "L1": lambda x, **options: np.abs(x).sum(**options),
    "L2": lambda x, **options: np.sqrt(np.square(x).sum(**options)),
    "LogSum": lambda x, **options: np.log(x.sum(**options)),
    "LogSumExp": lambda x, **options: np.log(np.exp(x).sum(**options)),
    "Prod": np.prod,
    "SumSquare": lambda x, **options: np.square(x).sum(**options),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_of_moved_axes_that_are_constant_or_come_at_run_time(cpu, built, name):
    x, random = np.abs(normal(0, 2, 3, 4)).astype(float), np.random.default_rng(len(name))
    for count in range(4):
        axes, keeps = random.permutation(3)[:count] - 3 * (count % 2), count % 2
        nodes = f"""t = Transpose<perm=[2, 0, 1]>(x)
            y = Reduce{name}<keepdims={keeps}, noop_with_empty_axes=1>(t, axes)"""
        expected = REDUCTIONS[name](x.transpose(2, 0, 1), axis=tuple(axes), keepdims=bool(keeps))
        found = built(nodes, x=x, constants={"axes": axes}) + built(nodes, x=x, axes=cpu.put(axes))
        for y in cpu.run(found):
            np.testing.assert_allclose(y, expected, 1e-12, strict=True)


def test_a_product_of_sizes_keeps_a_later_shape_known(cpu, built):
    nodes = """s = Shape<start=1>(x) n = ReduceProd(s) m = ReduceProd<keepdims=0>(s)
        shape = Concat<axis=0>(rest, n) y = Reshape(x, shape)"""
    x, rest = normal(0, 2, 3, 4), {"rest": np.int64([-1])}
    known = built(nodes, "y, m", constants=rest, x=x)
    assert known[0].shape == (2, 12)
    hidden = gradwire.ops.reshape(x, cpu.put(np.int64(x.shape)))
    for y, count in cpu.run([known, built(nodes, "y, m", constants=rest, x=hidden)]):
        assert (y.tolist(), count.tolist()) == (x.reshape(2, 12).tolist(), 12)


def test_squares_of_16_bit_floats_do_not_overflow(cpu, built):
    (y,) = cpu.run(built("s = ReduceSumSquare(x) y = Sqrt(s)", x=np.float16([300, 400])))
    assert (y.dtype, y.tolist()) == (np.float16, [500])


def test_activations_at_their_corners(cpu, built):
    slope = {"slope": np.float32([0.25])}
    y, gradient = with_gradient(cpu, built, "y = PRelu(x, slope)", [-2, 0, 2], constants=slope)
    assert (y.tolist(), gradient.tolist()) == ([-0.5, 0, 2], [0.25, 0.25, 1])
    for alpha in (2.0, -2.0):
        y, gradient = with_gradient(cpu, built, f"y = Celu<alpha={alpha}>(x)", [-1, 0, 500])
        np.testing.assert_allclose(y, [alpha * np.expm1(-1 / alpha), 0, 500], 1e-6)
        np.testing.assert_allclose(gradient, [np.exp(-1 / alpha), 1, 1], 1e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_bits_of_any_integers(cpu, built, dtype):
    random, bounds = np.random.default_rng(0), np.iinfo(dtype)
    a, b = random.integers(bounds.min, bounds.max, (2, 300), dtype)
    a[:3], by = (bounds.min, bounds.max, -1), np.arange(-2, bounds.bits + 2, dtype=dtype)[:, None]
    nodes = """o = BitwiseOr(a, b) x = BitwiseXor(a, b) n = BitwiseNot(a)
        l = BitShift<direction="LEFT">(a, by) r = BitShift<direction="RIGHT">(a, by)"""
    found = cpu.run(built(nodes, "o, x, n, l, r", a=a, b=b, by=by))
    for came, expected in zip(found, [a | b, a ^ b, ~a, a << by, a >> by], strict=True):
        np.testing.assert_array_equal(came, expected, strict=True)


def test_the_least_of_the_least_integers(cpu, built):
    x, k = np.int64([5, -(2**63), 2**63 - 1, -(2**63)]), {"k": np.int64([3])}
    nodes = "a = ArgMin<keepdims=0>(x) v, i = TopK<largest=0>(x, k)"
    first, values, places = cpu.run(built(nodes, "a, v, i", constants=k, x=x))
    assert (first, places.tolist(), values.tolist()) == (1, [1, 3, 0], x[[1, 3, 0]].tolist())


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_16_bit_floats_along_a_first_axis(cpu, built, largest):
    x = gradwire.constant(np.float16([[1, 8], [np.nan, 7], [3, 9]]))
    nodes, k = f"v, i = TopK<axis=0, largest={largest}>(x, k)", cpu.put(np.int64([2]))
    values, places = built(nodes, "v, i", x=x, k=k)
    upstream = np.float16([[1, 2], [3, 4]])
    places, gradient = cpu.run([places, gradwire.grad(values, x, upstream)])
    assert places.tolist() == ([[1, 2], [2, 0]] if largest else [[0, 1], [2, 0]])
    assert np.take_along_axis(gradient, places, 0).tolist() == upstream.tolist()
    assert gradient.sum() == upstream.sum()


def test_attrs_of_old_opsets(cpu, built):
    x = normal(0, 2, 3, 4)
    nodes = "h = Hardmax(x) v, i = TopK<k=2>(x)"
    marks, values, _ = cpu.run(built(nodes, "h, v, i", opset=9, x=x))
    np.testing.assert_array_equal(marks, x == x.max((1, 2), keepdims=True))
    np.testing.assert_array_equal(values, np.sort(x)[..., :-3:-1])


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis"), [((40,), None), ((0,), None), ((), None), ((30, 5), 0), ((1, 20, 3), -2)]
)
def test_unique(cpu, built, shape, axis, is_sorted):
    x = np.float32(np.random.default_rng(0).choice([-1.5, 2, 2, 2, 0][: 5 - bool(axis)], shape))
    along = "" if axis is None else f", axis={axis}"
    found = built(f"y, i, j, n = Unique<sorted={is_sorted}{along}>(x)", "y, i, j, n", x=np.array(x))
    values, firsts, groups, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    groups = np.argsort(order)[groups.ravel()]
    expected = [values.take(order, axis or 0), firsts[order], groups, counts[order]]
    for came, right in zip(cpu.run(found), expected, strict=True):
        np.testing.assert_array_equal(came, right, strict=True)


def test_unique_nans_and_zeros(cpu, built):
    x = np.float32([np.nan, 0, INF, -0.0, np.nan])
    y, counts = cpu.run(built("y, i, j, n = Unique(x)", "y, n", x=x))
    np.testing.assert_array_equal([y, counts], [[0, INF, np.nan], [2, 1, 2]])


def test_compress_refuses_a_true_beyond_the_axis(cpu, built):
    with pytest.raises(gradwire.InvalidArgumentError, match=r"is 2, outside \[0, 2\)"):
        cpu.run(built("y = Compress(x, c)", x=normal(0, 2), c=np.array([True, False, True])))


def test_random_values_have_their_distributions_and_streams(cpu, built):
    nodes = """a = RandomNormalLike<mean=3.0, scale=2.0>(x)
        b = RandomNormal<mean=3.0, scale=2.0, shape=[40000], dtype=11>()
        c = RandomUniformLike<low=-1.0, high=3.0, dtype=10>(x)
        d = RandomUniform<shape=[40000]>()
        e = Bernoulli<dtype=7>(x)"""
    outputs = built(nodes, "a, b, c, d, e", x=np.full(40000, 0.2, np.float32))
    found = cpu.run(outputs)
    assert [y.dtype for y in found] == ["float32", "float64", "float16", "float32", "int64"]
    moments = [[np.mean(y, dtype=float), np.std(y, dtype=float)] for y in found]
    expected = [[3, 2], [3, 2], [1, 4 / 12**0.5], [0.5, 12**-0.5], [0.2, 0.4]]
    # Each allows six standard errors, since every run draws afresh.
    assert (np.abs(np.subtract(moments, expected)) < 0.03 * np.array(expected)[:, 1:]).all()
    assert np.abs(np.corrcoef(np.float64(found)) - np.eye(5)).max() < 0.03
    assert -1 <= found[2].min() < found[2].max() < 3
    assert (cpu.run(outputs[0]) != found[0]).mean() > 0.99


@pytest.mark.parametrize("is_hidden", [False, True])
def test_multinomial(cpu, built, is_hidden):
    chances = np.array([[0, 0.5, 0.1, 0.4, 0], [0.25, 0, 0, 0, 0.75]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 800
    x = gradwire.ops.reshape(logits, cpu.put(np.int64([2, 5]))) if is_hidden else logits
    (y,) = cpu.run(built("y = Multinomial<sample_size=10000>(x)", x=x))
    shares = np.array([np.bincount(row, minlength=6) for row in y]) / 10000
    assert y.dtype == np.int32
    np.testing.assert_allclose(shares[:, :5], chances, atol=0.03)
    assert not shares[:, :5][chances == 0].any()
    with pytest.raises(gradwire.InvalidArgumentError, match="a row whose softmax is NaN"):
        cpu.run(built("y = Multinomial(x)", x=np.full((1, 2), -np.inf)))
