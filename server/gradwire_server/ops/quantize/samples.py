from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from gradwire._tensors import FLOATS
from gradwire_server.ops.sampling import Sample, draw


def samples(random: Generator, scale: int) -> Iterator[Sample]:
    for dtype in FLOATS:
        for axis in (-1, 0, 2):
            x = draw(random, (3, 61 * scale, 7), dtype)
            # Denormals show a kernel that flushes them to zero.
            x.flat[:3] = np.nan, -0.0, 1e-40
            high = np.asarray(random.uniform(0.5, 2, () if axis < 0 else x.shape[axis]))
            bounds = [np.asarray(-0.7 * high).astype(dtype), high.astype(dtype)]
            for given, mode in ((True, "HALF_TO_EVEN"), (False, "HALF_UP")):
                attrs = {"axis": axis, "range_given": given, "round_mode": mode}
                yield Sample("QuantizeAndDequantizeV4", dtype, [x, *bounds], attrs, exact=True)
            inputs = [x[::-1].copy(), x, *bounds]
            yield Sample("QuantizeAndDequantizeV4Grad", dtype, inputs, {"axis": axis}, exact=True)
