import numpy as np

from gradwire._tensors import Array
from gradwire_server.ops.sampling import LoadCase

_DEPTH = 64
_BIAS, _ALPHA, _BETA = 2.0, 0.125, 0.75


def case(op: str, random: np.random.Generator, elements: int) -> LoadCase:
    x, g = random.standard_normal((2, 1, 1, max(1, elements // _DEPTH), _DEPTH), np.float32)
    attrs = {"depth_radius": 2, "bias": _BIAS, "alpha": _ALPHA, "beta": _BETA}
    norm = _BIAS + _ALPHA * _window_sums(x * x)
    y = x * norm**-_BETA
    if op == "LRN":
        return LoadCase([x], [y], attrs)
    gradient = g * norm**-_BETA - 2 * _ALPHA * _BETA * x * _window_sums(g * y / norm)
    return LoadCase([g, x, y], [gradient], attrs)


def _window_sums(values: Array) -> Array:
    padded = np.pad(values, [(0, 0)] * 3 + [(2, 2)])
    return sum((padded[..., k : k + _DEPTH] for k in range(1, 5)), padded[..., :_DEPTH])
