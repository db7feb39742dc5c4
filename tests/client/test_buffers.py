"""Reused buffers, with threads taking and returning them at once."""

import random
import sys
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


def test_a_sized_cache_holds_the_entries_last_used_that_fit():
    chance, cache, model = random.Random(0), SizedCache(1000), {}
    for _ in range(2000):
        key, size = chance.randrange(12), chance.choice([1, 90, 300, 1000, 1001])
        if chance.random() < 0.5:
            assert cache.get(key) == model.get(key)
            model.update({key: model.pop(key)} if key in model else {})
            continue
        cache.put(key, size, size)
        model.pop(key, None)
        model.update({key: size} if size <= 1000 else {})
        while sum(model.values()) > 1000:
            del model[next(iter(model))]
        assert len(cache) == len(model)


def test_threads_share_a_sized_cache():
    cache, interval = SizedCache(8), sys.getswitchinterval()

    def churn(seed):
        for key in random.Random(seed).choices(range(16), k=5000):
            assert cache.get(key) in (None, -key)
            cache.put(key, -key)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(churn, range(4)))
    finally:
        sys.setswitchinterval(interval)
    for key in range(100, 110):
        cache.put(key, key)
    assert [key for key in range(110) if cache.get(key) is not None] == list(range(102, 110))
