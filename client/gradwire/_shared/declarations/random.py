"""Random numbers from Philox4x32-10, a function of the seed and of each element's position.

Block `j` has the counter (j, seed[1]) and the key seed[0], each in 64 bits, and gives four 32-bit
words. A float takes the top bits of one word, and a float64 those of two.
"""

import math
from typing import Any

import numpy as np

from gradwire._shared.declarations.op import Attr, Cost, Op, Output, Use, indices, sizes
from gradwire._shared.declarations.spec import PartialShape, product, require_dims, require_shape
from gradwire._shared.tensors import FLOAT32, FLOATS, INT64, Array, DType

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
ROUNDS = 10

# No more digits than the dtype holds, or a uniform value could round up to 1.
_DIGITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}


def digits_of(dtype: DType, normal: bool) -> int:
    return _DIGITS["float32" if normal and dtype.itemsize == 2 else dtype.name]


def _uniform(u: Use, count: int, digits: int) -> Array:
    low, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    key, stream = (int(part) % 2**64 for part in u.seed)
    blocks = np.arange(count // (2 if digits > 32 else 4) + 1, dtype=np.uint64)
    a, b, c, d = (
        blocks & low,
        blocks >> half,
        *(0 * blocks + np.uint64(stream >> s) & low for s in (0, 32)),
    )
    for turn in range(ROUNDS):
        first, second = (np.uint64(((key >> 32 * i) + turn * KEY_STEPS[i]) % 2**32) for i in (0, 1))
        left, right = a * np.uint64(MULTIPLIERS[0]), c * np.uint64(MULTIPLIERS[1])
        a, b, c, d = right >> half ^ b ^ first, right & low, left >> half ^ d ^ second, left & low
    words = [a << half | b, c << half | d] if digits > 32 else [x << half for x in (a, b, c, d)]
    values: Array = (np.stack(words, 1).ravel()[:count] >> np.uint64(64 - digits)) * 2.0**-digits
    return values


def _normal(u: Use) -> Any:
    """Box and Muller's method, on each pair of uniform values."""
    count = math.prod(u.shape)
    pairs = _uniform(u, count + count % 2, digits_of(u.dtype, True)).reshape(-1, 2)
    radii, angles = np.sqrt(-2 * np.log(1 - pairs[:, :1])), 2 * np.pi * pairs[:, 1:]
    return (radii * np.hstack([np.cos(angles), np.sin(angles)])).ravel()[:count].reshape(u.shape)


def _shape(u: Use) -> PartialShape:
    require_shape("seed", u.seed, (2,), "for its two integers")
    return require_dims("shape", u.shape)


def _cost(u: Use) -> Cost:
    size = product(u.shape.elements) or 0
    return Cost(4 * size * (u.dtype.itemsize == 2), 4 * size)


def _random(name: str, doc: str, reference: Any) -> Op:
    return Op(
        name,
        f"{doc} The same seed gives the same values, which are not TensorFlow's.",
        [sizes("shape", "A vector."), indices("seed", "[2].")],
        [Output("output", "Of that shape.", "dtype")],
        attrs=[Attr("dtype", FLOAT32, "The result's dtype.", FLOATS)],
        shape=_shape,
        examples=lambda draw: [
            {"shape": shape, "seed": seed, "dtype": draw.dtype}
            for shape, seed in [
                (list(draw.matrix), [1, 2]),
                ([3, 3], np.array([-(2**40), 2**50 + 1], INT64)),
                ([], [0, -1]),
                ([0], [0, 0]),
            ]
        ],
        reference=reference,
        cost=_cost,
    )


OPS = [
    _random(
        "StatelessRandomUniform",
        "Uniform values in [0, 1).",
        lambda u: _uniform(u, math.prod(u.shape), digits_of(u.dtype, False)).reshape(u.shape),
    ),
    _random("StatelessRandomNormal", "Standard normal values.", _normal),
]
