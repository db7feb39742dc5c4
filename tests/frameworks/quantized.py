"""Runs a quantized model in gradwire, and its file in ONNX Runtime as a user would."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import gradwire.onnx

WIDTHS = {"8-8": (8, 8), "4-8": (4, 8), "8-16": (8, 16), "4-none": (4, None)}


def in_onnx_runtime(path, inputs):
    """The first output, and the graph that ONNX Runtime has made with its default options."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    y = onnxruntime.InferenceSession(path, options).run(None, inputs)[0]
    return y, onnx.load(options.optimized_model_filepath).graph


def kinds_in(graph):
    return Counter(node.op_type for node in graph.node)


def float_layers(graph):
    """The products that still multiply by a weight in floats."""
    constants, found = {x.name for x in graph.initializer}, []
    for node in graph.node:
        if constants.issuperset(filter(None, node.input)):
            constants.update(node.output)
        elif node.op_type.removeprefix("Fused") in ("Conv", "Gemm", "MatMul", "MatMulNBits"):
            found += [node.name] * (not constants.isdisjoint(node.input[:2]))
    return found


def assert_file_is_simulated(client, folder, model, quantized, inputs):
    """Gives ONNX Runtime's graph.

    Sums in another order move a value across a rounding boundary now and then, and that changes
    all that follows in its example. So most examples must agree as floats do, and the rest must
    differ by far less than quantizing has changed them. With 16 bits every example has such values.
    """
    gradwire.onnx.save(quantized, {}, path := folder / "quantized.onnx")
    onnx.checker.check_model(path, full_check=True)
    name = model.outputs[0]
    exact, simulated = client.run([model(inputs)[name], quantized(inputs)[name]])
    came, graph = in_onnx_runtime(path, inputs)
    assert came.shape == simulated.shape

    def errors(y):
        squares = np.square(y - simulated, dtype=float).reshape(len(y), -1)
        return squares.mean(1) / np.square(simulated, dtype=float).mean()

    has_16_bits = any(x.data_type == x.UINT16 for x in onnx.load(path).graph.initializer)
    assert np.median(errors(came)) < (1e-8 if has_16_bits else 1e-11)
    assert errors(came).mean() < errors(exact).mean() / 10
    assert "MatMulNBits" not in kinds_in(graph)
    return graph
