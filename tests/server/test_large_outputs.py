"""Outputs of 16 MiB or more, which some CPUs write past their caches, in pieces of odd lengths."""

import sys
from functools import lru_cache

import numpy as np
import pytest

from gradwire import ops
from tests import reference
from tests.reference import assert_same_bits, normal
from tests.servers import Server

pytestmark = pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])


# The stores work on any CPU, though they pay only on some.
ALWAYS_STREAMING = """
import sys
from gradwire_server.cpu import uncached
from gradwire_server.cli import main

def noted(output, decide=uncached.should_stream):
    if streams := decide(output):
        print("streamed", file=sys.stderr, flush=True)
    return streams

uncached._PAYS, uncached.should_stream = True, noted
main()
"""


@pytest.fixture(scope="module")
def streaming():
    with Server(command=[sys.executable, "-c", ALWAYS_STREAMING]) as server:
        yield server


@pytest.fixture
def cpu(streaming):
    before = streaming.log.count("streamed")
    with streaming.client() as client:
        yield client
    assert streaming.log.count("streamed") > before


@lru_cache(maxsize=1)
def values(dtype):
    # The period is a prime, so that no piece lines up with another.
    return np.resize(normal((100_003,), dtype), (17 << 20) // np.dtype(dtype).itemsize)


def large(dtype, *row_shape, start=0):
    row = np.prod(row_shape)
    rows = (values(dtype).size // row - 2) | 1
    return values(dtype)[start : start + rows * row].reshape(rows, *row_shape)


@pytest.mark.parametrize(("row_shape", "axis"), [((3,), -1), ((7,), 1), ((5, 71), 1), ((1999,), 1)])
def test_quantization(cpu, dtype, row_shape, axis):
    x, g = large(dtype, *row_shape), large(dtype, *row_shape, start=1)
    high = np.linspace(1, 2, row_shape[0]).astype(dtype) if axis == 1 else np.array(1, dtype)
    y, (dx, _, _) = cpu.run(
        [
            ops.quantize_and_dequantize_v4(x, -high, high, range_given=True, axis=axis),
            ops.quantize_and_dequantize_v4_grad(g, x, -high, high, axis=axis),
        ]
    )
    assert_same_bits(y, reference.quantize(x, -high, high, range_given=True, axis=axis))
    assert_same_bits(dx, reference.quantize_grad(g, x, -high, high, axis))


@pytest.mark.parametrize("count", [2, 6])
def test_add(cpu, dtype, count):
    x = np.rint(large(dtype, 3))
    assert_same_bits(cpu.run(ops.add_n([x] * count)), count * x)


@pytest.mark.parametrize("width", [3, 83, 509])
def test_segment_gradient(cpu, dtype, width):
    expected, grad = np.zeros_like(large(dtype, width)), normal((999, width), dtype)
    indices = np.linspace(0, len(expected) - 1, 999).astype(np.int64)
    expected[indices] += grad
    came = cpu.run(ops.sparse_segment_sum_grad(grad, indices, np.arange(999), len(expected)))
    assert_same_bits(came, expected)
