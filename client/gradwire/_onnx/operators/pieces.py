"""PyTorch's `split` and `unbind`, as sequences that are only read by position."""

from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.lists import as_list
from gradwire._onnx.operators.shapes import checked, counted_from_start, sliced, with_length
from gradwire._onnx.operators.table import Flag, Takes, operator
from gradwire._onnx.tensors import (
    NoTensor,
    Tensor,
    entries,
    is_number,
    numbers,
    quotient,
    scalar,
    value_of,
    vector,
)
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.errors import InvalidArgumentError


class Pieces(NoTensor):
    """A tensor that is yet to be cut, since only the run may know into how many pieces."""

    def __init__(self, whole: Tensor, axis: int, split: Tensor | None, keeps_axis: bool) -> None:
        super().__init__(whole.stored, whole.order)
        self.whole, self.axis, self.split, self.keeps_axis = whole, axis, split, keeps_axis

    @property
    def is_even(self) -> bool:
        """Whether one size is given for all the pieces."""
        return self.split is None or not self.split.rank

    @property
    def sizes(self) -> list[Any]:
        sizes = [1] if self.split is None else entries("split", self.split.plain)
        least = min(filter(is_number, sizes), default=1)
        require(least >= self.is_even, "split", sizes, f"{int(self.is_even)} or more")
        return sizes

    @property
    def count(self) -> Any:
        sizes, length = self.sizes, self.whole.dims[self.axis]
        return quotient(length + sizes[0] - 1, sizes[0]) if self.is_even else len(sizes)


@operator("SplitToSequence", Takes.TENSORS, limits="Only into SequenceAt and SequenceLength.")
def _split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> Tensor:
    # PyTorch writes `unbind` with a split of 1, for which ONNX Runtime heeds `keepdims` too.
    is_unbind = split is None or (not split.rank and value_of(split.stored) == 1)
    return Pieces(x, require_axis("axis", axis, x.rank), split, bool(keepdims or not is_unbind))


@operator("SequenceLength", Takes.TENSORS)
def _sequence_length(items: Tensor) -> Expression:
    if isinstance(items, Pieces):
        return scalar(items.count)
    return scalar(sum(run.dims[0] for run in as_list(items).whole()))


@operator(
    "SequenceAt",
    Takes.TENSORS,
    limits="From SplitToSequence. For pieces of several sizes, at a constant position.",
)
def _sequence_at(pieces: Tensor, position: Tensor) -> Tensor:
    if not isinstance(pieces, Pieces):
        raise InvalidArgumentError("its input is not what SplitToSequence gives, expected that")
    require(position.shape in ((), (1,)), "the shape of position", position.shape, "a scalar's")
    x, axis, sizes, count = pieces.whole, pieces.axis, pieces.sizes, pieces.count
    if not pieces.is_even:
        fixed = require_axis("position", numbers("position", position.plain)[0], count)
        x = with_length(x, axis, sum(sizes), "the input of SplitToSequence")
        return sliced(x, {axis: slice(sum(sizes[:fixed]), sum(sizes[: fixed + 1]))})
    (size,), (place,) = sizes, entries("position", position.plain)
    if is_number(size) and size == 1 and not is_number(place):
        # A slice at a place that each turn of a loop moves would have a length left to the run.
        place = counted_from_start(place, count)
        piece = ops.gather_v2(x.plain, place, axis)
        return Tensor(ops.expand_dims(piece, axis) if pieces.keeps_axis else piece)
    if is_number(count) and is_number(place):
        start = size * require_axis("position", place, count)
    else:
        start = size * checked(counted_from_start(scalar(place), count), count)
    cut = sliced(x, {axis: slice(start, start + size)})
    if pieces.keeps_axis:
        return cut
    return Tensor(ops.reshape(cut.plain, vector([*x.dims[:axis], *x.dims[axis + 1 :]])))
