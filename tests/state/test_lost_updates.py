"""No update is dropped, and no dropout stands still, without an error."""

import inspect

import numpy as np
import pytest

from gradwire import InvalidArgumentError, grad, nn, ops, optim


def next_line():
    return f"test_lost_updates.py:{inspect.currentframe().f_back.f_lineno + 1}"


@pytest.fixture
def w(owner):
    return owner.variable("w", np.ones(2, np.float32))


@pytest.mark.parametrize(
    "build",
    [
        lambda w, x: optim.SGD(0.1).minimize(w * x),
        lambda w, x: w.assign(x),
        lambda w, x: w.assign_add(x),
        lambda w, x: nn.batch_norm(x[None], x, x, w, w),
    ],
)
def test_a_function_that_drops_an_update_is_refused_with_its_line(owner, w, build):
    def step(x):
        build(w, x)
        return {"y": x}

    words = f"drops the update of 'w'; return it.*py:{build.__code__.co_firstlineno}$"
    with pytest.raises(InvalidArgumentError, match=words):
        owner.function(step)(np.float32([3, 4]))
    with pytest.raises(InvalidArgumentError, match=words):
        owner.function(step).publish("step", np.float32([3, 4]))
    assert w.numpy().tolist() == [1, 1]


def test_an_update_may_be_discarded_on_purpose(owner, w):
    @owner.function
    def step(is_training):
        update = optim.SGD(0.5).minimize(w)
        return w, update if is_training else update.discard()

    step(False), step(True), step(False)
    assert w.numpy().tolist() == [0.5, 0.5]


def test_an_update_that_is_never_run_fails_its_variables_next_use_once(owner, w):
    other, double = owner.variable("other", 1.0), owner.function(lambda: {"y": w * 2})
    double.publish("double")
    for use in w.numpy, lambda: double()["y"] / 2, lambda: owner.call("double")["y"] / 2:
        line = next_line()
        w.assign([5, 6])
        assert other.numpy() == 1
        with pytest.raises(InvalidArgumentError, match=f"'w' was never run.*{line}"):
            use()
        assert use().tolist() == [1, 1]


def test_an_error_in_a_function_leaves_no_update_behind(owner, w):
    with pytest.raises(ZeroDivisionError):
        owner.function(lambda: (w.assign([5, 6]), 1 / 0))()
    assert w.numpy().tolist() == [1, 1]


def test_dropout_with_no_seed_draws_afresh_at_each_call(trainer):
    def masks(x):
        first = nn.dropout(x, 0.5)
        return {"first": first, "second": nn.dropout(x, 0.5), "slope": grad(first, x)}

    x, function = np.ones(4000, np.float32), trainer.function(masks)
    function.publish("masks", x)
    built = masks(trainer.put(x))
    calls = [lambda: function(x), lambda: trainer.call("masks", x=x), lambda: trainer.run(built)]
    results = [call() for call in calls * 2]
    assert all((found["first"] == found["slope"]).all() for found in results)
    kept = np.array([found[name] / 2 for found in results for name in ("first", "second")])
    # Each keeps half, and any two share a quarter; 0.06 is seven standard deviations.
    assert np.abs(kept @ kept.T / x.size - 0.25 - 0.25 * np.eye(len(kept))).max() < 0.06


def test_a_constant_seed_is_refused_only_where_it_would_stall_training(owner, w):
    count = owner.variable("count", 0)

    def train(seed):
        return optim.SGD(0.1).minimize(nn.dropout(w, 0.5, seed))

    for seed in 7, [1, 2], np.int64([1, 2]), ops.add_v2(1, 2), owner.put(3):
        with pytest.raises(InvalidArgumentError, match=r"seed is a constant.*updates.py:\d+$"):
            owner.function(lambda seed=seed: train(seed))()
    assert w.numpy().tolist() == [1, 1]
    owner.function(train)(7)
    owner.function(lambda: (train([count, 1]), count.assign_add(1)))()
    owner.function(lambda: train(None))()
    evaluate = owner.function(lambda x: nn.dropout(x, 0.5, 7))
    assert (evaluate(np.ones(99)) == evaluate(np.ones(99))).all()
