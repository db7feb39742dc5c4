"""A batch norm that is spelled out gives what the op gives."""

import numpy as np
import pytest

from gradwire import constant, grad, ops
from tests.reference import assert_close, normal

OPS = {"FusedBatchNormV3", "FusedBatchNormGradV3"}


def block(shape, dtype="float32", **attrs):
    """With a residual and an activation. It gives the op's outputs too."""
    x, other = (constant(normal(shape, dtype, seed)) for seed in (0, 1))
    channels = shape[1] if "data_format" in attrs else shape[-1]
    vectors = [constant(abs(normal((channels,), seed=seed))) for seed in range(2, 6)]
    found = ops.fused_batch_norm_v3(x, *vectors, epsilon=0.01, **attrs)
    y = ops.relu(found.y + other)
    return [y, *found[1:5], *grad(y, [x, other, *vectors], normal(shape, dtype, 6))], found


def check(compiled, plain, results):
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        assert_close(came, right)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "attrs", [{"is_training": False}, {}, {"exponential_avg_factor": 0.25}], ids=str
)
def test_every_output_and_gradient(compiled, plain, last_ops, dtype, attrs):
    for shape in (3, 5, 4, 17), (9, 1):
        check(compiled, plain, block(shape, dtype, **attrs)[0])
        assert OPS.isdisjoint(last_ops())


def test_outside_training_each_direction_is_one_kernel(compiled, last_ops):
    x, other, g = (constant(normal((3, 5, 4, 16), seed=seed)) for seed in range(3))
    vectors = [constant(abs(normal((16,), seed=seed))) for seed in range(4)]
    y = ops.relu(ops.fused_batch_norm_v3(x, *vectors, is_training=False).y + other)
    # The product keeps the two directions apart.
    compiled.run(grad(y @ normal((16, 16)), [x, other, *vectors[:2]], g))
    names = [name for name in last_ops() if "MatMul" not in name and name != "Reshape"]
    assert names.count("BatchNormPart") == 2
    assert set(names) == {"BatchNormPart", "Fused"}
    assert names.count("Fused") <= 2


def test_a_statistic_that_is_only_passed_on_does_not_follow_its_variable(compiled):
    mean, ones = compiled.variable("mean", np.float32([1, 2])), np.ones(2, "f4")
    found = ops.fused_batch_norm_v3(normal((3, 2)), ones, ones, mean, ones, is_training=False)
    copy = compiled.variable("copy", ones)
    compiled.run([found.y, copy.assign(found.batch_mean)])
    compiled.run(mean.assign(mean + 1))
    assert compiled.run(copy).tolist() == [1, 2]


def test_what_cannot_be_spelled_out_stays(compiled, plain, last_ops):
    for results in (
        block((2, 3, 4, 5), data_format="NCHW")[0],
        block((0, 3), is_training=False)[0],
        list(block((4, 3))[1]) + block((4, 3))[0],
    ):
        check(compiled, plain, results)
        assert "FusedBatchNormV3" in last_ops()
