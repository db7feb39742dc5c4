"""No update writes a NaN or an infinity, and no finite one is refused, on each device."""

import contextlib

import numpy as np
import pytest

from gradwire import InvalidArgumentError, nn, ops, optim
from tests.ops.test_optimizers import SETTINGS, each_optimizer
from tests.reference import normal

REFUSED = "would write a NaN or an infinity, so the call changed nothing"


def everything(client):
    return {name: x.tobytes() for name, x in client.run(client.variables()).items()}


@each_optimizer
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_one_bad_element_or_rate_changes_no_variable(trainer, name, settings, dtype):
    good, bad = (trainer.variable(x, normal((6, 11), dtype)) for x in ("good", "bad"))

    @trainer.function
    def step(gradient, lr, is_sparse):
        gradients = [good, (gradient[:2], [1, 4]) if is_sparse else gradient]
        return getattr(optim, name)(lr, **settings).apply(gradients, [good, bad])

    clean = normal((6, 11), dtype)
    for is_sparse in False, True:
        before = everything(trainer)
        for value in np.nan, np.inf, -np.inf:
            spoiled = clean.copy()
            spoiled[1, 10] = value
            with pytest.raises(InvalidArgumentError, match=f"{REFUSED}.*'bad'"):
                step(spoiled, 0.1, is_sparse)
            with pytest.raises(InvalidArgumentError, match=REFUSED):
                step(clean, value, is_sparse)
        assert everything(trainer) == before
        step(clean, 0.1, is_sparse)


def test_a_bad_element_is_found_in_any_slice_of_a_large_gradient(trainer):
    w = trainer.variable("w", np.zeros(70_001, np.float32))
    for position in 0, 32_768, 70_000:
        spike = ops.one_hot(position, w.shape[0], np.nan, 1.0)
        for update in optim.Adam(0.1).apply(spike, w), w.assign(spike):
            with pytest.raises(InvalidArgumentError, match=REFUSED):
                trainer.run(update)
    assert not w.numpy().any()


@pytest.mark.parametrize(("name", "settings"), [*SETTINGS, ("Adam", {}), ("Adam", {"eps": 1e-30})])
def test_a_step_is_refused_exactly_when_the_plain_op_would_overflow(trainer, name, settings):
    """The op on plain tensors is checked elsewhere, and lets infinities through."""
    chance, outcomes = np.random.default_rng(0), set()
    w = trainer.variable("w", np.float32([1, 3e38, -3.4e38, 0]) if name == "SGD" else normal((4,)))

    def update(gradient, lr):
        return getattr(optim, name)(lr, **settings).apply(gradient, w)

    def next_values(gradient, lr):
        (planned := update(gradient, lr)).discard()
        return list(planned._operands)

    step, plain = trainer.function(update), trainer.function(next_values)
    for _ in range(60):
        gradient = np.float32(chance.choice([-1, 0, 1], 4) * 10 ** chance.uniform(-30, 38, 4))
        gradient /= np.float32(chance.choice([1, 1e25]))
        lr = 10 ** chance.uniform(-5, chance.choice([1, 38]))
        results, before = plain(gradient, lr), w.numpy()
        is_finite = all(np.isfinite(x).all() for x in results)
        with contextlib.nullcontext() if is_finite else pytest.raises(ValueError, match=REFUSED):
            step(gradient, lr)
        np.testing.assert_array_equal(w.numpy(), results[0] if is_finite else before)
        outcomes.add(is_finite)
    assert outcomes == {True, False}


def test_a_float16_weight_stops_short_of_infinity(trainer):
    w = trainer.variable("w", np.float16([65000]))
    step = trainer.function(lambda: optim.SGD(400).minimize(-w))
    step()
    with pytest.raises(InvalidArgumentError, match=REFUSED):
        step()
    assert w.numpy() == np.float16(65400)


def test_assignments_and_moving_statistics_are_checked_too(trainer):
    w, mean, variance = (trainer.variable(x, np.ones(2, np.float32)) for x in ("w", "m", "v"))
    before, batch = everything(trainer), np.float32([[1, 2], [3, np.nan]])
    for make, name in [
        (lambda: w.assign(batch[1]), "w"),
        (lambda: w.assign_add(w / 0), "w"),
        (lambda: nn.batch_norm(batch, w, w, mean, variance), "m"),
    ]:
        with pytest.raises(InvalidArgumentError, match=f"assign: .*{REFUSED}.*'{name}'"):
            trainer.run(make())
    assert everything(trainer) == before


def test_an_infinity_that_a_variable_was_made_or_loaded_with_may_stay(trainer, tmp_path):
    best = trainer.variable("best", np.float32([np.inf, np.inf, 1]))
    trainer.save(tmp_path / "start.safetensors")
    trainer.run(best.assign(ops.minimum(best, np.float32([5, np.inf, 2]))))
    trainer.run(optim.SGD(1, momentum=0.5).apply(np.ones(3, np.float32), best))
    assert best.numpy().tolist() == [4, np.inf, 0]
    trainer.load(tmp_path / "start.safetensors")
    assert best.numpy().tolist() == [np.inf, np.inf, 1]


def test_a_small_gradient_is_refused_where_the_velocity_or_the_decay_overflows(trainer):
    w, small = trainer.variable("w", np.float32([0, 3e38])), np.float32([1, 1])
    trainer.run(optim.SGD(0, momentum=0.9).apply(np.float32([3e38, 0]), w))
    before = everything(trainer)
    for optimizer in optim.SGD(2, momentum=0.9), optim.Adam(1e-3, weight_decay=0.1):
        with pytest.raises(InvalidArgumentError, match=REFUSED):
            trainer.run(optimizer.apply(small, w))
    assert everything(trainer) == before
