"""The example of quantization-aware training, beside the same net trained in TensorFlow."""

import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from examples import quantization_aware_training as example
from harness.servers import environment

STEPS = 1000


def logits_in_tensorflow(images, weights, logs):
    def quantized(name, x):
        bound, ops = tf.exp(logs[name]), tf.quantization
        if name not in example.SHAPES:
            return ops.fake_quant_with_min_max_vars(x, 0.0, bound, example.BITS)
        return ops.fake_quant_with_min_max_vars_per_channel(
            x, -bound[0], bound[1], example.BITS, True
        )

    def convolved(x, name):
        x = tf.nn.conv2d(x, quantized(name, weights[name]), **example.CONVOLVE)
        return tf.nn.relu(x + weights[f"{name} bias"])

    x = quantized("first output", tf.nn.lrn(convolved(images, "first"), **example.LRN))
    x = quantized("second output", tf.nn.max_pool(convolved(x, "second"), **example.POOL))
    return tf.reshape(x, [len(x), -1]) @ quantized("last", weights["last"]) + weights["last bias"]


def train_in_tensorflow(digits, first_bounds):
    weights, logs = tf.nest.map_structure(tf.Variable, (example.first_weights(), first_bounds))
    groups = [(example.WEIGHT_RATE, x) for x in weights.values()]
    groups += [(example.RANGE_RATE, x) for x in logs.values()]
    moments = [(tf.Variable(0 * x), tf.Variable(0 * x)) for _, x in groups]

    @tf.function
    def step(images, labels, share, count):
        with tf.GradientTape() as tape:
            logits = logits_in_tensorflow(images, weights, logs)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            squares = sum(tf.reduce_sum(tf.exp(2 * x)) for x in logs.values())
            total = loss + example.PENALTY * squares
        gradients = tape.gradient(total, [x for _, x in groups])
        for (rate, x), (m, v), g in zip(groups, moments, gradients, strict=True):
            mean = m.assign(0.9 * m + 0.1 * g) / (1 - 0.9**count)
            square = v.assign(0.999 * v + 0.001 * g * g) / (1 - 0.999**count)
            x.assign_sub(share * rate * mean / (tf.sqrt(square) + 1e-8))
        return loss

    losses = [
        float(step(images, labels, np.array(share, "f4"), np.array(count, "f4")))
        for count, (images, labels, share) in enumerate(digits.batches(STEPS), 1)
    ]
    guesses = np.argmax(logits_in_tensorflow(digits.test[0], weights, logs), 1)
    bounds = {name: np.exp(x).mean() for name, x in logs.items()}
    return losses, bounds, np.mean(guesses == digits.test[1])


@pytest.mark.slow
def test_ranges_shrink_and_accuracy_is_tensorflows(cpu):
    digits = example.Digits()
    first = example.first_bounds(cpu, digits.train[0])
    np.testing.assert_allclose(
        np.exp(first["last"][1]), 10 * np.abs(example.first_weights()["last"]).max(0), rtol=1e-5
    )
    ours = example.train(cpu, digits, STEPS, is_quantized=True)
    losses, bounds, accuracy = train_in_tensorflow(digits, first)
    # Rounding breaks the many ties in the pools differently, so the curves part at once.
    np.testing.assert_allclose(ours.losses[0], losses[0], rtol=1e-4)
    for name, curve in ours.bounds.items():
        assert curve[-1] < curve[0] / 3, name
        assert 1 / 1.5 < curve[-1] / bounds[name] < 1.5, name
    assert ours.accuracy > 0.97
    assert abs(ours.accuracy - accuracy) <= 0.01 + 1e-9


def test_the_script_needs_no_framework_and_leaves_no_variable(server, cpu, tmp_path):
    flags = f"--address={server.address}", "--steps=5", f"--plot={tmp_path}/plot.png"
    command = [sys.executable, "-X", "importtime", example.__file__, *flags]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert re.findall(r"(.+): test accuracy [\d.]+%", run.stdout) == ["float32", "4 bits"]
    assert "gradwire" in run.stderr
    assert not re.search(r"\| +(torch|tensorflow|jax)$", run.stderr, re.M)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert cpu.variables("digits") == {}
