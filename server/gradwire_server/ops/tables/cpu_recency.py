"""Finds the rows that were updated longest ago. Each row has a stamp, which counts updates.

A tree holds the greatest age under each node, where an age is NEVER minus a stamp. So a node with
no row is 0, and its memory stays untouched. `starts` has where each level begins, the lowest first.
"""

from typing import Any

from numba import types

from gradwire_server.cpu import jit
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.ops.tables.cpu_blocks import BLOCKS, ask_for, peek, poke, word_address
from gradwire_server.ops.tables.layout import FAN

NEVER = 2**62
_AHEAD = 8
_WORDS = reads(types.int64)
# The stamps, the number of rows, the tree and its starts.
_TREE = BLOCKS, SIZE, writes(types.int64), _WORDS


@jit.helper
def _refresh(stamps: Any, count: int, tree: Any, starts: Any, slot: int) -> None:
    node, age = slot // FAN, 0
    for row in range(node * FAN, min(count, node * FAN + FAN)):
        age = max(age, NEVER - peek(word_address(stamps, row)))
    for start in starts:
        if tree[start + node] == age:
            return
        tree[start + node] = age
        node //= FAN
        for at in range(start + node * FAN, start + node * FAN + FAN):
            age = max(age, tree[at])


@jit.kernel([(*_TREE, _WORDS)])
def refresh(stamps: Any, count: int, tree: Any, starts: Any, slots: Any) -> None:
    """After the stamps of these slots have changed."""
    for i in range(slots.size):
        ahead = word_address(stamps, slots[min(i + _AHEAD, slots.size - 1)] // FAN * FAN)
        ask_for(ahead)
        ask_for(ahead + 64)
        _refresh(stamps, count, tree, starts, slots[i])


@jit.kernel([(*_TREE, writes(types.int64), writes(types.int64))])
def replace_oldest(
    stamps: Any, count: int, tree: Any, starts: Any, exchanged: Any, slots: Any
) -> None:
    """Fills `slots`, the oldest first, and swaps their stamps with those in `exchanged`."""
    for i in range(slots.size):
        age, at = tree[starts[-1]], 0
        for level in range(starts.size - 2, -1, -1):
            at *= FAN
            while tree[starts[level] + at] != age:
                at += 1
        at *= FAN
        while NEVER - peek(word_address(stamps, at)) != age:
            at += 1
        poke(word_address(stamps, at), exchanged[i])
        exchanged[i], slots[i] = NEVER - age, at
        _refresh(stamps, count, tree, starts, at)
