"""A model that is prepared for quantizers computes what ONNX Runtime gives for its own file."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper

import gradwire.onnx
from gradwire import InvalidArgumentError
from gradwire._onnx.model import read
from gradwire._onnx.quantizing.preparing import prepared, require_not_quantized
from gradwire._onnx.weights.choosing import Choice, matching
from gradwire._shared import mapped
from harness.zoo.architectures import ZOO
from tests.onnx_files import loaded, mlp, normal, parsed, saved


def by_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    names = [x.name for x in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.fixture
def check(cpu, tmp_path):
    """Prepares a model, and compares it on the server, and its file in ONNX Runtime."""

    def check(model, inputs, opset=21, expected=None, tolerance=2e-5):
        expected = expected or by_runtime(tmp_path / "model.onnx", inputs)
        ready = prepared(model, opset)
        gradwire.onnx.save(ready, {}, path := tmp_path / "prepared.onnx")
        onnx.checker.check_model(path, full_check=True)
        assert onnx.load(path).opset_import[0].version >= opset
        for came in cpu.run(ready(inputs)), by_runtime(path, inputs):
            assert came.keys() == expected.keys()
            for name, x in expected.items():
                limit = tolerance * np.abs(x.astype(float)).max()
                np.testing.assert_allclose(came[name], x, 0, limit, strict=True)
        return ready

    return check


def export(module, inputs, path, opset, **options):
    options |= {"opset_version": opset, "do_constant_folding": False, "input_names": list(inputs)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(inputs.values()), path, dynamo=False, **options)


def kinds(model):
    return Counter(node.kind for node in model._graph.every_node())


def norm(channels):
    named = {name: normal(ord(name), channels) for name in "gsm"}
    return named | {"v": normal(9, channels) ** 2 + 0.1}


def form(rank, dtype="float"):
    return f"{dtype}[{', '.join('?' * rank)}]"


def graph(body, rank, result=None):
    return f"({form(rank)} x) => ({form(rank if result is None else result)} y) {{ {body} }}"


NORM = "y = BatchNormalization<epsilon = 0.01>(h, g, s, m, v)"


@pytest.mark.parametrize(
    ("layer", "x", "w", "b"),
    [
        ("h = Conv(x, w)", (2, 3, 5, 5), (6, 3, 2, 2), ()),
        ("h = Conv<group = 2>(x, w, b)", (2, 4, 5), (6, 2, 3), (6,)),
        ("c = Conv(x, w) h = Add(b, c)", (2, 3, 5, 5), (6, 3, 2, 2), (6, 1, 1)),
        ("h = ConvTranspose(x, w, b)", (2, 6, 3, 3), (6, 6, 2, 2), (6,)),
        ("h = ConvTranspose<group = 2, strides = [2]>(x, w)", (2, 4, 5), (4, 3, 3), ()),
        ("h = Gemm<alpha = 0.5, beta = 2.0>(x, w, b)", (2, 6), (6, 6), (1, 6)),
        ("h = Gemm<transA = 1, transB = 1>(x, w)", (4, 2), (6, 4), ()),
        ("h = MatMul(x, w)", (2, 4), (4, 6), ()),
        ("c = CastLike(b, x) h = Conv(x, w, c)", (2, 3, 5), (6, 3, 2), (6,)),
        ("t = Transpose(w) c = MatMul(x, t) h = Add(c, b)", (2, 4), (6, 4), (6,)),
        ("c = Conv(x, w) h = BatchNormalization(c, s, g, m, v)", (2, 3, 5), (6, 3, 2), ()),
        ("c = MatMul(x, w) h = BatchNormalization(c, s, g, m, v)", (2, 4), (4, 6), ()),
    ],
)
def test_a_batch_norm_is_folded(check, tmp_path, layer, x, w, b):
    weights = {"w": normal(1, *w)} | ({"b": normal(2, *b)} if b else {})
    model = loaded(tmp_path, graph(f"{layer} {NORM}", len(x)), **weights, **norm(6))
    ready = check(model, {"x": normal(0, *x)})
    assert "BatchNormalization" not in kinds(ready)
    assert len(ready.weights) == 2 and ready.trainable == list(ready.weights)
    assert "w" in ready.weights and (not b or "b" in ready.weights)


@pytest.mark.parametrize(
    ("body", "w"),
    [
        # Its channels are the tokens.
        (f"h = MatMul(x, w) {NORM}", (6, 6)),
        (f"c = Conv(x, w) h = Conv(c, w) {NORM}", (6, 6, 1)),
        ("h = Conv(x, w) n = BatchNormalization(h, g, s, m, v) y = Add(n, h)", (6, 6, 1)),
        # It varies along the length.
        (f"c = Conv(x, w) h = Add(c, g) {NORM}", (6, 6, 1)),
    ],
)
def test_a_batch_norm_stays_where_folding_would_be_wrong(check, tmp_path, body, w):
    model = loaded(tmp_path, graph(body, 3), w=normal(1, *w), **norm(6))
    assert kinds(check(model, {"x": normal(0, 2, 6, 6)}))["BatchNormalization"] == 1


@pytest.mark.parametrize(
    ("opset", "training"),
    [
        (12, "n, a1, a2, a3, a4 = BatchNormalization"),
        (15, "n, a1, a2 = BatchNormalization<training_mode = 1>"),
    ],
)
def test_training_mode_goes(check, tmp_path, opset, training):
    weights, inputs = {"w": normal(1, 6, 3, 2), **norm(6)}, {"x": normal(0, 2, 3, 5)}
    loaded(tmp_path, graph("h = Conv(x, w) y = BatchNormalization(h, g, s, m, v)", 3), **weights)
    expected = by_runtime(tmp_path / "model.onnx", inputs)
    body = f"h = Conv(x, w) {training}(h, g, s, m, v) d, mask = Dropout(n, rate, on) y = Abs(d)"
    model = loaded(tmp_path, graph(body, 3), opset, **weights, rate=np.float32(0.5), on=True)
    ready = check(model, inputs, 13, {"y": abs(expected["y"])})
    assert kinds(ready) == {"Conv": 1, "Abs": 1}


def test_replaced_weights_a_head_and_adapters_are_kept(cpu, check, tmp_path):
    plain = gradwire.onnx.load(saved(tmp_path, mlp()))
    model = gradwire.onnx.lora(gradwire.onnx.head(plain, 5), 2)
    model.weights |= {k: normal(i, *x.shape) for i, (k, x) in enumerate(model.weights.items())}
    x, w = normal(0, 3, 4), model.weights
    (adapter,) = model._adapters.values()
    hidden = np.tanh(x @ (w["w1"] + (w[adapter.up] @ w[adapter.down]).T) + w["b1"])
    ready = check(model, {"x": x}, 21, {"logits": hidden @ w["head.weight"].T + w["head.bias"]})
    assert sorted(ready.trainable) == ["b1", "head.bias", "head.weight", "w1"]
    assert np.shares_memory(ready.weights["b1"], w["b1"])


@pytest.mark.parametrize(
    ("choice", "trainable"),
    [({"freeze": "w"}, ["s"]), ({"freeze": ["g", "s"]}, ["w"]), ({"train": "w"}, ["w"])],
)
def test_the_choice_of_what_trains_is_kept(tmp_path, choice, trainable):
    file = parsed(graph(f"h = Conv(x, w) {NORM}", 3), w=normal(1, 6, 3, 2), **norm(6))
    model = gradwire.onnx.load(saved(tmp_path, file), **choice)
    assert prepared(model, 13).trainable == trainable


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("t = Transpose(w) y = MatMul(x, t)", {"w": (4, 12)}),
        ("t = Transpose(w) u = Transpose(w) h = MatMul(x, t) i = MatMul(x, u) y = Mul(h, i)",
         {"w": (4, 12)}),
        ("q, k, v = Split<num_outputs = 3>(w) a = Gemm<transB = 1>(x, q) b = MatMul(a, k) "
         "y = MatMul(b, v)", {"w/0": (4, 4), "w/1": (4, 4), "w/2": (4, 4)}),
        ("n = ReduceL2(w) d = Div(w, n) y = Gemm<transB = 1>(x, d)", {"w": (12, 4)}),
        ("t = Transpose(w) h = MatMul(x, t) n = Shape<end = 1>(w) y = Expand(h, n)",
         {"w": (4, 12)}),
        # Either form by itself would untie them.
        ("t = Transpose(w) h = MatMul(x, t) y = MatMul(h, w)", {"w": (12, 4)}),
        ("t = Transpose(w) h = MatMul(x, t) n = Neg(w) y = MatMul(h, n)", {"w": (12, 4)}),
    ],
)  # fmt: skip
def test_what_constants_compute_is_stored(check, tmp_path, body, shapes):
    ready = check(loaded(tmp_path, graph(body, 2), w=normal(1, 12, 4)), {"x": normal(0, 3, 4)})
    assert {name: x.shape for name, x in ready.weights.items()} == shapes
    assert ready.trainable == list(shapes)


@pytest.mark.parametrize("opset", [11, 17])
def test_standardized_and_normalized_weights_are_stored(check, tmp_path, opset):
    class Standardized(torch.nn.Conv2d):
        def forward(self, x):
            rows = self.weight.reshape(1, self.out_channels, -1)
            weight = torch.nn.functional.batch_norm(rows, None, None, training=True, momentum=0.0)
            return torch.nn.functional.conv2d(x, weight.reshape_as(self.weight), self.bias)

    torch.manual_seed(0)
    normalized = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv2d(8, 4, 1))
    module = torch.nn.Sequential(Standardized(3, 8, 3), normalized).eval()
    x, path = torch.randn(2, 3, 5, 5), tmp_path / "model.onnx"
    export(module, {"x": x}, path, opset, output_names=["y"])
    expected = {"y": module(x).detach().numpy()}
    ready = check(gradwire.onnx.load(path), {"x": x.numpy()}, 13, expected)
    assert kinds(ready) == {"Conv": 2} and len(ready.trainable) == 4


def test_patterns_match_what_was_folded(tmp_path):
    body = "q, k = Split<num_outputs = 2>(qk) a = Gemm(x, q) h = Gemm(a, k)"
    file = parsed(graph(f"{body} {NORM}", 2), qk=normal(1, 12, 6), **norm(6))
    for node, name in zip(file.graph.node, ["split", "query", "key", "/norm/BN"], strict=True):
        node.name = name
    weights = prepared(gradwire.onnx.load(saved(tmp_path, file)), 13)._chosen
    found = [matching("skip", x, weights) for x in ("qk", "query", "key", "norm", "g")]
    assert [*map(sorted, found)] == [["qk/0", "qk/1"], ["qk/0"], ["qk/1", "s"], ["s"], ["s"]]


def test_the_row_for_padding_still_gets_no_gradient(cpu, tmp_path):
    table, ids = torch.nn.Embedding(5, 3, padding_idx=1), torch.tensor([1, 2])
    export(table, {"x": ids}, path := tmp_path / "model.onnx", 11, output_names=["y"])
    ready = prepared(gradwire.onnx.load(path), 21)
    weight = gradwire.constant(ready.weights["weight"])
    y = ready({"x": ids.numpy()}, {"weight": weight})["y"]
    table(ids).sum().backward()
    came = cpu.run(gradwire.grad(y, weight, np.ones((2, 3), np.float32)))
    np.testing.assert_array_equal(came, table.weight.grad)


def test_a_product_of_thin_matrices_is_not_stored(check, tmp_path):
    text = graph("w = MatMul(a, b) y = MatMul(x, w)", 2)
    model = loaded(tmp_path, text, a=normal(1, 80, 2), b=normal(2, 2, 80))
    assert list(check(model, {"x": normal(0, 3, 80)}).weights) == ["a", "b"]


def test_a_tied_copy_follows_its_replaced_weight(check, tmp_path):
    text = "(int64[n] x) => (float[n, 7] y) { h = Gather(table, x) y = MatMul(h, out) }"
    model = loaded(tmp_path, text, table=normal(1, 7, 4), out=normal(1, 7, 4).T)
    model.weights["table"] = table = normal(2, 7, 4)
    ready = check(model, {"x": np.int64([1, 5])}, 21, {"y": table[[1, 5]] @ table.T})
    assert list(ready.weights) == ["table"] and list(ready._copies) == ["out"]


def test_branches_are_prepared_too(check, tmp_path):
    def branch(name, weight):
        nodes = f"t = Transpose({weight}) h = MatMul(x, t) r = ReduceMean<axes = [0]>(h)"
        return f"{name}_branch = {name}_graph () => (float[1, 3] r) {{ {nodes} }}"

    body = f"y = If(c) <{branch('then', 'a')}, {branch('else', 'b')}>"
    text = f"(float[2, 4] x, bool c) => (float[1, 3] y) {{ {body} }}"
    model = loaded(tmp_path, text, 11, a=normal(1, 3, 4), b=normal(2, 3, 4))
    for side in True, False:
        ready = check(model, {"x": normal(0, 2, 4), "c": np.array(side)})
    assert "Transpose" not in kinds(ready)


def floats(*values):
    return np.float32(values)


REDUCTIONS = "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"
OLD = [
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", {}),
    (9, 'y = Upsample<mode = "linear">(x, k)', {"k": floats(1, 1, 2, 3)}),
    (10, "y = Resize(x, k)", {"k": floats(1, 1, 2.5, 2)}),
    (10, "y = Resize(x, k)", {"k": floats(1, 1, 0.6, 2.5)}),
    (10, "j = Abs(k) y = Resize(x, j)", {"k": floats(1, 1, 1.5, 0.7)}),
    (10, 'y = Resize<mode = "linear">(x, k)', {"k": floats(1, 1, 0.6, 2.5)}),
    (11, "y = Resize(x, e, e, k)", {"e": floats(), "k": np.int64([2, 4, 7, 3])}),
    (11, 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", '
     'nearest_mode = "floor">(x, e, k)', {"e": floats(), "k": floats(1, 1, 2, 0.5)}),
    *[(11, f"y = {x}(x)", {}) for x in ("Softmax", "LogSoftmax<axis = 2>", "Hardmax<axis = -2>")],
    (11, "y = Softmax<axis = 3>(x)", {}),
    (7, "y = Clip<max = 0.5>(x)", {}),
    (7, "y = Clip<min = -0.1>(x)", {}),
    (7, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 1.5>(x)", {}),
    (7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], mode = "reflect">(x)', {}),
    (7, "y = Slice<starts = [1, 0], ends = [3, -1], axes = [1, 3]>(x)", {}),
    (7, "y = Slice<starts = [1], ends = [9]>(x)", {}),
    (7, "y, i = TopK<k = 2>(x)", {}),
    (7, "a, y = Split<axis = 1>(x)", {}),
    (11, "a, y = Split<axis = 1, split = [1, 3]>(x)", {}),
    (13, "a, y = Split<axis = 1>(x)", {}),
    (7, "a = Unsqueeze<axes = [0, 2]>(x) b = Squeeze<axes = [2]>(a) y = Squeeze(b)", {}),
    (7, "a, mask = Dropout<ratio = 0.3>(x) y = Neg(a)", {}),
    (10, "y = Dropout<ratio = 0.3>(x)", {}),
    (7, "y = BatchNormalization<spatial = 1>(x, g, s, m, v)", norm(4)),
    (9, "y = Scatter<axis = 3>(x, i, u)", {"i": np.int64([[[[4]]]]), "u": normal(1, 1, 1, 1, 1)}),
    (9, "a = ArgMax<axis = 3, keepdims = 0>(x) y = OneHot(a, n, k)",
     {"n": np.int64([6]), "k": floats(0, 2)}),
    (10, "y = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(x, r, i)",
     {"r": floats([0, 1, 3, 4]), "i": np.int64([1])}),
    (16, 'y = GridSample<mode = "bicubic">(x, k)', {"k": normal(1, 2, 3, 3, 2)}),
    (16, "y = GridSample(x, k)", {"k": normal(1, 2, 3, 3, 2)}),
    (18, "y = GroupNormalization<num_groups = 2>(x, a, b)", {"a": floats(1, 2), "b": floats(3, 4)}),
    (11, "y = ReduceMax(x)", {}),
    *[(11, f"a = Abs(x) y = Reduce{kind}<axes = [1, -1]>(a)", {}) for kind in REDUCTIONS],
]  # fmt: skip


@pytest.mark.parametrize(("opset", "body", "constants"), OLD, ids=[f"{x[0]} {x[1]}" for x in OLD])
def test_an_old_operator_keeps_its_meaning(check, tmp_path, opset, body, constants):
    model = loaded(tmp_path, graph(body, 4), opset, **constants)
    for wanted in 13, 21:
        check(model, {"x": normal(0, 2, 4, 5, 6)}, wanted)


def test_the_oldest_files_no_longer_list_weights_as_inputs(check, tmp_path):
    file = mlp()
    file.ir_version, file.opset_import[0].version = 3, 8
    for x in file.graph.initializer:
        file.graph.input.append(helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    check(gradwire.onnx.load(saved(tmp_path, file)), {"x": normal(0, 2, 4)}, 13)
    written = onnx.load(tmp_path / "prepared.onnx")
    assert [x.name for x in written.graph.input] == ["x"] and written.ir_version == 7


def test_an_operator_with_no_later_form_is_an_error(tmp_path):
    resize = 'Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", mode = "linear">'
    model = loaded(tmp_path, graph(f"y = {resize}(x, e, k)", 2), 11, e=floats(), k=floats(1, 2))
    with pytest.raises(InvalidArgumentError, match=r"no Resize like .* export it with opset 13"):
        prepared(model, 13)


@pytest.mark.parametrize(("name", "code", "dtype"), [("float16", 10, "f2"), ("double", 11, "f8")])
def test_other_floats_compute_in_float32(check, tmp_path, name, code, dtype):
    text = f"""({form(2, name)} x) => ({form(2, name)} y, {form(2, name)} z) {{
        y = Gemm(x, w, b)
        wide = Cast<to = 1>(y)
        shares = Softmax(wide)
        narrow = Cast<to = {code}>(shares)
        z = Max(narrow, lowest)
    }}"""
    x, w, b = (normal(i, *shape).astype(dtype) for i, shape in enumerate([(2, 4), (4, 3), (3,)]))
    model = loaded(tmp_path, text, w=w, b=b, lowest=np.finfo(dtype).min)
    y = x.astype(float) @ w.astype(float) + b
    expected = {"y": y.astype(dtype), "z": (np.exp(y) / np.exp(y).sum(1)[:, None]).astype(dtype)}
    ready = check(model, {"x": x}, 21, expected, max(np.finfo(dtype).eps, 1e-6))
    assert all(x.dtype == np.float32 and np.isfinite(x).all() for x in ready.weights.values())


def test_a_quantized_file_is_refused(tmp_path):
    text = graph("q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", 2)
    with pytest.raises(InvalidArgumentError, match=r"quantized already.*quantize the float file"):
        prepared(loaded(tmp_path, text, s=np.float32(0.1)), 13)
    for kind in (
        "DynamicQuantizeLinear",
        "MatMulInteger",
        "QLinearConv",
        "com.microsoft.MatMulNBits",
    ):
        with pytest.raises(InvalidArgumentError, match=f"already, with {kind.split('.')[-1]};"):
            require_not_quantized(saved(tmp_path, parsed(graph(f"y = {kind}(x)", 2))))
    require_not_quantized(saved(tmp_path, mlp()))


def test_large_weights_stay_in_their_file(tmp_path):
    text = graph("h = MatMul(x, w) y = Softmax(h)", 2)
    path = saved(tmp_path, parsed(text, 11, w=normal(0, 512, 512)), save_as_external_data=True)
    assert mapped.file_of(prepared(read(path, Choice(), 0), 21).weights["w"]) is not None


EXPORTS = [("resnet", 9, "train"), ("lstm", 11, "eval")]
EXPORTS += [
    pytest.param(*case, marks=pytest.mark.slow)
    for case in [
        *[(name, 17, "eval") for name in ZOO],
        *[(name, 11, "eval") for name in ("resnet", "gru", "unet", "convnext")],
        ("yolo", 13, "train"),
    ]
]


@pytest.mark.parametrize(("name", "opset", "mode"), EXPORTS)
def test_an_export_with_nothing_folded(tmp_path, name, opset, mode):
    module, inputs = ZOO[name].built(), ZOO[name].inputs(2, 0)
    training = getattr(torch.onnx.TrainingMode, "TRAINING" if mode == "train" else "EVAL")
    export(module, inputs, path := tmp_path / "model.onnx", opset, training=training)
    ready = prepared(gradwire.onnx.load(path), 21)
    gradwire.onnx.save(ready, {}, path)
    onnx.checker.check_model(path, full_check=True)
    (came,) = by_runtime(path, {k: inputs[k].numpy() for k in ready.inputs}).values()
    expected = module.eval()(*inputs.values()).detach().numpy()
    np.testing.assert_allclose(came, expected, 0, 1e-4 * np.abs(expected).max())

    nodes, stored = list(ready._graph.every_node()), ready._graph.initializers
    turned = [x.inputs[0] for x in nodes if x.kind == "Transpose" and x.inputs[0] in stored]
    looked_up = {x.inputs[0] for x in nodes if x.kind == "Gather"}
    assert set(turned) <= looked_up | ready._copies.keys()
    assert "BatchNormalization" not in kinds(ready)
    for node in nodes:
        if node.kind in ("Conv", "ConvTranspose", "GRU", "LSTM"):
            assert node.inputs[1] in ready.trainable
