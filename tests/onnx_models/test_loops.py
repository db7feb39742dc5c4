"""Loop, Scan, If on data and recurrent layers: what they compute, and the weights within them."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import gradwire
import gradwire.onnx
from gradwire import InvalidArgumentError, ops
from tests.onnx_files import loaded, normal, parsed, saved

ONE, TRUE = np.int64(1), np.bool_(True)


def with_gradient(client, model, wrt="x"):
    @client.function
    def run(**inputs):
        outputs = model(inputs)
        return *outputs.values(), gradwire.grad(outputs["y"], inputs[wrt])

    return lambda **inputs: [x.tolist() for x in run(**inputs)]


def doubling(folder, condition, count="", **initializers):
    """Doubles x in each turn. `j` counts in threes from `first`, and `k` is its next value."""
    text = f"""(float[n] x, int64 first, int64 bound, bool[1] starts)
        => (float[n] y, int64[] all) {{
        y, last, all = Loop({count or '""'}, starts, x, first)
            <body = b (i, go, v, j) => (more, w, k, l) {{
            w = Add(v, v)
            k = Add(j, three)
            l = Identity(i)
            {condition}
        }}>
    }}"""
    return loaded(folder, text, three=np.int64(3), **initializers)


@pytest.mark.parametrize(
    ("count", "condition", "holds"),
    [
        ("", "more = Less(k, bound)", lambda i, k, bound: k < bound),
        ("", "more = GreaterOrEqual(bound, k)", lambda i, k, bound: bound >= k),
        ("", "past = Greater(i, bound) more = Not(past)", lambda i, k, bound: i <= bound),
        (
            "",
            "m = Mul(i, three) left = Sub(bound, m) a = Greater(left, k) more = And(a, go)",
            lambda i, k, bound: bound - 3 * i > k,
        ),
        ("bound", "more = Identity(go)", lambda i, k, bound: True),
        ("bound", "more = Less(first, three)", lambda i, k, bound: k - 3 * i < 6),
        ("bound", "e = Equal(k, three) more = Not(e)", lambda i, k, bound: k != 3),
    ],
)
def test_a_loop_takes_the_turns_that_python_would(cpu, tmp_path, count, condition, holds):
    run = with_gradient(cpu, doubling(tmp_path, condition, count))
    for first, bound, starts in (0, 6, 1), (-6, 7, 1), (4, 5, 1), (9, -2, 1), (0, 0, 1), (0, 6, 0):
        turns, goes_on = 0, starts
        while goes_on and not (count and turns >= bound):
            goes_on, turns = holds(turns, first + 3 * turns + 3, bound), turns + 1
        came = run(x=np.float32([3]), first=first, bound=bound, starts=np.array([starts], bool))
        assert came == [[3 * 2**turns], list(range(turns)), [2**turns]]


def test_the_turns_after_a_break_make_no_error_and_no_nan(cpu, tmp_path):
    """A further turn would read past the end of `steps`, and take the root of a negative."""
    text = """(float x, float[n] steps) => (float y, float[] roots) {
        y, roots = Loop(most, yes, x) <body = b (i, go, v) => (more, w, root) {
            root = Sqrt(v)
            step = Gather(steps, i)
            w = Sub(root, step)
            more = Greater(w, zero)
        }>
    }"""
    model = loaded(tmp_path, text, most=np.int64(50), yes=TRUE, zero=np.float32(0))
    came = with_gradient(cpu, model)(x=np.float32(64), steps=np.float32([4, 3]))
    assert came == [-1, [8, 2], 1 / 64]


@pytest.mark.parametrize("count", ["", "endless"])
def test_a_loop_that_only_data_ends_is_refused(tmp_path, count):
    condition = "s = ReduceSum<keepdims = 0>(w) more = Less(s, limit)"
    model = doubling(tmp_path, condition, count, limit=np.float32(9), endless=np.int64(2**63 - 1))
    with pytest.raises(InvalidArgumentError, match=r"Loop: its end depends on values.*node 0"):
        model({"x": [1.0], "first": 0, "bound": 0, "starts": [True]})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("w = Concat<axis = 0>(v, v)", r"makes 'v' float32\[4\], expected float32\[2\]"),
        ("w = Cast<to = 11>(v)", r"makes 'v' float64\[2\], expected float32\[2\]"),
        ("w = SequenceConstruct(v)", "makes 'v' .*, expected float32"),
        ("s = SequenceConstruct(v) w = Neg(s)", "'s' is a sequence, expected a tensor"),
    ],
)
def test_a_state_keeps_its_form(tmp_path, body, words):
    text = f"""(float[2] x) => (float[] y) {{
        y = Loop(one, "", x) <body = b (i, go, v) => (more, w) {{ more = Identity(go) {body} }}>
    }}"""
    with pytest.raises(InvalidArgumentError, match=words):
        loaded(tmp_path, text, one=ONE)({"x": normal(0, 2)})


@pytest.mark.parametrize("result", ["y = Size(kept)", "y = Identity(sizes)"])
def test_a_state_that_data_grows_is_refused_though_only_its_size_is_read(cpu, tmp_path, result):
    text = f"""(float[n] x) => (int64[] y) {{
        kept, sizes = Scan(nothing, x) <num_scan_inputs = 1, body = s (old, row) => (new, size) {{
            size = Size(old)
            flag = Cast<to = 9>(row)
            new = If(flag) <then_branch = a () => (p) {{ p = Concat<axis = 0>(old, item) }},
                            else_branch = b () => (q) {{ q = Identity(old) }}>
        }}>
        {result}
    }}"""
    run = cpu.function(loaded(tmp_path, text, nothing=np.int64([]), item=np.int64([7])))
    assert not run({"x": np.float32([0, 0])})["y"].any()
    with pytest.raises(InvalidArgumentError, match="its body changes the shape of 'old'"):
        run({"x": np.float32([1, 0])})


def test_nested_loops_append_to_one_list(cpu, tmp_path):
    text = """(float[n, 1] x, int64 count) => (float[] y, int64 length) {
        first = SequenceConstruct(x)
        all = Loop(count, "", first) <body = a (i, go, before) => (go, after) {
            after = Loop(two, "", before) <body = b (j, on, items) => (on, grown) {
                tens = Mul(i, ten)
                number = Add(tens, j)
                factor = Cast<to = 1>(number)
                item = Mul(x, factor)
                more = SequenceInsert(items, item)
                grown = SequenceInsert(more, x)
            }>
        }>
        y = ConcatFromSequence<axis = -1>(all)
        length = SequenceLength(all)
    }"""
    run = with_gradient(cpu, loaded(tmp_path, text, two=np.int64(2), ten=np.int64(10)))
    factors = [1, 0, 1, 1, 1, 10, 1, 11, 1]
    x = np.float32([[1], [2]])
    assert run(x=x, count=2) == [(x * factors).tolist(), 9, [[27], [27]]]
    assert run(x=x, count=0) == [x.tolist(), 1, [[1], [1]]]


@pytest.mark.parametrize("change", ["Identity", "Abs"], ids=["at once", "turn by turn"])
def test_windows_that_overlap_and_pass_the_end(cpu, tmp_path, change):
    text = f"""(float[n] x) => (float[] y) {{
        y = Loop(four, "") <body = b (i, go) => (go, mean) {{
            start = Unsqueeze(i, zero)
            end = Add(start, three)
            window = Slice(x, start, end)
            changed = {change}(window)
            mean = ReduceMean<keepdims = 0>(changed, zero)
        }}>
    }}"""
    model = loaded(tmp_path, text, four=np.int64(4), zero=np.int64([0]), three=np.int64([3]))
    y, gradient = with_gradient(cpu, model)(x=np.float32([3, 6, 12, 24]))
    assert y == [7, 14, 18, 24]
    assert gradient == pytest.approx([1 / 3, 2 / 3, 7 / 6, 11 / 6])


@pytest.mark.parametrize("directions", [(0, 1), (1, 0)])
def test_scans_axes_and_directions(cpu, tmp_path, directions):
    text = f"""(float[n] x, float[n, t] a, float[t, n] b) => (float[n] y, float[] p, float[] q) {{
        y, p, q = Scan(x, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = {list(directions)}, scan_output_axes = [0, -1],
            scan_output_directions = [1, 0], body = s (v, c, d) => (w, m, w) {{
            m = Mul(v, c)
            w = Add(m, d)
        }}>
    }}"""
    run = with_gradient(cpu, loaded(tmp_path, text))
    for length in 4, 0:
        x, a, b = normal(0, 3), normal(1, 3, length), normal(2, length, 3)
        state, products, states = x, np.empty((length, 3)), np.empty((3, length))
        for t in range(length):
            products[-1 - t] = state * a[:, -1 - t if directions[0] else t]
            states[:, t] = state = products[-1 - t] + b[-1 - t if directions[1] else t]
        for came, expected in zip(
            run(x=x, a=a, b=b), [state, products, states, a.prod(1)], strict=True
        ):
            np.testing.assert_allclose(np.reshape(came, expected.shape), expected, 1e-5, 1e-6)
    with pytest.raises(InvalidArgumentError, match=r"a scanned input has shape \[2, 3\]"):
        run(x=x, a=normal(1, 3, 4), b=normal(2, 2, 3))


def test_each_turn_draws_afresh_and_the_gradient_has_the_same_masks(cpu, tmp_path):
    text = """(float[t, n] x) => (float[t, n] y) {
        y = Scan(x) <num_scan_inputs = 1, body = s (row) => (kept) {
            kept = Dropout(row, half, yes)
        }>
    }"""
    model, x = loaded(tmp_path, text, half=np.float32(0.5), yes=TRUE), np.ones((4, 200), "f")
    y = model({"x": (x := gradwire.constant(x))}, training=True)["y"]
    y, gradient = cpu.run([y, gradwire.grad(y, x)])
    assert len({row.tobytes() for row in y}) == 4
    assert 0.8 < y.mean() < 1.2
    np.testing.assert_array_equal(gradient, y)


def on_sign(folder, then, otherwise, **initializers):
    """The first branch is for an x that is all positive."""
    text = f"""(float[n] x, int64[k] ids) => (float[] y) {{
        least = ReduceMin(x)
        flag = Greater(least, zero)
        y = If(flag) <then_branch = a () => (float[] p) {{ {then} }},
                      else_branch = b () => (float[] q) {{ {otherwise} }}>
    }}"""
    return loaded(folder, text, zero=np.float32(0), **initializers)


@pytest.mark.parametrize(
    ("then", "ids", "expected"),
    [
        ("p = Sqrt(x)", [0], [[2, 4], [0.25, 0.125]]),
        ("r = Sqrt(x) p = Gather(r, ids)", [1, 1, 0], [[4, 4, 2], [0.25, 0.25]]),
        (
            "n = NonZero(ids) r = Sqrt(x) s = Gather(r, n) p = Squeeze(s, axis)",
            [0, 3],
            [[4], [0, 0.125]],
        ),
    ],
)
def test_the_branch_that_data_does_not_take_does_no_harm(cpu, tmp_path, then, ids, expected):
    run = with_gradient(cpu, on_sign(tmp_path, then, "q = Neg(x)", axis=np.int64([0])))
    assert run(x=np.float32([4, 16]), ids=np.int64(ids)) == expected
    wrong_ids = np.int64([9, 9, 9, 9])
    assert run(x=np.float32([0, -3]), ids=wrong_ids) == [[0, 3], [-1, -1]]


def test_a_weight_in_the_branch_that_is_not_taken_gets_zeros(cpu, tmp_path):
    then = "r = Sqrt(w) g = Gather(r, ids) p = Mul(g, x)"
    model = on_sign(tmp_path, then, "q = Neg(x)", w=np.float32([0, -1]))
    w = gradwire.constant(model.weights["w"])
    y = model({"x": gradwire.constant(np.float32([-1])), "ids": [0]}, {"w": w})["y"]
    assert [x.tolist() for x in cpu.run([y, gradwire.grad(y, w)])] == [[1], [0, 0]]


def test_branches_of_two_ranks_on_data_are_right_or_refused(cpu, tmp_path):
    model = on_sign(tmp_path, "p = Neg(x)", "q = ReduceSum<keepdims = 0>(x)")
    run, ids = cpu.function(model), np.int64([0])
    assert run({"x": np.float32([1, 2]), "ids": ids})["y"].tolist() == [-1, -2]
    with pytest.raises(InvalidArgumentError, match="these values need the If's other branch"):
        run({"x": np.float32([1, -2]), "ids": ids})


def inner(model, *path):
    graph = model.graph
    for name in path:
        graph = next(x.g for node in graph.node for x in node.attribute if x.name == name)
    return graph


def layers_within():
    """Weights that a Scan takes a row of, that it hands on, and that its branches hold."""
    text = """(float[n, 3] x) => (float[n, 3] y) {
        y, same, count = Scan(x, shared, start, stacked, biases) <num_scan_inputs = 2,
            body = s (float[n, 3] h, float[3, 3] m, float[3] c, float[3, 3] own, float[3] bias)
            => (float[n, 3] next, float[3, 3] m_out, float[3] c_out) {
            m_out = Identity(m)
            c_out = Cos(c)
            a = Gemm(h, own, bias)
            b = Gemm(a, m, c)
            total = ReduceSum<keepdims = 0>(x)
            flag = Greater(total, zero)
            next = If(flag) <then_branch = t () => (float[n, 3] p) { u = MatMul(b, w) p = Tanh(u) },
                             else_branch = e () => (float[n, 3] q) { q = MatMul(b, w) }>
        }>
    }"""
    arrays = {"shared": normal(0, 3, 3) / 2, "stacked": normal(1, 2, 3, 3) / 2}
    arrays |= {"biases": np.zeros((2, 3), "f"), "start": np.zeros(3, "f"), "zero": np.float32(0)}
    model = parsed(text, **arrays)
    for seed, side in enumerate(["then_branch", "else_branch"], 2):
        weight = numpy_helper.from_array(normal(seed, 3, 3) / 2, "w")
        inner(model, "body", side).initializer.append(weight)
    return model


def layers_by_formula(weights, x):
    h, c = x, np.zeros(3)
    for own, bias in zip(weights["stacked"], weights["biases"], strict=True):
        h, c = (h @ own + bias) @ weights["shared"] + c, np.cos(c)
        h = np.tanh(h @ weights["w_1"]) if x.sum() > 0 else h @ weights["w_2"]
    return h


def stepped(function, weights, rate):
    """One step of SGD, by finite differences."""
    weights = {name: x.astype(float) for name, x in weights.items()}

    def slope(name, step):
        after, before = (function(weights | {name: weights[name] + s}) for s in (step, -step))
        return (after - before) / 2e-6

    return {
        name: x
        - rate
        * np.reshape([slope(name, s.reshape(x.shape)) for s in 1e-6 * np.eye(x.size)], x.shape)
        for name, x in weights.items()
    }


def test_weights_within_are_found_trained_and_saved(tmp_path, run, owner):
    path = saved(tmp_path, layers_within())
    reasons = {
        x["name"]: x["reason"] for x in json.loads(run("inspect", path, "--json"))["weights"]
    }
    assert (reasons["stacked"], reasons["biases"]) == ("a layer's weight", "a layer's bias")
    assert reasons["start"].startswith("a fixed start")
    flags = "--name=m", "--loss=mse", "--optimizer=sgd", "--lr=0.1"
    assert "51 parameters train, in 5 of 7" in run("publish", path, *flags)
    model = gradwire.onnx.load(path)
    weights = {name: model.weights[name] for name in model.trainable}
    for x in abs(normal(4, 4, 3)), -abs(normal(5, 2, 3)):
        owner.call("m/train", x=x, labels=x)
        weights = stepped(lambda w, x=x: ((layers_by_formula(w, x) - x) ** 2).mean(), weights, 0.1)
    run("export", path, "--name=m", f"--out={tmp_path}/new.onnx")
    onnx.checker.check_model(tmp_path / "new.onnx", full_check=True)
    again = gradwire.onnx.load(tmp_path / "new.onnx")
    for name, expected in weights.items():
        np.testing.assert_allclose(again.weights[name], expected, 1e-4, 1e-5)
    (theirs,) = ReferenceEvaluator(str(tmp_path / "new.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(theirs, layers_by_formula(weights, x), 1e-4, 1e-5)


def test_adapters_within_a_loop_are_merged(cpu, tmp_path):
    model = gradwire.onnx.lora(gradwire.onnx.load(saved(tmp_path, layers_within())), 1)
    assert model.trainable == ["w_1.lora_A", "w_1.lora_B", "w_2.lora_A", "w_2.lora_B"]
    x, up = abs(normal(0, 2, 3)), normal(1, 3, 1)
    changed = model.weights["w_1"] + (up @ model.weights["w_1.lora_A"]).T
    expected = layers_by_formula(model.weights | {"w_1": changed}, x)
    np.testing.assert_allclose(cpu.run(model({"x": x}, {"w_1.lora_B": up})["y"]), expected, 1e-4)
    gradwire.onnx.save(model, {"w_1.lora_B": up}, tmp_path / "new.onnx")
    np.testing.assert_allclose(
        gradwire.onnx.load(tmp_path / "new.onnx").weights["w_1"], changed, 1e-5
    )


def test_weights_in_the_constant_nodes_of_two_branches(cpu, tmp_path):
    then, otherwise = (
        f"w = Constant<value = float[2, 2] {{{n}, 2, 3, 4}}>() {y} = MatMul(x, w)"
        for n, y in ((5, "p"), (6, "q"))
    )
    model = on_sign(tmp_path, then, otherwise)
    assert [model.weights[name][0, 0] for name in model.trainable] == [5, 6]
    gradwire.onnx.save(
        model, {k: -model.weights[k] for k in model.trainable}, tmp_path / "new.onnx"
    )
    theirs = ReferenceEvaluator(str(tmp_path / "new.onnx"))
    for x, expected in ([1, 1], [8, 6]), ([1, -1], [3, -2]):
        inputs = {"x": np.float32(x), "ids": np.int64([0])}
        assert cpu.function(model)(inputs)["y"].tolist() == expected
        assert (-theirs.run(None, inputs)[0]).tolist() == expected


def test_a_batch_norm_in_a_loop_runs_but_keeps_no_statistics(cpu, tmp_path):
    text = """(float[t, n, 2] x) => (float[t, n, 2] y) {
        y = Scan(x) <num_scan_inputs = 1, body = s (row) => (normed) {
            normed, m, v = BatchNormalization<epsilon = 0.0, training_mode = 1>(row, a, b, c, d)
        }>
    }"""
    vectors = dict(zip("abcd", np.float32([[2, 3], [1, 0], [0, 1], [4, 1]]), strict=True))
    model, x = loaded(tmp_path, text, **vectors), normal(0, 2, 3, 2)
    np.testing.assert_allclose(cpu.run(model({"x": x})["y"]), x * [1, 3] + [1, -3], 1e-5)
    with pytest.raises(InvalidArgumentError, match="training mode within a loop"):
        model({"x": x}, training=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = Scan(x) <num_scan_inputs = 1, body = s (row) => (p) { p = Softmax(row) }>",
        """total = ReduceSum(x) flag = Cast<to = 9>(total)
        y = If(flag) <then_branch = a () => (p) { p = Softmax(x) },
                      else_branch = b () => (q) { h = Neg(x) q = Softmax(h) }>""",
    ],
)
def test_a_softmax_within_does_not_pass_for_logits(tmp_path, run, owner, body):
    path = saved(tmp_path, parsed(f"(float[n, 3] x) => (float[n, 3] y) {{ {body} }}"))
    run("publish", path, "--name=m", "--loss=cross-entropy")
    loss = owner.call("m/evaluate", x=np.log(np.float32([[1, 2, 5]])), labels=[1])["loss"]
    assert loss == pytest.approx(np.log(4))


def tagger(attrs="", dtype=np.float32):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    text = f"""({kind}[n, t, 2] x, int32[n] lengths) => ({kind}[n, 8] y) {{
        all, last = GRU<hidden_size = 8, layout = 1{attrs}>(x, w, r, b, lengths)
        y = Flatten(last)
    }}"""
    shapes = {"w": (1, 24, 2), "r": (1, 24, 8), "b": (1, 48)}
    return parsed(text, **{k: (normal(0, *x) / 3).astype(dtype) for k, x in shapes.items()})


def test_the_padding_of_a_sequence_may_hold_anything(cpu, tmp_path):
    model = gradwire.onnx.load(saved(tmp_path, tagger()))

    @cpu.function
    def run(x, lengths, weights):
        y = model({"x": x, "lengths": lengths}, weights)["y"]
        return y, *gradwire.grad(ops.square(y), weights).values()

    x, lengths = normal(1, 1, 3, 2), np.int32([3])
    padded = np.pad(x, [(0, 0), (0, 2), (0, 0)], constant_values=np.nan)
    for pair in zip(*(run(y, lengths, model.weights) for y in (padded, x)), strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-6, equal_nan=False)
    with pytest.raises(InvalidArgumentError, match=r"\(GRU\)"):
        run(x, np.int32([4]), model.weights)


def test_a_layer_of_16_bits_rounds_once(cpu, tmp_path):
    model = gradwire.onnx.load(saved(tmp_path, tagger(dtype=np.float16)))
    x, lengths = normal(1, 2, 40, 2).astype(np.float16), np.int32([40, 40])
    wide = {k: y.astype("f") for k, y in (model.weights | {"x": x}).items()}
    (expected,) = ReferenceEvaluator(tagger()).run(None, wide | {"lengths": lengths})
    came = cpu.run(model({"x": x, "lengths": lengths})["y"])
    assert came.dtype == np.float16
    np.testing.assert_allclose(came, expected, 2**-11, 1e-6)


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        (', activations = ["Sigmoid", "Swish"]', "an activation is 'Swish', expected one of"),
        (', activations = ["Tanh"]', "expected 2 a direction"),
        (', activations = ["Tanh", "ScaledTanh"]', "expected a number for ScaledTanh"),
        (', direction = "bidirectional"', r"has shape \[1, \d+.*expected \[2, "),
        (", clip = -1.0", "clip is -1.0, expected a number above 0"),
    ],
)
def test_a_faulty_layer_is_refused(tmp_path, attrs, words):
    model = gradwire.onnx.load(saved(tmp_path, tagger(attrs)))
    with pytest.raises(InvalidArgumentError, match=words):
        model({"x": normal(0, 1, 3, 2), "lengths": [3]})


def test_train_teaches_a_recurrent_layer_and_its_new_head(run, owner, tmp_path):
    """The class is the sign of a sequence's first value, so the layer must remember it."""
    x, lengths = normal(1, 128, 5, 2), np.int32(np.arange(128) % 3 + 3)
    labels, data, out = np.int64(x[:, 0, 0] > 0), tmp_path / "data.npz", tmp_path / "tuned.onnx"
    np.savez(data, x=x, lengths=lengths, labels=labels)
    flags = f"--data={data}", f"--out={out}", "--head=2", "--epochs=20", "--lr=0.05"
    assert "Error" not in run("train", saved(tmp_path, tagger()), *flags)
    logits = owner.run(gradwire.onnx.load(out)({"x": x, "lengths": lengths})["logits"])
    assert (logits.argmax(1) == labels).mean() > 0.95
