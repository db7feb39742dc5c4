"""Writes a small untrained classifier, for the examples in other languages to train.

pip install ".[onnx]"
python examples/xor_model.py xor.onnx
gradwire serve --model xor=xor.onnx --loss cross-entropy --optimizer adam --lr 0.05
"""

import sys

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    xor (float[batch, 2] x) => (float[batch, 2] logits) {
        sums = Gemm(x, w1, b1)
        hidden = Tanh(sums)
        logits = Gemm(hidden, w2, b2)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"w1": (2, 8), "b1": (8,), "w2": (8, 2), "b2": (2,)}.items():
    weight = random.standard_normal(shape, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
onnx.save(model, sys.argv[1] if sys.argv[1:] else "xor.onnx")
