"""From keys to slots, by extendible hashing: growth splits one small segment at a time.

A hash's top bits choose a segment through the directory, and its low bits the first cache line of
entries to try there. An entry holds the hash above the slot plus one, or else 0.
"""

import secrets
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from gradwire_server.cpu import jit, lanes
from gradwire_server.cpu.jit import SIZE, reads, writes
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.scalars import operation
from gradwire_server.ops.tables.cpu_blocks import (
    BLOCKS,
    ask_for,
    memory_at,
    peek,
    poke,
    word_address,
)
from gradwire_server.ops.tables.layout import SEGMENT_LENGTH

# No caller can learn it, so none can choose keys that collide. No result depends on it.
SECRET = np.array([secrets.randbits(64) | 1 for _ in range(3)], np.uint64)

_MOST_IN_SEGMENT = SEGMENT_LENGTH * 13 // 16
_LAST = SEGMENT_LENGTH - 1
_LINE = 8
_HOME = _LAST & -_LINE
_LOW_HALF = 2**32 - 1
# Numba checks a signed index for being negative, which costs these loops a quarter of their speed.
_u = np.uint64
_HALF = _u(32)
# Memory is asked for this many keys ahead.
_AHEAD = 32

_SECRET, _KEYS, _SLOTS = reads(types.uint64), reads(types.int64), writes(types.int64)
_SMALL = writes(types.int32)
# The entries, each slot's key, the directory, and the bits of a hash that the directory takes.
_INDEX = BLOCKS, BLOCKS, _SMALL, SIZE, _SECRET


@jit.inlined_exactly
def _scrambled(key: int, secret: Any) -> Any:
    bits = (np.uint64(np.int64(key)) ^ secret[0]) * secret[1]
    return ((bits ^ bits >> _HALF) * secret[2]) >> _HALF


@jit.inlined_exactly
def _hash(key: int, secret: Any) -> Any:
    """Twice as dense at one end as at the other, so that the segments never all split at once."""
    even = _scrambled(key, secret)
    return np.int64((even + even + (even * even >> _HALF)) // np.uint64(3))


@jit.inlined_exactly
def _segment(entries: Any, directory: Any, depth: int, hashed: int) -> Any:
    """Its address."""
    return word_address(entries, np.int64(directory[_u(hashed >> 32 - depth)]) * SEGMENT_LENGTH)


@jit.inlined_exactly
def _ask_for_entries(entries: Any, directory: Any, depth: int, hashed: int) -> None:
    ask_for(_segment(entries, directory, depth, hashed) + 8 * (hashed & _HOME))


@jit.inlined_exactly
def _slot(segment: int, at: int) -> Any:
    return (peek(segment + 8 * at) & _LOW_HALF) - 1


@operation
def _match_in_line(typing: Any, address: Any, hashed: Any, first: Any) -> Any:
    """As `_match`, with no branch. It gives _LINE if the line has no such entry."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, hashed, first = (Lanes(builder, x) for x in arguments)
        entries = memory_at(builder, address.raw).load(_LINE)
        flags = (entries == 0) | (entries >> 32 & _LOW_HALF == hashed.spread(_LINE))
        bits = first.wrap(builder.bitcast(flags.raw, lanes.INT8)).convert("zext", lanes.INT64)
        wanted = bits & first.like(-1) << first | 1 << _LINE
        return builder.cttz(wanted.raw, cgutils.true_bit)

    return SIZE(SIZE, SIZE, SIZE), build


@jit.inlined_exactly
def _match(segment: int, hashed: int, at: int) -> Any:
    """The first position from `at` on that is empty or has this hash."""
    line = at & _HOME
    found = _match_in_line(segment + 8 * line, hashed, at - line)
    while found == _LINE:
        line = line + _LINE & _LAST
        found = _match_in_line(segment + 8 * line, hashed, 0)
    return line + found


@jit.inlined_exactly
def _position(segment: int, stored_keys: Any, hashed: int, key: int) -> Any:
    """Of the key's entry, or of an empty one."""
    at = _match(segment, hashed, hashed & _HOME)
    slot = _slot(segment, at)
    while slot >= 0 and key != peek(word_address(stored_keys, slot)):
        at = _match(segment, hashed, at + 1 & _LAST)
        slot = _slot(segment, at)
    return at


@jit.kernel((reads(key), _SMALL, _SLOTS, SIZE, _SMALL, _SECRET) for key in jit.INDEX_TYPES)
def list_distinct(given: Any, places: Any, keys: Any, count: int, seen: Any, secret: Any) -> int:
    """Adds to the first `count` of `keys`. `seen` holds each one's place plus one."""
    last, start = _u(seen.size - 1), np.int64(seen.ctypes.data)
    for i in range(given.size):
        places[i] = _scrambled(given[i], secret) & last
    for i in range(given.size):
        ask_for(start + 4 * np.int64(np.uint32(places[_u(min(i + _AHEAD, given.size - 1))])))
        key, at = given[i], _u(np.uint32(places[i]))
        # Written ahead, so that only a collision takes a branch, and not each new key.
        keys[_u(count)], found = key, seen[at]
        place = found - 1 + (found == 0) * (count + 1)
        while keys[_u(place)] != key:
            at = at + _u(1) & last
            found = seen[at]
            place = found - 1 + (found == 0) * (count + 1)
        seen[at], places[i] = place + 1, place
        count += found == 0
    return count


@jit.shared([(*_INDEX, _KEYS, _SLOTS)])
def find(
    entries: Any,
    stored_keys: Any,
    directory: Any,
    depth: int,
    secret: Any,
    keys: Any,
    slots: Any,
    start: int,
    stop: int,
) -> None:
    """A first pass goes by the hashes alone, so that the second can ask for the keys ahead."""
    for i in range(start - _AHEAD, stop):
        if i + _AHEAD < stop:
            slots[i + _AHEAD] = hashed = _hash(keys[i + _AHEAD], secret)
            _ask_for_entries(entries, directory, depth, hashed)
        if i >= start:
            hashed = slots[i]
            segment = _segment(entries, directory, depth, hashed)
            slots[i] = _slot(segment, _match(segment, hashed, hashed & _HOME))
    for i in range(start, stop):
        ask_for(word_address(stored_keys, max(0, slots[min(i + _AHEAD, stop - 1)])))
        if (slots[i] >= 0) & (peek(word_address(stored_keys, max(0, slots[i]))) != keys[i]):
            hashed = _hash(keys[i], secret)
            segment = _segment(entries, directory, depth, hashed)
            slots[i] = _slot(segment, _position(segment, stored_keys, hashed, keys[i]))


@jit.helper
def _split(
    entries: Any, directory: Any, depth: int, segments: Any, hashed: int, new: int, spare: Any
) -> None:
    old = directory[_u(hashed >> 32 - depth)]
    own_depth = segments[old, 1] + 1
    span = 1 << depth - own_depth
    first = (hashed >> 32 - own_depth | 1) * span
    for at in range(first, first + span):
        directory[at] = new
    low, high = (
        word_address(entries, np.int64(old) * SEGMENT_LENGTH),
        word_address(entries, new * SEGMENT_LENGTH),
    )
    count = moved = 0
    for at in range(SEGMENT_LENGTH):
        spare[count] = entry = peek(low + 8 * at)
        count += entry != 0
        poke(low + 8 * at, 0)
        poke(high + 8 * at, 0)
    # How many entries each line of the two has.
    filled = spare[SEGMENT_LENGTH + 1 :]
    filled[:] = 0
    for i in range(count):
        entry = spare[i]
        is_high = entry >> 64 - own_depth & 1
        at, lines = entry >> 32 & _HOME, is_high * (SEGMENT_LENGTH // _LINE)
        while filled[_u(lines + (at >> 3))] == _LINE:
            at = at + _LINE & _LAST
        line = _u(lines + (at >> 3))
        poke(low + is_high * (high - low) + 8 * (at + filled[line]), entry)
        filled[line] += 1
        moved += is_high
    segments[old, 0], segments[new, 0] = count - moved, moved
    segments[old, 1] = segments[new, 1] = own_depth


@jit.kernel([(*_INDEX, writes(types.int32, 2), _SLOTS, _SLOTS, _KEYS, _KEYS)])
def insert(
    entries: Any,
    stored_keys: Any,
    directory: Any,
    depth: int,
    secret: Any,
    segments: Any,
    used: Any,
    spare: Any,
    keys: Any,
    slots: Any,
) -> int:
    """Gives how many went in before it lacked room, or minus one more than that at a known key.

    `segments` has each one's number of entries and its own depth. `used[0]` of them are in use.
    """
    for i in range(keys.size):
        hashed = _hash(keys[min(i + _AHEAD, keys.size - 1)], secret)
        _ask_for_entries(entries, directory, depth, hashed)
        hashed = _hash(keys[i], secret)
        number = directory[_u(hashed >> 32 - depth)]
        while segments[number, 0] >= _MOST_IN_SEGMENT:
            if segments[number, 1] == depth or used[0] == len(segments):
                used[1] = segments[number, 1] + 1
                return i
            _split(entries, directory, depth, segments, hashed, used[0], spare)
            used[0] += 1
            number = directory[_u(hashed >> 32 - depth)]
        segment = _segment(entries, directory, depth, hashed)
        place = segment + 8 * _position(segment, stored_keys, hashed, keys[i])
        if peek(place):
            return -1 - i
        poke(place, hashed << 32 | slots[i] + 1)
        poke(word_address(stored_keys, slots[i]), keys[i])
        segments[number, 0] += 1
    return int(keys.size)


@jit.kernel([(*_INDEX, writes(types.int32, 2), _KEYS)])
def remove(
    entries: Any,
    stored_keys: Any,
    directory: Any,
    depth: int,
    secret: Any,
    segments: Any,
    slots: Any,
) -> None:
    for slot in slots:
        key = peek(word_address(stored_keys, slot))
        hashed = _hash(key, secret)
        segment = _segment(entries, directory, depth, hashed)
        segments[directory[_u(hashed >> 32 - depth)], 0] -= 1
        gap = _position(segment, stored_keys, hashed, key)
        at = gap + 1 & _LAST
        # Later entries move up, unless that would put one before its first position.
        while peek(segment + 8 * at):
            entry = peek(segment + 8 * at)
            if at - (entry >> 32 & _HOME) & _LAST >= at - gap & _LAST:
                poke(segment + 8 * gap, entry)
                gap = at
            at = at + 1 & _LAST
        poke(segment + 8 * gap, 0)
