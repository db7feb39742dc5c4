"""Encodes results."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import Array, describe, encode_field, header
from gradwire._shared.wire import field
from gradwire.v1.service_pb2 import RunResponse, RunStreamResponse
from gradwire.v1.state_pb2 import CallResponse
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.codec.arguments import VALUE_LISTS, VALUES_PER_TURN
from gradwire_server.codec.profiles import profile_bytes, profile_of_steps
from gradwire_server.codec.programs import METHODS
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.job import Job
from gradwire_server.runtime.request import Request
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.receipts import Receipt

# The most that a tensor's dtype, shape and handle add to a message, at the usual ranks.
HEADER_BYTES = 64
_MOST_INLINE_TENSORS = 1024
_FETCHED = RunResponse.FETCHED_FIELD_NUMBER
_RESULTS = RunStreamResponse.RESULTS_FIELD_NUMBER
# The fields of a map's entry.
_KEY, _VALUE = 1, 2
_STREAMED = Tensor(streamed=True).SerializeToString()


def header_bytes(request: Request) -> int:
    """The most that a reply takes beside the elements of its tensors."""
    program = request.program
    profile = profile_bytes(program) if request.inspector and request.inspector.profiles else 0
    names = sum([8 + len(name.encode()) for name in request.result_names])
    return HEADER_BYTES * (len(program.fetch) + len(program.keep)) + profile + names


def _kept_part(kept: Sequence[Spec], handles: Sequence[str], limits: Limits) -> bytes:
    """The serialized fields of a RunResponse that tell what was kept."""
    tensors = [
        header(spec.dtype, spec.shape) + field(Tensor.RESIDENT_FIELD_NUMBER, handle.encode())
        for spec, handle in zip(kept, handles, strict=False)
    ]
    parts = [field(RunResponse.KEPT_FIELD_NUMBER, tensor) for tensor in tensors]
    return b"".join(parts) + _lease_part(limits.lease_time)


def profile_part(job: Job) -> bytes:
    if job.inspector is None or not job.inspector.profiles:
        return b""
    profile = profile_of_steps(job.sent, job.program, job.inspector.seconds)
    profile.queue_seconds, profile.compile_seconds = job.queue_seconds, job.compile_seconds
    profile.peak_bytes = job.peak_bytes
    return RunResponse(profile=profile).SerializeToString()


@cache
def _lease_part(seconds: float) -> bytes:
    return RunResponse(lease_seconds=seconds).SerializeToString()


def _names_part(names: Sequence[str]) -> bytes:
    return RunResponse(fetched_names=names).SerializeToString() if names else b""


def is_long(request: Request) -> bool:
    """Whether encoding its reply would hold the event loop up."""
    program = request.program
    is_profiled = request.inspector is not None and program.is_long
    return is_profiled or len(program.fetch) + len(program.keep) > _MOST_INLINE_TENSORS


def details(receipt: Receipt, limits: Limits) -> bytes:
    """The serialized fields of a RunResponse that tell what was kept, and the results' names."""
    kept = _kept_part(receipt.kept, receipt.handles, limits) if receipt.kept else b""
    return kept + _names_part(receipt.names)


def fetched_part(results: list[Array]) -> bytes:
    return b"".join([encode_field(_FETCHED, array) for array in results])


def stream_results(fetched: list[DeviceArray], offsets: Sequence[int | None], rest: bytes) -> bytes:
    """A RunStreamResponse. A tensor with no offset in shared memory follows in chunks."""
    tensors = [
        field(_FETCHED, header(array.dtype, array.shape) + _place(offset))
        for array, offset in zip(fetched, offsets, strict=True)
    ]
    return field(_RESULTS, b"".join(tensors) + rest)


def call_reply(names: Sequence[str], results: list[Array], as_lists: bool) -> bytes:
    encode = _with_value_list if as_lists else encode_field
    return b"".join(
        [
            field(CallResponse.OUTPUTS_FIELD_NUMBER, field(_KEY, name.encode()) + encode(_VALUE, x))
            for name, x in zip(names, results, strict=True)
        ]
    )


def _place(offset: int | None) -> bytes:
    return _STREAMED if offset is None else Tensor(segment_offset=offset).SerializeToString()


def op_reply(name: str, results: list[Array], as_lists: bool) -> bytes:
    encode = _with_value_list if as_lists else encode_field
    named = zip(METHODS[name].output_type.fields, results, strict=True)
    return b"".join([encode(output.number, array) for output, array in named])


def _with_value_list(number: int, array: Array) -> bytes:
    name, tensor = VALUE_LISTS[array.dtype], describe(array.dtype, array.shape)
    values = array.ravel().view(np.uint16) if name == "half_val" else array.ravel()
    for start in range(0, values.size, VALUES_PER_TURN):
        getattr(tensor, name).extend(values[start : start + VALUES_PER_TURN].tolist())
    return field(number, tensor.SerializeToString())
