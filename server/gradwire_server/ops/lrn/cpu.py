"""Rows go through in tiles that stay in the L1 cache, so memory is read and written once."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types

from gradwire._shared.tensors import FLOAT64, Array, compute_dtype
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLOAT_TYPES, SIZE, compute_type, reads, writes
from gradwire_server.cpu.scalars import like, narrow, widen
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.lrn.attrs import radius_within, safe_norm
from gradwire_server.ops.lrn.cpu_math import (
    MARGIN,
    by_powers,
    by_roots,
    has_roots,
    norm_of,
    sum_far,
    window_sum,
)

_TILE = 384
_SLICE = jit.SLICE // 2
# For each element of a row: seven work vectors, four float64 copies and a channel number.
_BYTES_PER_CHANNEL = 11 * 8 + 4


def normalize(space: Workspace, attrs: Any, *images: Array) -> None:
    _by_rows(space, _forward if len(images) == 2 else _backward, attrs, *images)


def window_sums(space: Workspace, attrs: Any, input: Array, output: Array) -> None:
    # The kernel ignores them.
    numbers = SimpleNamespace(depth_radius=attrs.depth_radius, bias=0.0, alpha=1.0, beta=1.0)
    _by_rows(space, _window_sums, numbers, input, output)


def _by_rows(space: Workspace, kernel: Any, attrs: Any, *images: Array) -> None:
    output = images[-1]
    depth = output.shape[3]
    tile = min(output.size, max(1, _TILE // depth) * depth)
    if depth > _SLICE:
        space.charge(min(space.workers, output.size // depth) * depth * _BYTES_PER_CHANNEL)
    channels = np.arange(tile, dtype=np.int32) % np.int32(depth)

    def compute(arrays: list[Array]) -> bool:
        dtype = compute_dtype(arrays[0].dtype)
        work = np.zeros((7, tile + 2 * MARGIN), dtype)
        numbers = attrs.bias, attrs.alpha, attrs.beta, safe_norm(attrs)
        return bool(
            kernel(
                *map(jit.flat, arrays), work, channels, depth, radius_within(attrs, depth), numbers
            )
        )

    matrices = [array.reshape(-1, depth) for array in images]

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


def _signatures(inputs: int) -> list[tuple[Any, ...]]:
    rest = (reads(types.int32), SIZE, SIZE, types.UniTuple(types.float64, 4))
    return [
        (*[reads(t)] * inputs, writes(t), writes(compute_type(t), 2), *rest) for t in FLOAT_TYPES
    ]


@jit.helper
def _find_norms(
    x: Array, work: Array, channels: Array, depth: int, radius: int, numbers: Any
) -> None:
    """Puts a tile's n in work[6]. In one loop with its powers, AVX2 would run out of registers."""
    squares, far, norms = work[0], work[1][: x.size], work[6]
    for i in range(x.size):
        squares[i + MARGIN] = widen(x[i]) * widen(x[i])
    sum_far(squares, far, channels, work[4:], depth, radius)
    for i in range(x.size):
        norms[i] = norm_of(window_sum(squares, far, channels, i, depth, radius), numbers)


@jit.inlined
def _store(value: Any, output: Array, i: int) -> bool:
    output[i] = narrow(value, output)
    return bool(abs(value) < like(np.inf, value))


@jit.kernel(_signatures(1))
def _forward(
    input: Array, output: Array, work: Array, channels: Array, depth: int, radius: int, numbers: Any
) -> bool:
    """Returns whether every result is finite."""
    finite, beta, norms = True, numbers[2], work[6]
    for start in range(0, input.size, channels.size):
        x, y = input[start : start + channels.size], output[start:]
        _find_norms(x, work, channels, depth, radius, numbers)
        # Two loops, because a choice inside one would compute both powers.
        if has_roots(beta, work):
            for i in range(x.size):
                finite &= _store(widen(x[i]) * by_roots(norms[i], beta)[1], y, i)
        else:
            for i in range(x.size):
                finite &= _store(widen(x[i]) * by_powers(norms[i], beta)[1], y, i)
    return finite


@jit.inlined
def _shares(gradient: Any, y: Any, inverse: Any, power: Any) -> tuple[Any, Any]:
    """What a channel adds to its own gradient and its window's: nothing if it has no gradient."""
    direct, term, zero = gradient * power, gradient * y * inverse, like(0, gradient)
    return (direct, term) if gradient != zero else (zero, zero)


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
    finite, beta, zero = True, numbers[2], like(0, work[0, 0])
    factor = like(2 * numbers[1] * beta, zero)
    direct, terms, norms = work[2], work[3], work[6]
    for start in range(0, output.size, channels.size):
        x = input_image[start : start + channels.size]
        g, y, dx = input_grads[start:], output_image[start:], output[start:]
        _find_norms(x, work, channels, depth, radius, numbers)
        if has_roots(beta, work):
            for i in range(x.size):
                inverse, power = by_roots(norms[i], beta)
                direct[i], terms[i + MARGIN] = _shares(widen(g[i]), widen(y[i]), inverse, power)
        else:
            for i in range(x.size):
                inverse, power = by_powers(norms[i], beta)
                direct[i], terms[i + MARGIN] = _shares(widen(g[i]), widen(y[i]), inverse, power)
        far = work[1][: x.size]
        sum_far(terms, far, channels, work[4:], depth, radius)
        for i in range(x.size):
            total = window_sum(terms, far, channels, i, depth, radius)
            cross = factor * widen(x[i]) * total
            finite &= _store(direct[i] - (cross if total != zero else zero), dx, i)
    return finite


@jit.kernel(_signatures(1))
def _window_sums(
    input: Array, output: Array, work: Array, channels: Array, depth: int, radius: int, numbers: Any
) -> bool:
    """Returns whether every result is finite."""
    finite, terms = True, work[0]
    for start in range(0, input.size, channels.size):
        x, y = input[start : start + channels.size], output[start:]
        for i in range(x.size):
            terms[i + MARGIN] = widen(x[i])
        far = work[1][: x.size]
        sum_far(terms, far, channels, work[4:], depth, radius)
        for i in range(x.size):
            finite &= _store(window_sum(terms, far, channels, i, depth, radius), y, i)
    return finite
