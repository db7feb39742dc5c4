"""Transposes around a product become its flags."""

import itertools

import pytest

from gradwire import constant, grad, ops
from tests.reference import assert_close, normal


def swapped(x, rank):
    return ops.transpose(x, [*range(rank - 2), -1, rank - 2])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_every_mix_of_transposes_and_flags(compiled, last_ops, batch):
    rank, results, expected = len(batch) + 2, [], []
    build = ops.batch_mat_mul_v2 if batch else ops.mat_mul
    names = ("adj_x", "adj_y") if batch else ("transpose_a", "transpose_b")
    for seed, (*turns, is_turned) in enumerate(itertools.product([False, True], repeat=5)):
        a, b = normal((*batch, 3, 4), seed=seed), normal((*batch, 4, 5), seed=seed)
        operands = []
        for x, is_transposed, flag in zip((a, b), turns[:2], turns[2:], strict=True):
            given = constant(x.swapaxes(-1, -2).copy() if is_transposed != flag else x)
            operands.append(swapped(given, rank) if is_transposed else given)
        product = build(*operands, **dict(zip(names, turns[2:], strict=True)))
        results.append(swapped(product, rank) if is_turned else product)
        expected.append((a @ b).swapaxes(-1, -2) if is_turned else a @ b)
    for pair in zip(compiled.run(results), expected, strict=True):
        assert_close(*pair)
    assert "Transpose" not in last_ops()


def test_a_layer_that_transposes_its_weights_and_their_gradient(compiled, plain, last_ops):
    x, weights = constant(normal((2, 3, 4))), constant(normal((5, 4)))
    results = grad(ops.tanh(x @ swapped(weights, 2)), [x, weights])
    for pair in zip(compiled.run(results), plain.run(results), strict=True):
        assert_close(*pair)
    assert "Transpose" not in last_ops()


def test_a_transpose_between_two_products_goes_once(compiled, last_ops):
    a, b, c = normal((3, 4)), normal((4, 5)), normal((3, 2))
    assert_close(compiled.run(swapped(constant(a) @ b, 2) @ c), (a @ b).T @ c)
    assert last_ops() == ["MatMul"] * 2


def test_a_transpose_stays_if_it_moves_the_batch_or_both_orders_are_wanted(compiled, last_ops):
    a, b = normal((2, 3, 4)), normal((3, 4, 5))
    product = ops.transpose(a, [1, 0, 2]) @ b
    expected = a.transpose(1, 0, 2) @ b
    came, turned = compiled.run([product, swapped(product, 3)])
    assert_close(came, expected)
    assert_close(turned, expected.swapaxes(1, 2))
    assert last_ops().count("Transpose") == 2
