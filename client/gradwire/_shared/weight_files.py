"""The layout of safetensors files. Their bytes move in chunks, which that library cannot do."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from google.protobuf import json_format

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tables import PART_SUFFIXES
from gradwire._shared.tensors import (
    BFLOAT16,
    BOOL,
    BYTE,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    Shape,
    byte_count,
)
from gradwire.v1.state_pb2 import TableSettings

DTYPE_NAMES = {
    FLOAT32: "F32",
    FLOAT64: "F64",
    FLOAT16: "F16",
    BFLOAT16: "BF16",
    INT32: "I32",
    INT64: "I64",
    BOOL: "BOOL",
    # Only checkpoints have these, for programs.
    BYTE: "U8",
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_LENGTH_BYTES = 8
# Its value is a JSON object with true or false for each name.
_TRAINABLE = "trainable"
# The same, with the TableSettings of each keyed table.
_TABLES = "keyed_tables"


class Entry(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    trainable: bool | None = None
    # From the start of the file.
    offset: int = 0
    # For the rows of a keyed table: its serialized TableSettings.
    table: bytes = b""

    @property
    def nbytes(self) -> int:
        return byte_count(self.dtype, self.shape)


def lay_out(entries: Iterable[Entry]) -> tuple[bytes, list[Entry]]:
    """A file's header, and the order in which the tensors must follow it to be aligned."""
    ordered = sorted(entries, key=lambda entry: (-entry.dtype.itemsize, entry.name))
    flags = {entry.name: entry.trainable for entry in ordered if entry.trainable is not None}
    metadata = {_TRAINABLE: json.dumps(flags)}
    if tables := {x.name: TableSettings.FromString(x.table) for x in ordered if x.table}:
        as_dict = partial(json_format.MessageToDict, preserving_proto_field_name=True)
        metadata[_TABLES] = json.dumps({k: as_dict(x) for k, x in tables.items()}, sort_keys=True)
    index: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for entry in ordered:
        start, end = end, end + entry.nbytes
        described = {"dtype": DTYPE_NAMES[entry.dtype], "shape": entry.shape}
        index[entry.name] = described | {"data_offsets": [start, end]}
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text, ordered


def read_entries(
    path: str | os.PathLike[str], dtypes: Iterable[DType], *, with_aliases: bool = False
) -> list[Entry]:
    """In the order of their bytes, and then any aliases."""
    import safetensors

    allowed = {DTYPE_NAMES[dtype]: dtype for dtype in dtypes}
    label, entries = repr(os.fspath(path)), []
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            flags, tables = _flags(label, metadata), _tables(label, metadata)
            for name in file.offset_keys():
                tensor = file.get_slice(name)
                if (kind := tensor.get_dtype()) not in allowed:
                    raise InvalidArgumentError(
                        f"{name!r:.300} in {label} is {kind}, expected one of {', '.join(allowed)}"
                    )
                entries.append(Entry(name, allowed[kind], (*tensor.get_shape(),), flags.get(name)))
    except safetensors.SafetensorError as error:
        raise InvalidArgumentError(
            f"{label} is cut short, damaged or not a safetensors file: {error!s:.300}"
        ) from None
    # The library has checked that the tensors fill the end of the file with no gaps.
    offset = os.path.getsize(path) - sum(entry.nbytes for entry in entries)
    for position, entry in enumerate(entries):
        entries[position] = entry._replace(offset=offset, table=tables.get(entry.name, b""))
        offset += entry.nbytes
    if not with_aliases:
        return entries
    # safetensors' save_model stores a tied weight once, and maps its other names to that one.
    stored = {entry.name: entry for entry in entries}
    aliases = {name: x for name, x in metadata.items() if x in stored and name not in stored}
    aliases = {name: x for name, x in aliases.items() if name not in ("format", _TRAINABLE)}
    return entries + [stored[x]._replace(name=name) for name, x in sorted(aliases.items())]


def by_table(entries: Iterable[Entry]) -> tuple[dict[str, dict[str, Entry]], list[Entry]]:
    """Each keyed table's parts by suffix, and the other entries."""
    plain = {entry.name: entry for entry in entries}
    tables = {name: {"": plain.pop(name)} for name in [k for k, x in plain.items() if x.table]}
    for name, parts in tables.items():
        parts |= {x: plain.pop(name + x) for x in PART_SUFFIXES if name + x in plain}
    return tables, list(plain.values())


def _tables(label: str, metadata: Mapping[str, str]) -> dict[str, bytes]:
    try:
        return {
            name: json_format.ParseDict({"shards": 1, **x}, TableSettings()).SerializeToString(
                deterministic=True
            )
            for name, x in json.loads(metadata.get(_TABLES, "{}")).items()
        }
    except (ValueError, TypeError, AttributeError, RecursionError, json_format.ParseError):
        raise InvalidArgumentError(
            f"the metadata {_TABLES} of {label} is {metadata[_TABLES]!r:.100}, "
            "expected a JSON object with the settings of each table"
        ) from None


def _flags(label: str, metadata: Mapping[str, str]) -> dict[str, bool]:
    try:
        flags = json.loads(metadata.get(_TRAINABLE, "{}"))
    except (ValueError, RecursionError):
        flags = None
    if not isinstance(flags, dict) or not all(type(flag) is bool for flag in flags.values()):
        raise InvalidArgumentError(
            f"the metadata {_TRAINABLE} of {label} is {metadata[_TRAINABLE]!r:.100}, "
            "expected a JSON object with true or false for each name"
        )
    return flags
