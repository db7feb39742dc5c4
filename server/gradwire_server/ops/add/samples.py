from collections.abc import Iterator

from numpy.random import Generator

from gradwire._tensors import NUMBERS
from gradwire_server.ops.sampling import Sample, draw


def samples(random: Generator, scale: int) -> Iterator[Sample]:
    for dtype in NUMBERS:
        for count, size in ((1, 3), (2, 0), (5, 2051 * scale)):
            terms = [draw(random, (size,), dtype) for _ in range(count)]
            yield Sample("AddN", dtype, [terms], exact=True)
