"""The steps that passes/keyed_tables.py puts around the ops that name a keyed table.

Each tensor has room for as many keys as came, so that shapes are known before the run. Only the
first `count` entries mean anything.
"""

from dataclasses import replace

from gradwire._shared.declarations.op import Cost, Input, Op, Output, Role, Use, indices, sizes
from gradwire._shared.declarations.spec import PartialShape, product, require
from gradwire._shared.tables import MOST_ROWS
from gradwire._shared.tensors import INT32, INT64

_KEYS = indices("keys", "[N], of which the first `count` all differ.")
_SLOTS = indices("slots", "[N]: where the table has each key, or -1.")
_COUNT = indices("count", "A scalar.")


def _distinct_shapes(u: Use) -> list[PartialShape]:
    size = product(u.indices.shape)
    require((size or 0) <= MOST_ROWS, "the number of keys", size, f"at most {MOST_ROWS}")
    return [u.indices.shape, (size,), ()]


DISTINCT_KEYS = Op(
    "DistinctKeys",
    "The keys in the order in which each first comes, and each entry's place among them.",
    [indices("indices", "Keys, in any shape.")],
    [Output("places", "", INT32), Output("keys", "", INT64), Output("count", "", INT64)],
    shape=_distinct_shapes,
    cost=lambda u: Cost(10 * u.indices.size, 8 * u.indices.size),
)
FIND_KEYS = Op(
    "FindKeys",
    "Looks keys up in the index of the attr `table`.",
    [_KEYS, _COUNT],
    [Output("slots", "", INT64)],
    shape=lambda u: u.keys.shape,
    cost=lambda u: Cost(0, 8 * u.keys.size),
)
READ_ROWS = Op(
    "ReadRows",
    "The rows of `table`, or of its state `suffix`. An unseen key gets its first values.",
    [Input("like", "No rows, in the dtype and the width."), _KEYS, _SLOTS, _COUNT],
    [Output("rows", "")],
    shape=lambda u: (*u.keys.shape, *u.like.shape[1:]),
)
STORE_ROWS = Op(
    "StoreRows",
    "Makes room in `table` for the rows and the state `suffixes`, which go there at the commit.",
    [
        Input("rows", "What ReadRows gave, which an optimizer changes in place.", is_indexed=True),
        Input("state", "The same.", Role.WIDE, repeated=True),
        *(_KEYS, _SLOTS, _COUNT),
        replace(sizes("enabled", "As the optimizer's."), optional=True),
    ],
    [Output("count", "", INT64)],
    shape=lambda u: (),
)

OPS = [DISTINCT_KEYS, FIND_KEYS, READ_ROWS, STORE_ROWS]
