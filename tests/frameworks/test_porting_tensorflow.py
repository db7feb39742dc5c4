"""Each mapping from TensorFlow in docs/porting.md."""

import numpy as np
import pytest
import tensorflow as tf

import gradwire
from gradwire import nn, ops
from tests.reference import assert_close, normal

TABLE = normal((6, 4), "float32")
# Row 1 is empty, row 2 has only a negative id, row 3 has only a negative weight, and row 5 is last.
PLACES = np.array([[0, 0], [0, 1], [0, 2], [2, 0], [3, 0], [4, 0], [4, 1]])
IDS = np.array([3, -1, 1, -2, 5, 3, 0])
WEIGHTS = np.float32([0.5, 9, 2, 1, -1, 3, 0.25])
DENSE_SHAPE = [6, 3]
each_combiner = pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])


def sparse(values):
    return tf.SparseTensor(PLACES, values, DENSE_SHAPE)


def assert_same_function(client, ours, theirs, *arrays):
    variables = [tf.Variable(array) for array in arrays]
    with tf.GradientTape() as tape:
        y = theirs(*variables)
    upstream = normal(tuple(y.shape), "float32", 1)
    right = [y, *tape.gradient(y, variables, tf.constant(upstream))]
    inputs = [gradwire.constant(array) for array in arrays]
    output = ours(*inputs)
    came = client.run([output, *gradwire.grad(output, inputs, upstream)])
    for found, expected in zip(came, right, strict=True):
        assert_close(found, tf.convert_to_tensor(expected).numpy())


@each_combiner
def test_embedding_lookup_sparse_with_weights(cpu, combiner):
    ids = np.abs(IDS)
    assert_same_function(
        cpu,
        lambda t, w: nn.embedding_bag(t, ids, PLACES[:, 0], weights=w, combiner=combiner),
        lambda t, w: tf.nn.embedding_lookup_sparse(t, sparse(ids), sparse(w), combiner),
        TABLE,
        WEIGHTS,
    )


@each_combiner
@pytest.mark.parametrize("default_id", [None, 2])
def test_the_safe_form_drops_entries_and_fills_rows(cpu, combiner, default_id):
    kept = (IDS >= 0) & ((WEIGHTS > 0) | (combiner == "sum"))
    places, ids, weights = PLACES[kept], IDS[kept], WEIGHTS[kept]
    if default_id is not None:
        weights = ops.sparse_fill_empty_rows(places, weights, DENSE_SHAPE, 1.0).output_values
        places, ids, *_ = ops.sparse_fill_empty_rows(places, ids, DENSE_SHAPE, default_id)
    options = {"weights": weights, "combiner": combiner, "num_segments": DENSE_SHAPE[0]}
    assert_same_function(
        cpu,
        lambda t: nn.embedding_bag(t, ids, places[:, 0], **options),
        lambda t: tf.nn.safe_embedding_lookup_sparse(
            t, sparse(IDS), sparse(WEIGHTS), combiner, default_id
        ),
        TABLE,
    )


def test_a_negative_id_is_never_dropped_in_silence(cpu):
    with pytest.raises(gradwire.InvalidArgumentError, match=r"indices\[1\] is -1"):
        cpu.run(nn.embedding_bag(TABLE, IDS, PLACES[:, 0], weights=WEIGHTS))


@pytest.mark.parametrize(
    ("ours", "theirs", "slopes"),
    [
        (ops.quantize_and_dequantize_v2, "quantize_and_dequantize", [1, 1, 1]),
        (ops.quantize_and_dequantize_v4, "quantize_and_dequantize_v2", [0, 1, 0]),
    ],
)
def test_tensorflows_function_named_v2_is_the_op_v4(cpu, ours, theirs, slopes):
    values = np.float32([-2, 0.3, 2])
    functions = [
        lambda x, quantize=quantize: quantize(x, -1.0, 1.0, range_given=True)
        for quantize in (ours, getattr(tf.quantization, theirs))
    ]
    assert_same_function(cpu, *functions, values)
    x = gradwire.constant(values)
    assert cpu.run(gradwire.grad(functions[0](x), x)).tolist() == slopes


def test_a_custom_gradient_from_stop_gradient(cpu):
    @tf.custom_gradient
    def theirs(x):
        return tf.sign(x), lambda upstream: upstream * (1 - tf.tanh(x) ** 2)

    def ours(x):
        smooth = ops.tanh(x)
        return ops.stop_gradient(ops.sign(x)) + (smooth - ops.stop_gradient(smooth))

    assert_same_function(cpu, ours, theirs, TABLE)
    np.testing.assert_array_equal(cpu.run(ours(gradwire.constant(TABLE))), np.sign(TABLE))
