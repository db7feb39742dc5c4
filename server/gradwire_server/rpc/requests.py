"""Turns a decoded request and its metadata into a job for the engine."""

import asyncio
import secrets
from functools import lru_cache
from typing import Any

from gradwire._errors import InvalidArgumentError
from gradwire._wire import LEASE_KEY
from gradwire.v1.service_pb2 import RunRequest
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.job import Job
from gradwire_server.engine.program import Argument
from gradwire_server.rpc import programs
from gradwire_server.rpc.arguments import read_argument

# Larger programs are read off the event loop, and not remembered.
_MOST_CACHED_BYTES = 4096
_MOST_CACHED_ARGUMENTS = 256
_SECRET_LENGTHS = range(16, 129)

_cached_program = lru_cache(maxsize=256)(programs.read_program)


def lease_of(context: Any) -> str:
    """The call's lease. The same id under another token is another lease."""
    metadata = dict(tuple(context.invocation_metadata() or ()))
    lease = metadata.get(LEASE_KEY)
    if lease is None:
        raise InvalidArgumentError(
            f"the metadata {LEASE_KEY} is missing, expected it on a call with resident tensors"
        )
    _require_secret(f"the metadata {LEASE_KEY}", lease)
    return f"{lease}\n{hash(metadata.get('authorization'))}"


async def job_for_run(engine: Engine, request: RunRequest, context: Any, may_stream: bool) -> Job:
    programs.refuse_unknown_fields(request, "the request")
    free, keep_as, tensors = request.free, request.keep_as, request.arguments
    if free:
        engine.store.free(lease_of(context), free)
    encoded = request.program.SerializeToString()
    if len(encoded) <= _MOST_CACHED_BYTES and len(tensors) <= _MOST_CACHED_ARGUMENTS:
        parsed = _cached_program(encoded, len(tensors), engine.limits.max_steps)
        arguments = _arguments(parsed, tensors, may_stream)
    else:
        limit = engine.limits.max_steps
        parsed = await asyncio.to_thread(programs.read_program, encoded, len(tensors), limit)
        arguments = await asyncio.to_thread(_arguments, parsed, tensors, may_stream)
    handles = (
        _handles(list(keep_as), len(parsed.program.keep)) if keep_as or parsed.program.keep else []
    )
    return job_for(engine, parsed, arguments, context, handles)


def job_for(
    engine: Engine,
    parsed: programs.ParsedProgram,
    arguments: list[Argument],
    context: Any,
    keep_as: list[str],
) -> Job:
    lease = ""
    if keep_as or [argument for argument in arguments if argument.handle is not None]:
        lease = lease_of(context)
        engine.store.renew(lease)
    return Job(engine, parsed.program, arguments, lease, keep_as)


def _arguments(parsed: programs.ParsedProgram, tensors: Any, may_stream: bool) -> list[Argument]:
    labelled = zip(tensors, parsed.program.argument_labels, strict=False)
    given = [read_argument(tensor, label, may_stream=may_stream) for tensor, label in labelled]
    return given + parsed.literals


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
