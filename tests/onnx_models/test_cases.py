"""The onnx package's own node cases, run from the package.

The scope is all of the default domain on gradwire's dtypes, but for the operators named here.
"""

import math
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
from ml_dtypes import finfo
from onnx import TensorProto
from onnx.backend.test.case.node import collect_testcases

import gradwire
import gradwire.onnx
from gradwire import ops
from gradwire._onnx.expanding import every_node
from gradwire._onnx.operators.quantize import NARROW
from gradwire._shared.tensors import EVERY_DTYPE, FLOATS
from tests.caching import remembered
from tests.onnx_files import parsed, steps_of

STRINGS = "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
# Their cases take or give sequences, which only the inside of a graph may hold.
SEQUENCES = """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase
    SequenceInsert SequenceLength SequenceMap SplitToSequence"""
OPTIONALS = "Optional OptionalGetElement OptionalHasElement"
SIGNALS = "BlackmanWindow DFT HammingWindow HannWindow MelWeightMatrix STFT"
QUANTIZED = "ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul"
EXCLUDED = set(f"{STRINGS} {SEQUENCES} {OPTIONALS} {SIGNALS} {QUANTIZED}".split())

INSIDE = "_with_integers_inside"

# Of each operator's cases, CI takes this many.
QUICK = 3
EVERY = pytest.param(math.inf, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])
# BitCast gives bits, and a quantizer's gradient passes through its rounding by design.
WITHOUT_DERIVATIVE = {"BitCast", "DequantizeLinear", "QuantizeLinear"}
# For the operators that the package has no case for with finite floats.
MORE = [
    "(double[3] x) => (double[3] y) { y = Cast<to = 11>(x) }",
    "(double[3] x) => (double[3] y) { y = CastLike(x, x) }",
    "(double[2, 3] x) => (double[2, 3] y) { y = EyeLike(x) }",
    """(double[3] x) => (double[3] y) <int64 n = {4}> {
        y = Loop(n, "", x) <body = b (i, go, v) => (go, w) { s = Sin(v) w = Mul(s, x) }>
    }""",
    """(double[1, 2, 6, 6] x, double[1, 5] r) => (double[] y) {
        y = MaxRoiPool<pooled_shape = [2, 2]>(x, r)
    }""",
    "(double[3] x) => (double[3] y) { y = RandomNormalLike(x) }",
    "(double[3] x) => (double[3] y) { y = RandomUniformLike(x) }",
    """(double[4, 3] x) => (double[3] z, double[4, 3] y) <double[3] start = {1, 2, 3}> {
        z, y = Scan(start, x) <num_scan_inputs = 1, body = b (v, row) => (w, v) { w = Mul(v, row) }>
    }""",
    "(double[3, 4] x) => (double[3, 4] y) { y = Trilu(x) }",
]


class Case(NamedTuple):
    name: str
    proto: onnx.ModelProto
    inputs: list[Any]
    outputs: list[Any]
    rtol: float = 0
    atol: float = 0

    @property
    def kinds(self):
        return [node.op_type for node in every_node(self.proto.graph.node)]

    @property
    def is_expanded(self):
        return "_expanded" in self.name

    @property
    def is_in_scope(self):
        domains = {node.domain for node in every_node(self.proto.graph.node)}
        in_dtypes = all(x.dtype in EVERY_DTYPE for x in self.inputs + self.outputs)
        return in_dtypes and domains <= {"", "ai.onnx"} and EXCLUDED.isdisjoint(self.kinds)

    @property
    def is_random(self):
        """Its expected values come from NumPy's generator."""
        drops = "training_dropout" in self.name and "zero_ratio" not in self.name
        return drops or self.name.startswith("test_bernoulli")

    def loaded(self, folder):
        onnx.save(self.proto, folder / "case.onnx")
        return gradwire.onnx.load(folder / "case.onnx")

    def fed(self, values):
        return dict(zip([x.name for x in self.proto.graph.input], values, strict=True))


def as_array(x):
    x = onnx.numpy_helper.to_array(x) if isinstance(x, TensorProto) else x
    return np.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else np.array(None)


def in_scope(every):
    found = [
        Case(x.name, x.model, *([*map(as_array, part)] for part in x.data_sets[0]), x.rtol, x.atol)
        for x in every
    ]
    return [case for case in map(with_integers_inside, found) if case.is_in_scope]


def with_integers_inside(case):
    """Quantized integers are no inputs or outputs, so the file holds them, or makes floats."""
    is_cast = case.kinds == ["Cast"] and case.inputs[0].dtype in NARROW
    if not is_cast and case.kinds not in (["QuantizeLinear"], ["DequantizeLinear"]):
        return case
    graph, fed, (result,) = case.proto.graph, case.fed(case.inputs), case.outputs
    for value in [x for x in graph.input if fed[x.name].dtype in NARROW]:
        graph.initializer.append(onnx.numpy_helper.from_array(fed.pop(value.name), value.name))
        graph.input.remove(value)
    y, graph.node[0].output[0] = graph.output[0].name, "inner"
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), "one"))
    if result.dtype in NARROW:
        graph.node.append(onnx.helper.make_node("DequantizeLinear", ["inner", "one"], [y]))
        result = result.astype(np.float32)
    else:
        graph.node.append(onnx.helper.make_node("Identity", ["inner"], [y]))
    return case._replace(name=f"{case.name}{INSIDE}", inputs=[*fed.values()], outputs=[result])


@pytest.fixture(scope="module")
def cases():
    """The package takes many seconds to compute their outputs."""
    key = repr([onnx.__version__, np.__version__, EVERY_DTYPE, Path(__file__).read_text()])
    with warnings.catch_warnings(action="ignore"):
        return remembered("onnx", key.encode(), lambda: in_scope(collect_testcases(None)))


def first_of_each(cases, count):
    """An expanded case counts with the plain one that it is named after."""
    kinds, seen = {x.name: x.kinds[0] for x in cases if not x.is_expanded}, Counter()
    for case in cases:
        seen[key := (kinds.get(case.name.partition("_expanded")[0]), case.is_expanded)] += 1
        if seen[key] <= count:
            yield case


def compare(case, results):
    for value, expected in zip(case.proto.graph.output, case.outputs, strict=True):
        came = results[value.name]
        assert (came.dtype, came.shape) == (expected.dtype, expected.shape)
        if case.is_random:
            continue
        if expected.dtype in FLOATS:
            # The reference rounds each step to 16 bits, where gradwire rounds once.
            rtol = max(case.rtol, 2 * float(finfo(expected.dtype).eps))
            np.testing.assert_allclose(came.astype(float), expected.astype(float), rtol, case.atol)
        else:
            np.testing.assert_array_equal(came, expected)
    if case.is_random:
        compare_draws(case, *results.values())


def compare_draws(case, y, mask=None):
    x = case.inputs[0]
    if "bernoulli" in case.name:
        assert set(y.tolist()) <= {0, 1}
    else:
        kept = y != 0 if mask is None else mask
        assert 0 < kept.sum() < kept.size
        np.testing.assert_allclose(y, x * kept / (1 - case.inputs[1]), 1e-6)


def check_outputs(cases, run, folder, *, share):
    """None is wrong, that share is right, and the rest are refused with an operator's name."""
    cases, wrong, refused = list(cases), {}, {}
    for case in cases:
        try:
            compare(case, run(case.loaded(folder), case.fed(case.inputs)))
        except gradwire.InvalidArgumentError as error:
            is_named = any(kind in str(error) for kind in case.kinds)
            (refused if is_named else wrong)[case.name] = str(error)
        except AssertionError as error:
            wrong[case.name] = str(error)
    right = len(cases) - len(wrong) - len(refused)
    print(f"{right} of {len(cases)} cases are right; refused: {list(refused)}")
    assert wrong == {}
    assert right >= share * len(cases) > 0, refused


@pytest.mark.parametrize("count", [QUICK, EVERY])
def test_on_arrays(client, cases, tmp_path, count):
    def run(model, inputs):
        return client.run(model(inputs, training=True))

    check_outputs(first_of_each(cases, count), run, tmp_path, share=0.99)


@pytest.mark.parametrize("count", [QUICK, EVERY])
def test_in_a_function_where_only_the_run_knows_each_input(cpu, cases, tmp_path, count):
    def run(model, inputs):
        return cpu.function(lambda x: model(x, training=True))(inputs)

    check_outputs(first_of_each(cases, count), run, tmp_path, share=0.95)


def test_every_case_of_quantized_integers(cpu, cases, tmp_path):
    def run(model, inputs):
        return cpu.run(model(inputs))

    chosen = [x for x in cases if x.name.endswith(INSIDE)]
    assert sum("int4" in x.name.lower() for x in chosen) >= 4
    check_outputs(chosen, run, tmp_path, share=1)


def in_float64(case):
    """With its values moved off the kinks and ties that cases like, and which of them vary."""
    proto, random = onnx.ModelProto(), np.random.default_rng(0)
    proto.CopyFrom(case.proto)
    (node,), inputs, floats = proto.graph.node, case.fed(case.inputs), {}
    formal = onnx.defs.get_schema(node.op_type, proto.opset_import[0].version).inputs
    for value in proto.graph.input:
        own = formal[min(list(node.input).index(value.name), len(formal) - 1)]
        if inputs[value.name].dtype in FLOATS and own.type_str != "tensor(float)":
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
            inputs[value.name] = inputs[value.name].astype(float)
            # As in torchvision, the corners of regions get no gradient.
            is_fixed = (
                own.differentiation_category.name == "NonDifferentiable" or own.name == "rois"
            )
            floats[value.name] = not is_fixed
    varied = [name for name in floats if floats[name]] or list(floats)
    for name in varied:
        x = inputs[name]
        moved = x * random.uniform(0.98, 0.99, x.shape) + random.uniform(1e-3, 5e-3, x.shape)
        inputs[name] = np.asarray(moved)
    return case._replace(proto=proto, inputs=list(inputs.values())), varied


def is_through_float32(outputs):
    """As are some function bodies, whatever their inputs."""
    steps = steps_of(outputs, "Cast")
    return any(x.inputs[0].dtype == np.float64 and x.attrs["DstT"] == np.float32 for x in steps)


def check_gradients(client, case, folder):
    """Along a random direction for each input. Gives whether there was anything to compare."""
    case, varied = in_float64(case)
    model, inputs, random = case.loaded(folder), case.fed(case.inputs), np.random.default_rng(1)

    def outputs(given):
        found, _ = model._run(
            inputs | given, training=True, seed=gradwire.constant([1, 2], np.int64)
        )
        return [y for y in found.values() if y.dtype in FLOATS]

    wrt = {name: gradwire.constant(inputs[name]) for name in varied}
    try:
        ys = outputs(wrt) if varied else []
    except gradwire.InvalidArgumentError:
        # The tests of outputs count what is refused.
        return False
    values = client.run(ys) if ys else []
    if not any(x.size for x in values) or not all(np.isfinite(x).all() for x in values):
        return False
    # The longer step may cross a kink, and the shorter one drown in rounding.
    lengths, share, eps = [1e-6, 1e-8], 1e-5, 1e-14
    if is_through_float32(ys):
        lengths, share, eps = [1e-3], 1e-3, 1e-7
    upstreams = [random.standard_normal(x.shape) for x in values]
    parts = [ops.cast(y, float) * u for y, u in zip(ys, upstreams, strict=True)]
    # So that an input which no output depends on has a gradient too.
    parts += [ops.select_v2(False, x, 0) for x in wrt.values()]
    gradients = client.run(gradwire.grad(sum(ops.sum_to_shape(x, []) for x in parts), wrt))
    rounding = eps * sum(abs(y * u).sum() for y, u in zip(values, upstreams, strict=True))

    def agrees(name, length):
        x = inputs[name]
        step = length * random.standard_normal(x.shape) * np.clip(abs(x), 0.1, 10) * np.isfinite(x)
        after, before = client.run([outputs({name: np.asarray(x + s)}) for s in (step, -step)])
        change = sum(((a - b) * u).sum() for a, b, u in zip(after, before, upstreams, strict=True))
        terms = np.ravel(gradients[name] * step)
        return abs(change / 2 - terms.sum()) <= share * np.linalg.norm(terms) + rounding

    for name in varied:
        assert any(agrees(name, length) for length in lengths), (case.name, name)
    return True


def takes_and_gives_floats(schema):
    allowed = {x.type_param_str: x.allowed_type_strs for x in schema.type_constraints}
    return all(
        any("tensor(float)" in allowed.get(x.type_str, [x.type_str]) for x in side)
        for side in (schema.inputs, schema.outputs)
    )


def with_gradients(cases):
    yield from (x for x in cases if len(x.kinds) == 1 and not x.is_expanded)
    for text in MORE:
        proto = parsed(text, 22)
        shape = [x.dim_value for x in proto.graph.input[0].type.tensor_type.shape.dim]
        inputs = [np.random.default_rng(2).standard_normal(shape), np.float64([[0, 1, 0, 5, 4]])]
        yield Case(text, proto, inputs[: len(proto.graph.input)], [])


@pytest.mark.parametrize("count", [1, EVERY])
def test_gradients_by_finite_differences(cpu, cases, tmp_path, count):
    schemas = [x for x in onnx.defs.get_all_schemas() if x.domain == "" and x.name not in EXCLUDED]
    wanted = {x.name for x in schemas if takes_and_gives_floats(x)} - WITHOUT_DERIVATIVE
    confirmed = Counter()
    for case in with_gradients(cases):
        if (kind := case.kinds[0]) in wanted and confirmed[kind] < count:
            confirmed[kind] += check_gradients(cpu, case, tmp_path)
    print(f"{confirmed.total()} cases confirm the gradients of {len(+confirmed)} operators")
    assert set(+confirmed) == wanted
