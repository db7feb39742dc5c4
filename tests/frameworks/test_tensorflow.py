import numpy as np
import pytest
import tensorflow as tf

import gradwire.tensorflow
from gradwire import ops
from tests import reference
from tests.frameworks.functions import (
    ENTRIES,
    IMAGE,
    SPARSE_SUM_GRADIENT,
    TABLE,
    each_smooth_function,
    sparse_sum,
)

each_mode = pytest.mark.parametrize("wrap", [tf.function, lambda f: f], ids=["function", "eager"])


@each_smooth_function
@each_mode
def test_the_tape_matches_finite_differences(server, cpu, fn, inputs, shape, wrap):
    layer, tensors = wrap(gradwire.tensorflow.remote(cpu, fn)), [tf.constant(x) for x in inputs]
    upstream, floats = (
        reference.normal(shape, "float64"),
        [i for i, x in enumerate(inputs) if x.dtype.kind == "f"],
    )
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([tensors[i] for i in floats])
        loss = tf.reduce_sum(layer(*tensors) * upstream)
    for i in floats:
        expected = reference.finite_differences(
            lambda x, i=i: np.sum(
                layer(*tensors[:i], tf.constant(x), *tensors[i + 1 :]) * upstream
            ),
            inputs[i],
        )
        np.testing.assert_allclose(tape.gradient(loss, tensors[i]), expected, atol=1e-7)
    assert server.info().resident_tensors == 0


@each_mode
def test_a_training_step_on_a_variable(cpu, wrap):
    layer, table = gradwire.tensorflow.remote(cpu, sparse_sum), tf.Variable(TABLE)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(table, *ENTRIES))
        return tape.gradient(loss, table)

    np.testing.assert_array_equal(wrap(step)(), SPARSE_SUM_GRADIENT)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_traced_function_knows_what_it_can_of_the_shape(cpu, dtype):
    layer, x = tf.function(gradwire.tensorflow.remote(cpu, ops.lrn)), IMAGE.astype(dtype)
    traced = layer.get_concrete_function(tf.TensorSpec([None, 1, 2, 5], dtype))
    assert traced.output_shapes.as_list() == [None, 1, 2, 5]
    reference.assert_close(traced(tf.constant(x)).numpy(), reference.lrn(x), dtype)
