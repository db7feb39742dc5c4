"""The passes that change no bit: repeats, shape arithmetic, views, transposes and dead steps."""

import numpy as np
import pytest

import gradwire
from gradwire import constant, grad, ops
from tests.reference import assert_same_bits, normal


def test_a_repeated_step_runs_once(compiled, last_ops):
    x = constant(normal((4, 4)))
    first, second, other = compiled.run([x @ x, x @ x, ops.mat_mul(x, x, transpose_a=True)])
    assert last_ops() == ["MatMul", "MatMul"]
    assert_same_bits(first, second)
    assert not np.array_equal(first, other)


def test_attrs_that_are_equal_only_as_numbers_stay_apart(compiled):
    x = constant(np.float32([-1]))
    results = compiled.run([ops.leaky_relu(x, alpha=alpha) for alpha in (0.0, -0.0)])
    assert np.signbit(results).ravel().tolist() == [True, False]


def test_shape_arithmetic_and_views_leave_one_reshape(compiled, last_ops):
    values = normal((2, 3, 4))
    x = ops.stop_gradient(ops.cast(ops.expand_dims(values, 0), np.float32))
    x = ops.sum(x, [0])
    x = ops.reshape(x, [ops.shape(x)[0] * ops.shape(x)[1], -1])
    came, size = compiled.run([x, ops.shape(x)[0]])
    assert last_ops() == ["Reshape"]
    assert_same_bits(came, values.reshape(6, 4))
    assert size == 6


def test_transposes_merge_or_cancel(compiled, last_ops):
    x = normal((2, 3, 4))
    once = ops.transpose(x, [1, 2, 0])
    assert_same_bits(compiled.run(ops.transpose(once, [1, -1, 0])), x.transpose(2, 0, 1))
    assert last_ops() == ["Transpose"]
    assert_same_bits(compiled.run(ops.transpose(once, [2, 0, 1])), x)
    assert last_ops() == []


def test_a_step_that_is_only_measured_is_dropped_unless_it_may_refuse(compiled, last_ops):
    x = constant(normal((3, 3)))
    assert compiled.run(ops.shape(x @ x)).tolist() == [3, 3]
    assert last_ops() == []
    with pytest.raises(gradwire.InvalidArgumentError, match="GatherV2"):
        compiled.run(ops.shape(ops.gather_v2(x, np.int32([3]), 0)))
    quantized = ops.quantize_and_dequantize_v4(x, 1, -1, range_given=True)
    with pytest.raises(gradwire.InvalidArgumentError, match="input_min"):
        compiled.run(grad(quantized, x))


def test_passes_run_again_only_when_what_they_relied_on_changes(compiled, compiling_server):
    @compiled.function
    def halves(x, y):
        rows, columns = ops.shape(x)[0], ops.shape(x)[1]
        return (
            ops.reshape(x, [columns, rows]),
            x[:, : rows - 1],
            x[:, : columns - 1],
            grad(x * y, y),
        )

    def times_compiled(shape, other):
        before, x, y = compiling_server.log.count("as sent"), normal(shape), normal(other)
        summed = x.sum(0, keepdims=True) if other[0] == 1 else x
        right = x.reshape(shape[::-1]), x[:, : shape[0] - 1], x[:, :-1], summed
        for came, expected in zip(halves(x, y), right, strict=True):
            assert came.shape == expected.shape
            np.testing.assert_allclose(came, expected, 1e-5, 1e-6)
        return compiling_server.log.count("as sent") - before

    # A square makes the reshape needless and the two slices one, and one row makes a sum.
    assert times_compiled((5, 5), (5, 5)) == 1
    assert times_compiled((4, 6), (4, 6)) == 1
    assert times_compiled((4, 6), (1, 6)) == 1
    assert [times_compiled(x, x) for x in ((7, 7), (5, 9), (4, 8))] == [0, 0, 0]


def test_a_simplified_result_never_shares_memory_with_a_variable(compiled):
    w = compiled.variable("w", np.float32([1, 2]))
    u, v = (compiled.variable(name, np.float32([0, 0])) for name in "uv")
    same = ops.reshape(ops.reshape(w, [1, 2]), [2])
    kept = compiled.run([gradwire.keep(same), u.assign(w * 2), v.assign(w * 2)])[0]
    compiled.run(gradwire.optim.SGD(1).apply([np.float32([1, 1])] * 2, [w, u]))
    assert [x.numpy().tolist() for x in (kept, w, u, v)] == [[1, 2], [0, 1], [1, 3], [2, 4]]
