"""The index of a checkpoint that is cut into several safetensors files."""

import json
import os
from pathlib import Path

from gradwire._shared.errors import InvalidArgumentError

_LARGEST_INDEX = 64 << 20


def is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_index(path: Path) -> dict[Path, set[str]]:
    """The names of the tensors that each file holds."""
    label = f"the index {os.fspath(path)!r}"
    if (size := path.stat().st_size) > _LARGEST_INDEX:
        raise InvalidArgumentError(f"{label} has {size} bytes, expected at most {_LARGEST_INDEX}")
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{label} is not JSON: {error!s:.200}") from None
    files = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(files, dict):
        raise InvalidArgumentError(f"{label} has no weight_map, expected each tensor's file there")
    shards: dict[Path, set[str]] = {}
    for name, file in files.items():
        is_beside = isinstance(file, str) and file.isprintable() and Path(file).name == file
        if not is_beside or not (path.parent / file).is_file():
            raise InvalidArgumentError(
                f"{label} puts {name!r:.200} in {file!r:.200}, expected a file in its own folder"
            )
        shards.setdefault(path.parent / file, set()).add(name)
    return shards
