"""Checks the files that a run will write, and finds a place for work that cannot go to --out."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import safetensors.numpy

from gradwire._onnx import files
from gradwire._shared.atomic_files import replacing
from gradwire._shared.errors import GradwireError, InvalidArgumentError
from gradwire._shared.tensors import Array

Save = Callable[[Mapping[str, Array], Path], None]

# So that a name with its additions still fits a folder's entry.
_LONGEST_STEM = 48


def data_files_of(model: Path) -> set[Path]:
    """Those that hold its external data."""
    with files.naming(model):
        tensors = files.tensors_in(files.read_model(model).graph)
    named = {x.value for tensor in tensors for x in tensor.external_data if x.key == "location"}
    return {model.parent / name for name in map(str, named) if "\0" not in name}


def require_writable(flag: str, path: Path, others: Mapping[Path, str]) -> None:
    """`others` has the files that it must not be, and what each one is."""
    real = Path(os.path.realpath(path))
    for other, role in others.items():
        if _is_same(real, other):
            raise InvalidArgumentError(f"{flag} would replace {role}, {other}; give another name")
    try:
        with contextlib.suppress(FileNotFoundError):
            real.stat()
            if not real.is_file():
                raise InvalidArgumentError(f"{flag} is {path}, expected the name of a regular file")
        tempfile.TemporaryFile(dir=real.parent).close()
    except OSError as error:
        raise InvalidArgumentError(
            f"cannot write {flag} {path}: {error.strerror}; give a file in a folder that exists "
            "and that you may write to"
        ) from None


def require_room(flag: str, path: Path, size: int) -> None:
    usage = shutil.disk_usage(os.path.dirname(os.path.realpath(path)))
    # Some network file systems tell no sizes.
    if usage.total and usage.free < size:
        raise InvalidArgumentError(
            f"cannot write {flag} {path}: it takes {size} bytes, and its disk has {usage.free} "
            "free; make room, or give a file on another disk"
        )


def scratch_folder(out: Path) -> Path:
    """Not /tmp unless the user says so, since that is often held in memory."""
    return Path(tempfile.gettempdir() if os.getenv("TMPDIR") else os.path.realpath(out.parent))


def save_elsewhere(save: Save, weights: Mapping[str, Array], out: Path, mark: str) -> Path:
    """Under a new name with the mark, in the first folder that takes it.

    If none takes the model, the file is a .safetensors with only these weights.
    """

    writers: dict[str, Save] = {".onnx": save, ".safetensors": _save_only_weights}
    failures = {}
    for (suffix, write), folder in itertools.product(writers.items(), _folders(out)):
        try:
            write(weights, path := _unused(folder, f"{out.stem[:_LONGEST_STEM]}.{mark}", suffix))
        except OSError as error:
            failures[folder] = f"{folder} ({error.strerror})"
        except InvalidArgumentError as error:
            # The model's own file has changed meanwhile.
            failures[folder] = f"{folder} ({error})"
        else:
            return path
    raise GradwireError(f"no folder takes the weights: {', '.join(failures.values())}")


def _save_only_weights(weights: Mapping[str, Array], path: Path) -> None:
    with replacing(path) as (file,):
        file.write(safetensors.numpy.save(dict(weights)))


def _folders(out: Path) -> Iterator[Path]:
    yield out.parent
    for find in (tempfile.gettempdir, Path.cwd, Path.home):
        with contextlib.suppress(OSError, RuntimeError):
            yield Path(find())


def _unused(folder: Path, stem: str, suffix: str) -> Path:
    paths = (folder / f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in itertools.count(1))
    return next(x for x in paths if not (os.path.lexists(x) or os.path.lexists(f"{x}.data")))


def _is_same(real: Path, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return real.samefile(other)
    return str(real) == os.path.realpath(other)
