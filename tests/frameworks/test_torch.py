import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch
from gradwire import ops
from tests import reference
from tests.frameworks.functions import (
    ENTRIES,
    IMAGE,
    SPARSE_SUM_GRADIENT,
    TABLE,
    each_smooth_function,
    sparse_sum,
)
from tests.servers import environment, wait_until


def leaf(array):
    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


def test_each_adapter_imports_only_its_framework():
    code = "import sys, gradwire.torch; print({'jax', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment()) == b"set()\n"


@each_smooth_function
def test_gradcheck(cpu, fn, inputs, shape):
    layer, tensors = gradwire.torch.remote(cpu, fn), [leaf(x) for x in inputs]
    assert layer(*tensors).shape == shape
    assert torch.autograd.gradcheck(layer, tensors)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_any_dtype_and_strides_and_backward_twice(cpu, dtype):
    x = torch.tensor(reference.normal((2, 6, 3, 4))).to(getattr(torch, dtype)).requires_grad_()
    y = gradwire.torch.remote(cpu, ops.lrn)(x.permute(0, 2, 3, 1))
    image, output = x.detach().double().permute(0, 2, 3, 1).numpy(), y.detach().double().numpy()
    reference.assert_close(output.astype(dtype), reference.lrn(image))
    # In place, which must not disturb what the backward call reads.
    total = y.mul_(1).sum()
    total.backward(retain_graph=True)
    total.backward(retain_graph=True)
    assert x.grad.dtype == x.dtype
    came = x.grad.permute(0, 2, 3, 1).double().numpy().astype(dtype)
    reference.assert_close(came, 2 * reference.lrn_grad(np.ones_like(image), image, output))


def test_the_server_keeps_tensors_exactly_as_long_as_autograd_does(server, cpu, monkeypatch):
    layer, x = gradwire.torch.remote(cpu, ops.lrn), torch.randn(4, 8, 8, 16, requires_grad=True)

    def residents_become(count):
        wait_until(lambda: server.info().resident_tensors == count)

    with torch.no_grad():
        layer(x)
    layer(x.detach())
    assert not cpu._session.lease._used

    y = layer(x)
    residents_become(2)
    sent, run = [], cpu._session._transport.run
    monkeypatch.setattr(
        cpu._session._transport, "run", lambda p, *a: sent.append(p.array_bytes) or run(p, *a)
    )
    y.backward(torch.ones_like(y))
    assert sent == [x.nbytes]
    residents_become(0)
    with pytest.raises(RuntimeError, match="second time"):
        y.backward(torch.ones_like(y))

    y = layer(x)
    residents_become(2)
    del y
    residents_become(0)


def test_activation_checkpointing(cpu):
    x = leaf(IMAGE)
    checkpoint(gradwire.torch.remote(cpu, ops.lrn), x, use_reentrant=False).sum().backward()
    np.testing.assert_allclose(
        x.grad, reference.lrn_grad(np.ones_like(IMAGE), IMAGE, reference.lrn(IMAGE))
    )


def test_a_sparse_gradient_is_a_sparse_tensor(cpu):
    table = leaf(TABLE)
    gradwire.torch.remote(cpu, sparse_sum)(table, *map(leaf, ENTRIES)).sum().backward()
    assert table.grad.is_sparse
    np.testing.assert_array_equal(table.grad.to_dense(), SPARSE_SUM_GRADIENT)


def test_mistakes_are_named(cpu):
    with pytest.raises(gradwire.InvalidArgumentError, match="fn returned list"):
        gradwire.torch.remote(cpu, lambda x: [x])(torch.ones(1))
    with pytest.raises(gradwire.InvalidArgumentError, match="input 0 is uint8"):
        gradwire.torch.remote(cpu, ops.lrn)(torch.ones(1, dtype=torch.uint8))
