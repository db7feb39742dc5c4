"""A small language model that is written in Python, for texts of any length."""

import numpy as np

from gradwire import nn, ops, optim

VOCABULARY, WIDTH, HEADS = 100, 64, 4
_SHAPES = {
    "table": (VOCABULARY, WIDTH),
    **dict.fromkeys(["query", "key", "value", "mix"], (WIDTH, WIDTH)),
    **dict.fromkeys(["scale", "offset"], (WIDTH,)),
    "up": (WIDTH, 2 * WIDTH),
    "down": (2 * WIDTH, WIDTH),
    "logits": (WIDTH, VOCABULARY),
}


def batch(random, tokens, texts=4):
    """Ids and their labels."""
    return random.integers(0, VOCABULARY, (2, texts, tokens))


def step(client):
    """A function from a batch to the loss before its update."""
    random, adam = np.random.default_rng(0), optim.AdamW(1e-3)
    w = {
        name: client.variable(f"text/{name}", 0.1 * random.standard_normal(shape, np.float32))
        for name, shape in _SHAPES.items()
    }

    @client.function
    def train(ids, labels):
        x = ops.gather_v2(w["table"], ids, 0)
        by_head = [ops.shape(ids)[0], -1, HEADS, WIDTH // HEADS]
        query, key, value = (
            ops.transpose(ops.reshape(x @ w[name], by_head), [0, 2, 1, 3])
            for name in ("query", "key", "value")
        )
        scores = ops.batch_mat_mul_v2(query, key, adj_y=True) * (HEADS / WIDTH) ** 0.5
        heads = ops.transpose(ops.softmax(scores) @ value, [0, 2, 1, 3])
        x = nn.layer_norm(x + ops.reshape(heads, ops.shape(x)) @ w["mix"], w["scale"], w["offset"])
        x = x + nn.gelu(x @ w["up"]) @ w["down"]
        rows = ops.reshape(x @ w["logits"], [-1, VOCABULARY]), ops.reshape(labels, [-1])
        loss = ops.mean(ops.sparse_softmax_cross_entropy_with_logits(*rows).loss, 0)
        return loss, adam.minimize(loss)

    return lambda *batch: train(*batch)[0]
