from typing import Any

import numpy as np
from numba import types

from gradwire._shared.declarations.random import KEY_STEPS, MULTIPLIERS, ROUNDS
from gradwire._shared.tensors import Array
from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import FLAG, SIZE, reads, writes
from gradwire_server.cpu.scalars import cosine_of_turns, like, line_length, log
from gradwire_server.cpu.vectors import on_stack
from gradwire_server.device.interface import Workspace

# Blocks whose words stay in the L1 cache.
_TILE = 256
_new_tile = on_stack(4 * _TILE)
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


def draw(space: Workspace, seed: Array, digits: int, normal: bool, output: Array) -> None:
    tiles = -(-output.nbytes // (16 * _TILE))
    space.launch(tiles, jit.SLICE // (16 * _TILE), _draw, seed, output.ravel(), digits, normal)


@jit.inlined_exactly
def _philox(block: Any, stream: Any, key: Any) -> Any:
    a, b, c, d = block & _LOW, block >> _HALF, stream & _LOW, stream >> _HALF
    for turn in range(ROUNDS):
        first = (key + np.uint64(turn * KEY_STEPS[0])) & _LOW
        second = ((key >> _HALF) + np.uint64(turn * KEY_STEPS[1])) & _LOW
        left, right = a * np.uint64(MULTIPLIERS[0]), c * np.uint64(MULTIPLIERS[1])
        a, b, c, d = (
            right >> _HALF ^ b ^ first,
            right & _LOW,
            left >> _HALF ^ d ^ second,
            left & _LOW,
        )
    return a, b, c, d


@jit.shared((reads(types.int64), writes(t), SIZE, FLAG) for t in jit.WIDE_FLOAT_TYPES)
def _draw(seed: Array, output: Array, digits: int, normal: bool, start: int, stop: int) -> None:
    """Over tiles."""
    words, tile = _new_tile(np.uint32(0)), _new_tile(output)
    key, stream, unit = np.uint64(seed[0]), np.uint64(seed[1]), like(1 / (1 << digits), tile[0])
    per_block = line_length(output) // 4
    for number in range(start, stop):
        at = number * per_block * _TILE
        target = output[at : at + per_block * _TILE]
        blocks = (target.size + per_block - 1) // per_block
        for j in range(blocks):
            a, b, c, d = _philox(np.uint64(at // per_block + j), stream, key)
            words[4 * j], words[4 * j + 1], words[4 * j + 2], words[4 * j + 3] = a, b, c, d
        if per_block == 4:
            for i in range(4 * blocks):
                tile[i] = like(np.int32(words[i] >> np.uint32(32 - digits)), unit) * unit
        else:
            for i in range(2 * blocks):
                word = np.uint64(words[2 * i]) << _HALF | np.uint64(words[2 * i + 1])
                tile[i] = like(np.int64(word >> np.uint64(64 - digits)), unit) * unit
        for i in range(per_block * blocks // 2 if normal else 0):
            radius, turns = (
                np.sqrt(like(-2, unit) * log(like(1, unit) - tile[2 * i])),
                tile[2 * i + 1],
            )
            tile[2 * i] = radius * cosine_of_turns(turns)
            tile[2 * i + 1] = radius * cosine_of_turns(turns - like(0.25, unit))
        for i in range(target.size):
            target[i] = tile[i]
