"""A published model's jvp and jacobian are PyTorch's."""

import pytest
import torch
from torch.autograd import functional

from gradwire._onnx.publishing import Publisher
from gradwire._onnx.recipe import Recipe
from tests.frameworks.test_onnx_pytorch import assert_same, convnet, exported, mlp, transformer


@pytest.mark.parametrize("make", [mlp, convnet, transformer])
def test_at_two_batch_sizes(owner, tmp_path, make):
    torch.manual_seed(0)
    module, (first, *others) = make()
    model = exported(module.eval(), first, tmp_path / "model.onnx", dynamo=False)
    Publisher(owner, model, "m", Recipe()).with_variables(replace=False)
    for shape in others:
        x, tangent = torch.randn(2, *shape)
        expected = functional.jacobian(module, x)
        assert_same(owner.call("m/jacobian", x=x.numpy()), {"jacobian/x": expected.numpy()})
        came = owner.call("m/jvp", x=x.numpy(), **{"tangent/x": tangent.numpy()})
        assert_same(came, {"tangent/y": torch.tensordot(expected, tangent, x.ndim).numpy()})
