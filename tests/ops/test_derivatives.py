"""Every op's first, second and third derivatives against finite differences in float64."""

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.references import expected
from gradwire._shared.structure import leaves, map_leaves
from tests import declared
from tests.declared import builder, describe, each_op, examples
from tests.reference import normal

STEP = 1e-6
# Their gradients are not their slopes, on purpose. tests/client/test_grad.py has them.
NOT_SLOPES = (
    "StopGradient",
    # Only along symmetric matrices, as in test_compositions.
    "Cholesky",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
    *(name for name in OPS if name.startswith("FakeQuant") and not name.endswith("Gradient")),
)
DIFFERENTIABLE = [
    name
    for name, op in OPS.items()
    if name not in NOT_SLOPES
    and np.float64 in op.dtypes
    and op.lead_position is not None
    and any(output.dtype in (None, "DstT") for output in op.outputs)
]


def weighted_sum(tensors, shapes, seed):
    weights = [normal(tuple(shape), "float64", seed + i) for i, shape in enumerate(shapes)]
    return ops.add_n([ops.sum_to_shape(x * w, []) for x, w in zip(tensors, weights, strict=True)])


def assert_derivatives(client, outputs, inputs, orders=3):
    """Each order's function is a weighted sum of the gradients of the one before."""
    tensors = [ops.tanh(0.3 * y) for y in outputs]
    shapes = client.run([ops.shape(x) for x in tensors])
    functions, gradients = [], []
    for order in range(1, orders + 1):
        functions.append(weighted_sum(tensors, shapes, 100 * order))
        gradients.append(tensors := gradwire.grad(functions[-1], inputs))
        shapes = [x.shape for x in inputs]
    # The orders share their steps, so each call takes all of them.
    by_input = zip(*client.run(gradients), strict=True)
    for position, (x, by_order) in enumerate(zip(inputs, by_input, strict=True)):
        direction, start, ends = normal(x.shape, "float64", 1000 + position), x.array.copy(), []
        for sign in (1, -1):
            x.array[...] = start + sign * STEP * direction
            ends.append(client.run(functions))
        x.array[...] = start
        for order, (gradient, after, before) in enumerate(zip(by_order, *ends, strict=True), 1):
            assert gradient.shape == x.shape
            slope, terms = (after - before) / (2 * STEP), gradient * direction
            allowed = 1e-6 * (1 + np.abs(terms).sum() + abs(after))
            assert abs(terms.sum() - slope) <= allowed, f"order {order}, input {position}"


@pytest.mark.parametrize("is_hidden", [False, True], ids=["known sizes", "unknown sizes"])
@each_op(DIFFERENTIABLE)
def test_every_op(cpu, op, is_hidden):
    checked = 0
    for example in examples(op, "float64", size=64):
        arrays = declared.float_inputs(op, example)
        is_smooth = all(np.isfinite(x).all() for x in leaves([arrays, expected(op, example)]))
        is_smooth &= example.get("DstT", np.float64) == np.float64
        if not is_smooth or (is_hidden and op.name == "Squeeze" and "axis" not in example):
            continue
        inputs = map_leaves(lambda x: gradwire.constant(x.copy()), arrays)
        use = example | inputs
        outputs = leaves(builder(op)(**declared.hidden(cpu, op, use) if is_hidden else use))
        try:
            floats = list(filter(declared.is_float, outputs))
            assert_derivatives(cpu, floats, leaves(inputs), 2 if is_hidden else 3)
        except Exception as error:
            error.add_note(describe(op, example))
            raise
        checked += 1
    assert checked


IDS, BAGS = [4, 0, 4, 2, 1], [0, 0, 0, 2, 2]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        *(
            (
                lambda t, w, c=c: nn.embedding_bag(
                    t, IDS, BAGS, num_segments=4, weights=w + 3, combiner=c
                ),
                [(5, 3), (5,)],
            )
            for c in ("sum", "mean", "sqrtn")
        ),
        (lambda z, x: nn.sigmoid_cross_entropy_with_logits(labels=z, logits=x), [(4,), (4,)]),
        (nn.layer_norm, [(3, 5), (5,), (5,)]),
        (nn.gelu, [(7,)]),
        (nn.silu, [(7,)]),
        (lambda x: nn.dropout(x, 0.3, 5), [(17,)]),
        (lambda a, b: nn.clip_by_global_norm([a, b], 0.5), [(3,), (2, 2)]),
        (lambda a: ops.cholesky(ops.batch_mat_mul_v2(a, a, adj_y=True) + np.eye(4)), [(2, 4, 4)]),
        (lambda a, b: ops.matrix_solve(a + 4 * np.eye(3), b), [(2, 1, 3, 3), (2, 3, 2)]),
        (lambda a, b: a @ b @ a[0], [(2, 3), (4, 3, 3)]),
        (lambda x: ops.lrn(ops.lrn(x, depth_radius=1, beta=0.75), alpha=0.3), [(1, 2, 1, 9)]),
    ],
)
def test_compositions(cpu, function, shapes):
    inputs = [gradwire.constant(normal(shape, "float64", i)) for i, shape in enumerate(shapes)]
    assert_derivatives(cpu, leaves(function(*inputs)), inputs)
