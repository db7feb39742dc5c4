"""What a file holds, and what ONNX Runtime makes of it. This reads the graphs, and not a report."""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime

_PRODUCTS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"}
_LAYOUTS = {"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_BITS = {onnx.TensorProto.INT8: 8, onnx.TensorProto.UINT8: 8}
_BITS |= {onnx.TensorProto.INT4: 4, onnx.TensorProto.UINT4: 4}
# With the position of the weight among their inputs.
_INTEGER_KERNELS = dict.fromkeys(["QLinearMatMul", "QLinearConv", "QGemm"], 3)
_INTEGER_KERNELS |= dict.fromkeys(
    ["MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "ConvInteger"], 1
)


class Contents(NamedTuple):
    """Of the products that have a weight."""

    products: int
    # Those whose weight has the bits that were asked for, and whose input is quantized too.
    quantized: int
    weight_bytes: int
    scale_bytes: int


def contents(file: Path, bits: int | None = None) -> Contents:
    graph = onnx.load(file).graph
    stored = {x.name: x for x in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}

    def source(name: str) -> tuple[str, onnx.NodeProto | None]:
        """Past changes of layout and one DequantizeLinear, with that node."""
        dequantizer = None
        while (node := makers.get(name)) and node.op_type in {*_LAYOUTS, "DequantizeLinear"}:
            name = node.input[0]
            dequantizer = node if node.op_type == "DequantizeLinear" else dequantizer
        return name, dequantizer

    products, quantized, weights, scales = 0, 0, set(), set()
    for node in (x for x in graph.node if x.op_type in _PRODUCTS):
        operands = sorted(map(source, node.input[:2]), key=lambda x: x[0] in stored)
        (_, of_input), (weight, of_weight) = operands
        if weight in stored:
            products += 1
            weights.add(weight)
            scales.update(filter(None, of_weight.input[1:]) if of_weight else ())
            quantized += bool(of_input and _BITS.get(stored[weight].data_type, 32) == bits)
    sizes = (sum(_bytes(stored[name]) for name in names) for names in (weights, scales))
    return Contents(products, quantized, *sizes)


def on_integer_kernels(file: Path) -> int:
    """How many products with a weight, in the graph that ONNX Runtime runs by default."""
    options = onnxruntime.SessionOptions()
    # It warns that such a graph suits only this CPU.
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/optimized.onnx"
        onnxruntime.InferenceSession(file, options)
        graph = onnx.load(options.optimized_model_filepath).graph
    stored = {x.name for x in graph.initializer}
    kernels = (x for x in graph.node if x.op_type in _INTEGER_KERNELS)
    return sum(x.input[_INTEGER_KERNELS[x.op_type]] in stored for x in kernels)


def _bytes(tensor: onnx.TensorProto) -> int:
    return len(tensor.raw_data) or math.prod(tensor.dims) * _BITS.get(tensor.data_type, 32) // 8
