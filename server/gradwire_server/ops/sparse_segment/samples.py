from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from gradwire._tensors import FLOATS, INT32, INT64
from gradwire_server.ops.sampling import Sample, draw
from gradwire_server.ops.sparse_segment.checks import Reduction


def samples(random: Generator, scale: int) -> Iterator[Sample]:
    rows, segments, count = 300 * scale, 9 * scale, 601 * scale
    for dtype in FLOATS:
        for reduction, width, index_dtype in zip(
            Reduction, (8, 3, 1), (INT32, INT64, INT32), strict=True
        ):
            # A few rows are very hot, and many are never touched.
            indices = (random.zipf(1.3, count) % rows).astype(index_dtype)
            ids = (2 * random.integers(0, segments // 2, count)).astype(index_dtype)
            name = f"SparseSegment{reduction.name}"
            yield Sample(
                name, dtype, [draw(random, (rows, width), dtype), indices, np.sort(ids), None]
            )
            inputs = [draw(random, (segments, width), dtype), indices, ids, np.array(rows)]
            yield Sample(f"{name}Grad", dtype, inputs)
            yield Sample(f"{name}GradV2", dtype, inputs)
