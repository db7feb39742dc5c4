"""A bag-of-words classifier in NumPy whose embedding layer runs on a gradwire server.

It tells a character's category (letter, number, symbol and so on) from the words of its name. The
names and categories are the Unicode Character Database, by the Unicode Consortium, which ships with
Python. Control characters have no name, so their bags are empty.

    pip install . matplotlib
    python examples/bag_of_words.py [--address HOST:PORT]
"""

import argparse
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import gradwire
from gradwire import ops

CATEGORIES = "LMNPSZC"
WIDTH = 16
# The table's row for a bag with no words.
EMPTY = 0


class RemoteEmbedding:
    """The mean of each bag's rows. Only the rows that a batch touched come back as its gradient."""

    def __init__(self, client: gradwire.Client) -> None:
        self.client = client

    def forward(self, table: np.ndarray, bags: list[list[int]]) -> np.ndarray:
        lengths = np.array([len(bag) for bag in bags])
        places = np.repeat(np.arange(len(bags)), lengths)[:, None]
        words = np.array([word for bag in bags for word in bag], np.int64)
        filled = ops.sparse_fill_empty_rows(places, words, [len(bags)], EMPTY)
        # After filling, each bag has at least one entry.
        bag_numbers = np.repeat(np.arange(len(bags)), lengths.clip(1))
        self.table = gradwire.constant(table)
        self.means = ops.sparse_segment_mean(
            self.table, filled.output_values, bag_numbers, sparse_gradient=True
        )
        return self.client.run(self.means)

    def backward(self, upstream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The gradient does not read the table, so the table does not travel.
        return self.client.run(gradwire.grad(self.means, self.table, upstream))


class Training:
    def __init__(self, embedding: Any) -> None:
        self.embedding, self.random = embedding, np.random.default_rng(0)
        # The blocks before the East Asian scripts, whose names are mostly serial numbers.
        characters = [c for c in map(chr, range(0x3000)) if unicodedata.category(c) != "Cn"]
        vocabulary = {"": EMPTY}
        self.bags = [
            [
                vocabulary.setdefault(word, len(vocabulary))
                for word in unicodedata.name(c, "").split()
            ]
            for c in characters
        ]
        self.labels = np.array([CATEGORIES.index(unicodedata.category(c)[0]) for c in characters])
        self.test, self.train = np.split(self.random.permutation(len(characters)), [2000])
        self.table = 0.1 * self.random.standard_normal((len(vocabulary), WIDTH), np.float32)
        self.weights = 0.3 * self.random.standard_normal((WIDTH, len(CATEGORIES)), np.float32)

    def features(self, batch: np.ndarray) -> np.ndarray:
        return self.embedding.forward(self.table, [self.bags[i] for i in batch])

    def steps(self, count: int, size: int = 128, rate: float = 2.0) -> Iterator[float]:
        """Trains, and yields each step's loss."""
        for _ in range(count):
            batch = self.random.choice(self.train, size)
            features = self.features(batch)
            logits = features @ self.weights
            odds = np.exp(logits - logits.max(1, keepdims=True))
            chances = odds / odds.sum(1, keepdims=True)
            right = np.arange(size), self.labels[batch]
            yield float(-np.log(chances[right]).mean())

            chances[right] -= 1
            rows, touched = self.embedding.backward(chances @ self.weights.T / size)
            self.table[touched] -= rate * rows
            self.weights -= rate * features.T @ chances / size

    def accuracy(self) -> float:
        guesses = (self.features(self.test) @ self.weights).argmax(1)
        return float(np.mean(guesses == self.labels[self.test]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="a gradwire server; the default is an embedded one")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--plot", default="bag_of_words.png")
    options = parser.parse_args()

    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        training = Training(RemoteEmbedding(client))
        losses = list(tqdm(training.steps(options.steps), total=options.steps))
        print(f"test accuracy {training.accuracy():.1%}; the loss is plotted in {options.plot}")
    figure = Figure()
    figure.add_subplot(title="Unicode categories", xlabel="step", ylabel="loss").plot(losses)
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
