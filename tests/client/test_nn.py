"""`gradwire.nn` against plain formulas."""

import math

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, constant, grad, nn, ops
from tests.reference import FLOATS, assert_close, normal

each_float = pytest.mark.parametrize("dtype", FLOATS)


@each_float
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("weights", [None, [2, 0.5, 1, -1, 0, 0]])
def test_embedding_bag(cpu, dtype, combiner, weights):
    table, ids, bags = normal((7, 2, 3), dtype), [6, 1, 1, 0, 3, 4], np.array([0, 0, 2, 2, 3, 3])
    # One row for each bag, with its entries' weights.
    matrix = (bags == np.arange(5)[:, None]) * np.array(weights or 1.0)
    divisors = {"sum": np.ones(5), "mean": matrix.sum(1), "sqrtn": np.hypot.reduce(matrix, 1)}
    scales = np.divide(1, divisors[combiner], np.zeros(5), where=divisors[combiner] != 0)
    given = weights and constant(np.array(weights).astype(dtype))
    pooled = nn.embedding_bag(table, ids, bags, num_segments=5, weights=given, combiner=combiner)
    assert pooled.shape == (5, 2, 3)
    assert_close(
        cpu.run(pooled), np.tensordot(matrix * scales[:, None], table[ids].astype(float), 1), dtype
    )
    if weights:
        assert np.isfinite(cpu.run(grad(pooled, given))).all()


def test_embedding_bag_makes_no_row_for_each_id(start):
    # Such rows would take 400 MB.
    ids, table = np.zeros(100_000, np.int32), constant(np.ones((2, 1024), np.float32))
    weights = constant(np.ones(ids.size, np.float32))
    pooled = nn.embedding_bag(table, ids, ids, weights=weights, combiner="sum")
    with start("--memory-limit=16MiB").client() as client:
        for_table, for_weights = client.run(grad(pooled, [table, weights]))
    assert (for_table[:, 0].tolist(), set(for_weights)) == ([100_000, 0], {1024})


@each_float
def test_elementwise_functions_and_layer_norm(cpu, dtype):
    x, z, scale = (
        (3 * normal((4, 9))).astype(dtype),
        np.eye(4, 9).astype(dtype),
        normal((9,), dtype, 1),
    )
    wide, s = x.astype(float), scale.astype(float)
    for expression, right in [
        (nn.gelu(x), wide * (1 + np.vectorize(math.erf)(wide / 2**0.5)) / 2),
        (nn.silu(x), wide / (1 + np.exp(-wide))),
        (
            nn.sigmoid_cross_entropy_with_logits(labels=z, logits=x),
            np.logaddexp(0, wide) - wide * np.eye(4, 9),
        ),
        (
            nn.layer_norm(x, scale, 2, epsilon=0.1),
            (wide - wide.mean(1)[:, None]) / np.sqrt(wide.var(1) + 0.1)[:, None] * s + 2,
        ),
    ]:
        assert_close(cpu.run(expression), right, dtype)


def test_cross_entropy_keeps_its_digits_and_its_slope_at_zero(cpu):
    logits = constant([30.0, -1e30, 0.0])
    loss = nn.sigmoid_cross_entropy_with_logits(labels=[1, 1, 1], logits=logits)
    np.testing.assert_allclose(cpu.run(loss), [math.exp(-30), 1e30, math.log(2)], 1e-6)
    np.testing.assert_allclose(cpu.run(grad(loss, logits)), [-math.exp(-30), -1, -0.5], 1e-6)


def test_labels_never_broadcast_against_logits(cpu):
    with pytest.raises(InvalidArgumentError, match=r"labels has shape \[3\], expected \[3, 1\]"):
        nn.sigmoid_cross_entropy_with_logits(labels=np.ones(3), logits=np.ones((3, 1)))
    labels = ops.reshape(np.ones(3), cpu.put([1, 3]))
    with pytest.raises(InvalidArgumentError, match=r"has shape \[3, 1\], expected \[1, 3\]"):
        cpu.run(nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=np.ones((3, 1))))


def test_dropout(cpu):
    x = np.full(100_000, 3, np.float32)
    first, again, other, whole = cpu.run(
        [
            nn.dropout(x, 0.25, 1),
            nn.dropout(x, constant(0.25), [1, 0]),
            nn.dropout(x, 0.25, 2),
            nn.dropout(x, 0, 1),
        ]
    )
    assert (set(first), set(whole)) == ({0, 4}, {3})
    assert (first == again).all()
    assert abs((first == 0).mean() - 0.25) < 0.005
    assert abs(((first == 0) & (other == 0)).mean() - 0.0625) < 0.005
    with pytest.raises(InvalidArgumentError, match=r"rate is 1, expected a number in \[0, 1\)"):
        nn.dropout(x, 1, 0)


@pytest.mark.parametrize(("limit", "factor"), [(6.5, 0.5), (np.float64(20), 1)])
def test_clip_by_global_norm(cpu, limit, factor):
    sparse = ops.sparse_segment_sum_grad_v2([[3.0, 4.0]], [8], [0], 10)
    clipped = cpu.run(nn.clip_by_global_norm({"table": sparse, "rest": [np.float16([12])]}, limit))
    assert clipped["table"].output.tolist() == [[3 * factor, 4 * factor]]
    assert clipped["table"].sorted_unique_indices.tolist() == [8]
    assert_close(clipped["rest"][0], np.array([12 * factor]), "float16")
    assert np.isnan(cpu.run(nn.clip_by_global_norm([np.float32([1, np.inf])], limit))).all()


def test_batch_norm_moves_its_statistics_only_in_training_on_some_values(owner):
    mean, variance = (
        owner.variable(name, np.full(3, 2, np.float32)) for name in ("mean", "variance")
    )

    @owner.function
    def layer(x, training):
        return nn.batch_norm(
            x, [1, 2, 3], [0, 0, 1], mean, variance, training=training, epsilon=0.5
        )

    x = normal((5, 3))
    assert_close(layer(x, False)[0], (x - 2) / 2.5**0.5 * [1, 2, 3] + [0, 0, 1])
    assert layer(x[:0], True)[0].shape == (0, 3)
    assert mean.numpy().tolist() == variance.numpy().tolist() == [2, 2, 2]
    assert_close(
        layer(x, True)[0], (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5) * [1, 2, 3] + [0, 0, 1]
    )
    assert_close(mean.numpy(), 1.8 + 0.1 * x.mean(0))
    assert_close(variance.numpy(), 1.8 + 0.1 * x.var(0, ddof=1))


def test_batch_norm_cannot_train_on_statistics_that_are_no_variables():
    vector = np.ones(3, np.float32)
    with pytest.raises(
        gradwire.InvalidArgumentError, match="moving_mean is ndarray, expected a variable"
    ):
        nn.batch_norm(normal((5, 3)), *[vector] * 4)
