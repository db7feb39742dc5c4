"""RNN, GRU and LSTM with random attrs and inputs, against ONNX Runtime and finite differences."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import gradwire
import gradwire.onnx
from tests.onnx_files import saved

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With how many of alpha and beta each takes.
ACTIVATIONS = {"Affine": 2, "HardSigmoid": 2, "ScaledTanh": 2, "Elu": 1, "LeakyRelu": 1}
ACTIVATIONS |= {"ThresholdedRelu": 1, "Relu": 0, "Sigmoid": 0, "Softplus": 0, "Softsign": 0}
ACTIVATIONS |= {"Tanh": 0}
INPUTS = "X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"


def drawn(kind, seed):
    """A node's attrs, and its inputs in the layout 0."""
    random = np.random.default_rng([GATES[kind], seed])
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    sides, (times, batch, features, size) = 1 + seed % 3 // 2, random.integers(2, 5, 4).tolist()
    attrs, width = {"direction": direction, "hidden_size": size}, GATES[kind] * size
    if random.random() < 0.5:
        attrs["clip"] = 0.7
    if random.random() < 0.7:
        attrs["activations"] = names = random.choice(
            [*ACTIVATIONS], sides * FUNCTIONS[kind]
        ).tolist()
        if kind == "RNN":
            # ONNX Runtime's RNN gives a number to each direction, even one that takes none.
            names.sort(key=ACTIVATIONS.get, reverse=True)
        for least, attr in enumerate(["activation_alpha", "activation_beta"], 1):
            count = sides if kind == "RNN" else sum(ACTIVATIONS[x] >= least for x in names)
            attrs |= {attr: random.uniform(0.1, 0.6, count).tolist()} if count else {}
    if kind != "RNN":
        attrs["input_forget" if kind == "LSTM" else "linear_before_reset"] = seed // 3 % 2
    optional = {"B": (sides, 2 * width), "initial_h": (sides, batch, size)}
    if kind == "LSTM":
        optional |= {"initial_c": (sides, batch, size), "P": (sides, 3 * size)}
    shapes = {
        "X": (times, batch, features),
        "W": (sides, width, features),
        "R": (sides, width, size),
    }
    shapes |= {name: x for name, x in optional.items() if random.random() < 0.7}
    inputs = {name: random.normal(0, 0.6, x).astype(np.float32) for name, x in shapes.items()}
    if random.random() < 0.5:
        inputs["sequence_lens"] = random.integers(0, times + 1, batch, np.int32)
    return attrs, inputs


def as_file(folder, kind, attrs, inputs):
    names = [name * (name in inputs) for name in INPUTS[: 8 if kind == "LSTM" else 6]]
    outputs = ["Y", "Y_h", "Y_c"][: 3 if kind == "LSTM" else 2]
    declared = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for k, x in inputs.items()
    ]
    nodes = [helper.make_node(kind, names, outputs, **attrs)]
    graph = helper.make_graph(nodes, "g", declared, [onnx.ValueInfoProto(name=x) for x in outputs])
    opsets = [helper.make_opsetid("", 22)]
    return saved(folder, helper.make_model(graph, opset_imports=opsets, ir_version=10))


def batch_first(inputs):
    moved = "X", "initial_h", "initial_c"
    return {name: x.swapaxes(0, 1) if name in moved else x for name, x in inputs.items()}


def seeds(quick, every):
    return [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(every)]


@pytest.mark.parametrize("seed", seeds(6, 60))
@pytest.mark.parametrize("kind", GATES)
def test_outputs(cpu, tmp_path, kind, seed):
    attrs, inputs = drawn(kind, seed)
    expected = onnxruntime.InferenceSession(as_file(tmp_path, kind, attrs, inputs)).run(
        None, inputs
    )
    # ONNX Runtime has only the layout 0.
    if layout := seed % 2:
        inputs = batch_first(inputs)
        expected = [expected[0].transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in expected[1:])]
    model = gradwire.onnx.load(as_file(tmp_path, kind, attrs | {"layout": layout}, inputs))
    for came, x in zip(cpu.function(model)(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(came, x, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("seed", seeds(2, 24))
@pytest.mark.parametrize("kind", GATES)
def test_gradients(cpu, tmp_path, kind, seed):
    attrs, inputs = drawn(kind, seed + 2)
    floats = {name: x.astype(float) for name, x in inputs.items() if x.dtype.kind == "f"}
    model = gradwire.onnx.load(as_file(tmp_path, kind, attrs, inputs | floats))

    @cpu.function
    def run(floats):
        results = model(inputs | floats).values()
        total = sum(gradwire.ops.sum_to_shape(gradwire.ops.sin(y), []) for y in results)
        return total, gradwire.grad(total, floats)

    gradients, random = run(floats)[1], np.random.default_rng(seed)
    for name, x in floats.items():
        step = 1e-6 * random.standard_normal(x.shape)
        after, before = (run(floats | {name: x + s})[0] for s in (step, -step))
        assert (after - before) / 2 == pytest.approx((gradients[name] * step).sum(), 1e-5, 1e-13)
