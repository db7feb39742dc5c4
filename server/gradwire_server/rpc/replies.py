"""Encodes results."""

from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf import message_factory

from gradwire._errors import NeedsStreamError
from gradwire._tensors import Array, describe, encode_field
from gradwire.v1.service_pb2 import RunResponse
from gradwire_server.engine.job import Job
from gradwire_server.engine.limits import Limits, format_size
from gradwire_server.rpc.arguments import VALUE_LISTS
from gradwire_server.rpc.programs import METHODS

# The most that a tensor's dtype, shape and handle add to a message, at the usual ranks.
_HEADER_BYTES = 64


def size_check(name: str, limit: int) -> Callable[[int], None]:
    def check(size: int) -> None:
        if size > limit:
            raise NeedsStreamError(
                f"{name}: the results take {format_size(size)}, more than the {format_size(limit)} "
                "that fit one message (--max-message-size); use RunStream"
            )

    return check


def room_for_results(job: Job, limits: Limits) -> int:
    program = job.program
    return limits.max_message_size - _HEADER_BYTES * (len(program.fetch) + len(program.keep))


def kept_part(job: Job, limits: Limits) -> RunResponse:
    kept = [
        describe(spec.dtype, spec.shape, resident=handle)
        for spec, handle in zip(job.kept, job.keep_as, strict=True)
    ]
    return RunResponse(kept=kept, lease_seconds=limits.lease_time if kept else 0)


def run_reply(job: Job, results: list[Array], limits: Limits) -> bytes:
    parts = [encode_field(RunResponse.FETCHED_FIELD_NUMBER, array) for array in results]
    if job.kept:
        parts.append(kept_part(job, limits).SerializeToString())
    return b"".join(parts)


def stream_results(job: Job, limits: Limits) -> RunResponse:
    response = kept_part(job, limits)
    for array, offset in zip(job.fetched, job.segment_offsets, strict=True):
        place = {"streamed": True} if offset is None else {"segment_offset": offset}
        response.fetched.append(describe(array.dtype, array.shape, **place))
    return response


def op_reply(name: str, results: list[Array], as_lists: bool) -> bytes:
    response_type = METHODS[name].output_type
    named = zip(response_type.fields, results, strict=True)
    if not as_lists:
        return b"".join(encode_field(field.number, array) for field, array in named)
    tensors = {field.name: _with_value_list(array) for field, array in named}
    return message_factory.GetMessageClass(response_type)(**tensors).SerializeToString()


def _with_value_list(array: Array) -> Any:
    name = VALUE_LISTS[array.dtype]
    values = array.ravel().view(np.uint16) if name == "half_val" else array.ravel()
    return describe(array.dtype, array.shape, **{name: values.tolist()})
