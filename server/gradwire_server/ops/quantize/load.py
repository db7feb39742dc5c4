import numpy as np

from gradwire_server.ops.sampling import LoadCase


def case(op: str, random: np.random.Generator, elements: int) -> LoadCase:
    x, g = random.standard_normal((2, elements), np.float32)
    # These bounds put the 8-bit grid on the multiples of 1/64.
    low, high = -2.0, 127 / 64
    if op.endswith("Grad"):
        return LoadCase(
            [g, x, low, high], [g * ((low <= x) & (x <= high)), np.zeros(()), np.zeros(())]
        )
    return LoadCase([x, low, high], [np.rint(x.clip(low, high) * 64) / 64], {"range_given": True})
