"""Smooth functions for every adapter: each with its inputs and its output's shape."""

import numpy as np
import pytest

from gradwire import nn, ops
from tests import reference
from tests.reference import normal

IMAGE, TABLE = normal((2, 1, 2, 5), "float64"), normal((5, 3), "float64")
ENTRIES = [np.array([4, 0, 4, 1]), np.array([0, 0, 0, 2])]
PLACES = np.array([[2], [0], [2]])

SMOOTH = {
    "lrn": (lambda x: ops.lrn(x, depth_radius=2, beta=0.75), [IMAGE], IMAGE.shape),
    "fan-out": (
        lambda x, w: ops.lrn(ops.add_n([ops.lrn(x), w, x])),
        [IMAGE, IMAGE**2],
        IMAGE.shape,
    ),
    "unused input": (lambda x, _: ops.add_n([x, x]), [TABLE, IMAGE], TABLE.shape),
    "layers": (
        lambda x, w: ops.softmax(nn.gelu(nn.layer_norm(x, w[0], w[1])) @ w),
        [TABLE, TABLE[:3] / 2],
        TABLE.shape,
    ),
    "convolution": (
        lambda x, w: ops.sigmoid(ops.conv2d(x, w, strides=[1] * 4, padding="SAME")),
        [IMAGE, normal((1, 2, 5, 1), "float64")],
        (2, 1, 2, 1),
    ),
    "sum": (ops.sparse_segment_sum, [TABLE, *ENTRIES], (3, 3)),
    "mean": (ops.sparse_segment_mean, [TABLE, *ENTRIES], (3, 3)),
    "sqrt_n": (
        lambda x, i, s: ops.sparse_segment_sqrt_n(ops.add_n([x, x]), i, s),
        [TABLE, *ENTRIES],
        (3, 3),
    ),
    "fill": (
        lambda places, values, default: (
            ops.sparse_fill_empty_rows(places, values, [4], default).output_values
        ),
        [PLACES, TABLE[0], np.array(0.5)],
        (5,),
    ),
}
each_smooth_function = pytest.mark.parametrize(
    ("fn", "inputs", "shape"), SMOOTH.values(), ids=SMOOTH
)


def two_layers(x):
    """The sum of two LRN layers, each with its alpha as an offset too."""
    return reference.lrn(reference.lrn(x + 1.0, alpha=1.0) + 0.25, alpha=0.25).sum()


def sparse_sum(table, indices, ids):
    return ops.sparse_segment_sum(table, indices, ids, sparse_gradient=True)


SPARSE_SUM_GRADIENT = np.repeat([[1.0], [1], [0], [0], [2]], 3, 1)


X, MATRIX, SHIFT = (normal(shape, "float64") for shape in ((4, 3), (3, 5), (5,)))
X[0, 0] = 0


def block(lib, x, weights, *, gated=False, power=2):
    """In `ops` or in a framework. Where x is 0, the slope of the root is not finite."""
    h = x @ weights["matrix"] + weights["shifts"][0]
    y = lib.tanh(h) ** power * (lib.exp(-h * h) if gated else 1)
    return {"y": y, "others": (lib.sqrt(lib.abs(x)), h > 0, None)}


def loss_of(layer):
    """Of x, a matrix and a shift. It leaves the block's other outputs unused."""

    def loss(x, matrix, shift):
        y = layer(x, weights={"matrix": matrix, "shifts": [shift]}, gated=True, power=3)["y"]
        return y * np.pi + y * y

    return loss


def keeping_what_it_gets(seen):
    def fn(x, *args, **kwargs):
        seen.append((args, kwargs))
        return -x

    return fn


PLAIN = (3, 0.5, [1, 2], {"a": (1.0, "b")}, "SAME", None, True, np.float32, object())

# Functions as the release f4f632e took them in JAX and TensorFlow: each argument was one tensor.
RELEASED = {
    "the shape of a list": (
        lambda t, i, s: ops.sparse_segment_sum(t, i, s, num_segments=i.shape[0]),
        [TABLE, [0, 1], [1, 1]],
        [0 * TABLE[0], TABLE[0] + TABLE[1]],
    ),
    "the dtype of a number": (
        lambda x, n: x * ops.cast(n * np.ones((), n.dtype), x.dtype),
        [TABLE, 1.0],
        TABLE,
    ),
    "a list of arrays": (lambda x: ops.add_n([x] * x.shape[0]), [list(TABLE)], 5 * TABLE),
}
each_released_call = pytest.mark.parametrize(
    ("fn", "inputs", "expected"), RELEASED.values(), ids=RELEASED
)
