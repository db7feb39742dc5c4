import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch
from gradwire import ops
from gradwire._connection import transport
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

    def counting(program, *rest):
        sent.append(sum(map(transport._inline_bytes, program.arguments)))
        return run(program, *rest)

    monkeypatch.setattr(cpu._session._transport, "run", counting)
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
    with pytest.raises(gradwire.InvalidArgumentError, match="LRN: input is uint8"):
        gradwire.torch.remote(cpu, ops.lrn)(torch.ones(1, dtype=torch.uint8))


def test_indices_of_any_integer_dtype(cpu):
    table, entries = leaf(TABLE), [leaf(x).to(torch.uint8) for x in ENTRIES]
    gradwire.torch.remote(cpu, ops.sparse_segment_sum)(table, *entries).sum().backward()
    np.testing.assert_array_equal(table.grad, SPARSE_SUM_GRADIENT)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    "use",
    [
        lambda remote, x, hidden: remote(lambda e: ops.add_n([e, hidden]))(x),
        lambda remote, x, hidden: remote(lambda e, rest: ops.add_n([e, *rest]))(x, [hidden]),
        lambda remote, x, hidden: remote(lambda e, rest: ops.add_n([e, rest["a"]]))(
            x, {"a": hidden}
        ),
    ],
    ids=["closed over", "in a list", "in a dict"],
)
def test_a_parameter_gets_its_gradient_however_it_reaches_the_function(cpu, use, shape):
    x, parameter = torch.ones(shape), torch.nn.Parameter(torch.full(shape, 2.0))
    y = use(partial(gradwire.torch.remote, cpu), x, parameter)
    y.backward(5 * x)
    assert torch.equal(y, 3 * x)
    assert torch.equal(parameter.grad, 5 * x)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_gradient_that_would_be_lost_is_an_error(cpu, shape):
    parameter = torch.nn.Parameter(torch.ones(shape))
    with pytest.raises(gradwire.InvalidArgumentError, match="its gradient would be lost"):
        gradwire.torch.remote(cpu, lambda e: ops.add_n([e, [parameter]]))(torch.ones(1, *shape))


@pytest.mark.parametrize(
    "differentiate",
    [lambda loss, x: loss.backward(), torch.autograd.grad],
    ids=["backward", "grad"],
)
def test_a_gradient_penalty_is_an_error(cpu, differentiate):
    x = leaf(IMAGE)
    y = gradwire.torch.remote(cpu, ops.lrn)(x).sum()
    (gradient,) = torch.autograd.grad(y, x, create_graph=True)
    expected = reference.lrn_grad(np.ones_like(IMAGE), IMAGE, reference.lrn(IMAGE))
    np.testing.assert_allclose(gradient.detach(), expected)
    with pytest.raises(gradwire.GradwireError, match="cannot be differentiated again"):
        differentiate(y + gradient.square().sum(), x)


class Doubling(torch.nn.Module):
    def __init__(self, client):
        super().__init__()
        self.layer = gradwire.torch.remote(client, lambda e: ops.add_n([e, e]))

    def forward(self, x):
        return self.layer(x) + 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: make_fx(model)(x),
        lambda model, x: make_fx(model, pre_dispatch=True)(x),
        lambda model, x: torch.export.export(model, (x,), strict=False),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.onnx.export(model, (x,), io.BytesIO(), dynamo=False),
    ],
    ids=["make_fx", "pre-dispatch", "export", "symbolic_trace", "onnx"],
)
def test_a_capture_that_would_freeze_the_answer_is_an_error(cpu, capture):
    with pytest.raises(gradwire.GradwireError, match="cannot be traced"):
        capture(Doubling(cpu), torch.ones(2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "capture",
    [torch.jit.trace, lambda model, x: torch.compile(model, backend="aot_eager")],
    ids=["jit.trace", "compile"],
)
def test_a_capture_that_calls_back_gives_new_answers(cpu, capture):
    captured = capture(Doubling(cpu), torch.ones(2))
    for value in (1.0, 5.0):
        x = torch.full((2,), value, requires_grad=True)
        (y := captured(x)).sum().backward()
        assert (y.tolist(), x.grad.tolist()) == ([2 * value] * 2, [2, 2])
