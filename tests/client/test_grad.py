import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, constant, grad, nn, ops
from tests import reference
from tests.reference import normal

INDICES, IDS = np.array([2, 0, 2, 1]), np.array([0, 0, 0, 2])


@pytest.mark.parametrize("reduction", ["sum", "mean", "sqrt_n"])
def test_fan_out_to_several_inputs_matches_finite_differences(cpu, reduction):
    a, b, upstream = (normal((3, 1, 2, 4), "float64", seed) for seed in range(3))

    def loss(a, b):
        y = reference.lrn(a, depth_radius=1)
        return (
            upstream * reference.segment(reduction, reference.lrn(y + b + a) + y, INDICES, IDS, 3)
        ).sum()

    x, w = constant(a), cpu.put(b)
    y = ops.lrn(x, depth_radius=1)
    total = ops.add_n([ops.lrn(ops.add_n([y, w, x])), y])
    output = getattr(ops, f"sparse_segment_{reduction}")(total, INDICES, IDS)
    dx, dw = cpu.run(grad(output, [x, w], upstream))
    np.testing.assert_allclose(dx, reference.finite_differences(lambda v: loss(v, b), a), atol=1e-8)
    np.testing.assert_allclose(dw, reference.finite_differences(lambda v: loss(a, v), b), atol=1e-8)


def test_an_intermediate_value_and_the_output_itself_have_gradients(cpu):
    x = constant([1.0])
    doubled = ops.add_n([x, x])
    output = ops.add_n([doubled, doubled, x])
    assert cpu.run(grad(output, [x, doubled, output], [3.0])) == [15, 6, 3]


def test_quantization_masks_only_when_it_clamps(cpu):
    x, low = constant([0.5, 3.0]), constant(-1.0)
    clamped, free = (
        ops.quantize_and_dequantize_v4(x, low, 1.0, range_given=r) for r in (True, False)
    )
    assert [g.tolist() for g in cpu.run(grad(clamped, [x, low]))] == [[1, 0], 0]
    assert cpu.run(grad(free, x)).tolist() == [1, 1]


def test_a_sparse_gradient_is_rows_and_indices(cpu):
    table = constant(np.zeros((1000, 1), np.float32))
    output = ops.sparse_segment_sum(table, [900, 7, 900], [0, 0, 1], sparse_gradient=True)
    rows, indices = cpu.run(grad(output, table, [[1.0], [10.0]]))
    assert (rows.tolist(), indices.tolist()) == ([[1], [11]], [7, 900])


def test_two_sparse_lookups_of_one_table_give_one_sparse_gradient(cpu):
    table = cpu.put(np.zeros((1000, 1), np.float32))
    first = ops.sparse_segment_sum(table, [900, 7], [0, 1], sparse_gradient=True)
    second = nn.embedding_bag(
        table, np.int64([7, 3]), [0, 1], weights=[2.0, 3.0], combiner="sum", sparse_gradient=True
    )
    upstream = [[1.0], [10.0]]
    rows, indices = cpu.run(grad(first + second, table, upstream))
    assert (rows.tolist(), indices.tolist()) == ([[30], [12], [1]], [3, 7, 900])
    # With a dense gradient beside it, or an op to pass through, it becomes dense.
    expected = np.zeros((1000, 1))
    expected[[900, 7, 0, 1]] = [[1], [10], [1], [10]]
    np.testing.assert_array_equal(cpu.run(grad(first + table[:2], table, upstream)), expected)
    doubled = ops.sparse_segment_sum(2 * table, [900, 7, 0, 1], [0, 1, 2, 3], sparse_gradient=True)
    np.testing.assert_array_equal(cpu.run(grad(doubled, table, upstream * 2)), 2 * expected)


def test_a_flat_or_stopped_path_gives_zeros_in_any_nesting(cpu):
    x, low = constant([0.5, 3.0]), constant(-1.0)
    for flat in (ops.stop_gradient(x), ops.floor(x), ops.cast(x > 1, np.float32)):
        found = cpu.run(grad(flat * low, {"x": (x,), "low": low}))
        assert found["x"][0].tolist() == [0, 0]
        assert found["low"] == cpu.run(flat).sum()
    assert cpu.run(grad(ops.quantize_and_dequantize_v4(x, low, 1.0), low)) == 0
    assert cpu.run(grad(grad(grad(3 * x, x), x), x)).tolist() == [0, 0]


def test_the_older_quantizations_pass_the_gradient_everywhere(cpu):
    x = constant([0.5, 3.0])
    older = [
        ops.quantize_and_dequantize_v2(x, -1, 1, range_given=True),
        ops.quantize_and_dequantize_v3(x, -1, 1, 4),
    ]
    assert [g.tolist() for g in cpu.run([grad(y, x) for y in older])] == [[1, 1]] * 2


def test_ids_may_change_between_runs_of_one_gradient(cpu):
    table, ids = constant(np.ones((3, 1), np.float32)), np.array([0, 0])
    gradient = grad(ops.mean(ops.sparse_segment_sum(table, [0, 2], ids), [0, 1]), table)
    assert cpu.run(gradient).ravel().tolist() == [1, 0, 1]
    ids[1] = 3
    assert cpu.run(gradient).ravel().tolist() == [0.25, 0, 0.25]


def test_what_has_no_gradient_is_a_clear_error():
    x, other, indices = constant(normal((2, 1, 1, 3))), constant(1.0), constant([0])
    y = ops.lrn(x)
    sparse = ops.sparse_segment_sum(y, indices, [0], sparse_gradient=True)
    for arguments, message in [
        ((y, [x, other]), r"does not depend on wrt\[1\]"),
        ((sparse, indices), "wrt is int32, expected a float"),
        ((y, x.array), "wrap an array in gradwire.constant"),
        (
            (sparse, x, normal((1, 1, 1, 4))),
            r"upstream has shape \[1, 1, 1, 4\], expected \[1, 1, 1, 3\]",
        ),
        ((y, x, np.zeros((2, 1, 1, 3))), "upstream is float64, expected float32"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            gradwire.grad(*arguments)


def test_an_upstream_is_checked_where_only_the_run_knows_the_size(cpu):
    default, table = constant(0.0), constant(np.ones((4, 1), np.float32))
    filled = ops.sparse_fill_empty_rows([[0, 0], [2, 0]], [1.0, 2.0], [3, 1], default).output_values
    sums = ops.sparse_segment_sum(table, [1, 3], cpu.put([0, 2]))
    for output, wrt, right, expected in [
        (filled, default, np.float32([1, 2, 4]), 2),
        (ops.add_n([filled, filled]), filled, np.float32([1, 2, 4]), [2, 4, 8]),
        (sums, table, np.float32([[1], [2], [4]]), [[0], [1], [0], [4]]),
    ]:
        assert cpu.run(grad(output, wrt, right)).tolist() == expected
        with pytest.raises(InvalidArgumentError, match=r"upstream has shape \[6.*expected \[3"):
            cpu.run(grad(output, wrt, np.concatenate([right, right])))
    # The other way round: the output's size is known, and that of upstream is not.
    with pytest.raises(InvalidArgumentError, match=r"upstream has shape \[3, 1\], expected \[1, 1"):
        cpu.run(grad(ops.sparse_segment_sum(table, [1], [0]), table, sums))
