"""Reading and writing ONNX files, whole or damaged."""

import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import gradwire.onnx
from gradwire import InvalidArgumentError, ops
from gradwire._onnx import files
from harness.servers import environment
from tests.onnx_files import loaded, mlp, mlp_weights, normal, parsed, saved

UNARY = "(float[n, 2] x) => (float[n, 2] y)"


def refusal(path):
    with pytest.raises(InvalidArgumentError) as caught:
        gradwire.onnx.load(path)
    assert repr(str(path)) in str(caught.value)
    return str(caught.value)


def test_what_a_model_lists(tmp_path):
    vectors = {name: np.ones(2, np.float32) for name in ("scale", "bias", "mean", "var", "unused")}
    model = loaded(
        tmp_path,
        """(float[n, 2] x, float[2] bias) => (float[n, 2] y, int64[2] sizes) {
            same = Identity(var)
            z = BatchNormalization(x, scale, bias, mean, same)
            y = Mul(z, gain)
        }""",
        gain=np.float32([3]),
        sizes=np.int64([1, 2]),
        **vectors,
    )
    assert (model.inputs, model.outputs) == (["x"], ["y", "sizes"])
    assert list(model.weights) == ["gain", *vectors]
    assert model.trainable == ["scale", "bias"]


def test_everything_that_is_lacking_is_listed_at_once(tmp_path):
    model = parsed(
        """(float[n, 2] x, uint8[2] bytes) => (float[n, 2] y, int64[n] places) {
            a = Binarizer(x)
            b = com.example.Relu(a)
            c = Relu<slope = 0.1>(b)
            d = Pad<mode = "mirror">(c, pads)
            e = Conv<kernel_shape = [1, 1, 1]>(d, d)
            f = BatchNormalization<training_mode = 1>(e, e, e, e, e)
            g = Dropout(f, , yes)
            h, places = MaxPool<kernel_shape = [1]>(g)
            i = QuantizeLinear(h, h)
            j = Cast<to = 8>(i)
            k = LRN<size = 2>(j)
            y = Add(k, small)
        }""",
        yes=True,
        small=np.int8(1),
        pads=np.int64([0]),
    )
    message = refusal(saved(tmp_path, model))
    for words in [
        "an input of uint8",
        "the operator Binarizer",
        "the operator com.example.Relu",
        "Relu's attr slope",
        "Pad with mode='mirror'",
        "QuantizeLinear into Cast",
        "Cast to string",
        "int8 in Add",
    ]:
        assert words in message


@pytest.mark.parametrize(
    ("body", "opset", "words"),
    [
        ("a = Relu(y) y = Relu(a)", 18, "a cycle through node"),
        ("y = Relu(y)", 18, "a cycle through node 0 (Relu)"),
        ("y = Relu(z)", 18, "nothing in it defines 'z'"),
        ("z = Relu(x)", 18, "nothing in it defines 'y'"),
        ("y = Relu(x) y = Tanh(x)", 18, "a name that is not taken"),
        ("y = Relu(x, x)", 18, "node 0 (Relu) is not valid in opset 18"),
        ("y = ReduceSum<axes = [0]>(x)", 18, "Unrecognized attribute: axes"),
        ("y = LeakyRelu<alpha = 1>(x)", 6, "not valid"),
        ("y = Concat(x, x)", 18, "axis"),
        ("y = Concat<axis = 0>(x, , x)", 18, "an input of node 0 (Concat) is ''"),
        ("y = Gelu(x)", 18, "not valid in opset 18"),
        ("y = Add(x, x)", 6, "Add of opset 6"),
        ("y = Relu(x)", 999, "its opset is 999"),
    ],
)
def test_a_graph_that_breaks_the_rules(tmp_path, body, opset, words):
    model = parsed(f"{UNARY} {{ {body} }}", opset)
    for attr in model.graph.node[0].attribute if "LeakyRelu" in body else ():
        attr.CopyFrom(helper.make_attribute("alpha", 1))
    assert words in refusal(saved(tmp_path, model))


def test_nodes_may_stand_in_any_order_and_chains_be_long(cpu, tmp_path):
    lines = [f"x{i + 1} = Neg(x{i})" for i in range(3001)][::-1]
    model = loaded(tmp_path, f"(float[2] x0) => (float[2] x3001) {{ {' '.join(lines)} }}")
    assert cpu.run(model({"x0": [1, 2]}))["x3001"].tolist() == [-1, -2]


def test_files_that_are_not_onnx(tmp_path):
    np.save(tmp_path / "array.npy", np.arange(99))
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("<html>Not found</html>\n")
    for name in ("array.npy", "empty", "text"):
        assert "not a whole ONNX model" in refusal(tmp_path / name)
    (tmp_path / "lfs").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert "Git LFS" in refusal(tmp_path / "lfs")
    os.mkfifo(tmp_path / "pipe")
    assert "regular file" in refusal(tmp_path / "pipe")
    with (tmp_path / "vast").open("wb") as file:
        file.truncate(1 << 36)
    assert "under 2 GiB" in refusal(tmp_path / "vast")
    with pytest.raises(FileNotFoundError):
        gradwire.onnx.load(tmp_path / "missing.onnx")


def test_a_file_that_is_cut_anywhere(tmp_path):
    data, path = mlp().SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        ([1 << 20, 1 << 20], "16 GiB"),
        ([0, 1 << 62, 1 << 62], "16 GiB"),
        ([-4, -8], "up to 32 axes"),
        ([1] * 33, "up to 32 axes"),
        ([1 << 30], "does not hold the 1073741824 elements"),
        ([3, 8], "does not hold the 24 elements"),
    ],
)
def test_a_tensor_that_declares_more_than_it_holds(tmp_path, dims, words):
    model = mlp()
    model.graph.initializer[0].dims[:] = dims
    message = refusal(saved(tmp_path, model))
    assert "'w1'" in message and words in message


def test_a_huge_tensor_that_a_node_makes_is_refused_by_the_server(cpu, tmp_path):
    text = "() => (float y) { a = ConstantOfShape(sizes) y = ReduceSum<keepdims = 0>(a) }"
    with pytest.raises(gradwire.ResourceExhaustedError, match="--memory-limit"):
        cpu.run(loaded(tmp_path, text, sizes=np.int64([1 << 20] * 2))({}))


def with_data_file(folder, **fields):
    folder.mkdir()
    options = {"location": "weights.bin", "size_threshold": 0}
    path = saved(folder, mlp(), save_as_external_data=True, **options)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = fields.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_data_files_in_the_folder(tmp_path):
    path = with_data_file(tmp_path / "a", location="inner/../weights.bin")
    (tmp_path / "a" / "inner").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "a")
    for model in map(gradwire.onnx.load, (path, tmp_path / "link" / "model.onnx")):
        np.testing.assert_equal(model.weights, mlp_weights())


def test_a_model_and_its_data_may_both_be_links_into_one_folder(tmp_path):
    """As in Hugging Face's cache."""
    path = with_data_file(snapshot := tmp_path / "snapshot")
    (tmp_path / "blobs").mkdir()
    for name, blob in ("model.onnx", "aa"), ("weights.bin", "bb"):
        (snapshot / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    np.testing.assert_equal(gradwire.onnx.load(path).weights, mlp_weights())
    (tmp_path / "blobs" / "bb").rename(tmp_path / "outside")
    (tmp_path / "blobs" / "bb").symlink_to("../outside")
    assert "inside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"location": "../outside.bin"}, "inside the model's folder"),
        ({"location": "{outside}"}, "inside the model's folder"),
        ({"location": "link.bin"}, "inside the model's folder"),
        ({"location": "missing.bin"}, "one that exists"),
        ({"location": "nul\0.bin"}, "one that exists"),
        ({"location": "pipe"}, "one that exists"),
        ({"location": ""}, "one that exists"),
        ({"offset": "-1"}, "a number of bytes"),
        ({"offset": "99999"}, "100127 or more"),
        ({"length": "64"}, "expected 128"),
    ],
)
def test_data_that_is_not_where_it_may_be(tmp_path, fields, words):
    (outside := tmp_path / "outside.bin").write_bytes(bytes(999))
    path = with_data_file(
        tmp_path / "a", **{k: x.format(outside=outside) for k, x in fields.items()}
    )
    (tmp_path / "a" / "link.bin").symlink_to(outside)
    os.mkfifo(tmp_path / "a" / "pipe")
    assert words in refusal(path)


def test_tensors_cannot_take_more_than_their_file_holds(tmp_path):
    model = onnx.load(path := with_data_file(tmp_path / "a"), load_external_data=False)
    extra = model.graph.initializer.add()
    extra.CopyFrom(model.graph.initializer[0])
    extra.name = "overlap"
    next(x for x in extra.external_data if x.key == "offset").value = "4"
    path.write_bytes(model.SerializeToString())
    assert "the size of 'weights.bin'" in refusal(path)


def test_damaged_files_load_and_run_or_are_refused(cpu, tmp_path):
    whole = parsed(
        """(float[n, 2, 5, 5] x) => (float[n, m] y) {
            a = Conv<pads = [1, 0, 1, 0], strides = [1, 2], group = 1>(x, w)
            b = AveragePool<kernel_shape = [2, 1], dilations = [2, 1], ceil_mode = 1>(a)
            c = Pad<mode = "edge">(b, pads)
            d, e = Split<axis = 1, num_outputs = 2>(c)
            f = Concat<axis = -1>(d, e)
            g = Transpose<perm = [0, 3, 1, 2]>(f)
            h = Slice(g, one, four, one)
            i = Softmax<axis = 1>(h)
            shape = Shape<end = 1>(i)
            rest = Constant<value_ints = [-1]>()
            sizes = Concat<axis = 0>(shape, rest)
            j = Reshape(i, sizes)
            k = Gather<axis = 1>(j, four)
            y = ReduceMax(k, one)
        }""",
        19,
        w=normal(0, 2, 2, 1, 1),
        pads=np.int64([0, 0, 1, 0, 0, 0, 0, 1]),
        one=np.int64([1]),
        four=np.int64([4]),
    ).SerializeToString()
    choose, path, x, ran = random.Random(0), tmp_path / "damaged.onnx", normal(1, 2, 2, 5, 5), 0
    for _ in range(int(os.environ.get("FUZZ_REQUESTS", 1500))):
        data = bytearray(whole)
        at = choose.randrange(len(data))
        data[at] = choose.choice([0, 1, 2, 3, 127, data[at] ^ 1, choose.randrange(256)])
        path.write_bytes(data)
        try:
            ran += bool(cpu.run(gradwire.onnx.load(path)({"x": x})))
        except (InvalidArgumentError, gradwire.ResourceExhaustedError):
            continue
    assert ran > 50


def weights_in(path):
    onnx.checker.check_model(path)
    return {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


def test_save_takes_arrays_variables_and_resident_tensors(owner, tmp_path):
    model, new = gradwire.onnx.load(with_data_file(tmp_path / "a")), mlp_weights(1)
    given = {
        "w1": np.asfortranarray(new["w1"]).astype(">f4"),
        "b1": owner.variable("b1", new["b1"]),
        "w2": owner.put(new["w2"]),
    }
    gradwire.onnx.save(model, given, tmp_path / "new.onnx")
    np.testing.assert_equal(weights_in(tmp_path / "new.onnx"), new | {"b2": mlp_weights()["b2"]})
    assert onnx.load(tmp_path / "new.onnx").graph.node == mlp().graph.node


def test_save_past_the_size_of_one_file(tmp_path, monkeypatch):
    model = gradwire.onnx.load(saved(tmp_path, mlp()))
    with monkeypatch.context() as patch:
        patch.setattr(files, "LARGEST_FILE", 100)
        for seed in (1, 2):
            gradwire.onnx.save(model, mlp_weights(seed), tmp_path / "new.onnx")
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "new.onnx", "new.onnx.data"]
    np.testing.assert_equal(weights_in(tmp_path / "new.onnx"), mlp_weights(2))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"w9": normal(0, 3)}, r"include \['w9'\]"),
        ({"w1": normal(0, 8, 4)}, r"'w1' is float32\[8, 4\], expected float32\[4, 8\]"),
        ({"b2": np.zeros(3)}, r"'b2' is float64\[3\], expected float32\[3\]"),
        ({"b2": ops.neg(normal(0, 3))}, "expected an array, a Variable"),
    ],
)
def test_a_refused_save_leaves_the_file(tmp_path, weights, words):
    before = (path := saved(tmp_path, mlp())).read_bytes()
    with pytest.raises(InvalidArgumentError, match=words):
        gradwire.onnx.save(gradwire.onnx.load(path), weights, path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model.onnx"], before)


def test_without_the_extra(tmp_path):
    hidden = "import sys; sys.modules['onnx'] = None; from gradwire_server.cli import main; main()"
    command = [sys.executable, "-c", hidden, "grad", saved(tmp_path, mlp())]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.stderr == "Error: ONNX files need the package onnx: pip install 'gradwire[onnx]'\n"
