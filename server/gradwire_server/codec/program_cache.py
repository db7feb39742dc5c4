"""Remembers programs of any size by their bytes, so that a training loop's is read only once."""

from dataclasses import replace
from typing import NamedTuple

from gradwire._shared.errors import InvalidArgumentError, UnknownProgramError
from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.wire import field_prefix, read_varint
from gradwire.v1.service_pb2 import Program, RunRequest, RunStreamRequest
from gradwire_server.codec.decoding import BYTES_PER_ITEM
from gradwire_server.codec.labels import bytes_of_labels
from gradwire_server.codec.programs import read_program
from gradwire_server.compiler.program import ParsedProgram
from gradwire_server.scheduling.limits import Limits

_PROGRAM_TAG = field_prefix(RunRequest.PROGRAM_FIELD_NUMBER, 0)[:1]
_START_TAG = field_prefix(RunStreamRequest.START_FIELD_NUMBER, 0)[:1]


class KnownProgram(NamedTuple):
    parsed: ParsedProgram
    argument_count: int


class ProgramCache:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._known: SizedCache[KnownProgram] = SizedCache(limits.cache_bytes)

    def split(self, data: bytes, is_start: bool) -> tuple[KnownProgram, bytes] | None:
        """If the message begins with a known program: that, and a RunRequest of all the rest."""
        start, end = _leading_field(data, 0, _START_TAG) if is_start else (0, len(data))
        first, last = _leading_field(data, start, _PROGRAM_TAG)
        known = self._known.get(data[first:last]) if end == len(data) and first else None
        return None if known is None else (known, data[last:])

    def read(self, message: Program, argument_count: int) -> ParsedProgram:
        encoded = message.SerializeToString()
        known = self._known.get(encoded)
        if known is None or known.argument_count != argument_count:
            known = KnownProgram(
                read_for_reuse(self._limits, message, encoded, argument_count), argument_count
            )
            self._known.put(encoded, known, known.parsed.program.cached_bytes)
        return known.parsed

    def remember(self, group: str, program_id: bytes, known: KnownProgram) -> None:
        self._known.put((group, program_id), known, known.parsed.program.cached_bytes)

    def recall(self, group: str, program_id: bytes, argument_count: int) -> ParsedProgram:
        if (known := self._known.get((group, program_id))) is None:
            raise UnknownProgramError("the server does not know program_id; send its program too")
        if known.argument_count != argument_count:
            raise InvalidArgumentError(
                f"the request has {argument_count} arguments, expected {known.argument_count} "
                "for the program of its program_id"
            )
        return known.parsed


def read_for_reuse(
    limits: Limits, message: Program, encoded: bytes, argument_count: int
) -> ParsedProgram:
    """Reads a program that will be seen again, and notes what a cache pays for holding it."""
    parsed = read_program(limits, message, argument_count)
    literals = [x.values.nbytes for x in parsed.literals if x.values is not None]
    items = 1 + len(parsed.program.steps) + parsed.program.tensor_count
    parsed.program.cached_bytes = len(encoded) + sum(literals) + BYTES_PER_ITEM * items
    parsed.program.cached_bytes += bytes_of_labels(parsed.program)
    return replace(parsed, encoded=encoded)


def _leading_field(data: bytes, at: int, tag: bytes) -> tuple[int, int]:
    """Where its payload starts and ends, or zeros if another field or nonsense comes first."""
    try:
        size, start = read_varint(data, at + 1)
    except (IndexError, ValueError):
        return 0, 0
    return (
        (start, start + size) if data.startswith(tag, at) and start + size <= len(data) else (0, 0)
    )
