"""Reads a Bundle of state.proto: functions and variables that change together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.wire import all_inputs
from gradwire.v1 import state_pb2
from gradwire.v1.service_pb2 import RunRequest
from gradwire_server.codec.program_cache import read_weighed
from gradwire_server.codec.programs import refuse_unknown_fields
from gradwire_server.rpc.decoding import Decoder
from gradwire_server.rpc.functions import Function, new_lease, read_publication
from gradwire_server.rpc.peer import Peer
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.groups import require_name

_MOST_FUNCTIONS = 16


@dataclass(frozen=True)
class Bundle:
    """As in state.proto. A function that is published alone is a bundle too."""

    functions: Sequence[Function]
    delete_functions: Sequence[str] = ()
    set_variables: Sequence[str] = ()
    keep_variables: Sequence[str] = ()
    trainable: Collection[str] = ()
    delete_variables: Sequence[str] = ()
    if_function: str = ""
    if_source: str | None = None

    @property
    def variables(self) -> list[str]:
        return [*self.set_variables, *self.keep_variables, *self.delete_variables]


def in_request(
    request: RunRequest, limits: Limits, *, has_program: bool
) -> state_pb2.Bundle | None:
    """A checked copy, so that the request can go."""
    if not request.HasField("bundle"):
        return None
    given = {field.name for field, _ in request.ListFields()} | {"program" * has_program}
    others = sorted(given & {"program", "program_id", "function", "publish", "keep_as"})
    if others:
        raise InvalidArgumentError(f"the request has a bundle and {others[0]}, expected one")
    has_values = not any(x.HasField("resident") for x in request.arguments)
    require(has_values, "bundle: one of the arguments", "resident", "values")
    message = state_pb2.Bundle()
    message.CopyFrom(request.bundle)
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
    return message


async def read(message: state_pb2.Bundle, decoder: Decoder, peer: Peer, limits: Limits) -> Bundle:
    """Each function is decoded by itself, so that the limits on one request apply to each."""
    functions = [
        await decoder.decode(peer, data, RunRequest, partial(_function, limits, count))
        for data, count in zip(message.functions, message.constant_counts, strict=True)
    ]
    _require_distinct("functions", [*(x.info.name for x in functions), *message.delete_functions])
    return Bundle(
        functions,
        message.delete_functions,
        message.set_variables,
        message.keep_variables,
        set(message.trainable),
        message.delete_variables,
        message.if_function,
        message.if_source if message.HasField("if_source") else None,
    )


def _function(limits: Limits, constant_count: int, message: RunRequest) -> Function:
    refuse_unknown_fields(message, "bundle: a function")
    given = sorted(field.name for field, _ in message.ListFields())
    wanted = ["program", "publish"]
    require(given == wanted, "bundle: what a function has", given, "a program and publish")
    info, program = read_publication(message.publish, limits), message.program
    count = len(all_inputs(info)) + constant_count
    parsed = read_weighed(limits, program, program.SerializeToString(), count)
    return Function(info, parsed, new_lease(), constant_count)


def _require_distinct(kind: str, names: list[str]) -> None:
    require(len(set(names)) == len(names), f"bundle: the {kind}", names[:100], "distinct names")
