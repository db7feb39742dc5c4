import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gradwire.jax
from gradwire import ops
from tests import reference
from tests.frameworks.functions import (
    ENTRIES,
    IMAGE,
    SPARSE_SUM_GRADIENT,
    TABLE,
    each_smooth_function,
    sparse_sum,
    two_layers,
)

jax.config.update("jax_enable_x64", True)


@each_smooth_function
@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_check_grads(server, cpu, fn, inputs, shape, wrap):
    layer = wrap(gradwire.jax.remote(cpu, fn, lambda *_: shape))

    def of_floats(*floats):
        given = iter(floats)
        return layer(*(next(given) if x.dtype.kind == "f" else x for x in inputs))

    check_grads(of_floats, [x for x in inputs if x.dtype.kind == "f"], order=1, modes=["rev"])
    assert server.info().resident_tensors == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_grad_under_jit_and_vmap(cpu, dtype):
    layer, x = gradwire.jax.remote(cpu, ops.lrn), IMAGE.astype(dtype)
    gradients = jax.jit(jax.vmap(jax.grad(lambda v: layer(v).sum())))(jnp.stack([x, x]))
    expected = reference.lrn_grad(np.ones_like(x), x, reference.lrn(x).astype(dtype))
    reference.assert_close(np.asarray(gradients[1]), expected, dtype)


def test_a_sparse_gradient_arrives_dense(cpu):
    layer = gradwire.jax.remote(cpu, sparse_sum, lambda table, *_: (3, table[1]))
    np.testing.assert_array_equal(
        jax.grad(lambda t: layer(t, *ENTRIES).sum())(TABLE), SPARSE_SUM_GRADIENT
    )


def test_a_wrong_out_shape_is_named(cpu):
    with pytest.raises(
        Exception, match=r"has shape \(3, 3\), expected \(5, 3\); pass an out_shape"
    ):
        gradwire.jax.remote(cpu, sparse_sum)(TABLE, *ENTRIES).block_until_ready()


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_layers_built_in_a_loop_keep_their_own_values(cpu, wrap):
    offset, readings = np.zeros_like(IMAGE), []

    def looped(x):
        for alpha in (1.0, 0.25):
            offset[...] = alpha
            layer = lambda e: readings.append(1) or ops.lrn(ops.add_n([e, offset]), alpha=alpha)  # noqa: B023, E731
            x = gradwire.jax.remote(cpu, layer)(x)
        return x.sum()

    expected = reference.finite_differences(two_layers, IMAGE)
    np.testing.assert_allclose(wrap(jax.grad(looped))(IMAGE), expected, atol=1e-7)
    assert len(readings) == 2


def test_a_second_derivative_is_an_error(cpu):
    first = jax.grad(lambda x: gradwire.jax.remote(cpu, ops.lrn)(x).sum())
    with pytest.raises(Exception, match="do not support JVP"):
        jax.grad(lambda x: jnp.square(first(x)).sum())(IMAGE)
