"""A sum of a formula's whole result stores none of its terms, on either device."""

import numpy as np

from gradwire import constant, ops
from tests.compiler.listings import last_listing
from tests.reference import normal


def test_later_steps_wait_for_the_sums_that_they_need(compiled, compiling_server):
    values = normal((2, 9, 33))
    x = constant(values)
    squares = ops.sum(x * x, [0, 1, 2], keep_dims=True)
    share = ops.sum(abs(x), [0, 1, 2]) / ops.reshape(squares, [])
    came = compiled.run([squares, ops.sum(ops.square(x - share), [0, 1, 2]) + share])
    wide = values.astype(float)
    right = abs(wide).sum() / (wide**2).sum()
    assert came[0].shape == (1, 1, 1)
    np.testing.assert_allclose(came[0].item(), (wide**2).sum(), 1e-6)
    np.testing.assert_allclose(came[1], ((wide - right) ** 2).sum() + right, 1e-6)
    assert "[2, 9, 33] = " not in last_listing(compiling_server)
