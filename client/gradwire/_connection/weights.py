"""Streams variables to and from safetensors files on this machine, in blocking form."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from gradwire._connection import interrupts, tables
from gradwire._connection.session import Session
from gradwire._connection.table_moves import LOAD, Dealer, Piece, require_whole
from gradwire._connection.tables import BaseTable
from gradwire._graph.nodes import InFile, Target, Update
from gradwire._graph.operands import require_text
from gradwire._shared import chunks, shards, weight_files
from gradwire._shared.atomic_files import replacing
from gradwire._shared.call import Call
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import GradwireError, InvalidArgumentError
from gradwire._shared.tables import STEP_SUFFIXES, shard_words
from gradwire._shared.tensors import EVERY_DTYPE
from gradwire._shared.weight_files import Entry
from gradwire.v1.state_pb2 import (
    ListVariablesRequest,
    ListVariablesResponse,
    SaveVariablesRequest,
    SaveVariablesResponse,
    TableSettings,
)

FilePath: TypeAlias = str | os.PathLike[str]

_COMPARED_BYTES = 1 << 20


def save(session: Session, path: FilePath, prefix: str, call: Call, name: str = "") -> None:
    require_text("save: prefix", prefix, may_be_empty=True)
    request = SaveVariablesRequest(prefix=prefix, name=name)
    target = Path(os.path.realpath(checked_path("save", path)))
    try:
        with replacing(target) as (file,), _progress("saving") as bar:
            download = partial(_download, session, request.SerializeToString(), file, bar, call)
            interrupts.off_main_thread(partial(session.retrying, call, download), call.cancel)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def load(sessions: Sequence[Session], paths: Sequence[FilePath], prefix: str, call: Call) -> None:
    """A keyed table's rows go each to its shard, and all else goes to the first server."""
    require_text("load: prefix", prefix, may_be_empty=True)
    with contextlib.ExitStack() as stack:
        plain, pieces = _contents(paths, stack)
        dealers = {}
        for name, own in pieces.items():
            held = [tables.find(x, BaseTable, prefix + name, call) for x in sessions]
            if len(sessions) == len(own) == 1:
                _require_same_shard(own[0], held[0])
            else:
                require_whole(name, own)
                dealers[name] = Dealer(name, own, len(sessions))
        if len(sessions) > 1:
            _require_distinct(sessions, has_tables=bool(pieces), call=call)
        for shard, session in enumerate(sessions):
            assigned: dict[Target, InFile] = {}
            for name, own in pieces.items():
                piece = dealers[name].piece_for(shard) if name in dealers else own[0]
                assigned |= piece.assignments(prefix + name)
            for entry, tensor in plain.values() if shard == 0 else ():
                assigned[Target(prefix + entry.name, 0, LOAD, entry.trainable)] = tensor
            _send(session, assigned, call)


def _contents(
    paths: Sequence[FilePath], stack: contextlib.ExitStack
) -> tuple[dict[str, tuple[Entry, InFile]], dict[str, list[Piece]]]:
    plain: dict[str, tuple[Entry, InFile]] = {}
    pieces: dict[str, list[Piece]] = {}
    for path in paths:
        tensors, label = _tensors(Path(checked_path("load", path)), stack), repr(os.fspath(path))
        if not tensors:
            raise InvalidArgumentError(f"load: {label} holds no tensors")
        keyed, _ = weight_files.by_table(entry for entry, _ in tensors.values())
        for name, entries in keyed.items():
            suffixes = [*entries, *(x for x in STEP_SUFFIXES if name + x in tensors)]
            parts = {suffix: tensors.pop(name + suffix)[1] for suffix in suffixes}
            settings, trainable = TableSettings.FromString(entries[""].table), entries[""].trainable
            pieces.setdefault(name, []).append(Piece(label, settings, trainable, parts))
        for name, (entry, tensor) in tensors.items():
            if not _are_equal(plain.setdefault(name, (entry, tensor))[1], tensor):
                raise InvalidArgumentError(
                    f"load: {name!r:.200} differs between {label} and an earlier file, expected "
                    "one value for a plain variable"
                )
    return plain, pieces


def _tensors(source: Path, stack: contextlib.ExitStack) -> dict[str, tuple[Entry, InFile]]:
    listed = shards.read_index(source) if shards.is_index(source) else {source: set()}
    indexed, found = {name for names in listed.values() for name in names}, {}
    for shard, names in listed.items():
        file = stack.enter_context(open(shard, "rb", buffering=0))  # noqa: SIM115
        # A tied weight travels once.
        tensors: dict[Entry, InFile] = {}
        for entry in _entries(shard, file, names):
            if entry.name in names or entry.name not in indexed:
                tensor = InFile(entry.dtype, entry.shape, partial(_read, file, entry.offset))
                found[entry.name] = entry, tensors.setdefault(entry._replace(name=""), tensor)
    return found


def _are_equal(a: InFile, b: InFile) -> bool:
    spans = [
        (at, min(_COMPARED_BYTES, a.nbytes - at)) for at in range(0, a.nbytes, _COMPARED_BYTES)
    ]
    is_alike = (a.dtype, a.shape) == (b.dtype, b.shape)
    return a is b or (is_alike and all(a.read(*span) == b.read(*span) for span in spans))


def _require_same_shard(piece: Piece, held: BaseTable | None) -> None:
    """One shard's file restores that shard. In another's place, that one's rows would be lost."""
    new, old = piece.settings, piece.settings if held is None else held._info.table
    if held is not None and (new.shard, new.shards) != (old.shard, old.shards):
        raise InvalidArgumentError(
            f"load: of the table {held.name!r}, {piece.label} has {shard_words(new)} and the "
            f"server {shard_words(old)}; give load-weights every file and every server, or delete "
            "the table there first"
        )


def _require_distinct(sessions: Sequence[Session], *, has_tables: bool, call: Call) -> None:
    """Before any server changes. Two addresses of one server have one epoch."""
    require(has_tables, "load: the number of servers", len(sessions), "1, for no keyed table")
    request = ListVariablesRequest(prefix="\x7f")
    places: dict[tuple[int, object], str] = {}
    for session in sessions:
        listed = ListVariablesResponse.FromString(session.ask("ListVariables", request, call))
        place, address = (listed.epoch, session.connection.credential), session.connection.address
        if place in places:
            raise InvalidArgumentError(
                f"load: {places[place]} and {address} are one server, expected one for each shard"
            )
        places[place] = address


def _send(session: Session, assigned: dict[Target, InFile], call: Call) -> None:
    with _progress("loading") as bar:

        def counted(tensor: InFile, offset: int, size: int) -> bytes:
            # A retry sends it all again.
            bar.update(min(size, bar.total - bar.n))
            return tensor.read(offset, size)

        sent = {x: InFile(x.dtype, x.shape, partial(counted, x)) for x in assigned.values()}
        bar.total = sum(tensor.nbytes for tensor in sent)
        session.run(Update(assigned, [sent[x] for x in assigned.values()]), call)


def _entries(path: Path, file: IO[bytes], expected: set[str]) -> list[Entry]:
    entries = weight_files.read_entries(path, EVERY_DTYPE, with_aliases=True)
    if not os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
        raise InvalidArgumentError(f"load: {os.fspath(path)!r} was replaced while it was read")
    if missing := expected - {entry.name for entry in entries}:
        raise InvalidArgumentError(
            f"load: {os.fspath(path)!r} lacks {min(missing)!r:.200}, which the index puts there"
        )
    return entries


def _read(file: IO[bytes], start: int, offset: int, size: int) -> bytes:
    # Too few bytes make the server refuse the whole call.
    with contextlib.suppress(OSError, ValueError):
        file.seek(start + offset)
        return file.read(size)
    return b""


def _download(session: Session, request: bytes, file: IO[bytes], bar: Any, call: Call) -> None:
    file.seek(0)
    file.truncate()
    replies = session.connection.stream(iter([request]), call, session.lease.name, "SaveVariables")
    with contextlib.closing(replies):
        size = SaveVariablesResponse.FromString(next(replies, b"")).size
        bar.total = size
        for reply in replies:
            file.write(chunks.unpack(reply) or SaveVariablesResponse.FromString(reply).chunk)
            bar.update(file.tell() - bar.n)
    if not size or file.tell() != size:
        raise GradwireError(f"save: the server sent {file.tell()} bytes, expected {size}")


def checked_path(method: str, path: Any) -> FilePath:
    require(isinstance(path, (str, os.PathLike)), f"{method}: path", path, "the path of a file")
    is_other = os.path.exists(path) and not os.path.isfile(path)
    require(os.fspath(path) and not is_other, f"{method}: path", path, "that of a regular file")
    checked: FilePath = path
    return checked


def _progress(words: str) -> Any:
    """It shows only on a terminal."""
    from tqdm import tqdm

    return tqdm(desc=words, unit="B", unit_scale=True, disable=None, leave=False)
