"""Operators on images: any size with one trace, empty batches, 16 bits and bad input.

tests/frameworks/test_onnx_images.py compares their values with other libraries'.
"""

import numpy as np
import pytest

import gradwire.onnx
from gradwire import ops
from tests.onnx_files import loaded, normal, steps_of

FLOATS = {
    "w": normal(1, 4, 4, 2, 2),
    "cube": normal(2, 1, 1, 2, 2, 2),
    "boxes": np.float32([[0.5, 0, 3, 2.5]]),
    "numbered": np.float32([[0, 0, 1, 3, 2]]),
}
SETTINGS = {
    "twice": np.float32([1, 1, 2, 2]),
    "less": np.float32([1, 1, 0.7, 0.7]),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "pair": np.int64([2, 5]),
    "seven": np.int64([7]),
}
SIZED = "n = Shape<end = 2>(x) s = Concat<axis = 0>(n, pair)"
# Each makes y from x, of [batch, 4, height, width].
NODES = [
    "k = Constant<value_floats = [1., 1., 1.5, 0.7]>() y = Resize(x, , k)",
    'y = Resize<mode = "linear">(x, , twice)',
    'y = Resize<mode = "cubic", antialias = 1>(x, , less)',
    f'{SIZED} y = Resize<mode = "linear", antialias = 1>(x, , , s)',
    "y = ConvTranspose<strides = [2, 3], output_shape = [9, 9]>(x, w)",
    "v = Unsqueeze(x, one) y = Conv<pads = [1, 0, 0, 0, 0, 1]>(v, cube)",
    "v = Unsqueeze(x, one) y = Conv<strides = [2, 1, 2]>(v, cube)",
    "v = Unsqueeze(x, one) y = ConvTranspose<strides = [2, 1, 2]>(v, cube)",
    "a, b = Split<axis = 1, num_outputs = 2>(x) g = Transpose<perm = [0, 2, 3, 1]>(a)"
    "y = GridSample(b, g)",
    "c = Conv(x, w) o = Concat<axis = 1>(c, c) y = DeformConv(x, w, o)",
    "d = DepthToSpace<blocksize = 2>(x) y = SpaceToDepth<blocksize = 2>(d)",
    "y = CenterCropPad<axes = [2, 3]>(x, pair)",
    "y = LpPool<kernel_shape = [2, 2]>(x)",
    "m = GlobalMaxPool(x) n = GlobalLpPool<p = 3>(x) y = Add(m, n)",
    "m, i = MaxPool<kernel_shape = [2, 2]>(x) y = MaxUnpool<kernel_shape = [2, 2]>(m, i)",
]
ON_REGIONS = [
    "y = RoiAlign<output_height = 2>(x, boxes, zero)",
    'y = RoiAlign<mode = "max">(x, boxes, zero)',
    "y = MaxRoiPool<pooled_shape = [2, 2]>(x, numbered)",
]


def model_of(folder, nodes, shape="n, 4, h, w", dtype="float32", **more):
    given = {k: x.astype(dtype) for k, x in FLOATS.items()} | SETTINGS | more
    kind = {"float32": "float", "float16": "float16", "int32": "int32"}[dtype]
    used = {name: x for name, x in given.items() if name in nodes}
    return loaded(folder, f"({kind}[{shape}] x) => ({kind}[] y) {{ {nodes} }}", 22, **used)


def with_gradient(model):
    def run(x):
        y = model({"x": x})["y"]
        return y, gradwire.grad(y, x, ops.tanh(y))

    return run


def image(*shape):
    """Its values are exact in float16."""
    return (normal(0, *shape) * 64).round() / 64


@pytest.mark.parametrize("nodes", NODES + ON_REGIONS)
def test_one_trace_gives_what_a_file_of_fixed_size_does(cpu, tmp_path, nodes):
    traces, run = [], with_gradient(model_of(tmp_path, nodes))
    function = cpu.function(lambda x: traces.append(x) or run(x))
    for shape in (2, 4, 5, 6), (3, 4, 10, 4):
        fixed = model_of(tmp_path, nodes, str(list(shape))[1:-1])
        expected = cpu.run(with_gradient(fixed)(gradwire.constant(image(*shape))))
        for pair in zip(function(image(*shape)), expected, strict=True):
            np.testing.assert_allclose(*pair, 1e-5, 1e-5, strict=True)
    if nodes in NODES:
        y, gradient = function(image(0, 4, 10, 4))
        assert (y.shape, gradient.shape) == ((0, *expected[0].shape[1:]), (0, 4, 10, 4))
    assert len(traces) == 1


@pytest.mark.parametrize("nodes", NODES + ON_REGIONS)
def test_float16_is_near_float32(cpu, tmp_path, nodes):
    x = image(2, 4, 5, 6)
    came, expected = cpu.run(
        [
            model_of(tmp_path, nodes, dtype=d)({"x": x.astype(d)})["y"]
            for d in ("float16", "float32")
        ]
    )
    assert came.dtype == np.float16
    np.testing.assert_allclose(came, expected, 0, 4e-3 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["RoiAlign", "MaxRoiPool"])
def test_no_regions(cpu, tmp_path, kind):
    nodes = next(nodes for nodes in ON_REGIONS if kind in nodes)
    none = {"boxes": FLOATS["boxes"][:0], "numbered": FLOATS["numbered"][:0], "zero": np.int64([])}
    y, gradient = cpu.function(with_gradient(model_of(tmp_path, nodes, **none)))(image(1, 4, 5, 6))
    assert y.shape[:3] == (0, 4, 2)
    assert not gradient.any()


def test_a_nan_stays_in_its_image_when_only_the_run_knows_that_the_batch_keeps_its_size(
    cpu, tmp_path
):
    nodes = f'r = Relu(x) {SIZED.replace("(x)", "(r)")} y = Resize<mode = "cubic">(x, , , s)'
    x = image(3, 4, 5, 6)
    x[1] = np.nan
    y = cpu.function(model_of(tmp_path, nodes))({"x": x})["y"]
    assert np.isnan(y).any((1, 2, 3)).tolist() == [False, True, False]


def test_a_scale_means_the_decimal_that_it_was_rounded_from(cpu, tmp_path):
    nodes = (
        "k = Constant<value_floats = [0.7, 1.1]>()"
        'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , k)'
    )
    model = model_of(tmp_path, nodes, "h, w", "int32")
    x = np.arange(200, dtype=np.int32).reshape(10, 20)
    expected = x[np.arange(7) * 10 // 7][:, np.arange(22) * 10 // 11]
    for y in cpu.run(model({"x": x})), cpu.function(model)({"x": x}):
        np.testing.assert_array_equal(y["y"], expected, strict=True)


@pytest.mark.parametrize(
    ("sizes", "transposes"), [([0, 0, -1], 0), ([-1, 4, 6], 0), ([4, 2, 6], 2), ([0, 2, -1], 2)]
)
def test_pixels_become_a_sequence_without_a_transpose(cpu, tmp_path, sizes, transposes):
    model = loaded(
        tmp_path,
        """(float[batch, 2, 3, 4] x) => (float[a, b, c] y) {
            image = Transpose<perm = [0, 3, 1, 2]>(x)
            merged = Reshape(image, sizes)
            y = Transpose<perm = [0, 2, 1]>(merged)
        }""",
        sizes=np.int64(sizes),
    )
    x = normal(0, 2, 2, 3, 4)
    image = x.transpose(0, 3, 1, 2)
    expected = image.reshape([n or own for n, own in zip(sizes, image.shape, strict=False)]).mT
    y = model({"x": x})["y"]
    np.testing.assert_array_equal(cpu.run(y), expected)
    assert len(steps_of(y, "Transpose")) == transposes


def test_channels_stay_last_between_layers(tmp_path):
    nodes = """a = Conv(x, w) b = Resize(a, , twice) c = ConvTranspose(b, w)
        d = Resize<mode = "linear">(c, , twice) e = CenterCropPad<axes = [2, 3]>(d, pair)
        f = LpPool<kernel_shape = [2, 2]>(e) y = GlobalMaxPool(f)"""
    y = model_of(tmp_path, nodes)({"x": image(2, 4, 5, 6)})
    # Those of the input and of the filter.
    assert len(steps_of(y, "Transpose")) == 2


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Resize(x)", "scales is 'missing'"),
        ("y = Resize(x, , twice, pair)", "none beside sizes"),
        ("y = Resize(x, , , pair)", r"sizes is \[2, 5\], expected 4 numbers"),
        ("y = Resize<axes = [2]>(x, , twice)", "expected 1 floats"),
        ("y = Resize(x, , flipped)", "the positive part of scales"),
        ("k = Constant<value_floats = [1., 1., 0., 1.]>() y = Resize(x, , k)", "scales is 0.0"),
        ("y = ConvTranspose<group = 3>(x, w)", "3 groups"),
        ("y = ConvTranspose<output_padding = [1]>(x, w)", r"output_padding is \[1\]"),
        ("y = GridSample(x, x)", "grid"),
        ("y = DeformConv(x, w, x)", "offset"),
        ("y = DepthToSpace<blocksize = 3>(x)", "the number of channels is 4"),
        ("y = SpaceToDepth<blocksize = 2>(x)", "the height is 5"),
        ("y = RoiAlign(x, boxes, seven)", r"7.*\[0, 2\)"),
        ("i = Cast<to = 7>(x) y = MaxUnpool<kernel_shape = [1, 1]>(x, i)", r"-1.*\[0, 240\)"),
    ],
)
def test_refusals(cpu, tmp_path, nodes, words):
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        model = model_of(tmp_path, nodes, flipped=np.float32([1, 1, -1, 1]))
        # Given as weights, scales are known only to the run.
        cpu.run(model({"x": image(2, 4, 5, 6).clip(-1)}, model.weights))
