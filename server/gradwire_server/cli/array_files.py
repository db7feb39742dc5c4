"""Arrays in files, in the format that the extension names."""

import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import safetensors
import safetensors.numpy

from gradwire._shared.atomic_files import replacing
from gradwire._shared.tensors import BFLOAT16, Array
from gradwire_server.cli import values

FORMATS = ".npy, .npz or .safetensors"
_SUFFIXES = (".npy", ".npz", ".safetensors")
_NAMED = re.compile(r"(?is)(.*?\.(?:npz|safetensors)):(.+)")
_MOST_LISTED = 20
_DAMAGE = (ValueError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error)
_MOST_PRINTED = 32

OUT = click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help=f"Save the outputs ({FORMATS})."
)


class Source(NamedTuple):
    path: Path
    # One array of the file, if the user has named one.
    name: str | None = None


def source_of(text: str) -> Source | None:
    """`FILE` or `FILE:NAME`, or None if the text names no file of these formats."""
    whole = Path(os.path.expanduser(text))
    is_file_name = whole.suffix.lower() in _SUFFIXES
    if (named := _NAMED.fullmatch(text)) and not (is_file_name and os.path.exists(whole)):
        return Source(Path(os.path.expanduser(named[1])), named[2])
    return Source(whole) if is_file_name else None


def read(label: str, source: Source, *, only_one: bool) -> dict[str, Array]:
    """The arrays by name. That of a .npy file has the name ""."""

    def chosen(names: Sequence[str]) -> Sequence[str]:
        listed = ", ".join(map(repr, names[:_MOST_LISTED])) + ", ..." * (len(names) > _MOST_LISTED)
        if source.name is not None and source.name not in names:
            raise ValueError(f"it has no array {source.name!r}, only {listed}")
        if source.name is None and (not names or (only_one and len(names) > 1)):
            raise ValueError(f"it holds {len(names)} arrays, expected one or FILE:NAME ({listed})")
        return names if source.name is None else [source.name]

    try:
        with source.path.open("rb") as file:
            if source.path.suffix.lower() == ".safetensors":
                with safetensors.safe_open(source.path, "np") as tensors:
                    return {name: tensors.get_tensor(name) for name in chosen(tensors.keys())}
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {name: _restored(loaded) for name in chosen([""])}
            return {name: _restored(loaded[name]) for name in chosen(loaded.files)}
    except (MemoryError, OverflowError):
        raise click.ClickException(
            f"{label}: cannot read {source.path}: it declares more values than the memory holds"
        ) from None
    except (OSError, safetensors.SafetensorError, *_DAMAGE) as error:
        reason = getattr(error, "strerror", None) or str(error).partition(". ")[0]
        raise click.ClickException(f"{label}: cannot read {source.path}: {reason}") from None


def report(arrays: dict[str, Array], out: Path | None, *, briefly: bool = False) -> None:
    """Saves them if there is a file to save to, and otherwise prints their values too."""
    if out is not None:
        write(out, arrays)
    for name, array in arrays.items():
        line = f"{name}: {array.dtype.name}{list(array.shape)}"
        if not (out or briefly) or (name == "loss" and not array.ndim):
            line += f" = {np.array2string(array, threshold=_MOST_PRINTED, separator=', ')}"
        click.echo(line)


def require_writable(path: Path | None, names: Sequence[str]) -> None:
    if path is None:
        return
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise click.UsageError(f"--out is {str(path)!r}, expected a {FORMATS} file")
    if suffix == ".npy" and len(names) > 1:
        raise click.UsageError(
            f"--out is a .npy file, which holds one array, but there are {len(names)} "
            f"({', '.join(names):.200}); use .npz or .safetensors"
        )
    values.require_folder_of(path)


def write(path: Path, arrays: dict[str, Array]) -> None:
    """A failure leaves any older file as it was."""
    suffix = path.suffix.lower()
    try:
        # Given a name, NumPy would add a suffix to it.
        with replacing(path.resolve()) as (file,):
            if suffix == ".npy":
                np.save(file, next(iter(arrays.values())))
            elif suffix == ".npz":
                # `savez` would take an array named "file" for its own parameter.
                with zipfile.ZipFile(file, "w") as archive:
                    for name, array in arrays.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                            np.save(entry, array)
            else:
                file.write(safetensors.numpy.save(arrays))
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror or error}") from None


def _restored(array: Array) -> Array:
    """NumPy saves bfloat16 as two opaque bytes."""
    return array.view(BFLOAT16) if array.dtype == np.dtype("V2") else array
