"""A product that adds a bias or another tensor while its sums are still in registers."""

from collections.abc import Iterator
from typing import Any

from gradwire._shared.declarations import OPS as PUBLIC_OPS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Example, Input, Use
from gradwire._shared.declarations.spec import PartialShape, require_rank, wrong_shape
from gradwire._shared.tensors import FLOAT32, FLOAT64

_PRODUCT = PUBLIC_OPS["BatchMatMulV2"]


def _shape(u: Use) -> PartialShape:
    require_rank("y", u.y, 2)
    require_rank("x", u.x, 2, or_more=not u.adj_x)
    shape: PartialShape = _PRODUCT.shape(u)
    if u.addend.shape not in (shape, (1,) * (len(u.addend.shape) - 1) + shape[-1:]):
        raise wrong_shape("addend", u.addend, "the product's shape, or that of one row")
    return shape


def _examples(draw: Draw) -> Iterator[Example]:
    side = draw.side
    yield {"x": draw(side, side), "y": draw(side, side), "addend": draw(side)}
    yield {"x": draw(2, 3, 5), "y": draw(4, 5), "addend": draw(2, 3, 4), "adj_y": True}
    yield {"x": draw(5, 3), "y": draw(5, 4), "addend": draw(1, 4), "adj_x": True}


def _reference(u: Use) -> Any:
    assert _PRODUCT.reference is not None
    return _PRODUCT.reference(u) + u.addend


MAT_MUL_ADD = _PRODUCT.variant(
    "MatMulAdd",
    "The product with one matrix `y`, plus the addend. Nothing is empty.",
    inputs=[*_PRODUCT.inputs, Input("addend", "Shaped like the product, or like one of its rows.")],
    dtypes=(FLOAT32, FLOAT64),
    shape=_shape,
    examples=_examples,
    reference=_reference,
)
OPS = [MAT_MUL_ADD]
