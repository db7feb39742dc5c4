"""Turns a request and its metadata into a job for the engine."""

import secrets
from functools import lru_cache, partial
from typing import NamedTuple

from gradwire._errors import InvalidArgumentError
from gradwire._skeletons import LARGEST_MESSAGE, Path, Skeletons
from gradwire._wire import LEASE_KEY
from gradwire.v1.service_pb2 import Program, RunRequest, RunStreamRequest
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.engine.program import Argument
from gradwire_server.ops.contract import Spec
from gradwire_server.rpc import programs
from gradwire_server.rpc.arguments import from_content, read_argument
from gradwire_server.rpc.decoding import Decoder
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.programs import ParsedProgram

# Larger programs are not remembered.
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


class _Request(NamedTuple):
    """All that is needed of a RunRequest, so that its message can go."""

    parsed: ParsedProgram
    arguments: list[Argument]
    keep_as: list[str]
    max_result_bytes: int
    # Whether a later unary request may be recognised by this one's skeleton.
    is_plain: bool


def lease_of(peer: Peer) -> str:
    """The call's lease. The same id under another token is another lease."""
    metadata = dict(peer.context.invocation_metadata() or ())
    lease = metadata.get(LEASE_KEY)
    if lease is None:
        raise InvalidArgumentError(
            f"the metadata {LEASE_KEY} is missing, expected it on a call with resident tensors"
        )
    _require_secret(f"the metadata {LEASE_KEY}", lease)
    return f"{lease}\n{hash(metadata.get('authorization'))}"


class RequestReader:
    def __init__(self, engine: Engine, decoder: Decoder) -> None:
        self._engine = engine
        self._decoder = decoder
        self._cached_program = lru_cache(maxsize=256)(self._read_encoded)
        self._seen: Skeletons[_Outline] = Skeletons({_CONTENT, _HANDLE, _KEEP_AS, _FREE})

    async def read_run(self, data: bytes, peer: Peer) -> tuple[Job, int]:
        """The job of a unary Run, and its max_result_bytes."""
        if known := self._seen.match(data):
            (parsed, specs, keep_count, max_result_bytes), payloads = known
            arguments = [
                from_content(spec, payload) if spec else Argument(None, None, _text(payload))
                for spec, payload in zip(specs, payloads, strict=False)
            ]
            handles = list(map(_text, payloads[len(specs) :]))
            if free := handles[keep_count:]:
                self._engine.store.free(lease_of(peer), free)
            return self.job(parsed, arguments, handles[:keep_count], peer), max_result_bytes

        request, free_count = await self._decode(data, peer, RunRequest)
        job = self.job(request.parsed, request.arguments, request.keep_as, peer)
        if request.is_plain:
            specs, keep_count = [x.spec for x in request.arguments], len(request.keep_as)
            paths: list[Path] = [_CONTENT if spec else _HANDLE for spec in specs]
            paths += [_KEEP_AS] * keep_count + [_FREE] * free_count
            outline = _Outline(request.parsed, specs, keep_count, request.max_result_bytes)
            self._seen.learn(data, paths, outline)
        return job, request.max_result_bytes

    async def read_start(self, data: bytes, peer: Peer) -> Job:
        request, _ = await self._decode(data, peer, RunStreamRequest)
        return self.job(request.parsed, request.arguments, request.keep_as, peer)

    def job(
        self, parsed: ParsedProgram, arguments: list[Argument], keep_as: list[str], peer: Peer
    ) -> Job:
        arguments, lease = arguments + parsed.literals, ""
        if keep_as or parsed.program.keep:
            keep_as = _handles(keep_as, len(parsed.program.keep))
        if keep_as or any(argument.handle is not None for argument in arguments):
            lease = lease_of(peer)
        return Job(self._engine, parsed.program, arguments, lease, keep_as)

    async def _decode(self, data: bytes, peer: Peer, message_type: type) -> tuple[_Request, int]:
        """Frees what the request says to, whatever its outcome, and tells how many handles."""
        free: list[str] = []
        try:
            request = await self._decoder.decode(
                peer, data, message_type, partial(self._read, free)
            )
        finally:
            if free:
                self._engine.store.free(lease_of(peer), free)
        return request, len(free)

    def _read(self, free: list[str], message: RunRequest | RunStreamRequest) -> _Request:
        may_stream = isinstance(message, RunStreamRequest)
        if isinstance(message, RunStreamRequest):
            if (part := programs.part_of(message)) != "start":
                raise InvalidArgumentError(f"the stream begins with {part}, expected start")
            message = message.start
        programs.refuse_unknown_fields(message, "the request")
        free += message.free
        encoded, tensors = message.program.SerializeToString(), message.arguments
        is_short = len(encoded) <= _MOST_CACHED_BYTES and len(tensors) <= _MOST_CACHED_ARGUMENTS
        if is_short:
            parsed = self._cached_program(encoded, len(tensors))
        else:
            parsed = programs.read_program(self._engine.limits, message.program, len(tensors))
        labelled = zip(tensors, parsed.program.argument_labels, strict=False)
        arguments = [read_argument(*pair, may_stream=may_stream) for pair in labelled]
        is_plain = (
            not may_stream
            and is_short
            and sum([x.spec.nbytes for x in arguments if x.spec]) <= LARGEST_MESSAGE
            and all(map(_has_only_payload, tensors, arguments))
        )
        keep_as = list(message.keep_as)
        return _Request(parsed, arguments, keep_as, message.max_result_bytes, is_plain)

    def _read_encoded(self, encoded: bytes, argument_count: int) -> ParsedProgram:
        message = programs.parse(Program, encoded)
        return programs.read_program(self._engine.limits, message, argument_count)


def _has_only_payload(tensor: Tensor, argument: Argument) -> bool:
    """False for value lists, and for the zeros that an empty tensor_content stands for."""
    return argument.spec is None or len(tensor.tensor_content) == argument.spec.nbytes


def _text(payload: bytes) -> str:
    return payload.decode(errors="replace")


def _handles(keep_as: list[str], count: int) -> list[str]:
    if not keep_as:
        digits = secrets.token_hex(16 * count)
        return [digits[start : start + 32] for start in range(0, len(digits), 32)]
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
