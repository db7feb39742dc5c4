import numpy as np

from gradwire_server.ops.sampling import LoadCase


def case(op: str, random: np.random.Generator, elements: int) -> LoadCase:
    a, b = random.standard_normal((2, elements), np.float32)
    return LoadCase([[a, b]], [a + b])
