"""Finds the tensor that a new head reads, and the layer that it replaces."""

from collections.abc import Iterator
from typing import NamedTuple

from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Placeholder
from gradwire._onnx.graph import Node
from gradwire._onnx.model import Model
from gradwire._onnx.paths import varying_with
from gradwire._shared.declarations.spec import PartialShape, require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS, DType, dtype_names

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVES = ("Cast", "CastLike", "Identity", "Transpose", *_RESHAPES)
_AFTER_LAYER = ("LogSoftmax", "Sigmoid", "Softmax", *_MOVES)
_PRODUCTS = ("Gemm", "MatMul")
_WITH_CHANNELS_SECOND = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")


class Features(NamedTuple):
    name: str
    dtype: DType
    shape: PartialShape
    # The axis of the features themselves. Those between it and the batch are tokens or pixels.
    axis: int
    # The output of the layer that goes.
    replaced: str | None = None


class Finder:
    def __init__(self, model: Model, declared: dict[str, PartialShape]) -> None:
        """`declared` has the shapes that the file states."""
        self._model, self._declared, graph = model, declared, model._graph
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self._varying = varying_with(graph, graph.all_inputs.keys() - graph.initializers.keys())

    def at(self, name: str) -> Features:
        ((dtype, shape),) = self._forms(name)
        label = f"head: the tensor {name!r:.100}"
        require(dtype in FLOATS, label, dtype.name, dtype_names(FLOATS))
        require(len(shape) > 1, f"the shape of {label}", list(shape), "a batch, and features")
        require(name in self._varying, label, "a constant", "one that depends on the inputs")
        axis = self._feature_axis(name, len(shape))
        if shape[axis] is None:
            raise InvalidArgumentError(
                f"{label} has shape {list(shape)}, expected a fixed number of features on axis "
                f"{axis}; choose another tensor with --head-on"
            )
        return Features(name, dtype, shape, axis)

    def before_last_layer(self, output: str) -> Features:
        """Or the output itself, if no linear layer makes it."""
        if (layer := self._last_layer(output)) is None:
            return self.at(output)
        source, weight = layer.inputs[:2]
        maker = self._makers.get(source)
        outer = maker.inputs[0] if maker and maker.kind in _RESHAPES else source
        (dtype, shape), (_, sizes), (_, around), (_, result) = self._forms(
            source, weight, outer, output
        )
        if layer.kind == "Conv":
            if set(sizes[2:]) != {1}:
                return self.at(output)
            return Features(source, dtype, (shape[0], sizes[1], *shape[2:]), 1, layer.outputs[0])
        if len(sizes) != 2 or len(shape) < 2:
            return self.at(output)
        width = sizes[layer.attrs.get("transB", 0)]
        # Some exporters merge the batch and the tokens for a Gemm, and part them afterwards.
        if len(shape) == 2 < len(around) == len(result) and around[-1] in (width, None):
            source, shape = outer, around
        return Features(source, dtype, (*shape[:-1], width), len(shape) - 1, layer.outputs[0])

    def _last_layer(self, name: str) -> Node | None:
        has_bias = False
        for node in self._makers_behind(name):
            is_fixed = [x not in self._varying for x in node.inputs]
            if node.kind in (*_PRODUCTS, "Conv"):
                attrs = node.attrs
                is_plain = not attrs.get("transA") and attrs.get("group", 1) == 1
                is_plain &= set(attrs.get("strides", ())) <= {1} and not any(attrs.get("pads", ()))
                return node if is_plain and not is_fixed[0] and all(is_fixed[1:]) else None
            if node.kind == "Add" and any(is_fixed) and not has_bias:
                has_bias = True
            elif node.kind not in (_MOVES if has_bias else _AFTER_LAYER):
                break
        return None

    def _feature_axis(self, name: str, rank: int) -> int:
        """Where the nearest layer put them. Failing that, last for tokens and second for images."""
        # For each axis of the tensor that the walk has reached, which of our axes it becomes.
        axes = list(range(rank))
        for node in self._makers_behind(name):
            if node.kind in (*_RESHAPES, "Gather", "Einsum") or node.kind.startswith("Reduce"):
                break
            if node.branches:
                break
            if node.kind == "Transpose":
                perm = list(node.attrs.get("perm", reversed(range(rank))))
                if len(perm) != rank:
                    break
                axes = [axes[perm.index(axis)] for axis in range(rank)]
            elif node.kind in (*_PRODUCTS, "GRU", "LSTM", "RNN"):
                return axes[-1] or rank - 1
            elif "Conv" in node.kind or "Pool" in node.kind or node.kind in _WITH_CHANNELS_SECOND:
                return axes[1] or rank - 1
        return rank - 1 if rank <= 3 else 1

    def _makers_behind(self, name: str) -> Iterator[Node]:
        """Back along each node's first input that varies."""
        while node := self._makers.get(name):
            yield node
            inputs = node.inputs[1:] if node.kind == "Where" else node.inputs
            name = next((x for x in inputs if x in self._varying), "\0")

    def _forms(self, *names: str) -> list[tuple[DType, PartialShape]]:
        inputs = {}
        for name, (dtype, shape) in self._model._graph.inputs.items():
            require(shape is not None, f"head: the rank of the input {name!r:.100}", "open", "one")
            inputs[name] = Placeholder(dtype, shape)
        found, forms = self._model(inputs, outputs=names), []
        for name in names:
            shape, stated = partial_shape(found[name]), self._declared.get(name, ())
            # A file may state a batch or a length that only held for the exporter's example.
            if len(stated) == len(shape) > 1 and shape[-1] is None:
                shape = (*shape[:-1], stated[-1])
            forms.append((found[name].dtype, shape))
        return forms
