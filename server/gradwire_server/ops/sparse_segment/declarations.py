"""The first half of a sparse gradient, whose second half an optimizer's update then does."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire._shared.declarations import OPS as PUBLIC_OPS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Example, Input, Output, Use
from gradwire._shared.declarations.spec import PartialShape
from gradwire._shared.tensors import INT64, compute_dtype
from gradwire_server.ops.sparse_segment.forms import Reduction

_WEIGHTED, _PLAIN = (PUBLIC_OPS[f"SparseSegment{x}GradV2"] for x in ("WeightedSum", "Sum"))


def _shapes(u: Use) -> list[PartialShape]:
    _PLAIN.shape(SimpleNamespace(**{name: x for name, x in vars(u).items() if x is not None}))
    return [u.indices.shape] * 3


def _examples(draw: Draw) -> Iterator[Example]:
    wide = {"weights_dtype": compute_dtype(draw.dtype)}
    for example in _WEIGHTED.examples(draw):
        yield example | wide
    for reduction, example in zip(Reduction, _PLAIN.examples(draw), strict=False):
        yield example | wide | {"reduction": int(reduction)}


def _reference(u: Use) -> Any:
    order, ids, weights = np.argsort(u.indices, kind="stable"), u.segment_ids, u.weights
    if weights is None:
        weights = np.bincount(ids)[ids] ** -(0.0, 1.0, 0.5)[u.reduction]
    return u.indices[order], ids[order], weights[order]


SORT_ENTRIES = _WEIGHTED.variant(
    "SortEntries",
    "The entries of a sparse gradient in the order of their indices, and otherwise in their own.",
    inputs=[
        Input("grad", "The upstream gradient, of which only the shape matters.", is_indexed=True),
        *_WEIGHTED.inputs[1:3],
        Input("weights", "[N].", optional=True),
        _WEIGHTED.inputs[4],
    ],
    outputs=[
        Output("sorted_indices", "[N], with their repeats.", INT64),
        Output("sources", "[N]: each entry's row of grad.", INT64),
        Output("sorted_weights", "[N].", "weights_dtype"),
    ],
    attrs=[
        Attr("reduction", 0, "A Reduction, which gives the weights if there are none."),
        Attr("weights_dtype", None, "The one that grad is computed in."),
    ],
    shape=_shapes,
    examples=_examples,
    reference=_reference,
    result_type=None,
)

OPS = [SORT_ENTRIES]
