"""The same line on arrays and on expressions gives the same values, shapes and dtypes."""

import inspect
from functools import reduce
from unittest import mock

import numpy as np
import pytest

from gradwire import constant, vmap
from gradwire._numpy.table import FUNCTIONS
from tests.arrays.lines import LINES, MASKING, parts, random_case, single_cases

TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "float16": 2e-2}
slow = pytest.mark.slow


def assert_like_numpy(cases, results):
    for case, result in zip(cases, results, strict=True):
        rights = [np.asarray(part) for part in parts(case.in_numpy())]
        kinds = [[(x.dtype, x.shape) for x in found] for found in (parts(result), rights)]
        assert kinds[0] == kinds[1], str(case)
        for came, right in zip(parts(result), rights, strict=True):
            allowed = max(TOLERANCES.get(x.dtype.name, 0) for x in (right, case.x, *case.ys))
            allowed *= right.dtype.kind == "f"
            assert np.allclose(came, right, allowed, allowed, equal_nan=True), (came, str(case))


def with_known_shapes(client, cases):
    return client.run([case.on(np, *map(constant, (case.x, *case.ys))) for case in cases])


def with_unknown_shapes(client, cases):
    def all_lines(operands):
        return [case.on(np, *own) for case, own in zip(cases, operands, strict=True)]

    return client.function(all_lines)([(case.x, *case.ys) for case in cases])


each_way = pytest.mark.parametrize("run", [with_known_shapes, with_unknown_shapes])


@each_way
@pytest.mark.parametrize(
    ("shape", "dtype", "kind"),
    [
        ((3, 3), "float64", "ties"),
        ((3, 4), "float64", "special"),
        ((2, 3, 4), "float32", "smooth"),
        ((), "float32", "ties"),
        ((0, 3), "float64", "ties"),
        ((3, 4), "int32", "ties"),
        ((3, 3), "bool", "ties"),
        pytest.param((3,), "float64", "special", marks=slow),
        pytest.param((2, 3, 3), "float32", "special", marks=slow),
        pytest.param((4,), "float16", "ties", marks=slow),
        pytest.param((1, 1), "float64", "smooth", marks=slow),
        pytest.param((2, 0), "int32", "ties", marks=slow),
        pytest.param((2, 3, 4), "int64", "ties", marks=slow),
        pytest.param((), "bool", "ties", marks=slow),
    ],
)
def test_each_line(cpu, run, shape, dtype, kind):
    cases = single_cases(LINES, np.random.default_rng(0), shape, dtype, kind)
    assert len(cases) > len(LINES) / 2
    assert_like_numpy(cases, run(cpu, cases))


@each_way
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow) for n in range(1, 10))])
def test_random_lines(cpu, run, seed):
    rng = np.random.default_rng(seed)
    dtypes = ["float64", "float64", "float32", "int32", "int64", "bool"] * 25
    cases = [random_case(rng, LINES, dtype) for dtype in dtypes]
    assert_like_numpy(cases, run(cpu, cases))


@slow
@pytest.mark.parametrize(("shape", "dtype"), [((3, 3), "float64"), ((2, 3, 4), "int32")])
def test_each_line_under_vmap(cpu, shape, dtype):
    lines = [line for line in LINES if line not in MASKING]
    cases = single_cases(lines, np.random.default_rng(0), shape, dtype)
    x, (y,) = cases[0].x, cases[0].ys
    mapped = vmap(lambda x, y: [parts(case.on(np, x, y)) for case in cases])
    results = cpu.function(mapped)(np.stack([x, -x]), np.stack([y, -y]))
    for row, sign in enumerate((1, -1)):
        own = [case._replace(x=sign * x, ys=[sign * y]) for case in cases]
        assert_like_numpy(own, [[part[row] for part in result] for result in results])


def test_every_function_is_in_some_line():
    class Noting(dict):
        def __getitem__(self, name):
            unused.discard(FUNCTIONS[name].names)
            return FUNCTIONS[name]

    unused, rng = {function.names for function in FUNCTIONS.values()}, np.random.default_rng(0)
    with (
        mock.patch("gradwire._numpy.table.FUNCTIONS", Noting(FUNCTIONS)),
        mock.patch("gradwire._numpy.operators.FUNCTIONS", Noting(FUNCTIONS)),
    ):
        for dtype in ("float64", "int32"):
            for case in single_cases(LINES, rng, (3, 3), dtype):
                case.on(np, constant(case.x), constant(case.ys[0]))
    assert not unused


def test_parameters_have_numpys_names_order_and_defaults():
    compared = 0
    for name, function in FUNCTIONS.items():
        try:
            theirs = inspect.signature(reduce(getattr, name.split("."), np)).parameters
        except (AttributeError, ValueError):
            continue
        if any(x.kind in (x.VAR_KEYWORD, x.VAR_POSITIONAL) for x in theirs.values()):
            continue
        compared += 1
        for position, own in enumerate(function.signature.parameters.values()):
            other = (
                theirs[own.name] if own.kind is own.KEYWORD_ONLY else [*theirs.values()][position]
            )
            assert own.name == other.name or own.POSITIONAL_ONLY in (own.kind, other.kind), (
                name,
                own,
            )
            if own.default is not None and isinstance(other.default, (int, float, str)):
                assert own.default == other.default, (name, own)
    assert compared > 100
