from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import gradwire.tensorflow
from gradwire import nn, ops
from tests import reference
from tests.frameworks.functions import (
    ENTRIES,
    IMAGE,
    MATRIX,
    PLAIN,
    SHIFT,
    SPARSE_SUM_GRADIENT,
    TABLE,
    Stored,
    X,
    assert_one_mask,
    assert_updates_are_refused,
    block,
    dropped_cubes,
    each_smooth_function,
    keeping_what_it_gets,
    large_lookup,
    loss_of,
    sending_little,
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
    mean = gradwire.tensorflow.remote(cpu, lambda x: ops.sum(x[: x.shape[0] - 1], 0) / x.shape[0])
    came = tf.function(mean, input_signature=specs[:1])(TABLE)
    np.testing.assert_allclose(came, TABLE[:-1].sum(0) / 5)


@each_mode
@pytest.mark.parametrize(
    "make", [tf.Variable, tf.constant, partial(keras.Variable, dtype="float64")]
)
def test_a_tensor_that_the_function_closes_over_gets_its_gradient(cpu, wrap, make):
    x, hidden = tf.Variable(TABLE), make(TABLE)
    layer = gradwire.tensorflow.remote(cpu, lambda e: ops.add_n([e, hidden, hidden]))
    with tf.GradientTape() as tape:
        tape.watch(hidden.value if isinstance(hidden, keras.Variable) else hidden)
        y = wrap(layer)(x)
    gradients = tape.gradient(y, [x, hidden])
    np.testing.assert_array_equal(gradients, [np.ones_like(TABLE), np.full_like(TABLE, 2)])


def test_a_masked_array_is_refused(cpu):
    with pytest.raises(gradwire.InvalidArgumentError, match="input 0 has masked values"):
        gradwire.tensorflow.remote(cpu, ops.lrn)(np.ma.masked_less(IMAGE, 0))


def taped(f, method="gradient"):
    def derivatives(*inputs):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(inputs)
            loss = tf.add_n([tf.reduce_sum(y**2) for y in tf.nest.flatten(f(*inputs))])
        return list(getattr(tape, method)(loss, inputs))

    return derivatives


def forward_mode(f):
    def tangent(*inputs):
        with tf.autodiff.ForwardAccumulator(inputs[1], tf.ones_like(inputs[1])) as accumulator:
            y = f(*inputs)
        return accumulator.jvp(y)

    return tangent


TRANSFORMS = {
    "value": lambda f: f,
    "tape": taped,
    "nested tapes": lambda f: taped(taped(f)),
    "cond": lambda f: taped(
        lambda *xs: tf.cond(xs[0][0, 0] < 1, lambda: f(*xs), lambda: f(*xs) * 2)
    ),
    "jacobian": partial(taped, method="jacobian"),
}


@each_mode
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transform_gives_what_it_does_in_tensorflow(cpu, wrap, transform):
    inputs = [tf.constant(x) for x in (X, MATRIX, SHIFT)]
    came = wrap(transform(loss_of(gradwire.tensorflow.remote(cpu, partial(block, ops)))))(*inputs)
    expected = transform(loss_of(partial(block, tf)))(*inputs)
    tf.nest.map_structure(partial(np.testing.assert_allclose, atol=1e-9), came, expected)


@each_mode
def test_nested_tapes_around_a_function(cpu, wrap):
    inputs = [tf.constant(x) for x in (X + 3, MATRIX, SHIFT)]
    came, expected = (
        wrap(taped(taped(tf.function(loss_of(layer)))))(*inputs)
        for layer in (gradwire.tensorflow.remote(cpu, partial(block, ops)), partial(block, tf))
    )
    tf.nest.map_structure(partial(np.testing.assert_allclose, atol=1e-9), came, expected)


def test_forward_mode_is_right_or_an_error(cpu):
    inputs = [tf.constant(x) for x in (X + 3, MATRIX, SHIFT)]
    tangent = forward_mode(loss_of(gradwire.tensorflow.remote(cpu, partial(block, ops))))
    expected = forward_mode(loss_of(partial(block, tf)))(*inputs)
    np.testing.assert_allclose(tangent(*inputs), expected, atol=1e-12)
    with pytest.raises(Exception, match="no forward mode inside"):
        tf.function(tangent)(*inputs)


@each_mode
def test_one_tape_for_one_output_after_another(cpu, wrap):
    x, layer = (
        tf.Variable(SHIFT),
        gradwire.tensorflow.remote(cpu, lambda x: [x * x, ops.sqrt(x * x)]),
    )
    with tf.GradientTape(persistent=True) as tape:
        square, size = wrap(layer)(x)
    np.testing.assert_allclose(tape.gradient(square, x), 2 * SHIFT)
    np.testing.assert_allclose(tape.gradient(size, x), np.sign(SHIFT))


@each_mode
def test_any_nesting_comes_back(cpu, wrap):
    inputs = tf.constant(X), {"matrix": tf.Variable(MATRIX), "shifts": [SHIFT]}
    came = wrap(gradwire.tensorflow.remote(cpu, partial(block, ops)))(*inputs)
    expected = block(tf, *inputs)
    tf.nest.assert_same_structure(came, expected)
    for a, b in zip(tf.nest.flatten(came), tf.nest.flatten(expected), strict=True):
        assert a is b is None or (a.dtype == b.dtype and np.allclose(a, b))


def test_plain_values_pass_as_they_are(cpu):
    seen = []
    layer = gradwire.tensorflow.remote(cpu, keeping_what_it_gets(seen))
    layer(X, *PLAIN, named={"z": X, "a": PLAIN})
    ((args, kwargs),) = seen
    assert all(came is given for came, given in zip(args, PLAIN, strict=True))
    assert list(kwargs["named"]) == ["z", "a"] and kwargs["named"]["a"] is PLAIN


def three_derivatives(f, x, between=lambda: None):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        between()
        first = inner.gradient(y, x)
    between()
    return y, first, outer.gradient(first, x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        tf.function,
        partial(tf.function, input_signature=[tf.TensorSpec([None, 3], "float64")]),
    ],
    ids=["eager", "function", "unknown size"],
)
def test_every_derivative_has_the_variables_of_its_forward_call(server, owner, wrap):
    stored, x = Stored(owner), tf.constant(X)
    layer = wrap(gradwire.tensorflow.remote(owner, stored))
    formula = stored.formula(tf, tf.constant)
    np.testing.assert_allclose(layer(x), formula(x))
    came = three_derivatives(layer, x, stored.change)
    tf.nest.map_structure(np.testing.assert_allclose, came, three_derivatives(formula, x))
    assert server.info().resident_tensors == 0


def test_variables_may_change_while_a_graph_runs(owner):
    stored, x = Stored(owner), tf.constant(X)
    layer = gradwire.tensorflow.remote(owner, stored)
    change = partial(tf.numpy_function, lambda: stored.change() and None, [], [])
    came = tf.function(lambda x: three_derivatives(layer, x, change))(x)
    expected = three_derivatives(stored.formula(tf, tf.constant), x)
    tf.nest.map_structure(np.testing.assert_allclose, came, expected)
    assert owner.variable("scale").numpy() == 0.7 + 1 + 1


@each_mode
def test_a_lookup_sends_only_its_rows_and_inference_no_variable(server, owner, wrap):
    with sending_little(server) as client:
        layer = gradwire.tensorflow.remote(client, large_lookup(client))
        assert wrap(taped(layer))(tf.ones(4))[0].numpy().tolist() == [48, 48, 48, 16]
        product = gradwire.tensorflow.remote(
            client, lambda x: ops.sum(client.variable("large") * x, 0)
        )
        assert wrap(product)(tf.ones(8))[0] == 250_000


@each_mode
def test_dropout_draws_for_each_call_and_backward_has_that_mask(cpu, wrap):
    layer, x = gradwire.tensorflow.remote(cpu, dropped_cubes), tf.ones(100)
    assert_one_mask(*three_derivatives(wrap(layer), x))
    assert_one_mask(*wrap(partial(three_derivatives, layer))(x))
    pair = wrap(lambda x: [layer(x), *tf.unstack(tf.vectorized_map(layer, tf.stack([x, x])))])
    assert len({y.numpy().tobytes() for _ in range(2) for y in pair(x)}) == 6


@each_mode
def test_recomputing_what_may_differ_is_an_error(owner, wrap):
    def slopes(fn):
        return wrap(taped(tf.recompute_grad(gradwire.tensorflow.remote(owner, fn))))(tf.constant(X))

    np.testing.assert_allclose(slopes(ops.square)[0], 4 * X**3)
    for fn in dropped_cubes, Stored(owner):
        with pytest.raises(Exception, match="call the layer outside it"):
            slopes(fn)


def test_an_update_that_the_function_builds_is_an_error(owner):
    assert_updates_are_refused(owner, lambda fn: gradwire.tensorflow.remote(owner, fn)(TABLE))


def test_an_input_of_unknown_rank(cpu):
    layer = gradwire.tensorflow.remote(cpu, ops.square)
    slope = tf.function(taped(layer), input_signature=[tf.TensorSpec(None, "float64")])
    np.testing.assert_allclose(slope(X)[0], 4 * X**3)


def test_a_saved_model_is_refused(cpu, tmp_path):
    module = tf.Module()
    layer = gradwire.tensorflow.remote(cpu, ops.square)
    module.f = tf.function(layer, input_signature=[tf.TensorSpec([2])])
    module.f(tf.ones(2))
    with pytest.raises(Exception, match="use load_weights"):
        tf.saved_model.save(module, tmp_path)
    with pytest.raises(Exception, match="use load_weights"):
        sequential(layer).export(tmp_path, verbose=False)


def test_a_copy_of_a_graph_that_reaches_another_callback_fails(cpu):
    """In another process, the name of its callback is that of some other."""
    traced = [
        tf.function(gradwire.tensorflow.remote(cpu, fn)).get_concrete_function(tf.TensorSpec([2]))
        for fn in (ops.square, ops.neg)
    ]
    graphs = [x.graph.as_graph_def() for x in traced]
    own, other = (next(node for node in x.node if node.op == "PyFunc") for x in graphs)
    own.attr["token"].s = other.attr["token"].s
    names = traced[0].inputs[0].name, [traced[0].outputs[0].name]
    copied = tf.function(lambda x: tf.import_graph_def(graphs[0], {names[0]: x}, names[1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="use load_weights"):
        copied(tf.ones(2))


class Gate(keras.layers.Layer):
    def __init__(self, wrap, lib):
        super().__init__()
        self.slope = self.add_weight((8,), initializer="ones")
        self.shift = self.add_weight((8,), initializer="zeros")
        self.gate = wrap(lambda x, slope: lib.tanh(x * slope + self.shift))

    def call(self, x):
        return self.gate(x, slope=self.slope)


def sequential(middle):
    return keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(8), middle, keras.layers.Dense(1)]
    )


def functional(wrap, lib):
    x = keras.Input((3,))
    a, b = keras.layers.Dense(8)(x), keras.layers.Dense(8)(x)
    parts = wrap(lambda pair, power: {"y": pair[0] * pair[1] ** power})([a, b], 2)
    return keras.Model(x, keras.layers.Dense(1)(parts["y"]))


def halved_in_training(x, training=False):
    return x * 0.5 if training else x


MODELS = {
    "sequential": lambda wrap, lib: sequential(wrap(lib.tanh, is_layer=True)),
    "training": lambda wrap, lib: sequential(wrap(halved_in_training, is_layer=True)),
    "in a Lambda": lambda wrap, lib: sequential(keras.layers.Lambda(wrap(lambda x: lib.tanh(x)))),
    "in a layer with weights": lambda wrap, lib: sequential(Gate(wrap, lib)),
    "functional": functional,
}


def fitted(make, wrap, lib, **options):
    keras.utils.set_random_seed(0)
    model, x = make(wrap, lib), reference.normal((22, 3))
    model.compile(keras.optimizers.SGD(0.05), "mse", **options)
    history = model.fit(x, x[:, :1] * x[:, 1:2], batch_size=8, epochs=2, shuffle=False, verbose=0)
    return model, [history.history["loss"], model(x)]


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_fit_follows_the_same_model_in_keras(cpu, make):
    def local(fn, is_layer=False):
        return keras.layers.Lambda(fn) if is_layer else fn

    # As on a machine with a GPU, Keras is asked for XLA.
    with pytest.warns(UserWarning, match="doesn't support `jit_compile=True`"):
        model, came = fitted(
            make, lambda fn, **_: gradwire.tensorflow.remote(cpu, fn), ops, jit_compile=True
        )
    assert not model.jit_compile
    for a, b in zip(came, fitted(make, local, keras.ops)[1], strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_mixed_precision(cpu):
    bound = np.float32([0.3])
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        came, expected = (
            fitted(lambda *_, x=x: sequential(x), None, None)
            for x in (
                gradwire.tensorflow.remote(cpu, lambda x: ops.minimum(x, bound)),
                keras.layers.Lambda(lambda x: tf.minimum(tf.cast(x, "float32"), bound)),
            )
        )
        gated = fitted(
            MODELS["in a layer with weights"], partial(gradwire.tensorflow.remote, cpu), ops
        )
    finally:
        keras.mixed_precision.set_global_policy("float32")
    np.testing.assert_allclose(came[1][0], expected[1][0], rtol=0.01)
    assert gated[0].layers[1].shift.numpy().all()


def test_a_models_file_keeps_its_weights_alone(cpu, tmp_path):
    saved, other = (sequential(gradwire.tensorflow.remote(cpu, ops.tanh)) for _ in range(2))
    saved.save(tmp_path / "model.keras")
    other.load_weights(tmp_path / "model.keras")
    np.testing.assert_array_equal(other(X), saved(X))
    with pytest.raises(Exception, match="use load_weights"):
        keras.saving.load_model(tmp_path / "model.keras")


WORDS = np.array([[1, 2, 0, 0], [3, 1, 2, 0]])


def on_padded_words(middle, is_functional):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(4, 4, mask_zero=True), *middle]
    if not is_functional:
        return keras.Sequential(layers)(WORDS)
    x = words = keras.Input((None,), dtype="int32")
    for layer in layers:
        x = layer(x)
    return keras.Model(words, x).predict(WORDS, verbose=0)


def per_word(x):
    normalized = nn.layer_norm(nn.dropout(x, 0), np.ones(4, "f"), np.zeros(4, "f"))
    gated = normalized[..., :2] * ops.sigmoid(normalized[:, :, 2:])
    return ops.softmax(ops.concat_v2([gated, x], -1) @ np.eye(6, dtype="f")) + 1


def masked_mean(x, mask):
    weights = ops.cast(mask, x.dtype)[..., None]
    return ops.sum(x * weights, 1) / ops.sum(weights, 1)


@pytest.mark.parametrize("is_functional", [False, True])
def test_a_mask_passes_through_a_function_of_each_position_or_reaches_it(cpu, is_functional):
    remote, pool = partial(gradwire.tensorflow.remote, cpu), keras.layers.GlobalAveragePooling1D
    each = cpu.run(per_word(on_padded_words([], False).numpy()))
    expected = [row[words > 0].mean(0) for row, words in zip(each, WORDS, strict=True)]
    for middle in (
        [remote(per_word), pool()],
        [remote(per_word), remote(masked_mean)],
        [remote(lambda x, mask: per_word(x)), pool()],
    ):
        np.testing.assert_allclose(on_padded_words(middle, is_functional), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: ops.mean(x, 1),
        lambda x: x - ops.max(x, -2, keep_dims=True),
        lambda x: x[:, ::-1],
        lambda x: x[..., 1:, :],
        lambda x: ops.transpose(x, [0, 2, 1]),
        lambda x: x @ x,
        lambda x: ops.softmax(x[..., 0]),
        lambda x: x * np.ones((2, 1, 1, 1), "f"),
        lambda x: ops.quantize_and_dequantize_v4(x, 0.0, 0.0),
    ],
)
def test_a_function_that_would_mix_padding_in_is_an_error(cpu, fn):
    with pytest.raises(gradwire.GradwireError, match="give fn a parameter `mask`"):
        on_padded_words([gradwire.tensorflow.remote(cpu, fn)], False)


def test_inputs_with_different_masks(cpu):
    table = keras.layers.Embedding(4, 4, mask_zero=True)
    a, b = table(WORDS), table(WORDS[::-1])
    same, other, plain = gradwire.tensorflow.remote(cpu, lambda *xs: [-x for x in xs])(a, b, a * 1)
    assert same._keras_mask is a._keras_mask and other._keras_mask is b._keras_mask
    assert not hasattr(plain, "_keras_mask")
    with pytest.raises(gradwire.GradwireError, match="two Keras masks"):
        gradwire.tensorflow.remote(cpu, ops.add_v2)(a, b)
    both = gradwire.tensorflow.remote(cpu, lambda a, b, mask: ops.logical_and(*mask))(a, b)
    np.testing.assert_array_equal(both, WORDS * WORDS[::-1] > 0)
