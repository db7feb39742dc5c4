"""Reads a Bundle of state.proto: functions and variables that change together."""

from functools import partial

from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.wire import all_inputs
from gradwire.v1.service_pb2 import RunRequest
from gradwire_server.codec.decoding import Sender, decode
from gradwire_server.codec.functions import read_publication
from gradwire_server.codec.program_cache import read_for_reuse
from gradwire_server.codec.programs import refuse_unknown_fields
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.request import ParsedBundle
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.functions import PublishedFunction
from gradwire_server.state.groups import require_name

_MOST_FUNCTIONS = 16


def read_bundle(request: RunRequest, limits: Limits, *, has_program: bool) -> ParsedBundle:
    """All of it but its functions, which `decode_functions` adds."""
    given = {field.name for field, _ in request.ListFields()} | {"program" * has_program}
    others = sorted(given & {"program", "program_id", "function", "publish", "keep_as"})
    if others:
        raise InvalidArgumentError(f"the request has a bundle and {others[0]}, expected one")
    has_values = not any(x.HasField("resident") for x in request.arguments)
    require(has_values, "bundle: one of the arguments", "resident", "values")
    message = request.bundle
    refuse_unknown_fields(message, "the bundle")
    count = len(message.functions)
    require(count <= _MOST_FUNCTIONS, "bundle: the number of functions", count, "at most 16")
    counts = message.constant_counts
    require(len(counts) == count, "bundle: the length of constant_counts", len(counts), str(count))
    came, expected = len(request.arguments), len(message.set_variables) + sum(counts)
    require(came == expected, "bundle: the number of arguments", came, str(expected))
    names = [*message.set_variables, *message.keep_variables, *message.delete_variables]
    _require_distinct("variables", names)
    for name in message.set_variables:
        require_name("bundle: the name of a variable", name, limits)
    # Copies, so that the message and its tensors can go.
    return ParsedBundle(
        [],
        list(zip(message.functions, counts, strict=True)),
        list(message.delete_functions),
        list(message.set_variables),
        list(message.keep_variables),
        list(message.delete_variables),
        set(message.trainable),
        message.if_function,
        message.if_source if message.HasField("if_source") else None,
    )


async def decode_functions(engine: Engine, sender: Sender, bundle: ParsedBundle) -> None:
    """Each is decoded by itself, so that the limits on one request apply to each."""
    for data, count in bundle.encoded_functions:
        read = partial(_function, engine.limits, count)
        bundle.functions.append(await decode(engine, sender, RunRequest, data, read))
    bundle.encoded_functions = ()
    names = [function.info.name for function in bundle.functions]
    _require_distinct("functions", [*names, *bundle.delete_functions])


def _function(limits: Limits, constant_count: int, message: RunRequest) -> PublishedFunction:
    refuse_unknown_fields(message, "bundle: a function")
    given = sorted(field.name for field, _ in message.ListFields())
    wanted = ["program", "publish"]
    require(given == wanted, "bundle: what a function has", given, "a program and publish")
    info, program = read_publication(message.publish, limits), message.program
    count = len(all_inputs(info)) + constant_count
    parsed = read_for_reuse(limits, program, program.SerializeToString(), count)
    return PublishedFunction(info, parsed, constant_count)


def _require_distinct(kind: str, names: list[str]) -> None:
    require(len(set(names)) == len(names), f"bundle: the {kind}", names[:100], "distinct names")
