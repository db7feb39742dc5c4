"""Training whose state after any number of steps follows from a formula."""

import numpy as np

from gradwire import optim

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def ids_of(step, batch, rows):
    return np.random.default_rng(step).choice(rows, batch, replace=False)


def keys_of(ids):
    return (ids.astype(np.uint64) * _SPREAD).view(np.int64)


def counts_after(steps, batch, rows, max_rows=None):
    """By id: its updates since it was last stored."""
    counts, stamps = np.zeros(rows, np.float32), np.full(rows, -1)
    for step in range(steps):
        ids = ids_of(step, batch, rows)
        counts[ids] += 1
        stamps[ids] = step * batch + np.arange(batch)
        if max_rows:
            counts[stamps < np.partition(stamps, -max_rows)[-max_rows]] = 0
    return counts


class Counting:
    """Each step adds 1 to some rows of a plain table, a keyed one, and one that evicts."""

    def __init__(self, client, batch, rows, dim):
        self.client, self.sizes, self.max_rows = client, (batch, rows), rows // 3
        self.count = client.variable("count", np.int64(0))
        self.plain = client.variable("plain", np.zeros((rows, dim), np.float32))
        self.keyed = client.table("keyed", dim, init_std=0)
        self.newest = client.table("newest", dim, init_std=0, max_rows=self.max_rows)
        self.steps = int(self.count.numpy())

        @client.function
        def step(ids, keys):
            total = self.plain[ids].sum() + self.keyed[keys].sum() + self.newest[keys].sum()
            return optim.SGD(1).minimize(-total), self.count.assign_add(1)

        self._step = step

    def step(self):
        ids = ids_of(self.steps, *self.sizes)
        self._step(ids, keys_of(ids))
        self.steps += 1

    def assert_whole(self):
        keys = keys_of(np.arange(self.sizes[1]))
        found = self.client.run([self.plain, self.keyed[keys], self.newest[keys]])
        for rows, limit in zip(found, (None, None, self.max_rows), strict=True):
            assert (rows == counts_after(self.steps, *self.sizes, limit)[:, None]).all()
        assert self.keyed.count() == np.count_nonzero(found[1][:, 0])
