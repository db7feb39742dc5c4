"""The convolutional workload, in gradwire and in PyTorch. docs/performance.md describes it."""

import numpy as np

from gradwire import ops, optim
from harness.models import layers, through, through_pytorch

SIDE, CHANNELS, BATCH, RATE, MOMENTUM = 32, 64, 64, 0.01, 0.9
LRN = {"depth_radius": 4, "bias": 1.0, "alpha": 0.001 / 9, "beta": 0.75}
CONVOLVE = {"strides": [1, 1, 1, 1], "padding": "SAME"}
POOL = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
# Each output channel's weights lie on a grid of this many steps from 0 to the largest of them.
STEPS = 127


def arrays(random, channels=CHANNELS):
    """Each layer's weights and bias. Filters are in TensorFlow's layout."""
    found = []
    for depth in (3, channels):
        matrix, bias = layers((25 * depth, channels), random)
        found += [matrix.reshape(5, 5, depth, channels), bias]
    return found + layers((channels * (SIDE // 4) ** 2, 6 * channels, 3 * channels, 10), random)


def batch(random, size=BATCH):
    return random.standard_normal((size, SIDE, SIDE, 3), np.float32), random.integers(0, 10, size)


def quantized(w):
    return ops.quantize_and_dequantize_v4(w, 0, 0, narrow_range=True, axis=len(w.shape) - 1)


def step(client, first):
    variables = [client.variable(f"convnet/{number}", x) for number, x in enumerate(first)]
    sgd = optim.SGD(RATE, MOMENTUM)

    @client.function
    def train(images, labels):
        w = [x if len(x.shape) == 1 else quantized(x) for x in variables]
        x = ops.relu(ops.bias_add(ops.conv2d(images, w[0], **CONVOLVE), w[1]))
        x = ops.lrn(ops.max_pool(x, **POOL), **LRN)
        x = ops.relu(ops.bias_add(ops.conv2d(x, w[2], **CONVOLVE), w[3]))
        x = ops.max_pool(ops.lrn(x, **LRN), **POOL)
        logits = through(w[4:], ops.reshape(x, [-1, w[4].shape[0]]), ops.relu)
        loss = ops.mean(ops.sparse_softmax_cross_entropy_with_logits(logits, labels).loss, 0)
        return loss, sgd.minimize(loss)

    return lambda *batch: train(*batch)[0]


def band(channels):
    """The squares times this matrix are LRN's scaled sums."""
    apart = np.subtract.outer(*[np.arange(channels)] * 2)
    return np.float32(LRN["alpha"] * (abs(apart) <= LRN["depth_radius"]))


def step_in_pytorch(first, device="cpu", lrn_by_hand=False):
    import torch
    from torch.nn import functional

    def parameter(array):
        x = torch.tensor(array, device=device)
        if x.ndim == 4:
            x = x.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return x.requires_grad_()

    def on_grid(w):
        axis = 0 if w.ndim == 4 else 1
        high = w.detach().abs().amax([other for other in range(w.ndim) if other != axis])
        zeros = torch.zeros_like(high, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(w, high / STEPS, zeros, axis, -STEPS, STEPS)

    def lrn(x):
        if lrn_by_hand:
            x = x.permute(0, 2, 3, 1)
            root = (x.square() @ sums + LRN["bias"]).rsqrt()
            return (x * (root * root.sqrt())).permute(0, 3, 1, 2)
        size = 2 * LRN["depth_radius"] + 1
        return functional.local_response_norm(
            x, size, size * LRN["alpha"], LRN["beta"], LRN["bias"]
        )

    def pool(x):
        return functional.max_pool2d(x, 3, 2, ceil_mode=True)

    variables, sums = list(map(parameter, first)), torch.tensor(band(len(first[1])), device=device)
    sgd = torch.optim.SGD(variables, RATE, MOMENTUM, fused=True)

    def train(*batch):
        images, labels = (torch.from_numpy(x).to(device) for x in batch)
        w = [x if x.ndim == 1 else on_grid(x) for x in variables]
        x = lrn(pool(functional.conv2d(images.permute(0, 3, 1, 2), *w[:2], padding=2).relu_()))
        x = pool(lrn(functional.conv2d(x, *w[2:4], padding=2).relu_()))
        logits = through_pytorch(w[4:], x.permute(0, 2, 3, 1).flatten(1))
        loss = functional.cross_entropy(logits, labels)
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        return loss.item()

    return train
