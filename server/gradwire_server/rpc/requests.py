"""Turns a request and its metadata into a job for the engine."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gradwire._shared.declarations.spec import Spec, require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError
from gradwire._shared.skeletons import LARGEST_MESSAGE, Path, Skeletons
from gradwire._shared.wire import LEASE_KEY, all_inputs
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from gradwire.v1.state_pb2 import Bundle, CallRequest, FunctionInfo
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.codec import identities, programs
from gradwire_server.codec.arguments import from_content, read_argument
from gradwire_server.codec.program_cache import Known, ProgramCache
from gradwire_server.codec.programs import ParsedProgram
from gradwire_server.compiler.program import Argument, Mode
from gradwire_server.rpc import bundles
from gradwire_server.rpc.call_record import CallRecord
from gradwire_server.rpc.decoding import Decoder
from gradwire_server.rpc.functions import Function, Functions, new_lease, read_publication
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.publishing import Publishing
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.inspection import Inspector
from gradwire_server.runtime.job import Job, Request
from gradwire_server.runtime.transaction import Identity
from gradwire_server.scheduling.clients import CURRENT_LEASE
from gradwire_server.state.receipts import RequestId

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

    # A program, or the name of a published function.
    subject: ParsedProgram | str
    arguments: list[Argument]
    keep_as: Sequence[str] = ()
    max_result_bytes: int = 0
    # Whether a later unary request may be recognised by this one's skeleton.
    is_plain: bool = False
    inspector: Inspector | None = None
    argument_names: Sequence[str] = ()
    epochs: Sequence[int] = ()
    request_id: RequestId | None = None
    publication: FunctionInfo | None = None
    bundle: Bundle | None = None
    require_current: Callable[[], None] | None = None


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
    def __init__(self, engine: Engine, decoder: Decoder, functions: Functions) -> None:
        self._engine = engine
        self._decoder = decoder
        self._functions = functions
        self._programs = ProgramCache(engine.limits)
        self._seen: Skeletons[_Outline] = Skeletons({_CONTENT, _HANDLE, _KEEP_AS, _FREE})

    async def read_run(self, data: bytes, record: CallRecord) -> tuple[Job, int]:
        """The job of a unary Run, and its max_result_bytes."""
        peer = record.peer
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
        job = await self.job_of(request, record)
        if request.is_plain and not isinstance(request.subject, str):
            specs, keep_count = [x.spec for x in request.arguments], len(request.keep_as)
            paths: list[Path] = [_CONTENT if spec else _HANDLE for spec in specs]
            paths += [_KEEP_AS] * keep_count + [_FREE] * free_count
            outline = _Outline(request.subject, specs, keep_count, request.max_result_bytes)
            self._seen.learn(data, paths, outline)
        return job, request.max_result_bytes

    async def read_start(self, data: bytes, record: CallRecord) -> Job:
        request, _ = await self._decode(data, record.peer, is_start=True)
        return await self.job_of(request, record)

    def job(
        self,
        parsed: ParsedProgram,
        arguments: list[Argument],
        keep_as: Sequence[str],
        peer: Peer,
        request: _Request | None = None,
        result_names: Sequence[str] = (),
    ) -> Job:
        arguments, lease = arguments + parsed.literals, ""
        if keep_as or parsed.program.keep:
            keep_as = _handles(keep_as, len(parsed.program.keep))
        if keep_as or any(x.handle is not None and not x.lease for x in arguments):
            CURRENT_LEASE.set(lease := lease_of(peer))
        inspector, identity = request.inspector if request else None, _identity(peer, request)
        # A variable that exists is left as it is by a second creation.
        if any(x.mode is not Mode.CREATE for x in parsed.program.assignments) and peer.is_retry:
            identity = identity._replace(request_id=identities.as_retry(identity.request_id))
        return Job(
            self._engine,
            Request(parsed.program, arguments, lease, keep_as, inspector, identity, result_names),
        )

    async def job_of(self, request: _Request, record: CallRecord) -> Job:
        peer, subject, arguments = record.peer, request.subject, request.arguments
        if isinstance(subject, str):
            function = await self._published(subject, request, peer)
            record.function, names = subject, [x.name for x in function.info.outputs]
            arguments = function.arguments(
                request.argument_names,
                arguments,
                lambda handle: self._engine.residents.spec_of(lease_of(peer), handle),
            )
            request = request._replace(require_current=function.require_current)
            return self.job(function.parsed, arguments, request.keep_as, peer, request, names)
        if request.bundle is not None:
            limits = self._engine.limits
            bundle = await bundles.read(request.bundle, self._decoder, peer, limits)
        elif request.publication is not None:
            function = Function(request.publication, subject, new_lease(), len(arguments))
            bundle = bundles.Bundle([function])
        else:
            return self.job(subject, arguments, request.keep_as, peer, request)
        for constant in arguments:
            constant.lease = "" if constant.handle is None else lease_of(peer)
        identity = _identity(peer, request)
        return Publishing(self._engine, self._functions, bundle, arguments, identity)

    async def _published(self, name: str, request: _Request, peer: Peer) -> Function:
        try:
            return self._functions.find(peer.caller.group, name)
        except NotFoundError:
            # It may have gone since an earlier attempt took effect.
            if request.request_id is not None:
                receipts = self._engine.groups[peer.caller.group].receipts
                await receipts.require_new(request.request_id)
            raise

    async def _decode(self, data: bytes, peer: Peer, *, is_start: bool) -> tuple[_Request, int]:
        """Frees what the request says to, whatever its outcome, and tells how many handles."""
        free: list[str] = []
        request = None
        try:
            if split := self._programs.split(data, is_start):
                read = partial(self._read, peer.caller.group, free, is_start, split[0])
                request = await self._decoder.decode(peer, split[1], RunRequest, read, len(data))
            if request is None:
                message_type = RunStreamRequest if is_start else RunRequest
                read = partial(self._read, peer.caller.group, free, is_start, None)
                request = await self._decoder.decode(peer, data, message_type, read)
        finally:
            if free:
                self._engine.residents.free(lease_of(peer), free)
        assert request is not None
        return request, len(free)

    def _read(
        self,
        group: str,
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
        tensors, publication = message.arguments, None
        if message.HasField("publish"):
            publication = read_publication(message.publish, self._engine.limits)
        # Those that a call will give come first.
        skipped = len(all_inputs(publication)) if publication else 0
        count = skipped + len(tensors)
        if known and (message.HasField("program") or known.argument_count != count):
            return None
        programs.refuse_unknown_fields(message, "the request")
        free += message.free
        bundle = bundles.in_request(message, self._engine.limits, has_program=bool(known))
        subject = self._subject(group, known, message, count)
        names = list(message.argument_names)
        if isinstance(subject, str):
            labels: Sequence[str] = [_input_label(name) for name in names]
        else:
            labels = subject.program.argument_labels[skipped:]
        labelled = zip(tensors, labels, strict=False)
        arguments = [read_argument(*pair, may_stream=may_stream) for pair in labelled]
        inspector = None
        if message.check_numerics or message.profile:
            inspector = Inspector(checks_numerics=message.check_numerics, profiles=message.profile)
        request_id: RequestId | None = identities.read_sequence(message)
        if message.request_id:
            require(request_id is None, "request_id", message.request_id, "none beside sequence")
            request_id = _named(message.request_id, subject, names, arguments)
        epochs = identities.read_epochs(message.epochs)
        is_plain = (
            not (may_stream or inspector or request_id or epochs or publication or bundle)
            and not (isinstance(subject, str) or message.program_id)
            and len(tensors) <= _MOST_SKELETON_ARGUMENTS
            and subject.program.cached_bytes <= _LARGEST_SKELETON_PROGRAM
            and sum([x.spec.nbytes for x in arguments if x.spec]) <= LARGEST_MESSAGE
            and all(map(_has_only_payload, tensors, arguments))
        )
        options = list(message.keep_as), message.max_result_bytes, is_plain, inspector
        publishing = publication, bundle
        return _Request(subject, arguments, *options, names, epochs, request_id, *publishing)

    def _subject(
        self, group: str, known: Known | None, message: RunRequest, count: int
    ) -> ParsedProgram | str:
        has_program, program_id = bool(known) or message.HasField("program"), message.program_id
        name_count = len(message.argument_names)
        expected = count if message.function else 0
        require(name_count == expected, "the length of argument_names", name_count, str(expected))
        if message.function:
            if has_program or program_id or message.HasField("publish"):
                raise InvalidArgumentError("the request has a function and a program, expected one")
            return message.function
        length = identities.ID_BYTES
        require(len(program_id) in (0, length), "program_id", program_id, f"{length} bytes")
        if program_id and not has_program:
            return self._programs.recall(group, program_id, count)
        parsed = known.parsed if known else self._programs.read(message.program, count)
        if program_id:
            self._programs.remember(group, program_id, Known(parsed, count))
        return parsed


def read_call(message: CallRequest) -> tuple[_Request, bool]:
    """Also whether an input carried tensor_content."""
    programs.refuse_unknown_fields(message, "the request")
    names, tensors = list(message.inputs), list(message.inputs.values())
    arguments = list(map(read_argument, tensors, map(_input_label, names)))
    request_id = None
    if message.request_id:
        request_id = _named(message.request_id, message.function, names, arguments)
    request = _Request(message.function, arguments, argument_names=names, request_id=request_id)
    return request, any(tensor.tensor_content for tensor in tensors)


def _input_label(name: str) -> str:
    return f"the input {name!r:.300}"


def _named(
    text: str, subject: ParsedProgram | str, names: list[str], arguments: list[Argument]
) -> RequestId:
    if isinstance(subject, str):
        return identities.named(text, subject.encode(), zip(names, arguments, strict=True))
    return identities.named(text, subject.encoded, [("", argument) for argument in arguments])


def _identity(peer: Peer, request: _Request | None) -> Identity:
    if request is None:
        return Identity(peer.caller)
    return Identity(peer.caller, request.epochs, request.request_id, request.require_current)


def _has_only_payload(tensor: Tensor, argument: Argument) -> bool:
    """False for value lists, and for the zeros that an empty tensor_content stands for."""
    return argument.spec is None or len(tensor.tensor_content) == argument.spec.nbytes


def _text(payload: bytes) -> str:
    return payload.decode(errors="replace")


def _handles(keep_as: Sequence[str], count: int) -> Sequence[str]:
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
