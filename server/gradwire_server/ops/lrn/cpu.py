"""Rows go through in tiles that stay in the L1 cache, so memory is read and written once."""

from typing import Any

import numpy as np
from numba import types

from gradwire._tensors import FLOAT64, Array, compute_dtype
from gradwire_server.backends import jit
from gradwire_server.backends.base import Workspace
from gradwire_server.backends.jit import FLOAT_TYPES, SIZE, compute_type, reads, writes
from gradwire_server.backends.scalars import like, narrow, widen
from gradwire_server.ops.lrn.checks import LrnAttrs
from gradwire_server.ops.lrn.cpu_math import MARGIN, invert_norms, window_sums

_TILE = 768
_SLICE = jit.SLICE // 2
# For each element of a row: five work vectors, four float64 copies and a channel number.
_BYTES_PER_CHANNEL = 9 * 8 + 4


def lrn(space: Workspace, input: Array, attrs: LrnAttrs) -> tuple[Array]:
    return (_by_rows(space, _forward, [input], attrs),)


def lrn_grad(
    space: Workspace, input_grads: Array, input_image: Array, output_image: Array, attrs: LrnAttrs
) -> tuple[Array]:
    return (_by_rows(space, _backward, [input_grads, input_image, output_image], attrs),)


def _by_rows(space: Workspace, kernel: Any, inputs: list[Array], attrs: LrnAttrs) -> Array:
    output = space.output(inputs[0].shape, inputs[0].dtype)
    if output.size == 0:
        return output
    depth = output.shape[3]
    tile = min(output.size, max(1, _TILE // depth) * depth)
    if depth > _SLICE:
        space.charge(min(space.workers, output.size // depth) * depth * _BYTES_PER_CHANNEL)
    channels = np.arange(tile, dtype=np.int32) % np.int32(min(depth, 2**31 - 1))

    def compute(arrays: list[Array]) -> bool:
        dtype = compute_dtype(arrays[0].dtype)
        work = np.zeros((5, tile + 2 * MARGIN), dtype)
        numbers = attrs.bias, attrs.alpha, attrs.beta, attrs.safe_norm
        return bool(
            kernel(*map(jit.flat, arrays), work, channels, depth, attrs.radius(depth), numbers)
        )

    matrices = [array.reshape(-1, depth) for array in (*inputs, output)]

    def run(start: int, stop: int) -> None:
        *sources, result = (matrix[start:stop] for matrix in matrices)
        if compute([*sources, result]) or result.dtype == FLOAT64:
            return
        # float32 overflowed, underflowed or met a NaN in these rows.
        with np.errstate(all="ignore"):
            rows = np.flatnonzero(~np.isfinite(result).all(axis=1))
            redone = np.empty((rows.size, depth))
            compute([*(source[rows].astype(FLOAT64) for source in sources), redone])
            result[rows] = redone.astype(result.dtype)

    jit.in_slices(space, len(matrices[0]), run, max(1, _SLICE // depth))
    return output


def _signatures(inputs: int) -> list[tuple[Any, ...]]:
    rest = (reads(types.int32), SIZE, SIZE, types.UniTuple(types.float64, 4))
    return [
        (*[reads(t)] * inputs, writes(t), writes(compute_type(t), 2), *rest) for t in FLOAT_TYPES
    ]


@jit.helper
def _norms(x: Array, work: Array, channels: Array, depth: int, radius: int, numbers: Any) -> Any:
    """1 / n and n ^ -beta for one tile."""
    squares, inverses, powers = work[0][MARGIN:], work[1][: x.size], work[2]
    for i in range(x.size):
        squares[i] = widen(x[i]) * widen(x[i])
    window_sums(work[0], inverses, channels, work[3:], depth, radius)
    bias, alpha, beta, safe = numbers
    unit = work[0, 0]
    invert_norms(
        inverses, powers, like(bias, unit), like(alpha, unit), like(beta, unit), like(safe, unit)
    )
    return inverses, powers


@jit.kernel(_signatures(1))
def _forward(
    input: Array, output: Array, work: Array, channels: Array, depth: int, radius: int, numbers: Any
) -> bool:
    """Returns whether every result is finite."""
    finite = True
    for start in range(0, input.size, channels.size):
        x, y = input[start : start + channels.size], output[start:]
        powers = _norms(x, work, channels, depth, radius, numbers)[1]
        for i in range(x.size):
            value = widen(x[i]) * powers[i]
            finite &= abs(value) < like(np.inf, value)
            y[i] = narrow(value, y)
    return finite


@jit.kernel(_signatures(3))
def _backward(
    input_grads: Array,
    input_image: Array,
    output_image: Array,
    output: Array,
    work: Array,
    channels: Array,
    depth: int,
    radius: int,
    numbers: Any,
) -> bool:
    """Returns whether every result is finite."""
    finite = True
    zero = like(0, work[0, 0])
    factor = like(2 * numbers[1] * numbers[2], zero)
    terms = work[0][MARGIN:]
    for start in range(0, output.size, channels.size):
        x = input_image[start : start + channels.size]
        g, y, dx = input_grads[start:], output_image[start:], output[start:]
        inverses, powers = _norms(x, work, channels, depth, radius, numbers)
        # A channel with no gradient contributes nothing, even where its norm is zero or NaN.
        for i in range(x.size):
            gradient = widen(g[i])
            term, direct = gradient * widen(y[i]) * inverses[i], gradient * powers[i]
            terms[i] = term if gradient != zero else zero
            powers[i] = direct if gradient != zero else zero
        sums = inverses
        window_sums(work[0], sums, channels, work[3:], depth, radius)
        for i in range(x.size):
            cross = factor * widen(x[i]) * sums[i]
            value = powers[i] - (cross if sums[i] != zero else zero)
            finite &= abs(value) < like(np.inf, value)
            dx[i] = narrow(value, dx)
    return finite
