"""Folds each batch norm into the layer before it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from gradwire._onnx import editing
from gradwire._onnx.editing import attrs_of
from gradwire._onnx.quantizing.constants import Constants
from gradwire._onnx.quantizing.draft import LAYERS, Draft, is_idle, rank_of
from gradwire._shared.tensors import FLOAT32, FLOAT64, Array


def fold_batch_norms(draft: Draft) -> None:
    """They are in eval mode. One that follows another can be folded once that one is."""
    while any(list(_Folder(draft).fold_all())):
        draft.prune()


class _Folder:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._readers, self._constants = draft, draft.readers(), Constants(draft)
        kinds = {node.op_type for node in draft.nodes()}
        self._types = draft.types() if {"BatchNormalization", "MatMul"} <= kinds else {}

    def fold_all(self) -> Iterator[bool]:
        for graph in self._draft.graphs():
            makers = {node.output[0]: node for node in graph.node}
            for node in graph.node:
                if node.op_type == "BatchNormalization" and len(node.output) == 1:
                    yield self._fold(node, makers)

    def _fold(self, norm: NodeProto, makers: dict[str, NodeProto]) -> bool:
        layer, offset = self._before(norm.input[0], makers), ""
        if layer is not None and layer.op_type == "Add":
            x, offset = sorted(layer.input, key=self._constants.__contains__)
            adder, layer = layer, self._before(x, makers)
        if layer is None or layer.op_type not in LAYERS or not self._is_own(layer.input[1]):
            return False
        draft, name, bias = self._draft, layer.input[1], "".join(layer.input[2:])
        names = [*norm.input[1:], *filter(None, [bias, offset])]
        if not all(x in self._constants for x in names) or not self._has_channels_second(layer):
            return False
        if (values := self._constants.values(names)) is None:
            return False
        wide = {k: x.astype(FLOAT64) for k, x in zip(names, values, strict=True)}
        gain, shift, mean, variance = (wide[x] for x in norm.input[1:])
        with np.errstate(all="ignore"):
            factor = gain / np.sqrt(variance + attrs_of(norm).get("epsilon", 1e-5))
            weight = _scaled(layer, draft.array(name), factor)
        rank = draft.array(name).ndim
        added = [_by_channel(wide[offset], rank, factor.size)] if offset else []
        if bias:
            # A convolution's bias has only the channels' axis, and Gemm's broadcasts.
            added.append(_by_channel(wide[bias] * attrs_of(layer).get("beta", 1), 2, factor.size))
        vectors = [x for x in added if x is not None]
        if weight is None or len(vectors) < len(added):
            return False
        total = ((sum(vectors, np.zeros(())) - mean) * factor + shift).astype(FLOAT32)

        biases = [*filter(None, [bias, offset]), norm.input[2]]
        own = next(filter(self._is_own, biases), None) or draft.new_name(f"{name}/bias")
        new = draft.made_from(total, self._sources(biases), "a batch norm is folded into")
        # Patterns for the norm's scale and statistics match the bias from now on.
        new = replace(new, other_names=draft.made_from(total, self._sources(names), "").other_names)
        draft.set_weight(own, new)
        draft.set_weight(name, replace(draft.weights[name], array=weight))
        if layer.op_type != "MatMul":
            layer.input[2:], layer.output[0], norm.output[0] = [own], norm.output[0], ""
            editing.set_attrs(layer, beta=None)
        else:
            norm.op_type, norm.input[:] = "Add", [layer.output[0], own]
            norm.name = adder.name if offset else norm.name
            del norm.attribute[:]
        return True

    def _before(self, name: str, makers: dict[str, NodeProto]) -> NodeProto | None:
        """The node that makes it for one reader alone. A model that was float16 has idle casts."""
        if (node := makers.get(name)) is None or len(self._readers[name]) > 1:
            return None
        return self._before(node.input[0], makers) if is_idle(node) else node

    def _sources(self, names: list[str]) -> list[str]:
        return [x for name in names for x in self._constants.sources[name]]

    def _is_own(self, name: str) -> bool:
        """Whether it is a weight that one node alone reads."""
        draft = self._draft
        is_weight = name in draft.weights and name in self._constants and not draft.is_tied(name)
        return is_weight and len(self._readers[name]) == 1 and draft.array(name).dtype == FLOAT32

    def _has_channels_second(self, layer: NodeProto) -> bool:
        if layer.op_type != "MatMul":
            return True
        ranks = [rank_of(self._types.get(x)) for x in (layer.input[0], layer.output[0])]
        return 2 in ranks and self._draft.array(layer.input[1]).ndim == 2


def _scaled(layer: NodeProto, weight: Array, factor: Array) -> Array | None:
    """With each output channel times its factor. None if they do not fit, or it overflows."""
    attrs = attrs_of(layer)
    form: tuple[int, ...]
    if layer.op_type == "ConvTranspose":
        # Its weight is [inputs, outputs of one group, ...].
        groups = attrs.get("group", 1)
        if weight.ndim < 3 or groups < 1 or len(weight) % groups:
            return None
        form, spread = (groups, len(weight) // groups, weight.shape[1], -1), (groups, 1, -1, 1)
        channels = groups * weight.shape[1]
    elif layer.op_type == "Conv" or attrs.get("transB"):
        form, spread, channels = (1, 1, len(weight), -1), (1, 1, -1, 1), len(weight)
    else:
        form, spread, channels = (1, *weight.shape, 1), (1, 1, -1, 1), weight.shape[-1]
    if factor.shape != (channels,) or not weight.size:
        return None
    found: Array = (weight.reshape(form) * factor.reshape(spread)).astype(FLOAT32)
    return found.reshape(weight.shape) if np.isfinite(found).all() else None


def _by_channel(offset: Array, rank: int, channels: int) -> Array | None:
    """What is added to a tensor of that rank, as a vector. None if it varies along another axis."""
    shape = (1,) * (rank - offset.ndim) + offset.shape
    is_fit = len(shape) == rank and offset.size == shape[1] and offset.size in (1, channels)
    return offset.reshape(-1) if is_fit else None
