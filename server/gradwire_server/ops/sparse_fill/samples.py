from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from gradwire._tensors import NUMBERS
from gradwire_server.ops.sampling import Sample, draw


def samples(random: Generator, scale: int) -> Iterator[Sample]:
    rows, count = 401 * scale, 601 * scale
    for dtype in NUMBERS:
        indices, values = random.integers(0, rows, (count, 2)), draw(random, (count,), dtype)
        inputs = [indices, values, np.array([rows, rows]), draw(random, (), dtype)]
        yield Sample("SparseFillEmptyRows", dtype, inputs, exact=True)
        places = random.integers(0, count, rows, dtype=np.int32)
        yield Sample("SparseFillEmptyRowsGrad", dtype, [places, values])
