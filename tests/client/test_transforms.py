"""jvp, vmap, jacobian and hessian, against plain formulas. tests/frameworks has JAX's view."""

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops
from gradwire._graph.bodies import is_loop
from gradwire._graph.nodes import in_order
from gradwire._shared.declarations.references import expected
from gradwire._shared.structure import leaves
from tests import declared
from tests.client.test_scan import assert_close
from tests.declared import builder, describe, each_op, examples
from tests.reference import normal


def constants(*shapes):
    return [gradwire.constant(normal(x, "float64", seed)) for seed, x in enumerate(shapes)]


def layer(x, weights):
    return np.tanh(weights @ x)


def slopes(x, weights):
    """Of `layer`, by x and by the weights."""
    slope = 1 - layer(x, weights) ** 2
    return slope[:, None] * weights, np.einsum("ij,i,k->ijk", np.eye(len(slope)), slope, x)


def test_jvp_takes_nestings(client):
    x, weights, dx, dw = constants((3,), (4, 3), (3,), (4, 3))
    output = {"y": layer(x, weights), "flat": ops.stop_gradient(x)}
    found = gradwire.jvp(output, {"x": x, "w": [weights]}, {"w": (dw,), "x": dx.array})
    by_x, by_weights = slopes(x.array, weights.array)
    along = by_x @ dx.array + np.tensordot(by_weights, dw.array)
    assert_close(client.run(found), {"y": along, "flat": np.zeros(3)})


def test_a_tangent_of_zero_hides_an_infinite_slope(client):
    x = gradwire.constant(np.array([0.0, 4.0]))
    found = client.run(gradwire.jacobian(np.concatenate([np.sqrt(x), x]), x))
    assert found.tolist() == [[np.inf, 0], [0, 0.25], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 3), (4, 3), (3, 4), (0, 2), (150, 90), (90, 150)]
)
def test_jacobians_of_each_shape(client, rows, columns):
    x, weights = constants((columns,), (rows, columns))
    by_x, by_weights = slopes(x.array, weights.array)
    y = layer(x, weights)
    assert_close(client.run(gradwire.jacobian(y, x)), by_x)
    found = client.run(gradwire.jacobian({"y": y, "x": 2 * x}, [x, weights]))
    zeros = np.zeros((columns, rows, columns))
    assert_close(found, {"y": [by_x, by_weights], "x": [2 * np.eye(columns), zeros]})


def test_the_run_chooses_the_mode_if_only_it_knows_the_shapes(start):
    with start("--memory-limit=64MiB").client(timeout=60) as client:
        function = client.function(lambda x, w: gradwire.jacobian(layer(x, w), x))
        # The wrong way round, the last two would each take a trillion products.
        for rows, columns in (3, 3), (2, 500_000), (500_000, 2):
            x, weights = (x.array / columns for x in constants((columns,), (rows, columns)))
            slope = 1 - layer(x, weights) ** 2
            assert_close(function(x, weights), slope[:, None] * weights)


def test_a_jacobian_works_in_slices_that_fit(start):
    x, wide = constants((301,), (10_000,))
    # All 301 passes at once would hold 7 GiB.
    y = np.sin(x[:, None] * wide).mean(1)
    with start("--memory-limit=256MiB").client(timeout=120) as client:
        found = client.run(gradwire.jacobian(y, x))
    assert_close(found, np.diag((np.cos(x.array[:, None] * wide.array) * wide.array).mean(1)))


@pytest.mark.parametrize("size", [3, 401])
def test_hessians_and_their_derivatives(cpu, size):
    x, matrix, scale = constants((size,), (size, size), ())
    loss = scale * (x @ matrix @ x) + np.sin(x).sum()
    both = matrix.array + matrix.array.T
    second = gradwire.hessian(loss, (x, scale))
    by_x = scale.array * both - np.diag(np.sin(x.array))
    assert_close(cpu.run(second), [[by_x, both @ x.array], [both @ x.array, 0.0]])
    squares = (second[0][0] ** 2).sum()
    third = [-2 * np.diag(by_x) * np.cos(x.array), 2 * (by_x * both).sum()]
    assert_close(cpu.run(gradwire.grad(squares, [x, scale])), third)
    assert_close(cpu.run(gradwire.jvp(squares, scale, 1.0)), third[1])
    each = gradwire.vmap(lambda x: gradwire.hessian(np.sin(x).sum() + x @ matrix @ x, x))
    points = normal((2, size), "float64")
    assert_close(cpu.run(each(points)), np.stack([both - np.diag(np.sin(x)) for x in points]))
    assert_close(cpu.run(gradwire.hessian(x.sum(), x)), np.zeros((size, size)))


def test_a_gradient_for_each_example_is_a_few_ops_for_the_batch(trainer):
    start, xs = normal((4, 3), "float64"), normal((3, 5), "float64", 1)
    weights = trainer.variable("weights", start)

    def for_one(x, label):
        return gradwire.grad(layer(x, weights)[label] + layer(x, weights).sum(), weights)

    def plain(x, label):
        return slopes(x, start)[1].sum(0) + slopes(x, start)[1][label]

    labels = np.array([3, 0, 0, 2, 1])
    wanted = np.stack([plain(x, label) for x, label in zip(xs.T, labels, strict=True)])
    assert_close(trainer.run(gradwire.vmap(for_one, (-1, 0))(xs, labels)), wanted)
    assert_close(trainer.function(gradwire.vmap(for_one, (1, 0)))(xs, labels), wanted)
    shared = gradwire.vmap(for_one, (1, None))(xs, 2)
    assert not any(map(is_loop, in_order([shared])))
    assert_close(trainer.run(shared), np.stack([plain(x, 2) for x in xs.T]))


def test_in_axes_may_be_nested(client):
    a, b, c = (x.array for x in constants((2, 5), (5, 3), (3,)))

    def function(pair, name, *, more):
        return {name: pair["a"][:, None] * pair["b"] + pair["c"] + more, "shared": pair["c"]}

    mapped = gradwire.vmap(function, ({"c": None, "b": 0, "a": 1}, None))
    found = client.run(mapped({"a": a, "b": b, "c": c}, "y", more=b))
    assert_close(found, [np.einsum("an,nb->nab", a, b) + (c + b)[:, None], np.tile(c, (5, 1))])


def test_dropout_draws_for_each_example(client):
    masks = client.run(gradwire.vmap(lambda x: nn.dropout(x, 0.5))(np.ones((5, 64), np.float32)))
    assert len({mask.tobytes() for mask in masks}) == 5


@each_op()
def test_vmap_of_every_op(cpu, op):
    """Each input in turn differs by example, and then all do."""
    dtype = "float64" if np.float64 in op.dtypes else op.dtypes[0]
    for example, other in zip(examples(op, dtype, 24), examples(op, dtype, 24, 1), strict=True):
        names = [x.name for x in op.inputs if not x.is_read and example.get(x.name) is not None]
        for name in set(names) - declared.float_inputs(op, other).keys():
            if isinstance(example[name], list):
                example[name] = np.array(example[name], np.int32)
            # The sparse ops want their indices in order.
            is_free = not (op.updates or op.name.startswith(("SparseSegment", "SparseFill")))
            other[name] = np.flip(example[name]) if is_free else example[name]
        for chosen in [[name] for name in names] + [names] * (len(names) > 1):
            uses = [example, example | {name: other[name] for name in chosen}]
            wanted = list(zip(*[expected(op, use) for use in uses], strict=True))
            if op.name == "Where" or any(a.shape != b.shape for a, b in wanted):
                continue
            stacked = {
                x.name: [*map(np.stack, zip(*pair, strict=True))] if x.repeated else np.stack(pair)
                for x in op.inputs
                if x.name in chosen and (pair := [use[x.name] for use in uses])
            }
            mapped = gradwire.vmap(lambda given, use=example: builder(op)(**use | given))
            # The op itself is tested elsewhere, and some references need inputs that fit together.
            plain = [leaves(builder(op)(**use)) for use in uses]
            try:
                found, *each = cpu.run([leaves(mapped(stacked)), *plain])
                for x, *ys in zip(found, *each, strict=True):
                    assert x.dtype == ys[0].dtype
                    assert_close(x, np.stack(ys), 1e-9 if x.dtype == "float64" else 1e-5)
            except Exception as error:
                error.add_note(f"{describe(op, example)} over {chosen}")
                raise


X = gradwire.constant(np.ones((4, 2)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gradwire.vmap(lambda x: x[x > 0])(X), r"boolean mask.*np.where\(mask, x, 0\)"),
        (lambda: gradwire.vmap(np.add)(X, X[:1]), r"args\[1\] has 1 examples, expected 4"),
        (lambda: gradwire.vmap(np.add)(X, 2.0), r"args\[1\] is a scalar.*None in in_axes"),
        (lambda: gradwire.vmap(np.add, (0,))(X, X), "a tuple of 2, expected a tuple of 1"),
        (lambda: gradwire.vmap(np.sin, 2)(X), r"is 2, expected an axis in \[-2, 2\)"),
        (lambda: gradwire.vmap(np.sin, None)(X), "no argument has an axis"),
        (lambda: gradwire.vmap(np.sin, "0")(X), "expected an integer or None"),
        (lambda: gradwire.vmap(lambda x: ops.sum(x, -2))(X), "axis is -2"),
    ],
)
def test_errors_of_vmap_name_the_line(build, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message) as caught:
        build()
    assert f"{__file__}:" in str(caught.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gradwire.jvp(X, X, np.ones(2)), r"tangent has shape \[2\], expected \[4, 2\]"),
        (lambda: gradwire.jvp(X, X, np.ones((4, 2), "f4")), "is float32, expected float64"),
        (lambda: gradwire.jvp(X, [X, X], [X]), "a list of 1, expected a list of 2"),
        (lambda: gradwire.jvp(X, 2 * X, X), "jvp: output does not depend on wrt"),
        (lambda: gradwire.jacobian(X, [X, 2 * X]), r"does not depend on wrt\[1\]"),
        (lambda: gradwire.jacobian(X > 0, X), "output is bool, expected a float"),
        (lambda: gradwire.hessian(X, X.array), "is ndarray, expected an expression"),
    ],
)
def test_errors_of_derivatives(build, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        build()


def test_sizes_that_only_the_run_knows_must_not_broadcast(client):
    for function in gradwire.vmap(np.add), lambda x, t: gradwire.jvp(2 * x, x, t):
        with pytest.raises(
            gradwire.InvalidArgumentError, match=r"has shape \[1, 2\], expected \[4"
        ):
            client.function(function)(X.array, X.array[:1])
