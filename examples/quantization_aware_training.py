"""Trains a small convolutional net with LRN twice: in float32, and in 4 bits with learned ranges.

All of it runs on a gradwire server; this process only sends batches. The data is scikit-learn's
copy of the UCI handwritten digits, by E. Alpaydin and C. Kaynak (CC BY 4.0).

    pip install . matplotlib scikit-learn
    python examples/quantization_aware_training.py [--address HOST:PORT]
"""

import argparse
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import tqdm

import gradwire
from gradwire import Expression, ops, optim

BITS, BATCH, TOO_WIDE = 4, 64, 10
WEIGHT_RATE, RANGE_RATE = 0.01, 0.05
# Only a clipped value gives its bound a gradient, and a range that is too wide clips none. So the
# loss also holds this much of each bound's square, which narrows it until clipping pushes back.
PENALTY = 1e-4
SHAPES = {"first": (3, 3, 1, 16), "second": (3, 3, 16, 32), "last": (4 * 4 * 32, 10)}
CONVOLVE: dict[str, Any] = {"strides": [1, 1, 1, 1], "padding": "SAME"}
POOL: dict[str, Any] = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
LRN: dict[str, Any] = {"depth_radius": 2, "bias": 1.0, "alpha": 0.05, "beta": 0.75}

# From a tensor's name and its value to that value on its grid.
Quantizer = Callable[[str, Expression], Expression]


class Digits:
    def __init__(self) -> None:
        digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
        images, labels = np.float32(digits.images[order, :, :, None] / 16), digits.target[order]
        self.test, self.train = (images[:500], labels[:500]), (images[500:], labels[500:])

    def batches(self, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Each with the share of the learning rates that is left."""
        random = np.random.default_rng(1)
        for step in range(steps):
            chosen = random.integers(len(self.train[1]), size=BATCH)
            yield self.train[0][chosen], self.train[1][chosen], 1 - step / steps


def first_weights() -> dict[str, np.ndarray]:
    random, weights = np.random.default_rng(2), {}
    for name, shape in SHAPES.items():
        weights[name] = np.float32(random.normal(0, (2 / np.prod(shape[:-1])) ** 0.5, shape))
        weights[f"{name} bias"] = np.zeros(shape[-1], np.float32)
    return weights


def logits_of(images: Any, weights: dict[str, Any], quantized: Quantizer) -> Expression:
    def convolved(x: Any, name: str) -> Expression:
        x = ops.conv2d(x, quantized(name, weights[name]), **CONVOLVE)
        return ops.relu(ops.bias_add(x, weights[f"{name} bias"]))

    x = quantized("first output", ops.lrn(convolved(images, "first"), **LRN))
    x = quantized("second output", ops.max_pool(convolved(x, "second"), **POOL))
    x = ops.reshape(x, [-1, SHAPES["last"][0]])
    return x @ quantized("last", weights["last"]) + weights["last bias"]


def first_bounds(client: gradwire.Client, images: np.ndarray) -> dict[str, np.ndarray]:
    """Logarithms, so that none can reach zero. Weights have a -min and a max for each channel."""
    largest: dict[str, Expression] = {}

    def measured(name: str, x: Expression) -> Expression:
        rank = len(x.shape)
        each = ops.max(ops.abs(x), list(range(rank - (name in SHAPES))))
        largest[name] = ops.pack([each, each]) if name in SHAPES else each
        return x

    weights = {name: gradwire.constant(x) for name, x in first_weights().items()}
    logits_of(images, weights, measured)
    return {name: np.log(TOO_WIDE * x) for name, x in client.run(largest).items()}


class Result(NamedTuple):
    losses: list[float]
    # For each tensor, its mean bound at each step.
    bounds: dict[str, list[float]]
    accuracy: float


def train(client: gradwire.Client, digits: Digits, steps: int, *, is_quantized: bool) -> Result:
    prefix = f"digits-{secrets.token_hex(4)}/"
    first = first_bounds(client, digits.train[0]) if is_quantized else {}
    weights = {name: client.variable(prefix + name, x) for name, x in first_weights().items()}
    logs = {name: client.variable(f"{prefix}{name} range", x) for name, x in first.items()}
    bounds = {name: ops.exp(log) for name, log in logs.items()}
    means = {name: ops.mean(x, list(range(len(x.shape)))) for name, x in bounds.items()}

    def quantized(name: str, x: Expression) -> Expression:
        if (bound := bounds.get(name)) is None:
            return x
        if name not in SHAPES:
            return ops.fake_quant_with_min_max_vars(x, 0, bound, num_bits=BITS)
        # With an odd number of points, a symmetric range needs no nudge.
        return ops.fake_quant_with_min_max_vars_per_channel(
            x, -bound[0], bound[1], num_bits=BITS, narrow_range=True
        )

    @client.function
    def step(images: Expression, labels: Expression, share: Expression) -> Any:
        logits = logits_of(images, weights, quantized)
        loss = ops.mean(ops.sparse_softmax_cross_entropy_with_logits(logits, labels).loss, 0)
        penalty = sum(PENALTY * ops.sum_to_shape(ops.square(x), []) for x in bounds.values())
        gradients = gradwire.grad(loss + penalty, [weights, logs])
        parts = zip((WEIGHT_RATE, RANGE_RATE), gradients, (weights, logs), strict=True)
        return loss, means, [optim.Adam(share * rate).apply(g, x) for rate, g, x in parts if x]

    try:
        label = f"{BITS} bits" if is_quantized else "float32"
        history = [step(*batch) for batch in tqdm(digits.batches(steps), label, steps)]
        guesses = client.run(ops.arg_max(logits_of(digits.test[0], weights, quantized), 1))
    finally:
        for variable in (*weights.values(), *logs.values()):
            variable.delete()
    losses = [float(loss) for loss, _, _ in history]
    curves = {name: [float(then[name]) for _, then, _ in history] for name in bounds}
    return Result(losses, curves, float(np.mean(guesses == digits.test[1])))


def plot(results: dict[str, Result], path: Path) -> None:
    figure = Figure((11, 4), layout="constrained")
    losses = figure.add_subplot(1, 2, 1, title="Loss", xlabel="step", yscale="log")
    ranges = figure.add_subplot(1, 2, 2, title="Learned bounds", xlabel="step", yscale="log")
    for label, result in results.items():
        losses.plot(result.losses, label=label, linewidth=0.7)
        for name, curve in result.bounds.items():
            ranges.plot(curve, label=f"{name} weights" if name in SHAPES else name)
    losses.legend()
    ranges.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="a gradwire server; the default is an embedded one")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--plot", type=Path, default="quantization_aware_training.png")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error(f"--steps is {options.steps}, expected 1 or more")

    digits = Digits()
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        results = {
            label: train(client, digits, options.steps, is_quantized=label != "float32")
            for label in ("float32", f"{BITS} bits")
        }
    plot(results, options.plot)
    for label, result in results.items():
        print(f"{label}: test accuracy {result.accuracy:.1%}")
    print(f"The losses and the ranges are plotted in {options.plot}")


if __name__ == "__main__":
    main()
