"""With w[s] 1 (Sum), 1 / n[s] (Mean) or 1 / sqrt(n[s]) (SqrtN) for a segment of n[s] entries:

forward:  output[s] = w[s] * sum(data[indices[i]] for i where segment_ids[i] == s)
gradient: output[indices[i]] += w[segment_ids[i]] * grad[segment_ids[i]]
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from gradwire._errors import InvalidArgumentError
from gradwire._tensors import FLOATS
from gradwire_server.ops.contract import (
    UNKNOWN,
    Footprint,
    Op,
    Spec,
    require_count,
    require_dtype,
    require_indices,
    require_rank,
    require_shape,
)

# Sort buffers, group keys and group offsets.
_SCRATCH_PER_ENTRY = 40
# No id can be this large, because one more than it is the number of rows.
ID_LIMIT = 2**63 - 1


class Reduction(IntEnum):
    Sum = 0
    Mean = 1
    SqrtN = 2


@dataclass(frozen=True)
class SegmentAttrs:
    reduction: Reduction
    # It only tells a chain rule which gradient op to use.
    sparse_gradient: bool = False


def check_forward(
    data: Spec, indices: Spec, segment_ids: Spec, num_segments: Spec | None, attrs: SegmentAttrs
) -> Footprint:
    rows = UNKNOWN if num_segments is None else require_count("num_segments", num_segments)
    return _footprint("data", data, indices, segment_ids, rows)


def check_grad(
    grad: Spec, indices: Spec, segment_ids: Spec, output_dim0: Spec, attrs: SegmentAttrs
) -> Footprint:
    return _footprint("grad", grad, indices, segment_ids, require_count("output_dim0", output_dim0))


def check_grad_v2(
    grad: Spec, indices: Spec, segment_ids: Spec, dense_output_dim0: Spec, attrs: SegmentAttrs
) -> Footprint:
    require_count("dense_output_dim0", dense_output_dim0)
    footprint = _footprint("grad", grad, indices, segment_ids, UNKNOWN)
    return footprint._replace(outputs=(*footprint.outputs, Spec(indices.dtype, (UNKNOWN,))))


def _footprint(name: str, source: Spec, indices: Spec, segment_ids: Spec, rows: int) -> Footprint:
    require_dtype(name, source, FLOATS)
    require_rank(name, source, 1, or_more=True)
    require_indices("indices", indices)
    require_indices("segment_ids", segment_ids)
    require_shape("segment_ids", segment_ids, indices.shape, "like indices")
    output = Spec(source.dtype, (rows, *source.shape[1:]))
    work = indices.size * (math.prod(source.shape[1:]) + 16)
    return Footprint((output,), scratch=_SCRATCH_PER_ENTRY * indices.size, work=work)


def unsorted(position: int, value: int, previous: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"segment_ids[{position}] is {value} after {previous}, expected sorted ids"
    )


OPS = [
    Op(
        f"SparseSegment{reduction.name}{form}",
        kernel,
        check,
        partial(SegmentAttrs, reduction),
        optional,
    )
    for reduction in Reduction
    for form, kernel, check, optional in (
        ("", "forward", check_forward, ("num_segments",)),
        ("Grad", "grad", check_grad, ()),
        ("GradV2", "grad_v2", check_grad_v2, ()),
    )
]
