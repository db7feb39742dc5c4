import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gradwire.jax
from gradwire import nn, ops
from tests import reference
from tests.frameworks.functions import (
    BAGS,
    ENTRIES,
    IDS,
    IMAGE,
    MATRIX,
    PLAIN,
    SHIFT,
    SPARSE_SUM_GRADIENT,
    TABLE,
    Stored,
    X,
    assert_one_mask,
    assert_updates_are_refused,
    block,
    calls_of,
    dropped_cubes,
    each_smooth_function,
    keeping_what_it_gets,
    large_lookup,
    loss_of,
    recurrence,
    sending_little,
    sparse_sum,
    two_layers,
    unrolled,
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

    floats = [x for x in inputs if x.dtype.kind == "f"]
    check_grads(of_floats, floats, order=2, modes=["rev"] if wrap is jax.jit else ["fwd", "rev"])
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


def along(f):
    """The tangent depends on the point, so that it has derivatives too."""
    return lambda *xs: jax.jvp(f, xs, tuple(map(jnp.cos, xs)))


def transposed_twice(f):
    def run(*xs):
        y, back = jax.vjp(f, *xs)
        return jax.linear_transpose(back, y)(xs)

    return run


def second_transposed(f):
    def run(x, m, s):
        def second(tangent):
            return along(lambda s: jax.jvp(partial(f, x, m), (s,), (tangent,))[1])(s)[1]

        return jax.linear_transpose(second, s)(x @ m)

    return run


def in_a_loop(f):
    return lambda x, *rest: jax.lax.map(lambda row: f(row, *rest), x)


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
    "scan": lambda f: gradients(in_a_loop(f)),
    "jvp of grad of jvp": lambda f: along(gradients(along(f))),
    "jacfwd": partial(jax.jacfwd, argnums=(0, 2)),
}
# Eagerly, JAX would compile each of their many small operations apart.
UNDER_JIT = {
    "hessian": lambda f: jax.hessian(summed(f), 2),
    "jvp of jvp": lambda f: along(along(f)),
    "grad of jvp": lambda f: gradients(along(f)),
    "jvp of vmap": lambda f: along(jax.vmap(f, (0, None, None))),
    "vmap of jvp": lambda f: jax.vmap(along(f), (0, None, None)),
    "jvp of grad of scan": lambda f: along(gradients(in_a_loop(jax.checkpoint(f)))),
    "linearize": lambda f: lambda *xs: jax.linearize(f, *xs)[1](*xs),
    "transpose of vjp": transposed_twice,
    "transpose of jvp of jvp": second_transposed,
}


@each_mode
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_gives_what_it_does_in_jax(cpu, wrap, transform):
    layers = gradwire.jax.remote(cpu, partial(block, ops)), partial(block, jnp)
    came, expected = (wrap(transform(loss_of(layer)))(X, MATRIX, SHIFT) for layer in layers)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9), came, expected)


@pytest.mark.parametrize("transform", UNDER_JIT.values(), ids=UNDER_JIT)
def test_both_modes_nest_in_any_order(cpu, transform):
    test_a_transform_gives_what_it_does_in_jax(cpu, jax.jit, transform)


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
    layer, x = jax.jit(gradwire.jax.remote(cpu, ops.mul)), np.arange(4, dtype="float32")
    for number in 2.0, 2:
        np.testing.assert_array_equal(layer(x, number), 2 * x, strict=True)
    assert jax.grad(lambda n: layer(x, n).sum())(2.0) == x.sum()
    assert layer(0.1, 3.0) == 0.1 * 3
    with jax.enable_x64(False):
        wide = gradwire.jax.remote(cpu, lambda n: ops.sum(ops.mul(np.ones(3, "float64"), n), 0))
        assert jax.jit(jax.value_and_grad(wide))(2.0) == (6, 3)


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


@each_mode
def test_a_gradient_takes_two_calls_and_so_does_a_tangent(cpu, wrap):
    layer = gradwire.jax.remote(cpu, ops.tanh)
    for transform in jax.value_and_grad, along:
        f = wrap(transform(summed(layer)))
        assert calls_of(cpu, lambda f=f: jax.block_until_ready(f(X))) == 2


def test_under_shard_map_a_shared_weight_gets_the_sum_of_its_gradients(cpu):
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    rows, shared = jax.P("rows"), jax.P()
    layer = loss_of(gradwire.jax.remote(cpu, partial(block, ops)))
    split = jax.shard_map(layer, mesh=mesh, in_specs=(rows, shared, shared), out_specs=rows)
    came, expected = (
        jax.jit(along(gradients(f)))(X, MATRIX, SHIFT)
        for f in (split, loss_of(partial(block, jnp)))
    )
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9), came, expected)


def test_a_function_with_a_loop_that_reads_a_variable(owner):
    matrix, found = owner.variable("matrix", square := MATRIX[:, :3]), []
    layer = gradwire.jax.remote(owner, lambda x: recurrence(x, matrix))
    for f in layer, lambda x: unrolled(jnp, x, square):
        y, slopes = jax.block_until_ready(jax.linearize(jax.jit(jax.grad(summed(f))), X))
        owner.run(matrix.assign(matrix + 1))
        found.append((y, slopes(X)))
    np.testing.assert_allclose(*found)


def test_the_tangent_of_every_kind_of_output(cpu):
    def fn(lib, x, n):
        return x * n, x > 0, n * n, lib.tanh(x)

    layers = gradwire.jax.remote(cpu, partial(fn, ops)), partial(fn, jnp)
    x, n = jnp.float32(SHIFT), jnp.float32(3)
    came, expected = (jax.jvp(lambda x, f=f: f(x, n), (x,), (x,))[1] for f in layers)
    assert [x.dtype for x in came] == [x.dtype for x in expected]
    for position in 0, 2, 3:
        np.testing.assert_allclose(came[position], expected[position], 1e-5)
    assert jax.jvp(lambda n: layers[0](x, n)[2], (3.0,), (1.0,)) == (9, 6)


def test_the_tangent_of_a_sparse_gradient(cpu):
    layer = gradwire.jax.remote(cpu, sparse_sum, lambda table, *_: (3, table[1]))
    layers = lambda t: layer(t, *ENTRIES), lambda t: jax.ops.segment_sum(t[IDS], BAGS, 3)
    came, expected = (along(jax.grad(summed(lambda t, f=f: f(t) ** 2)))(TABLE) for f in layers)
    np.testing.assert_allclose(came, expected)


def test_a_solver_takes_a_tangent_but_not_the_layer_itself(cpu):
    layer = gradwire.jax.remote(cpu, ops.tanh)
    slopes = jax.linearize(layer, SHIFT)[1]
    came = jax.grad(lambda b: jax.scipy.sparse.linalg.cg(slopes, b, tol=1e-12)[0].sum())(SHIFT)
    np.testing.assert_allclose(came, np.cosh(SHIFT) ** 2)
    with pytest.raises(gradwire.InvalidArgumentError, match="takes fn to be linear"):
        jax.linear_transpose(layer, SHIFT)(SHIFT)


def test_a_tangent_has_the_variables_and_the_mask_of_its_forward_call(owner):
    stored, found = Stored(owner), []
    for layer in gradwire.jax.remote(owner, stored), stored.formula(jnp, jnp.asarray):
        y, slopes = jax.linearize(jax.grad(summed(layer)), X)
        stored.change()
        found.append((y, slopes(X)))
    np.testing.assert_allclose(*found)
    layer, x = gradwire.jax.remote(owner, dropped_cubes), np.ones(100)
    both = jax.jit(lambda x: jax.jvp(lambda x: jax.jvp(layer, (x,), (np.ones(100),)), (x,), (x,)))
    (y, first), (_, second) = both(x)
    assert_one_mask(y, first, second)


def twice(f):
    return lambda x: jnp.sin(f(f(x))) * f(jax.lax.stop_gradient(x))


AROUND = {
    "nothing": lambda f: f,
    "jit of vmap": lambda f: jax.jit(lambda x: jax.vmap(f)(jnp.stack([x, 2 * x]))),
    "checkpoint": jax.checkpoint,
    "checkpoint of jit": lambda f: jax.checkpoint(jax.jit(f)),
    "scan of checkpoint": lambda f: lambda x: jax.lax.map(jax.checkpoint(f), jnp.stack([x, -x])),
    "grad": lambda f: jax.grad(summed(f)),
}


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_backward_has_the_variables_of_its_forward_call(server, owner, around):
    stored, found = Stored(owner), []
    for layer in gradwire.jax.remote(owner, stored), stored.formula(jnp, jnp.asarray):
        y, back = jax.block_until_ready(jax.vjp(around(twice(layer)), X))
        stored.change()
        found.append((y, back(y), jax.grad(summed(back))(y)))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9), *found)
    assert server.info().resident_tensors == 0


def test_a_second_derivative_has_the_variables_of_the_first_call(owner):
    stored = Stored(owner)

    def second(f):
        return jax.grad(summed(jax.grad(summed(lambda x: (f(x), stored.change())[0]))))(X)

    came = second(gradwire.jax.remote(owner, stored))
    np.testing.assert_allclose(came, second(stored.formula(jnp, jnp.asarray)))


def test_a_snapshot_keeps_its_64_bits_where_jax_has_32(owner):
    large = owner.variable("large", np.int64(2**40 + 3))
    wide = partial(ops.cast, DstT=np.float64)
    layer = gradwire.jax.remote(owner, lambda x: (y := wide(x)) * wide(large) - y * 2.0**40)
    with jax.enable_x64(False):
        assert jax.jit(jax.grad(layer))(np.float32(1)) == 3


@each_mode
def test_a_lookup_sends_only_its_rows(server, owner, wrap):
    with sending_little(server) as client:
        layer = gradwire.jax.remote(client, large_lookup(client))
        assert wrap(jax.grad(lambda w: layer(w).sum()))(np.ones(4, "f")).tolist() == [8] * 4


def derivatives(f, x):
    def first(x):
        y, back = jax.vjp(f, x)
        return (slopes := back(jnp.ones_like(y))[0]).sum(), (y, slopes)

    second, (y, slopes) = jax.grad(first, has_aux=True)(x)
    return y, slopes, second


@each_mode
@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        jax.jit,
        jax.checkpoint,
        lambda f: jax.checkpoint(jax.jit(f)),
        jax.vmap,
        lambda f: jax.vmap(jax.checkpoint(jax.jit(f))),
    ],
    ids=["nothing", "jit", "checkpoint", "checkpoint of jit", "vmap", "all three"],
)
def test_dropout_draws_for_each_call_and_backward_has_that_mask(cpu, wrap, around):
    layer, x = around(gradwire.jax.remote(cpu, dropped_cubes)), np.ones((2, 100))
    step = wrap(lambda x: (derivatives(layer, x), layer(x), layer(x)))
    rows = set()
    for found, *others in step(x), step(x):
        assert_one_mask(*found)
        rows |= {row.tobytes() for row in np.concatenate([found[0], *others])}
    assert len(rows) == 12


def test_dropout_in_a_loop_on_the_server_needs_none(cpu):
    def fn(x):
        return gradwire.scan(lambda state, row: (state, dropped_cubes(row)), x[0], x)[1]

    found = derivatives(gradwire.jax.remote(cpu, fn), np.ones((2, 100)))
    assert_one_mask(*found)
    assert not np.array_equal(*found[0])


def test_dropout_in_a_loop_needs_a_seed(cpu):
    x, layer = np.ones((2, 100)), gradwire.jax.remote(cpu, dropped_cubes)
    for body in layer, jax.jit(layer):
        with pytest.raises(NotImplementedError, match=r"pass it jax\.random\.key_data"):
            jax.lax.map(body, x)
    seeded = gradwire.jax.remote(cpu, lambda x, seed: nn.dropout(x * x * x, 0.5, seed))
    seed = jax.random.key_data(key := jax.random.key(7))
    assert_one_mask(*derivatives(partial(jax.lax.map, lambda x: seeded(x, seed)), x))
    with pytest.raises(gradwire.InvalidArgumentError, match="input 1 is a random key"):
        seeded(x, key)


def test_an_update_that_the_function_builds_is_an_error(owner):
    assert_updates_are_refused(owner, lambda fn: jax.jit(gradwire.jax.remote(owner, fn))(TABLE))


def test_an_export_is_an_error(cpu):
    with pytest.raises(NotImplementedError, match="host_callbacks"):
        jax.export.export(jax.jit(gradwire.jax.remote(cpu, ops.tanh)))(X)
