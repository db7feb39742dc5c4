"""A model that has been read from a file."""

import copy
import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import FLOATS, INTEGERS, Array, DType, bytes_of
from gradwire._connection.published import given_dtype
from gradwire._connection.weights import FilePath
from gradwire._declarations.spec import PartialShape, require, shapes_agree
from gradwire._graph import builders as ops
from gradwire._graph.inference import known_shape, partial_shape
from gradwire._graph.nodes import Constant, Expression
from gradwire._graph.operands import (
    Operand,
    converted_numbers,
    has_dtype,
    to_expression,
    to_tensor,
)
from gradwire._onnx import files
from gradwire._onnx.building import Builder
from gradwire._onnx.graph import Reader
from gradwire._onnx.tensors import Tensor, constant, value_of, vector
from gradwire._onnx.weights.choosing import Choice
from gradwire._onnx.weights.deciding import Weights
from gradwire._onnx.weights.exporters import Exporter

_VALUE_FIELDS: tuple[Any, ...] = ("raw_data", "float_data", "double_data", "int32_data")
_VALUE_FIELDS += ("external_data", "data_location")


class Model:
    """An ONNX model, as a function from expressions to expressions. `load` gives one."""

    inputs: list[str]
    outputs: list[str]
    # The float initializers by name, in ONNX's layout: tied ones once, and merged ones apart.
    weights: dict[str, Array]
    # The names of those that train.
    trainable: list[str]

    def __init__(self, path: Path) -> None:
        proto, tensors = files.read_model(path), files.TensorReader(path)
        reader = Reader(proto, tensors)
        self._graph = graph = reader.whole(proto.graph)
        if reader.lacks:
            raise InvalidArgumentError(f"it uses what gradwire lacks: {'; '.join(reader.lacks)}")
        self._file, self._opset = path.name, reader.opset
        self.inputs, self.outputs = list(graph.inputs), list(dict.fromkeys(graph.outputs))
        self._in_file = {k: x for k, x in graph.initializers.items() if x.dtype in FLOATS}
        self._found = Weights(graph, Exporter(proto))
        self._skeleton = _without_weights(proto, tensors, self._in_file)
        self._choose(Choice())

    def __call__(
        self, inputs: Mapping[str, Operand], weights: Mapping[str, Operand] | None = None
    ) -> dict[str, Expression]:
        """The outputs by name. Weights that are not given are those in `self.weights`."""
        require_names("the inputs", inputs, self.inputs, every=True)
        given = {
            name: Tensor(checked(f"the input {name!a:.300}", inputs[name], *declared))
            for name, declared in self._graph.inputs.items()
        }
        values = self._checked_weights(weights)
        given |= {k: x.tensor(values[x.weight]) for k, x in self._copies.items()}
        given |= {name: Tensor(x) for name, x in values.items()}
        exposed = {name for name, node, _ in self._graph.uses() if node is None}
        builder = Builder(self._file, self._opset, exposed if self.outputs[1:] else ())
        outputs = builder.outputs(self._graph, given, {})
        return {name: x.plain for name, x in zip(self._graph.outputs, outputs, strict=True)}

    def __repr__(self) -> str:
        return f"<gradwire.onnx.Model {self._file!r}: {self.inputs} to {self.outputs}>"

    def _choose(self, choice: Choice, apart: Collection[str] = ()) -> None:
        weights = choice.applied(self._found.by_name(apart))
        self._choice = choice
        self._copies = {k: x for k, x in self._found.copies.items() if k not in apart}
        self.weights = {name: x.array for name, x in weights.items()}
        self.trainable = [name for name, x in weights.items() if x.trains]
        self._declared = {name: (x.dtype, x.shape) for name, x in self.weights.items()}

    def _with(self, choice: Choice, apart: Collection[str] = ()) -> "Model":
        """The copies in `apart` become weights of their own."""
        other = copy.copy(self)
        other._choose(choice, apart)
        return other

    def _checked_weights(self, weights: Mapping[str, Operand] | None) -> dict[str, Expression]:
        """A copy that is given values of its own no longer follows its weight."""
        weights = {} if weights is None else weights
        require_names("the weights", weights, [*self._declared, *self._copies], every=False)
        values: dict[str, Any] = {**self.weights, **weights}
        apart = {k: self._graph.initializers[k] for k in self._copies if k in weights}
        declared = self._declared | {name: (x.dtype, x.shape) for name, x in apart.items()}
        return {
            name: checked(f"the weight {name!a:.300}", values.get(name), *form)
            for name, form in declared.items()
        }

    def _digest(self) -> str:
        """Of the graph and its weights, wherever the file keeps those."""
        digest = hashlib.sha256(self._skeleton)
        for array in self._in_file.values():
            digest.update(bytes_of(array))
        return f"onnx sha256:{digest.hexdigest()}"


def load(
    path: FilePath, *, train: str | Iterable[str] = (), freeze: str | Iterable[str] = ()
) -> Model:
    """Reads an ONNX file, and any data files in its own folder. It needs no server.

    With `train`, only the weights that match one of its patterns are `trainable`, and `freeze`
    takes some away. A pattern is a shell glob on a weight's name, or on the name or module path
    of a node that reads it.
    """
    require(isinstance(path, (str, os.PathLike)), "load: path", path, "the path of a file")
    choice = Choice.of(train, freeze)
    with files.naming(path):
        model = Model(Path(path))
    return model._with(choice)


def _without_weights(
    proto: onnx.ModelProto, tensors: files.TensorReader, weights: Mapping[str, Array]
) -> bytes:
    """All that `save` needs beside them."""
    for tensor in proto.graph.initializer:
        for field in _VALUE_FIELDS if tensor.name in weights else ():
            tensor.ClearField(field)
    for tensor in files.tensors_in(proto.graph):
        if tensor.data_location == tensor.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(tensors.read(tensor), tensor.name))
    skeleton: bytes = proto.SerializeToString(deterministic=True)
    return skeleton


def require_names(label: str, given: Any, names: list[str], *, every: bool) -> None:
    require(isinstance(given, Mapping), label, type(given).__name__, "a dict by name")
    allowed = set(names)
    if unknown := [name for name in given if name not in allowed]:
        raise InvalidArgumentError(
            f"{label} include {unknown!r:.300}, expected only {names!r:.300}"
        )
    if every and (missing := [name for name in names if name not in given]):
        raise InvalidArgumentError(f"{label} lack {missing!r:.300}, expected all of {names!r:.300}")


def checked(label: str, value: Any, dtype: DType, shape: PartialShape | None) -> Expression:
    """What only the run can tell of its shape, the server checks."""
    x = _converted(label, value, dtype)
    came = known_shape(x)
    if shape is None:
        shape = partial_shape(x)
    is_unsure = came is None or any(
        a is None and b is not None for a, b in zip(came, shape, strict=False)
    )
    fits = came is None or shapes_agree(came, shape)
    if x.dtype != dtype or not fits:
        raise InvalidArgumentError(
            f"{label} is {given_dtype(x).name}{'' if came is None else list(came)}, "
            f"expected {dtype.name}{list(shape)}"
        )
    if x is not value and isinstance(x, Constant) and (dtype not in FLOATS or x.array.size == 1):
        return constant(x.array.astype(dtype, copy=False))
    # An operator would build a known number in, and the caller may want its gradient.
    if is_unsure or (dtype in FLOATS and value_of(x) is not None):
        return ops.require_shape(x, vector([-1 if n is None else n for n in shape]), label=label)
    return x


def _converted(label: str, value: Any, dtype: DType) -> Expression:
    """Numbers take the dtype, and so do other integers that are sure to fit it."""
    x = to_tensor(label, value) if has_dtype(value) else to_expression(label, value, dtype)
    if x.dtype == dtype or x.dtype not in INTEGERS or dtype not in INTEGERS:
        return x
    if isinstance(x, Constant):
        return Constant(converted_numbers(label, x.array, dtype), dtype)
    return ops.cast(x, dtype) if x.dtype.itemsize < dtype.itemsize else x
