"""What the segment kernels of both devices share."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

from gradwire._shared.errors import InvalidArgumentError
from gradwire_server.device.interface import Workspace

# No id can be this large, because one more than it is the number of rows.
ID_LIMIT = 2**63 - 1


class Reduction(IntEnum):
    Sum = 0
    Mean = 1
    SqrtN = 2


def under_every_name(
    forward: Callable[..., Any],
    grad: Callable[..., Any],
    grad_v2: Callable[..., Any],
    sort_entries: Callable[..., None],
) -> dict[str, Any]:
    """Each takes (space, source, indices, segment_ids, weights or a reduction, rows or None).

    The last also takes its outputs.
    """

    def weighted(kernel: Callable[..., Any], *arguments: Any) -> Any:
        *inputs, rows, _ = arguments
        return kernel(*inputs, None if rows is None else rows[0])

    def reduced(kernel: Callable[..., Any], reduction: Reduction, *arguments: Any) -> Any:
        return weighted(kernel, *arguments[:-2], reduction, *arguments[-2:])

    def sorted_entries(space: Workspace, *arguments: Any) -> Any:
        *inputs, weights, rows, attrs = arguments
        outputs = [space.result(index) for index in range(3)]
        weights = Reduction(attrs.reduction) if weights is None else weights
        sort_entries(space, *inputs, weights, rows[0], outputs)
        return outputs

    table: dict[str, Any] = {"SortEntries": sorted_entries}
    for form, kernel in (("", forward), ("Grad", grad), ("GradV2", grad_v2)):
        table[f"SparseSegmentWeightedSum{form}"] = partial(weighted, kernel)
        for reduction in Reduction:
            table[f"SparseSegment{reduction.name}{form}"] = partial(reduced, kernel, reduction)
    return table


def unsorted(position: int, value: int, previous: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"segment_ids[{position}] is {value} after {previous}, expected sorted ids"
    )
