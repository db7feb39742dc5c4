"""Small ONNX models, written in ONNX's own text form."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

import gradwire.onnx
from gradwire._graph.bodies import is_loop
from gradwire._graph.nodes import Step, in_order
from gradwire._shared.structure import leaves


def parsed(text, opset=18, **initializers):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> main {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return model


def saved(folder, model, name="model.onnx", **options):
    onnx.save(model, folder / name, **options)
    return folder / name


def loaded(folder, text, opset=18, **initializers):
    return gradwire.onnx.load(saved(folder, parsed(text, opset, **initializers)))


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def mlp_weights(seed=0):
    shapes = {"w1": (4, 8), "b1": (8,), "w2": (3, 8), "b2": (3,)}
    return {name: normal([seed, i], *shape) for i, (name, shape) in enumerate(shapes.items())}


def mlp(seed=0):
    return parsed(
        """(float[batch, 4] x) => (float[batch, 3] logits) {
            a = Gemm(x, w1, b1)
            h = Tanh(a)
            logits = Gemm<transB = 1>(h, w2, b2)
        }""",
        **mlp_weights(seed),
    )


def mlp_by_formula(weights, x, *, labels=None, upstream=None):
    """Its logits, its cross-entropy and its gradients, in float64."""
    w1, b1, w2, b2 = (weights[name].astype(float) for name in ("w1", "b1", "w2", "b2"))
    hidden = np.tanh(x @ w1 + b1)
    found = {"logits": hidden @ w2.T + b2}
    if labels is not None:
        shares = np.exp(found["logits"]) / np.exp(found["logits"]).sum(1, keepdims=True)
        found["loss"] = -np.log(shares[np.arange(len(x)), labels]).mean()
        upstream = (shares - np.eye(3)[labels]) / len(x)
    if upstream is not None:
        inner = upstream @ w2 * (1 - hidden**2)
        found |= {"grad/x": inner @ w1.T, "grad/w1": x.T @ inner, "grad/b1": inner.sum(0)}
        found |= {"grad/w2": upstream.T @ hidden, "grad/b2": upstream.sum(0)}
    return found


def steps_of(structure, op):
    """In the bodies of loops too."""
    steps = [x for x in in_order(leaves(structure)) if isinstance(x, Step)]
    inner = [x for loop in filter(is_loop, steps) for x in steps_of(loop.attrs["body"].results, op)]
    return [x for x in steps if x.op.name == op] + inner
