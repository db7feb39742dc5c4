"""The decode stage: from the message of any RPC that computes, to a `Request`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError
from gradwire._shared.wire import all_inputs
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from gradwire.v1.state_pb2 import CallRequest
from gradwire_server.codec import bundles, identities, programs
from gradwire_server.codec.arguments import read_argument
from gradwire_server.codec.decoding import Sender, decode, decode_rpc
from gradwire_server.codec.functions import bind_inputs, read_publication
from gradwire_server.codec.program_cache import KnownProgram, ProgramCache
from gradwire_server.codec.repeats import RepeatedRequests
from gradwire_server.compiler.program import Mode, ParsedProgram
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.inspection import Inspector
from gradwire_server.runtime.request import ParsedBundle, Request
from gradwire_server.state.functions import PublishedFunction

# Each runs as a program of no steps, and its response is like the start of a RunResponse.
VARIABLE_RPCS: dict[str, Callable[..., ParsedProgram]] = {
    "CreateVariable": programs.read_creation,
    "ReadVariable": programs.read_reading,
}


class RequestDecoder:
    """The `_read` methods see only the message, and may run off the event loop."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._limits = engine.limits
        self._programs = ProgramCache(engine.limits)
        self._repeats = RepeatedRequests()

    async def decode(self, rpc: str, data: bytes, sender: Sender) -> Request:
        request = Request(sender.caller)
        try:
            if rpc == "RunStream":
                await self._decode_run(request, data, sender, is_stream=True)
            elif rpc != "Run":
                read = partial(self._read_other, request, rpc)
                await decode_rpc(self._engine, sender, rpc, data, read)
            elif not self._repeats.fill(request, data):
                await self._decode_run(request, data, sender, is_stream=False)
                self._repeats.learn(request, data)
        finally:
            # Even a request that is refused frees what it says to.
            if request.free:
                self._engine.residents.free(sender.lease(), request.free)

        if request.bundle is not None:
            await bundles.decode_functions(self._engine, sender, request.bundle)
            for constant in request.arguments:
                constant.lease = "" if constant.handle is None else sender.lease()
            return request
        if request.function_name:
            await self._find_function(request, sender)
        if request.earlier_receipt is None:
            _read_metadata(request, sender)
        return request

    async def _decode_run(
        self, request: Request, data: bytes, sender: Sender, *, is_stream: bool
    ) -> None:
        """A program that is known by its bytes is cut off the message, and not parsed again."""
        read = partial(self._read_run, request, is_stream)
        if split := self._programs.split(data, is_stream):
            known, rest = split
            if await decode(
                self._engine, sender, RunRequest, rest, partial(read, known), len(data)
            ):
                return
        message_type = RunStreamRequest if is_stream else RunRequest
        await decode(self._engine, sender, message_type, data, partial(read, None))

    def _read_run(
        self,
        request: Request,
        is_stream: bool,
        known: KnownProgram | None,
        message: RunRequest | RunStreamRequest,
    ) -> bool:
        """False, with nothing filled in, if the message does not go with the known program."""
        if isinstance(message, RunStreamRequest):
            if (part := programs.part_of(message)) != "start":
                raise InvalidArgumentError(f"the stream begins with {part}, expected start")
            message = message.start
        info = None
        if message.HasField("publish"):
            info = read_publication(message.publish, self._limits)
        # A program that is published takes its inputs first, and then these arguments as constants.
        input_count = len(all_inputs(info)) if info else 0
        count = input_count + len(message.arguments)
        if known and (message.HasField("program") or known.argument_count != count):
            return False
        programs.refuse_unknown_fields(message, "the request")
        request.free = list(message.free)
        if message.HasField("bundle"):
            request.bundle = bundles.read_bundle(message, self._limits, has_program=bool(known))

        request.argument_names = names = list(message.argument_names)
        expected = count if message.function else 0
        require(len(names) == expected, "the length of argument_names", len(names), str(expected))
        parsed = None
        if not message.function:
            parsed = self._read_program(request, known, message, count)
        elif known or message.HasField("program") or message.program_id or info:
            raise InvalidArgumentError("the request has a function and a program, expected one")
        request.function_name = message.function
        labels = parsed.program.argument_labels[input_count:] if parsed else _input_labels(names)
        request.arguments = [
            read_argument(tensor, label, may_stream=is_stream)
            for tensor, label in zip(message.arguments, labels, strict=False)
        ]
        request.request_id = identities.read_sequence(message)
        _read_request_id(request, message.request_id, parsed)
        request.epochs = identities.read_epochs(message.epochs)
        request.max_result_bytes = message.max_result_bytes

        if parsed and info:
            request.bundle = ParsedBundle([PublishedFunction(info, parsed, len(request.arguments))])
        if request.bundle is None:
            if parsed:
                request.program, request.literals = parsed.program, parsed.literals
            request.keep_as = list(message.keep_as)
            if message.check_numerics or message.profile:
                request.inspector = Inspector(
                    checks_numerics=message.check_numerics, profiles=message.profile
                )
        return True

    def _read_program(
        self, request: Request, known: KnownProgram | None, message: RunRequest, count: int
    ) -> ParsedProgram:
        request.program_id = program_id = message.program_id
        length, group = identities.ID_BYTES, request.caller.group
        require(len(program_id) in (0, length), "program_id", program_id, f"{length} bytes")
        if program_id and not (known or message.HasField("program")):
            return self._programs.recall(group, program_id, count)
        parsed = known.parsed if known else self._programs.read(message.program, count)
        if program_id:
            self._programs.remember(group, program_id, KnownProgram(parsed, count))
        return parsed

    def _read_other(self, request: Request, rpc: str, message: Any) -> None:
        if isinstance(message, CallRequest):
            programs.refuse_unknown_fields(message, "the request")
            require(bool(message.function), "function", "", "the name of a published function")
            names, tensors = list(message.inputs), list(message.inputs.values())
            request.function_name, request.argument_names = message.function, names
            request.arguments = list(map(read_argument, tensors, _input_labels(names)))
            request.wants_value_lists = not any(tensor.tensor_content for tensor in tensors)
            _read_request_id(request, message.request_id, None)
        else:
            parsed = VARIABLE_RPCS.get(rpc, programs.read_op_request)(self._limits, message)
            request.program, request.literals = parsed.program, parsed.literals
            request.wants_value_lists = not parsed.has_content

    async def _find_function(self, request: Request, sender: Sender) -> None:
        engine, group = self._engine, request.caller.group
        try:
            request.function = function = engine.functions.find(group, request.function_name)
        except NotFoundError:
            # It may have been deleted since an earlier attempt took effect.
            if request.request_id is not None:
                request.earlier_receipt = await engine.groups[group].receipts.find(
                    request.request_id
                )
            if request.earlier_receipt is None:
                raise
            return
        request.program, request.literals = function.parsed.program, function.parsed.literals
        request.result_names = [output.name for output in function.info.outputs]
        request.arguments = bind_inputs(
            function,
            request.argument_names,
            request.arguments,
            lambda handle: engine.residents.spec_of(sender.lease(), handle),
        )


def _read_metadata(request: Request, sender: Sender) -> None:
    """Reads only what the program needs: a lease, or whether its update is a retry."""
    program, arguments = request.program, (*request.arguments, *request.literals)
    if request.keep_as or program.keep:
        request.keep_as = identities.new_handles(request.keep_as, len(program.keep))
    if request.keep_as or any(x.handle is not None and not x.lease for x in arguments):
        request.lease = sender.lease()
    # A variable that exists is left as it is by a second creation.
    if any(x.mode is not Mode.CREATE for x in program.assignments) and sender.is_retry:
        request.request_id = identities.as_retry(request.request_id)


def _read_request_id(request: Request, text: str, parsed: ParsedProgram | None) -> None:
    if text:
        require(request.request_id is None, "request_id", text, "none beside sequence")
        subject = parsed.encoded if parsed else request.function_name.encode()
        names = [""] * len(request.arguments) if parsed else request.argument_names
        request.request_id = identities.named(
            text, subject, zip(names, request.arguments, strict=True)
        )


def _input_labels(names: Sequence[str]) -> list[str]:
    return [f"the input {name!r:.300}" for name in names]
