"""Seeded random cases of the heavy ops against TensorFlow, but for docs/ops.md's differences."""

import os

import numpy as np
import pytest
import tensorflow as tf

from gradwire import ops
from gradwire._shared.declarations import OPS
from gradwire._shared.structure import leaves, map_leaves
from tests.reference import FLOATS, NUMBERS, TOLERANCE, assert_same_bits
from tests.windows import pick

CASES = int(os.environ.get("CONFORMANCE_CASES", 300))


def values(random, shape, dtype, scale=1.0):
    return np.asarray(random.normal(0, 100 if "int" in dtype else scale, shape)).astype(dtype)


def some_shape(random, rank):
    return tuple(0 if random.random() < 0.03 else int(random.integers(1, 8)) for _ in range(rank))


@np.errstate(over="ignore")
def tensorflow(op, inputs, attrs, through=None):
    """Runs the op, if need be through another float type, and gives NumPy arrays."""
    floats = [x.dtype for x in leaves(inputs) if x.dtype.name in FLOATS]
    if through is None and floats and floats[0].itemsize == 2:
        through = np.float32

    def cast(array, dtype):
        return (
            np.asarray(array).astype(dtype)
            if through and array.dtype.name in FLOATS
            else np.asarray(array)
        )

    outputs = getattr(tf.raw_ops, op)(
        **map_leaves(lambda x: tf.constant(cast(x, through)), inputs), **attrs
    )
    return [cast(np.asarray(x), floats and floats[0]) for x in leaves(outputs)]


def quantize(op, random):
    dtype, shape = pick(random, *FLOATS), some_shape(random, random.integers(5))
    scale, axis = pick(random, 1e-3, 1.0, 1.0, 300.0), int(random.integers(-1, len(shape)))
    x = values(random, shape, dtype, scale)
    low, high = np.sort(
        values(random, (2, *shape[axis:][: axis >= 0]), dtype, 2 * scale).astype(float), 0
    ).astype(dtype)
    inputs, attrs = (
        {"input": x, "input_min": np.asarray(low), "input_max": np.asarray(high)},
        {"axis": axis},
    )
    given = "Grad" in op or random.random() < 0.6
    if given and x.size and random.random() < 0.3:
        x.flat[random.integers(x.size, size=4)] = np.nan, np.inf, -np.inf, np.asarray(high).flat[0]
    if "Grad" in op:
        inputs["gradients"] = values(random, shape, dtype)
        return inputs, attrs, tensorflow(op, inputs, attrs)
    attrs |= {
        "range_given": bool(given),
        "signed_input": pick(random, True, False),
        "narrow_range": pick(random, True, False),
        "num_bits": pick(random, 8, 4, int(random.integers(1, 62))),
        "round_mode": pick(random, "HALF_UP", "HALF_TO_EVEN"),
    }
    if not (given and axis >= 0):
        return inputs, attrs, tensorflow(op, inputs, attrs)
    expected = np.empty_like(x)
    for channel in range(shape[axis]):
        parts = {
            name: np.take(value, channel, axis if name == "input" else 0)
            for name, value in inputs.items()
        }
        np.moveaxis(expected, axis, 0)[channel] = tensorflow(op, parts, attrs | {"axis": -1})[0]
    return inputs, attrs, [expected]


def lrn(op, random):
    dtype, shape = pick(random, *FLOATS), (*some_shape(random, 3), pick(random, 1, 3, 17, 96, 400))
    attrs = {
        "depth_radius": pick(random, 0, 1, 2, 5, 30),
        "bias": random.uniform(1, 3),
        "alpha": pick(random, 1e-4, 0.1, random.random()),
        "beta": pick(random, 0.5, 0.75, 1.0, random.uniform(0, 1.5)),
    }
    x = values(random, shape, dtype)
    (y,) = tensorflow("LRN", {"input": x}, attrs, np.float32)
    if op == "LRN":
        return {"input": x}, attrs, [y]
    inputs = {"input_grads": values(random, shape, dtype), "input_image": x, "output_image": y}
    return inputs, attrs, tensorflow(op, inputs, attrs, np.float32)


def segment(op, random):
    dtype, row = pick(random, *FLOATS), some_shape(random, random.integers(3))
    rows, segments, count = (int(random.integers(1, most)) for most in (50, 20, 200))
    indices, ids = (
        random.integers(0, n, count).astype(pick(random, "i4", "i8")) for n in (rows, segments)
    )
    if "Grad" in op:
        size = "dense_output_dim0" if "V2" in op else "output_dim0"
        # TensorFlow takes the number of segments from the last id.
        ids[-1] = segments - 1
        inputs = {"grad": values(random, (segments, *row), dtype), size: np.int32(rows)}
    else:
        inputs, ids = {"data": values(random, (rows, *row), dtype)}, np.sort(ids)
        if random.random() < 0.5:
            inputs["num_segments"], op = np.int32(segments + 2), f"{op}WithNumSegments"
    inputs |= {"indices": indices, "segment_ids": ids}
    return inputs, {}, tensorflow(op, inputs, {})


def fill(op, random):
    dtype, rows, count = (
        pick(random, *NUMBERS),
        int(random.integers(1, 40)),
        int(random.integers(60)),
    )
    if "Grad" in op:
        inputs = {
            "reverse_index_map": random.integers(0, rows, count),
            "grad_values": values(random, rows, dtype),
        }
    else:
        rank = int(random.integers(1, 4))
        inputs = {
            "indices": pick(random, np.asarray, lambda x: np.sort(x, 0))(
                random.integers(0, rows, (count, rank))
            ),
            "values": values(random, count, dtype),
            "dense_shape": np.full(rank, rows),
            "default_value": values(random, (), dtype),
        }
    return inputs, {}, tensorflow(op, inputs, {})


def add(op, random):
    dtype, shape = pick(random, *NUMBERS), some_shape(random, random.integers(4))
    inputs = {"inputs": [values(random, shape, dtype) for _ in range(random.integers(1, 12))]}
    return inputs, {}, tensorflow(op, inputs, {})


FAMILIES = {
    "QuantizeAndDequantizeV4": quantize,
    "LRN": lrn,
    "SparseSegment": segment,
    "SparseFill": fill,
    "AddN": add,
}
HEART = [name for name, op in OPS.items() if name.startswith(tuple(FAMILIES)) and not op.own]


@pytest.mark.parametrize("op", HEART)
def test_agrees_with_tensorflow(cpu, op):
    (make,) = (make for prefix, make in FAMILIES.items() if op.startswith(prefix))
    for seed in range(CASES):
        inputs, attrs, expected = make(op, np.random.default_rng(seed))
        results = leaves(cpu.run(getattr(ops, OPS[op].snake_name)(**inputs, **attrs)))
        for came, right in zip(results, expected, strict=True):
            try:
                if op == "QuantizeAndDequantizeV4":
                    right = with_finite_outputs(inputs["input"], came, right)
                assert_agrees(op, came, right)
            except AssertionError as error:
                error.add_note(
                    f"seed {seed}: {attrs} {map_leaves(lambda x: (x.dtype.name, x.shape), inputs)}"
                )
                raise


def with_finite_outputs(x, came, right):
    """Where TensorFlow overflows, gradwire must give a finite number, and elsewhere the same."""
    overflows = ~np.isnan(x) & ~np.isfinite(right)
    assert np.isfinite(came[overflows]).all()
    return np.where(overflows, came, right)


def assert_agrees(op, came, right):
    if op.startswith("Quantize") or op == "SparseFillEmptyRows" or came.dtype.name not in FLOATS:
        return assert_same_bits(came, right)
    assert (came.dtype, came.shape) == (right.dtype, right.shape)
    # TensorFlow rounds too. Its LRN has only float32, and keeps a running sum along each row.
    share = max(2 * TOLERANCE[came.dtype.name], 1e-4 if op.startswith("LRN") else 0)
    # The terms of a sum are about 1, however small the sum turns out.
    allowed = share * np.abs(right.astype(float)).max(initial=1)
    np.testing.assert_allclose(came.astype(float), right.astype(float), rtol=0, atol=allowed)
