"""What cannot work says why, where, and what to write instead."""

import math
import operator
import re

import numpy as np
import pytest

from gradwire import InvalidArgumentError, constant, ops

X = np.arange(6.0).reshape(2, 3)


def assert_refused(run, line, error, words):
    with pytest.raises(error, match=words) as raised:
        run(line)
    assert str(raised.value).endswith(f"; built at {__file__}:{line.__code__.co_firstlineno}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (lambda x: np.fft.fft(x), r"np\.fft\.fft is not supported"),
        (lambda x: np.linalg.svd(x), r"np\.linalg\.svd is not supported"),
        (lambda x: np.nextafter(x, 1), r"np\.nextafter is not supported"),
        (lambda x: np.add.at(x, 0, 1), r"np\.add\.at is not supported"),
        (lambda x: np.subtract.reduce(x), r"np\.subtract\.reduce is not supported"),
        (lambda x: np.sin(x, out=X.copy()), r"np\.sin: out= is not supported"),
        (lambda x: np.sin(x, X.copy()), r"np\.sin: out= is not supported"),
        (lambda x: operator.iadd(X.copy(), x), "write `a = a \\+ x`"),
        (lambda x: np.add(x, 1, where=X > 0), r"where= is not supported.*np\.where"),
        (lambda x: np.exp(x, dtype="f4"), "dtype= is not supported.*astype"),
        (lambda x: x.max(initial=0), r"np\.max: initial= is not supported"),
        (lambda x: np.sum(x, 0, None, X), r"np\.sum: too many.*keepdims"),
        (lambda x: x.reshape(3, 2, order="F"), "order= is not supported"),
        (lambda x: np.pad(x, 1, "mean"), "mode='mean' is not supported"),
        (lambda x: np.linalg.norm(x, 2), "ord=2 is not supported"),
        (lambda x: np.unique(x, return_counts=True), "return_counts= is not supported"),
        (lambda x: np.quantile(x, x[0, 0]), "q is an expression"),
        (lambda x: x & 1, "bitwise_and: it takes no float64"),
        (lambda x: -(x > 0), "negative: it takes no bool"),
        (lambda x: float(x[0, 0]), r"no value before it runs; client\.run"),
        (lambda x: math.sin(x[0, 0]), "NumPy's functions and not those of math"),
        (lambda x: range(x.argmax()), r"gradwire\.scan for a loop"),
        (lambda x: x.sum().item(), "no value before it runs"),
        (lambda x: operator.setitem(x, 0, 1), r"cannot be changed in place.*np\.where"),
        (lambda x: x.sort(), r"np\.sort\(x\)"),
        (lambda x: len(x[x > 0]), r"known first dimension; x\.shape\[0\]"),
        (lambda x: len(x.sum()), r"has shape \[\]"),
        (lambda x: list(x[x > 0]), r"gradwire\.scan loops"),
        (lambda x: np.zeros(x.shape), r"only the run decides.*zeros_like"),
    ],
)
def test_what_numpy_can_do_and_an_expression_cannot(cpu, line, words):
    assert_refused(lambda line: cpu.function(line)(X), line, TypeError, words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (lambda x: 1 if x.sum() > 0 else 0, r"neither true nor false.*np\.where"),
        (lambda x: max(x.sum(), 0), r"np\.maximum for max"),
        (lambda x: np.array([x, x]), r"np\.stack"),
        (lambda x: X[x.argmax(0)], r"gradwire\.constant\(array\)\[i\]"),
        (lambda x: x + X.astype("f4"), "float32, expected float64.*astype"),
        (lambda x: x.astype(np.uint8), "dtype is uint8"),
        (lambda x: x.sum(2), r"np\.sum: axis is 2, expected an axis in \[-2, 2\)"),
        (lambda x: x.mean((0, -2)), "each axis at most once"),
        (lambda x: x.sum(0.0), "axis is 0.0, expected an integer"),
        (lambda x: x[x], r"an index is float64\[.*expected an integer"),
        (lambda x: x[[0], [0], [0]], "the index takes 3 axes"),
        (lambda x: x[..., [0], ...], r"at most one \.\.\."),
        (lambda x: np.einsum("ij->k", x), "subscripts is 'ij->k'"),
        (lambda x: np.quantile(x, 1.5), r"q is 1\.5"),
        # Only the shapes or the values show these.
        (lambda x: x[[2]], r"is 2, outside"),
        (lambda x: x[:, [-4]], r"is -4, outside"),
        (lambda x: x[[0], [3]], r"is 3, outside"),
        (lambda x: x[[1], [-4]], r"is -4, outside"),
        (lambda x: np.take_along_axis(x, np.array([[3], [0]]), 1), r"is 3, outside"),
        (lambda x: x[:, np.array([True, False])], "boolean mask has shape"),
        (lambda x: x[x.T > 9], "boolean mask has shape"),
        (lambda x: x[:0].max(0), "too short"),
        (lambda x: x[:0].argmin(0), "is 0, expected 1"),
        (lambda x: x.reshape(4, -1), "holds the 6 elements"),
        (lambda x: np.split(x, 2, 1), "2 equal parts"),
        (lambda x: np.tensordot(x, x.T), "b has shape"),
        (lambda x: np.vecdot(x, x[:, :1]), "x2, with its axis last, has shape"),
        (lambda x: np.einsum("ii", x), "both axes 'i'"),
        (lambda x: np.cross(x.T, x.T), "a has shape"),
        (lambda x: np.repeat(x, [1, 2], 1), "a has shape"),
        (lambda x: np.average(x, 1, x[0, :1]), "weights has shape"),
        (lambda x: np.interp(0.5, x[0], x[0, :2]), "fp has shape"),
        (lambda x: np.gradient(x[:1]), "too short"),
        (lambda x: np.bincount(x[0].astype(int) - 1), "is -1, outside"),
        (lambda x: np.linalg.inv(x), "square"),
        (lambda x: np.linalg.solve(0 * x[:, :2], x), "singular"),
    ],
)
def test_a_wrong_line(cpu, line, words):
    def on_a_constant(line):
        return cpu.run(line(constant(X) + 0))

    for run in on_a_constant, lambda line: cpu.function(lambda x: line(x + 0))(X):
        assert_refused(run, line, InvalidArgumentError, words)


def test_keywords_that_ask_for_nothing_pass(cpu):
    x = constant(X)
    assert cpu.run(np.sum(x.reshape(-1, order="C"), out=None, where=True)) == 15


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("matmul", "ops.mat_mul or np.matmul"),
        ("MatMul", "ops.mat_mul"),
        ("add", "ops.add_v2 or np.add"),
        ("reduce_mean", "ops.mean"),
        ("concatenate", "ops.concat_v2 or np.concatenate"),
        ("arctan", "ops.atan or np.arctan"),
        ("top_k", "ops.top_kv2"),
        ("sofmax", "ops.softmax"),
        ("norm", "np.linalg.norm"),
    ],
)
def test_a_near_miss_of_a_builder_gets_a_suggestion(name, meant):
    with pytest.raises(AttributeError, match=f"{name}'; did you mean {re.escape(meant)}"):
        getattr(ops, name)


def test_a_name_that_is_near_nothing_gets_none():
    with pytest.raises(AttributeError, match=r"has no attribute 'zzz'$"):
        ops.zzz  # noqa: B018
