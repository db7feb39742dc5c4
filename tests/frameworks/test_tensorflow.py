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
    two_layers,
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


@each_mode
def test_layers_built_in_a_loop_keep_their_own_values(cpu, wrap):
    offset, readings = np.zeros_like(IMAGE), []

    @tf.autograph.experimental.do_not_convert
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(y := x)
            for alpha in (1.0, 0.25):
                offset[...] = alpha
                layer = lambda e: readings.append(1) or ops.lrn(ops.add_n([e, offset]), alpha=alpha)  # noqa: B023, E731
                y = gradwire.tensorflow.remote(cpu, layer)(y)
        return tape.gradient(y, x)

    expected = reference.finite_differences(two_layers, IMAGE)
    np.testing.assert_allclose(wrap(gradient)(tf.constant(IMAGE)), expected, atol=1e-7)
    assert len(readings) == 2


def test_a_dimension_that_the_trace_does_not_know_has_its_value_in_the_run(cpu):
    def as_many_rows(table, indices, ids):
        return ops.sparse_segment_sum(table, indices, ids, num_segments=table.shape[0])

    specs = [tf.TensorSpec([None, 3], "float64"), *[tf.TensorSpec([None], "int64")] * 2]
    layer = tf.function(gradwire.tensorflow.remote(cpu, as_many_rows), input_signature=specs)
    assert layer(TABLE, *ENTRIES).shape == (5, 3)


@each_mode
def test_a_gradient_penalty_is_an_error(cpu, wrap):
    layer, x = gradwire.tensorflow.remote(cpu, ops.lrn), tf.Variable(IMAGE)

    def penalized():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = tf.reduce_sum(layer(x))
            loss = y + tf.reduce_sum(tf.square(inner.gradient(y, x)))
        return outer.gradient(loss, x)

    with pytest.raises(Exception, match="cannot be differentiated again"):
        wrap(penalized)()


@each_mode
@pytest.mark.parametrize("make", [tf.Variable, tf.constant])
def test_a_tensor_that_the_function_closes_over_gets_its_gradient(cpu, wrap, make):
    x, hidden = tf.Variable(TABLE), make(TABLE)
    layer = gradwire.tensorflow.remote(cpu, lambda e: ops.add_n([e, hidden, hidden]))
    with tf.GradientTape() as tape:
        tape.watch(hidden)
        y = wrap(layer)(x)
    gradients = tape.gradient(y, [x, hidden])
    np.testing.assert_array_equal(gradients, [np.ones_like(TABLE), np.full_like(TABLE, 2)])


def test_a_masked_array_is_refused(cpu):
    with pytest.raises(gradwire.InvalidArgumentError, match="input 0 has masked values"):
        gradwire.tensorflow.remote(cpu, ops.lrn)(np.ma.masked_less(IMAGE, 0))
