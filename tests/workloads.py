"""Requests with a known cost."""

import numpy as np

from gradwire import ops


def endless():
    """A few megabytes that take minutes to compute."""
    entries = np.zeros(1_000_000, np.int32)
    row = np.ones((1, 1_000_000), np.float32)
    return ops.sparse_segment_sum(row, entries, entries, num_segments=1)


def slow():
    """Takes a second or so, and gives 100,000 in every place."""
    entries = np.zeros(100_000, np.int32)
    return ops.sparse_segment_sum(
        np.ones((1, 50_000), np.float32), entries, entries, num_segments=1
    )
