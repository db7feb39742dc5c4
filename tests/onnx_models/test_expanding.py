"""Functions, If, sparse tensors, and the sizes that stay known through shape arithmetic."""

import contextlib
import os
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import gradwire.onnx
from gradwire import InvalidArgumentError, ops
from tests.onnx_files import loaded, normal, parsed, saved


def with_functions(text, *functions, opset=18, **initializers):
    model = parsed(text, opset, **initializers)
    model.opset_import.append(helper.make_opsetid("my", 1))
    head = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
    model.functions.extend(parser.parse_function(f"{head} {x}") for x in functions)
    return model


def test_own_functions_run_match_patterns_and_save(cpu, tmp_path):
    weights = {"w1": normal(1, 3, 3), "w2": normal(2, 3, 3)}
    proto = with_functions(
        """(float[n, 3] x) => (float[n, 3] y) {
            ["/first/Layer"] h = my.Layer<slope = 0.5>(x, w1)
            ["/second/Layer"] y = my.Layer(h, w2)
        }""",
        """Layer <slope: float = 0.25> (x, w) => (y) {
            h = my.Product(x, w)
            y = LeakyRelu<alpha: float = @slope>(h)
        }""",
        "Product (a, b) => (c) { h = MatMul(a, b) c = Identity(h) }",
        **weights,
    )
    model, x = gradwire.onnx.load(saved(tmp_path, proto), train="second"), normal(0, 4, 3)
    assert model.trainable == ["w2"]
    gradwire.onnx.save(model, {"w2": -weights["w2"]}, tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx")
    h = np.maximum(x @ weights["w1"], 0.5 * x @ weights["w1"]) @ weights["w2"]
    for each, z in (model, h), (gradwire.onnx.load(tmp_path / "saved.onnx"), -h):
        np.testing.assert_allclose(cpu.run(each({"x": x})["y"]), np.maximum(z, z / 4), 1e-5, 1e-6)


def chain(count, calls):
    body = "h = my.F{0}(x) y = my.F{0}(h)" if calls == 2 else "y = my.F{0}(x)"
    links = [f"F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(count)]
    return [*links, f"F{count} (x) => (y) {{ y = Relu(x) }}"]


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        (["F0 (x) => (y) { y = my.F1(x) }", "F1 (x) => (y) { y = my.F0(x) }"], "calls itself"),
        (chain(50, 2), "expected at most a million"),
        (chain(2000, 1), "the depth of its calls"),
        (
            ["F0 (x) => (y) { h = my.Twist(x) y = other.Turn(h) }"],
            "my.Twist; the operator other.Turn",
        ),
        (["F0 () => (y) { y = RandomNormal<shape = [1]>() }"], "the count of inputs of .F0. is 1"),
        (
            ["F0 (x) => (y) { y = Cast<to = 1>(x) }"],
            "one whose Cast is that of the model's opset, 19",
        ),
    ],
)
def test_functions_that_are_refused(tmp_path, functions, words):
    proto = with_functions("(float[2] x) => (float[2] y) { y = my.F0(x) }", *functions, opset=19)
    with pytest.raises(InvalidArgumentError, match=words):
        gradwire.onnx.load(saved(tmp_path, proto))


def test_damaged_functions_run_or_are_refused(cpu, tmp_path):
    whole = with_functions(
        '(float[n, 2] x) => (float[n, 2] y) { ["call"] h = my.F<slope = 0.5>(x) y = Softsign(h) }',
        """F <slope> (x) => (y) {
            size = Size(x)
            flag = Cast<to = 9>(size)
            y = If(flag) <then_branch = a () => (float[] p) { p = Celu<alpha: float = @slope>(x) },
                          else_branch = b () => (float[] q) { q = Abs(x) }>
        }""",
    ).SerializeToString()
    choose, path, ran = random.Random(0), tmp_path / "damaged.onnx", 0
    for _ in range(int(os.environ.get("FUZZ_REQUESTS", 500))):
        data, at = bytearray(whole), choose.randrange(len(whole))
        data[at] = choose.choice([0, 1, 255, data[at] ^ 1, choose.randrange(256)])
        path.write_bytes(data)
        with contextlib.suppress(InvalidArgumentError):
            ran += bool(cpu.run(gradwire.onnx.load(path)({"x": normal(0, 3, 2)})))
    assert ran


def test_an_error_in_a_body_names_the_files_node(cpu, tmp_path):
    text = '(float[n] a, float[m] b) => (float[n] y) { ["mlp/gate"] y = SwiGLU(a, b) }'
    model = loaded(tmp_path, text, 28)
    for run in model, cpu.function(model):
        with pytest.raises(InvalidArgumentError, match=r"model.onnx: node 'mlp/gate' \(SwiGLU\)"):
            run({"a": normal(0, 2), "b": normal(0, 3)})


def test_sparse_tensors_become_dense(cpu, tmp_path):
    def sparse(name, indices):
        values = numpy_helper.from_array(np.float32([5, 7]), name)
        return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 2])

    proto = parsed("(float[n, 2] x) => (float[n, 2] y) { h = MatMul(x, w) y = Add(h, c) }")
    proto.graph.sparse_initializer.append(sparse("w", [1, 2]))
    proto.graph.node.append(
        helper.make_node("Constant", [], ["c"], sparse_value=sparse("", [[0, 0], [1, 1]]))
    )
    model = gradwire.onnx.load(saved(tmp_path, proto))
    assert cpu.run(model({"x": np.eye(2, dtype="f")})["y"]).tolist() == [[5, 5], [7, 7]]
    proto.graph.sparse_initializer[0].CopyFrom(sparse("w", [1, 4]))
    with pytest.raises(InvalidArgumentError, match="indices of the sparse tensor 'w'"):
        gradwire.onnx.load(saved(tmp_path, proto))


@pytest.mark.parametrize(
    ("split", "place", "taken"),
    [
        (3, 1, np.s_[3:6]),
        (3, -1, np.s_[6:]),
        ([2, 1, 4], -2, np.s_[2:3]),
        (None, 4, 4),
        (1, 4, 4),
        (3, 3, None),
    ],
)
def test_a_piece_of_a_split(cpu, tmp_path, split, place, taken):
    text = f"""(float[n, m] x) => (float[] y) {{
        pieces = SplitToSequence<axis = 1, keepdims = 0>(x{", split" * (split is not None)})
        y = SequenceAt(pieces, place)
    }}"""
    model, x = loaded(tmp_path, text, split=split or 1, place=place), normal(0, 2, 7)
    for run in (lambda inputs: cpu.run(model(inputs))), cpu.function(model):
        if taken is None:
            with pytest.raises(InvalidArgumentError, match="SequenceAt"):
                run({"x": x})
        else:
            np.testing.assert_array_equal(run({"x": x})["y"], x[:, taken], strict=True)


def on_length(folder, then, otherwise, output=None, axis=1):
    """The first branch is for a length of 1."""
    text = f"""(float[n, m] x) => ({output or "float[] y"}) {{
        shape = Shape(x)
        length = Gather(shape, axis)
        is_one = Equal(length, one)
        y = If(is_one) <then_branch = a () => (float[] p) {{ {then} }},
                        else_branch = b () => (float[] q) {{ {otherwise} }}>
    }}"""
    return loaded(folder, text, axis=np.int64([axis]), one=np.int64([1]))


def test_an_if_on_sizes_that_only_the_run_knows(cpu, tmp_path):
    model = on_length(tmp_path, "p = Sqrt(x)", "s = Mul(x, x) q = Concat<axis = 1>(s, x)")

    @cpu.function
    def run(x):
        y = model({"x": x})["y"]
        return y, gradwire.grad(y, x)

    x = np.float32([[4], [16]])
    np.testing.assert_allclose(run(x), [np.sqrt(x), 0.5 / np.sqrt(x)])
    # The branch that is not taken has no finite derivative here.
    x = np.float32([[0, -3]])
    assert [each.tolist() for each in run(x)] == [[[0, 9, 0, -3]], [[1, -5]]]


@pytest.mark.parametrize(
    ("axis", "output", "built", "other", "result"),
    [
        (1, None, (3, 1), (3, 2), (3,)),
        (0, "float[n] y", (1, 3), (2, 3), (3,)),
        (1, "float[n, m] y", (3, 2), (3, 1), (3, 2)),
    ],
)
def test_branches_of_two_ranks_are_right_or_refused(
    cpu, tmp_path, axis, output, built, other, result
):
    model = on_length(tmp_path, "p = Squeeze(x, axis)", "q = Identity(x)", output, axis)
    run, x = cpu.function(model), normal(0, *built)
    np.testing.assert_array_equal(run({"x": x})["y"], x.reshape(result), strict=True)
    with pytest.raises(InvalidArgumentError, match=r"need the If's other branch.*\(If\)"):
        run({"x": normal(0, *other)})
    assert cpu.run(model({"x": normal(0, *other)})["y"]).ndim == 3 - len(result)


def test_fixed_sizes_stay_known_beside_a_dynamic_batch(cpu, tmp_path):
    """As PyTorch's older exporter writes `x.expand(batch, int(width**0.5), -1)`."""
    text = """(float[n, 1, 16] x) => (float[] y) {
        batch = Shape<end = 1>(x)
        width = Shape<start = 2>(x)
        real = Cast<to = 1>(width)
        root = Sqrt(real)
        side = Cast<to = 7>(root)
        wanted = Concat<axis = 0>(batch, side, open)
        count = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(count)
        opens = Mul(ones, open)
        is_open = Equal(wanted, opens)
        sizes = Where(is_open, ones, wanted)
        y = Expand(x, sizes)
    }"""
    model, x = loaded(tmp_path, text, open=np.int64([-1])), normal(0, 3, 1, 16)

    @cpu.function
    def run(x):
        y = model({"x": x})["y"]
        assert y.shape == (None, 4, 16)
        return ops.neg(y)

    np.testing.assert_array_equal(run(x), -x.repeat(4, 1))
