"""The derivatives of the linear algebra against JAX's, along directions that are not symmetric."""

import jax
import numpy as np
import pytest
from jax import numpy as jnp

import gradwire
from gradwire import ops
from tests.reference import normal

B = normal((2, 4, 3), "float64", 1)
PAIRS = {
    "Cholesky": (ops.cholesky, jnp.linalg.cholesky),
    "MatrixInverse": (ops.matrix_inverse, jnp.linalg.inv),
    "MatrixSolve": (lambda a: ops.matrix_solve(a, B), lambda a: jnp.linalg.solve(a, B)),
    "LogMatrixDeterminant": (
        lambda a: ops.log_matrix_determinant(a)[1],
        lambda a: jnp.linalg.slogdet(a)[1],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_gradients_tangents_and_curvature(cpu, name):
    (ours, theirs), (root, along) = PAIRS[name], normal((2, 4, 4), "float64")
    x = gradwire.constant(values := root @ root.T + np.eye(4))
    gradient = gradwire.grad(ops.sin(ours(x)), x)
    came = cpu.run([gradient, *(gradwire.jvp(y, x, along) for y in (ours(x), gradient))])

    @jax.jit
    def derivatives(a):
        slope = jax.grad(lambda a: jnp.sin(theirs(a)).sum())
        return slope(a), *(jax.jvp(f, [a], [along])[1] for f in (theirs, slope))

    with jax.enable_x64():
        for found, right in zip(came, derivatives(values), strict=True):
            np.testing.assert_allclose(found, right, rtol=1e-11, atol=1e-13)
