"""Moves tensors between a device and a safetensors file, a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

from gradwire._shared import weight_files
from gradwire._shared.weight_files import Entry
from gradwire_server.device.interface import CHUNK_BYTES, Backend, DeviceArray


def write_tensors(
    file: IO[bytes],
    backend: Backend,
    arrays: Mapping[str, DeviceArray],
    trainable: Mapping[str, bool] | None = None,
    on_written: Callable[[Entry], None] = lambda entry: None,
) -> None:
    flags = trainable or {}
    header, entries = weight_files.lay_out(
        Entry(name, array.dtype, array.shape, flags.get(name)) for name, array in arrays.items()
    )
    file.write(header)
    for entry in entries:
        for offset, size in _chunks(entry):
            file.writelines(backend.read([(arrays[entry.name], offset, size)]))
        on_written(entry)


def entries_of(path: Path) -> list[Entry]:
    return weight_files.read_entries(path, weight_files.DTYPE_NAMES)


def read_tensor(path: Path, entry: Entry, backend: Backend) -> DeviceArray:
    array = backend.empty(entry.shape, entry.dtype)
    with path.open("rb") as file:
        file.seek(entry.offset)
        for offset, size in _chunks(entry):
            backend.write(array, offset, memoryview(file.read(size)))
    backend.synchronize()
    return array


def read_all(path: Path, backend: Backend) -> dict[str, DeviceArray]:
    return {entry.name: read_tensor(path, entry, backend) for entry in entries_of(path)}


def _chunks(entry: Entry) -> Iterator[tuple[int, int]]:
    size = entry.nbytes
    return ((offset, min(CHUNK_BYTES, size - offset)) for offset in range(0, size, CHUNK_BYTES))
