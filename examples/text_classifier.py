"""Two worker processes train one text classifier on a server, which restarts halfway.

It tells a character's category (letter, number, symbol and so on) from the words of its name, each
weighted by how rare it is. The names and categories are the Unicode Character Database, by the
Unicode Consortium, which ships with Python. Control characters have no name: their bags are empty.

    pip install . matplotlib
    python examples/text_classifier.py [--state-dir DIR]
"""

import argparse
import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import gradwire
from gradwire import nn, ops, optim

CATEGORIES = "LMNPSZC"
WIDTH, BATCH, RATE, WORKERS = 16, 128, 0.2, 2


class Names:
    def __init__(self) -> None:
        # The blocks before the East Asian scripts, whose names are mostly serial numbers.
        characters = [c for c in map(chr, range(0x3000)) if unicodedata.category(c) != "Cn"]
        self.characters = characters
        names = [unicodedata.name(c, "").split() for c in characters]
        _, words, counts = np.unique(
            [word for name in names for word in name], return_inverse=True, return_counts=True
        )
        self.bags = np.split(words, np.cumsum([len(name) for name in names])[:-1])
        self.rarity = np.log(len(names) / counts).astype(np.float32)
        self.labels = np.array([CATEGORIES.index(unicodedata.category(c)[0]) for c in characters])
        self.test, self.train = np.split(np.random.default_rng(0).permutation(len(names)), [2000])

    def batch(self, examples: np.ndarray) -> dict[str, np.ndarray]:
        bags = [self.bags[i] for i in examples]
        words = np.concatenate(bags)
        return {
            "words": words,
            "bags": np.repeat(np.arange(len(bags)), [len(bag) for bag in bags]),
            "weights": self.rarity[words],
            "labels": self.labels[examples],
        }


class Classifier:
    """The first client to come makes the variables, and the others find them."""

    def __init__(self, client: gradwire.Client, vocabulary: int) -> None:
        def variable(name: str, *shape: int) -> gradwire.Variable:
            first = 0.1 * ops.stateless_random_normal(shape, seed=[len(shape), shape[0]])
            return client.variable(f"names/{name}", first)

        self.table = variable("table", vocabulary, WIDTH)
        self.matrix = variable("matrix", WIDTH, len(CATEGORIES))
        self.bias = variable("bias", len(CATEGORIES))
        self.steps = client.variable("names/steps", 0)
        self.train, self.accuracy = client.function(self._train), client.function(self._accuracy)

    def _logits(self, words: Any, bags: Any, weights: Any, labels: Any) -> gradwire.Expression:
        count = ops.shape(labels)[0]
        means = nn.embedding_bag(self.table, words, bags, num_segments=count, weights=weights)
        return means @ self.matrix + self.bias

    def _train(self, batch: Any) -> Any:
        losses = ops.sparse_softmax_cross_entropy_with_logits(
            self._logits(**batch), batch["labels"]
        )
        loss = ops.mean(losses.loss, 0)
        # Only the table's rows that the batch reads are updated.
        return self.steps + 1, loss, self.steps.assign_add(1), optim.Adagrad(RATE).minimize(loss)

    def _accuracy(self, batch: Any) -> Any:
        is_right = ops.equal(ops.arg_max(self._logits(**batch), 1), batch["labels"])
        return ops.mean(ops.cast(is_right, np.float32), 0)


def work(address: str, worker: int, last_step: int) -> list[tuple[int, float]]:
    """Trains until the shared count of steps is there. Gives its own steps, with their losses."""
    names, done = Names(), []
    with gradwire.Client(address) as client:
        model = Classifier(client, names.rarity.size)
        step = int(model.steps.numpy())
        random = np.random.default_rng([worker, step])
        while step < last_step:
            count, loss, *_ = model.train(names.batch(random.choice(names.train, BATCH)))
            done.append((step := int(count), float(loss)))
    return done


@contextlib.contextmanager
def serving(state_dir: str) -> Iterator[str]:
    """Gives the address of a server, which saves its variables when it stops."""
    command = [sys.executable, "-m", "gradwire_server", "serve", "--port=0"]
    with subprocess.Popen(
        [*command, f"--state-dir={state_dir}"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout is not None
            if not (line := server.stdout.readline()):
                sys.exit("The server did not start.")
            yield line.split()[-1]
        finally:
            server.terminate()


def train(
    address: str, workers: ProcessPoolExecutor, steps: int, done: list[list[tuple[int, float]]]
) -> float:
    """Adds each worker's steps to `done`, and gives the accuracy on names that none has seen."""
    names = Names()
    with gradwire.Client(address) as client:
        model = Classifier(client, names.rarity.size)
        first = int(model.steps.numpy())
        running = [workers.submit(work, address, i, first + steps) for i in range(WORKERS)]
        with tqdm(desc=f"from step {first}", initial=first, total=first + steps) as bar:
            while wait(running, 0.1).not_done:
                bar.update(min(bar.total, int(model.steps.numpy())) - bar.n)
            for own, future in zip(done, running, strict=True):
                own += future.result()
            bar.update(bar.total - bar.n)
        return float(model.accuracy(names.batch(names.test)))


def plot(done: list[list[tuple[int, float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure()
    axes = figure.add_subplot(title="Unicode categories", xlabel="step", ylabel="loss")
    for worker, own in enumerate(done):
        axes.plot(*np.reshape(own, (-1, 2)).T, ".", markersize=3, label=f"worker {worker}")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--state-dir", help="keep the model here; the next run goes on from it")
    parser.add_argument("--address", help="train on this server instead, with no restart")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--plot", type=Path, default="text_classifier.png")
    options = parser.parse_args()

    done: list[list[tuple[int, float]]] = [[] for _ in range(WORKERS)]
    # gRPC does not survive a fork.
    workers = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"))
    with workers, tempfile.TemporaryDirectory() as spare:
        if options.address:
            accuracy = train(options.address, workers, options.steps, done)
        else:
            for steps in (options.steps // 2, -(-options.steps // 2)):
                with serving(options.state_dir or spare) as address:
                    accuracy = train(address, workers, steps, done)
    plot(done, options.plot)
    print(f"test accuracy {accuracy:.1%}; the loss is plotted in {options.plot}")
    print("Names: the Unicode Character Database, by the Unicode Consortium.")


if __name__ == "__main__":
    main()
