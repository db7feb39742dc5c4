"""grad, jvp, vmap and scan beside JAX's, in float64: alone, in pairs, and on every op."""

import itertools
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gradwire
from gradwire._graph.bodies import is_loop
from gradwire._graph.nodes import in_order
from gradwire._shared.declarations import OPS
from gradwire._shared.structure import leaves, map_leaves, with_leaves
from tests import declared
from tests.declared import builder, describe, each_op, examples
from tests.frameworks import jax_ops
from tests.ops.test_derivatives import DIFFERENTIABLE, NOT_SLOPES
from tests.servers import Server

# One way to call both. A derivative takes a function, and a nesting for its only argument.
JAX = SimpleNamespace(
    np=jnp,
    grad=lambda f, x: jax.grad(f)(x),
    jvp=lambda f, x, tangent: jax.jvp(f, [x], [tangent])[1],
    jacobian=lambda f, x: jax.jacobian(f)(x),
    hessian=lambda f, x: jax.hessian(f)(x),
    vmap=jax.vmap,
    scan=jax.lax.scan,
    stop_gradient=jax.lax.stop_gradient,
)
GRADWIRE = SimpleNamespace(
    np=np,
    grad=lambda f, x: gradwire.grad(f(x), x),
    jvp=lambda f, x, tangent: gradwire.jvp(f(x), x, tangent),
    jacobian=lambda f, x: gradwire.jacobian(f(x), x),
    hessian=lambda f, x: gradwire.hessian(f(x), x),
    vmap=gradwire.vmap,
    scan=gradwire.scan,
    stop_gradient=gradwire.ops.stop_gradient,
)
# Near enough to 1 that a sample stays within its op's domain.
SCALES = np.array([1.0, 0.97, 0.93])


@pytest.fixture(autouse=True)
def _doubles():
    with jax.enable_x64():
        yield


def in_jax(function, *arguments):
    """Compiling is nearly all of the time here, and an optimized program takes longer."""
    options = {
        "xla_backend_optimization_level": 0,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_llvm_disable_expensive_passes": True,
    }
    return jax.jit(partial(function, JAX), compiler_options=options)(*arguments)


def in_gradwire(client, function, *arguments, hides_sizes=False):
    if hides_sizes:
        return client.function(lambda *given: function(GRADWIRE, *given))(*arguments)
    return client.run(function(GRADWIRE, *map_leaves(gradwire.constant, arguments)))


def assert_same(found, wanted, note, tolerance=1e-9):
    for x, y in zip(*map(jax.tree.leaves, (found, wanted)), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), note
        allowed = tolerance * (1e-3 + np.abs(y).max(initial=0))
        np.testing.assert_allclose(x, y, 0, allowed, equal_nan=False, err_msg=note)


# Each of the four makes a function from a list of tensors to another list, out of such a function.


def score(m, tensors):
    return sum(m.np.arctan(x + at).sum() for at, x in enumerate(tensors))


def scaled(m, x):
    return m.np.moveaxis(x[..., None] * SCALES, -1, 0)


def grad(f, m, xs):
    return m.grad(lambda xs: score(m, f(m, xs)), xs)


def jvp(f, m, xs):
    return m.jvp(partial(f, m), xs, [m.np.cos(3 * x) for x in xs])


def vmap(f, m, xs):
    """Of several tensors, the examples share the second."""
    axes = [None if at == 1 else 0 for at in range(len(xs))]
    given = [x if axis is None else scaled(m, x) for x, axis in zip(xs, axes, strict=True)]
    return m.vmap(partial(f, m), (axes,))(given)


def scan(f, m, xs):
    """The last tensor has rows, which the carry scales. The turns close over the others."""

    def turn(carry, row):
        # With a sum here XLA may round two copies apart, and JAX's max then finds no element.
        ys = f(m, [*xs[:-1], row * m.np.cos(0.05 * carry)])
        return 0.5 * carry + m.np.arctan(score(m, ys)), ys

    last, ys = m.scan(turn, np.float64(0.5), scaled(m, xs[-1]))
    return [last, *ys]


SINGLES = [(each,) for each in (grad, jvp, vmap, scan)]
PAIRS = [a + b for a, b in itertools.product(SINGLES, repeat=2)]


def stacked(stack, f):
    for transform in reversed(stack):
        f = partial(transform, f)
    return f


class Case(NamedTuple):
    f: Callable
    xs: list
    stacks: list
    note: str
    hides_sizes: bool

    def on(self, m, xs):
        return [stacked(stack, self.f)(m, xs) for stack in self.stacks]


def check(client, cases):
    """JAX takes all of the cases in one program."""
    wanted = in_jax(
        lambda m, each: [*map(Case.on, cases, [m] * len(cases), each)], [x.xs for x in cases]
    )
    for case, results in zip(cases, wanted, strict=True):
        found = in_gradwire(client, case.on, case.xs, hides_sizes=case.hides_sizes)
        for stack, ours, theirs in zip(case.stacks, found, results, strict=True):
            names = " of ".join(transform.__name__ for transform in stack)
            assert_same(ours, theirs, f"{names} of {case.note}, {case.hides_sizes=}")


def case_of(op, example, stacks, hides_sizes):
    """The op as a function of its float inputs, at the sample's values."""
    if op.name.startswith("FakeQuantWithMinMaxVars"):
        # A sample has zero midway between two points, where rounding alone would choose the grid.
        example = example | {"min": np.asarray(1.01 * example["min"])}
    if op.name == "FusedBatchNormV3" and not example["x"].size:
        # An empty batch's own statistics are NaN, and have no derivative.
        example = example | {"is_training": False}
    inputs = declared.float_inputs(op, example)

    def f(m, xs):
        use = example | with_leaves(inputs, xs)
        if op.name == "Range":
            # Other values must not make it longer.
            count = len(np.arange(*leaves(inputs)))
            use["limit"] = use["start"] + use["delta"] * (count - 0.5) + 0 * use["limit"]
            use |= {"count": count} if m is JAX else {}
        ys = jax_ops.outputs(op, use) if m is JAX else leaves(builder(op)(**use))
        # What stands for no elements at all, such as an infinity, would drown the rest.
        return [m.np.where(abs(y) < 1e300, y, 0) for y in ys if declared.is_float(y)]

    xs = [np.where(np.isfinite(x), x, 0.3) for x in leaves(inputs)]
    needs_sizes = op.name == "Squeeze" and "axis" not in example
    return Case(f, xs, stacks, describe(op, example), hides_sizes and not needs_sizes)


def samples(op):
    return [x for x in examples(op, "float64", 24) if x.get("DstT", np.float64) == np.float64]


EVERY_OP = [*DIFFERENTIABLE, *NOT_SLOPES]


def test_no_op_with_a_gradient_lacks_a_counterpart():
    assert set(EVERY_OP) - jax_ops.COUNTERPARTS.keys() == set()


@each_op(EVERY_OP)
def test_every_op(owner, op):
    """Its first samples share the four, and the very first takes a pair that goes by the op."""
    given, number = samples(op)[: len(SINGLES)], EVERY_OP.index(op.name)
    stacks = [[] for _ in given]
    for at in range(len(SINGLES)):
        stacks[at % len(given)].append(SINGLES[(at + number) % len(SINGLES)])
    stacks[0].append(PAIRS[number % len(PAIRS)])
    hides = itertools.cycle([number % 3 == 0, number % 3 != 0])
    check(owner, [*map(partial(case_of, op), given, stacks, hides)])


@pytest.mark.slow
@each_op(EVERY_OP)
def test_every_op_in_full(owner, op):
    """Each sample takes all four. The first, which is typical, takes every pair too."""
    cases = []
    for at, example in enumerate(samples(op), EVERY_OP.index(op.name)):
        pairs = [PAIRS[5 * at % len(PAIRS)]] if cases else PAIRS
        cases.append(case_of(op, example, SINGLES + pairs, at % 2 == 1))
    check(owner, cases)


# Programs as JAX's users write them. Each takes `m` and its arguments, whose shapes stand above it.
PROGRAMS = {}


def program(*shapes):
    def note(function):
        PROGRAMS[function.__name__] = function, shapes
        return function

    return note


def drawn(shapes, dtype="float64"):
    random = np.random.default_rng(0)
    return map_leaves(
        lambda shape: np.asarray(0.5 * random.standard_normal(shape), dtype),
        list(shapes),
        lambda x: type(x) is tuple,
    )


@program({"a": (3, 3), "h": (2, 3), "noise": (2,)}, (9, 2))
def kalman_filter(m, model, observations):
    def likelihood(model):
        a, h = model["a"], model["h"]

        def turn(state, seen):
            mean, spread = a @ state[0], a @ state[1] @ a.T + 0.1 * eye
            s, surprise = h @ spread @ h.T + m.np.diag(m.np.exp(model["noise"])), seen - h @ mean
            gain = m.np.linalg.solve(s, h @ spread).T
            cost = surprise @ m.np.linalg.inv(s) @ surprise + m.np.linalg.slogdet(s)[1]
            return (mean + gain @ surprise, (eye - gain @ h) @ spread), cost

        eye = np.eye(3, dtype=a.dtype)
        return m.scan(turn, (np.zeros(3, a.dtype), eye), observations)[1].sum()

    return m.grad(likelihood, model), m.hessian(
        lambda x: likelihood(model | {"noise": x}), model["noise"]
    )


@program((4,), (2,), (6,))
def runge_kutta_with_substeps(m, rates, start, gaps):
    def path(rates, start):
        def slope(y):
            a, b, c, d = (rates[at] for at in range(4))
            return m.np.stack([a * y[0] - b * y[0] * y[1], c * y[0] * y[1] - d * y[1]])

        def interval(y, gap):
            def substep(y, _):
                k1 = slope(y)
                k2 = slope(y + h / 2 * k1)
                k3 = slope(y + h / 2 * k2)
                return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3)), None

            h = abs(gap) / 40
            y, _ = m.scan(substep, y, None, length=40)
            return y, y

        return m.scan(interval, start, gaps)[1]

    ensemble = m.vmap(path, (0, None))(m.np.stack([rates, 2 * rates]), start)
    return m.jacobian(lambda x: path(*x), (rates, start)), ensemble


@program({"embed": (7, 4), "cell": {"u": (5, 5), "w": (4, 5), "b": (5,)}, "out": (5, 7)}, (3, 6))
def recurrent_net(m, weights, text):
    def loss(weights, tokens):
        def cell(h, token):
            p = weights["cell"]
            h = m.np.tanh(weights["embed"][token] @ p["w"] + h @ p["u"] + p["b"])
            return h, h

        start = m.np.zeros_like(weights["cell"]["b"])
        there, back = (m.scan(cell, start, tokens[:-1], reverse=x)[1] for x in (False, True))
        logits = (there + back) @ weights["out"]
        picked = m.np.take_along_axis(logits, tokens[1:, None], 1)[:, 0]
        return (m.np.log(m.np.exp(logits).sum(1)) - picked).mean()

    def mean_loss(weights):
        return m.vmap(loss, (None, 0))(weights, tokens).mean()

    tokens = (abs(text) * 100).astype("int32") % 7
    each = m.vmap(lambda tokens: m.grad(lambda w: loss(w, tokens), weights))(tokens)
    return each, m.jvp(partial(m.grad, mean_loss), weights, weights)


@program((3, 3), (4, 3))
def newtons_method(m, coupling, targets):
    def root(coupling, target):
        def residual(x):
            return 3 * x + m.np.tanh(coupling @ x) - target

        def turn(x, _):
            return x - m.np.linalg.solve(m.jacobian(residual, x), residual(x)), None

        return m.scan(turn, m.np.zeros_like(target), length=4)[0]

    roots = m.vmap(root, (None, 0))
    return m.grad(lambda x: (roots(*x) ** 2).sum(), (coupling, targets))


@program([(3, 4), (4,)], (), (5, 6, 3), (5, 6))
def training_that_is_differentiated(m, weights, log_rate, inputs, targets):
    def loss(weights, batch):
        return ((m.np.tanh(batch[0] @ weights[0]) @ weights[1] - batch[1]) ** 2).mean()

    def after_adam(given):
        def turn(state, batch):
            weights, means, squares, count = state
            gradients = m.grad(lambda w: loss(w, batch), weights)
            means = [0.9 * a + 0.1 * g for a, g in zip(means, gradients, strict=True)]
            squares = [0.99 * a + 0.01 * g * g for a, g in zip(squares, gradients, strict=True)]
            rate = 0.1 * m.np.exp(given[1]) / (1 - 0.9 ** (count + 1).astype(log_rate.dtype))
            moves = [rate * a / m.np.sqrt(b + 1e-3) for a, b in zip(means, squares, strict=True)]
            weights = [w - move for w, move in zip(weights, moves, strict=True)]
            return (weights, means, squares, count + 1), None

        zeros = [m.np.zeros_like(w) for w in given[0]]
        state, _ = m.scan(turn, (given[0], zeros, zeros, np.int32(0)), (inputs, targets))
        return loss(state[0], (inputs[0], targets[0]))

    return m.grad(after_adam, (weights, log_rate))


@program([(3, 3, 2, 4), (4,), (36, 3)], (3, 6, 6, 2))
def convnet(m, weights, images):
    def run(name, **example):
        op = OPS[name]
        return jax_ops.outputs(op, example)[0] if m is JAX else builder(op)(**example)

    def loss(weights, image):
        x = run("Conv2D", input=image[None], filter=weights[0], strides=[1] * 4, padding="SAME")
        x = run("Relu", features=run("BiasAdd", value=x, bias=weights[1]))
        x = run("MaxPool", input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
        return -run("LogSoftmax", logits=0.1 * x.reshape(-1) @ weights[2])[1]

    def gradients(weights):
        return m.vmap(lambda image: m.grad(lambda w: loss(w, image), weights))(images)

    ensemble = [m.np.stack([w, 0.5 * w], -1) for w in weights]
    return gradients(weights), m.vmap(gradients, -1)(ensemble)


@program((4, 3), (3, 5), ())
def gaussian_process(m, points, others, log_scale):
    def evidence(log_scale):
        def kernel(a, b):
            return m.np.exp(-((a - b) ** 2).sum() * m.np.exp(log_scale))

        def gram(a, b):
            return m.vmap(m.vmap(kernel, (None, 1)), (0, None))(a, b)

        lower = m.np.linalg.cholesky(gram(points, points.T) + np.eye(4, dtype=points.dtype))
        solved = m.np.linalg.solve(lower, gram(points, others))
        return (solved**2).sum() + m.np.log(m.np.diag(lower)).sum()

    return m.hessian(evidence, log_scale)


@program({"w": (2, 6), "v": (6,)}, (5, 2))
def physics_informed_net(m, weights, points):
    def loss(weights):
        def u(x):
            return m.np.sin(x @ weights["w"]) @ weights["v"]

        return m.vmap(lambda x: (m.np.trace(m.hessian(u, x)) + m.grad(u, x)[0] * u(x)) ** 2)(
            points
        ).sum()

    return m.grad(loss, weights)


@program((3, 3), (7, 3))
def viterbi(m, moves, evidence):
    def best(moves):
        def forward(scores, seen):
            options = scores[:, None] + moves
            return options.max(0) + seen, options.argmax(0)

        scores, links = m.scan(forward, evidence[0], evidence[1:])
        _, path = m.scan(lambda at, link: (link[at], at), scores.argmax(), links, reverse=True)
        return scores.max(), path

    return best(moves), m.grad(lambda x: best(x)[0], moves)


@pytest.mark.parametrize("hidden", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(owner, name, hidden):
    """In one dtype directly, and in the other as a function, which knows no sizes."""
    function, shapes = PROGRAMS[name]
    wanted = jax.tree.leaves(in_jax(function, *drawn(shapes)))
    for dtype, tolerance in ("float64", 1e-9), ("float32", 1e-4):
        found = in_gradwire(owner, function, *drawn(shapes, dtype), hides_sizes=dtype == hidden)
        narrowed = [x.astype(dtype) if x.dtype.kind == "f" else x for x in wanted]
        assert_same(found, narrowed, dtype, tolerance)


def random_vector(m, seed, pool, depth, turns):
    """From vectors of one length. `seed` alone decides, so a loop's body may be read again."""
    random, pool = np.random.default_rng(seed), list(pool)

    def pick():
        return pool[-1 - min(int(random.exponential(2.5)), len(pool) - 1)]

    def inner(seed, *given, turns=turns):
        """It closes over all that there is so far."""
        return random_vector(m, seed, [*pool, *given], depth - 1, turns)

    def rows(count):
        return m.np.sin(np.linspace(0.3, 2, count)[:, None] * pick() + pick())

    def through(derive):
        # A tensor of its own, since gradwire would also follow the closure's uses of it.
        seed, x = random.integers(1 << 30), 0.9 * pick()
        return derive(lambda x: inner(seed, x) * m.np.cos(x), x)

    def mapped():
        seed, axes = random.integers(1 << 30), [(0, 0), (1, None), (None, -1)][random.integers(3)]
        count = random.choice([0, 1, 3, 3, 4])
        given = [pick() if at is None else m.np.moveaxis(rows(count), 0, at) for at in axes]
        return m.np.sin(m.vmap(partial(inner, seed), axes)(*given) + 1).sum(0) / 3

    def looped():
        seed, choices = random.integers(1 << 30), random.integers(6, size=4)
        count = random.choice([0, 1, 2, 3, turns, turns, turns])
        shared = pick()

        def turn(carry, row):
            a, b, number = carry
            given = b * b[number % 3 if choices[2] == 0 and count < 100 else 1], row[1], a, row[0]
            new = 0.3 * a + 0.1 * inner(seed, *given, turns=3 if count > 3 else turns)
            options = new, a, b, row[0], shared, 0.5 * b + 0.1 * new
            first, *others = (options[at] for at in choices)
            return (new, first, number + 1), others[:2]

        start, xs = (pick(), pick(), np.int32(0)), (rows(count), rows(count))
        last, ys = m.scan(turn, start, xs, reverse=bool(choices[3] % 2))
        weights = np.linspace(1, 2, count)[:, None] / max(1, count)
        return last[choices[3] % 2] + sum(
            (weights * m.np.sin(y)).sum(0) for y in ys[: choices[3] % 3]
        )

    plain = [
        lambda: pick() * pick(),
        lambda: pick() - pick()[::-1],
        lambda: m.np.outer(pick(), pick()) @ pick() / 3,
        lambda: (pick()[None] @ m.np.sin(m.np.outer(pool[0], pool[1])))[0],
        lambda: m.np.where(pick() > 0.123, pick(), pick().mean()),
        lambda: m.np.cumsum(pick()) / 2,
        lambda: pick()[np.array([2, 0, 0])] + m.stop_gradient(pick()),
        lambda: m.np.concatenate([pick()[1:], pick().prod(keepdims=True)]),
    ]
    transforms = [
        lambda: through(lambda f, x: m.grad(lambda x: f(x).sum(), x)),
        lambda: through(partial(m.jvp, tangent=pick())),
        lambda: m.np.sin(through(m.jacobian)) @ pick(),
        mapped,
        looped,
        looped,
    ]
    for makers in plain, transforms if depth else plain, plain:
        pool.append(m.np.sin(makers[random.integers(len(makers))]() + 0.5 * pool[-1]))
    return pool[-1]


def check_random_program(client, seed, depth, turns):
    def function(m, pool):
        return m.grad(
            lambda pool: (random_vector(m, seed, pool, depth, turns) * sum(pool)).sum(), pool
        )

    pool = list(np.random.default_rng(seed).standard_normal((3, 3)))
    found = in_gradwire(client, function, pool, hides_sizes=seed % 2 == 0)
    assert_same(found, in_jax(function, pool), f"{seed=}", 1e-8)


@pytest.mark.parametrize(
    "index",
    [
        "i",
        "i, j",
        ":, j",
        "..., j",
        "None, i, 1:, None, j",
        "-1, ..., j, None",
        "i, ..., 0, j",
        "1, i",
    ],
)
def test_an_index_for_each_example_needs_no_loop(owner, index):
    def function(m, x, places):
        def pick(x, i, j):
            return m.grad(lambda x: (eval(f"x[{index}]", {"x": x, "i": i, "j": j}) ** 3).sum(), x)

        of_one_tensor = m.vmap(pick, (None, 0, 0))(x[0], places[0], places[1])
        return of_one_tensor, m.vmap(pick, (0, None, 0))(x, places[0, 1], places[1])

    given = *drawn([(4, 3, 5, 6)]), np.array([[2, -3, 0, -1], [-1, 1, 2, -3]])
    wanted = in_jax(function, *given)
    for hides_sizes in False, True:
        assert_same(in_gradwire(owner, function, *given, hides_sizes=hides_sizes), wanted, index)
    assert not any(map(is_loop, in_order(function(GRADWIRE, *map(gradwire.constant, given)))))


@pytest.mark.parametrize("outside", [3, -4])
def test_an_index_must_not_reach_the_next_example(cpu, outside):
    for f in lambda x, i: x[i], lambda x, i: gradwire.grad(x[i], x):
        with pytest.raises(gradwire.InvalidArgumentError, match="outside"):
            cpu.run(gradwire.vmap(f)(np.ones((3, 3)), np.array([0, outside, 0])))


def test_out_axes_shared_scalars_and_none(owner):
    def function(m, x, scale):
        def results(row, scale):
            return {"wide": row[:, None] * x[0], "shared": 2 * scale, "none": None}, [row, scale]

        axes = {"none": None, "shared": None, "wide": -2}, -1
        slopes = m.vmap(lambda row, w: m.grad(lambda w: (w * w * row).sum(), w), (0, None))
        loop = partial(m.scan, lambda total, row: (total * row, None), np.ones(3))
        derivatives = m.jvp(loop, x, x), m.jacobian(loop, x), m.hessian(loop, x)
        assert [y for _, y in derivatives] == [None] * 3
        return m.vmap(results, (0, None), axes)(x, scale), slopes(x, np.float64(0.1)), derivatives

    given = drawn([(4, 3), ()])
    assert_same(in_gradwire(owner, function, *given), in_jax(function, *given), "")
    for axis, message in (None, "differs by example"), (2, r"is 2, expected an axis in \[-2, 2\)"):
        with pytest.raises(gradwire.InvalidArgumentError, match=message) as caught:
            gradwire.vmap(np.sin, out_axes=axis)(given[0])
        assert f"{__file__}:" in str(caught.value)


def test_times_that_a_loop_counts_from_numbers_suit_any_dtype(owner):
    def function(m, x):
        return m.scan(lambda time, _: (time + 0.1, time), 0.0, x)[1] * x

    given = drawn([(5,)], "float32")
    assert_same(in_gradwire(owner, function, *given), in_jax(function, *given), "", 1e-6)


def attention(m, xs):
    x, weights, gain = xs
    x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * gain
    scores = m.np.exp(m.np.einsum("id,de,je->ij", x, weights, x) / 4)
    return [m.np.tril(scores) / scores.sum(1, keepdims=True) @ x]


def ridge_regression(m, xs):
    x, targets = xs
    gram = x.T @ x + np.eye(3)
    fitted = m.np.linalg.solve(gram, x.T @ m.np.sort(targets))
    return [fitted[np.array([2, 0, 2])], m.np.linalg.slogdet(gram)[1] * m.np.linalg.norm(fitted)]


@pytest.mark.parametrize(
    ("f", "shapes"), [(attention, [(4, 3), (3, 3), (3,)]), (ridge_regression, [(5, 3), (5,)])]
)
def test_every_pair(owner, f, shapes):
    check(owner, [Case(f, drawn(shapes), PAIRS, f.__name__, f is attention)])


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(x, marks=pytest.mark.slow) for x in range(4, 60))]
)
def test_random_programs(owner, seed):
    check_random_program(owner, seed, depth=2, turns=5)


@pytest.fixture(scope="module")
def small():
    with Server("--memory-limit=4MiB") as server, server.client(timeout=300) as client:
        yield client


@pytest.mark.parametrize("seed", [100, 101, 104])
def test_random_programs_with_long_loops(small, seed):
    check_random_program(small, seed, depth=1, turns=12_001)


def test_checkpoints_of_a_loop_that_feeds_another(small):
    def function(m, *given):
        def layer(weights, h, xs, reverse):
            def turn(h, x):
                return m.np.tanh(0.2 * h @ weights + x), h.mean(0)

            return m.scan(turn, h, xs, reverse=reverse)

        def loss(given):
            h, ys = layer(*given, False)
            return score(m, layer(given[0].T, h, ys, True))

        return m.grad(loss, given)

    # The carries of all turns would take 3 MiB in each layer.
    given = drawn([(8, 8), (80, 8), (601, 8)])
    assert_same(in_gradwire(small, function, *given), in_jax(function, *given), "")


def test_many_lookups_in_a_small_table_store_nothing_for_each_turn(small):
    def function(m, table, particles):
        def last(table):
            def turn(x, _):
                return 0.99 * x + 0.01 * m.np.interp(x, np.linspace(-3, 3, 9), table), None

            return m.scan(turn, particles, length=1000)[0].sum()

        return m.grad(last, table)

    given = drawn([(9,), (500,)])
    wanted = in_jax(function, *given)
    for hides_sizes in False, True:
        assert_same(in_gradwire(small, function, *given, hides_sizes=hides_sizes), wanted, "")


def test_few_lookups_in_a_large_table(owner):
    def function(m, table, ids):
        def last(table):
            return m.scan(lambda x, row: (m.np.sin(x) + table[row], None), table[:2], ids)[0].sum()

        return m.grad(last, table), m.jvp(partial(m.grad, last), table, table)

    given = *drawn([(3000, 2)]), np.array([[4, 0], [4, 4], [2999, 1]])
    wanted = in_jax(function, *given)
    for hides_sizes in False, True:
        assert_same(in_gradwire(owner, function, *given, hides_sizes=hides_sizes), wanted, "")


def test_jacobians_that_only_their_batch_makes_large_work_in_slices(small):
    def function(m, weights, xs):
        return m.vmap(partial(m.jacobian, lambda x: m.np.sin(weights @ x) @ weights))(xs)

    # All 21 passes for all 40 examples would take 6 MiB in each step.
    given = drawn([(900, 21), (40, 21)])
    assert_same(in_gradwire(small, function, *given), in_jax(function, *given), "")


def test_an_optimizer_trains_variables_through_all_of_them(owner):
    def loss(m, weights, sequences):
        def last(sequence):
            def turn(h, x):
                slope = m.grad(lambda h: m.np.cos(h @ weights[0]).sum(), h)
                return m.np.tanh(h + slope + x @ weights[1]), None

            return m.scan(turn, np.full(3, 0.5), sequence)[0]

        return (m.jacobian(m.vmap(last), sequences) ** 2).sum() + sum((w**4).sum() for w in weights)

    weights = drawn([(3, 3), (2, 3)])
    variables = [owner.variable(f"w{at}", w) for at, w in enumerate(weights)]
    optimizer = gradwire.optim.SGD(0.125)
    step = owner.function(lambda batch: optimizer.minimize(loss(GRADWIRE, variables, batch)))
    for batch in drawn([(4, 5, 2), (0, 5, 2), (2, 0, 2), (1, 1, 2)]):
        step(batch)
        gradients = in_jax(lambda m, w, x: m.grad(lambda w: loss(m, w, x), w), weights, batch)
        weights = [w - 0.125 * g for w, g in zip(weights, gradients, strict=True)]
        assert_same(owner.run(variables), weights, f"after {batch.shape}")
