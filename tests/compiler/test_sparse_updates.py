"""An optimizer that sums a sparse gradient itself gives the bits of the two separate steps."""

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops, optim
from tests.ops.test_finite_updates import REFUSED, everything
from tests.reference import normal

ROWS, BAGS = 50, 7


def batch(chance, count, width, dtype):
    ids = (chance.zipf(1.3, count) % ROWS).astype(np.int32)
    bags, weights = np.sort(chance.integers(0, BAGS, count)), chance.random(count).astype(dtype)
    return ids, bags, weights, chance.standard_normal((BAGS, width)).astype(dtype)


def training_step(client, start, optimizer, combiner=None):
    table = client.variable("table", start)

    @client.function
    def step(ids, bags, weights, upstream):
        options = {"combiner": combiner} if combiner else {"combiner": "sum", "weights": weights}
        found = nn.embedding_bag(table, ids, bags, num_segments=BAGS, **options)
        return optimizer.minimize(found * upstream)

    return step


@pytest.mark.parametrize(
    ("optimizer", "combiner", "width", "dtype"),
    [
        (optim.Adagrad(0.1), None, 32, "float32"),
        (optim.Adagrad(0.1), "sqrtn", 2091, "float32"),
        (optim.AdamW(0.1), "mean", 43, "float32"),
        (optim.SGD(0.01, momentum=0.9, weight_decay=0.1), "sum", 1, "float32"),
        (optim.SGD(0.01), None, 9, "float16"),
    ],
)
def test_the_same_bits(compiled, plain, last_ops, optimizer, combiner, width, dtype):
    chance, start = np.random.default_rng(0), normal((ROWS, width), dtype)
    steps = [training_step(client, start, optimizer, combiner) for client in (compiled, plain)]
    # A length that comes again is replayed, and the longest has runs of several batches.
    for count in 0, 1, 30, 30, 30, 600 if width < 100 else 40:
        arrays = batch(chance, count, width, dtype)
        for step in steps:
            step(*arrays)
        assert everything(compiled) == everything(plain)
    assert (compiled.variable("table").numpy() != start).any()
    assert "SortEntries" in last_ops() and not [x for x in last_ops() if "GradV2" in x]


def test_finite_terms_whose_sum_overflows_change_nothing(compiled):
    step = training_step(compiled, normal((ROWS, 4)), optim.Adagrad(0.1))
    ids, bags = np.zeros(300, np.int32), np.zeros(300, np.int64)

    def step_with(weight, value):
        step(ids, bags, np.full(300, weight, "f4"), np.full((BAGS, 4), value, "f4"))

    # Its square is still finite.
    step_with(1e8, 1e8)
    before = everything(compiled)
    for weight, value in (1e9, 1e9), (1e18, 1), (1, 1e18), (np.nan, 1), (0, np.inf):
        with pytest.raises(ValueError, match=f"^AdagradUpdate: .*{REFUSED}.*'table'"):
            step_with(weight, value)
    assert everything(compiled) == before


def test_a_bad_index_is_refused_in_the_same_words(compiled, plain):
    def refusal(client, limit):
        table, rows = client.variable("table", normal((5, 2))), normal((3, 2))
        gradient = ops.sparse_segment_sum_grad_v2(rows, [1, 7, 1], [0, 1, 2], limit)
        with pytest.raises(gradwire.InvalidArgumentError, match="is 7, outside") as caught:
            client.run(optim.SGD(1).apply(gradient, table))
        return str(caught.value)

    # With the larger limit it is the update that refuses.
    for limit in 5, 9:
        assert refusal(compiled, limit) == refusal(plain, limit)


def test_a_gradient_that_is_also_fetched_stays(compiled, last_ops):
    table = compiled.variable("table", np.zeros((4, 1), np.float32))
    gradient = ops.sparse_segment_sum_grad_v2(np.float32([[1], [2]]), [3, 0, 3], [0, 1, 1], 4)
    rows, _ = compiled.run([gradient.output, optim.SGD(1).apply(gradient, table)])
    assert (rows.tolist(), table.numpy().tolist()) == ([[2], [3]], [[-2], [0], [0], [-3]])
    assert "SortEntries" not in last_ops()
