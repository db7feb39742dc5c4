"""Each optimizer on each device, against its formula in float64."""

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops, optim
from tests.reference import assert_same_bits, normal

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "nesterov": True}),
    ("Adagrad", {"initial_accumulator_value": 0.25}),
    ("Adam", {"betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
]
each_optimizer = pytest.mark.parametrize(("name", "settings"), SETTINGS)


class ByHand:
    def __init__(self, name, settings, values, lr):
        self.name, self.settings, self.lr = name, settings, lr
        self.values, self.count = values.astype(float), 0
        self.first = np.full(values.shape, settings.get("initial_accumulator_value", 0.0))
        self.second = np.zeros(values.shape)

    def step(self, gradient, rows=...):
        get, x, self.count = self.settings.get, self.values[rows], self.count + 1
        if self.name == "AdamW":
            x, g = x * (1 - self.lr * 0.01), gradient[rows]
        else:
            g = gradient[rows] + get("weight_decay", 0) * x
        if self.name == "SGD":
            self.first[rows] = velocity = get("momentum", 0) * self.first[rows] + g
            way = g + get("momentum") * velocity if get("nesterov") else velocity
        elif self.name == "Adagrad":
            self.first[rows] += g**2
            way = g / (self.first[rows] ** 0.5 + 1e-10)
        else:
            a, b = get("betas", (0.9, 0.999))
            self.first[rows] = a * self.first[rows] + (1 - a) * g
            self.second[rows] = b * self.second[rows] + (1 - b) * g**2
            root = (self.second[rows] / (1 - b**self.count)) ** 0.5
            way = self.first[rows] / (1 - a**self.count) / (root + get("eps", 1e-8))
        self.values[rows] = x - self.lr * way


@each_optimizer
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
def test_fifty_dense_and_sparse_steps(trainer, name, settings, dtype, tolerance):
    start, chance = normal((40, 12), dtype), np.random.default_rng(1)
    dense, table = trainer.variable("dense", start), trainer.variable("table", start)
    whole, by_rows = (ByHand(name, settings, start, 0.05) for _ in range(2))

    @trainer.function
    def step(gradient, rows, ids, lr):
        optimizer = getattr(optim, name)(lr, **settings)
        return optimizer.apply({"a": gradient, "b": (rows, ids)}, {"a": dense, "b": table})

    for number in range(50):
        ids = chance.integers(0, 30, number % 13)
        gradient, rows = (chance.standard_normal((n, 12)).astype(dtype) for n in (40, ids.size))
        step(gradient, rows, ids, 0.05)
        np.add.at(summed := np.zeros(start.shape), ids, rows)
        whole.step(gradient.astype(float))
        by_rows.step(summed, np.unique(ids))
    np.testing.assert_allclose(dense.numpy(), whole.values, tolerance, tolerance)
    np.testing.assert_allclose(table.numpy(), by_rows.values, tolerance, tolerance)
    assert_same_bits(table.numpy()[30:], start[30:])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_variable_has_float32_state(trainer, dtype):
    start = normal((6, 8), dtype)
    # Its square is far below what float16 holds.
    gradient = np.full((6, 8), 2.0**-14, dtype)
    trainer.run(optim.Adam(0.25).apply(gradient, variable := trainer.variable("w", start)))
    state = {name: x.numpy() for name, x in trainer.variables("w/").items()}
    assert {name: x.dtype.name for name, x in state.items()} == {
        "w/adam/exp_avg": "float32",
        "w/adam/exp_avg_sq": "float32",
        "w/adam/step": "int64",
        "w/master/float32": "float32",
    }
    assert not any(x.trainable for x in trainer.variables("w/").values())
    np.testing.assert_allclose(state["w/adam/exp_avg_sq"], 1e-3 * 2.0**-28, 1e-6)
    np.testing.assert_allclose(
        variable.numpy().astype(float), start.astype(float) - 0.25, atol=0.02
    )
    variable.delete()
    assert trainer.variables() == {}


@each_optimizer
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_steps_too_small_for_16_bits_add_up(trainer, name, settings, dtype):
    start, rows = (2 + normal((5, 24)) / 4).astype(dtype), [1, 3]
    dense, table = trainer.variable("dense", start), trainer.variable("table", start)
    whole, by_rows = (ByHand(name, settings, start, 1e-4) for _ in range(2))
    optimizer, ones = getattr(optim, name)(1e-4, **settings), np.ones(start.shape, dtype)
    step = trainer.function(lambda: optimizer.apply([ones, (ones[:2], rows)], [dense, table]))
    for _ in range(20):
        step()
        whole.step(ones.astype(float))
        by_rows.step(ones.astype(float), rows)
    for variable, right in (dense, whole.values), (table, by_rows.values):
        master = trainer.variable(f"{variable.name}/master/float32").numpy()
        np.testing.assert_allclose(master[rows], right[rows], atol=5e-6)
        assert_same_bits(variable.numpy()[rows], master[rows].astype(dtype))
    assert_same_bits(table.numpy()[::2], start[::2])


def test_the_float32_copy_follows_assignments_and_collects_small_additions(trainer):
    w = trainer.variable("w", np.float16([1000, 1]))
    add = trainer.function(lambda: w.assign_add(np.float16([2**-3, 2**-12])))
    add(), add(), add()
    assert w.numpy().tolist() == [1000.5, 1 + 2**-10]
    trainer.run(w.assign(np.float16([0, 0])))
    add()
    assert w.numpy().tolist() == [2**-3, 2**-12]


def test_a_variable_that_is_listed_twice_takes_one_step(trainer):
    w, b = trainer.variable("w", np.float64([1, 2])), trainer.variable("b", np.float64([0, 0]))
    layers, sgd = {"in": w, "out": [trainer.variable("w"), b]}, optim.SGD(0.25)
    loss = layers["in"] * layers["out"][0] + 0 * b
    trainer.run(sgd.minimize(loss, layers))
    trainer.run(sgd.apply(gradwire.grad(loss, layers), layers))
    trainer.run(sgd.apply(trainer.run(gradwire.grad(loss, layers)), layers))
    assert w.numpy().tolist() == [1 / 8, 2 / 8]
    # The norm counts w once and b once, though all three places hold one expression.
    clipped = nn.clip_by_global_norm(gradwire.grad(w + b, layers), 1)
    trainer.run(sgd.apply(clipped, layers))
    assert (w.numpy().tolist(), b.numpy().tolist()) == ([0, 1 / 8], [-1 / 8, -1 / 8])
    with pytest.raises(ValueError, match="'w' is listed twice with different gradients"):
        sgd.apply([w * 2, w * 3], [w, w])


IDS, BAGS, WEIGHTS = [5, 1, 5, 2], [0, 0, 2, 2], np.array([0.5, 2, 1, 3])
LOOKUPS = {
    "bag": lambda t: nn.embedding_bag(t, IDS, BAGS),
    "weighted bag": lambda t: nn.embedding_bag(t, IDS, BAGS, weights=WEIGHTS, combiner="sqrtn"),
    "gather": lambda t: ops.gather_v2(t, [[5, 1], [5, 2]], 0),
    "one row and a bag": lambda t: (
        ops.gather_v2(t, 1, 0) * ops.sparse_segment_sum(t, [5, 2], [0, 0])
    ),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_table_that_is_only_looked_up_in_changes_only_where_it_was_read(trainer, lookup):
    start = normal((7, 3), "float64")
    table, settings = trainer.variable("table", start), {"momentum": 0.9, "weight_decay": 0.5}
    model = ByHand("SGD", settings, start, 0.1)
    for is_tied in (False, False, True):
        loss = ops.sum_to_shape(ops.tanh(LOOKUPS[lookup](table)), [])
        loss += ops.sum(table[0], 0) if is_tied else 0
        step = optim.SGD(0.1, **settings).minimize(loss)
        gradient, _ = trainer.run([gradwire.grad(loss, table), step])
        model.step(gradient, ... if is_tied else [1, 2, 5])
        np.testing.assert_allclose(table.numpy(), model.values, 1e-12)


def test_which_variables_minimize_takes(trainer):
    used, stopped, flat, unused = (trainer.variable(name, 2.0) for name in "abcd")
    frozen = trainer.variable("frozen", 2.0, trainable=False)
    # Two objects for one variable are one value.
    loss = used * trainer.variable("a") + ops.stop_gradient(stopped) * frozen + ops.floor(flat)
    sgd = optim.SGD(0.25, weight_decay=1)
    trainer.run(sgd.minimize(loss))
    assert trainer.run([used, stopped, flat, unused, frozen]) == [0.5, 2, 1.5, 2, 2]
    trainer.run(sgd.minimize(loss, {"only": frozen}))
    assert trainer.run([used, frozen]) == [0.5, 1]
    with pytest.raises(ValueError, match=r"does not depend on <gradwire.Variable 'd'"):
        sgd.minimize(loss, [used, unused])
    with pytest.raises(ValueError, match="depends on no trainable variable"):
        sgd.minimize(frozen * 2)


def test_clipped_sparse_gradients_and_a_learning_rate_that_decays(trainer):
    table, lr = trainer.variable("t", np.zeros((4, 1), np.float32)), trainer.variable("lr", 1.0)
    bags = nn.embedding_bag(table, [3, 3, 3, 0], [0] * 4, combiner="sum", sparse_gradient=True)
    gradients = nn.clip_by_global_norm([gradwire.grad(bags, table)], 10**0.5 / 2)
    for _ in range(2):
        trainer.run([optim.SGD(lr).apply(gradients, [table]), lr.assign(lr / 2)])
    np.testing.assert_allclose(table.numpy().ravel(), [-0.75, 0, 0, -2.25], 1e-6)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"indices": [1, 1]}, r"indices\[1\] is 1 after 1, expected increasing"),
        ({"indices": [0, 3]}, r"indices\[1\] is 3, outside \[0, 3\)"),
        ({"step": np.int64(-1)}, "step is -1, expected 0 or more"),
        ({"beta2": 1.0}, r"beta2 is 1.0, expected a number in \[0, 1\)"),
        ({"exp_avg": np.zeros(3)}, "exp_avg is float64, expected float32"),
    ],
)
def test_the_op_checks_its_inputs(client, changes, words):
    zeros = np.zeros(3, np.float32)
    inputs = {"var": zeros, "exp_avg": zeros, "exp_avg_sq": zeros, "step": np.int64(0), "lr": 1}
    inputs |= {"grad": zeros[:2], "indices": [0, 1]}
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        client.run(ops.adam_update(**inputs | changes))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: optim.SGD(-1), "SGD: lr is -1"),
        (lambda: optim.SGD("0.1"), "SGD: lr is '0.1', expected a number"),
        (lambda: optim.SGD(1, nesterov=True), "momentum is 0"),
        (lambda: optim.Adam(1, betas=(0.9, 1)), "Adam: beta2 is 1"),
        (lambda: optim.AdamW(float("nan")), "AdamW: lr is nan"),
        (lambda: optim.Adagrad(1, -1), "initial_accumulator_value is -1"),
        (
            lambda: optim.SGD(1).apply([1.0], [gradwire.constant(1.0)]),
            "expected a gradwire.Variable",
        ),
        (
            lambda: gradwire.grad(ops.sgd_update(x := gradwire.constant(1.0), 1, 1), x),
            "no gradient",
        ),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        make()
