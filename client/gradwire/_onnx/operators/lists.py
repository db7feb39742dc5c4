"""A list that a loop appends to and that is then joined, as `torch.stack` of a list exports."""

from collections.abc import Sequence
from typing import Any

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import product
from gradwire._onnx.operators.table import Flag, Takes, operator
from gradwire._onnx.tensors import NoTensor, Tensor, scalar, vector
from gradwire._shared.declarations.spec import require, require_axis
from gradwire._shared.errors import InvalidArgumentError

_JOINED = "The list must end in ConcatFromSequence. See [Loops](#loops)."


class Listed(NoTensor):
    def __init__(self, runs: Sequence[Tensor], earlier: object = None) -> None:
        super().__init__(scalar(0))
        # Each holds items of one shape, along its first axis.
        self.runs = list(runs)
        # Within a loop's body, it stands for the items of the turns before, which cannot be read.
        self.earlier = earlier

    def followed_by(self, runs: Sequence[Tensor]) -> "Listed":
        return Listed([*self.runs, *runs], self.earlier)

    def whole(self) -> list[Tensor]:
        if self.earlier is not None:
            raise InvalidArgumentError(
                "it reads a sequence that its Loop is still adding to, expected one that is read "
                "only after the Loop"
            )
        return self.runs


def as_list(x: Tensor) -> Listed:
    if not isinstance(x, Listed):
        raise InvalidArgumentError(
            "its input is no list, expected one from SequenceEmpty or SequenceConstruct"
        )
    return x


def _run_of(item: Tensor) -> Tensor:
    return Tensor(ops.expand_dims(item.plain, 0))


@operator("SequenceEmpty", Takes.TENSORS, limits=_JOINED)
def _empty(*, dtype: Any = None) -> Tensor:
    return Listed([])


@operator("SequenceConstruct", Takes.TENSORS, limits=_JOINED)
def _construct(*items: Tensor) -> Tensor:
    return Listed([*map(_run_of, items)])


@operator("SequenceInsert", Takes.TENSORS, limits="Only at the end, so without `position`.")
def _insert(items: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    require(position is None, "position", "given", "none: a list grows only at its end")
    return as_list(items).followed_by([_run_of(item)])


@operator("ConcatFromSequence", Takes.TENSORS)
def _joined(items: Tensor, *, axis: int, new_axis: Flag = 0) -> Expression:
    runs = as_list(items).whole()
    ranks = [x.rank - 1 for x in runs]
    require(len(set(ranks)) == 1, "the ranks of the items", ranks, "some items, of one rank")
    axis = require_axis("axis", axis, ranks[0] + new_axis)
    order, parts = [*range(1, axis + 1), 0, *range(axis + 1, ranks[0] + 1)], []
    for run in runs:
        part, dims = run.arranged(order), [run.dims[n] for n in order]
        merged = [*dims[:axis], product(dims[axis : axis + 2]), *dims[axis + 2 :]]
        parts.append(part if new_axis else ops.reshape(part, vector(merged)))
    return ops.concat_v2(parts, axis) if parts[1:] else parts[0]
