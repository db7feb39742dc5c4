"""Gradients where a slope is infinite, a branch is not taken or a class is masked."""

import numpy as np
import pytest

from gradwire import constant, grad, nn, ops
from gradwire._shared.declarations import OPS
from gradwire._shared.structure import leaves, map_leaves
from tests import declared
from tests.declared import builder, each_op, examples
from tests.reference import assert_close, normal

INF = np.inf
ROW_WISE = ["Softmax", "LogSoftmax", "Max", "Min", *(x for x in OPS if "CrossEntropy" in x)]
ELEMENTWISE = [
    name
    for name, op in OPS.items()
    if op.formula and np.float32 in op.dtypes and op.outputs[0].dtype is None
]


@each_op(ELEMENTWISE + ROW_WISE)
def test_no_gradient_in_is_no_gradient_out_whatever_the_values(cpu, op):
    for seed in range(4):
        example = declared.with_specials(op, examples(op, "float32", 1024, seed)[0], seed)
        inputs = map_leaves(constant, declared.float_inputs(op, example))
        output = leaves(builder(op)(**example | inputs))[0]
        gradients = cpu.run(grad(output, inputs, np.zeros(output.shape, np.float32)))
        assert not any(x.any() for x in gradients.values())


@pytest.mark.parametrize(
    ("function", "slope", "curvature"),
    [
        (ops.log, 1 / 4, -1 / 16),
        (ops.sqrt, 1 / 4, -1 / 32),
        (lambda x: 1 / x, -1 / 16, 1 / 32),
        (lambda x: x**0.5 * x, 3, 3 / 8),
        (lambda x: ops.exp(ops.rsqrt(x) * 2 - 1), -1 / 8, 1 / 16),
        (lambda x: ops.tanh(ops.log(x / 4)), 1 / 4, -1 / 16),
    ],
)
def test_a_branch_that_is_not_taken_adds_nothing_to_any_order(cpu, function, slope, curvature):
    x = constant(np.float64([4, 0, -1]))
    first = grad(ops.select_v2(x > 0, function(x), 3 * x), x)
    assert_close(cpu.run(first), np.float64([slope, 3, 3]))
    assert_close(cpu.run(grad(first, x)), np.float64([curvature, 0, 0]))


@pytest.mark.parametrize(
    ("function", "right"),
    [
        (ops.relu, [0, 0.5]),
        (ops.relu6, [0, 0.5]),
        (lambda x: ops.maximum(x, 0), [0, 0.5]),
        (lambda x: ops.max([x, np.zeros(2)], 0), [0, 0.5]),
    ],
)
def test_an_infinite_gradient_stops_where_the_value_was_not_chosen(cpu, function, right):
    x = constant(np.float64([-1, 1]))
    assert cpu.run(grad(ops.sqrt(function(x)), x)).tolist() == right


def test_powers_of_zero(client):
    x = constant(np.float32([[0], [0.5]]))
    derivatives = [x ** np.float32([0, 1, 2, 3])]
    for _ in range(4):
        derivatives.append(grad(derivatives[-1], x))
    right = np.float32([[1, 2.75], [2, 5], [6, 6], [0, 0]])
    assert_close(np.hstack(client.run(derivatives[1:])).T, right)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_dense_labels_of_any_sum_with_masked_classes(client, dtype):
    logits = np.array([[1, 2, 3], [3, -INF, 0], [-INF] * 3, [0, 1, -INF]], dtype)
    labels = np.array([[0, 0, 0], [0, 0, 2.5], [0, 0, 0], [0.25, 0.5, 0]], dtype)
    found = ops.softmax_cross_entropy_with_logits(x := constant(logits), labels)
    loss, backprop, gradient = client.run([*found, grad(found.loss, x)])
    shares = np.exp(logits.astype(float))
    shares /= np.maximum(shares.sum(1, keepdims=True), 1e-9)
    assert_close(loss, -(labels * np.log(np.where(labels, shares, 1))).sum(1), dtype)
    for came in backprop, gradient:
        assert_close(came, labels.sum(1, keepdims=True) * shares - labels, dtype)


def test_a_row_that_is_masked_whole_gets_no_gradient(client):
    x, upstream = constant(normal((2, 3))), normal((2, 3), seed=1)
    shares = ops.softmax(x + np.float32([[-INF] * 3, [-INF, 0, 0]]))
    gradient = client.run(grad(ops.select_v2(shares != shares, 0, shares), x, upstream))
    p = np.exp(x.array[1]) * [0, 1, 1] / np.exp(x.array[1, 1:]).sum()
    assert_close(gradient, np.array([[0, 0, 0], p * (upstream[1] - p @ upstream[1])]), "float32")


def test_infinite_logits_in_the_sigmoid_loss(cpu):
    logits = constant([-INF, INF, -INF, INF])
    loss = nn.sigmoid_cross_entropy_with_logits(labels=[0, 1, 1, 0], logits=logits)
    assert [x.tolist() for x in cpu.run([loss, grad(loss, logits)])] == [
        [0, 0, INF, INF],
        [0, 0, -1, 1],
    ]


def test_fake_quantization_with_crossed_equal_or_tiny_bounds(client):
    x = constant(np.float32([[-3], [-1], [0.9], [2], [5], [6]]) * np.ones(4, np.float32))
    low, high = constant([2.0, 3, -3, 0]), constant([-1.0, 3, -3, 1e-44])
    y = ops.fake_quant_with_min_max_vars_per_channel(x, low, high, num_bits=2)
    found, (for_x, for_low, for_high) = client.run([y, grad(y, [x, low, high])])
    # Each range has its four points on whole numbers.
    np.testing.assert_array_equal(found, np.rint(x.array).clip([-1, 0, -3, 0], [2, 3, 0, 0]))
    assert for_x.T.tolist() == [[0, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0], [1, 1, 0, 0, 0, 0], [1] * 6]
    assert (for_low.tolist(), for_high.tolist()) == ([2, 2, 0, 0], [1, 2, 4, 0])


@pytest.mark.parametrize(("combiner", "power"), [("mean", 1), ("sqrtn", 2)])
@pytest.mark.parametrize("scale", [9000, 1, 2e-5])
def test_a_float16_bag_is_right_whatever_its_weights_add_up_to(cpu, combiner, power, scale):
    table = constant(np.float16([[4, 0.01], [5, 0.02], [6, 0.03]]))
    weights, ids, bags = np.float16(scale * np.array([4, 3, 2, 0])), [0, 1, 2, 1], [0, 0, 0, 2]
    bag = nn.embedding_bag(table, ids, bags, weights=weights, combiner=combiner)
    found, gradient = cpu.run([bag, grad(bag, table)])
    shares = weights[:3].astype(float) / np.linalg.norm(weights.astype(float), power)
    np.testing.assert_allclose(found, [shares @ table.array, [0, 0], [0, 0]], 2e-3)
    np.testing.assert_allclose(gradient, np.outer(shares, [1, 1]), 2e-3)


def test_an_empty_batch_moves_no_scale_of_a_batch_norm(client):
    scale, offset = (constant(np.full(3, x, np.float32)) for x in (1, 2))
    y = ops.fused_batch_norm_v3(np.zeros((0, 2, 2, 3), np.float32), scale, offset, offset, scale).y
    assert np.array_equal(client.run(grad(y, [scale, offset])), np.zeros((2, 3)))
