import numpy as np

from gradwire_server.ops.sampling import LoadCase

_WIDTH = 64


def case(op: str, random: np.random.Generator, elements: int) -> LoadCase:
    rows = max(1, elements // _WIDTH)
    segments = max(1, rows // 16)
    indices = (random.zipf(1.1, 2 * rows) % rows).astype(np.int32)
    ids = np.sort(random.integers(0, segments, indices.size, np.int32))
    weights = np.bincount(ids)[ids, None] ** (
        -1.0 if "Mean" in op else -0.5 if "SqrtN" in op else 0.0
    )
    forward = "Grad" not in op
    source = random.standard_normal((rows if forward else segments, _WIDTH), np.float32)
    expected = np.zeros((ids[-1] + 1 if forward else rows, _WIDTH))
    np.add.at(expected, ids if forward else indices, weights * source[indices if forward else ids])
    if forward:
        return LoadCase([source, indices, ids], [expected])
    touched = np.unique(indices)
    return LoadCase(
        [source, indices, ids, rows], [expected[touched], touched] if "V2" in op else [expected]
    )
