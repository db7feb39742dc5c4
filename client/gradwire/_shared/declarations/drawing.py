"""Random inputs for an op's examples."""

from typing import Any

import numpy as np

from gradwire._shared.tensors import BOOL, FLOAT32, INT32, INTEGERS, Array, DType

_WIDTH = 64


class Draw:
    """Calling it gives values of `dtype`. A typical input has about `size` of them."""

    def __init__(self, dtype: DType = FLOAT32, size: int = 256, seed: int = 0) -> None:
        self.dtype = dtype
        self.size = size
        self.random = np.random.default_rng(seed)
        # A typical matrix, and the side of a square one.
        self.matrix = max(1, size // _WIDTH), _WIDTH
        self.side = max(1, int(size**0.5))
        # A typical batch of images, in NHWC.
        side = min(16, round(size ** (1 / 3)))
        channels = max(1, min(_WIDTH, size // side**2))
        self.image = max(1, size // side**2 // channels), side, side, channels

    def __call__(self, *shape: int) -> Array:
        values = self.random.standard_normal(shape)
        if self.dtype == BOOL:
            return np.asarray(values > 0)
        return self.of(100 * values if self.dtype in INTEGERS else values)

    def of(self, values: Any) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(self.dtype)

    def positive(self, *shape: int) -> Array:
        low, high = (1, 9) if self.dtype in INTEGERS else (0.25, 2)
        return self.of(self.random.uniform(low, high, shape))

    def nonzero(self, *shape: int) -> Array:
        return self.of(self.positive(*shape) * self.random.choice([-1, 1], shape))

    def within_one(self, *shape: int) -> Array:
        return self.of(self.random.uniform(-0.9, 0.9, shape))

    def above_one(self, *shape: int) -> Array:
        return self.of(self.random.uniform(1.25, 4, shape))

    def factors(self, *shape: int) -> Array:
        """However many are multiplied, a float holds the product."""
        if self.dtype in INTEGERS:
            return self.nonzero(*shape)
        logs = self.random.standard_normal(shape) / np.sqrt(4 + np.prod(shape))
        return self.of(np.exp(logs) * self.random.choice([-1, 1], shape))

    def indices(self, limit: int, *shape: int, dtype: DType = INT32) -> Array:
        return np.asarray(self.random.integers(0, limit, shape), dtype)
