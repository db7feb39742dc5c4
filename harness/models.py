"""The workloads of whole steps, in gradwire and in PyTorch. docs/performance.md describes them."""

from itertools import pairwise

import numpy as np

from gradwire import Table, Variable, nn, ops, optim

WIDTHS, BATCH, MLP_RATE = (784, 1024, 1024, 10), 256, 1e-3
ROWS, ROW_WIDTH, BAGS, EXAMPLES, TABLE_RATE = 10_000_000, 32, 8, 2048, 0.01
HEAD_WIDTHS = (BAGS * ROW_WIDTH, 128, 64, 1)


def layers(widths, random):
    """Each layer's matrix and bias."""
    shapes = [x for rows, columns in pairwise(widths) for x in ((rows, columns), (columns,))]
    return [random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]


def through(weights, x, relu):
    for layer in range(0, len(weights), 2):
        x = (relu(x) if layer else x) @ weights[layer] + weights[layer + 1]
    return x


def through_pytorch(weights, x):
    for layer in range(0, len(weights), 2):
        x = weights[layer + 1].addmm(x.relu() if layer else x, weights[layer])
    return x


def mlp_batch(random, size=BATCH):
    return random.standard_normal((size, WIDTHS[0]), np.float32), random.integers(0, 10, size)


def mlp_arrays():
    """The weights, then a batch of images and their labels."""
    random = np.random.default_rng(0)
    return layers(WIDTHS, random), *mlp_batch(random)


def mlp_loss(weights, x, labels):
    logits = through(weights, x, ops.relu)
    return ops.mean(ops.sparse_softmax_cross_entropy_with_logits(logits, labels).loss, 0)


def mlp_step(client, arrays):
    """Like each `..._step`, a function from a batch to the loss before its update."""
    weights = [client.variable(f"mlp/{number}", x) for number, x in enumerate(arrays)]
    adam = optim.Adam(MLP_RATE)

    @client.function
    def step(images, labels):
        loss = mlp_loss(weights, images, labels)
        return loss, adam.minimize(loss)

    return lambda *batch: step(*batch)[0]


def mlp_step_in_pytorch(arrays, device="cpu"):
    import torch

    weights = [torch.tensor(array, requires_grad=True, device=device) for array in arrays]
    adam = torch.optim.Adam(weights, MLP_RATE, fused=True)

    def step(*batch):
        images, labels = (torch.from_numpy(x).to(device) for x in batch)
        loss = torch.nn.functional.cross_entropy(through_pytorch(weights, images), labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    return step


def raw_batch(random, size=EXAMPLES):
    """Keys of 64 bits, the bag of each, their weights, and a label for each example."""
    bags = np.repeat(np.arange(size * BAGS, dtype=np.int32), random.integers(0, 21, size * BAGS))
    keys = random.zipf(1.1, bags.size).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    labels = random.integers(0, 2, (size, 1)).astype(np.float32)
    return keys.view(np.int64), bags, random.random(bags.size, np.float32), labels


def with_hashed_ids(batch, rows=ROWS):
    return (batch[0].view(np.uint64) % np.uint64(rows)).astype(np.int32), *batch[1:]


def recommender_batch(random, rows=ROWS, size=EXAMPLES):
    return with_hashed_ids(raw_batch(random, size), rows)


def first_table(rows=ROWS):
    return 0.01 * ops.stateless_random_normal([rows, ROW_WIDTH], seed=[1, 0])


def recommender_step(client, first_rows, arrays, prefix="shop"):
    """`first_rows` may also be the table itself."""
    is_table = isinstance(first_rows, (Table, Variable))
    table = first_rows if is_table else client.variable(f"{prefix}/table", first_rows)
    head = [client.variable(f"{prefix}/{number}", x) for number, x in enumerate(arrays)]
    adagrad = optim.Adagrad(TABLE_RATE)

    @client.function
    def step(ids, bags, weights, labels):
        count = BAGS * ops.shape(labels)[0]
        x = nn.embedding_bag(table, ids, bags, num_segments=count, weights=weights, combiner="sum")
        logits = through(head, ops.reshape(x, [-1, HEAD_WIDTHS[0]]), ops.relu)
        loss = ops.mean(nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits), [0, 1])
        return loss, adagrad.minimize(loss)

    return lambda *batch: step(*batch)[0]


def with_offsets(batch):
    """A batch as PyTorch's bags take it."""
    import torch

    ids, bags, weights, labels = batch
    offsets = np.searchsorted(bags, np.arange(len(labels) * BAGS + 1)).astype(np.int32)
    return tuple(map(torch.from_numpy, (ids, offsets, weights, labels)))


def recommender_step_in_pytorch(rows, arrays, device="cpu", fused_table=None):
    """It takes batches `with_offsets`. A `fused_table` updates itself."""
    import torch

    head = [torch.tensor(array, requires_grad=True, device=device) for array in arrays]
    # Its fused Adagrad has long been for the CPU alone.
    optimizers = [torch.optim.Adagrad(head, TABLE_RATE, fused=device == "cpu" or None)]
    if (table := fused_table) is None:
        table = torch.nn.EmbeddingBag.from_pretrained(
            torch.tensor(rows), freeze=False, mode="sum", sparse=True, include_last_offset=True
        ).to(device)
        optimizers.append(torch.optim.Adagrad(table.parameters(), TABLE_RATE))
    torch.sparse.check_sparse_tensor_invariants.disable()

    def step(*batch):
        ids, offsets, weights, labels = (x.to(device) for x in batch)
        logits = through_pytorch(head, table(ids, offsets, weights).view(len(labels), -1))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    return step


def mlp_in_pytorch(arrays):
    """A function from a batch to the loss and every gradient."""
    import torch

    weights = [torch.tensor(array, requires_grad=True) for array in arrays]

    def gradients(images, labels):
        x = through_pytorch(weights, torch.from_numpy(images))
        loss = torch.nn.functional.cross_entropy(x, torch.from_numpy(labels))
        return loss.detach(), torch.autograd.grad(loss, weights)

    return gradients
