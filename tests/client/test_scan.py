"""Loops, against the same loop in NumPy and against its unrolled expression."""

import time

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops
from gradwire._graph.encoding import encode_program
from gradwire._graph.loops import SIZED_BY_VALUES
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.loops import MOST_NESTED_LOOPS, MOST_TURNS
from gradwire._shared.structure import leaves
from tests.declared import builder, examples
from tests.reference import normal


def unrolled(fn, carry, xs, reverse=False):
    ys = []
    for row in range(xs.shape[0])[:: -1 if reverse else 1]:
        carry, y = fn(carry, xs[row])
        ys.append(y)
    return carry, np.stack(ys[:: -1 if reverse else 1])


def assert_close(found, expected, tolerance=1e-10):
    for x, y in zip(leaves(found), leaves(expected), strict=True):
        assert x.shape == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


def cell(weights):
    def turn(state, x):
        state = np.tanh(state @ weights + x)
        return state, (state * state).sum(1)

    return turn


def tensors(turns, batch, width):
    shapes = (batch, width), (turns, batch, width), (width, width)
    return [normal(shape, "float64", seed) / width**0.5 for seed, shape in enumerate(shapes)]


def loss_of(loop, state, xs, weights, **options):
    last, ys = loop(cell(weights), state, xs, **options)
    return (last**3).sum() + np.sin(ys).sum()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("turns", [1, 2, 5])
def test_values_and_two_orders_of_gradients(client, turns, reverse):
    arrays = tensors(turns, 2, 3)
    inputs = [gradwire.constant(x) for x in arrays]
    found = gradwire.scan(cell(inputs[2]), *inputs[:2], reverse=reverse)
    assert_close(client.run(found), unrolled(cell(arrays[2]), *arrays[:2], reverse))

    def derivatives(loop):
        first = gradwire.grad(loss_of(loop, *inputs, reverse=reverse), inputs)
        return first, gradwire.grad(sum((x * x).sum() for x in first), inputs)

    assert_close(client.run(derivatives(gradwire.scan)), client.run(derivatives(unrolled)))


# The first is one compiled kernel, and the others replay their launches for many turns at a time.
@pytest.mark.parametrize(("turns", "batch", "width"), [(1501, 1, 2), (1501, 3, 37), (40, 16, 96)])
@pytest.mark.parametrize("reverse", [False, True])
def test_long_loops(cpu, turns, batch, width, reverse):
    arrays = tensors(turns, batch, width)
    inputs = [gradwire.constant(x) for x in arrays]
    loss = loss_of(gradwire.scan, *inputs, reverse=reverse)
    directions = [normal(x.shape, "float64", 9) for x in arrays]
    wanted = loss, gradwire.grad(loss, inputs), gradwire.jvp(loss, inputs, directions)
    value, gradients, slope = cpu.run(wanted)

    def moved(by):
        return loss_of(
            unrolled,
            *[x + by * d for x, d in zip(arrays, directions, strict=True)],
            reverse=reverse,
        )

    assert_close(value, moved(0))
    # A complex step has no cancellation.
    expected = moved(1e-30j).imag / 1e-30
    assert_close(slope, expected, 1e-9)
    assert_close(
        sum((g * d).sum() for g, d in zip(gradients, directions, strict=True)), expected, 1e-9
    )


def test_only_the_call_knows_the_length(trainer):
    weights = trainer.variable("weights", normal((3, 3), "float64"))

    def both(state, xs):
        loss = loss_of(gradwire.scan, state, xs, weights)
        return loss, gradwire.grad(loss, [state, xs, weights])

    function = trainer.function(both)
    for turns, batch in (4, 2), (1, 1), (3, 5):
        state, xs = map(gradwire.constant, tensors(turns, batch, 3)[:2])
        loss = loss_of(unrolled, state, xs, weights)
        expected = trainer.run((loss, gradwire.grad(loss, [state, xs, weights])))
        assert_close(function(state.array, xs.array), expected)


def test_no_turns(client):
    state, xs, weights = inputs = [gradwire.constant(x) for x in tensors(0, 2, 3)]
    last, ys = gradwire.scan(cell(weights), state, xs)
    found = client.run([last, ys, gradwire.grad(last.sum() + ys.sum(), inputs)])
    zeros = [np.ones((2, 3)), np.zeros((0, 2, 3)), np.zeros((3, 3))]
    assert_close(found, [state.array, np.zeros((0, 2)), zeros])


def test_values_may_decide_the_length_and_the_shapes(client):
    flags = gradwire.constant(np.array([True, False, True, True]))
    x = gradwire.constant(np.arange(4.0))
    count = flags.astype(np.int64).sum()
    last, picked = gradwire.scan(lambda c, _: (c * x, c[flags]), x, length=count)
    powers = [x.array**n for n in (1, 2, 3)]
    found = client.run([last, picked, gradwire.grad(last, x)])
    assert_close(found, [x.array**4, np.stack(powers)[:, flags.array], 4 * powers[2]])


def test_nestings_numbers_and_carries_that_swap(client):
    def turn(carry, x):
        a, b = carry["pair"]
        following = {"time": carry["time"] + 0.1, "pair": (b, a + b), "count": carry["count"] + 1}
        return following | {"sum": carry["sum"] + x[0] * carry["time"]}, {"a": a, "none": None}

    init = {"pair": (np.int64(0), np.int64(1)), "sum": 0, "count": 0, "time": 0}
    xs = normal((7,), "float64")
    last, ys = client.run(gradwire.scan(turn, init, (xs, None)))
    assert (last["pair"], last["count"], ys["none"]) == ((13, 21), 7, None)
    assert ys["a"].tolist() == [0, 1, 1, 2, 3, 5, 8]
    assert_close([last["sum"], last["time"]], [xs @ np.arange(7) / 10, 0.7])


@pytest.mark.parametrize("inner", [3, 700])
def test_loops_in_loops(cpu, inner):
    rate, start = gradwire.constant(np.float64(1e-3)), gradwire.constant(np.array([1.0, 2.0]))

    def observed(y, scale):
        y, _ = gradwire.scan(lambda y, _: (y * (1 + rate), None), y * scale, length=inner)
        return y, y

    last, _ = gradwire.scan(observed, start, np.full(6, 0.5))
    steps = 6 * inner
    slope = 3 * 0.5**6 * steps * 1.001 ** (steps - 1)
    expected = start.array * 0.5**6 * 1.001**steps, slope, slope * (steps - 1) / 1.001
    first = gradwire.grad(last, rate)
    assert_close(cpu.run([last, first, gradwire.grad(first, rate)]), expected)


def test_a_table_that_each_turn_looks_up_in(client):
    table = gradwire.constant(normal((6, 2), "float64"))
    ids = np.array([[4, 0], [4, 4], [1, 5]])

    def turn(state, row):
        return np.sin(state) + ops.gather_v2(table, row, 0), state

    def gradient(loop, ids):
        return gradwire.grad(loop(turn, gradwire.constant(np.ones((2, 2))), ids)[0], table)

    assert_close(client.run(gradient(gradwire.scan, ids)), client.run(gradient(unrolled, ids)))
    for wrong in 6, -1:
        ids[2, 1] = wrong
        with pytest.raises(gradwire.InvalidArgumentError, match=rf"turn 2: .*{wrong}.* in turn"):
            client.run(gradient(gradwire.scan, ids))


def test_dropout_draws_for_each_turn_and_its_gradient_has_the_same_masks(client):
    x = gradwire.constant(np.ones(64, np.float32))

    def inner(_, __):
        return gradwire.scan(lambda _, __: (None, nn.dropout(x, 0.5)), None, length=3)

    _, ys = gradwire.scan(inner, None, length=3)
    masks, gradient = client.run([ys, gradwire.grad(ys, x)])
    assert len({mask.tobytes() for mask in masks.reshape(9, 64)}) == 9
    assert_close(gradient, masks.sum((0, 1)))


def decay(start, rate, turns):
    return gradwire.scan(lambda y, _: (y - rate * y * y, None), start, length=turns)[0]


def test_a_long_loop_has_a_short_program_and_its_gradient_fits_a_small_server(start):
    first, rate = gradwire.constant(np.linspace(0.1, 1, 1000)), gradwire.constant(np.float64(1e-5))
    short, long = (gradwire.grad(decay(first, rate, n), [first, rate]) for n in (10, 100_000))
    assert len(encode_program(long).encoded) == len(encode_program(short).encoded)
    y, by_first, by_rate = first.array, 1, 0
    for _ in range(100_000):
        factor = 1 - 2e-5 * y
        y, by_first, by_rate = y - 1e-5 * y * y, by_first * factor, by_rate * factor - y * y
    # Every turn's state would take 763 MiB.
    with start("--memory-limit=256MiB").client(timeout=300) as client, client.profile() as profile:
        assert_close(client.run(long), [by_first, by_rate.sum()])
    assert profile._peak_bytes < 8 << 20


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("turns", "batch", "width"), [(203, 64, 8), (70_001, 1, 2)])
def test_checkpoints_change_no_derivative(cpu, start, turns, batch, width, reverse):
    state, _, weights = map(gradwire.constant, tensors(0, batch, width))
    xs = gradwire.constant(normal((turns,), "float32"))

    def turn(state, x):
        return np.tanh(0.1 * state @ weights + state * (1 + x.astype("f8") / 100)), None

    loss = gradwire.scan(turn, state, xs, reverse=reverse)[0].sum()
    first = gradwire.grad(loss, [state, xs, weights])
    wanted = first, gradwire.jvp(first[2], weights, np.ones((width, width)))
    with start("--memory-limit=3MiB").client(timeout=300) as small:
        assert_close([small.run(x) for x in wanted], cpu.run(wanted), 1e-7)


@pytest.mark.parametrize("size", [2, 3000])
def test_a_deadline_stops_a_loop(start, size):
    first = gradwire.constant(np.ones(size))
    with start("--workers=1").client(timeout=300) as client:
        client.run(np.sin(decay(first, 1e-9, 100_000)))
        with pytest.raises(gradwire.DeadlineExceededError):
            client.run(np.sin(decay(first, 1e-9, MOST_TURNS)), timeout=0.3)
        # Its only worker would otherwise be busy for many seconds, or hours.
        time.sleep(0.1)
        assert client.run(decay(first, 0.0, 100_000), timeout=3).tolist() == [1] * size


def test_limits(cpu):
    def nested(depth, turns):
        def turn(c, _):
            return (c + 1 if depth == 1 else nested_from(c, depth - 1, turns)), None

        return turn

    def nested_from(c, depth, turns):
        return gradwire.scan(nested(depth, turns), c, length=turns)[0]

    zero = np.float32(0)
    assert cpu.run(nested_from(zero, MOST_NESTED_LOOPS, 1)) == 1
    with pytest.raises(gradwire.InvalidArgumentError, match="nested 17 deep, expected at most 16"):
        nested_from(zero, MOST_NESTED_LOOPS + 1, 1)
    with pytest.raises(gradwire.InvalidArgumentError, match="1000000001 turns"):
        nested_from(zero, 1, MOST_TURNS + 1)
    with pytest.raises(gradwire.InvalidArgumentError, match="8000000000 turns"):
        cpu.run(nested_from(zero, 3, 2000))


X = np.ones((4, 2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: gradwire.scan(lambda c, x: (np.concatenate([c, x]), None), X[0], X),
            r"init is float64\[2\], but a turn makes it float64\[4\].*collect what grows in ys",
        ),
        (
            lambda: gradwire.scan(lambda c, x: ({"h": x}, None), {"h": X[0].astype("f4")}, X),
            r"init\['h'\] is float32\[2\], but a turn makes it float64\[2\].*astype",
        ),
        (lambda: gradwire.scan(lambda c, x: c + x, X[0], X), "return carry, None"),
        (lambda: gradwire.scan(lambda c, x: (x, x), (X[0], X[0]), X), "expected a tuple of 2"),
        (lambda: gradwire.scan(lambda c, x: (c, x), None, (X, X[1:])), r"xs\[1\] has 3 rows"),
        (lambda: gradwire.scan(lambda c, x: (c, x), None, X, length=5), "has 4 rows, expected 5"),
        (lambda: gradwire.scan(lambda c, x: (c, x), None, [1.0, 2.0]), "make an array of it"),
        (lambda: gradwire.scan(lambda c, x: (c, x), X), "length is None, expected the number"),
        (lambda: gradwire.scan(lambda c, x: (c, x), X, length=-1), "length is -1"),
        (lambda: gradwire.scan(lambda c, x: (c, x), X, length=2.0), "expected an integer"),
        (lambda: gradwire.scan(lambda c, x: (c if c.sum() > 0 else x, x), X[0], X), "np.where"),
    ],
)
def test_errors_name_the_line(build, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message) as caught:
        build()
    assert f"{__file__}:" in str(caught.value)


def test_errors_that_only_the_run_can_show(client):
    grows = client.function(
        lambda xs: gradwire.scan(lambda c, x: (np.concatenate([c, x]), None), xs[0], xs)[0]
    )
    with pytest.raises(
        gradwire.InvalidArgumentError, match=r"keeps its dtype and shape.*test_scan"
    ):
        grows(X)
    uneven = client.function(
        lambda a, b: gradwire.scan(lambda _, x: (None, x[0] + x[1]), None, (a, b))
    )
    with pytest.raises(gradwire.InvalidArgumentError, match=r"xs\[1\] has shape \[1, 2\]"):
        uneven(X, X[:1])
    _, picked = gradwire.scan(lambda _, x: (None, x[x > 0]), None, np.tri(3))
    with pytest.raises(gradwire.InvalidArgumentError, match=r"turn 1 gives .* the shape \[2"):
        client.run(picked)

    def collect(carry, row):
        return (carry[0] + 1, np.concatenate([carry[1], row[row > 0]])), None

    (count, found), _ = gradwire.scan(collect, (0, np.zeros(0)), np.tri(3))
    for wanted in ops.shape(found), [count, ops.shape(found)]:
        with pytest.raises(gradwire.InvalidArgumentError, match="keeps its dtype and shape"):
            client.run(wanted)
    last, _ = gradwire.scan(lambda c, _: (np.log(c), None), np.float64(3), length=9)
    with pytest.raises(gradwire.InvalidArgumentError, match="turn 3: Log: y holds NaN"):
        client.run(last, check_numerics=True)
    escaped = []
    gradwire.scan(lambda c, x: (escaped.append(x), x), None, X)
    with pytest.raises(gradwire.InvalidArgumentError, match="return what you need"):
        client.run(escaped[0] + 1)


def test_every_op_that_values_size_is_known_as_such():
    def is_open(op):
        uses = examples(op, op.dtypes[0], 32)
        outputs = [y for example in uses for y in leaves(builder(op)(**example))]
        return any(not isinstance(size, int) for y in outputs for size in y.shape)

    found = [name for name, op in OPS.items() if is_open(op)]
    assert "Where" in found
    assert [name for name in found if not name.startswith(SIZED_BY_VALUES)] == []


def test_a_function_may_unpack_its_arrays(trainer):
    readings = []

    @trainer.function
    def powers(pair, scale):
        readings.append(pair.shape)
        first, *_, last = pair

        def turn(state, _):
            a, b = state
            return np.stack([a * first, b * last]), None

        return {"y": gradwire.scan(turn, np.ones(2), length=len(pair))[0] * scale}

    for pair in [2.0, 3.0], [4.0, 5.0], [2.0, 0.0, 3.0], [1.0, 2.0]:
        found = powers(np.array(pair), 2.0)["y"]
        assert found.tolist() == [2 * pair[0] ** len(pair), 2 * pair[-1] ** len(pair)]
    assert readings[1:] == [(2,), (3,)]
    with pytest.raises(TypeError, match=r"x.reshape\(n\)"):
        powers.publish("powers", np.ones(2), 1.0)


def test_a_functions_integer_as_the_first_carry(client):
    def counted(start):
        return gradwire.scan(lambda c, x: (c + x, None), start, np.arange(4))[0]

    assert client.function(counted)(5) == 11


def test_filters_that_a_loop_packs_once(cpu):
    images, filter = normal((1, 3, 3, 96), "float32"), normal((1, 1, 96, 96), "float32", 1) / 10
    weights = gradwire.constant(filter)

    def turn(x, _):
        return np.tanh(ops.conv2d(x, weights, strides=[1] * 4, padding="SAME")), x

    def both(loop):
        last, ys = loop(turn, gradwire.constant(images), np.zeros(9))
        return ys, gradwire.grad(last, weights)

    assert_close(cpu.run(both(gradwire.scan)), cpu.run(both(unrolled)), 1e-4)
