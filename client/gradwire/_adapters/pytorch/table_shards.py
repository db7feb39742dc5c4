"""Splits a lookup among the servers of its table."""

from typing import NamedTuple

import numpy as np

from gradwire._adapters.pytorch.bags import Bags
from gradwire._shared.tables import shard_of
from gradwire._shared.tensors import Array


class Share(NamedTuple):
    """One shard's. It has only the bags in which that has a key, so that its bytes shrink too."""

    bags: Bags
    # Where its entries and its bags are among those of the whole.
    entries: Array
    places: Array

    def of(self, by_entry: Array | None) -> Array | None:
        return None if by_entry is None else by_entry[self.entries]


def split(bags: Bags, shards: int) -> list[Share]:
    owners = shard_of(bags.ids, shards).astype(np.uint16)
    ends = np.cumsum(np.bincount(owners, minlength=shards))
    shares = []
    # A radix sort, whatever the number of shards.
    for entries in np.split(np.argsort(owners, kind="stable"), ends[:-1]):
        segments = bags.segments[entries]
        is_first = np.diff(segments, prepend=-1) != 0
        places, own = segments[is_first], np.cumsum(is_first, dtype=segments.dtype) - 1
        shares.append(Share(Bags(bags.ids[entries], own, places.size, None), entries, places))
    return shares
