"""Encodes results."""

from functools import cache
from typing import Any

import numpy as np
from google.protobuf import message_factory

from gradwire._tensors import Array, describe, encode_field, header
from gradwire._wire import field
from gradwire.v1.service_pb2 import RunResponse
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.engine.job import Job
from gradwire_server.engine.limits import Limits
from gradwire_server.rpc.arguments import VALUE_LISTS
from gradwire_server.rpc.programs import METHODS

# The most that a tensor's dtype, shape and handle add to a message, at the usual ranks.
_HEADER_BYTES = 64
_FETCHED = RunResponse.FETCHED_FIELD_NUMBER


def room_for_results(job: Job, limits: Limits) -> int:
    program = job.program
    return limits.max_message_size - _HEADER_BYTES * (len(program.fetch) + len(program.keep))


def _kept_part(job: Job, limits: Limits) -> bytes:
    """The serialized fields of a RunResponse that tell what was kept."""
    tensors = [
        header(spec.dtype, spec.shape) + field(Tensor.RESIDENT_FIELD_NUMBER, handle.encode())
        for spec, handle in zip(job.kept, job.keep_as, strict=True)
    ]
    parts = [field(RunResponse.KEPT_FIELD_NUMBER, tensor) for tensor in tensors]
    return b"".join(parts) + _lease_part(limits.lease_time) if parts else b""


@cache
def _lease_part(seconds: float) -> bytes:
    return RunResponse(lease_seconds=seconds).SerializeToString()


def run_reply(job: Job, results: list[Array], limits: Limits) -> bytes:
    fetched = b"".join([encode_field(_FETCHED, array) for array in results])
    return fetched + _kept_part(job, limits) if job.kept else fetched


def stream_results(job: Job, limits: Limits) -> RunResponse:
    response = RunResponse.FromString(_kept_part(job, limits))
    for array, offset in zip(job.fetched, job.segment_offsets, strict=True):
        place = {"streamed": True} if offset is None else {"segment_offset": offset}
        response.fetched.append(describe(array.dtype, array.shape, **place))
    return response


def op_reply(name: str, results: list[Array], as_lists: bool) -> bytes:
    response_type = METHODS[name].output_type
    named = zip(response_type.fields, results, strict=True)
    if not as_lists:
        return b"".join(encode_field(output.number, array) for output, array in named)
    tensors = {output.name: _with_value_list(array) for output, array in named}
    return message_factory.GetMessageClass(response_type)(**tensors).SerializeToString()


def _with_value_list(array: Array) -> Any:
    name = VALUE_LISTS[array.dtype]
    values = array.ravel().view(np.uint16) if name == "half_val" else array.ravel()
    return describe(array.dtype, array.shape, **{name: values.tolist()})
