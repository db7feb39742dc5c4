"""Reads an ONNX file's bytes and tensors, and trusts none of the sizes or paths in it."""

import math
import os
import stat
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from gradwire._onnx import framing
from gradwire._onnx.operators.quantize import NARROW, PACKED
from gradwire._shared.declarations.spec import MAX_RANK, require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.mapped import MappedFile
from gradwire._shared.tensors import EVERY_DTYPE, FLOATS, Array, DType

# Protobuf's own limit.
LARGEST_FILE = 2**31 - 1
_LARGEST_TENSOR = 16 << 30
# The weights of a larger model stay in their files, where they are read-only. A command changes
# none in place, so it reads less. Small weights are always read.
LARGEST_READ, LARGEST_READ_BY_COMMAND, SMALLEST_MAPPED = 256 << 20, 16 << 20, 256 << 10
# The location of the weights that are in a large model's own file. No file has this name.
_ITSELF = "\0"
_KNOWN: dict[int, DType] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*EVERY_DTYPE, *NARROW)
}


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Adds the file's path to an error in reading it."""
    try:
        yield
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"cannot load {os.fspath(path)!r}: {error}") from None


def read_model(path: Path, largest_read: int = LARGEST_READ_BY_COMMAND) -> onnx.ModelProto:
    found = path.stat()
    require(stat.S_ISREG(found.st_mode), "it", "no regular file", "one")
    require(found.st_size <= LARGEST_FILE, "its size", found.st_size, "under 2 GiB")
    is_large = found.st_size > largest_read
    data: Any = MappedFile.open(path) if is_large else path.read_bytes()
    try:
        floats = [code for code, dtype in _KNOWN.items() if dtype in FLOATS]
        model = onnx.ModelProto.FromString(
            framing.without_weights(data, _ITSELF, floats) if is_large else data
        )
    except (DecodeError, ValueError, IndexError):
        model = onnx.ModelProto()
    # The list of opsets stands after the graph, so a file that is cut anywhere lacks it.
    if not (model.ir_version and model.graph.output and model.opset_import):
        hint = " but a pointer of Git LFS" * data[:100].startswith(b"version https://git-lfs")
        raise InvalidArgumentError(f"it is not a whole ONNX model{hint or ', or is cut short'}")
    return model


def dtype_of(code: int) -> DType | None:
    """None for one that gradwire cannot read."""
    return _KNOWN.get(code)


def dtype_name(code: int) -> str:
    is_named = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if is_named else f"dtype {code}"


def tensors_in(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attr in node.attribute:
            if attr.HasField("t"):
                yield attr.t
            if attr.HasField("g"):
                yield from tensors_in(attr.g)


class TensorReader:
    def __init__(
        self,
        model_path: Path,
        proto: onnx.ModelProto,
        largest_read: int = LARGEST_READ_BY_COMMAND,
        known: Mapping[str, Array] = {},
    ) -> None:
        """`known` has the values of initializers that `proto` holds none for."""
        self._model_path, self._known = model_path, known
        outside = [x for x in tensors_in(proto.graph) if x.data_location == TensorProto.EXTERNAL]
        size = sum([math.prod(x.dims[:MAX_RANK]) * _item_size(x) for x in outside])
        self._maps = size > largest_read
        self._mapped: dict[Path, MappedFile] = {}
        self._folder = Path(os.path.realpath(model_path.parent))
        # In Hugging Face's cache, a model and its data are both links into one folder of blobs.
        self._real_folder = Path(os.path.realpath(model_path)).parent
        self._regions: dict[Any, Array] = {}
        self._taken: Counter[int] = Counter()

    def read(self, tensor: TensorProto) -> Array:
        """Its dtype is one that `dtype_of` knows."""
        if tensor.name in self._known:
            return self._known[tensor.name]
        label, dims = f"the tensor {tensor.name!r:.100}", list(tensor.dims)
        dtype = _KNOWN[tensor.data_type]
        is_valid = len(dims) <= MAX_RANK and min(dims, default=0) >= 0
        is_valid = is_valid and math.prod(filter(None, dims)) * dtype.itemsize <= _LARGEST_TENSOR
        require(is_valid, f"the shape of {label}", dims, f"up to {MAX_RANK} axes and 16 GiB")
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(label, tensor, dtype).reshape(dims)
        try:
            if dtype in PACKED:
                # onnx would not notice that some are missing.
                pairs = tensor.raw_data or np.array(tensor.int32_data).astype(np.uint8).tobytes()
                return _unpacked(np.frombuffer(pairs, np.uint8), dtype, math.prod(dims)).reshape(
                    dims
                )
            return np.array(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, OverflowError):
            raise InvalidArgumentError(
                f"{label} does not hold the {math.prod(dims)} elements of its shape, {dims}"
            ) from None

    def _external(self, label: str, tensor: TensorProto, dtype: DType) -> Array:
        fields = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, count = fields.get("location", ""), math.prod(tensor.dims)
        label, size = f"the data of {label}", _bytes_of(count, dtype)
        path = self._model_path if location == _ITSELF else self._data_file(label, location)
        offset, length = fields.get("offset", "0"), fields.get("length", str(size))
        is_number = offset.isascii() and offset.isdigit() and len(offset) < 20
        require(is_number, f"the offset of {label}", offset, "a number of bytes")
        require(length == str(size), f"the length of {label}", length, f"{size} for its shape")
        found = path.stat()
        key = found.st_ino, int(offset), count, dtype
        if key not in self._regions:
            # Tensors that overlap could make a small file fill the memory.
            self._taken[found.st_ino] += size
            needed = max(int(offset) + size, self._taken[found.st_ino])
            name = f"the size of {path.name if location == _ITSELF else location!r:.100}"
            require(needed <= found.st_size, name, found.st_size, f"{needed} or more for {label}")
            self._regions[key] = self._region(path, dtype, count, int(offset))
        return self._regions[key]

    def _data_file(self, label: str, location: str) -> Path:
        named = self._folder / location.replace("\0", "\ufffd")
        path, place = Path(os.path.realpath(named)), Path(os.path.realpath(named.parent))
        is_blob = path.parent == self._real_folder and place.is_relative_to(self._folder)
        is_inside = (is_blob or path.is_relative_to(self._folder)) and not os.path.isabs(location)
        require(is_inside, f"the file with {label}", location, "one inside the model's folder")
        require(os.path.isfile(path), f"the file with {label}", location, "one that exists")
        return path

    def _region(self, path: Path, dtype: DType, count: int, offset: int) -> Array:
        if dtype in PACKED:
            pairs = np.fromfile(path, np.uint8, _bytes_of(count, dtype), offset=offset)
            return _unpacked(pairs, dtype, count)
        if not self._maps or count * dtype.itemsize < SMALLEST_MAPPED:
            return np.fromfile(path, dtype, count, offset=offset)
        if path not in self._mapped:
            self._mapped[path] = MappedFile.open(path)
        return self._mapped[path].array(dtype, count, offset)


def _bytes_of(count: int, dtype: DType) -> int:
    return (count + 1) // 2 if dtype in PACKED else count * dtype.itemsize


def _unpacked(pairs: Array, dtype: DType, count: int) -> Array:
    """The first of each pair is in the low half of its byte."""
    if len(pairs) != _bytes_of(count, dtype):
        raise ValueError("the count of bytes does not fit the shape")
    halves: Array = np.stack([pairs & 15, pairs >> 4], 1).reshape(-1)
    return halves[:count].view(dtype)


def _item_size(tensor: TensorProto) -> int:
    return _KNOWN[tensor.data_type].itemsize if tensor.data_type in _KNOWN else 0
