"""Operators on images, with random attrs: ONNX Runtime's outputs and PyTorch's gradients."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch.nn import functional as F

import gradwire.onnx
from tests.frameworks.test_onnx_runtime import in_onnx_runtime
from tests.onnx_files import saved


def in_reference(path, inputs):
    return ReferenceEvaluator(str(path)).run(None, inputs)[0]


class Case(NamedTuple):
    kind: str
    # Those named in capitals are floats that get gradients. None is one that is left out.
    inputs: dict[str, Any]
    attrs: dict[str, Any]
    # From the capitals to the output. Without it, the output must be linear in the first input.
    in_pytorch: Any = None
    opset: int = 22
    oracle: Any = in_onnx_runtime
    output: int = 0


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def ints(self, low, high, count=None):
        """Both ends are included."""
        return np.asarray(self.random.integers(low, high, count, endpoint=True)).tolist()

    def one_of(self, *choices):
        return choices[self.ints(0, len(choices) - 1)]

    def image(self, axes, channels=None, least=4):
        return self(self.ints(1, 2), channels or self.ints(1, 3), *self.ints(least, 8, axes))

    def sliding(self, axes):
        window = self.ints(1, 3, axes)
        attrs = {"strides": self.ints(1, 3, axes), "dilations": self.ints(1, 2, axes)}
        return window, attrs | {"pads": [self.ints(0, n - 1) for n in 2 * window]}


def margins(attrs, sign=1):
    """For PyTorch's pad."""
    return (sign * np.reshape(attrs["pads"], (2, -1)).T[::-1]).ravel().tolist()


def resize(draw):
    mode, axes = draw.one_of("nearest", "linear", "cubic"), draw.one_of([2, 3], [2, 3], [1, 2])
    x = draw.image(2) if axes[0] == 2 or mode == "cubic" else draw(2, *draw.ints(4, 8, 2), 3)
    axes = [2, 3] if mode == "cubic" else axes
    choices = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    # With this one, ONNX Runtime's rounding errors decide the ties between pixels.
    choices += ["half_pixel_symmetric"] * (mode != "nearest")
    transformation = draw.one_of(*choices, "tf_crop_and_resize")
    attrs = {"mode": mode, "coordinate_transformation_mode": transformation}
    inputs = {"X": x, "roi": None, "scales": None}
    if transformation == "tf_crop_and_resize":
        roi = np.float32([[0] * 4, [1] * 4])
        roi[:, axes] += 0.2 * draw(2, 2)
        inputs["roi"], attrs["extrapolation_value"] = roi.ravel(), 3.5
    elif mode != "nearest":
        attrs["antialias"] = draw.ints(0, 1)
    if mode == "nearest":
        rounding = draw.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        attrs["nearest_mode"] = rounding
    elif mode == "cubic":
        attrs |= {"cubic_coeff_a": draw.one_of(-0.5, -0.75), "exclude_outside": draw.ints(0, 1)}
    if draw.ints(0, 1):
        inputs["scales"] = np.ones(4, np.float32)
        inputs["scales"][axes] = [draw.one_of(0.3, 0.5, 0.7, 1.5, 1.7, 2, 3) for _ in axes]
    else:
        inputs["sizes"] = np.array(x.shape)
        inputs["sizes"][axes] = draw.ints(1, 13, 2)
        if inputs["roi"] is None and mode != "nearest":
            policy = draw.one_of("stretch", "not_larger", "not_smaller")
            inputs["sizes"] = inputs["sizes"][axes]
            attrs |= {"axes": axes, "keep_aspect_ratio_policy": policy}
    # ONNX Runtime does not blur an axis that keeps its length.
    is_blurred = attrs.get("antialias") and "axes" in attrs
    return Case("Resize", inputs, attrs, oracle=in_reference if is_blurred else in_onnx_runtime)


def interpolate(draw):
    """As PyTorch's exporters write it."""
    mode, axes = draw.one_of("nearest", "linear", "cubic"), draw.ints(1, 3)
    axes, is_aligned = 2 if mode == "cubic" else axes, bool(draw.ints(0, 1))
    x, sizes = draw.image(axes), draw.ints(2, 13, axes)
    transformation = "align_corners" if is_aligned else "half_pixel"
    options = {"mode": ["", "bi", "tri"][axes - 1] + mode, "align_corners": is_aligned}
    if mode == "nearest":
        transformation, options = "asymmetric", {}
    return Case(
        "Resize",
        {"X": x, "roi": None, "scales": None, "sizes": np.array([*x.shape[:2], *sizes])},
        {"mode": mode, "coordinate_transformation_mode": transformation, "nearest_mode": "floor"},
        lambda x: F.interpolate(x, sizes, **options),
    )


def old_resize(draw):
    kind, opset = draw.one_of(("Upsample", 7), ("Upsample", 9), ("Resize", 10))
    choices = [1, 1.5, 2, 2.3, 3, *([0.5, 0.6] if opset == 10 else [])]
    scales = [1.0, 1.0, *(float(draw.one_of(*choices)) for _ in range(2))]
    inputs, attrs = {"X": draw.image(2)}, {"mode": draw.one_of("nearest", "linear")}
    if opset == 7:
        return Case(kind, inputs, attrs | {"scales": scales}, opset=opset)
    return Case(kind, inputs | {"scales": np.float32(scales)}, attrs, opset=opset)


def conv(draw):
    (window, attrs), groups, each = draw.sliding(3), draw.ints(1, 2), draw.ints(1, 2)
    inputs = {"X": draw.image(3, groups * each, 5), "W": draw(2 * groups, each, *window)}
    if not draw.ints(0, 3):
        attrs = {"strides": [draw.ints(1, n) for n in window]}
        attrs["auto_pad"] = draw.one_of("SAME_UPPER", "SAME_LOWER", "VALID")
        return Case("Conv", inputs, attrs | {"group": groups})
    return Case(
        "Conv",
        inputs | {"B": draw(2 * groups)},
        attrs | {"group": groups},
        lambda x, w, b: F.conv3d(
            F.pad(x, margins(attrs)), w, b, attrs["strides"], 0, attrs["dilations"], groups
        ),
    )


def conv_transpose(draw):
    axes, groups, each, out = draw.ints(1, 3), *draw.ints(1, 2, 3)
    window, attrs = draw.sliding(axes)
    strides, x = attrs["strides"], draw.image(axes, groups * each)
    attrs |= {"group": groups, "output_padding": [draw.ints(0, n - 1) for n in strides]}
    inputs = {"X": x, "W": draw(groups * each, out, *window), "B": draw(groups * out)}

    def in_pytorch(x, w, b):
        more = attrs["output_padding"], groups, attrs["dilations"]
        whole = getattr(F, f"conv_transpose{axes}d")(x, w, b, strides, 0, *more)
        return F.pad(whole, margins(attrs, -1))

    if draw.ints(0, 1):
        return Case("ConvTranspose", inputs, attrs, in_pytorch)
    del attrs["pads"]
    attrs["auto_pad"] = draw.one_of("SAME_UPPER", "SAME_LOWER", "NOTSET")
    if attrs["auto_pad"] == "NOTSET" or draw.ints(0, 1):
        reach = (np.array(x.shape[2:]) - 1) * strides + (np.array(window) - 1) * attrs["dilations"]
        attrs["output_shape"] = (reach + 1 - draw.ints(0, 3, axes)).tolist()
    else:
        # With a longer stride, ONNX Runtime's result is shorter than ONNX says.
        attrs |= {"strides": [draw.ints(1, n) for n in window], "output_padding": [0] * axes}
    return Case("ConvTranspose", inputs, attrs)


def grid_sample(draw):
    mode = draw.one_of("nearest", "linear", "cubic")
    axes, is_aligned = 2 if mode == "cubic" else draw.ints(2, 3), draw.ints(0, 1)
    x, padding = draw.image(axes, least=1), draw.one_of("zeros", "border", "reflection")
    grid = 1.5 * draw(len(x), *draw.ints(1, 4, axes), axes)
    if mode != "nearest":
        grid.flat[:2] = -1, 1
    name = mode if mode == "nearest" else f"bi{mode}"
    return Case(
        "GridSample",
        {"X": x, "GRID": grid},
        {"mode": mode, "padding_mode": padding, "align_corners": is_aligned},
        lambda x, grid: F.grid_sample(x, grid, name, padding, bool(is_aligned)),
        oracle=in_onnx_runtime if min(x.shape[2:]) > 1 else None,
    )


def affine_grid(draw):
    axes, is_aligned = draw.ints(2, 3), draw.ints(0, 1)
    size = [2, 3, *draw.ints(2, 5, axes)]
    return Case(
        "AffineGrid",
        {"THETA": draw(2, axes, axes + 1), "size": np.array(size)},
        {"align_corners": is_aligned},
        lambda theta: F.affine_grid(theta, size, bool(is_aligned)),
    )


def windows_in(lengths, window, attrs):
    room = np.add(lengths, np.reshape(attrs["pads"], (2, -1)).sum(0))
    return (
        (room - (np.array(window) - 1) * attrs["dilations"] - 1) // attrs["strides"] + 1
    ).tolist()


def deform_conv(draw):
    (window, attrs), groups, parts = draw.sliding(2), *draw.ints(1, 2, 2)
    x, taps = draw.image(2, 4, 5), math.prod(window)
    sizes = windows_in(x.shape[2:], window, attrs)
    inputs = {"X": x, "W": draw(2, 4 // groups, *window)}
    inputs |= {"OFFSET": draw(len(x), parts * taps * 2, *sizes), "B": draw(2)}
    inputs["MASK"] = draw(len(x), parts * taps, *sizes)

    def in_pytorch(x, w, offset, b, mask):
        """A sampled image and a pointwise convolution for each place of the window."""
        y, places = b[:, None, None], np.moveaxis(np.indices(sizes), 0, -1) * attrs["strides"]
        offset, mask = offset.reshape(-1, taps, 2, *sizes), mask.reshape(-1, taps, 1, *sizes)
        for i, tap in enumerate(np.ndindex(*window)):
            at = places + np.multiply(tap, attrs["dilations"]) - attrs["pads"][:2]
            at = torch.tensor(at) + offset[:, i].movedim(1, -1)
            grid = ((2 * at + 1) / torch.tensor(x.shape[2:]) - 1).flip(-1)
            read = F.grid_sample(x.reshape(len(grid), -1, *x.shape[2:]), grid, align_corners=False)
            read = (read * mask[:, i]).reshape(len(x), 4, *sizes)
            y = y + F.conv2d(read, w[(..., *tap, None, None)], groups=groups)
        return y

    return Case("DeformConv", inputs, attrs | {"group": groups, "offset_group": parts}, in_pytorch)


def blocks(draw):
    size, mode = draw.ints(1, 3), draw.one_of("CRD", "DCR")
    if draw.ints(0, 1):
        x = draw.image(2, 2 * size**2)
        return Case("DepthToSpace", {"X": x}, {"blocksize": size, "mode": mode})
    return Case("SpaceToDepth", {"X": draw(2, 3, 2 * size, 3 * size)}, {"blocksize": size})


def center_crop_pad(draw):
    axes = draw.one_of([2, 3], [-1], [3, 0, 1])
    inputs = {"X": draw.image(2), "shape": np.array(draw.ints(1, 10, len(axes)))}
    return Case("CenterCropPad", inputs, {"axes": axes})


def col2im(draw):
    axes = draw.ints(2, 3)
    (window, attrs), lengths = draw.sliding(axes), draw.ints(5, 8, axes)
    x = draw(2, 2 * math.prod(window), math.prod(windows_in(lengths, window, attrs)))
    inputs = {"X": x, "image": np.array(lengths), "block": np.array(window)}
    # ONNX Runtime mixes up the channels of a volume.
    return Case("Col2Im", inputs, attrs, oracle=in_onnx_runtime if axes == 2 else in_reference)


def lp_pool(draw):
    axes, p = draw.ints(1, 3), draw.ints(1, 3)
    # The zeros fill whole windows.
    x = draw.image(axes, least=5)
    x[..., :3] = 0
    if not draw.ints(0, 2):
        space = list(range(2, x.ndim))
        return Case("GlobalLpPool", {"X": x}, {"p": p}, lambda x: x.norm(p, space, True), 18)
    window, attrs = draw.sliding(axes)

    def in_pytorch(x):
        x = F.pad(x, margins(attrs))
        for axis, (n, s, d) in enumerate(zip(window, attrs["strides"], attrs["dilations"]), 2):  # noqa: B905
            x = x.unfold(axis, (n - 1) * d + 1, s)[..., ::d]
        return x.norm(p, list(range(-axes, 0)))

    return Case("LpPool", {"X": x}, attrs | {"p": p, "kernel_shape": window}, in_pytorch)


def global_max_pool(draw):
    x = draw.image(draw.ints(1, 3))
    return Case("GlobalMaxPool", {"X": x}, {}, lambda x: x.amax(list(range(2, x.ndim)), True))


def max_pool_indices(draw):
    window, attrs = draw.sliding(axes := draw.ints(1, 3))
    attrs |= {"kernel_shape": window, "storage_order": draw.ints(0, 1)}
    return Case("MaxPool", {"x": draw.image(axes, least=5).round()}, attrs, output=1)


def max_unpool(draw):
    window, attrs = draw.sliding(axes := draw.ints(1, 3))
    x, strides = draw.image(axes), attrs["strides"]
    lengths = (np.array(x.shape[2:]) - 1) * strides + window
    size = math.prod([*x.shape[:2], *lengths])
    inputs = {"X": x, "indices": np.array(draw.ints(0, size - 1, x.shape))}
    return Case("MaxUnpool", inputs, {"kernel_shape": window, "strides": strides})


def regions(draw, count):
    """Some reach beyond the image."""
    starts = 3 + 3 * draw(count, 2)
    return np.concatenate([starts, starts + np.abs(5 * draw(count, 2))], 1)


def roi_align(draw):
    x, count, mode = draw.image(2), draw.ints(1, 4), draw.one_of("avg", "avg", "max")
    attrs = dict(zip(("output_height", "output_width"), draw.ints(1, 3, 2), strict=True))
    attrs |= {"sampling_ratio": draw.ints(0, 2), "spatial_scale": draw.one_of(1.0, 0.7)}
    if (opset := draw.one_of(10, 16)) == 16:
        attrs["coordinate_transformation_mode"] = draw.one_of("half_pixel", "output_half_pixel")
    inputs = {"X": x, "rois": regions(draw, count)}
    inputs["batch_indices"] = np.array(draw.ints(0, len(x) - 1, count))
    return Case("RoiAlign", inputs, attrs | {"mode": mode}, opset=opset)


def max_roi_pool(draw):
    x, count = draw.image(2), draw.ints(1, 4)
    rois = np.concatenate(
        [np.float32(draw.ints(0, len(x) - 1, (count, 1))), regions(draw, count)], 1
    )
    attrs = {"pooled_shape": draw.ints(1, 3, 2), "spatial_scale": draw.one_of(1.0, 0.7)}
    return Case("MaxRoiPool", {"X": x, "rois": rois}, attrs, opset=16)


def non_max_suppression(draw):
    batch, classes, count = *draw.ints(1, 3, 2), draw.ints(1, 30)
    # Rounded, so that scores tie and so do overlaps with their threshold.
    boxes = np.abs(3 * draw(batch, count, 4)).round()
    inputs = {"boxes": boxes, "scores": draw(batch, classes, count).round(1)}
    inputs["most"] = np.array([draw.one_of(0, 2, 5, 2**63 - 1)])
    inputs["overlap"] = draw.one_of(None, *np.float32([[0.25], [0.5], [1]]))
    inputs["least"] = draw.one_of(None, np.float32([0.1]))
    return Case("NonMaxSuppression", inputs, {"center_point_box": draw.ints(0, 1)})


def model_of(case, draw):
    """Some sizes are left open, some settings are inputs, and the first input has been moved."""
    given = {name: x for name, x in case.inputs.items() if x is not None}
    (first, x), *_ = given.items()
    fed = {k: x for k, x in given.items() if k == first or k.isupper() or not draw.ints(0, 2)}
    perm = draw.random.permutation(x.ndim)
    fed[first] = np.ascontiguousarray(x.transpose(perm))
    names = ["moved", *[name * (name in given) for name in case.inputs][1:]]
    nodes = [
        helper.make_node("Transpose", [first], ["moved"], perm=np.argsort(perm).tolist()),
        helper.make_node(case.kind, names, ["unused", "y"][1 - case.output :], **case.attrs),
    ]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [draw.one_of(n, None if name == first else n) for n in x.shape],
        )
        for name, x in fed.items()
    ]
    constants = [numpy_helper.from_array(x, k) for k, x in given.items() if k not in fed]
    if draw.ints(0, 1):
        nodes[:0] = [helper.make_node("Constant", [], [x.name], value=x) for x in constants]
        constants = []
    graph = helper.make_graph(nodes, "main", declared, [onnx.ValueInfoProto(name="y")], constants)
    opsets = [helper.make_opsetid("", case.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), fed, perm


def check(client, folder, case, draw):
    proto, fed, perm = model_of(case, draw)
    model = gradwire.onnx.load(path := saved(folder, proto))
    floats = [name for name in fed if name.isupper()]

    def run(inputs):
        y = model(inputs)["y"]
        return y, floats and gradwire.grad(y, [inputs[k] for k in floats], gradwire.ops.sigmoid(y))

    came, gradients = client.function(run)(fed)
    if case.oracle:
        np.testing.assert_allclose(came, case.oracle(path, fed), 1e-4, 1e-4, strict=True)
    upstream = (1 + np.tanh(came / 2)) / 2
    if case.in_pytorch:
        leaves = [torch.tensor(case.inputs[k], requires_grad=True) for k in floats]
        y = case.in_pytorch(*leaves)
        np.testing.assert_allclose(came, y.detach().numpy(), 1e-4, 1e-4, strict=True)
        first, *rest = torch.autograd.grad(y, leaves, torch.tensor(upstream))
        for pair in zip(gradients, [first.permute(*perm), *rest], strict=True):
            np.testing.assert_allclose(*pair, 1e-3, 1e-3)
    elif floats:
        # A step that scales each input by its own small share seldom changes which is the largest.
        x = fed[floats[0]]
        step = x * (1 + draw(*x.shape) * (1e-4 if "Roi" in case.kind else 1))
        change = case.oracle(path, fed | {floats[0]: x + step}) - came
        slope = np.vdot(upstream, change)
        assert np.vdot(gradients[0], step) == pytest.approx(slope, 1e-3, 1e-3)


MAKERS = [
    *(resize, interpolate, old_resize, conv, conv_transpose, grid_sample, affine_grid),
    *(deform_conv, blocks, center_crop_pad, col2im, lp_pool, global_max_pool, max_pool_indices),
    *(max_unpool, roi_align, max_roi_pool, non_max_suppression),
]


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 100), marks=pytest.mark.slow)], ids=["few", "many"]
)
@pytest.mark.parametrize("make", MAKERS)
def test_random_attrs_and_sizes(cpu, tmp_path, make, seeds):
    for seed in seeds:
        case = make(draw := Draw(seed))
        try:
            check(cpu, tmp_path, case, draw)
        except Exception as error:
            error.add_note(f"seed {seed}: {case.attrs}")
            raise
