"""Reads StridedSlice's arguments, for its shape rule and its kernels."""

from collections.abc import Sequence
from typing import Any

from gradwire._shared.declarations.spec import PartialShape, require
from gradwire._shared.errors import InvalidArgumentError

MASKS = {
    "begin_mask": "Bit i ignores begin[i], and starts at the first element.",
    "end_mask": "Bit i ignores end[i], and goes on through the last element.",
    "ellipsis_mask": "Bit i stands for all the axes that are not named. At most one is set.",
    "new_axis_mask": "Bit i inserts an axis of length 1.",
    "shrink_axis_mask": "Bit i takes the element at begin[i], and drops the axis.",
}


def read_slices(
    shape: PartialShape,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[Any],
    masks: Any,
) -> tuple[list[range | None], PartialShape]:
    """The positions taken along each axis, None where that is unknown, and the result's shape."""
    count, rank = len(begin), len(shape)
    bits = {name: [getattr(masks, name) >> i & 1 for i in range(count)] for name in MASKS}
    require(sum(bits["ellipsis_mask"]) <= 1, "ellipsis_mask", masks.ellipsis_mask, "at most 1 bit")
    named = sum(
        not (a or b) for a, b in zip(bits["ellipsis_mask"], bits["new_axis_mask"], strict=True)
    )
    if named > rank:
        raise InvalidArgumentError(
            f"begin indexes {named} axes, expected at most the {rank} of shape {list(shape)}"
        )
    taken: list[range | None] = []
    dims: list[int | None] = []

    def take_whole(axes: int) -> None:
        sizes = shape[len(taken) : len(taken) + axes]
        taken.extend(None if size is None else range(size) for size in sizes)
        dims.extend(sizes)

    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if bits["ellipsis_mask"][i]:
            take_whole(rank - named)
            continue
        if bits["new_axis_mask"][i]:
            dims.append(1)
            continue
        size = shape[len(taken)]
        require(step != 0, f"strides[{i}]", step, "a step that is not 0")
        if bits["shrink_axis_mask"][i]:
            require(step is None or step > 0, f"strides[{i}]", step, "1 for a single index")
            if size is None or start is None:
                taken.append(None)
            else:
                require(
                    -size <= start < size, f"begin[{i}]", start, f"an index in [{-size}, {size})"
                )
                taken.append(range(start % size, start % size + 1))
            continue
        open_start, open_stop = bits["begin_mask"][i], bits["end_mask"][i]
        if size is None or None in (step, open_start or start, open_stop or stop):
            taken.append(None)
            dims.append(None)
        else:
            span = range(size)[None if open_start else start : None if open_stop else stop : step]
            taken.append(span)
            dims.append(len(span))
    take_whole(rank - len(taken))
    return taken, tuple(dims)


def as_index(taken: list[Any]) -> tuple[Any, ...]:
    """For an array: it keeps every axis, and no step or bound is larger than it must be."""
    return (*map(_as_slice, taken), ...)


def _as_slice(span: range) -> slice:
    if len(span) < 2:
        return slice(span[0], span[0] + 1) if span else slice(0, 0)
    stop = span[-1] + (1 if span.step > 0 else -1)
    return slice(span[0], stop if stop >= 0 else None, span.step)
