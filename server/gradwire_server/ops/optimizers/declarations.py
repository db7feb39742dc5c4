"""Updates that sum a sparse gradient's rows themselves, from the entries that SortEntries gives."""

from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire._shared.declarations import optimizers
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Cost, Example, Input, Op, Role, Use, indices
from gradwire._shared.declarations.spec import Spec, product, require_rank
from gradwire._shared.tensors import INT64, compute_dtype

SUMMING = "Summing"


@cache
def summing(op: Op) -> Op:
    """Its `indices` are sorted int64s that may repeat. Nothing checks them, or the sources."""

    def with_rows(u: Use, **changes: Any) -> Use:
        return SimpleNamespace(**vars(u) | changes)

    def shape(u: Use) -> Any:
        require_rank("grad", u.grad, 1, or_more=True)
        return op.shape(with_rows(u, grad=Spec(u.grad.dtype, u.indices.shape + u.grad.shape[1:])))

    def cost(u: Use) -> Cost:
        terms = u.indices.size * (product(u.grad.shape[1:]) or 0)
        return Cost(0, (1 + op.updates) * terms)

    def examples(draw: Draw) -> Iterator[Example]:
        for example in op.examples(draw):
            if "indices" in example:
                shape, count = example["var"].shape, 5 * example["indices"].size
                entries = {
                    "indices": np.sort(draw.random.zipf(1.5, count) % shape[0]).astype(INT64),
                    "sources": draw.indices(4, count, dtype=INT64),
                    "weights": (draw.positive(count) / 4).astype(compute_dtype(draw.dtype)),
                }
                yield example | entries | {"grad": draw(4, *shape[1:])}

    def reference(u: Use) -> Any:
        assert op.reference is not None
        rows, places = np.unique(u.indices, return_inverse=True)
        sums = np.zeros((rows.size, *u.grad.shape[1:]))
        np.add.at(sums, places, (u.weights.astype("f8") * u.grad[u.sources].T).T)
        return op.reference(with_rows(u, grad=sums, indices=rows))

    return op.variant(
        SUMMING + op.name,
        "Entry `i` adds `weights[i] * grad[sources[i]]` to the gradient of row `indices[i]`.",
        inputs=[
            *op.inputs,
            indices("sources", "[N], each a row of grad."),
            Input("weights", "[N].", Role.WIDE),
        ],
        shape=shape,
        cost=cost,
        examples=examples,
        reference=reference,
    )


OPS = [summing(op) for op in optimizers.OPS]
