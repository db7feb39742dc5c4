"""The training workloads in TensorFlow, JAX and FBGEMM, each in its fastest form that we know."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import pinn
from harness import convnet, models

Step = Callable[..., float]

_BETAS, _ADAM_EPS, _ADAGRAD_EPS = (0.9, 0.999), 1e-8, 1e-10


def mlp_in_tensorflow(arrays: list[np.ndarray]) -> Step:
    import tensorflow as tf

    weights = list(map(tf.Variable, arrays))
    means, squares = ([tf.Variable(0 * x) for x in arrays] for _ in range(2))
    count = tf.Variable(0.0)
    signature = tf.TensorSpec([None, models.WIDTHS[0]]), tf.TensorSpec([None], tf.int64)

    @tf.function(input_signature=signature)
    def step(images: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = models.through(weights, images, tf.nn.relu)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        steps = count.assign_add(1)
        powers = [beta**steps for beta in _BETAS]
        # TensorFlow adds its epsilon before it corrects the bias.
        eps = _ADAM_EPS * tf.sqrt(1 - powers[1])
        for x, m, v, g in zip(weights, means, squares, tape.gradient(loss, weights), strict=True):
            tf.raw_ops.ResourceApplyAdam(
                **{"var": x.handle, "m": m.handle, "v": v.handle, "grad": g, "epsilon": eps},
                **dict(zip(("beta1_power", "beta2_power"), powers, strict=True)),
                **dict(zip(("beta1", "beta2"), _BETAS, strict=True)),
                lr=models.MLP_RATE,
            )
        return loss

    return lambda *batch: float(step(*batch))


def mlp_in_jax(arrays: list[np.ndarray]) -> Step:
    import jax
    import jax.numpy as jnp

    def loss_of(weights: Any, images: Any, labels: Any) -> Any:
        logs = jax.nn.log_softmax(models.through(weights, images, jax.nn.relu))
        return -jnp.take_along_axis(logs, labels[:, None], 1).mean()

    return _adam_in_jax(loss_of, arrays, models.MLP_RATE)


def pinn_in_jax() -> Step:
    import jax
    import jax.numpy as jnp

    def loss_of(weights: Any, points: Any) -> Any:
        slopes = jax.grad(lambda x: models.through(weights, x, jnp.tanh).sum())
        xx, yy = (jax.grad(lambda x, i=i: slopes(x)[:, i].sum())(points)[:, i] for i in range(2))
        return jnp.square(xx + yy - 1).mean()

    return _adam_in_jax(loss_of, pinn.arrays(), pinn.RATE)


def _adam_in_jax(loss_of: Callable[..., Any], arrays: list[np.ndarray], first_rate: float) -> Step:
    import jax
    import jax.numpy as jnp

    def update(state: Any, *batch: Any) -> Any:
        (weights, means, squares, count), (a, b) = state, _BETAS
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        means = jax.tree.map(lambda m, g: a * m + (1 - a) * g, means, gradients)
        squares = jax.tree.map(lambda v, g: b * v + (1 - b) * g * g, squares, gradients)
        rate, scale = first_rate / (1 - a**count), (1 - b**count) ** -0.5
        weights = jax.tree.map(
            lambda x, m, v: x - rate * m / (jnp.sqrt(v) * scale + _ADAM_EPS),
            weights,
            means,
            squares,
        )
        return (weights, means, squares, count + 1), loss

    compiled = jax.jit(update, donate_argnums=0)
    state = *([jnp.array(scale * x) for x in arrays] for scale in (1, 0, 0)), jnp.float32(1)

    def step(*batch: np.ndarray) -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, *batch))
        return float(loss)

    return step


def recommender_in_tensorflow(rows: np.ndarray, arrays: list[np.ndarray]) -> Step:
    import tensorflow as tf

    table, *head = map(tf.Variable, [rows, *arrays])
    table_sum, *sums = (tf.Variable(tf.zeros_like(x)) for x in [table, *head])
    vectors = [tf.TensorSpec([None], dtype) for dtype in (tf.int32, tf.int32, tf.float32)]
    settings = {"lr": models.TABLE_RATE, "epsilon": _ADAGRAD_EPS}

    @tf.function(input_signature=[*vectors, tf.TensorSpec([None, 1])])
    def step(ids: Any, bags: Any, weights: Any, labels: Any) -> Any:
        unique, places = tf.unique(ids)
        read = table.sparse_read(unique)
        with tf.GradientTape() as tape:
            tape.watch(read)
            terms = tf.gather(read, places) * weights[:, None]
            x = tf.math.unsorted_segment_sum(terms, bags, models.BAGS * tf.shape(labels)[0])
            logits = models.through(head, tf.reshape(x, [-1, models.HEAD_WIDTHS[0]]), tf.nn.relu)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
        for_rows, for_head = tape.gradient(loss, [read, head])
        tf.raw_ops.ResourceSparseApplyAdagradV2(
            var=table.handle,
            accum=table_sum.handle,
            grad=tf.convert_to_tensor(for_rows),
            indices=unique,
            **settings,
        )
        for x, total, g in zip(head, sums, for_head, strict=True):
            tf.raw_ops.ResourceApplyAdagradV2(var=x.handle, accum=total.handle, grad=g, **settings)
        return loss

    return lambda *batch: float(step(*batch))


def convnet_in_tensorflow(arrays: list[np.ndarray], *, lrn_by_hand: bool = False) -> Step:
    import tensorflow as tf

    variables, speeds = ([tf.Variable(scale * x) for x in arrays] for scale in (1, 0))
    sums, side = convnet.band(len(arrays[1])), convnet.SIDE

    def on_grid(w: Any) -> Any:
        # Its own ops for a range in each channel are slower than this.
        step = tf.reduce_max(tf.abs(w), list(range(len(w.shape) - 1))) / convnet.STEPS
        return w + tf.stop_gradient(tf.round(w / step) * step - w)

    def lrn(x: Any) -> Any:
        if not lrn_by_hand:
            return tf.nn.lrn(x, **convnet.LRN)
        root = tf.math.rsqrt(tf.square(x) @ sums + convnet.LRN["bias"])
        return x * (root * tf.sqrt(root))

    def layer(x: Any, filter: Any, bias: Any) -> Any:
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, filter, **convnet.CONVOLVE), bias))

    signature = tf.TensorSpec([None, side, side, 3]), tf.TensorSpec([None], tf.int64)

    @tf.function(input_signature=signature)
    def step(images: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            w = [x if len(x.shape) == 1 else on_grid(x) for x in variables]
            x = lrn(tf.nn.max_pool(layer(images, *w[:2]), **convnet.POOL))
            x = tf.nn.max_pool(lrn(layer(x, *w[2:4])), **convnet.POOL)
            logits = models.through(w[4:], tf.reshape(x, [-1, w[4].shape[0]]), tf.nn.relu)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for x, speed, g in zip(variables, speeds, tape.gradient(loss, variables), strict=True):
            tf.raw_ops.ResourceApplyMomentum(
                var=x.handle, accum=speed.handle, lr=convnet.RATE, grad=g, momentum=convnet.MOMENTUM
            )
        return loss

    return lambda *batch: float(step(*batch))


def recommender_in_fbgemm(rows: np.ndarray, arrays: list[np.ndarray]) -> Step:
    """Its fused table, under PyTorch's head. It takes batches `with_offsets`."""
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(*rows.shape, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
        learning_rate=models.TABLE_RATE,
        eps=_ADAGRAD_EPS,
        stochastic_rounding=False,
    )
    table.split_embedding_weights()[0].copy_(torch.from_numpy(rows))
    return models.recommender_step_in_pytorch(rows, arrays, fused_table=table)
