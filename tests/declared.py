"""The ops' declared examples, as the tests that cover every op use them."""

import os

import numpy as np
import pytest

import gradwire
from gradwire._shared.declarations import FAMILIES, OPS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Role
from gradwire._shared.structure import leaves, map_leaves
from tests.reference import FLOATS

SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
# The GPU report asks for each example again with so many elements, to span many blocks of threads.
_LARGE = int(os.environ.get("GRADWIRE_TEST_ELEMENTS", 0))


def each_op(ops=OPS):
    return pytest.mark.parametrize("op", [OPS[name] for name in ops], ids=list(ops))


def builder(op):
    return getattr(gradwire.ops, op.snake_name)


def examples(op, dtype, size=192, seed=0):
    found = list(op.examples(Draw(np.dtype(dtype), size, seed)))
    if size < _LARGE:
        # Those of a fixed size would only come again.
        known = {describe(op, example) for example in found}
        found += [x for x in examples(op, dtype, _LARGE, seed) if describe(op, x) not in known]
    return found


def is_float(value):
    return getattr(value, "dtype", None) is not None and value.dtype.name in FLOATS


def float_inputs(op, example):
    """By name. A repeated input is a list."""
    found = {x.name: example[x.name] for x in op.inputs if x.role in (Role.VALUES, Role.WIDE)}
    return {name: value for name, value in found.items() if is_float(leaves(value)[0])}


def with_specials(op, example, seed=0, specials=SPECIALS):
    """About a fifth of each float tensor becomes NaN, an infinity, a zero or 1."""
    random = np.random.default_rng(seed)
    if op in FAMILIES["linear_algebra"]:
        # Another number could make a matrix singular, which is an error.
        specials = [x for x in specials if not np.isfinite(x)]
    if not specials:
        return example

    def spoiled(array):
        chosen = random.random(array.shape) < (0.2 if array.ndim else 0)
        return np.where(chosen, random.choice(specials, array.shape).astype(array.dtype), array)

    bounds = ("input_min", "input_max")
    inputs = {k: x for k, x in float_inputs(op, example).items() if k not in bounds}
    return example | map_leaves(spoiled, inputs)


def hidden(client, op, example):
    """The same use, with no size and no axis known before the run."""

    def unknown_shape(x):
        return gradwire.ops.reshape(x, client.put(np.array(x.shape, np.int64)))

    changed = {}
    for input in op.inputs:
        value = example.get(input.name)
        if input.role is Role.INDICES and isinstance(value, (int, list)):
            value = np.array(value, np.int32)
        if value is not None and not input.is_read:
            changed[input.name] = map_leaves(unknown_shape, value)
        elif value is not None and not isinstance(value, gradwire.Expression):
            changed[input.name] = client.put(value)
    return example | changed


def describe(op, example):
    def short(value):
        return f"{value.dtype}{list(value.shape)}" if np.ndim(value) else value

    return (
        f"{op.name} {map_leaves(lambda x: short(x) if isinstance(x, np.ndarray) else x, example)}"
    )
