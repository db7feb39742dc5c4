"""Recognises a small Run request that differs from an earlier one only in values and handles."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.skeletons import Skeletons
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.codec.arguments import from_content
from gradwire_server.compiler.program import Argument, Program
from gradwire_server.runtime.request import Request

_MOST_ARGUMENTS = 256
# A skeleton keeps its program alive, and there may be a thousand of them.
_LARGEST_PROGRAM = 64 << 10

_CONTENT = RunRequest.ARGUMENTS_FIELD_NUMBER, Tensor.TENSOR_CONTENT_FIELD_NUMBER
_HANDLE = RunRequest.ARGUMENTS_FIELD_NUMBER, Tensor.RESIDENT_FIELD_NUMBER
_KEEP_AS, _FREE = (RunRequest.KEEP_AS_FIELD_NUMBER,), (RunRequest.FREE_FIELD_NUMBER,)


class _FixedParts(NamedTuple):
    program: Program
    literals: Sequence[Argument]
    # None for a resident argument.
    specs: list[Spec | None]
    keep_count: int
    max_result_bytes: int


class RepeatedRequests:
    """Used on the event loop only."""

    def __init__(self) -> None:
        self._seen: Skeletons[_FixedParts] = Skeletons({_CONTENT, _HANDLE, _KEEP_AS, _FREE})

    def fill(self, request: Request, data: bytes) -> bool:
        """False if no such message has been seen."""
        if (found := self._seen.match(data)) is None:
            return False
        fixed, payloads = found
        request.program, request.literals, specs, keep_count, request.max_result_bytes = fixed
        request.arguments = [
            from_content(spec, payload) if spec else Argument(None, handle=_text(payload))
            for spec, payload in zip(specs, payloads, strict=False)
        ]
        handles = list(map(_text, payloads[len(specs) :]))
        request.keep_as, request.free = handles[:keep_count], handles[keep_count:]
        return True

    def learn(self, request: Request, data: bytes) -> None:
        """Only from a request that says nothing beyond what `fill` sets."""
        if (
            request.function_name
            or request.program_id
            or request.bundle
            or request.inspector
            or request.request_id
            or request.epochs
            or len(request.arguments) > _MOST_ARGUMENTS
            or request.program.cached_bytes > _LARGEST_PROGRAM
            or any(map(_is_value_list, request.arguments))
        ):
            return
        payloads: list[tuple[tuple[int, ...], int]] = [
            (_CONTENT, x.spec.nbytes) if x.spec else (_HANDLE, len(str(x.handle).encode()))
            for x in request.arguments
        ]
        for path, handles in (_KEEP_AS, request.keep_as), (_FREE, request.free):
            payloads += [(path, len(handle.encode())) for handle in handles]
        specs = [argument.spec for argument in request.arguments]
        rest = len(request.keep_as), request.max_result_bytes
        self._seen.learn(
            data, payloads, _FixedParts(request.program, request.literals, specs, *rest)
        )


def _is_value_list(argument: Argument) -> bool:
    """Values from tensor_content are a view of its bytes."""
    return argument.values is not None and not isinstance(argument.values.base, bytes)


def _text(payload: bytes) -> str:
    return payload.decode(errors="replace")
