import io
import itertools
import subprocess
import sys
from collections import OrderedDict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map, tree_structure
from torch.utils.checkpoint import checkpoint

import gradwire
import gradwire.torch
from gradwire import ops
from gradwire._connection import transport
from harness.servers import environment, wait_until
from tests import reference
from tests.frameworks.functions import (
    ENTRIES,
    IMAGE,
    PLAIN,
    SPARSE_SUM_GRADIENT,
    TABLE,
    assert_updates_are_refused,
    each_smooth_function,
    keeping_what_it_gets,
    sparse_sum,
)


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
    assert torch.autograd.gradgradcheck(layer, tensors)
    forward = {"fast_mode": True, "check_undefined_grad": False}
    assert torch.autograd.gradcheck(layer, tensors, check_forward_ad=True, **forward)
    assert torch.autograd.gradgradcheck(layer, tensors, check_fwd_over_rev=True, **forward)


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
    with pytest.raises(gradwire.InvalidArgumentError, match="fn returned 2, expected an expr"):
        gradwire.torch.remote(cpu, lambda x: [x, 2])(torch.ones(1))
    with pytest.raises(gradwire.InvalidArgumentError, match="fn returned None"):
        gradwire.torch.remote(cpu, lambda x: None)(torch.ones(1))
    with pytest.raises(gradwire.InvalidArgumentError, match="input 'x' is complex64"):
        gradwire.torch.remote(cpu, lambda x: x)(x=[torch.ones(1) * 1j])
    with pytest.raises(gradwire.InvalidArgumentError, match="fn is 3, expected a function"):
        gradwire.torch.remote(cpu, 3)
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
        lambda remote, x, hidden: remote(lambda e: e + ops.squeeze([hidden], axis=[0]))(x),
        lambda remote, x, hidden: remote(lambda e, o: e + o.a)(x, SimpleNamespace(a=hidden)),
    ],
    ids=["closed over", "in a list", "in a dict", "in a list that is packed", "in an object"],
)
def test_a_parameter_gets_its_gradient_however_it_reaches_the_function(cpu, use, shape):
    x, parameter = torch.ones(shape), torch.nn.Parameter(torch.full(shape, 2.0))
    y = use(partial(gradwire.torch.remote, cpu), x, parameter)
    y.backward(5 * x)
    assert torch.equal(y, 3 * x)
    assert torch.equal(parameter.grad, 5 * x)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_outside_a_remote_function_a_gradient_that_would_be_lost_is_an_error(shape):
    parameter = torch.nn.Parameter(torch.ones(shape))
    with pytest.raises(gradwire.InvalidArgumentError, match="its gradient would be lost"):
        ops.add_n([torch.ones(1, *shape), [parameter]])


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
        lambda model, x: torch.export.export(model, (x,), strict=True),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.onnx.export(model, (x,), io.BytesIO(), dynamo=False),
    ],
    ids=["make_fx", "pre-dispatch", "export", "strict export", "symbolic_trace", "onnx"],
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


@pytest.mark.filterwarnings("ignore")
def test_a_traced_module_cannot_be_saved(cpu):
    with pytest.raises(RuntimeError, match="Could not export Python function call"):
        torch.jit.save(torch.jit.trace(Doubling(cpu), torch.ones(2)), io.BytesIO())


def test_plain_values_pass_as_they_are(cpu):
    seen, plain = [], (*PLAIN, torch.Size([2]), np.ones(2))
    ordered = OrderedDict(z=torch.ones(1), a=plain)
    gradwire.torch.remote(cpu, keeping_what_it_gets(seen))(leaf(TABLE), *plain, named=ordered)
    ((args, kwargs),) = seen
    assert all(came is given for came, given in zip(args, plain, strict=True))
    assert type(kwargs["named"]) is OrderedDict and list(kwargs["named"]) == ["z", "a"]
    assert kwargs["named"]["a"] is plain and kwargs["named"]["z"].shape == (1,)


def test_an_input_may_change_in_place_before_backward(cpu):
    x = leaf(TABLE)
    hidden = x * 1
    hidden += gradwire.torch.remote(cpu, ops.square)(hidden)
    hidden.sum().backward()
    np.testing.assert_allclose(x.grad, 1 + 2 * TABLE)


def test_backward_sees_the_variables_and_arrays_of_its_forward(owner):
    variable, array, x = owner.variable("w", TABLE), TABLE.copy(), leaf(TABLE)
    y, _ = gradwire.torch.remote(owner, lambda e: (e * variable * array, -e))(x)
    owner.run(variable.assign(0 * TABLE))
    array[...] = 0
    y.sum().backward()
    np.testing.assert_allclose(x.grad, TABLE**2)


def test_an_output_that_only_backward_reads_is_kept(cpu):
    x, labels = leaf(TABLE), torch.tensor([0, 2, 1, 1, 0])
    with torch.inference_mode():
        unsavable = labels.clone()
    fn = lambda *xs: ops.sparse_softmax_cross_entropy_with_logits(*xs).loss  # noqa: E731
    loss = gradwire.torch.remote(cpu, fn)(logits := x * 1, unsavable).sum()
    logits.zero_()
    expected = torch.nn.functional.cross_entropy(x, labels, reduction="sum")
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(expected, x))


def test_an_update_that_the_function_builds_is_an_error(owner):
    assert_updates_are_refused(owner, lambda fn: gradwire.torch.remote(owner, fn)(leaf(TABLE)))


def nesting(random, depth=3):
    kind = random.integers(5 if depth else 2)
    if kind < 2:
        return leaf(random.normal(size=random.integers(3, size=2))) if kind else None
    items = [nesting(random, depth - 1) for _ in range(random.integers(4))]
    return [items, tuple(items), dict(zip("cab", items, strict=False))][kind - 2]


@pytest.mark.parametrize("seed", range(10))
def test_each_tensor_of_a_random_nesting_keeps_its_place(cpu, seed):
    def scaled(*args, **kwargs):
        factors = itertools.count(2)
        return tree_map(lambda x: None if x is None else x * next(factors), (args, kwargs))

    random = np.random.default_rng(seed)
    args, kwargs = (leaf(TABLE), nesting(random)), {"named": nesting(random)}
    tensors = [x for x in tree_leaves((args, kwargs)) if x is not None]
    found = []
    for layer in gradwire.torch.remote(cpu, scaled), scaled:
        result = layer(*args, **kwargs)
        loss = sum([x.square().sum() for x in tree_leaves(result) if x is not None][::2])
        found.append((result, torch.autograd.grad(loss, tensors, allow_unused=True)))
    assert tree_structure(found[0]) == tree_structure(found[1])
    torch.testing.assert_close(*found)
