"""Reads and writes a model around its weights' bytes, which protobuf would copy several times."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from onnx import GraphProto, ModelProto, TensorProto

from gradwire._shared.mapped import MappedFile
from gradwire._shared.wire import DELIMITED, FIXED_BYTES, VARINT, field, field_prefix, read_varint

_GRAPH = ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER


class Content(NamedTuple):
    """An initializer's bytes, which are made only when their turn comes."""

    size: int
    blocks: Callable[[], Iterable[Any]]


def refer_to(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("offset", offset), ("length", length):
        tensor.external_data.add(key=key, value=str(value))


def without_weights(data: MappedFile, location: str, dtypes: Collection[int]) -> bytes:
    """The model in `data`, whose initializers of these dtypes refer to it as external data."""

    def graph(start: int, end: int) -> bytes:
        return _rewritten(data, start, end, _INITIALIZER, initializer)

    def initializer(start: int, end: int) -> bytes:
        spans = list[tuple[int, int]]()

        def note(start: int, end: int) -> bytes:
            spans.append((start, end - start))
            return b""

        tensor = TensorProto.FromString(_rewritten(data, start, end, _RAW_DATA, note))
        data.release()
        if not spans or tensor.data_type not in dtypes or tensor.external_data:
            return bytes(data[start:end])
        refer_to(tensor, location, *spans[-1])
        return bytes(tensor.SerializeToString())

    return _rewritten(data, 0, len(data), _GRAPH, graph)


def _rewritten(
    data: Any, at: int, end: int, number: int, rewrite: Callable[[int, int], bytes]
) -> bytes:
    """The message in that span, with each field of that number rewritten from its own span."""
    parts, copied = [], at
    while at < end:
        start = at
        tag, at = read_varint(data, at)
        size = FIXED_BYTES.get(kind := tag & 7, 0)
        if kind == VARINT:
            at = read_varint(data, at)[1]
        elif kind == DELIMITED:
            size, at = read_varint(data, at)
        if at + size > end or kind not in (VARINT, DELIMITED, *FIXED_BYTES):
            raise ValueError("a field is cut short, or of no known kind")
        if tag == number << 3 | DELIMITED:
            parts += [data[copied:start], field(number, rewrite(at, at + size))]
            copied = at + size
        at += size
    return b"".join([*parts, data[copied:end]])


def with_weights(model: ModelProto, contents: dict[str, Content]) -> Iterator[Any]:
    """The pieces of its file, where those initializers have these contents. It empties `model`."""
    tensors: list[tuple[bytes, Content | None]] = []
    for tensor in model.graph.initializer:
        start, size = tensor.SerializeToString(), 0
        if (content := contents.get(tensor.name)) is not None:
            start, size = start + field_prefix(_RAW_DATA, content.size), content.size
        tensors.append((field_prefix(_INITIALIZER, len(start) + size) + start, content))
    model.graph.ClearField("initializer")
    graph = model.graph.SerializeToString(deterministic=True)
    size = len(graph) + sum([len(start) + (x.size if x else 0) for start, x in tensors])
    # Programs tell an ONNX file by this beginning. The opsets come last, as protobuf puts them.
    yield ModelProto(ir_version=model.ir_version).SerializeToString()
    yield field_prefix(_GRAPH, size) + graph
    for start, content in tensors:
        yield start
        yield from content.blocks() if content else ()
    model.ClearField("ir_version")
    model.ClearField("graph")
    yield model.SerializeToString(deterministic=True)
