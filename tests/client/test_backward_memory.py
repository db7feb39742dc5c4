"""A backward pass holds what it still needs, and no more."""

import numpy as np

import gradwire
from gradwire import ops

LAYERS, ROWS, WIDTH = 12, 4096, 16


def test_a_deep_network_holds_one_activation_a_layer(cpu):
    random = np.random.default_rng(0)
    x = random.standard_normal((ROWS, WIDTH), np.float32)
    weights = [*random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / 4]

    @cpu.function
    def gradients(x, weights):
        for w in weights:
            x = ops.tanh(x @ w + ops.sum(w, 0))
        return gradwire.grad(x, weights)

    with cpu.profile() as profile:
        came = gradients(x, weights)
    assert LAYERS * x.nbytes < profile._peak_bytes < (LAYERS + 5) * x.nbytes
    # The server moves the steps that only measure, and must not give them the others' times.
    by_op = str(profile).partition("\n\n")[0].splitlines()[1:]
    seconds = {row.rsplit(None, 3)[0]: float(row.split()[-2]) for row in by_op}
    assert seconds.get("Shape", 0) == 0 < seconds["Fused"]

    layers = [x.astype(float)]
    for w in weights:
        layers.append(np.tanh(layers[-1] @ w + w.sum(0)))
    upstream = 1.0
    for i in reversed(range(LAYERS)):
        inner = upstream * (1 - layers[i + 1] ** 2)
        expected, upstream = layers[i].T @ inner + inner.sum(0), inner @ weights[i].T
        np.testing.assert_allclose(came[i], expected, atol=1e-4 * np.abs(expected).max())
