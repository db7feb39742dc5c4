"""The two costly parts of LRN on the CPU, window sums and powers, as loops that vectorise."""

import math
from typing import Any

import numpy as np

from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.scalars import bit_cast, inverse_root, like

# Up to this radius, adding each neighbour beats the scalar prefix sums. Vectors that are summed
# have this many spare elements on each side.
MARGIN = 24

_LOG2_TERMS = tuple(np.float32(2 / math.log(2) / k) for k in (9, 7, 5, 3, 1))
_EXP2_TERMS = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(7, -1, -1))
_SQRT_HALF_BITS = 0x3F3504F3


# Each window is summed afresh: a running sum would carry one NaN down the whole row. All rows go as
# one long vector, with the neighbours in other rows masked out by channels[i], which is i % depth.
@jit.helper
def sum_far(
    padded: Array, far: Array, channels: Array, spare: Array, depth: int, radius: int
) -> None:
    """The part of each window that `window_sum` leaves out. `far` starts as zeros."""
    if radius > MARGIN:
        for start in range(0, far.size, depth):
            _wide_sums(padded[MARGIN + start : MARGIN + start + depth], far[start:], spare, radius)
        return
    for offset in range(3, radius + 1):
        before, after = padded[MARGIN - offset :], padded[MARGIN + offset :]
        for i in range(far.size):
            earlier = far[i] if offset > 3 else like(0, far[i])
            far[i] = earlier + _pair(before[i], after[i], channels[i], offset, depth)


@jit.inlined
def window_sum(padded: Array, far: Array, channels: Array, i: int, depth: int, radius: int) -> Any:
    """The usual radius of 2 needs no pass of its own."""
    at, reach, zero = i + MARGIN, -1 if radius > MARGIN else radius, like(0, far[i])
    own = padded[at]
    first = _pair(padded[at - 1], padded[at + 1], channels[i], 1 if reach >= 1 else depth, depth)
    second = _pair(padded[at - 2], padded[at + 2], channels[i], 2 if reach >= 2 else depth, depth)
    return (own if reach >= 0 else zero) + first + (second + far[i])


@jit.inlined
def _pair(before: Any, after: Any, channel: Any, offset: int, depth: int) -> Any:
    zero = like(0, before)
    left = before if channel >= like(offset, channel) else zero
    return left + (after if channel < like(depth - offset, channel) else zero)


@jit.helper
def _wide_sums(row: Array, sums: Array, spare: Array, radius: int) -> None:
    """In blocks as wide as a window, a window is one block's suffix and the next one's prefix."""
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


@jit.inlined
def norm_of(total: Any, numbers: Any) -> Any:
    """In float32, an n outside the safe range becomes NaN."""
    bias, alpha, _, safe = numbers
    norm = like(bias, total) + like(alpha, total) * total
    unsafe = ~((like(1 / safe, total) <= norm) & (norm <= like(safe, total)))
    return like(np.nan, total) if _is_single(total) & unsafe else norm


@jit.inlined
def has_roots(beta: float, work: Array) -> bool:
    """Whether roots give the power. In float64 n may be negative, which a beta of 1 allows."""
    return beta == 0.5 or beta == 0.75 or (beta == 1 and work.itemsize == 4)


@jit.inlined
def by_roots(norm: Any, beta: float) -> tuple[Any, Any]:
    """1 / n and n ^ -beta."""
    root = inverse_root(norm)
    rest = root if beta == 0.75 else root * root if beta == 1 else like(1, root)
    return root * root, root * np.sqrt(rest)


@jit.inlined
def by_powers(norm: Any, beta: float) -> tuple[Any, Any]:
    """1 / n and n ^ -beta."""
    inverse = like(1, norm) / norm
    if not _is_single(norm):
        return inverse, like(norm**-beta, norm)
    power = like(_exp2(np.float32(-beta) * _log2(np.float32(norm))), norm)
    return inverse, power if norm == norm else norm


@jit.inlined
def _is_single(value: Any) -> bool:
    return bool(like(1e-60, value) == 0)


@jit.inlined
def _log2(value: Any) -> Any:
    """For a positive, normal float32: its exponent, plus the atanh series of its mantissa."""
    bits = bit_cast(value)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = bit_cast(np.int32(bits - np.int32(exponent << 23)))
    t = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    return np.float32(exponent) + t * _polynomial(_LOG2_TERMS, t * t)


@jit.inlined
def _exp2(power: Any) -> Any:
    """For a float32 well inside the exponent's range."""
    # Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    shifted = power + np.float32(12582912)
    fraction = power - (shifted - np.float32(12582912))
    scale = bit_cast(np.int32((bit_cast(shifted) + 127) << 23))
    return scale * _polynomial(_EXP2_TERMS, fraction)


@jit.inlined
def _polynomial(terms: Any, x: Any) -> Any:
    total = terms[0]
    for term in terms[1:]:
        total = total * x + term
    return total
