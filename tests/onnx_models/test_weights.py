"""What trains in a file: `inspect`, `--train` and `--freeze`, and tied and merged weights."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gradwire.onnx
from tests.onnx_files import loaded, mlp, mlp_weights, normal, parsed, saved

SQUARE = "(float[n, 4] x) => (float[n, 4] y)"
SGD = "--name=m", "--loss=mse", "--optimizer=sgd", "--lr=0.5"
X, TARGET = normal(1, 4, 4), normal(2, 4, 4)
MATRIX, VECTOR, NUMBER = normal(3, 4, 4), normal(4, 4), np.float32(0.3)
TRIANGLE = np.tri(4, dtype=np.float32)
WAVES = np.sin(np.arange(8, dtype=np.float32)[:, None] * np.float32([1, 0.5, 0.2, 0.1]))
FREQUENCIES = "fixed sinusoids, or their frequencies"
GROUP_NORM = "s = Shape(h) a = Reshape(h, s) b = InstanceNormalization(a, t, t) y = Reshape(b, s)"


@pytest.fixture
def inspect(run):
    return lambda *arguments: json.loads(run("inspect", *arguments, "--json"))


@pytest.mark.parametrize(
    ("body", "array", "trains", "reason"),
    [
        ("y = Gemm(h, w, t)", np.float32([1]), True, "a layer's bias"),
        ("a = MatMul(h, w) y = Add(a, t)", np.float32([1]), True, "a layer's bias"),
        ("y = MatMul(h, t)", np.float32([[2]]), True, "a layer's weight"),
        ("u = Transpose(t) y = MatMul(h, u)", 2 * MATRIX, True, "a layer's weight"),
        ("i = ArgMax(h) y = Gather(t, i)", np.float32([2]), True, "a table"),
        ("y = LayerNormalization(h, t)", VECTOR, True, "a norm's weight or bias"),
        ("y = PRelu(h, t)", np.float32([0.25]), True, "a layer's weight"),
        ("y = Mul(h, t)", VECTOR, True, "a learned scale"),
        ("y = Mul(h, t)", NUMBER, False, "a number in a formula"),
        ("y = Pow(h, t)", VECTOR, False, "an exponent"),
        ("a = Add(h, t) y = Sqrt(a)", VECTOR, False, "an epsilon"),
        ("y = Clip(h, t)", NUMBER, False, "a limit"),
        ("y = Resize(h, , t)", np.float32([1, 2]), False, "a setting of its operator"),
        ("y = MatMul(t, h)", TRIANGLE, False, "a mask"),
        ("y = Mul(h, t)", TRIANGLE, False, "a mask"),
        ("y = Add(h, t)", -1e4 * TRIANGLE, False, "a mask"),
        ("y = Add(h, t)", WAVES, False, FREQUENCIES),
        ("a = Sub(x, t) y = MatMul(a, w)", VECTOR, False, "a statistic"),
        ("a = Mul(x, t) y = MatMul(a, w)", VECTOR, False, "it normalises the model's input"),
        ("y = BatchNormalization(h, w, w, t, t)", VECTOR, False, "a batch norm's statistic"),
        ("y = ConvTranspose(h, t)", VECTOR, True, "a layer's weight"),
        ("y = DeformConv(h, w, h, t)", VECTOR, True, "a layer's bias"),
        ('y = Einsum<equation = "ab,ab,b->a">(h, h, t)', VECTOR, True, "a layer's weight"),
        ("i = ArgMax(h) y = GatherND(t, i)", VECTOR, True, "a table"),
        ("i = ArgMax(h) y = ScatterND(h, i, t)", VECTOR, True, "a learned value"),
        ("y = GridSample(h, t)", VECTOR, False, "the places to sample"),
        ("y = Attention(h, h, h, t)", VECTOR, True, "a learned offset"),
        ("y = Attention(h, h, h, t)", -1e4 * TRIANGLE, False, "a mask"),
        ("y = RotaryEmbedding(h, t, t)", VECTOR, False, FREQUENCIES),
        ("a = MatMul(t, x) s = Sin(a) c = Cos(a) y = Sum(h, s, c)", VECTOR, False, FREQUENCIES),
        ("a = MatMul(h, t) y = Sin(a)", VECTOR, True, "a layer's weight"),
        (GROUP_NORM, np.ones(2, np.float32), False, "a number in a formula"),
        (
            "y = InstanceNormalization(h, t, t)",
            np.ones(2, np.float32),
            True,
            "a norm's weight or bias",
        ),
        ("y = Min(t, h)", VECTOR, False, "a limit"),
        ("a = Clip(t, , w) b = Exp(a) y = Mul(h, b)", VECTOR, True, "a learned value"),
        ("a = Min(t, w) y = Mul(h, a)", VECTOR, True, "a learned value"),
        ("y = Gemm<beta = 0.0>(h, w, t)", np.float32(0), False, "nothing uses its values"),
        ("y = Neg(h)", 2 * MATRIX, False, "nothing uses its values"),
    ],
)
def test_the_role_decides_and_never_the_size(tmp_path, inspect, body, array, trains, reason):
    text = f"{SQUARE} {{ z = MatMul(x, w) h = Tanh(z) {body} }}"
    found = inspect(saved(tmp_path, parsed(text, 23, w=MATRIX, t=array)))["weights"][1]
    assert (found["name"], found["trains"], found["reason"]) == ("t", trains, reason)


def test_the_exporters_word_comes_first(tmp_path):
    arrays = {"w": MATRIX, "temperature": NUMBER}
    model = parsed(f"{SQUARE} {{ z = MatMul(x, w) y = Div(z, temperature) }}", **arrays)
    assert gradwire.onnx.load(saved(tmp_path, model)).trainable == ["w"]
    for name, kind in zip(arrays, ["BUFFER", "PARAMETER"], strict=True):
        marks = model.graph.value_info.add(name=name).metadata_props
        marks.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
    assert gradwire.onnx.load(saved(tmp_path, model)).trainable == ["temperature"]


def test_a_parameter_that_holds_exact_sinusoids_was_frozen(tmp_path):
    for array, expected in (WAVES, []), (WAVES + 0.05 * normal(0, 8, 4), ["places"]):
        model = parsed(f"{SQUARE} {{ y = Add(x, places) }}", places=array)
        marks = model.graph.value_info.add(name="places").metadata_props
        marks.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value="PARAMETER")
        assert gradwire.onnx.load(saved(tmp_path, model)).trainable == expected


def test_an_input_with_a_default_is_listed_and_does_not_train(tmp_path, run, inspect):
    text = "(float[n, 4] x, float[4] gain) => (y) { z = MatMul(x, w) y = Mul(z, gain) }"
    found = inspect(path := saved(tmp_path, parsed(text, w=MATRIX, gain=VECTOR)))
    assert [x["name"] for x in found["optional_inputs"]] == ["gain"]
    assert [x["name"] for x in found["weights"] if x["trains"]] == ["w"]
    assert "Optional inputs:\n  gain  float32[4]" in run("inspect", path)


def test_large_matrices_are_tied_only_if_their_last_rows_agree_too(tmp_path):
    text = "(int64[n] ids) => (y) { rows = Gather(table, ids) y = MatMul(rows, head) }"
    table = normal(0, 600, 300)
    assert loaded(tmp_path, text, table=table, head=table.T).trainable == ["table"]
    (head := table.T.copy())[280, 550] += 1
    assert loaded(tmp_path, text, table=table, head=head).trainable == ["table", "head"]


@pytest.mark.parametrize("name", ["onnx::Add_7", "final_logits_bias", "head.bias"])
def test_barts_bias_of_the_logits_is_a_buffer(tmp_path, name):
    text = f'(int64[n] i) => (y) {{ h = Gather(table, i) z = MatMul(h, w) y = Add(z, "{name}") }}'
    model = loaded(tmp_path, text, table=MATRIX, w=X, **{name: VECTOR[None]})
    assert (name in model.trainable) == (name == "head.bias")


def test_a_batch_norm_of_weights_always_uses_their_own_statistics(cpu, tmp_path):
    text = f"""{SQUARE} {{
        standard, _1, _2 = BatchNormalization<training_mode = 1>(w, gain, zeros, zeros, ones)
        y = MatMul(x, standard)
    }}"""
    ones, w = np.ones(4, np.float32), gradwire.constant(MATRIX)
    model = loaded(tmp_path, text, w=MATRIX, gain=VECTOR, zeros=0 * ones, ones=ones)
    y = model({"x": X}, {"w": w})["y"]
    came, gradient = cpu.run([y, gradwire.grad(y, w)])
    expected = X @ ((MATRIX - MATRIX.mean(0)) / np.sqrt(MATRIX.var(0) + 1e-5) * VECTOR)
    np.testing.assert_allclose(came, expected, 1e-4, 1e-5)
    np.testing.assert_allclose(gradient.sum(0), 0, atol=1e-5)


def test_a_scalar_that_was_a_variable_in_tensorflow_trains(tmp_path):
    arrays = {"attention/Mul/ReadVariableOp:0": NUMBER, "attention/mul_1/y:0": 2 * NUMBER}
    scale, number = arrays
    text = f'{SQUARE} {{ z = Mul(x, "{scale}") y = Mul(z, "{number}") }}'
    assert loaded(tmp_path, text, **arrays).trainable == [scale]


@pytest.mark.parametrize(("version", "expected"), [("2.1", ["onnx::Add_7"]), ("1.11", [])])
def test_one_element_that_pytorch_folded_from_a_parameter_trains(tmp_path, version, expected):
    text = f"""{SQUARE} {{
        two = Constant<value_float = 2.0>()
        a = Mul(x, two) b = Mul(a, "onnx::Mul_6") y = Add(b, "onnx::Add_7")
    }}"""
    model = parsed(text, **{"onnx::Mul_6": NUMBER, "onnx::Add_7": NUMBER[None]})
    model.producer_name, model.producer_version = "pytorch", version
    assert gradwire.onnx.load(saved(tmp_path, model)).trainable == expected


def test_a_bias_of_one_element_trains_and_a_mask_does_not(tmp_path, run, owner):
    text = f"{SQUARE} {{ z = Gemm(x, w, bias) y = MatMul(past, z) }}"
    path = saved(tmp_path, parsed(text, w=MATRIX, bias=np.float32([1]), past=TRIANGLE))
    assert "17 parameters train, in 2 of 3 weights" in run("publish", path, *SGD)
    owner.call("m/train", x=X, labels=TARGET)
    slope = TRIANGLE.T @ (TRIANGLE @ (X @ MATRIX + 1) - TARGET) / 8
    np.testing.assert_allclose(owner.variable("m/bias").numpy(), [1 - 0.5 * slope.sum()], 1e-5)
    np.testing.assert_array_equal(owner.variable("m/past").numpy(), TRIANGLE)


def tied(folder):
    text = "(int64[n] ids) => (float[n, 4] y) { rows = Gather(table, ids) y = MatMul(rows, head) }"
    return saved(folder, parsed(text, head=MATRIX.T, table=MATRIX))


def merged(folder):
    text = f"""{SQUARE} {{
        second = Identity(first)
        a = MatMul(x, w) b = Add(a, first) c = MatMul(b, w) y = Add(c, second)
    }}"""
    return saved(folder, parsed(text, w=MATRIX, first=np.zeros(4, np.float32)))


def exported(run, path):
    run("export", path, "--name=m", f"--out={path.parent}/new.onnx")
    onnx.checker.check_model(model := onnx.load(path.parent / "new.onnx"))
    return model, {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}


def test_a_table_and_its_transpose_are_one_weight(tmp_path, run, owner):
    path = tied(tmp_path)
    assert "16 parameters train, in 1 of 1" in run("publish", path, *SGD)
    owner.call("m/train", ids=np.arange(4), labels=TARGET)
    slope = (MATRIX @ MATRIX.T - TARGET) / 8
    expected = MATRIX - 0.5 * (slope + slope.T) @ MATRIX
    _, written = exported(run, path)
    np.testing.assert_allclose(written["table"], expected, 1e-5, 1e-6)
    np.testing.assert_array_equal(written["head"], written["table"].T)
    assert gradwire.onnx.load(tmp_path / "new.onnx").trainable == ["table"]


def test_weights_that_an_identity_merges_train_apart(tmp_path, run, owner):
    path = merged(tmp_path)
    assert "24 parameters train, in 3 of 3" in run("publish", path, *SGD)
    owner.call("m/train", x=X, labels=TARGET)
    slope = ((X @ MATRIX @ MATRIX - TARGET) / 8).sum(0)
    model, written = exported(run, path)
    np.testing.assert_allclose(written["first"], -0.5 * MATRIX @ slope, 1e-5)
    np.testing.assert_allclose(written["second"], -0.5 * slope, 1e-5)
    (theirs,) = ReferenceEvaluator(model).run(None, {"x": X})
    np.testing.assert_allclose(owner.call("m/forward", x=X)["y"], theirs, 1e-4, 1e-4)


def test_a_server_that_holds_each_initializer_loses_none_of_them(tmp_path, run, owner):
    owner.variable("m/table", MATRIX)
    owner.variable("m/head", X)
    assert "1 tied copies, such as 'head', stay apart" in run("publish", tied(tmp_path), *SGD)
    y = owner.call("m/forward", ids=np.arange(4))["y"]
    np.testing.assert_allclose(y, MATRIX @ X, 1e-5, 1e-6)
    np.testing.assert_equal(exported(run, tied(tmp_path))[1], {"table": MATRIX, "head": X})

    owner.variable("n/w", MATRIX)
    owner.variable("n/first", VECTOR)
    run("publish", merged(tmp_path), *SGD, "--name=n")
    np.testing.assert_array_equal(owner.variable("n/second").numpy(), VECTOR)


def test_equal_matrices_with_names_of_their_own_stay_apart(tmp_path):
    text = f"{SQUARE} {{ z = MatMul(x, a) y = MatMul(z, b) }}"
    assert loaded(tmp_path, text, a=MATRIX, b=MATRIX).trainable == ["a", "b"]


@pytest.fixture
def named(tmp_path):
    model = mlp()
    model.graph.node[0].name, model.graph.node[2].name = "/body/body.0/Gemm", "/head/Gemm"
    return saved(tmp_path, model)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"train": "w?"}, "w1 w2"),
        ({"train": ["b1", "/head/*"]}, "b1 w2 b2"),
        ({"train": "body.0"}, "w1 b1"),
        ({"freeze": "body"}, "w2 b2"),
        ({"train": "head", "freeze": ["b*2"]}, "w2"),
    ],
)
def test_patterns_match_weights_nodes_and_modules(named, patterns, expected):
    assert gradwire.onnx.load(named, **patterns).trainable == expected.split()


def test_only_its_own_name_makes_a_mask_train(tmp_path):
    text = f'{SQUARE} {{ z = MatMul(x, w) ["/mix/MatMul"] y = MatMul(past, z) }}'
    path = saved(tmp_path, parsed(text, w=MATRIX, past=TRIANGLE))
    assert gradwire.onnx.load(path, train="*").trainable == ["w"]
    assert gradwire.onnx.load(path, train="past").trainable == ["past"]
    with pytest.raises(gradwire.InvalidArgumentError, match="only weights that do not train"):
        gradwire.onnx.load(path, train="mix")


def test_the_commands_take_patterns(named, run, owner):
    def moved():
        owner.call("m/train", x=X, labels=TARGET[:, :3])
        now = {name: owner.variable(f"m/{name}").numpy() for name in mlp_weights()}
        return [name for name, x in mlp_weights().items() if (now[name] != x).any()]

    assert "24 parameters train" in run("publish", named, *SGD, "--train=head", "--freeze=b2")
    assert moved() == ["w2"]
    assert "67 parameters train" in run("publish", named, *SGD)
    assert moved() == list(mlp_weights())
    printed = run("grad", named, "x=[[1,2,3,4]]", "upstream=[[1,0,0]]", "--train=b1", "--train=b2")
    names = [line.partition(":")[0] for line in printed.splitlines() if line.startswith("grad/")]
    assert names == ["grad/x", "grad/b1", "grad/b2"]
    for command in "inspect", "publish", "grad":
        assert "'haed' to train matches no weight" in run(command, named, "--train=haed")


def test_inspect(named, run, inspect):
    found = inspect(named, "--freeze=head")
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 4]}]
    assert found["outputs"] == [{"name": "logits", "dtype": "float32", "shape": ["batch", 3]}]
    assert (found["missing_operators"], found["trained_parameters"]) == ([], 40)
    assert found["weights"][2] == {
        "name": "w2",
        "dtype": "float32",
        "shape": [3, 8],
        "readers": [{"operator": "Gemm", "name": "/head/Gemm", "module": "head"}],
        "trains": False,
        "reason": "'head' freezes it (a layer's weight)",
    }
    lines = [" ".join(line.split()) for line in run("inspect", named).splitlines()]
    assert "w1 float32[4, 8] Gemm body.0 yes a layer's weight" in lines
    assert lines[-1] == "67 parameters train, in 4 of 4 weights"


def test_inspect_reads_what_cannot_be_loaded(tmp_path, run, inspect):
    text = f"{SQUARE} {{ z = MatMul(x, w) y = com.example.Twist(z) }}"
    path = saved(tmp_path, parsed(text, w=MATRIX))
    found = inspect(path)
    assert (found["missing_operators"], found["trained_parameters"]) == (["com.example.Twist"], 16)
    assert "the operator com.example.Twist" in run("inspect", path)
    path.write_text("not a model")
    assert "not a whole ONNX model" in run("inspect", path)
