"""Each of PyTorch's transforms on a remote module, beside the same function in PyTorch."""

import copy
import multiprocessing
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import gradwire.torch
from gradwire import ops
from gradwire.torch import remote
from harness.servers import wait_until
from tests.frameworks.functions import (
    ENTRIES,
    MATRIX,
    SHIFT,
    TABLE,
    Stored,
    X,
    assert_one_mask,
    block,
    calls_of,
    dropped_cubes,
    large_lookup,
    loss_of,
    recurrence,
    sending_little,
    unrolled,
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


def leaves(*arrays):
    return [torch.tensor(x, requires_grad=True) for x in arrays]


def summed(f):
    return lambda *xs: sum((y**2).sum() for y in tree_leaves(f(*xs)))


def by_autograd(f, create_graph=False):
    return lambda *xs: torch.autograd.grad(summed(f)(*xs), xs, create_graph=create_graph)


def by_func(f):
    return func.grad(summed(f), (0, 1, 2))


def copying(f):
    def run(*xs):
        with saved_tensors_hooks(torch.clone, lambda x: x):
            return f(*xs)

    return run


def over_rows(f):
    return func.vmap(f, (0, None, None))


def batched_upstreams(f):
    def run(*xs):
        y = f(*xs)
        with torch.no_grad():
            return func.vmap(lambda u: torch.autograd.grad(y, xs, u))(torch.stack([y, y**2]))

    return run


def along(f):
    """The tangent depends on the point, so that it has derivatives too."""
    return lambda *xs: func.jvp(f, xs, tuple(x.cos() for x in xs))


def with_duals(f):
    def run(*xs):
        with forward_ad.dual_level():
            ys = f(*(forward_ad.make_dual(x, x.cos()) for x in xs))
            return [tuple(forward_ad.unpack_dual(y)) for y in tree_leaves(ys)]

    return run


def dual_upstream(f):
    def run(*xs):
        y = f(*xs)
        return with_duals(partial(torch.autograd.grad, y, xs))(y.detach())

    return run


TRANSFORMS = {
    "backward": by_autograd,
    "second order": lambda f: by_autograd(by_autograd(f, True)),
    "third order": lambda f: by_autograd(by_autograd(by_autograd(f, True), True)),
    "func.grad": by_func,
    "func.grad twice": lambda f: by_func(by_func(f)),
    "jacrev": partial(func.jacrev, argnums=(1, 2)),
    "jacrev twice": lambda f: func.jacrev(func.jacrev(summed(f), 2), 2),
    "vmap": over_rows,
    "vmap twice": lambda f: lambda x, *rest: over_rows(over_rows(f))(x.view(2, 2, 3), *rest),
    "vmap of a later axis": lambda f: (
        lambda x, m, s: func.vmap(f, (None, None, 1))(x, m, m.T * s[0])
    ),
    "vmap of nothing": lambda f: lambda x, *rest: over_rows(f)(x[:0], *rest),
    "vmap of grad": lambda f: over_rows(by_func(f)),
    "grad of vmap": lambda f: by_func(over_rows(f)),
    "backward of vmap": lambda f: by_autograd(over_rows(f)),
    "vmap of backward": batched_upstreams,
    "jvp": along,
    "jacfwd": partial(func.jacfwd, argnums=(0, 2)),
    "hessian": lambda f: func.hessian(summed(f), 2),
    "jacfwd twice": lambda f: func.jacfwd(func.jacfwd(summed(f), 2), 2),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(summed(f), 2), 2),
    "jvp three times": lambda f: along(along(along(f))),
    "jvp of grad of jvp": lambda f: along(by_func(along(f))),
    "jvp of vmap": lambda f: along(over_rows(f)),
    "vmap of jvp": lambda f: over_rows(along(f)),
    "backward of jvp": lambda f: by_autograd(along(f)),
    "duals": with_duals,
    "duals through backward": lambda f: with_duals(by_autograd(f)),
    "duals through vmap": lambda f: with_duals(over_rows(f)),
    "backward of duals": lambda f: by_autograd(with_duals(f)),
    "dual upstream": dual_upstream,
    "compile around jvp": lambda f: torch.compile(along(f), backend="eager"),
    "hooks that copy": lambda f: by_autograd(copying(f)),
    "hooks that copy, twice": lambda f: by_autograd(copying(by_autograd(f, True))),
    "checkpoint": lambda f: by_autograd(partial(checkpoint, f, use_reentrant=False)),
    "checkpoint twice": lambda f: by_autograd(
        by_autograd(partial(checkpoint, f, use_reentrant=False), True)
    ),
    "compile": lambda f: by_autograd(torch.compile(f, backend="aot_eager")),
    "compile around backward": lambda f: torch.compile(by_autograd(f), backend="eager"),
    "compile around func.grad": lambda f: torch.compile(by_func(f), backend="aot_eager"),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_what_it_does_in_pytorch(server, cpu, name):
    came = TRANSFORMS[name](loss_of(remote(cpu, partial(block, ops))))(*leaves(X, MATRIX, SHIFT))
    with torch.compiler.set_stance("force_eager"):
        expected = TRANSFORMS[name](loss_of(partial(block, torch)))(*leaves(X, MATRIX, SHIFT))
    assert_close(came, expected)
    del came
    wait_until(lambda: server.info().resident_tensors == 0)


def test_any_nesting_comes_back(cpu):
    x, matrix, shift = leaves(X + 3, MATRIX, SHIFT)
    found = []
    for layer in remote(cpu, partial(block, ops)), partial(block, torch):
        result = layer(x, {"matrix": matrix, "shifts": (shift,)})
        total = result["y"].sum() + result["others"][0].sum()
        found.append((result, torch.autograd.grad(total, (x, matrix, shift))))
    assert_close(*found)


def test_a_gradient_penalty_through_lrn(cpu):
    def local(x):
        return torch.nn.functional.local_response_norm(x.mT, 3, alpha=3.0, beta=0.5).mT

    layer = remote(cpu, lambda x: ops.lrn(x[None], depth_radius=1)[0])
    (x,) = leaves(TABLE[None])
    assert_close(*(by_autograd(by_autograd(f, True))(x) for f in (layer, local)))


@pytest.mark.parametrize("name", ["second order", "func.grad", "jacrev", "hessian", "duals"])
def test_a_sparse_gradient_under_a_transform(cpu, name):
    rows, bags = map(torch.tensor, ENTRIES)
    layer = remote(cpu, partial(ops.sparse_segment_sum, num_segments=3, sparse_gradient=True))
    transform = {
        "second order": lambda f: by_autograd(lambda x: by_autograd(f, True)(x)[0].to_dense()),
        "func.grad": lambda f: func.grad(summed(f)),
        "jacrev": func.jacrev,
        "hessian": lambda f: func.hessian(summed(f)),
        "duals": lambda f: with_duals(by_autograd(f)),
    }[name]
    came = transform(lambda x: layer(x, rows, bags))(*leaves(TABLE))
    expected = transform(lambda x: x.new_zeros(3, 3).index_add(0, bags, x[rows]))(*leaves(TABLE))
    assert_close([x.to_dense() for x in tree_leaves(came)], tree_leaves(expected))


class Clipped(torch.nn.Module):
    """Its bounds reach the function as an argument and by closure."""

    def __init__(self, client=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = torch.nn.Conv1d(2, 3, 1), torch.nn.Linear(12, 2)
        self.low, self.high = (torch.nn.Parameter(torch.tensor([x])) for x in (-0.3001, 0.4001))
        self.clip = remote(client, self.with_ops) if client else self.with_torch

    def with_ops(self, x, low):
        return ops.minimum(ops.maximum(x, low), self.high) * (2 if self.training else 1)

    def with_torch(self, x, low):
        return x.maximum(low).minimum(self.high) * (2 if self.training else 1)

    def forward(self, x):
        return self.last(self.clip(self.first(x), self.low).flatten(1))


def step(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.float().square().sum(), list(model.parameters()))


def test_autocast_with_float32_bounds(cpu):
    x = torch.randn(5, 2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        came, expected = Clipped(cpu), Clipped()
        outputs = came(x), expected(x)
        assert remote(cpu, ops.tanh)(x.bfloat16()).dtype == torch.bfloat16
    assert_close(*outputs)
    for model, y in zip((came, expected), outputs, strict=True):
        y.float().sum().backward()
        assert model.low.grad.dtype == torch.float32
    assert_close([x.grad for x in came.parameters()], [x.grad for x in expected.parameters()])
    with pytest.raises(gradwire.InvalidArgumentError, match="is float32, expected bfloat16"):
        remote(cpu, ops.maximum)(x.bfloat16(), x)


class Counting(torch.nn.Module):
    def __init__(self, client):
        super().__init__()
        self.state = {"calls": 0}
        self.layer = remote(client, lambda x: x * self.state["calls"])

    def forward(self, x):
        self.state["calls"] += 1
        return self.layer(x)


def test_a_compiled_call_is_a_break_in_the_graph_and_sees_every_assignment(cpu):
    with pytest.raises(Exception, match="leave out fullgraph=True"):
        torch.compile(Counting(cpu), fullgraph=True, backend="eager")(torch.ones(1))
    torch.compiler.reset()
    compiled = torch.compile(Counting(cpu), backend="aot_eager")
    assert [compiled(torch.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_module_made_inside_a_compiled_function(cpu):
    def product(x):
        return remote(cpu, lambda e: e * x)(x + 1)

    (x,) = leaves(TABLE)
    compiled = torch.compile(product, backend="aot_eager")
    assert_close(by_autograd(compiled)(x), by_autograd(lambda x: x * (x + 1))(x))


def test_gradients_for_each_example_by_functional_call(cpu):
    def per_example(model, x):
        loss = lambda weights, x: func.functional_call(model, weights, x[None]).square().sum()  # noqa: E731
        weights = {name: w.detach() for name, w in model.named_parameters()}
        return func.vmap(func.grad(loss), (None, 0))(weights, x)

    x = torch.randn(3, 2, 4)
    assert_close(per_example(Clipped(cpu), x), per_example(Clipped(), x))


def test_vmap_over_indices_that_are_closed_over(cpu):
    rows = torch.tensor([[0, 1], [4, 4]])
    came = func.vmap(lambda i: remote(cpu, lambda: ops.gather_v2(TABLE, i, 0))())(rows)
    np.testing.assert_array_equal(came, TABLE[rows])
    with pytest.raises(gradwire.InvalidArgumentError, match="expected one shape"):
        func.vmap(lambda i: remote(cpu, ops.sparse_segment_sum)(TABLE, i, i))(rows)


@pytest.mark.parametrize("name", ["backward", "second order", "jvp", "duals through backward"])
def test_a_function_with_a_loop(server, cpu, name):
    layer = pickle.loads(pickle.dumps(remote(cpu, recurrence)))
    came, expected = (
        TRANSFORMS[name](f)(*leaves(X, MATRIX[:, :3])) for f in (layer, partial(unrolled, torch))
    )
    assert_close(came, expected)
    del came
    wait_until(lambda: server.info().resident_tensors == 0)


def test_a_loop_reads_the_variable_of_its_forward_call(owner):
    matrix, (x, square) = owner.variable("matrix", MATRIX[:, :3]), leaves(X, MATRIX[:, :3])
    y = remote(owner, lambda x: recurrence(x, matrix))(x)
    owner.run(matrix.assign(matrix + 1))
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (y, unrolled(torch, x, square))))


def test_a_tangent_that_is_closed_over_is_not_lost(cpu):
    came = with_duals(lambda x: remote(cpu, lambda: ops.tanh(x))())(*leaves(X))
    assert_close(came, with_duals(torch.tanh)(*leaves(X)))


def test_the_tangent_of_every_kind_of_output(cpu):
    def fn(lib, x, n):
        return x * n, x > 0, n * n, x

    x, n = torch.tensor(SHIFT).bfloat16(), torch.tensor(3.0).bfloat16()
    layers = remote(cpu, partial(fn, ops)), partial(fn, torch)
    assert_close(*(along(lambda x, f=f: f(x, n))(x) for f in layers))


def test_a_gradient_takes_two_calls_and_so_does_a_tangent(cpu):
    layer = remote(cpu, ops.tanh)
    for transform in by_autograd, along, with_duals:
        assert calls_of(cpu, partial(transform(layer), *leaves(X))) == 2


@pytest.mark.parametrize("name", ["jvp", "duals", "duals through backward", "jvp of vmap"])
def test_a_tangent_has_the_variables_of_its_forward_call(owner, monkeypatch, name):
    stored, run = Stored(owner), owner.run
    transform = TRANSFORMS[name] if name != "jvp of vmap" else lambda f: along(func.vmap(f))
    x = X[None] if name == "jvp of vmap" else X
    layer, expected = remote(owner, stored), stored.formula(torch, torch.tensor)

    def run_and_change(*args):
        monkeypatch.undo()
        return run(*args), stored.change()

    monkeypatch.setattr(owner, "run", lambda *args: run_and_change(*args)[0])
    assert_close(transform(layer)(*leaves(x)), transform(expected)(*leaves(x)))
    assert not torch.allclose(layer(*leaves(X)), expected(*leaves(X)))


def test_a_tangent_has_the_mask_of_its_forward_call(cpu):
    layer, x = remote(cpu, dropped_cubes), torch.ones(100)
    (y, first), (_, second) = func.jvp(lambda y: func.jvp(layer, (y,), (x,)), (x,), (x,))
    assert_one_mask(y, first, second)


def checkpointed(f, reentrant=False):
    return partial(checkpoint, f, use_reentrant=reentrant)


def in_a_batch(f):
    return lambda x: func.vmap(f, randomness="different")(torch.stack([x, 2 * x - 1]))


AROUND = {
    "nothing": lambda f: f,
    "hooks that copy": copying,
    "checkpoint": checkpointed,
    "nested checkpoints": lambda f: checkpointed(lambda x: checkpointed(f)(x).sin()),
    "vmap": in_a_batch,
    "vmap in a checkpoint": lambda f: checkpointed(in_a_batch(f)),
    "func.grad": lambda f: func.grad(summed(f)),
    "vmap of func.grad": lambda f: in_a_batch(func.grad(summed(f))),
    # The other backends have no second derivatives.
    "compile": partial(torch.compile, backend="eager"),
}


@pytest.mark.parametrize("name", AROUND)
def test_every_derivative_has_the_variables_of_its_forward_call(server, owner, name):
    stored, found = Stored(owner), []
    for layer in remote(owner, stored), stored.formula(torch, torch.tensor):
        # Backward reads the results of the second call, and of one that needs no gradient.
        with torch.compiler.set_stance("default" if not found else "force_eager"):
            f = AROUND[name](lambda x, f=layer: f(f(x)).sin() * f(x.detach()))
            results = [f(*(xs := leaves(X)))]
        for is_last in False, False, True:
            stored.change()
            results += torch.autograd.grad(results[-1].square().sum(), xs, create_graph=not is_last)
        found.append([x.detach() for x in results])
    assert_close(*found)
    wait_until(lambda: server.info().resident_tensors == 0)


def vjp_of(f):
    def run(x):
        y, back = func.vjp(f, x.detach())
        return lambda: back(torch.ones_like(y))[0]

    return run


def backward_of(f):
    def run(x):
        loss = f(x).sum()
        return lambda: loss.backward() or x.grad

    return run


@pytest.mark.parametrize(
    "start",
    [
        vjp_of,
        lambda f: vjp_of(in_a_batch(f)),
        lambda f: backward_of(copying(f)),
        lambda f: backward_of(checkpointed(f)),
        lambda f: backward_of(checkpointed(f, reentrant=True)),
        lambda f: backward_of(checkpointed(lambda x: checkpointed(f)(x).sin(), reentrant=True)),
    ],
    ids=["vjp", "vjp of vmap", "hooks that copy", "checkpoint", "reentrant", "both checkpoints"],
)
def test_two_calls_at_other_values_of_the_variables_each_keep_their_own(owner, start):
    stored = Stored(owner)
    layer, formula = remote(owner, stored), stored.formula(torch, torch.tensor)
    first = start(lambda x: layer(x).sin())(*leaves(X))
    stored.change()
    second = start(lambda x: layer(x).sin())(*leaves(X))
    assert_close(came := first(), start(lambda x: formula(x).sin())(*leaves(X))())
    assert not torch.allclose(came, second())


def test_a_snapshot_goes_with_backward_though_the_loss_stays(server, owner):
    loss = copying(remote(owner, Stored(owner)))(*leaves(X)).sum()
    assert server.info().resident_tensors
    loss.backward()
    wait_until(lambda: server.info().resident_tensors == 0)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_lookup_sends_only_its_rows(server, owner):
    with sending_little(server) as client:
        layer, weights = remote(client, large_lookup(client)), torch.ones(4, requires_grad=True)
        assert func.grad(lambda w: layer(w).sum())(weights).tolist() == [8] * 4
        loss = layer(weights).sum()
        assert server.info().memory_in_use < 9_000_000
        loss.backward()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        copying,
        checkpointed,
        partial(func.vmap, randomness="different"),
        partial(torch.compile, backend="aot_eager"),
        partial(torch.jit.trace, example_inputs=torch.ones(2, 100), check_trace=False),
    ],
    ids=["nothing", "hooks that copy", "checkpoint", "vmap", "compile", "jit.trace"],
)
def test_dropout_draws_for_each_call_and_backward_has_that_mask(cpu, around):
    f, x = around(remote(cpu, dropped_cubes)), torch.ones(2, 100, requires_grad=True)
    y, other = f(x), f(x)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert_one_mask(y.detach(), first.detach(), torch.autograd.grad(first.sum(), x)[0])
    assert_close(torch.autograd.grad(other.sum(), x)[0], 3 * other)
    assert not torch.equal(y, other) and not torch.equal(*y)


def test_dropout_follows_pytorchs_generator(cpu):
    layer, x = remote(cpu, dropped_cubes), torch.ones(100, requires_grad=True)
    torch.manual_seed(0)
    (y := checkpointed(layer, reentrant=True)(x)).sum().backward()
    assert_close(x.grad, 3 * y)
    torch.manual_seed(0)
    assert_close(func.jacrev(layer)(x).diag(), 3 * y)
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(layer)(x)


def test_a_module_survives_deepcopy_save_and_spawn(cpu, tmp_path):
    model, x = Clipped(cpu), torch.randn(3, 2, 4)
    expected = step(Clipped(), x)
    copied = copy.deepcopy(model)
    assert copied.clip._client is cpu
    assert list(model.state_dict()) == list(Clipped().state_dict())
    torch.save(model, tmp_path / "model.pt")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_close(torch.tensor(pool.apply(listed, (model, x.numpy()))), expected[0])
    model.high.data += 1
    for other in copied, torch.load(tmp_path / "model.pt", weights_only=False):
        assert_close(step(other, x), expected)


def listed(model, x):
    return model(torch.from_numpy(x)).tolist()
