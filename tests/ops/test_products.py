"""Matrix products of every kind of shape. Their elements are small integers, so sums are exact."""

import platform

import numpy as np
import pytest

from gradwire import ops
from tests.reference import assert_same_bits, normal
from tests.servers import Server

FLAGS = [(False, False), (False, True), (True, False), (True, True)]
# The batch, the rows, the depth and the columns.
SHAPES = {
    "a small b": (1, 1000, 30, 41),
    "b in place": (1, 203, 1300, 48),
    "tall": (1, 503, 130, 101),
    "wide": (1, 101, 130, 503),
    "wide, with rows to share": (1, 530, 400, 541),
    "layers of the depth": (1, 131, 2400, 133),
    "panels of b": (1, 1001, 1100, 490),
    "panels of a": (1, 490, 1100, 501),
    "parts of the depth": (1, 23, 5001, 19),
    "parts in place": (1, 23, 5001, 32),
    "rounds of parts": (1, 2, 600_001, 3),
    "a dot product": (1, 1, 100_003, 1),
    "a row": (1, 1, 301, 1203),
    "a short row": (1, 1, 100, 5001),
    "a column": (1, 1203, 301, 1),
    "an outer product": (1, 301, 1, 1203),
    "tiny matrices": (3001, 3, 2, 5),
    "deep matrices": (3, 7, 2500, 50),
    "large matrices": (2, 400, 400, 401),
}


def operands(draw, shape, flip_a, flip_b):
    batch, rows, depth, columns = shape
    a = draw((batch, depth, rows) if flip_a else (batch, rows, depth))
    return a, draw((batch, columns, depth) if flip_b else (batch, depth, columns))


def check(client, shape, flags, dtype=np.float32, spoil=lambda a, b: None):
    random = np.random.default_rng(shape)
    given = operands(lambda x: random.integers(-3, 4, x, np.int8).astype(dtype), shape, *flags)
    a, b = (x.swapaxes(1, 2) if flip else x for x, flip in zip(given, flags, strict=True))
    spoil(a, b)
    came = client.run(ops.batch_mat_mul_v2(*given, adj_x=flags[0], adj_y=flags[1]))
    with np.errstate(invalid="ignore"):
        expected = a.astype(np.float32) @ b.astype(np.float32)
    np.testing.assert_array_equal(came, expected.astype(dtype), f"{shape} {flags}", strict=True)


def check_random_shapes(client, dtype, count):
    random = np.random.default_rng(7)
    sizes = [1, 1, 2, 3, 5, 6, 7, 8, 9, 15, 16, 17, 31, 48, 49, 64, 65, 100, 130]
    for turn in range(count):
        shape = int(random.choice([1, 1, 3])), *random.choice(sizes, 3).tolist()
        check(client, shape, FLAGS[turn % 4], dtype)


@pytest.mark.parametrize("name", SHAPES)
def test_each_way_of_cutting_a_product(cpu, name):
    for flags in FLAGS:
        check(cpu, SHAPES[name], flags)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_the_edges_of_tiles(cpu, dtype):
    check_random_shapes(cpu, dtype, 60)


@pytest.mark.parametrize("name", ["tall", "wide", "parts of the depth", "a row", "a column"])
def test_what_is_not_finite_stays_in_its_row_or_column(cpu, name):
    def spoil(a, b):
        a[0, -1, 0], b[0, -1, -1] = np.nan if a.shape[1] > 1 else 1, np.inf if b.shape[2] > 1 else 1

    for flags in FLAGS:
        check(cpu, SHAPES[name], flags, spoil=spoil)


def test_a_long_sum_keeps_its_precision(cpu):
    x = np.full((1, 1 << 22), 0.1, np.float32)
    came = cpu.run(ops.mat_mul(x, x, transpose_b=True))
    np.testing.assert_allclose(came, np.square(x, dtype=np.float64).sum(), rtol=1e-4)


def test_the_bits_ignore_the_workers_and_replay(cpu):
    products = [
        ops.batch_mat_mul_v2(*operands(normal, SHAPES[name], flip, False), adj_x=flip)
        for name in ("tall", "wide", "layers of the depth", "parts of the depth", "a row")
        for flip in (False, True)
    ]
    expected = cpu.run(products)
    with Server("--workers=5") as server, server.client() as client:
        for _ in range(3):
            for came, first in zip(client.run(products), expected, strict=True):
                assert_same_bits(came, first)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 CPU")
def test_a_cpu_without_avx():
    oldest = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    with Server(env=oldest) as server, server.client() as client:
        check_random_shapes(client, np.float32, 60)
        for name in "tall", "wide", "parts of the depth":
            for flags in FLAGS:
                check(client, SHAPES[name], flags)
