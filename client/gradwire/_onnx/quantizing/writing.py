"""Puts the quantizers into a model's file, as QuantizeLinear and DequantizeLinear."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gradwire._onnx import editing
from gradwire._onnx.framing import Content
from gradwire._onnx.graph import Node
from gradwire._onnx.operators.quantize import DEQUANTIZE, QUANTIZE
from gradwire._onnx.quantizing.grids import Grids
from gradwire._onnx.quantizing.plan import Bias, Dequantizer, Quantization, Quantizer
from gradwire._shared.tensors import INT64, Array


def write_quantizers(
    proto: onnx.ModelProto, plan: Quantization, arrays: Mapping[str, Array]
) -> dict[str, Content]:
    """Edits the float model's file, and gives the contents of its integer weights."""
    graph, writer = proto.graph, _Writer(proto, plan, arrays)
    positions = sorted(x.position for x in plan.graph.nodes if x.position >= 0)
    originals = dict(zip(positions, graph.node, strict=True))
    nodes = [x for x in plan.graph.nodes if plan.views.keys().isdisjoint(x.outputs)]
    for name in plan.graph.outputs:
        writer.provide(name)
    for node in nodes:
        writer.add(node, originals.get(node.position))
    graph.ClearField("node")
    graph.node.extend(writer.nodes)
    replaced = {x.initializer for x in plan.biases} - writer.needed | plan.views.keys()
    for entries in graph.initializer, graph.input, graph.value_info:
        editing.keep(entries, lambda x: x.name not in replaced)
    proto.ir_version = max(
        proto.ir_version, helper.find_min_ir_version_for(proto.opset_import, True)
    )
    return writer.contents


class _Writer:
    def __init__(
        self, proto: onnx.ModelProto, plan: Quantization, arrays: Mapping[str, Array]
    ) -> None:
        self._graph, self._plan, self._arrays = proto.graph, plan, arrays
        self._grids = Grids(plan, arrays)
        self._taken = editing.names_in(proto.graph)
        self._taken.update(x for node in plan.graph.nodes for x in node.outputs)
        self._node_names = {x.name for part in editing.graphs_in(proto.graph) for x in part.node}
        # The names of what it has written once for several readers.
        self._written: dict[tuple[str, str], str] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.contents: dict[str, Content] = {}
        # The float model's tensors that the file still reads.
        self.needed: set[str] = set()

    def add(self, node: Node, original: onnx.NodeProto | None) -> None:
        if isinstance(node, Quantizer) and isinstance(node.grid, Bias):
            self._bias(node.grid, node.outputs[0])
        elif isinstance(node, Dequantizer):
            self._weight(node.inputs[0], node.outputs[0])
        elif self._is_lookup(node):
            self._lookup(node)
        else:
            for name in node.needs:
                self.provide(name)
            if isinstance(node, Quantizer):
                self._activation(str(node.grid), node.inputs[0], node.outputs[0])
            elif original is None:
                self._node(node.kind, node.inputs, node.outputs[0])
            else:
                self.nodes.append(edited := onnx.NodeProto())
                edited.CopyFrom(original)
                edited.input[:], edited.output[:] = node.inputs, node.outputs

    def provide(self, name: str) -> None:
        """Dequantizes a weight under its old name. The Reshape keeps runtimes from fusing that."""
        if name in self._plan.views and name not in self.needed:
            view, values = self._plan.views[name], self._new(f"{name}/values")
            shape = self._arrays[view.weight].shape[:: -1 if view.is_transposed else 1]
            self._weight(name, values)
            self._node("Reshape", [values, self._constant(name, "shape", shape)], name)
        self.needed.add(name)

    def _weight(self, view: str, y: str) -> None:
        weight = self._plan.views[view].weight
        inputs = [self._integers(view), self._weight_scale(weight), self._weight_zeros(weight)]
        self._node(DEQUANTIZE, inputs, y, axis=self._plan.axis_of(view))

    def _activation(self, grid: str, x: str, y: str) -> None:
        scale = self._constant(grid, "scale", self._grids.activation_scales[grid])
        zero = self._constant(grid, "zero_point", self._grids.zero_points[grid])
        integers = self._node(QUANTIZE, [x, scale, zero], self._new(f"{y}/quantized"))
        self._node(DEQUANTIZE, [integers, scale, zero], y)

    def _bias(self, bias: Bias, y: str) -> None:
        integers = self._grids.bias_integers(bias)
        scale = self._constant(y, "scale", self._grids.bias_scale(bias))
        inputs = [self._constant(y, "quantized", integers), scale]
        self._node(DEQUANTIZE, inputs, y, axis=integers.ndim - 1)

    def _is_lookup(self, node: Node) -> bool:
        table = node.inputs[0] if node.kind == "Gather" and not node.attrs.get("axis") else ""
        view = self._plan.views.get(table)
        return bool(view and self._arrays[view.weight].ndim == 2 and not self._plan.axis_of(table))

    def _lookup(self, node: Node) -> None:
        """It dequantizes only the rows that it reads of a table that is tied to a layer."""
        (table, indices), y = node.inputs, node.outputs[0]
        weight, integers = self._plan.views[table].weight, self._integers(table)

        def step(kind: str, *inputs: str, **attrs: Any) -> str:
            return self._node(kind, inputs, self._new(f"{y}/{kind}"), **attrs)

        if self._is_packed(weight):
            # Gather has no 4 bits. A runtime does this once, as it loads the file.
            if (integers, "bytes") not in self._written:
                self._written[integers, "bytes"] = step("Cast", integers, to=TensorProto.INT8)
            integers = self._written[integers, "bytes"]
        rows = step("Cast", step("Gather", integers, indices), to=TensorProto.FLOAT)
        scales = step("Gather", self._weight_scale(weight), indices)
        scales = step("Unsqueeze", scales, self._constant(weight, "last_axis", (-1,)))
        self._node("Mul", [rows, scales], y)

    def _integers(self, name: str) -> str:
        """Those of a view. The file has them once, unless a tied copy has values of its own."""
        view = self._plan.views[name]
        stored = view.source if view.source in self._arrays else view.weight
        if (integers := self._written.get((stored, "quantized"))) is None:
            integers = self._written[stored, "quantized"] = self._new(f"{stored}/quantized")
            array, is_packed = self._arrays[stored], self._is_packed(view.weight)
            self._graph.initializer.add(
                name=integers, data_type=self._code(view.weight), dims=array.shape
            )
            size = (array.size + 1) // 2 if is_packed else array.size
            self.contents[integers] = Content(size, partial(self._blocks, stored, is_packed))
        if view.is_transposed == self._plan.views[stored].is_transposed:
            return integers
        if (stored, "transposed") not in self._written:
            transposed = self._written[stored, "transposed"] = self._new(f"{stored}/transposed")
            self._node("Transpose", [integers], transposed, perm=[1, 0])
        return self._written[stored, "transposed"]

    def _blocks(self, name: str, is_packed: bool) -> Iterator[bytes]:
        for block in self._grids.weight_integers(name):
            yield (_packed(block) if is_packed else block).tobytes()

    def _is_packed(self, weight: str) -> bool:
        return self._plan.weights[weight].bits == 4

    def _code(self, weight: str) -> int:
        code: int = TensorProto.INT4 if self._is_packed(weight) else TensorProto.INT8
        return code

    def _weight_scale(self, weight: str) -> str:
        return self._constant(weight, "weight_scale", self._grids.weight_scales[weight])

    def _weight_zeros(self, weight: str) -> str:
        """ONNX could do without them, but some of ONNX Runtime's fusions cannot."""
        dtype = helper.tensor_dtype_to_np_dtype(self._code(weight))
        zeros = np.zeros(len(self._grids.weight_scales[weight]), dtype)
        return self._constant(weight, "weight_zero_point", zeros)

    def _constant(self, owner: str, part: str, values: Array | tuple[int, ...]) -> str:
        if (owner, part) not in self._written:
            name = self._written[owner, part] = self._new(f"{owner}/{part}")
            array = np.array(values, INT64) if isinstance(values, tuple) else values
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return self._written[owner, part]

    def _node(self, kind: str, inputs: Sequence[str], output: str, **attrs: Any) -> str:
        name = editing.new_name(f"{output}/{kind}", self._node_names)
        self.nodes.append(helper.make_node(kind, inputs, [output], name, **attrs))
        return output

    def _new(self, wanted: str) -> str:
        return editing.new_name(wanted, self._taken)


def _packed(integers: Array) -> Array:
    """Two to a byte, the first in its low half."""
    halves = np.append(integers.ravel(), np.zeros(integers.size % 2, np.int8)).view(np.uint8) & 15
    packed: Array = halves[::2] | halves[1::2] << 4
    return packed
