"""Operators, slicing and shapes, against NumPy."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gradwire
from gradwire import InvalidArgumentError, constant, grad, ops
from tests.reference import assert_close, assert_same_bits, normal

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
ARITHMETIC += [operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("apply", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize(
    "other", [2, 0.5, np.sqrt(2), np.int64(3), np.float32([1, 2, 3]), [[1], [2]]]
)
def test_an_operator_with_anything_on_either_side(cpu, apply, other):
    x, plain = np.float32([[0.5, 2, 3], [1, 4, 0.25]]), np.asarray(other, np.float32)
    came = cpu.run(
        [apply(constant(x), other), apply(other, constant(x)), apply(cpu.put(x), -constant(x))]
    )
    for result, right in zip(came, [apply(x, plain), apply(plain, x), apply(x, -x)], strict=True):
        assert_close(result, right, right.dtype.name)


@given(hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3))
def test_the_matrix_product(server, shapes):
    a, b = (normal(shape, seed=i) for i, shape in enumerate(shapes.input_shapes))
    products = [constant(a) @ b, a @ constant(b)]
    assert [product.shape for product in products] == [shapes.result_shape] * 2
    with server.client() as client:
        for result in client.run(products):
            np.testing.assert_allclose(result, a @ b, atol=1e-5, strict=True)


@settings(max_examples=200)
@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_slices_and_their_gradients(client, data, shape):
    index, x = data.draw(hnp.basic_indices(shape, allow_newaxis=True)), normal(shape)
    sliced, right = (whole := constant(x))[index], np.asarray(x[index])
    assert sliced.shape == right.shape
    scattered = np.zeros_like(x)
    scattered[index] = right
    came, gradient = client.run([sliced, grad(sliced, whole, right)])
    assert_same_bits(came, right)
    assert_same_bits(gradient, scattered)


@given(hnp.mutually_broadcastable_shapes(num_shapes=3, max_dims=5, min_side=0, max_side=19))
def test_broadcasts_and_their_gradients(client, shapes):
    flags, x, y = (np.rint(4 * normal(s, seed=i)) for i, s in enumerate(shapes.input_shapes))
    flags, x, y = np.asarray(flags > 0), np.asarray(x), np.asarray(y)
    chosen = ops.select_v2(flags, taken := constant(x), y)
    came, gradient = client.run([chosen, grad(chosen, taken)])
    assert_same_bits(came, np.where(flags, x, y))
    counts = np.zeros(x.size, np.float32)
    places = np.broadcast_to(np.arange(x.size).reshape(x.shape), came.shape)
    np.add.at(counts, places[np.broadcast_to(flags, came.shape)], 1)
    assert_same_bits(gradient, counts.reshape(x.shape))


@given(st.data(), hnp.array_shapes(max_dims=5, max_side=9))
def test_reductions_and_transposes_over_any_axes(client, data, shape):
    x, axes = normal(shape, "int32"), data.draw(hnp.valid_tuple_axes(len(shape)))
    order = data.draw(st.permutations(range(len(shape))))
    came = client.run([ops.sum(x, axes), ops.min(x, axes), ops.transpose(x, order)])
    for result, right in zip(
        came, [x.sum(axes, np.int32), x.min(axes), x.transpose(order)], strict=True
    ):
        assert_same_bits(result, np.asarray(right))


def test_shapes_are_known_as_far_as_they_can_be(cpu):
    rows = ops.sparse_segment_sum(normal((5, 6)), [0, 1, 4], cpu.put([0, 2, 2]))
    count, width = ops.shape(rows)
    for expression, static, actual in [
        (rows, (None, 6), (3, 6)),
        (ops.reshape(rows, [count, 2, 3]), (None, 2, 3), (3, 2, 3)),
        (ops.reshape(rows, [-1, ops.floor_div(width, 2)]), (None, 3), (6, 3)),
        (ops.fill([width * 2, ops.shape(rows, out_type=np.int64)[0]], 0.0), (12, None), (12, 3)),
        (rows[count - 1, None, : width - 2], (1, 4), (1, 4)),
        (ops.squeeze(rows[:1], axis=[0]), (6,), (6,)),
        (ops.transpose(rows, np.array([1, 0])) @ rows, (6, 6), (6, 6)),
        (ops.pad_v2(rows, [[count, 0], [0, 1]], 0), (None, 7), (6, 7)),
        (ops.equal([1, 2], [1, 2, 3], incompatible_shape_error=False), (), ()),
    ]:
        assert (expression.shape, cpu.run(expression).shape) == (static, actual)
    with pytest.raises(InvalidArgumentError, match=r"Squeeze: axis is empty.*\[None, 6\]"):
        ops.squeeze(rows).shape  # noqa: B018
    with pytest.raises(InvalidArgumentError, match=r"shape has shape \[None\], expected a known"):
        ops.reshape(rows, ops.range(0, count, 1)).shape  # noqa: B018


def test_a_list_that_holds_expressions_is_packed(cpu):
    x = constant(2.0)
    total = ops.sum([[x, 1], [x * x, 3]], [0, 1])
    assert cpu.run([total, grad(total, x)]) == [10, 5]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64", ">i4"])
def test_an_index_takes_any_integer_dtype(cpu, dtype):
    gathered = ops.gather_v2(np.eye(3), np.array([2, 0], dtype), np.array(1, dtype))
    assert cpu.run(ops.reshape(gathered, np.array([6], dtype))).tolist() == [0, 1, 0, 0, 1, 0]


def test_what_python_would_get_wrong_in_silence_is_an_error(cpu):
    x, resident = constant([1.0, 2.0]), cpu.put([0.0])
    for attempt, words in [
        (lambda: bool(x), "neither true nor false"),
        (lambda: 0 < x < 1, "neither true nor false"),
        (lambda: x in [resident], "use `is` or a set"),
        (lambda: x[True], "an index is True"),
        (lambda: x[:1.5], "an index is 1.5"),
        (lambda: ops.mul(constant([1]), 0.5), "Mul: y holds float64 values, expected int32"),
        (lambda: ops.cast(x, None), "Cast: DstT is None, expected float32"),
        (lambda: ops.cast(x, np.uint8), "Cast: DstT is .*uint8"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            attempt()
    assert resident
    assert ({x: 1}[x], x in {resident, x}, x == None, x != "x") == (1, True, False, True)  # noqa: E711


def test_a_long_chain_needs_no_recursion(cpu):
    y = x = constant([1.0])
    for _ in range(3000):
        y = y + 1
    assert y.shape == (1,)
    assert cpu.run([y, gradwire.grad(y, x)]) == [3001, 1]
