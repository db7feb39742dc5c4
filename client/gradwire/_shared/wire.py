"""Names on the wire, and protobuf framing for the paths where a copy or a microsecond counts."""

from functools import lru_cache

from gradwire.v1.state_pb2 import FunctionInfo, Parameter

SERVICE = "gradwire.v1.GradientService"

LEASE_KEY = "gradwire-lease"
PUSHBACK_KEY = "grpc-retry-pushback-ms"
USE_STREAM_KEY = "gradwire-use-stream"
SEND_PROGRAM_KEY = "gradwire-send-program"
STEP_KEY = "gradwire-step"
DEVICE_LOST_KEY = "gradwire-device-lost"

# The bytes of the default_value of a function's input.
LARGEST_DEFAULT = 1024
# In characters.
LONGEST_LABEL = 256

# A segment is a block of shared memory that a client lends to the server.
SEGMENT_SOCKET_SUFFIX = ".shm"
SEGMENT_ACCEPTED = b"ok"
_SEGMENT_ALIGNMENT = 64

# Protobuf's wire types, and the lengths of those that have a fixed one.
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
FIXED_BYTES = {FIXED64: 8, FIXED32: 4}


def all_inputs(info: FunctionInfo) -> list[Parameter]:
    """In the order of the program's arguments."""
    return [*info.inputs, *info.optional_inputs]


def aligned(offset: int) -> int:
    """The first place at or after `offset` where a tensor may start in a segment."""
    return offset + -offset % _SEGMENT_ALIGNMENT


@lru_cache(maxsize=1024)
def field_prefix(number: int, length: int) -> bytes:
    """The tag and length that precede a bytes, string or message field."""
    return _varint(number << 3 | DELIMITED) + _varint(length)


def field(number: int, payload: bytes) -> bytes:
    return field_prefix(number, len(payload)) + payload


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    if (value := data[at]) < 0x80:
        return value, at + 1
    value &= 0x7F
    for shift in range(7, 70, 7):
        at += 1
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
    raise ValueError("a varint is longer than 64 bits")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def label_ending(text: str, *, is_gradient: bool) -> str:
    """How an error ends whose step has this label."""
    return f"; built {'for the gradient of' if is_gradient else 'at'} {text}"
