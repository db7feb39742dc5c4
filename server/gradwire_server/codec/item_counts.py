"""Counts what a message holds before it is parsed.

Two bytes on the wire can become a hundred in protobuf's memory, and its parser holds the GIL
throughout. So the limits on steps and tensors must be checked on the bytes themselves.
"""

import math
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from gradwire._shared.declarations.spec import MAX_RANK
from gradwire._shared.errors import InvalidArgumentError, ResourceExhaustedError
from gradwire._shared.wire import DELIMITED, FIXED32, FIXED64, FIXED_BYTES, VARINT, read_varint
from gradwire_server.scheduling.limits import TENSORS_PER_STEP, Limits

# Protobuf's own limit.
_DEEPEST = 100
# A packed list of this many bytes takes about as long to read as one field does.
_LIST_BYTES_PER_FIELD = 32
_LEAST_FIELD_BYTES = 2
_SHORT_BYTES = 128

_COUNTED_MESSAGES = {"Step": "steps", "Tensor": "tensors", "Dim": "dimensions", "Label": "labels"}
_COUNTED_MESSAGES |= dict.fromkeys(("Assignment", "Parameter", "InputsEntry"), "names")


class _Field(NamedTuple):
    kind: str | None
    message: Any = None
    # For a packed list: the most bytes that one of its bytes becomes in an array.
    growth: int = 0


_UNKNOWN = _Field("unknown fields")


def is_quick(data: bytes, descriptor: Any, most_effort: int) -> bool:
    """Whether the message takes no longer to read than that many fields."""
    return _checked_walk(data, descriptor, {"effort": most_effort})[1] is None


def count_within_limits(data: bytes, descriptor: Any, limits: Limits) -> Counter[str]:
    """Its bounds are loose: the exact checks come after parsing."""
    tensors = limits.max_tensors, f"{TENSORS_PER_STEP} times --max-steps"
    bounds = {
        "steps": (limits.max_steps, "--max-steps"),
        "labels": (limits.max_steps, "--max-steps"),
        "tensors": tensors,
        "names": tensors,
        "unknown fields": tensors,
        "dimensions": (MAX_RANK * limits.max_tensors, f"{MAX_RANK} for each tensor"),
        "handles": (2 * max(limits.max_resident, Limits.max_resident), "see --max-resident"),
    }
    counts, excess = _checked_walk(data, descriptor, {k: most for k, (most, _) in bounds.items()})
    if excess is not None:
        most, flag = bounds[excess]
        raise ResourceExhaustedError(
            f"the request has more than the limit of {most} {excess} ({flag})"
        )
    return counts


def _checked_walk(
    data: bytes, descriptor: Any, most: dict[str, int]
) -> tuple[Counter[str], str | None]:
    """The counts, up to the first kind that is past its `most`, and that kind."""
    counts: Counter[str] = Counter()
    try:
        return counts, _walk(data, descriptor, most, counts)
    except (IndexError, ValueError):
        raise InvalidArgumentError(
            f"the message is not a valid {descriptor.name}: it is cut short or nested too deeply"
        ) from None


def _walk(data: bytes, descriptor: Any, most: dict[str, int], counts: Counter[str]) -> str | None:
    most_effort = most.get("effort", math.inf)
    # Where only the effort matters, a short message counts as the most that it could hold.
    unopened = _SHORT_BYTES if "effort" in most else 0
    effort = at = 0
    fields, end = _fields_of(descriptor), len(data)
    outer: list[tuple[dict[int, _Field], int]] = []
    while effort <= most_effort:
        while at >= end:
            if not outer:
                return None
            fields, end = outer.pop()
        tag, at = read_varint(data, at)
        field, wire_type = fields.get(tag, _UNKNOWN), tag & 7
        effort += 1
        if field.kind is not None:
            counts[field.kind] += 1
            if counts[field.kind] > most.get(field.kind, math.inf):
                return field.kind
        if wire_type == DELIMITED:
            size, at = read_varint(data, at)
            if at + size > end or len(outer) > _DEEPEST:
                raise ValueError
            if size <= unopened and field.message is not None:
                at += size
                effort += size // _LEAST_FIELD_BYTES
            elif field.message is not None:
                outer.append((fields, end))
                fields, end = _fields_of(field.message), at + size
            else:
                at += size
                if field.growth:
                    effort += size // _LIST_BYTES_PER_FIELD
                    counts["listed bytes"] += field.growth * size
        elif wire_type == VARINT:
            at = read_varint(data, at)[1]
        else:
            at += FIXED_BYTES.get(wire_type, 0)
    return "effort"


@cache
def _fields_of(descriptor: Any) -> dict[int, _Field]:
    """By tag, since protobuf treats a field of the wrong wire type as unknown."""
    fields = {}
    for field in descriptor.fields:
        delimited = field.number << 3 | DELIMITED
        if field.message_type is not None:
            kind = _COUNTED_MESSAGES.get(field.message_type.name)
            fields[delimited] = _Field(kind, field.message_type)
        elif field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
            fields[delimited] = _Field("handles" if _is_repeated(field) else None)
        else:
            widths = {FieldDescriptor.TYPE_FLOAT: FIXED32, FieldDescriptor.TYPE_DOUBLE: FIXED64}
            widths[FieldDescriptor.TYPE_FIXED64] = FIXED64
            fields[field.number << 3 | widths.get(field.type, VARINT)] = _Field(None)
            if _is_repeated(field):
                fields[delimited] = _Field(None, growth=1 if field.type in widths else 8)
    return fields


def _is_repeated(field: Any) -> bool:
    # `label` went in protobuf 7, and `is_repeated` came in 6.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)
