"""Matrix products."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Attr, Cost, Example, Input, Op, Ops, Output, Use
from gradwire._shared.declarations.spec import (
    PartialShape,
    agree,
    broadcast,
    require_rank,
    wrong_shape,
)
from gradwire._shared.tensors import INTEGERS, NUMBERS

# A product does about this many multiplications in the time that other kernels take for an element.
PRODUCTS_PER_ELEMENT = 16


class _Product(NamedTuple):
    """The rules of a product, under the names that one op gives to its operands and flags."""

    a: str
    b: str
    flip_a: str
    flip_b: str
    batched: bool

    def parts(self, u: Use) -> tuple[Any, Any, bool, bool]:
        named = vars(u)
        return named[self.a], named[self.b], named[self.flip_a], named[self.flip_b]

    def shape(self, u: Use) -> PartialShape:
        a, b, flip_a, flip_b = self.parts(u)
        require_rank(self.a, a, 2, or_more=self.batched)
        require_rank(self.b, b, 2, or_more=self.batched)
        rows, inner = a.shape[-2:][:: -1 if flip_a else 1]
        other_inner, columns = b.shape[-2:][:: -1 if flip_b else 1]
        if not agree(inner, other_inner):
            ours, theirs = "columns" if flip_b else "rows", "rows" if flip_a else "columns"
            wanted = f"{inner} {ours} to match the {theirs} of"
        elif (batch := broadcast(a.shape[:-2], b.shape[:-2]) if self.batched else ()) is None:
            wanted = "batch dimensions that broadcast with those of"
        else:
            return (*batch, rows, columns)
        raise wrong_shape(self.b, b, f"{wanted} {self.a}, which has shape {list(a.shape)}")

    def cost(self, u: Use) -> Cost:
        a, b, flip_a, _ = self.parts(u)
        size = math.prod([n or 0 for n in self.shape(u)])
        products = size * a.shape[-2 if flip_a else -1]
        scratch = 4 * (a.size + b.size + size) if a.dtype.itemsize == 2 else 0
        return Cost(scratch, products if a.dtype in INTEGERS else products // PRODUCTS_PER_ELEMENT)

    def gradient(self, ops: Ops, u: Use, g: Any) -> dict[str, Any]:
        a, b, flip_a, flip_b = self.parts(u)
        builder = ops.batch_mat_mul_v2 if self.batched else ops.mat_mul

        def times(x: Any, flip_x: bool, y: Any, flip_y: bool) -> Any:
            return builder(x, y, **{self.flip_a: flip_x, self.flip_b: flip_y})

        for_a = times(b, flip_b, g, True) if flip_a else times(g, False, b, not flip_b)
        if ops.rank(b) == 2 < ops.rank(a) and not flip_a:
            # A layer's weights: one product over all rows, not one for each batch and their sum.
            a, g = (ops.merge_leading(x, ops.rank(x) - 1) for x in (a, g))
        for_b = times(g, True, a, flip_a) if flip_b else times(a, not flip_a, g, False)
        return {self.a: for_a, self.b: for_b}

    def reference(self, u: Use) -> Any:
        a, b, flip_a, flip_b = self.parts(u)
        a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
        return np.matmul(a, b, dtype="f8" if a.dtype.kind == "f" else None)

    def examples(self, draw: Draw) -> Iterator[Example]:
        side = max(1, draw.side // 4) if self.batched else draw.side
        square = (16, side, side) if self.batched else (side, side)
        yield {self.a: draw(*square), self.b: draw(*square)}
        batches = [((2, 3), ()), ((2, 1), (3,)), ((), (2,)), ((2,), (2,))]
        for turn, (first, second) in enumerate(batches if self.batched else [((), ())] * 4):
            flip_a, flip_b = bool(turn & 1), bool(turn & 2)
            a = draw(*first, *((5, 3) if flip_a else (3, 5)))
            b = draw(*second, *((4, 5) if flip_b else (5, 4)))
            yield {self.a: a, self.b: b, self.flip_a: flip_a, self.flip_b: flip_b}
        for rows, inner, columns in ((2, 0, 3), (0, 2, 3), (1, 7, 1)):
            yield {self.a: draw(rows, inner), self.b: draw(inner, columns)}

    def op(self, name: str, doc: str, output: str) -> Op:
        batch = "..., " * self.batched
        return Op(
            name,
            doc,
            [Input(self.a, f"[{batch}rows, inner]."), Input(self.b, f"[{batch}inner, columns].")],
            [Output(output, f"[{batch}rows, columns].")],
            attrs=[
                Attr(flag, False, f"Whether the last two axes of {operand} are swapped first.")
                for flag, operand in ((self.flip_a, self.a), (self.flip_b, self.b))
            ],
            dtypes=NUMBERS,
            shape=self.shape,
            gradient=self.gradient,
            examples=self.examples,
            reference=self.reference,
            cost=self.cost,
            broadcasts=self.batched,
        )


OPS = [
    _Product("a", "b", "transpose_a", "transpose_b", False).op(
        "MatMul", "The product of two matrices.", "product"
    ),
    _Product("x", "y", "adj_x", "adj_y", True).op(
        "BatchMatMulV2", "Products of matrices, whose leading dimensions broadcast.", "output"
    ),
]
