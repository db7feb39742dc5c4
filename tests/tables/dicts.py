"""A keyed table as a dict, by the manual's formulas in plain Python."""

from collections import OrderedDict

import ml_dtypes
import numpy as np

GAMMA, MASK = 0x9E3779B97F4A7C15, 2**64 - 1


def mix(z):
    z &= MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def shard_of(key, shards):
    return mix(int(key)) % shards


def first_row(key, dim, dtype=np.float32, init_std=0.01, seed=0):
    state = mix(int(key) ^ mix(seed + GAMMA))
    words = [mix(state + (column + 1) * GAMMA) for column in range(dim)]
    sums = [sum(word >> shift & 65535 for shift in (0, 16, 32, 48)) - 131070 for word in words]
    wide = np.float64 if dtype == np.float64 else np.float32
    return (np.array(sums, wide) * wide(init_std / (65536 / 3**0.5))).astype(dtype)


class PlainTwin:
    """Trains a plain variable beside a keyed table. A dict gives each key its row there.

    An evicted key gets a row that was never used, and so fresh values and fresh state.
    """

    def __init__(self, client, name, keys, dim, lives=1, max_rows=None, **settings):
        self._first = {int(key): at for at, key in enumerate(keys)}
        self._lives = dict.fromkeys(self._first, 0)
        self._max_rows, self.stored = max_rows, OrderedDict()
        rows = np.array([first_row(key, dim, **settings) for key in keys])
        self.variable = client.variable(name, np.tile(rows, (lives, 1)))
        self.insertions = self.evictions = 0

    def rows_of(self, keys):
        rows = [
            self._first[k] + len(self._first) * self._lives[k] for k in map(int, np.ravel(keys))
        ]
        return np.array(rows, np.int64).reshape(np.shape(keys))

    def note_update(self, keys):
        for key in dict.fromkeys(map(int, np.ravel(keys))):
            self.insertions += key not in self.stored
            self.stored[key] = None
            self.stored.move_to_end(key)
        while self._max_rows and len(self.stored) > self._max_rows:
            self._lives[self.stored.popitem(last=False)[0]] += 1
            self.evictions += 1


def awkward_keys(random, count):
    edges = [0, 1, -1, 2**31, 2**32, 2**63 - 1, -(2**63)]
    return np.array([*edges, *random.integers(-(2**63), 2**63, count - len(edges))], np.int64)


def saved(client, path, prefix=""):
    """What `save` writes, read without gradwire."""
    from safetensors import deserialize

    client.save(path, prefix)
    dtypes = {"F32": "f4", "F64": "f8", "F16": "f2", "BF16": ml_dtypes.bfloat16, "I64": "i8"}
    return {
        name: np.frombuffer(x["data"], dtypes[x["dtype"]]).reshape(x["shape"])
        for name, x in deserialize(path.read_bytes())
    }
