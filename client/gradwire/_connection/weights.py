"""Streams variables to and from safetensors files on this machine, in blocking form."""

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from gradwire._connection import interrupts
from gradwire._connection.session import Session
from gradwire._graph.nodes import InFile, Target, Update
from gradwire._graph.operands import require_text
from gradwire._shared import chunks, shards, weight_files
from gradwire._shared.atomic_files import replacing
from gradwire._shared.call import Call
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import GradwireError, InvalidArgumentError
from gradwire._shared.tensors import EVERY_DTYPE
from gradwire.v1.state_pb2 import SaveVariablesRequest, SaveVariablesResponse

FilePath: TypeAlias = str | os.PathLike[str]


def save(session: Session, path: FilePath, prefix: str, call: Call) -> None:
    request = SaveVariablesRequest(prefix=require_text("save: prefix", prefix, may_be_empty=True))
    target = Path(os.path.realpath(checked_path("save", path)))
    try:
        with replacing(target) as (file,), _progress("saving") as bar:
            download = partial(_download, session, request.SerializeToString(), file, bar, call)
            interrupts.off_main_thread(partial(session.retrying, call, download), call.cancel)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def load(session: Session, path: FilePath, prefix: str, call: Call) -> None:
    require_text("load: prefix", prefix, may_be_empty=True)
    source = Path(checked_path("load", path))
    listed = shards.read_index(source) if shards.is_index(source) else {source: set()}
    indexed = {name for names in listed.values() for name in names}
    targets: dict[str, Target] = {}
    values: dict[str, InFile] = {}
    with contextlib.ExitStack() as stack:
        bar, total = stack.enter_context(_progress("loading")), 0
        for shard, names in listed.items():
            file = stack.enter_context(open(shard, "rb", buffering=0))
            # A tied weight travels once.
            tensors: dict[weight_files.Entry, InFile] = {}
            for entry in _entries(shard, file, names):
                if entry.name in names or entry.name not in indexed:
                    read = partial(_read, file, bar, total, entry.offset)
                    tensor = InFile(entry.dtype, entry.shape, read)
                    values[entry.name] = tensors.setdefault(entry._replace(name=""), tensor)
                    mode = "MODE_CREATE_OR_REPLACE"
                    targets[entry.name] = Target(prefix + entry.name, 0, mode, entry.trainable)
            bar.total = total = total + os.fstat(file.fileno()).st_size
        if not values:
            raise InvalidArgumentError(f"load: {os.fspath(path)!r} holds no tensors")
        session.run(Update(targets.values(), values.values()), call)


def _entries(path: Path, file: IO[bytes], expected: set[str]) -> list[weight_files.Entry]:
    entries = weight_files.read_entries(path, EVERY_DTYPE, with_aliases=True)
    if not os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
        raise InvalidArgumentError(f"load: {os.fspath(path)!r} was replaced while it was read")
    if missing := expected - {entry.name for entry in entries}:
        raise InvalidArgumentError(
            f"load: {os.fspath(path)!r} lacks {min(missing)!r:.200}, which the index puts there"
        )
    return entries


def _read(file: IO[bytes], bar: Any, before: int, start: int, offset: int, size: int) -> bytes:
    # Too few bytes make the server refuse the whole call.
    with contextlib.suppress(OSError, ValueError):
        bar.update(before + file.seek(start + offset) + size - bar.n)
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
