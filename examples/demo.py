"""Runs gradwire's ops on a photograph and on text, and checks each against an independent formula.

The photograph is china.jpg from scikit-learn, by danielbuechele on Flickr (CC BY 2.0). The text is
the language reference that ships with Python, by the Python Software Foundation.
"""

import argparse
import re
import sys
import time
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from sklearn.datasets import load_sample_image

import gradwire
from gradwire import ops

random = np.random.default_rng(0)


class Checker:
    def __init__(self, client: gradwire.Client) -> None:
        self.client = client
        self.failures = 0
        print(f"{'op':28}{'result':19}{'checked against':24}{'largest error':>14}{'time':>10}")

    def __call__(
        self, op: str, expression: Any, expected: Any, against: str, allowed: float
    ) -> Any:
        """The error is a share of the largest expected value."""
        self.client.run(expression)
        started = time.perf_counter()
        result = self.client.run(expression)
        milliseconds = 1e3 * (time.perf_counter() - started)
        pairs = (
            zip(result, expected, strict=True)
            if isinstance(result, tuple)
            else [(result, expected)]
        )
        error = max(np.abs(came - right).max() / np.abs(right).max() for came, right in pairs)
        shape = list((result[0] if isinstance(result, tuple) else result).shape)
        wrong = not error <= allowed
        self.failures += wrong
        print(
            f"{op:28}{shape!s:19}{against:24}{error:14.1e}{milliseconds:7.1f} ms{' WRONG' * wrong}"
        )
        return result


def local_response_norm(x: np.ndarray) -> np.ndarray:
    squares = np.pad(x * x, [(0, 0)] * 3 + [(1, 1)])
    return x / (2 + 0.5 * (squares[..., :-2] + squares[..., 1:-1] + squares[..., 2:])) ** 0.75


def on_a_photograph(check: Checker) -> None:
    image = (load_sample_image("china.jpg")[None] / 127.5 - 1).astype(np.float32)
    upstream = random.standard_normal(image.shape, np.float32)

    # Four bits from -0.875 to 0.875: every multiple of an eighth.
    rounded = ops.quantize_and_dequantize_v4(
        image, -0.875, 0.875, num_bits=4, range_given=True, narrow_range=True
    )
    expected = np.round(image.clip(-0.875, 0.875) * 8) / 8
    check("QuantizeAndDequantizeV4", rounded, expected, "rounding in NumPy", 0)

    bounds = np.float32([0.5, 0.7, 0.9])
    passed = ops.quantize_and_dequantize_v4_grad(upstream, image, -bounds, bounds, axis=3)
    expected = upstream * (np.abs(image) <= bounds)
    check("QuantizeAndDequantizeV4Grad", passed.input_backprop, expected, "a mask in NumPy", 0)

    attrs = {"depth_radius": 1, "bias": 2.0, "alpha": 0.5, "beta": 0.75}
    exact = image.astype(np.float64)
    normalized = check(
        "LRN", ops.lrn(image, **attrs), local_response_norm(exact), "its formula", 1e-5
    )

    # Pixels do not affect each other, so one nudge of a colour serves them all.
    slopes = [
        (upstream * (local_response_norm(exact + nudge) - local_response_norm(exact - nudge))).sum(
            3
        )
        for nudge in 1e-6 * np.eye(3)
    ]
    gradient = ops.lrn_grad(upstream, image, normalized, **attrs)
    check("LRNGrad", gradient, np.stack(slopes, 3) / 2e-6, "finite differences", 1e-5)


def on_text(check: Checker) -> None:
    # Each line is a bag of words, and blank lines are empty bags.
    lines = [
        re.findall("[a-z]+", line.lower()) for text in topics.values() for line in text.split("\n")
    ]
    vocabulary, words = np.unique([word for line in lines for word in line], return_inverse=True)
    lengths = np.array([len(line) for line in lines])
    line_numbers = np.repeat(np.arange(len(lines)), lengths)

    upstream = random.standard_normal((len(lines), 64), np.float32)
    expected = np.zeros((len(vocabulary), 64))
    np.add.at(expected, words, upstream[line_numbers])
    gradient = ops.sparse_segment_sum_grad(upstream, words, line_numbers, len(vocabulary))
    check("SparseSegmentSumGrad", gradient, expected, "numpy.add.at", 1e-5)

    # Filling gives each blank line one entry, so the words after it move down one place.
    is_word = np.repeat(lengths > 0, lengths.clip(1))
    upstream = random.standard_normal(is_word.size, np.float32)
    gradients = ops.sparse_fill_empty_rows_grad(np.flatnonzero(is_word), upstream)
    expected = upstream[is_word], upstream[~is_word].sum(dtype=np.float64)
    check("SparseFillEmptyRowsGrad", gradients, expected, "indexing in NumPy", 1e-6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="a gradwire server; the default is an embedded one")
    address = parser.parse_args().address
    with gradwire.Client(address) if address else gradwire.local() as client:
        check = Checker(client)
        on_a_photograph(check)
        on_text(check)
    if check.failures:
        sys.exit(f"{check.failures} results are wrong.")
    print("\nEvery result is right. Times are whole calls, transport included.")
    print("Photograph: danielbuechele, CC BY 2.0, from scikit-learn. Text: Python's own reference.")


if __name__ == "__main__":
    main()
