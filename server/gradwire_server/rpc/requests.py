"""Turns a request and its metadata into a job for the engine."""

import asyncio
import secrets
from functools import lru_cache
from typing import Any, NamedTuple

from gradwire._errors import InvalidArgumentError
from gradwire._skeletons import Skeletons
from gradwire._wire import LEASE_KEY
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.engine.program import Argument
from gradwire_server.ops.contract import Spec
from gradwire_server.rpc import programs
from gradwire_server.rpc.arguments import from_content, read_argument
from gradwire_server.rpc.programs import ParsedProgram

# Larger programs are read off the event loop, and not remembered.
_MOST_CACHED_BYTES = 4096
_MOST_CACHED_ARGUMENTS = 256
_SECRET_LENGTHS = range(16, 129)

_CONTENT = RunRequest.ARGUMENTS_FIELD_NUMBER, Tensor.TENSOR_CONTENT_FIELD_NUMBER
_HANDLE = RunRequest.ARGUMENTS_FIELD_NUMBER, Tensor.RESIDENT_FIELD_NUMBER
_KEEP_AS, _FREE = (RunRequest.KEEP_AS_FIELD_NUMBER,), (RunRequest.FREE_FIELD_NUMBER,)


class _Outline(NamedTuple):
    """A valid Run request, without its values and handles. A resident argument has no spec."""

    parsed: ParsedProgram
    specs: list[Spec | None]
    keep_count: int
    max_result_bytes: int


def lease_of(context: Any) -> str:
    """The call's lease. The same id under another token is another lease."""
    metadata = dict(context.invocation_metadata() or ())
    lease = metadata.get(LEASE_KEY)
    if lease is None:
        raise InvalidArgumentError(
            f"the metadata {LEASE_KEY} is missing, expected it on a call with resident tensors"
        )
    _require_secret(f"the metadata {LEASE_KEY}", lease)
    return f"{lease}\n{hash(metadata.get('authorization'))}"


class RequestReader:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cached_program = lru_cache(maxsize=256)(programs.read_program)
        self._seen: Skeletons[_Outline] = Skeletons({_CONTENT, _HANDLE, _KEEP_AS, _FREE})

    async def read_run(self, data: bytes, context: Any) -> tuple[Job, int]:
        """The job of a unary Run, and its max_result_bytes."""
        if known := self._seen.match(data):
            (parsed, specs, keep_count, max_result_bytes), payloads = known
            arguments = [
                from_content(spec, payload) if spec else Argument(None, None, _text(payload))
                for spec, payload in zip(specs, payloads, strict=False)
            ]
            handles = list(map(_text, payloads[len(specs) :]))
            if free := handles[keep_count:]:
                self._engine.store.free(lease_of(context), free)
            return self.job(parsed, arguments, handles[:keep_count], context), max_result_bytes

        request: RunRequest = programs.parse(RunRequest, data)
        parsed, arguments = await self._read(request, context, may_stream=False)
        job = self.job(parsed, arguments, list(request.keep_as), context)
        if request.program.ByteSize() <= _MOST_CACHED_BYTES:
            specs = [argument.spec for argument in arguments]
            paths = [_CONTENT if spec else _HANDLE for spec in specs]
            if all(map(_has_only_payload, request.arguments, arguments)):
                rest = [_KEEP_AS] * len(request.keep_as) + [_FREE] * len(request.free)
                outline = _Outline(parsed, specs, len(request.keep_as), request.max_result_bytes)
                self._seen.learn(data, [*paths, *rest], outline)
        return job, request.max_result_bytes

    async def read_start(self, request: RunRequest, context: Any) -> Job:
        parsed, arguments = await self._read(request, context, may_stream=True)
        return self.job(parsed, arguments, list(request.keep_as), context)

    def job(
        self, parsed: ParsedProgram, arguments: list[Argument], keep_as: list[str], context: Any
    ) -> Job:
        arguments, lease = arguments + parsed.literals, ""
        if keep_as or parsed.program.keep:
            keep_as = _handles(keep_as, len(parsed.program.keep))
        if keep_as or any(argument.handle is not None for argument in arguments):
            lease = lease_of(context)
            self._engine.store.renew(lease)
        return Job(self._engine, parsed.program, arguments, lease, keep_as)

    async def _read(
        self, request: RunRequest, context: Any, may_stream: bool
    ) -> tuple[ParsedProgram, list[Argument]]:
        programs.refuse_unknown_fields(request, "the request")
        if request.free:
            self._engine.store.free(lease_of(context), request.free)
        encoded, tensors = request.program.SerializeToString(), request.arguments
        small = len(encoded) <= _MOST_CACHED_BYTES and len(tensors) <= _MOST_CACHED_ARGUMENTS

        def read() -> tuple[ParsedProgram, list[Argument]]:
            read_program = self._cached_program if small else programs.read_program
            parsed = read_program(encoded, len(tensors), self._engine.limits.max_steps)
            labelled = zip(tensors, parsed.program.argument_labels, strict=False)
            return parsed, [read_argument(*pair, may_stream=may_stream) for pair in labelled]

        return read() if small else await asyncio.to_thread(read)


def _has_only_payload(tensor: Tensor, argument: Argument) -> bool:
    """False for value lists, and for the zeros that an empty tensor_content stands for."""
    return argument.spec is None or len(tensor.tensor_content) == argument.spec.nbytes


def _text(payload: bytes) -> str:
    return payload.decode(errors="replace")


def _handles(keep_as: list[str], count: int) -> list[str]:
    if not keep_as:
        return [secrets.token_hex(16) for _ in range(count)]
    if len(keep_as) != count or len(set(keep_as)) != count:
        raise InvalidArgumentError(
            f"keep_as has {len(keep_as)} handles, {len(set(keep_as))} of them distinct, "
            f"expected {count}: one for each entry of keep"
        )
    for position, handle in enumerate(keep_as):
        _require_secret(f"keep_as[{position}]", handle)
    return keep_as


def _require_secret(label: str, text: str) -> None:
    if len(text) not in _SECRET_LENGTHS:
        raise InvalidArgumentError(f"{label} has {len(text)} characters, expected 16 to 128")
