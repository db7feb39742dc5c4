"""Imported models against ONNX Runtime."""

import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import gradwire.onnx
from harness.servers import GRADWIRE, environment
from tests.onnx_files import mlp, normal, parsed, saved
from tests.servers import Server

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def in_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def assert_near(came, expected, share=1e-4):
    assert came.shape == expected.shape
    np.testing.assert_allclose(came, expected, 0, share * np.abs(expected).max(initial=0))


def with_random_weights(name):
    """In the package's files, nodes fill every weight with one number."""
    model, random = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    given = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    shapes = {k: x.shape for k, x in given.items() if x.dtype == np.float32}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shapes[node.output[0]] = tuple(given.pop(node.input[0]))
        graph.node.remove(node)
    norms = [node.input for node in graph.node if node.op_type == "BatchNormalization"]
    middles = {inputs[1]: 0.6 for inputs in norms} | {inputs[4]: 1 for inputs in norms}
    for weight, shape in shapes.items():
        terms = max(shape) if shape[:2] == (1, 1) else math.prod(shape[1:])
        spread = 0.1 if len(shape) == 1 else 1.3 / math.sqrt(terms)
        given[weight] = middles.get(weight, 0) + spread * random.standard_normal(shape, np.float32)
    (image,) = [x for x in graph.input if x.name not in {x.name for x in graph.initializer}]

    def save(folder, dtype):
        """With data files, since protobuf would copy the weights many times over."""
        code, tensors = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), []
        for number, (key, x) in enumerate(given.items()):
            if x.dtype.kind != "f":
                tensors.append(numpy_helper.from_array(x, key))
                continue
            x.astype(dtype, copy=False).tofile(folder / str(number))
            tensor = onnx.TensorProto(name=key, dims=x.shape, data_type=code, data_location=1)
            tensor.external_data.add(key="location", value=str(number))
            tensors.append(tensor)
        image.type.tensor_type.elem_type = code
        whole = helper.make_graph(graph.node, name, [image], graph.output, tensors)
        return saved(
            folder, helper.make_model(whole, opset_imports=model.opset_import, ir_version=8)
        )

    return save


@pytest.fixture(scope="module")
def roomy():
    with Server("--memory-limit=4GiB") as server, gradwire.Client(server.unix) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["bvlc_alexnet", "inception_v1", "zfnet512", "squeezenet", "shufflenet", "resnet50"]
)
def test_a_light_model(roomy, tmp_path, name):
    save, image = with_random_weights(name), normal(1, 1, 3, 224, 224)
    model = gradwire.onnx.load(path := save(tmp_path, np.float32))
    (input,), (output,) = model.inputs, model.outputs
    expected = in_onnx_runtime(path, {input: image})
    assert 1.2 * expected.mean() < expected.max() < 0.9, "the softmax is flat or saturated"
    x, upstream = gradwire.constant(image), normal(2, *expected.shape)
    y = model({input: x})[output]
    came, gradient = roomy.run([y, gradwire.grad(y, x, upstream)])
    assert_near(came, expected)

    # In float32, no step is both short enough for the ReLUs and long enough for the rounding.
    model = gradwire.onnx.load(save(tmp_path, np.float64))
    shutil.rmtree(tmp_path)
    step = 1e-7 * (normal(3, *image.shape) + gradient / gradient.std() / 100).astype(float)
    ahead, behind = roomy.run([model({input: image + sign * step})[output] for sign in (1, -1)])
    slope = np.vdot(ahead - behind, upstream) / 2
    assert np.vdot(gradient, step) == pytest.approx(slope, 0.01, 0)


def listed(numbers):
    return str([int(n) for n in numbers])


def sliding(random, axes, kind):
    window, attrs = random.integers(1, 4, axes), {"strides": listed(random.integers(1, 4, axes))}
    attrs["kernel_shape"] = listed(window)
    if random.random() < 0.3:
        # With a stride longer than its window, ONNX Runtime pads by less than nothing.
        attrs["strides"] = listed(random.integers(1, window + 1))
        attrs["auto_pad"] = f'"{random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
    else:
        attrs["pads"] = listed(random.integers(0, np.tile(window, 2)))
        flags = {
            "Conv": [],
            "MaxPool": ["ceil_mode"],
            "AveragePool": ["ceil_mode", "count_include_pad"],
        }
        attrs |= {flag: random.integers(2) for flag in flags[kind]}
        if not (attrs.get("ceil_mode") and attrs.get("count_include_pad")):
            attrs["dilations"] = listed(random.integers(1, 3, axes))
    return window, ", ".join(f"{name} = {value}" for name, value in attrs.items())


def random_node(random, shape):
    """Its text, which makes `y` from `a`, and its initializers."""
    rank, number = len(shape), random.integers
    axis, some = number(-rank, rank), random.permutation(rank)[: number(1, rank + 1)]
    kinds = "MaxPool AveragePool Conv Slice Pad Reduce Softmax ArgMax Split Gather MatMul Add Norm"
    match kind := random.choice(kinds.split()):
        case "Conv" if rank < 5:
            window, attrs = sliding(random, rank - 2, kind)
            groups = random.choice([1, shape[1]])
            w = normal(0, 2 * groups, shape[1] // groups, *window)
            return f"y = Conv<group = {groups}, {attrs}>(a, w)", {"w": w}
        case "MaxPool" | "AveragePool":
            return f"y = {kind}<{sliding(random, rank - 2, kind)[1]}>(a)", {}
        case "Slice":
            starts, ends = number(-12, 12, (2, len(some)))
            steps = random.choice([-2, -1, 1, 3], len(some))
            return "y = Slice(a, s, e, x0, t)", {"s": starts, "e": ends, "x0": some, "t": steps}
        case "Pad":
            mode = random.choice(["constant", "edge", "reflect", "wrap"])
            pads = number(-1, 3, 2 * len(some))
            return f'y = Pad<mode = "{mode}">(a, p, , x0)', {"p": pads, "x0": some}
        case "Reduce":
            name = random.choice(["Max", "Min", "Mean", "Sum"])
            return f"y = Reduce{name}<keepdims = {number(2)}>(a, x0)", {"x0": some}
        case "Softmax":
            return f"y = {random.choice(['Softmax', 'LogSoftmax'])}<axis = {axis}>(a)", {}
        case "ArgMax":
            attrs = f"axis = {axis}, keepdims = {number(2)}, select_last_index = {number(2)}"
            return f"r = Relu(a) i = ArgMax<{attrs}>(r) y = Cast<to = 1>(i)", {}
        case "Split":
            parts = f"p, q = Split<axis = {axis}, num_outputs = 2>(a)"
            return f"{parts} y = Concat<axis = {axis}>(q, a, p)", {}
        case "Gather":
            return f"y = Gather<axis = {axis}>(a, i)", {"i": number(-5, 5, (2, 3))}
        case "MatMul":
            perm = listed([*range(rank - 2), rank - 1, rank - 2])
            return (
                f"t = Transpose<perm = {perm}>(a) y = MatMul({random.choice(['a, t', 't, a'])})",
                {},
            )
        case "Norm":
            vectors = {name: 1 + normal(i, shape[1]) ** 2 for i, name in enumerate("sbmv")}
            return "y = BatchNormalization(a, s, b, m, v)", vectors
        case _:
            other = [random.choice([1, n]) for n in shape[number(rank) :]]
            return "y = Sub(w, a)", {"w": normal(0, *other)}


@pytest.mark.parametrize("seed", range(8))
def test_random_nodes_in_any_layout_and_of_any_size(cpu, tmp_path, seed):
    """The Transpose before each leaves its axes where they were, for the node to deal with."""
    random = np.random.default_rng(seed)
    for _ in range(60):
        x = normal(0, *random.integers(5, 9, random.integers(3, 6)))
        perm = random.permutation(x.ndim)
        node, initializers = random_node(random, x.transpose(perm).shape)
        sizes = ", ".join(random.choice([str(n), "?"]) for n in x.shape)
        moved = f"a = Transpose<perm = {listed(perm)}>(x)"
        text = f"(float[{sizes}] x) => (float[] y) {{ {moved} {node} }}"
        path = saved(tmp_path, parsed(text, 22, **initializers))
        came = cpu.function(gradwire.onnx.load(path))({"x": x})["y"]
        expected = in_onnx_runtime(path, {"x": x})
        np.testing.assert_allclose(came, expected, 1e-4, 1e-4, err_msg=text, strict=True)


@pytest.mark.parametrize("opset", [7, 11, 12])
def test_older_forms(cpu, tmp_path, opset):
    clip, pad = "Clip(b, low)", "Pad(c, pads, low)"
    if opset < 11:
        clip, pad = "Clip<min = 0.05>(b)", "Pad<pads = [0, 1, 0, 0, 0, 2], value = 0.05>(c)"
    text = f"""(float[n, 3, 4] x) => (float[] y) {{
        a = Softmax(x) b = Dropout<{"ratio = 0.9" if opset < 12 else "seed = 1"}>(a)
        c = {clip} d = {pad}
        e, f = Split<axis = 1, split = [1, 3]>(d)
        g = Squeeze<axes = [1]>(e) h = Unsqueeze<axes = [0]>(g)
        i = ReduceSum<axes = [1], keepdims = 0>(f) y = Add(h, i)
    }}"""
    numbers = {"low": np.float32(0.05), "pads": np.int64([0, 1, 0, 0, 0, 2])}
    path, inputs = saved(tmp_path, parsed(text, opset, **numbers)), {"x": normal(0, 2, 3, 4)}
    assert_near(cpu.function(gradwire.onnx.load(path))(inputs)["y"], in_onnx_runtime(path, inputs))


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8", "int16", "uint16"])
def test_quantization_gives_the_same_bits(cpu, tmp_path, dtype):
    text = """(float[n, 3, 40] x) => (float[] y) {
        q = QuantizeLinear(x, scales, zeros) a = DequantizeLinear(q, scales, zeros)
        w = DequantizeLinear<axis = 0>(integers, scales, zeros) y = Add(a, w)
    }"""
    given = {"scales": np.float32([0.01, 0.25, 1e-5]), "zeros": np.array([0, 7, 100], dtype)}
    given["integers"] = np.arange(120).reshape(3, 40).astype(dtype)
    path, inputs = saved(tmp_path, parsed(text, 21, **given)), {"x": normal(0, 9, 3, 40).round(3)}
    came = cpu.run(gradwire.onnx.load(path)(inputs))["y"]
    np.testing.assert_array_equal(came, in_onnx_runtime(path, inputs))


def test_a_trained_and_exported_model_gives_the_same_outputs(server, owner, tmp_path):
    def command(*arguments):
        flags = "--name=m", f"--address={server.address}"
        subprocess.run([*GRADWIRE, *arguments, *flags], check=True, env=environment())

    path, x = saved(tmp_path, mlp()), normal(0, 64, 4)
    command("publish", path, "--loss=cross-entropy", "--optimizer=adam", "--lr=0.05")
    labels = x[:, :3].argmax(1)
    for _ in range(100):
        owner.call("m/train", x=x, labels=labels)
    command("export", path, f"--out={tmp_path}/trained.onnx")
    logits = in_onnx_runtime(tmp_path / "trained.onnx", {"x": x})
    assert_near(owner.call("m/forward", x=x)["logits"], logits, 1e-5)
    assert np.mean(logits.argmax(1) == labels) > 0.95
