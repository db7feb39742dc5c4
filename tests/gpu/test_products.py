"""What cuBLAS is asked for: factors of 16 bits as they are, and TF32 only on request."""

import numpy as np
import pytest

import gradwire
from gradwire import ops
from harness.emulator.cublas import in_tf32
from tests import devices
from tests.gpu.cards import started
from tests.reference import assert_same_bits, normal

pytestmark = pytest.mark.skipif(bool(devices.why_missing("emulated")), reason="needs CuPy and g++")


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    with started(tmp_path_factory.mktemp("hopper")) as card:
        yield card


def convolved(x, filter):
    """With both gradients, for an upstream gradient of ones."""
    x, filter = gradwire.constant(x), gradwire.constant(filter)
    y = ops.conv2d(x, filter, strides=[1, 1, 1, 1], padding="SAME")
    return [y, *gradwire.grad(y, [x, filter])]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_go_to_cublas_as_they_are_and_are_rounded_once(hopper, dtype):
    # Such sums are exact in float32, and far past the integers that 16 bits hold.
    chance = np.random.default_rng(0)
    shapes = (3, 900), (900, 5), (2, 6, 7, 16), (3, 3, 16, 40), (1, 1, 16, 40)
    a, b, x, wide, point = (chance.integers(0, 12, shape).astype(np.float32) for shape in shapes)

    def results(dtype):
        a_, b_, x_, *filters = (array.astype(dtype) for array in (a, b, x, wide, point))
        return client.run([ops.mat_mul(a_, b_), *(y for f in filters for y in convolved(x_, f))])

    with hopper.server.client(timeout=300) as client:
        exact, rounded = results("float32"), results(dtype)
        assert hopper.counts(results, dtype)["products of 16 bits"] == 7
    assert_same_bits(exact[0], a @ b)
    for came, right in zip(rounded, exact, strict=True):
        assert_same_bits(came, right.astype(dtype))


@pytest.mark.slow
def test_a_card_without_bfloat16_gets_float32(tmp_path):
    a = np.float32([[1, 2], [3, 4]])
    with started(tmp_path, EMULATOR_CAPABILITY="75") as card, card.server.client() as client:
        product = client.run(ops.mat_mul(*[a.astype("bfloat16")] * 2), timeout=300)
    assert_same_bits(product, (a @ a).astype("bfloat16"))


def test_tf32_is_off_unless_it_is_asked_for(hopper, tmp_path):
    x, one = normal((4, 4)), np.eye(4, dtype=np.float32)
    with started(tmp_path, "--tf32") as asked:
        for card, right in (hopper, x), (asked, in_tf32(x)):
            with card.server.client(timeout=300) as client:
                for _ in range(2):
                    assert_same_bits(client.run(ops.neg(ops.mat_mul(ops.neg(x), one))), right)
                wide = x.astype(float)
                assert_same_bits(client.run(ops.mat_mul(wide, np.eye(4))), wide)
