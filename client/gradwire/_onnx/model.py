"""A model that has been read from a file."""

import copy
import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from gradwire._connection.published import given_dtype
from gradwire._connection.weights import FilePath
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
from gradwire._graph.origins import Origin, building_for
from gradwire._onnx import files
from gradwire._onnx.adapters import Adapter, Products, with_adapters
from gradwire._onnx.building import Builder
from gradwire._onnx.expanding import inlined
from gradwire._onnx.graph import Reader
from gradwire._onnx.paths import leading_to
from gradwire._onnx.quantizing.plan import Quantization
from gradwire._onnx.quantizing.simulating import Observer, Rule, Simulation, observed
from gradwire._onnx.tensors import Tensor, constant, value_of, vector
from gradwire._onnx.weights.choosing import Choice
from gradwire._onnx.weights.deciding import Weight, Weights
from gradwire._onnx.weights.exporters import Exporter
from gradwire._shared import mapped
from gradwire._shared.declarations.spec import (
    MOST_KNOWN_VALUES,
    PartialShape,
    require,
    shapes_agree,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, INTEGERS, Array, DType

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

    def __init__(self, file: str, proto: onnx.ModelProto, tensors: files.TensorReader) -> None:
        reader = Reader(proto, tensors)
        self._graph = graph = reader.whole(proto.graph)
        if reader.lacks:
            raise InvalidArgumentError(f"it uses what gradwire lacks: {'; '.join(reader.lacks)}")
        self._file, self._opset = file, reader.opset
        self.inputs, self.outputs = list(graph.inputs), list(dict.fromkeys(graph.outputs))
        self._in_file = {k: x for k, x in graph.initializers.items() if x.dtype in FLOATS}
        self._found = Weights(graph, Exporter(proto))
        # Of the file itself, since one with a new head lacks parameters on purpose.
        self._notes = list(self._found.notes())
        self._skeleton = _without_weights(proto, tensors, self._in_file)
        # The names of a new head's weights, and the weights that it has done away with.
        self._head: Collection[str] = ()
        self._replaced: dict[str, Weight] = {}
        # By their matrices' names; and their own weights.
        self._adapters: Mapping[str, Adapter] = {}
        self._adapter_weights: Mapping[str, Array] = {}
        # It stays so when a head replaces the only matrix with an adapter.
        self._is_adapted = False
        # Where its quantizers are; and their scales' and zero points' weights.
        self._quantization: Quantization | None = None
        self._quantizer_weights: Mapping[str, Array] = {}
        self._choose(Choice())
        for array in self._in_file.values():
            mapped.release(array)

    def __call__(
        self,
        inputs: Mapping[str, Operand],
        weights: Mapping[str, Operand] | None = None,
        *,
        outputs: str | Iterable[str] | None = None,
        training: bool = False,
    ) -> dict[str, Expression]:
        """The outputs by name. Weights that are not given are those in `self.weights`.

        `outputs` names any tensors of the graph, in place of the file's outputs. With `training`,
        a file that was exported in training mode drops out and uses batch statistics.
        """
        return self._run(inputs, weights, outputs=outputs, training=training)[0]

    def __repr__(self) -> str:
        return f"<gradwire.onnx.Model {self._file!r}: {self.inputs} to {self.outputs}>"

    def _run(
        self,
        inputs: Mapping[str, Operand],
        weights: Mapping[str, Operand] | None = None,
        *,
        outputs: str | Iterable[str] | None = None,
        training: bool = False,
        seed: Expression | None = None,
        observe: Observer | None = None,
    ) -> tuple[dict[str, Expression], dict[str, Expression]]:
        """The outputs, and the next values of the moving statistics by their weights' names.

        With `observe` a quantized model rounds nothing, and that takes each activation's place.
        """
        require(isinstance(training, (bool, np.bool_)), "training", training, "True or False")
        graph = self._graph if self._quantization is None else self._quantization.graph
        graph = graph if outputs is None else leading_to(graph, outputs)
        fed, values = self._checked_inputs(inputs), self._checked_weights(weights)
        quantize: Rule | None = None
        if observe is not None:
            quantize = partial(observed, observe)
        elif self._quantization is not None:
            with building_for(Origin(self._file, " the quantized weights")):
                simulation = Simulation(self._quantization, values)
                quantize, values = simulation.apply, values | simulation.rounded_weights()
        copies = {name: x for name, x in self._copies.items() if name not in values}
        given = {name: x.tensor(values[x.weight]) for name, x in copies.items()}
        given |= {name: Tensor(x) for name, x in values.items()} | fed
        if self._adapters:
            factors = Products(self._graph, self._graph_weights, copies).factors
            graph = with_adapters(graph, factors, self._adapters)
        uses = graph.uses() if len(set(graph.outputs)) > 1 else ()
        exposed = {name for name, node, _ in uses if node is None}
        builder = Builder(
            self._file, self._opset, exposed, training=bool(training), seed=seed, quantize=quantize
        )
        results = zip(graph.outputs, builder.outputs(graph, given, {}), strict=True)
        statistics = {name: x.plain for name, x in builder.statistics.items() if name in values}
        return {name: x.plain for name, x in results}, statistics

    def _choose(self, choice: Choice, apart: Collection[str] = ()) -> None:
        own = self._found.by_name(apart)
        chosen = choice.applied(self._replaced | own)
        self._choice, self._apart = choice, apart
        self._chosen = {name: chosen[name] for name in own}
        self._copies = {k: x for k, x in self._found.copies.items() if k not in apart}
        self._graph_weights = {name: x.array for name, x in own.items()}
        self.weights = {**self._graph_weights, **self._adapter_weights, **self._quantizer_weights}
        trains = {name for name in own if chosen[name].trains and not self._is_adapted}
        trains.update(self._head, self._adapter_weights, self._quantizer_weights)
        self.trainable = [name for name in self.weights if name in trains]
        self._declared = {name: (x.dtype, x.shape) for name, x in self.weights.items()}

    def _with(self, choice: Choice, apart: Collection[str] = ()) -> "Model":
        """The copies in `apart` become weights of their own."""
        other = copy.copy(self)
        other._choose(choice, apart)
        other.weights |= {name: self.weights[name] for name in self._quantizer_weights}
        return other

    def _with_head(self, proto: onnx.ModelProto, head: Mapping[str, Array]) -> "Model":
        """`proto` is an edited copy of the skeleton."""
        tensors = files.TensorReader(Path(self._file), proto, known={**self._in_file, **head})
        other = Model(self._file, proto, tensors)
        other._head, other._replaced = list(head), self._replaced | self._found.by_name()
        other._notes = self._notes
        other._choose(self._choice)
        kept = other.weights.keys() - head.keys()
        if self._is_adapted:
            adapters = {name: x for name, x in self._adapters.items() if name in kept}
            names = [name for x in adapters.values() for name in (x.down, x.up)]
            other = other._with_adapters(adapters, {name: self.weights[name] for name in names})
        other.weights |= {name: x for name, x in self.weights.items() if name in kept}
        return other

    def _with_adapters(
        self, adapters: Mapping[str, Adapter], weights: Mapping[str, Array]
    ) -> "Model":
        other = copy.copy(self)
        other._adapters, other._adapter_weights, other._is_adapted = adapters, weights, True
        other._add_weights(weights)
        return other

    def _with_quantization(self, plan: Quantization, weights: Mapping[str, Array]) -> "Model":
        other = copy.copy(self)
        other._quantization, other._quantizer_weights = plan, weights
        other._add_weights(weights)
        return other

    def _add_weights(self, names: Iterable[str]) -> None:
        """On a new copy of a model, for weights that its graph does not have."""
        earlier, self._found = self.weights, copy.copy(self._found)
        self._found.names = [*self._found.names, *names]
        self._choose(self._choice, self._apart)
        self.weights |= earlier

    @property
    def _plan(self) -> Quantization:
        """Of a model that is quantized."""
        assert self._quantization is not None
        return self._quantization

    def _require_float(self, function: str) -> None:
        if self._quantization is not None:
            raise InvalidArgumentError(
                f"{function}: the model is quantized already, expected the float model that it "
                "was made from"
            )

    def _checked_inputs(self, inputs: Mapping[str, Operand]) -> dict[str, Tensor]:
        declared = self._graph.all_inputs
        require_names("the inputs", inputs, list(declared), needed=self.inputs)
        return {
            name: Tensor(checked(f"the input {name!a:.300}", inputs[name], *form))
            for name, form in declared.items()
            if name in inputs
        }

    def _checked_weights(self, weights: Mapping[str, Operand] | None) -> dict[str, Expression]:
        """A copy that is given values of its own no longer follows its weight."""
        weights = {} if weights is None else weights
        require_names("the weights", weights, [*self._declared, *self._copies])
        values: dict[str, Any] = {**self.weights, **weights}
        for file in {mapped.file_of(x) for x in values.values()}:
            if file is not None:
                file.require_unchanged()
        apart = {k: self._graph.initializers[k] for k in self._copies if k in weights}
        declared = self._declared | {name: (x.dtype, x.shape) for name, x in apart.items()}
        found = {
            name: checked(f"the weight {name!a:.300}", values.get(name), *form)
            for name, form in declared.items()
        }
        for name in self._settings() - weights.keys():
            if isinstance(x := found[name], Constant):
                found[name] = constant(x.array.astype(x.dtype, copy=False))
        return found

    def _settings(self) -> set[str]:
        """Epsilons, exponents, Resize's scales and the like, which are quicker when built in."""
        trainable = set(self.trainable)
        return {
            name
            for name, x in self._chosen.items()
            if name not in trainable
            and x.array.size <= (1 if x.has_gradient else MOST_KNOWN_VALUES)
            and all(node.kind != "BatchNormalization" for node in x.readers)
        }

    def _digest(self) -> str:
        """Of the graph and its weights, wherever the file keeps those."""
        digest = hashlib.sha256(self._skeleton)
        for array in self._in_file.values():
            for block in mapped.blocks_of(array):
                digest.update(block)
        for name, adapter in self._adapters.items():
            digest.update(ascii((name, self._declared[adapter.down][1], adapter.scale)).encode())
        if (plan := self._quantization) is not None:
            digest.update(ascii((plan.weights, plan.activations)).encode())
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
    return read(path, Choice.of(train, freeze), files.LARGEST_READ)


def read(path: FilePath, choice: Choice, largest_read: int) -> Model:
    with files.naming(path):
        proto = inlined(files.read_model(Path(path), largest_read))
        model = Model(Path(path).name, proto, files.TensorReader(Path(path), proto, largest_read))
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


def require_model(function: str, model: Any) -> None:
    require(isinstance(model, Model), f"{function}: model", model, "what gradwire.onnx.load gives")


def require_names(label: str, given: Any, names: list[str], needed: Sequence[str] = ()) -> None:
    require(isinstance(given, Mapping), label, type(given).__name__, "a dict by name")
    allowed = set(names)
    if unknown := [name for name in given if name not in allowed]:
        raise InvalidArgumentError(
            f"{label} include {unknown!r:.300}, expected only {names!r:.300}"
        )
    if missing := [name for name in needed if name not in given]:
        raise InvalidArgumentError(
            f"{label} lack {missing!r:.300}, expected all of {needed!r:.300}"
        )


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
