import dataclasses
from functools import partial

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
    MATRIX,
    PLAIN,
    SHIFT,
    SPARSE_SUM_GRADIENT,
    TABLE,
    X,
    block,
    each_released_call,
    each_smooth_function,
    keeping_what_it_gets,
    loss_of,
    sparse_sum,
    two_layers,
)

jax.config.update("jax_enable_x64", True)

each_mode = pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])


@each_smooth_function
@each_mode
def test_check_grads(server, cpu, fn, inputs, shape, wrap):
    layer = wrap(gradwire.jax.remote(cpu, fn, lambda *_: shape))

    def of_floats(*floats):
        given = iter(floats)
        return layer(*(next(given) if x.dtype.kind == "f" else x for x in inputs))

    check_grads(of_floats, [x for x in inputs if x.dtype.kind == "f"], order=2, modes=["rev"])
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


@each_mode
def test_a_wrong_out_shape_is_named(cpu, wrap):
    with pytest.raises(
        Exception, match=r"has shape \(3, 3\), expected \(5, 3\); pass an out_shape"
    ):
        wrap(gradwire.jax.remote(cpu, sparse_sum))(TABLE, *ENTRIES).block_until_ready()


@each_mode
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


def summed(f):
    return lambda *xs: sum(jnp.sum(y**2) for y in jax.tree.leaves(f(*xs)))


def gradients(f):
    return jax.grad(summed(f), (0, 1, 2))


TRANSFORMS = {
    "value": lambda f: f,
    "grad": gradients,
    "grad of grad": lambda f: gradients(gradients(f)),
    "third order": lambda f: gradients(gradients(gradients(f))),
    "jacrev": partial(jax.jacrev, argnums=2),
    "vmap": lambda f: lambda x, *rest: jax.vmap(f, (0, None, None))(x[:, None], *rest),
    "vmap of grad": lambda f: lambda x, *rest: jax.vmap(gradients(f), (0, None, None))(x, *rest),
    "grad of vmap": lambda f: gradients(jax.vmap(f, (0, None, None))),
    "checkpoint": lambda f: gradients(jax.checkpoint(f)),
    "scan": lambda f: gradients(lambda x, *rest: jax.lax.map(lambda row: f(row, *rest), x)),
}


@each_mode
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_gives_what_it_does_in_jax(cpu, wrap, transform):
    layers = gradwire.jax.remote(cpu, partial(block, ops)), partial(block, jnp)
    came, expected = (wrap(transform(loss_of(layer)))(X, MATRIX, SHIFT) for layer in layers)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9), came, expected)


@each_mode
def test_any_nesting_comes_back(cpu, wrap):
    layers = gradwire.jax.remote(cpu, partial(block, ops)), partial(block, jnp)
    came, expected = (wrap(layer)(X, {"matrix": MATRIX, "shifts": [SHIFT]}) for layer in layers)
    jax.tree.map(partial(np.testing.assert_allclose, strict=True), came, expected)


def test_plain_values_pass_as_they_are(cpu):
    seen = []
    gradwire.jax.remote(cpu, keeping_what_it_gets(seen))(X, *PLAIN, named={"z": X, "a": PLAIN})
    ((args, kwargs),) = seen
    assert all(came is given for came, given in zip(args, PLAIN, strict=True))
    assert list(kwargs["named"]) == ["z", "a"] and kwargs["named"]["a"] is PLAIN


@each_mode
def test_a_pytree_and_a_tracer_that_is_closed_over_get_their_gradients(cpu, wrap):
    weights = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Weights", ["matrix"]))

    def loss(held, x, rows):
        return gradwire.jax.remote(cpu, lambda w: ops.gather_v2(x, rows, 0) @ w.matrix)(held).sum()

    held, dx = wrap(jax.grad(loss, (0, 1)))(weights(MATRIX), X, np.arange(4))
    np.testing.assert_allclose(held.matrix, X.T @ np.ones((4, 5)))
    np.testing.assert_allclose(dx, np.ones((4, 5)) @ MATRIX.T)


def test_a_number_under_jit_takes_the_dtype_of_the_arrays(cpu):
    y = jax.jit(gradwire.jax.remote(cpu, ops.mul))(X.astype("float32"), 2.0)
    np.testing.assert_array_equal(y, 2 * X.astype("float32"), strict=True)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_64_bit_mode_holds_on_the_thread_that_calls_back(cpu, dtype):
    x = np.array([2**40 + 1, 3], dtype)
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(True):
            layer = gradwire.jax.remote(cpu, lambda e: e + 1)
            # Enough work that XLA leaves it to threads of its own.
            slow = jax.jit(lambda x, m: layer(x + (m @ m).sum().astype(dtype)))
            y = np.asarray(slow(x, np.zeros((400, 400))))
        with pytest.raises(gradwire.InvalidArgumentError, match="outside int32"):
            gradwire.jax.remote(cpu, lambda e: ops.cast(e, np.int64) * 2**40)(np.int32([1]))
    finally:
        jax.config.update("jax_enable_x64", True)
    np.testing.assert_array_equal(y, x + 1, strict=True)


def test_out_shape_is_asked_only_for_what_values_decide(cpu):
    def fn(table, entries, *, scale):
        return {"sums": ops.sparse_segment_sum(table, *entries) * scale, "row": table[0]}

    def out_shape(table, entries, *, scale):
        assert (table, entries, scale) == ((5, 3), [(4,), (4,)], ())
        return {"sums": (3, 3)}

    y = gradwire.jax.remote(cpu, fn, out_shape)(TABLE, ENTRIES, scale=2.0)
    np.testing.assert_allclose(y["sums"][2], 2 * TABLE[1])
    assert y["row"].shape == (3,)
    by_default = gradwire.jax.remote(cpu, ops.sparse_segment_sum)(TABLE, [1], [4])
    np.testing.assert_array_equal(by_default[4], TABLE[1])


@pytest.mark.parametrize(
    ("fn", "out_shape", "message"),
    [
        (lambda x, ids: x @ x, None, "MatMul"),
        (lambda x, ids: x, lambda *_: (3,), r"gives \(3,\), expected \(5, 3\)"),
        (lambda x, ids: x, lambda *_: 3, "a sequence of sizes"),
        (lambda x, ids: [x, x], lambda *_: [None], "the nesting of fn's"),
        (lambda x, ids: ops.sparse_segment_sum(x[:, 0], ids, ids), None, "pass an out_shape"),
    ],
)
def test_a_shape_error_comes_at_trace_time(cpu, fn, out_shape, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        jax.eval_shape(gradwire.jax.remote(cpu, fn, out_shape), TABLE, ENTRIES[1])


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian])
def test_forward_mode_is_an_error(cpu, transform):
    layer = gradwire.jax.remote(cpu, ops.tanh)
    with pytest.raises(TypeError, match="forward-mode"):
        transform(layer)(SHIFT)


@each_mode
@each_released_call
def test_released_calls_run(cpu, wrap, fn, inputs, expected):
    layer = gradwire.jax.remote(cpu, fn, lambda *shapes: np.shape(expected))
    np.testing.assert_allclose(wrap(layer)(*inputs), expected)


def test_a_list_is_as_wide_as_jax_makes_it(cpu):
    assert gradwire.jax.remote(cpu, lambda x: ops.add_n([x]))([0.1]).tolist() == [0.1]
