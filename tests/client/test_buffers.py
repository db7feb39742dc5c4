"""Reused buffers, with threads taking and returning them at once."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gradwire._shared.buffers import BufferPool
from gradwire._shared.sized_cache import SizedCache

BYTE = np.dtype(np.uint8)


def test_no_buffer_is_lent_twice():
    pool, addresses = BufferPool(4 << 20), []

    def churn(seed):
        chance, held = random.Random(seed), []
        for _ in range(300):
            held.append(pool.empty((chance.choice([300_000, 500_000]),), BYTE))
            held[-1][:] = seed
            addresses.append(held[-1].ctypes.data)
            if len(held) > 3:
                # A view keeps its buffer too.
                view = held.pop(chance.randrange(4))[::1000]
                pool.trim(chance.choice([0, 1 << 30, 1 << 30]))
                assert (view == seed).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    assert len(set(addresses)) < len(addresses)


def test_a_sized_cache_stays_within_its_bytes():
    chance, cache, sizes = random.Random(0), SizedCache(1000), {}
    for key in range(200):
        sizes[key] = chance.randrange(1, 1200)
        cache.put(key, sizes[key], sizes[key])
        assert (cache.get(key) is None) == (sizes[key] > 1000)
        assert sum(cache.get(each) or 0 for each in sizes) <= 1000
