"""Remembers programs of any size by their bytes, so that a training loop's is read only once."""

from typing import NamedTuple

from gradwire._base.sized_cache import SizedCache
from gradwire._base.wire import field_prefix, read_varint
from gradwire.v1.service_pb2 import Program, RunRequest, RunStreamRequest
from gradwire_server.engine.limits import Limits
from gradwire_server.rpc.decoding import BYTES_PER_ITEM
from gradwire_server.rpc.programs import ParsedProgram, read_program

_PROGRAM_TAG = field_prefix(RunRequest.PROGRAM_FIELD_NUMBER, 0)[:1]
_START_TAG = field_prefix(RunStreamRequest.START_FIELD_NUMBER, 0)[:1]


class Known(NamedTuple):
    parsed: ParsedProgram
    argument_count: int


class ProgramCache:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._known: SizedCache[Known] = SizedCache(limits.cache_bytes)

    def split(self, data: bytes, is_start: bool) -> tuple[Known, bytes] | None:
        """If the message begins with a known program: that, and a RunRequest of all the rest."""
        start, end = _leading_field(data, 0, _START_TAG) if is_start else (0, len(data))
        first, last = _leading_field(data, start, _PROGRAM_TAG)
        known = self._known.get(data[first:last]) if end == len(data) and first else None
        return None if known is None else (known, data[last:])

    def read(self, message: Program, argument_count: int) -> ParsedProgram:
        encoded = message.SerializeToString()
        known = self._known.get(encoded)
        if known is None or known.argument_count != argument_count:
            known = Known(read_program(self._limits, message, argument_count), argument_count)
            program = known.parsed.program
            literals = [x.values.nbytes for x in known.parsed.literals if x.values is not None]
            items = 1 + len(program.steps) + program.tensor_count
            program.cached_bytes = len(encoded) + sum(literals) + BYTES_PER_ITEM * items
            self._known.put(encoded, known, program.cached_bytes)
        return known.parsed


def _leading_field(data: bytes, at: int, tag: bytes) -> tuple[int, int]:
    """Where its payload starts and ends, or zeros if another field or nonsense comes first."""
    try:
        size, start = read_varint(data, at + 1)
    except (IndexError, ValueError):
        return 0, 0
    return (
        (start, start + size) if data.startswith(tag, at) and start + size <= len(data) else (0, 0)
    )
