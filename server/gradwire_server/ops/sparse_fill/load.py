import numpy as np

from gradwire_server.ops.sampling import LoadCase


def case(op: str, random: np.random.Generator, elements: int) -> LoadCase:
    # Each row has one entry, but for about a tenth that are empty.
    is_empty = random.random(elements) < 0.1
    rows, values = np.flatnonzero(~is_empty), random.standard_normal(elements, np.float32)
    if op.endswith("Grad"):
        return LoadCase(
            [rows, values], [values[rows], np.asarray(values[is_empty].sum(dtype=float))]
        )
    expected = [np.arange(elements)[:, None], np.where(is_empty, 0, values), is_empty, rows]
    return LoadCase([rows[:, None], values[rows], [elements], 0.0], expected)
