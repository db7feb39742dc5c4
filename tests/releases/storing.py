"""Trains with the client of any release, and pickles what it used: `storing.py ADDRESS FILE`."""

import pickle
import sys
from pathlib import Path

import numpy as np

import gradwire
from gradwire import nn, ops, optim

TOKEN = "secret"
STEPS = 3
TABLE = np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
HEAD = np.float32([[0.5], [-2]])
BATCH = {"ids": [1, 4, 4], "bags": [0, 0, 1]}


def train(client):
    table, head = client.variable("table", TABLE), client.variable("head", HEAD)
    half = client.variable("half", np.float16([1, 2]))
    adam = optim.Adam(0.1)

    @client.function
    def step(ids, bags):
        loss = ops.sum((nn.embedding_bag(table, ids, bags) @ head - 1) ** 2, [0, 1])
        updates = [
            optim.Adagrad(0.1).minimize(loss, [table]),
            adam.minimize(loss, [head]),
            optim.SGD(1e-4).apply(np.float16([1, 1]), half),
        ]
        return {"loss": loss, "updates": updates}

    step.publish("step", **BATCH)
    for _ in range(STEPS):
        step(**BATCH)
    return {"client": client, "head": head, "adam": adam}


if __name__ == "__main__":
    with gradwire.Client(sys.argv[1], timeout=300, token=TOKEN) as client:
        Path(sys.argv[2]).write_bytes(pickle.dumps(train(client)))
    print(gradwire.__file__)
