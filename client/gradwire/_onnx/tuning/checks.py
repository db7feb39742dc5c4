"""Checks a file of data against a model and its loss, before any server is needed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx.graph import Graph
from gradwire._onnx.losses import IGNORED, loss_of
from gradwire._onnx.model import Model
from gradwire._onnx.offered import offered_inputs
from gradwire._onnx.paths import leading_to
from gradwire._onnx.recipe import Recipe
from gradwire._onnx.tuning.batches import Batches
from gradwire._onnx.tuning.data_files import Column, DataFile
from gradwire._shared.declarations.spec import PartialShape, shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import DTYPES, FLOATS, Array, Shape
from gradwire.v1.state_pb2 import Parameter

# Gives an array the dtype and rank of an input, or raises an error that begins with the label.
Convert = Callable[[str, Array, Parameter], Array]

_LABELS = "labels"
_KEEPS_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose"}
_KEEPS_VALUES |= {"Unsqueeze"}
_KEEPS_SHAPE = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}


@dataclass(frozen=True)
class _Bounds:
    least: float
    most: float
    expected: str
    # A value that is fine too, though not in every place.
    ignored: int | None = None


def fixed_batch_size(model: Model) -> int | None:
    sizes = {x.shape[0] for x in model._graph.inputs.values() if x.shape}
    return sizes.pop() or None if len(sizes) == 1 else None


@dataclass
class Checker:
    """Without a loss, a file needs no labels."""

    model: Model
    recipe: Recipe
    batch_size: int
    convert: Convert
    say: Callable[[str], None]
    # Whether the user has left the loss to its default.
    is_loss_assumed: bool = False
    _unused: set[str] = field(default_factory=set)
    _outputs: dict[str, tuple[Expression, dict[str, Expression]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        offered = offered_inputs(self.model, {})[0]
        self._parameters = {name: x.described(name) for name, x in offered.items()}
        self._declared = self.model._graph.all_inputs

    def batches(self, file: DataFile) -> Batches:
        """It reads every value once."""
        columns = self._columns(file)
        shapes = {
            name: self._input_shape(name, x) for name, x in columns.items() if name != _LABELS
        }
        whole = {name for name, shape in shapes.items() if self._is_for_every_batch(name, shape)}
        rows = _rows(file, {name: x for name, x in columns.items() if name not in whole})
        is_fixed = fixed_batch_size(self.model) is not None
        size = self.batch_size if is_fixed else min(self.batch_size, rows)
        shapes = {k: shape if k in whole else (size, *shape[1:]) for k, shape in shapes.items()}
        bounds = dict(_table_bounds(self.model._graph))
        if self.recipe.loss:
            bounds |= self._label_bounds(file, columns.get(_LABELS), shapes, size)
        for name, column in columns.items():
            self._scan(name, column, bounds.get(name))

        def convert(name: str, array: Array) -> Array:
            return self.convert(columns[name].label, array, self._parameters[name])

        shared = {name: convert(name, columns[name].span(0, columns[name].rows)) for name in whole}
        by_row = {name: x for name, x in columns.items() if name not in whole}
        return Batches(by_row, shared, rows, size, convert, is_fixed)

    def _columns(self, file: DataFile) -> dict[str, Column]:
        loss, wanted = self.recipe.loss, [*self._parameters, *[_LABELS] * bool(self.recipe.loss)]
        needed = [*self.model.inputs, *[_LABELS] * (loss not in (None, "next-token"))]
        if missing := [name for name in needed if name not in file.names]:
            is_text = missing == [_LABELS] and "input_ids" in needed
            present = _listed(file.names) or "nothing"
            raise InvalidArgumentError(
                f"{file.path} lacks {_listed(missing)}, and has {present}; "
                f"save it with an array under each of the names {_listed(needed)}"
                + "; a language model needs no labels with --loss next-token"
                * is_text
            )
        if unused := [name for name in file.names if name not in {*wanted, *self._unused}]:
            why = "they need --loss" if unused == [_LABELS] else "the model has no such input"
            self.say(f"not using {_listed(unused)} in {file.path}: {why}")
            self._unused.update(unused)
        return {name: file.column(name) for name in wanted if name in file.names}

    def _shape(self, name: str, column: Column) -> Shape:
        """As the model gets it."""
        input = self._parameters[name]
        # It takes no memory, and has the dtype already.
        zeros = np.broadcast_to(np.zeros((), DTYPES[input.dtype]), column.shape)
        return self.convert(column.label, zeros, input).shape

    def _input_shape(self, name: str, column: Column) -> Shape:
        shape, declared = self._shape(name, column), self._declared[name].shape
        expected = (None,) * self._parameters[name].rank if declared is None else declared
        expected = (None, *expected[1:]) if expected else ()
        if not shapes_agree(shape, expected):
            moved = (shape[0], shape[-1], *shape[1:-1]) if len(shape) > 2 else shape
            remedy = "move its last axis to the second place" * shapes_agree(moved, expected)
            raise InvalidArgumentError(
                f"{column.label} has the shape {list(column.shape)}, expected "
                f"{_by_rows(expected)}; {remedy or 'save it with one example in each row'}"
            )
        return shape

    def _is_for_every_batch(self, name: str, shape: Shape) -> bool:
        """A setting, such as a scalar, beside inputs that have an axis for the batch."""
        is_whole = shape == self._declared[name].shape
        return not shape or (is_whole and fixed_batch_size(self.model) is None)

    def _output(
        self, file: DataFile, shapes: Mapping[str, Shape]
    ) -> tuple[Expression, dict[str, Expression]]:
        """For inputs of these shapes, which it gives too."""
        if (key := repr(shapes)) not in self._outputs:
            inputs: dict[str, Expression] = {
                name: Placeholder(DTYPES[self._parameters[name].dtype], list(shape))
                for name, shape in shapes.items()
            }
            chosen = self.recipe.output or self.model.outputs[0]
            # A wrong name is not the data's fault.
            leading_to(self.model._graph, chosen)
            try:
                output = self.model(inputs, outputs=chosen)[chosen]
                partial_shape(output)
            except InvalidArgumentError as error:
                batch = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
                raise InvalidArgumentError(
                    f"the model does not take a batch of {file.path} ({batch:.300}): {error}; "
                    "give it the sizes that it was exported for"
                ) from None
            self._outputs[key] = output, {name: inputs[name] for name in self.model.inputs}
        return self._outputs[key]

    def _label_bounds(
        self, file: DataFile, labels: Column | None, shapes: Mapping[str, Shape], size: int
    ) -> dict[str, _Bounds]:
        (output, inputs), loss = self._output(file, shapes), self.recipe.loss
        shape = partial_shape(output)
        if self.is_loss_assumed and labels is not None:
            is_one_each = labels.shape[1:] in [(), (1,)] and labels.dtype.kind in "biu"
            if not (is_one_each and shape[1:] != (1,)):
                raise InvalidArgumentError(
                    f"{labels.label} is not one class number for each row, so give --loss: "
                    "cross-entropy for classes, next-token for a language model, "
                    "binary-cross-entropy for yes or no, and mse or l1 for quantities"
                )
        given = loss_of(self.recipe, output, inputs).labels
        self._parameters[_LABELS] = given.described(_LABELS)
        if labels is None:
            if given.default is None:
                raise InvalidArgumentError(
                    f"{file.path} lacks 'labels', and no input of the model is sure to hold the "
                    "tokens that it predicts; save those as 'labels'"
                )
            return {}
        came = (size, *self._shape(_LABELS, labels)[1:])
        if loss not in ("cross-entropy", "next-token"):
            self._require_label_shape(labels, came, [shape], shape)
            expected = "0 to 1 for --loss binary-cross-entropy"
            return {_LABELS: _Bounds(0, 1, expected)} if loss == "binary-cross-entropy" else {}
        last, chosen = len(shape) - 1, self.recipe.class_axis
        axes = [last, *[1] * (last > 1 and loss == "cross-entropy")]
        axes = axes if chosen is None else [chosen % len(shape)]
        fitting = [(*shape[:axis], *shape[axis + 1 :]) for axis in axes]
        self._require_label_shape(labels, came, fitting, shape)
        counts = [
            shape[axis] for axis, x in zip(axes, fitting, strict=True) if shapes_agree(came, x)
        ]
        most = max(count or np.inf for count in counts) - 1
        expected = (
            f"0 to {most} for the model's {most + 1} classes, or {IGNORED} to skip it; number the "
            "classes from 0, and give their count to --head"
        )
        return {_LABELS: _Bounds(0, most, expected, IGNORED)}

    def _require_label_shape(
        self, labels: Column, came: Shape, fitting: list[PartialShape], output: PartialShape
    ) -> None:
        if not any(shapes_agree(came, shape) for shape in fitting):
            pool = "; for one label a row, give --head with --pool" * (len(came) == 1 < len(output))
            remedy = pool or "; save them so, or change --head or --output"
            raise InvalidArgumentError(
                f"{labels.label} has the shape {list(labels.shape)}, expected "
                f"{' or '.join(map(_by_rows, fitting))} for --loss {self.recipe.loss} and an "
                f"output of {_by_rows(output)}{remedy}"
            )

    def _scan(self, name: str, column: Column, bounds: _Bounds | None) -> None:
        has_target = bounds is None or bounds.ignored is None
        for start, block in _with_progress(column):
            if block.dtype.kind == "f" or block.dtype in FLOATS:
                expected = "finite numbers; remove that row, or fill the value in"
                _refuse(column, start, block, ~np.isfinite(block), expected)
            label = f"{column.label}, from row {start} on," if start else column.label
            block = self.convert(label, block, self._parameters[name])
            if bounds is not None:
                counts = block != (np.nan if bounds.ignored is None else bounds.ignored)
                is_outside = (block < bounds.least) | (block > bounds.most)
                _refuse(column, start, block, is_outside & counts, bounds.expected)
                has_target = has_target or bool(counts.any())
        if not has_target:
            raise InvalidArgumentError(
                f"{column.label} is {IGNORED} everywhere, which the loss skips; give it classes"
            )


def _rows(file: DataFile, columns: Mapping[str, Column]) -> int:
    counts = {name: x.rows for name, x in columns.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise InvalidArgumentError(
            f"the arrays in {file.path} have unequal lengths: {listed:.500} rows; give each one "
            "row for each example"
        )
    if not (rows := max(counts.values(), default=0)):
        raise InvalidArgumentError(f"{file.path} has no rows; give it at least one example")
    return rows


def _with_progress(column: Column) -> Iterator[tuple[int, Array]]:
    title = f"checking {column.label}"
    with tqdm(desc=title, total=column.rows, unit="row", delay=1, leave=False, disable=None) as bar:
        for start, block in column.blocks():
            bar.update(start - bar.n)
            yield start, block


def _refuse(column: Column, start: int, block: Array, is_wrong: Array, expected: str) -> None:
    if is_wrong.any():
        place = [int(n) for n in np.unravel_index(is_wrong.argmax(), block.shape)]
        value = str(block[tuple(place)]).replace("nan", "NaN").replace("inf", "infinity")
        where = f" in row {start + place[0]}" if place else ""
        where += f", at {place[1:]}" if place[1:] else ""
        raise InvalidArgumentError(f"{column.label} has {value}{where}, expected {expected}")


def _table_bounds(graph: Graph) -> Iterator[tuple[str, _Bounds]]:
    """For each input whose values a Gather looks up in a table. ONNX would wrap a negative one."""
    sources = {name: name for name in (*graph.inputs, *graph.optional_inputs)}
    shapes, sizes = {name: x.shape for name, x in graph.initializers.items()}, dict[str, int]()
    for node in graph.nodes:
        first = node.inputs[0] if node.inputs else ""
        if first in sources and node.kind in _KEEPS_VALUES:
            sources[node.outputs[0]] = sources[first]
        elif first in shapes and node.kind in _KEEPS_SHAPE:
            shapes[node.outputs[0]] = shapes[first]
        elif first in shapes and node.kind == "Transpose":
            order = node.attrs.get("perm", range(len(shapes[first]))[::-1])
            shapes[node.outputs[0]] = tuple(shapes[first][axis] for axis in order)
        elif first in shapes and node.kind == "Gather" and node.inputs[1] in sources:
            name, size = sources[node.inputs[1]], shapes[first][node.attrs.get("axis", 0)]
            sizes[name] = min(size, sizes.get(name, size))
    for name, size in sizes.items():
        expected = f"0 to {size - 1} for the model's table of {size}; use the model's own tokenizer"
        yield name, _Bounds(0, size - 1, expected)


def _listed(names: list[str]) -> str:
    return f"{', '.join(map(repr, names)):.500}"


def _by_rows(shape: PartialShape) -> str:
    sizes = ["rows", *("any" if n is None else str(n) for n in shape[1:])]
    return f"[{', '.join(sizes)}]" if shape else "a scalar"
