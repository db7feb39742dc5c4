"""PyTorch's `split` as its exporter writes it before optimizing: the only sequence that runs."""

from collections.abc import Sequence
from typing import Any, NoReturn

from gradwire._graph import builders as ops
from gradwire._onnx.operators.shapes import checked, counted_from_start, sliced, with_length
from gradwire._onnx.operators.table import Flag, Takes, operator
from gradwire._onnx.tensors import Tensor, entries, is_number, numbers, quotient, scalar, vector
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.errors import InvalidArgumentError


class Pieces(Tensor):
    """A tensor that is yet to be cut, since only the run may know into how many pieces."""

    def __init__(self, whole: Tensor, axis: int, split: Tensor | None, keeps_axis: bool) -> None:
        super().__init__(whole.stored, whole.order)
        self.whole, self.axis, self.split, self.keeps_axis = whole, axis, split, keeps_axis

    def arranged(self, order: Sequence[int]) -> NoReturn:
        raise InvalidArgumentError("it gives a sequence, expected a tensor")


@operator("SplitToSequence", Takes.TENSORS, limits="Only into SequenceAt.")
def _split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> Tensor:
    return Pieces(x, require_axis("axis", axis, x.rank), split, bool(keepdims or split))


@operator("SequenceAt", Takes.TENSORS, limits="From SplitToSequence, at a constant position.")
def _sequence_at(pieces: Tensor, position: Tensor) -> Tensor:
    if not isinstance(pieces, Pieces):
        raise InvalidArgumentError("its input is a tensor, expected what SplitToSequence gives")
    require(position.shape in ((), (1,)), "the shape of position", position.shape, "a scalar's")
    x, axis, (place,) = pieces.whole, pieces.axis, numbers("position", position.plain)
    sizes: list[Any] = [1] if pieces.split is None else entries("split", pieces.split.plain)
    length = x.dims[axis]
    if pieces.split is not None and pieces.split.rank:
        require(min(filter(is_number, sizes), default=0) >= 0, "split", sizes, "nothing negative")
        place = require_axis("position", place, len(sizes))
        x = with_length(x, axis, sum(sizes), "the input of SplitToSequence")
        return sliced(x, {axis: slice(sum(sizes[:place]), sum(sizes[: place + 1]))})
    (size,) = sizes
    require(not is_number(size) or size > 0, "split", size, "1 or more")
    count = quotient(length + size - 1, size)
    if is_number(count):
        start = size * require_axis("position", place, count)
    else:
        start = size * checked(counted_from_start(scalar(place), count), count)
    piece = sliced(x, {axis: slice(start, start + size)})
    if pieces.keeps_axis:
        return piece
    return Tensor(ops.reshape(piece.plain, vector([*x.dims[:axis], *x.dims[axis + 1 :]])))
