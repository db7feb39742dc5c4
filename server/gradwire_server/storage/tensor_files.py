"""Moves tensors between a device and a safetensors file, a chunk at a time."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from gradwire._shared import weight_files
from gradwire._shared.weight_files import Entry
from gradwire_server.device.interface import CHUNK_BYTES, Backend, DeviceArray


def write_tensors(file: IO[bytes], backend: Backend, arrays: Mapping[str, DeviceArray]) -> None:
    header, entries = weight_files.lay_out(Entry(k, x.dtype, x.shape) for k, x in arrays.items())
    file.write(header)
    for entry in entries:
        write_tensor(file, backend, arrays[entry.name])


def write_tensor(file: IO[bytes], backend: Backend, array: DeviceArray) -> None:
    for offset, size in _chunks(array.nbytes):
        file.writelines(backend.read([(array, offset, size)]))


def entries_of(path: Path) -> list[Entry]:
    return weight_files.read_entries(path, weight_files.DTYPE_NAMES)


def read_tensor(path: Path, entry: Entry, backend: Backend) -> DeviceArray:
    array = backend.empty(entry.shape, entry.dtype)
    with path.open("rb") as file:
        file.seek(entry.offset)
        for offset, size in _chunks(entry.nbytes):
            backend.write(array, offset, memoryview(file.read(size)))
    backend.synchronize()
    return array


def read_all(path: Path, backend: Backend) -> dict[str, DeviceArray]:
    return {entry.name: read_tensor(path, entry, backend) for entry in entries_of(path)}


def _chunks(size: int) -> Iterator[tuple[int, int]]:
    return ((offset, min(CHUNK_BYTES, size - offset)) for offset in range(0, size, CHUNK_BYTES))
