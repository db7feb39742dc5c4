"""Convolutions that have taken in a Transpose of their filter, or a PadV2 of their input."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire._shared.declarations import convolution
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Example, Input, Op, Use
from gradwire._shared.declarations.spec import Spec, require_rank
from gradwire._shared.tensors import FLOATS

FOLDED, USUAL_ORDER = "Folded", (0, 1, 2, 3)
_FILTER_ORDER = Attr(
    "filter_order", USUAL_ORDER, "The transposition that gives the filter its usual order of axes."
)
_FILL = Input(
    "fill", "A scalar for EXPLICIT padding, around images that are not empty.", optional=True
)


@cache
def folded(op: Op) -> Op:
    """`filter_sizes` stays in the usual order."""
    assert op.cost is not None and op.reference is not None
    names, cost, plain_reference = [input.name for input in op.inputs], op.cost, op.reference

    def with_usual_filter(u: Use) -> Use:
        if "filter" not in names:
            return u
        require_rank("filter", u.filter, 4)
        filter = Spec(u.filter.dtype, tuple([u.filter.shape[axis] for axis in u.filter_order]))
        return SimpleNamespace(**vars(u) | {"filter": filter})

    def shape(u: Use) -> Any:
        dims = op.shape(with_usual_filter(u))
        return dims if "filter" in names else tuple([dims[x] for x in np.argsort(u.filter_order)])

    def reference(u: Use) -> Any:
        u = SimpleNamespace(**vars(u))
        if getattr(u, "fill", None) is not None:
            u.input = np.pad(
                u.input, np.reshape(u.explicit_paddings, (4, 2)), constant_values=u.fill
            )
            u.padding, u.explicit_paddings = "VALID", ()
        if "filter" not in names:
            return plain_reference(u).transpose(np.argsort(u.filter_order))
        u.filter = u.filter.transpose(u.filter_order)
        return plain_reference(u)

    def examples(draw: Draw) -> Iterator[Example]:
        orders = cycle([USUAL_ORDER, (2, 3, 1, 0), (1, 2, 3, 0)])
        for example, order in zip(op.examples(draw), orders, strict=False):
            if "filter" in names:
                example["filter"] = example["filter"].transpose(np.argsort(order)).copy()
            if "input" in names and "explicit_paddings" in example:
                example["fill"] = draw()
            yield example | {"filter_order": list(order)}

    return op.variant(
        FOLDED + op.name,
        op.doc,
        inputs=[*op.inputs, *[_FILL] * ("input" in names)],
        attrs=[*op.attrs, _FILTER_ORDER],
        dtypes=FLOATS,
        shape=shape,
        cost=lambda u: cost(with_usual_filter(u)),
        examples=examples,
        reference=reference,
    )


OPS = [folded(op) for op in convolution.OPS]
