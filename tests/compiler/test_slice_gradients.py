"""The gradients of slices that cover a tensor are joined, and not padded and added."""

import numpy as np
import pytest

from gradwire import constant, grad, ops
from tests.reference import normal

X = normal((4, 6))


def gradient_of(*slices):
    """Each slice's upstream gradient is that part of X."""
    x = constant(X)
    sums = [ops.sum(ops.reshape(x[at] * X[at], [-1]), 0) for at in slices]
    return grad(ops.add_n(sums), x)


@pytest.mark.parametrize(
    ("slices", "is_joined"),
    [
        ([np.s_[:, 4:], np.s_[:, :1], np.s_[..., 1:-2]], True),
        ([np.s_[:2], np.s_[2:]], True),
        ([np.s_[:, :2], np.s_[:, 3:]], False),
        ([np.s_[:, :4], np.s_[:, 3:]], False),
        ([np.s_[:, :2], np.s_[:, 2:5]], False),
        ([np.s_[:2], np.s_[:, 2:]], False),
        ([np.s_[:2], np.s_[:1:-1]], False),
        ([np.s_[::2], np.s_[1::2]], False),
        ([np.s_[0], np.s_[1:]], False),
    ],
)
def test_only_slices_that_cover_an_axis_once_are_joined(compiled, last_ops, slices, is_joined):
    expected = np.zeros_like(X)
    for at in slices:
        expected[at] += X[at]
    np.testing.assert_array_equal(compiled.run(gradient_of(*slices)), expected)
    assert ("ConcatV2" in last_ops()) == is_joined
    assert ("StridedSliceGrad" in last_ops()) != is_joined


def test_other_terms_are_still_added(compiled, last_ops):
    x = constant(X)
    y = ops.concat_v2([x[:, 3:], x[:, :3]], 1) + x
    np.testing.assert_array_equal(compiled.run(grad(y, x, X)), X + np.roll(X, 3, 1))
    assert last_ops()[-2:] == ["ConcatV2", "AddN"]
