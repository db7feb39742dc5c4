"""The sum of several tensors."""

from functools import reduce

import numpy as np

from gradwire._shared.declarations.op import Cost, Input, Op, Output, named_entries
from gradwire._shared.declarations.spec import same_shape
from gradwire._shared.tensors import NUMBERS

OPS = [
    Op(
        "AddN",
        "Adds one or more tensors of one shape and dtype, in order.",
        [Input("inputs", "One or more tensors of one shape.", repeated=True)],
        [Output("sum", "Shaped like the inputs.")],
        dtypes=NUMBERS,
        shape=lambda u: same_shape(named_entries("inputs", u.inputs)),
        gradient=lambda ops, u, g: {"inputs": [g] * len(u.inputs)},
        examples=lambda draw: [
            {"inputs": [draw(size) for _ in range(count)]}
            for count, size in ((2, draw.size), (1, 3), (2, 0), (5, 131))
        ],
        reference=lambda u: reduce(np.add, u.inputs),
        cost=lambda u: Cost(work=len(u.inputs) * u.inputs[0].size),
        exact=True,
    )
]
