"""The --state-dir. docs/training.md describes its format.

Each entry is a folder with a manifest. It is written and deleted under another name, so whatever
has an entry's name is whole.
"""

import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from gradwire_server.device.interface import StartupError
from gradwire_server.storage.default_folder import WITHOUT_IT

# Format 2 may hold keyed tables, and is otherwise format 1.
FORMAT = 2
# What a clean stop leaves for the next start alone.
HANDOVER = "handover"
_GROUP_KEY = "group-key"
_MANIFEST = "manifest.json"
_PARTIAL = ".partial"
_CHECKPOINT = re.compile(r"checkpoint-([0-9]{8,})")


class DamagedError(Exception):
    """The message says what is wrong with an entry."""


class FolderEntry(NamedTuple):
    content: Any
    # By name. Each has matched its checksum.
    files: dict[str, Path]


class StateFolder:
    def __init__(self, path: Path, *, is_default: bool = False) -> None:
        """Holds the folder until the process ends."""
        self.path = path
        label = f"the default state folder {path}" if is_default else f"--state-dir {path}"
        advice = f"; {WITHOUT_IT}" if is_default else ""
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if is_default:
                path.chmod(0o700)
            self._lock = (path / "lock").open("a")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Otherwise the first checkpoint would be the first to find that it cannot be written.
            tempfile.TemporaryFile(dir=path).close()
            for name in os.listdir(path):
                if name.endswith(_PARTIAL) and _is_entry(name.removesuffix(_PARTIAL)):
                    shutil.rmtree(path / name)
        except BlockingIOError:
            raise StartupError(f"another server is using {label}{advice}") from None
        except OSError as error:
            raise StartupError(f"cannot use {label}: {error.strerror}{advice}") from None

    def group_key(self) -> bytes:
        """The secret that turns a token into the same group's name at every start."""
        path, partial = self.path / _GROUP_KEY, self._partial(_GROUP_KEY)
        try:
            if not path.exists():
                partial.touch(0o600)
                partial.write_bytes(secrets.token_bytes(32))
                _sync(partial)
                partial.rename(path)
                _sync(self.path)
            return path.read_bytes()
        except OSError as error:
            raise StartupError(f"cannot use {path}: {error.strerror}") from None

    def checkpoints(self) -> list[str]:
        """Oldest first."""
        return sorted(filter(_CHECKPOINT.fullmatch, os.listdir(self.path)), key=_number)

    def next_checkpoint(self) -> str:
        return f"checkpoint-{1 + max(map(_number, self.checkpoints()), default=0):08}"

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def begin(self, name: str) -> Path:
        """An empty folder for the entry's files."""
        self.discard(name)
        (partial := self._partial(name)).mkdir()
        return partial

    def finish(self, name: str, content: Any) -> None:
        partial = self._partial(name)
        files = {path.name: _checksum(path) for path in sorted(partial.iterdir())}
        body = {"files": files, "content": content}
        manifest = {"format": FORMAT, "sha256": _digest(body), **body}
        (partial / _MANIFEST).write_text(json.dumps(manifest, indent=1), "ascii")
        for path in (*partial.iterdir(), partial):
            _sync(path)
        partial.rename(self.path / name)
        _sync(self.path)

    def discard(self, name: str) -> None:
        """Removes an entry that was begun."""
        shutil.rmtree(self._partial(name), ignore_errors=True)

    def remove(self, name: str) -> None:
        self.discard(name)
        (self.path / name).rename(self._partial(name))
        _sync(self.path)
        self.discard(name)

    def read(self, name: str) -> FolderEntry:
        folder = self.path / name
        try:
            manifest = json.loads((folder / _MANIFEST).read_bytes())
            version, body = manifest["format"], dict(manifest)
            if type(version) is int and version > FORMAT:
                raise StartupError(
                    f"{folder} has format {version}, and this gradwire reads only up to format "
                    f"{FORMAT}; start a newer one"
                )
            del body["format"]
            if version not in (1, FORMAT) or body.pop("sha256") != _digest(body):
                raise DamagedError(f"{_MANIFEST} does not match its checksum")
            present = set(os.listdir(folder))
            for file, checksum in body["files"].items():
                if file not in present or _checksum(folder / file) != checksum:
                    fault = "does not match its checksum" if file in present else "is missing"
                    raise DamagedError(f"{file!r:.100} {fault}")
            return FolderEntry(body["content"], {file: folder / file for file in body["files"]})
        except OSError as error:
            raise DamagedError(f"{error.filename} cannot be read: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise DamagedError(f"{_MANIFEST} is not a manifest") from None

    def _partial(self, name: str) -> Path:
        return self.path / f"{name}{_PARTIAL}"


def _is_entry(name: str) -> bool:
    return name == HANDOVER or bool(_CHECKPOINT.fullmatch(name))


def _number(checkpoint: str) -> int:
    return int(checkpoint.rpartition("-")[2])


def _digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
