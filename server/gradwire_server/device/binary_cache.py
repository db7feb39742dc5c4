"""Compiled kernels on disk, each under a digest of all that it was made from."""

import contextlib
import hashlib
from pathlib import Path

from gradwire._shared.atomic_files import replacing

_PREFIX = "gradwire-"
# Callers' programs decide how many fused kernels there are, so the oldest make room.
_MOST_FILES = 16384
_DIGEST_BYTES = 32


def path_for(folder: Path, *ingredients: object) -> Path:
    return folder / (_PREFIX + hashlib.sha256(repr(ingredients).encode()).hexdigest())


def load(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    # A damaged binary could crash the process.
    return binary if digest == hashlib.sha256(binary).digest() else None


def store(path: Path, binary: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as (file,):
        file.write(hashlib.sha256(binary).digest() + binary)
    # One name in 256 ends so, which is often enough to look through the folder.
    if path.name.endswith("00"):
        prune(path.parent, _MOST_FILES)


def prune(folder: Path, most_files: int) -> None:
    # Another server may be pruning too.
    with contextlib.suppress(FileNotFoundError):
        files = sorted(folder.glob(f"{_PREFIX}*"), key=lambda x: x.stat().st_mtime, reverse=True)
        for file in files[most_files:]:
            file.unlink()
