"""A convolution takes in the Pad of its input and the Transpose of its filter."""

import numpy as np
import pytest

from gradwire import constant, grad, ops
from tests.reference import assert_close, normal
from tests.windows import Windows, convolved, pick, some_convolution

COPIES = {"PadV2", "StridedSlice", "Transpose"}


def layer(windows, filter, order, fill=0.0, dtype="float32", is_depthwise=False, spoil=None):
    """The output and both gradients, with the padding and the filter's order spelled out."""
    arrays = [normal(windows.image, dtype), normal(filter, dtype, 1).transpose(np.argsort(order))]
    if spoil is not None:
        arrays[spoil][0, 0, 0, 0] = np.inf
    x, w = (constant(array.copy()) for array in arrays)
    padded = ops.pad_v2(x, [(0, 0), *windows.pads, (0, 0)], x.dtype.type(fill))
    bare = windows._replace(padding="VALID", data_format="NHWC")
    y = convolved(bare, padded, ops.transpose(w, order), is_depthwise)
    return [y, *grad(y, [x, w], normal(y.shape, dtype, 2))]


def check(compiled, plain, results):
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        assert_close(came, right)


@pytest.mark.parametrize("is_depthwise", [False, True], ids=["Conv2D", "Depthwise"])
def test_any_padding_and_order(compiled, plain, last_ops, device, is_depthwise):
    for random in map(np.random.default_rng, range(25)):
        windows, filter = some_convolution(random, is_depthwise)
        order, fill = random.permutation(4).tolist(), pick(random, 0, 0, 1.5, np.nan)
        check(compiled, plain, layer(windows, filter, order, fill, is_depthwise=is_depthwise))
        if windows.image[0]:
            left = COPIES.intersection(last_ops())
            assert left <= (set() if device == "cpu" else {"Transpose"}), windows


@pytest.mark.parametrize("fill", [0, -2])
@pytest.mark.parametrize(
    ("image", "filter"),
    [
        pytest.param((4, 12, 12, 32), (3, 3, 32, 48), id="Winograd"),
        pytest.param((7, 2, 2, 80), (3, 3, 80, 16), id="mostly padding"),
        pytest.param((2, 5, 5, 16), (1, 1, 16, 48), id="a product"),
    ],
)
def test_layers_as_onnx_stores_them(compiled, plain, last_ops, image, filter, fill):
    for spoil in None, 1:
        results = layer(Windows(image, filter[:2]), filter, [2, 3, 1, 0], fill, spoil=spoil)
        check(compiled, plain, results)
    assert "PadV2" not in last_ops()


def test_16_bits(compiled, plain, last_ops):
    windows = Windows((2, 5, 5, 8), (3, 3))
    check(compiled, plain, layer(windows, (3, 3, 8, 8), [2, 3, 1, 0], 0.5, "float16"))
    assert "FoldedConv2D" in last_ops()


def test_what_a_convolution_cannot_do_stays(compiled, plain, last_ops):
    x, w = constant(normal((2, 4, 4, 3))), normal((2, 2, 4, 5))
    deeper = ops.pad_v2(x, [(0, 0), (1, 1), (1, 1), (1, 0)], 1.0)
    wider = ops.pad_v2(ops.exp(deeper), [(0, 0), (1, 1), (1, 1), (0, 0)], 1.0)
    of_nothing = ops.pad_v2(normal((2, 0, 4, 4)), [(0, 0), (1, 1), (0, 0), (0, 0)], 1.0)
    cases = (deeper, "VALID"), (wider, "SAME"), (of_nothing, "VALID")
    ys = [ops.conv2d(image, w, [1, 1, 1, 1], padding) for image, padding in cases]
    check(compiled, plain, [*ys, grad(ys[0], x), grad(ys[0], deeper)[:, ::2]])
    assert not [name for name in last_ops() if name.startswith("Folded")]
