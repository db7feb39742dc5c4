"""Seeded random programs, built twice: for `gradwire.grad` and for `tf.GradientTape`."""

import numpy as np
import pytest
import tensorflow as tf

import gradwire
from gradwire import ops
from tests.conformance.test_ops import pick


def random_step(random, pool):
    """Gives the positions of its operands, and the step as gradwire and TensorFlow spell it."""
    first = int(random.integers(max(0, len(pool) - 3), len(pool)))
    shape = pool[first][1].shape
    kind = pick(random, "lrn" if len(shape) == 4 else "fill", "quantize", "segment", "add", "add")
    if kind == "lrn":
        attrs = {
            "depth_radius": int(random.integers(4)),
            "alpha": random.random(),
            "beta": random.random(),
        }
        return [first], lambda x: ops.lrn(x, **attrs), lambda x: tf.raw_ops.LRN(input=x, **attrs)
    if kind == "quantize":
        # So fine a grid that a last-bit difference before it stays small after it.
        high, attrs = random.uniform(0.5, 2), {"range_given": True, "num_bits": 22}
        return (
            [first],
            lambda x: ops.quantize_and_dequantize_v4(x, -high, high, **attrs),
            lambda x: tf.raw_ops.QuantizeAndDequantizeV4(
                input=x, input_min=-high, input_max=high, **attrs
            ),
        )
    if kind == "segment":
        name, rows = f"segment_{pick(random, 'sum', 'mean', 'sqrt_n')}", pick(random, None, 4)
        entries = random.integers(0, shape[0], 7), np.sort(random.integers(0, 4, 7))
        return (
            [first],
            lambda x: getattr(ops, f"sparse_{name}")(x, *entries, num_segments=rows),
            lambda x: getattr(tf.sparse, name)(x, *entries, num_segments=rows),
        )
    if kind == "fill":
        where = {"indices": random.integers(0, 6, (shape[0], 1)), "dense_shape": np.array([6])}
        return (
            [first, 0],
            lambda x, default: ops.sparse_fill_empty_rows(values=x, default_value=default, **where)[
                1
            ],
            lambda x, default: tf.raw_ops.SparseFillEmptyRows(
                values=x, default_value=default, **where
            )[1],
        )
    alike = [position for position, (_, tensor) in enumerate(pool) if tensor.shape == shape]
    return [first, *random.choice(alike, 2)], lambda *xs: ops.add_n(xs), lambda *xs: tf.add_n(xs)


@pytest.mark.parametrize("seed", range(200))
def test_agrees_with_the_gradient_tape(cpu, seed):
    random = np.random.default_rng(seed)
    shape = pick(random, (4, 2, 1, 5), (4,))
    arrays = [random.standard_normal(s, np.float32) for s in ((), shape, shape, shape)]
    leaves = [(gradwire.constant(x), tf.constant(x)) for x in arrays]
    pool = list(leaves)
    with tf.GradientTape() as tape:
        tape.watch([tensor for _, tensor in leaves])
        for _ in range(random.integers(1, 9)):
            operands, *spellings = random_step(random, pool)
            pool.append(
                tuple(
                    spell(*(pool[i][side] for i in operands))
                    for side, spell in enumerate(spellings)
                )
            )
    output, tensor = pool[-1]
    upstream = pick(random, None, random.standard_normal(tensor.shape, np.float32))
    expected = tape.gradient(
        tensor, [x for _, x in leaves], None if upstream is None else tf.constant(upstream)
    )

    wanted = [
        (leaf, right)
        for (leaf, _), right in zip(leaves, expected, strict=True)
        if right is not None
    ]
    came, gradients = cpu.run(
        [output, gradwire.grad(output, [leaf for leaf, _ in wanted], upstream)]
    )
    np.testing.assert_allclose(came, tensor, rtol=1e-4, atol=1e-5)
    for gradient, (_, right) in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(gradient, tf.convert_to_tensor(right), rtol=1e-4, atol=1e-5)
    for (leaf, _), right in zip(leaves, expected, strict=True):
        if right is None:
            with pytest.raises(gradwire.InvalidArgumentError, match="does not depend"):
                gradwire.grad(output, leaf)
