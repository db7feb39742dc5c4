"""The two costly parts of LRN on the CPU, window sums and powers, as loops that vectorise."""

import math
from typing import Any

import numpy as np

from gradwire._tensors import Array
from gradwire_server.backends import jit
from gradwire_server.backends.scalars import bit_cast, like

# Up to this radius, adding each neighbour beats the scalar prefix sums. Vectors that are summed
# have this many spare elements on each side.
MARGIN = 24

_LOG2_TERMS = tuple(np.float32(2 / math.log(2) / k) for k in (9, 7, 5, 3, 1))
_EXP2_TERMS = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(7, -1, -1))
_SQRT_HALF_BITS = 0x3F3504F3


# Each window is summed afresh: a running sum would carry one NaN down the whole row.
@jit.helper
def window_sums(
    padded: Array, sums: Array, channels: Array, spare: Array, depth: int, radius: int
) -> None:
    """Sums over whole rows of `depth` elements. channels[i] is i % depth."""
    values = padded[MARGIN:]
    if radius > MARGIN:
        for start in range(0, sums.size, depth):
            _wide_sums(values[start : start + depth], sums[start:], spare, radius)
    elif radius == 0:
        for i in range(sums.size):
            sums[i] = values[i]
    else:
        # All rows go as one long vector, with the neighbours in other rows masked out.
        before, after = padded[MARGIN - 1 :], padded[MARGIN + 1 :]
        for i in range(sums.size):
            sums[i] = values[i] + _pair(before[i], after[i], channels[i], 1, depth)
        for offset in range(2, radius + 1):
            before, after = padded[MARGIN - offset :], padded[MARGIN + offset :]
            for i in range(sums.size):
                sums[i] += _pair(before[i], after[i], channels[i], offset, depth)


@jit.helper
def _pair(before: Any, after: Any, channel: Any, offset: int, depth: int) -> Any:
    zero = like(0, before)
    left = before if channel >= like(offset, channel) else zero
    return left + (after if channel < like(min(depth - offset, 2**31 - 1), channel) else zero)


@jit.helper
def _wide_sums(row: Array, sums: Array, spare: Array, radius: int) -> None:
    """In blocks as wide as a window, each window is one block's suffix and the next one's prefix."""
    depth, width = row.size, 2 * radius + 1
    for start in range(0, depth, width):
        block, prefixes, suffixes = row[start : start + width], spare[0][start:], spare[1][start:]
        forward = backward = like(0, row[0])
        for i in range(block.size):
            forward += block[i]
            backward += block[block.size - 1 - i]
            prefixes[i], suffixes[block.size - 1 - i] = forward, backward
    block_start = 0
    for j in range(depth):
        first, last = max(0, j - radius), min(depth - 1, j + radius)
        if first == block_start + width:
            block_start = first
        if first == block_start:
            sums[j] = spare[0, last]
        elif last < block_start + width:
            sums[j] = spare[1, first]
        else:
            sums[j] = spare[1, first] + spare[0, last]


@jit.helper
def invert_norms(sums: Array, powers: Array, bias: Any, alpha: Any, beta: Any, safe: Any) -> None:
    """Turns window sums into 1 / n, and writes n ^ -beta. In float32 an unsafe n gives NaN."""
    single = sums.itemsize == 4
    one, nan = like(1, bias), like(np.nan, bias)
    least = one / safe
    for i in range(sums.size):
        norm = bias + alpha * sums[i]
        sums[i] = nan if single & ~((least <= norm) & (norm <= safe)) else one / norm
    if beta == 0.5:
        for i in range(sums.size):
            powers[i] = np.sqrt(sums[i])
    elif beta == 0.75:
        for i in range(sums.size):
            root = np.sqrt(sums[i])
            powers[i] = root * np.sqrt(root)
    elif beta == 1:
        for i in range(sums.size):
            powers[i] = sums[i]
    elif single:
        for i in range(sums.size):
            power = _exp2(np.float32(beta) * _log2(np.float32(sums[i])))
            powers[i] = power if sums[i] == sums[i] else nan
    else:
        for i in range(sums.size):
            powers[i] = sums[i] ** beta


@jit.helper
def _log2(value: Any) -> Any:
    """For a positive, normal float32: its exponent, plus the atanh series of its mantissa."""
    bits = bit_cast(value)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = bit_cast(np.int32(bits - np.int32(exponent << 23)))
    t = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    return np.float32(exponent) + t * _polynomial(_LOG2_TERMS, t * t)


@jit.helper
def _exp2(power: Any) -> Any:
    """For a float32 well inside the exponent's range."""
    # Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    shifted = power + np.float32(12582912)
    fraction = power - (shifted - np.float32(12582912))
    scale = bit_cast(np.int32((bit_cast(shifted) + 127) << 23))
    return scale * _polynomial(_EXP2_TERMS, fraction)


@jit.helper
def _polynomial(terms: Any, x: Any) -> Any:
    total = terms[0]
    for term in terms[1:]:
        total = total * x + term
    return total
