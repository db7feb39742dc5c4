"""Which of a model's outputs a quantized one must keep, and how far it is from them."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx.model import Model, checked
from gradwire._onnx.paths import leading_to, mask_for
from gradwire._onnx.quantizing.products import PRODUCTS
from gradwire._onnx.tensors import vector
from gradwire._shared.declarations.spec import PartialShape
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, FLOATS, Array, Shape

# A value past this marks a masked place, and a sum of its squares would overflow.
_LARGEST = 1e15
_LEAST_SIGNAL = 1e-30
# What exporters call a decoder's cache.
_CACHE = "present"


@dataclass(frozen=True)
class Compared:
    # For each output: the input that marks its real tokens, if there is one.
    masks: Mapping[str, str | None]

    @classmethod
    def of(cls, model: Model, batch: Mapping[str, Array], output: str | None) -> "Compared":
        """Every float output, or just that tensor of the graph."""
        declared = model._graph.all_inputs
        for name in declared.keys() & batch.keys():
            checked(f"the input {name!a:.300}", batch[name], *declared[name])
        shapes = {name: np.shape(batch[name]) for name in declared if name in batch}
        outputs = _traced(model, shapes, model.outputs if output is None else [output])
        names = [k for k, x in outputs.items() if x.dtype in FLOATS and _follows_layer(model, k)]
        if not names:
            raise InvalidArgumentError(
                f"{list(outputs)!r:.200} has no floats that come from a layer, so no error can be "
                "measured; choose a tensor such as the logits with --output"
            )
        names = [name for name in names if not name.startswith(_CACHE)] or names
        return cls({k: _mask_of(model, shapes, k, partial_shape(outputs[k])) for k in names})

    @property
    def names(self) -> list[str]:
        return list(self.masks)

    def counted(
        self, name: str, values: Expression, target: Expression, inputs: Mapping[str, Expression]
    ) -> Expression:
        """`values` in float32, with zeros at the padding and where the float model masks."""
        counts = ops.abs(rule_kit.as_dtype(target, FLOAT32)) < _LARGEST
        if (mask := self.masks[name]) is not None:
            dims = [*rule_kit.dims(inputs[mask]), *[1] * (rule_kit.rank(target) - 2)]
            is_real = ops.reshape(rule_kit.as_dtype(inputs[mask], FLOAT32) != 0, vector(dims))
            counts = ops.logical_and(counts, is_real)
        return ops.select_v2(counts, rule_kit.as_dtype(values, FLOAT32), 0)

    def signal(self, name: str, target: Expression, inputs: Mapping[str, Expression]) -> Expression:
        """The sum of the target's squares, which is never 0."""
        return ops.maximum(np.sum(self.counted(name, target, target, inputs) ** 2), _LEAST_SIGNAL)

    def error(
        self,
        outputs: Mapping[str, Expression],
        targets: Mapping[str, Expression],
        inputs: Mapping[str, Expression],
    ) -> Expression:
        """The squared error as a share of the target's square. Of several outputs, its mean."""
        shares = []
        for name in self.masks:
            message = (
                f"the shape of the output {name!a:.100} depends on its values, so it cannot be "
                "compared with the float model's; choose an earlier tensor with --output"
            )
            target = targets[name]
            output = ops.require_shape(
                outputs[name], vector(rule_kit.dims(target)), message=message
            )
            change = rule_kit.as_dtype(output, FLOAT32) - rule_kit.as_dtype(target, FLOAT32)
            squares = ops.square(self.counted(name, change, target, inputs))
            shares.append(np.sum(squares) / self.signal(name, target, inputs))
        mean: Expression = ops.add_n(shares) / float(len(shares))
        return mean


def _follows_layer(model: Model, name: str) -> bool:
    return any(node.kind in PRODUCTS for node in leading_to(model._graph, name).every_node())


def _traced(model: Model, shapes: Mapping[str, Shape], names: list[str]) -> dict[str, Expression]:
    declared = model._graph.all_inputs
    inputs = {name: Placeholder(declared[name].dtype, list(x)) for name, x in shapes.items()}
    return model(inputs, outputs=names)


def _mask_of(
    model: Model, shapes: Mapping[str, Shape], name: str, shape: PartialShape
) -> str | None:
    mask = mask_for(model._graph, name)
    if mask is None or len(shapes[mask]) != 2 or tuple(shape[:2]) != shapes[mask]:
        return None
    if len(shape) > 2:
        return mask
    # It has a score for each token, unless it has as many classes as there are tokens.
    rows, tokens = shapes[mask]
    shorter = {k: (rows, tokens - 1) if x == shapes[mask] else x for k, x in shapes.items()}
    with contextlib.suppress(InvalidArgumentError):
        if partial_shape(_traced(model, shorter, [name])[name])[1] == tokens - 1:
            return mask
    return None
