"""Reads rows of the arrays in a .npz or .safetensors file, which may be larger than memory.

Rows are read into buffers. Through a mapping, every page that was read would stay resident.
"""

import contextlib
import json
import math
import os
import shutil
import stat
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

import numpy as np
import safetensors
from numpy.lib import format as npy

from gradwire._shared import weight_files
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BFLOAT16, Array, DType, Shape, byte_count, bytes_of

_BLOCK_BYTES = 2 << 20
# A larger block takes fewer reads, of which there is one for each element of a row.
_TRANSPOSED_BYTES = 16 << 20
_DTYPES: dict[str, DType] = weight_files.DTYPES | {
    f"{kind}{bits}": np.dtype(f"<{kind.lower()}{bits // 8}")
    for kind in "IU"
    for bits in (8, 16, 32, 64)
}
# It ends with the lengths of the two fields between it and the member's bytes.
_ZIP_HEADER = struct.Struct("<26xHH")
_DAMAGE = (ValueError, EOFError, RuntimeError, struct.error, zipfile.BadZipFile, zlib.error)


@dataclass
class Column:
    """One array, in C order. A scalar counts as one row."""

    label: str
    dtype: DType
    shape: Shape
    file: IO[bytes]
    offset: int
    # The CRC-32 before its first byte and after its last, if nothing has checked that yet.
    checksums: tuple[int, int] | None = None
    # When the file was last written, in nanoseconds.
    written: int = field(init=False)

    def __post_init__(self) -> None:
        self.written = os.fstat(self.file.fileno()).st_mtime_ns

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    def take(self, rows: Array) -> Array:
        taken, size = np.empty((len(rows), *self.shape[1:]), self.dtype), self._row_bytes
        target = bytes_of(taken)
        for place, row in enumerate(rows.tolist()):
            self._fill(target[place * size : (place + 1) * size], row * size)
        if os.fstat(self.file.fileno()).st_mtime_ns != self.written:
            raise InvalidArgumentError(f"{self.label} was written to during the run")
        return taken

    def span(self, start: int, count: int) -> Array:
        block = np.empty((count, *self.shape[1:]) if self.shape else (), self.dtype)
        self._fill(bytes_of(block), start * self._row_bytes)
        return block

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """All of it, in parts, each with the number of its first row."""
        checksum, expected = self.checksums or (0, 0)
        count = max(1, _BLOCK_BYTES // max(1, self._row_bytes))
        for start in range(0, self.rows, count):
            block = self.span(start, min(count, self.rows - start))
            if self.checksums:
                checksum = zlib.crc32(bytes_of(block), checksum)
            yield start, block
        if checksum != expected:
            raise InvalidArgumentError(f"{self.label} fails its checksum; save the file again")

    @property
    def _row_bytes(self) -> int:
        return byte_count(self.dtype, self.shape[1:])

    def _fill(self, target: memoryview, start: int) -> None:
        while target:
            try:
                count = os.preadv(self.file.fileno(), [target], self.offset + start)
            except OSError as error:
                raise InvalidArgumentError(f"cannot read {self.label}: {error.strerror}") from None
            if not count:
                raise InvalidArgumentError(f"{self.label} is cut short; save the file again")
            target, start = target[count:], start + count


class DataFile:
    """Use as a context manager. An array that nobody asks for is never read."""

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        """`scratch` is the folder in which an array is unpacked, if it has to be."""
        self.path, self._scratch = path, scratch
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._tensors: dict[str, tuple[str, Shape, int]] = {}
        with self._reading(), contextlib.ExitStack() as self._open:
            if path.suffix.lower() not in (".npz", ".safetensors"):
                raise InvalidArgumentError("expected a .npz or .safetensors file of named arrays")
            if not stat.S_ISREG(path.stat().st_mode):
                raise InvalidArgumentError("expected a regular file, to read its rows in any order")
            self._file = self._open.enter_context(path.open("rb"))
            if path.suffix.lower() == ".npz":
                self._archive = self._open.enter_context(zipfile.ZipFile(self._file))
                self._members = {
                    x.filename.removesuffix(".npy"): x for x in self._archive.infolist()
                }
            else:
                self._read_index()
            self.names = [*self._members, *self._tensors]
            kept = self._open.pop_all()
        self._open = kept

    def column(self, name: str) -> Column:
        label = f"{name!r:.100} in {self.path}"
        with self._reading(label):
            if name in self._members:
                return self._member(label, self._members[name])
            kind, shape, offset = self._tensors[name]
            if kind not in _DTYPES:
                raise InvalidArgumentError(f"it is {kind}, expected one of {', '.join(_DTYPES)}")
            return Column(label, _DTYPES[kind], shape, self._file, offset)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # A scratch file that filled the disk fails again as it closes.
        with contextlib.suppress(OSError):
            self._open.close()

    @contextlib.contextmanager
    def _reading(self, label: str | None = None) -> Iterator[None]:
        try:
            yield
        except (OSError, InvalidArgumentError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InvalidArgumentError(f"cannot read {label or self.path}: {reason}") from None
        except (safetensors.SafetensorError, *_DAMAGE) as error:
            raise InvalidArgumentError(
                f"cannot read {label or self.path}: it is damaged, cut short or of another format "
                f"({error!s:.200}); save it again"
            ) from None

    def _read_index(self) -> None:
        # The library checks the index, but does not tell where a tensor's bytes lie.
        with safetensors.safe_open(self.path, "np"):
            length = int.from_bytes(self._file.read(8), "little")
            index = json.loads(self._file.read(length))
        index.pop("__metadata__", None)
        self._tensors = {
            name: (x["dtype"], tuple(x["shape"]), 8 + length + x["data_offsets"][0])
            for name, x in index.items()
        }

    def _member(self, label: str, info: zipfile.ZipInfo) -> Column:
        with self._archive.open(info) as member:
            is_first = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, is_transposed, dtype = read_header(member)
            # NumPy saves bfloat16 as two opaque bytes.
            dtype, start = BFLOAT16 if dtype == np.dtype("V2") else dtype, member.tell()
            if dtype.kind not in "biuf" and dtype != BFLOAT16:
                raise InvalidArgumentError(
                    f"it holds {'text' if dtype.kind in 'SU' else dtype.name}, expected numbers; "
                    "number the classes, tokenize texts, and pad rows to one length"
                )
            if min(shape, default=0) < 0 or start + byte_count(dtype, shape) != info.file_size:
                raise ValueError(f"{info.file_size} bytes for the shape {list(shape)}")
            if info.compress_type == zipfile.ZIP_STORED:
                header = os.pread(self._file.fileno(), _ZIP_HEADER.size, info.header_offset)
                offset = info.header_offset + len(header) + sum(_ZIP_HEADER.unpack(header))
                checksums = zlib.crc32(os.pread(self._file.fileno(), start, offset)), info.CRC
                column = Column(label, dtype, shape, self._file, offset + start, checksums)
            else:
                with self._unpacking(info.file_size) as unpacked:
                    shutil.copyfileobj(member, unpacked, _BLOCK_BYTES)
                column = Column(label, dtype, shape, unpacked, 0)
        return self._in_c_order(column) if is_transposed and 0 not in shape else column

    def _in_c_order(self, column: Column) -> Column:
        """From Fortran's order, in which pandas gives its tables."""
        rows, *rest = column.shape or (1,)
        width = math.prod(rest)
        flat = replace(column, shape=(rows * width,))
        # For its checksum.
        for _ in flat.blocks():
            pass
        count = max(1, _TRANSPOSED_BYTES // (width * column.dtype.itemsize))
        with self._unpacking(byte_count(column.dtype, column.shape)) as ordered:
            for start in range(0, rows, count):
                block = np.empty((width, min(count, rows - start)), column.dtype)
                for place, line in enumerate(block):
                    line[:] = flat.span(place * rows + start, len(line))
                ordered.write(bytes_of(block.reshape(*rest[::-1], -1).T.copy()))
        return replace(column, file=ordered, offset=0, checksums=None)

    @contextlib.contextmanager
    def _unpacking(self, size: int) -> Iterator[IO[bytes]]:
        """A file with no name, which lasts as long as this one is open."""
        try:
            file = self._open.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
            yield file
            file.flush()
        except OSError as error:
            raise InvalidArgumentError(
                f"unpacking its {size} bytes in {self._scratch or tempfile.gettempdir()} failed "
                f"({error.strerror or error}); set TMPDIR to a folder with room, or save it "
                "uncompressed and in C order"
            ) from None
