"""Turns a request and its metadata into a job for the engine."""

import secrets
from functools import partial
from typing import NamedTuple

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.skeletons import LARGEST_MESSAGE, Path, Skeletons
from gradwire._base.wire import LEASE_KEY
from gradwire._declarations.spec import Spec
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.inspection import Inspector
from gradwire_server.engine.job import Job, Request
from gradwire_server.engine.program import Argument
from gradwire_server.rpc import programs
from gradwire_server.rpc.arguments import from_content, read_argument
from gradwire_server.rpc.decoding import Decoder
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.program_cache import Known, ProgramCache
from gradwire_server.rpc.programs import ParsedProgram

_MOST_SKELETON_ARGUMENTS = 256
# A skeleton keeps its program alive, and there may be a thousand of them.
_LARGEST_SKELETON_PROGRAM = 64 << 10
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
    inspector: Inspector | None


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
        self._programs = ProgramCache(engine.limits)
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
                self._engine.residents.free(lease_of(peer), free)
            return self.job(parsed, arguments, handles[:keep_count], peer), max_result_bytes

        request, free_count = await self._decode(data, peer, is_start=False)
        job = self.job(request.parsed, request.arguments, request.keep_as, peer, request.inspector)
        if request.is_plain:
            specs, keep_count = [x.spec for x in request.arguments], len(request.keep_as)
            paths: list[Path] = [_CONTENT if spec else _HANDLE for spec in specs]
            paths += [_KEEP_AS] * keep_count + [_FREE] * free_count
            outline = _Outline(request.parsed, specs, keep_count, request.max_result_bytes)
            self._seen.learn(data, paths, outline)
        return job, request.max_result_bytes

    async def read_start(self, data: bytes, peer: Peer) -> Job:
        request, _ = await self._decode(data, peer, is_start=True)
        return self.job(request.parsed, request.arguments, request.keep_as, peer, request.inspector)

    def job(
        self,
        parsed: ParsedProgram,
        arguments: list[Argument],
        keep_as: list[str],
        peer: Peer,
        inspector: Inspector | None = None,
    ) -> Job:
        arguments, lease = arguments + parsed.literals, ""
        if keep_as or parsed.program.keep:
            keep_as = _handles(keep_as, len(parsed.program.keep))
        if keep_as or any(argument.handle is not None for argument in arguments):
            lease = lease_of(peer)
        return Job(self._engine, Request(parsed.program, arguments, lease, keep_as, inspector))

    async def _decode(self, data: bytes, peer: Peer, *, is_start: bool) -> tuple[_Request, int]:
        """Frees what the request says to, whatever its outcome, and tells how many handles."""
        free: list[str] = []
        request = None
        try:
            if split := self._programs.split(data, is_start):
                read = partial(self._read, free, is_start, split[0])
                request = await self._decoder.decode(peer, split[1], RunRequest, read, len(data))
            if request is None:
                message_type = RunStreamRequest if is_start else RunRequest
                read = partial(self._read, free, is_start, None)
                request = await self._decoder.decode(peer, data, message_type, read)
        finally:
            if free:
                self._engine.residents.free(lease_of(peer), free)
        assert request is not None
        return request, len(free)

    def _read(
        self,
        free: list[str],
        may_stream: bool,
        known: Known | None,
        message: RunRequest | RunStreamRequest,
    ) -> _Request | None:
        """None if the rest of the message does not go with the known program."""
        if isinstance(message, RunStreamRequest):
            if (part := programs.part_of(message)) != "start":
                raise InvalidArgumentError(f"the stream begins with {part}, expected start")
            message = message.start
        tensors = message.arguments
        if known and (message.HasField("program") or known.argument_count != len(tensors)):
            return None
        programs.refuse_unknown_fields(message, "the request")
        free += message.free
        parsed = known.parsed if known else self._programs.read(message.program, len(tensors))
        labelled = zip(tensors, parsed.program.argument_labels, strict=False)
        arguments = [read_argument(*pair, may_stream=may_stream) for pair in labelled]
        inspector = None
        if message.check_numerics or message.profile:
            inspector = Inspector(checks_numerics=message.check_numerics, profiles=message.profile)
        is_plain = (
            not (may_stream or inspector)
            and len(tensors) <= _MOST_SKELETON_ARGUMENTS
            and parsed.program.cached_bytes <= _LARGEST_SKELETON_PROGRAM
            and sum([x.spec.nbytes for x in arguments if x.spec]) <= LARGEST_MESSAGE
            and all(map(_has_only_payload, tensors, arguments))
        )
        keep_as = list(message.keep_as)
        return _Request(parsed, arguments, keep_as, message.max_result_bytes, is_plain, inspector)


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
