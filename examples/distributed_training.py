"""Workers train a dense head under DistributedDataParallel, with its tables on gradwire servers.

It tells a character's category from the words and the letter triples of its name, with a table for
each. The names are those of text_classifier.py: the Unicode Character Database, by the Unicode
Consortium.

    pip install . torch
    gradwire serve --port 50051 & gradwire serve --port 50052 &
    torchrun --standalone --nproc-per-node 2 examples/distributed_training.py \
        127.0.0.1:50051 127.0.0.1:50052
"""

import argparse
import os
import unicodedata
import zlib

import numpy as np
import torch
import torch.distributed as distributed
from text_classifier import CATEGORIES, Names
from torch.nn.parallel import DistributedDataParallel
from tqdm import trange

import gradwire
import gradwire.torch

WIDTH, HIDDEN, TRIPLE_ROWS, BATCH = 16, 64, 1 << 20, 256
TABLE_RATE, HEAD_RATE = 0.3, 0.01

Bags = tuple[torch.Tensor, torch.Tensor]


class Model(torch.nn.Module):
    def __init__(self, clients: list[gradwire.Client], prefix: str, rows: dict[str, int]) -> None:
        super().__init__()
        adagrad = gradwire.optim.Adagrad(TABLE_RATE)
        # Each table lives whole on one server. The first worker to come makes it.
        self.tables = torch.nn.ModuleList(
            gradwire.torch.EmbeddingBag(
                clients[i % len(clients)], f"{prefix}/{name}", count, WIDTH, optimizer=adagrad
            )
            for i, (name, count) in enumerate(rows.items())
        )
        self.head = torch.nn.Sequential(
            torch.nn.Linear(len(rows) * WIDTH, HIDDEN),
            torch.nn.ReLU(),
            torch.nn.Linear(HIDDEN, len(CATEGORIES)),
        )

    def forward(self, features: list[Bags]) -> torch.Tensor:
        pooled = [table(*bags) for table, bags in zip(self.tables, features, strict=True)]
        return self.head(torch.cat(pooled, 1))


def triples(character: str) -> np.ndarray:
    name = f" {unicodedata.name(character, '')} ".encode()
    return np.array([zlib.crc32(name[i : i + 3]) % TRIPLE_ROWS for i in range(len(name) - 2)], int)


def with_offsets(bags: list[np.ndarray], examples: np.ndarray) -> Bags:
    chosen = [bags[i] for i in examples]
    offsets = np.cumsum([0, *map(len, chosen[:-1])])
    return torch.from_numpy(np.concatenate(chosen)), torch.from_numpy(offsets)


def train(clients: list[gradwire.Client], prefix: str, steps: int) -> None:
    rank, workers = distributed.get_rank(), distributed.get_world_size()
    names = Names()
    features, labels = (
        [names.bags, list(map(triples, names.characters))],
        torch.tensor(names.labels),
    )
    torch.manual_seed(0)
    model = Model(clients, prefix, {"words": names.rarity.size, "triples": TRIPLE_ROWS})
    # It averages the gradients, and at each of Adam's steps the tables take one of Adagrad's.
    parallel = DistributedDataParallel(model)
    adam = torch.optim.Adam(model.parameters(), HEAD_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(adam, 1.0, 0.0, steps)
    random = np.random.default_rng(0)
    for _ in trange(steps, disable=None if rank == 0 else True):
        examples = random.choice(names.train, BATCH)[rank::workers]
        logits = parallel([with_offsets(bags, examples) for bags in features])
        adam.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels[examples]).backward()
        adam.step()
        schedule.step()
    distributed.barrier()
    if rank == 0:
        with torch.no_grad():
            guesses = model([with_offsets(bags, names.test) for bags in features]).argmax(1)
        accuracy = (guesses == labels[names.test]).float().mean()
        print(f"workers: {workers}; test accuracy {accuracy:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("servers", nargs="+", metavar="ADDRESS")
    parser.add_argument("--ca", help="the authority of the servers' certificates, for TLS")
    parser.add_argument("--prefix", default="names", help="of the tables; a run goes on with them")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    access = {"token": os.environ.get("GRADWIRE_TOKEN"), "root_certificates": options.ca}
    distributed.init_process_group("gloo")
    try:
        train(
            [gradwire.Client(x, **access) for x in options.servers], options.prefix, options.steps
        )
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
