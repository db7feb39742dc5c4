"""Operators that follow indices or rearrange, with sizes that only the run knows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import gradwire.onnx
from gradwire import InvalidArgumentError
from tests.onnx_files import loaded, normal, parsed, saved, steps_of

TYPES = {"float64": "double", "float32": "float"}


def one_node(node, inputs, fixed=False):
    """Every size is left open, but the length of a tuple of indices or of a list of axes."""

    def declared(name, x):
        is_open = [not fixed] * x.ndim
        if x.dtype.kind == "i" and x.ndim and (x.ndim == 1 or "ND" in node):
            is_open[-1] = False
        dims = ", ".join("?" if free else str(n) for n, free in zip(x.shape, is_open, strict=True))
        return f"{TYPES.get(x.dtype.name, x.dtype.name)}{f'[{dims}]' * bool(dims)} {name}"

    names = ", ".join(declared(*pair) for pair in inputs.items())
    return parsed(f"({names}) => (y) {{ y = {node}({', '.join(inputs)}) }}", 24)


def named(*arrays):
    return {f"x{i}": np.asarray(x) for i, x in enumerate(arrays)}


def run(client, folder, node, *arrays):
    inputs = named(*arrays)
    model = gradwire.onnx.load(saved(folder, one_node(node, inputs)))
    return client.function(model)(inputs)["y"]


def check(client, folder, node, arrays, formula=None, fixed=False):
    """The values, and the gradient along a random direction."""
    inputs = named(*arrays)
    proto = one_node(node, inputs, fixed)
    model, reference = gradwire.onnx.load(saved(folder, proto)), ReferenceEvaluator(proto)
    floats = [name for name, x in inputs.items() if x.dtype.kind == "f"]

    def expected(step=0.0):
        moved = inputs | {k: inputs[k] + step * normal(9, *inputs[k].shape) for k in floats}
        return formula(*moved.values()) if formula else reference.run(None, moved)[0]

    @client.function
    def both(inputs, upstream):
        y = model(inputs)["y"]
        return y, gradwire.grad(y, [inputs[name] for name in floats], upstream)

    upstream = doubles(8, *np.shape(expected()))
    y, gradients = both(inputs, upstream)
    np.testing.assert_allclose(y, expected(), 1e-12, 1e-12, strict=True)
    slope = np.vdot(expected(2**-20) - expected(-(2**-20)), upstream) * 2**19
    assert sum(np.vdot(x, normal(9, *x.shape)) for x in gradients) == pytest.approx(
        slope, 1e-6, 1e-6
    )


def doubles(seed, *shape):
    return np.asarray(normal(seed, *shape), float)


X, ROWS = doubles(0, 3, 4, 2), np.array([[2, -1], [0, 1], [-1, 3], [1, 1]])
PLACES = np.random.default_rng(0).integers(-4, 4, (2, 5, 2))
REDUCTIONS = ["none", "add", "mul", "max", "min"]
CASES = [
    ("GatherND", X, ROWS),
    ("GatherND", X, ROWS[:0]),
    ("GatherND", X, [1, -2, 0]),
    ("GatherND<batch_dims = 1>", X, [[[3], [-4]], [[0], [0]], [[1], [2]]]),
    *((f'ScatterND<reduction = "{x}">', X, ROWS, doubles(1, 4, 2)) for x in REDUCTIONS),
    ("ScatterND", X, ROWS[:0], doubles(1, 0, 2)),
    *(
        (f'ScatterElements<axis = -2, reduction = "{x}">', X, PLACES, doubles(1, 2, 5, 2))
        for x in REDUCTIONS
    ),
    ("TensorScatter", X, doubles(1, 3, 2, 2)),
    ("TensorScatter", X, doubles(1, 3, 2, 2), [0, 2, 1]),
    ('TensorScatter<mode = "circular">', X, doubles(1, 3, 3, 2), [3, 0, 6]),
    ("ReverseSequence", X, [3, 1, 2, 3]),
    ("ReverseSequence<batch_axis = 0, time_axis = 1>", X, [4, 1, 2]),
    ("Tile", X, [2, 1, 3]),
    ("Tile", X, [2, 0, 3]),
    ("Trilu", X, -1),
    ("Trilu<upper = 0>", X),
    ("OneHot<axis = 1>", ROWS, 3, doubles(1, 2)),
    ("Unsqueeze", X, [4, -5]),
    ("Squeeze", X[:1, :, :1], [-1, 0]),
    ("Slice", X, [-1, 1], [-9, 3], [2, 0], [-1, 1]),
    ("Pad", X, [1, 0, 2, 3], 0.5, [-1, 1]),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_values_and_gradients(cpu, tmp_path, case):
    check(cpu, tmp_path, case[0], case[1:])


def test_indices_of_elements_may_cover_a_part_of_the_other_axes(cpu, tmp_path):
    def formula(x, places):
        return np.take_along_axis(x[:2], places, 1)

    check(cpu, tmp_path, "GatherElements<axis = 1>", [X, PLACES], formula)


@pytest.mark.parametrize(
    ("words", "case"),
    [
        (r"is 4, outside \[0, 4\)", ("GatherND", X, [[0, 4]])),
        ("is -5", ("GatherND", X, [[2, -5]])),
        ("is 2", ("GatherElements<axis = 2>", X, [[[2]]])),
        ("indices has shape", ("GatherElements", X, np.zeros((1, 5, 2), int))),
        ("is -4", ("ScatterND", X, [[-4]], X[:1])),
        ("updates has shape", ("ScatterND", X, [[1]], X[:1].reshape(1, 2, 4))),
        ("is 4", ("ScatterElements<axis = 1>", X, [[[4]]], [[[1.0]]])),
        ("is 3", ("TensorScatter", X, X[:, :2], [0, 3, 0])),
        ("is 4", ("ReverseSequence", X, [1, 1, 4, 1])),
        ("is 4", ("Unsqueeze", X, [4])),
        ("is 2", ("Unsqueeze", X, [1, -4])),
        ("the input of Squeeze", ("Squeeze", X, [1])),
        ("negative", ("Tile", X, [1, -1, 1])),
        ("an operand of Einsum", ('Einsum<equation = "abc,dbc">', X, X.reshape(3, 2, 4))),
        ("both axes 'a'", ('Einsum<equation = "baa">', X)),
        ("a label for each axis", ('Einsum<equation = "ab">', X)),
        ("for 1 inputs", ('Einsum<equation = "abc,a">', X)),
        ("each once", ('Einsum<equation = "abc->aa">', X)),
    ],
)
def test_what_is_out_of_range_or_misshapen_is_an_error(cpu, tmp_path, words, case):
    with pytest.raises(InvalidArgumentError, match=words):
        run(cpu, tmp_path, *case)


def test_flags_are_moved_and_reduced(cpu, tmp_path):
    flags = np.array([True, False, False])
    came = run(cpu, tmp_path, 'ScatterND<reduction = "add">', flags, [[0], [1]], [True, True])
    assert came.tolist() == [True, True, False]
    assert run(cpu, tmp_path, "Trilu", np.ones((2, 2), bool)).tolist() == [[1, 1], [0, 1]]


@st.composite
def equations(draw):
    terms = draw(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=4))
    lengths = {x: draw(st.sampled_from([2, 3, 2, 3, 1, 0])) for x in "abcD"}
    shapes = [[lengths[x] for x in term] for term in terms]
    present = draw(st.permutations(sorted(set("".join(terms)))))
    output = "".join(present[: draw(st.integers(0, 4))])
    if draw(st.booleans()):
        output = f"...{output}"
        for i, term in enumerate(terms):
            at = draw(st.integers(0, len(term)))
            shapes[i][at:at] = draw(st.sampled_from([[], [3], [2, 1], [1, 3]]))
            terms[i] = f"{term[:at]}...{term[at:]}"
    return ",".join(terms) + draw(st.sampled_from([f" -> {output}"] * 3 + [""])), shapes


@given(equations(), st.booleans())
def test_einsum_is_numpys(server, tmp_path_factory, drawn, fixed):
    (equation, shapes), folder = drawn, tmp_path_factory.mktemp("einsum")
    arrays = [doubles(i, *shape) for i, shape in enumerate(shapes)]
    with server.client() as client:
        node = f'Einsum<equation = "{equation}">'
        check(client, folder, node, arrays, lambda *x: np.einsum(equation, *x), fixed)


def test_einsum_takes_the_small_products_first(tmp_path):
    text = """(float[90, 2] a, float[2, 90] b, float[90, 3] c) => (y) {
        y = Einsum<equation = "ij,jk,kl->il">(a, b, c)
    }"""
    inputs = {"a": normal(0, 90, 2), "b": normal(1, 2, 90), "c": normal(2, 90, 3)}
    first, _ = steps_of(loaded(tmp_path, text)(inputs), "BatchMatMulV2")
    assert first.specs[0].size == 6
