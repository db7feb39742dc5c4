from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from gradwire._tensors import FLOAT32, FLOATS
from gradwire_server.ops.sampling import Sample, draw


def samples(random: Generator, scale: int) -> Iterator[Sample]:
    for dtype in FLOATS:
        for depth, radius, beta in ((97, 2, 0.75), (3, 5, 0.5), (131, 17, 0.37), (131, 40, 1.0)):
            g, x, y = (draw(random, (1, 3, 4 * scale, depth), dtype) for _ in range(3))
            x[0, 1, 0, 1] = np.nan
            if dtype == FLOAT32:
                x[0, 2, 0, 1] = 1e25
            attrs = {"depth_radius": radius, "bias": 2.0, "alpha": 0.125, "beta": beta}
            yield Sample("LRN", dtype, [x], attrs)
            yield Sample("LRNGrad", dtype, [g, x, y], attrs)
