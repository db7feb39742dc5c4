"""gradwire.torch.EmbeddingBag beside torch.nn.EmbeddingBag."""

import copy
import io
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gradwire
from gradwire import optim
from gradwire.torch import EmbeddingBag
from harness.relays import Relay
from harness.servers import wait_until

ROWS, WIDTH, RATE = 40, 6, 0.1
IDS = torch.tensor([[1, 2, 2], [7, 1, 0]])


def pair(client, name="table", dtype="float64", is_held=False, **options):
    """The table on the server, a copy in PyTorch, and a function that steps and compares them.

    Unless it `is_held` by an optimizer, the first steps in backward.
    """
    client.variable(
        name, first := np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(dtype)
    )
    remote = EmbeddingBag(client, name, ROWS, WIDTH, optimizer=optim.Adagrad(RATE), **options)
    local = torch.nn.EmbeddingBag(ROWS, WIDTH, sparse=True, _weight=torch.tensor(first), **options)
    adagrad = torch.optim.Adagrad(local.parameters(), RATE, initial_accumulator_value=0)
    holder = torch.optim.SGD(remote.parameters()) if is_held else None

    def compare():
        if holder is not None:
            holder.step()
        with torch.sparse.check_sparse_tensor_invariants():
            adagrad.step()
        adagrad.zero_grad()
        assert_close(torch.from_numpy(remote.weight.numpy()), local.weight.data)

    return remote, local, compare


def batch(random, layout, is_weighted, dtype):
    lengths = random.integers(0, 5, random.integers(1, 9))
    shape = (len(lengths), 3) if layout == "2-D" else (lengths.sum(),)
    ids = torch.tensor(random.integers(0, ROWS // 2, shape))
    offsets = torch.tensor([0, *np.cumsum(lengths)])[: None if layout == "last" else -1]
    weights = torch.tensor(random.normal(size=shape).astype(dtype), requires_grad=True)
    return ids, None if layout == "2-D" else offsets, weights if is_weighted else None


@pytest.mark.parametrize("padding_idx", [None, 3, 5 - ROWS])
@pytest.mark.parametrize("layout", ["offsets", "last", "2-D"])
@pytest.mark.parametrize("kind", ["sum", "mean", "weighted"])
def test_it_follows_pytorch_for_50_steps(owner, kind, layout, padding_idx, dtype="float64"):
    options = {"mode": "mean" if kind == "mean" else "sum", "padding_idx": padding_idx}
    options |= {"include_last_offset": layout == "last"}
    *bags, compare = pair(owner, dtype=dtype, is_held=True, **options)
    random = np.random.default_rng(1)
    for _ in range(50):
        inputs, found = batch(random, layout, kind == "weighted", dtype), []
        for bag in bags:
            (pooled := bag(*inputs)).sin().sum().backward()
            found.append([pooled, None if inputs[2] is None else inputs[2].grad])
            if inputs[2] is not None:
                inputs[2].grad = None
        assert_close(*found)
        compare()


def test_in_float32_on_each_device(trainer):
    test_it_follows_pytorch_for_50_steps(trainer, "weighted", "offsets", 3, "float32")


def twice(bag, other=None):
    return (bag(IDS) * (other or bag)(IDS.flip(0)[:, :2]).sin()).sum()


def recomputed(bag, use_reentrant):
    def layer(scale, ids):
        return bag(ids).sin() * scale

    scale = torch.ones((), requires_grad=True)
    for ids in IDS, IDS.flip(1) + 1, IDS:
        scale = checkpoint(layer, scale, ids, use_reentrant=use_reentrant)
    return scale.sum()


def with_a_penalty(bag):
    (slope,) = torch.autograd.grad((pooled := bag(IDS)).sin().sum(), pooled, create_graph=True)
    return slope.square().sum()


def copying(bag):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
        return bag(IDS.repeat(700, 1)).sin().sum()


def made_in_a_hook(bag):
    losses, x = [], torch.ones((), requires_grad=True)
    x.register_hook(torch.enable_grad()(lambda _: losses.append(twice(bag))))
    x.sin().backward()
    return losses[0]


LOSSES = {
    "used twice": twice,
    "checkpoint": partial(recomputed, use_reentrant=False),
    "reentrant checkpoint": partial(recomputed, use_reentrant=True),
    "compiled": lambda bag: torch.compile(twice, backend="eager")(bag),
    "hooks that copy": copying,
    "made in another backward pass": made_in_a_hook,
    "a penalty": with_a_penalty,
    "changed in place": lambda bag: bag(ids := IDS.clone()).mul_(3).sin().sum() + ids.zero_().sum(),
    "a lookup that is dropped": lambda bag: [bag(IDS + 9), bag(IDS).sin().sum()][1],
}


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("name", LOSSES)
def test_a_graph_makes_one_update(owner, name, is_held):
    remote, local, compare = pair(owner, is_held=is_held)
    for _ in range(3):
        LOSSES[name](remote).backward()
        reference = (lambda ids: local(ids.clone())) if "in place" in name else local
        LOSSES[name](reference).backward()
        compare()


def test_modules_and_clients_that_share_a_table_make_one_update(server, owner):
    remote, local, compare = pair(owner)
    weights = torch.rand(2, 2, dtype=torch.float64)
    with gradwire.Client(server.unix) as client:
        make = partial(EmbeddingBag, client, "table", ROWS, WIDTH, mode="sum")
        summing = make(optimizer=optim.Adagrad(RATE))
        for _ in range(2):
            twice(remote, partial(summing, per_sample_weights=weights)).backward()
            rows = partial(torch.nn.functional.embedding, weight=local.weight, sparse=True)
            twice(local, lambda ids, rows=rows: (rows(ids) * weights[..., None]).sum(1)).backward()
            compare()
        with pytest.raises(gradwire.InvalidArgumentError, match="has the optimizers"):
            twice(remote, make(optimizer=optim.Adagrad(2 * RATE))).backward()
    compare()


def test_tables_of_one_name_on_two_servers_stay_apart(start, owner):
    with start().client() as second:
        remotes, locals_, comparisons = zip(pair(owner), pair(second), strict=True)
        for bags in remotes, locals_:
            twice(*bags).backward()
        for compare in comparisons:
            compare()


def test_nothing_changes_unless_backward_reaches_the_table_and_succeeds(owner):
    remote, _, unchanged = pair(owner, mode="sum")
    scale = torch.ones(2, 3, dtype=torch.float64, requires_grad=True)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert not remote(IDS).requires_grad
    torch.autograd.grad(remote(IDS, None, scale).sum(), scale)
    remote(IDS, None, scale).sum().backward(inputs=[scale])
    (failing := scale * 1).register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (failing.sum() + remote(IDS).sum()).backward()
    for frozen in (
        EmbeddingBag(owner, "table", ROWS, WIDTH, mode="sum", optimizer=None),
        copy.deepcopy(remote).requires_grad_(False),
    ):
        frozen(IDS, None, scale).sum().backward()
    unchanged()
    assert list(owner.variables()) == ["table"]


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_many_ids_wait_on_the_server_and_are_sent_again_if_it_loses_them(start, tmp_path, mode):
    server, ids = start(f"--state-dir={tmp_path}"), torch.randint(ROWS, (50, 100))
    weights = torch.rand(50, 100, dtype=torch.float64) if mode == "sum" else None
    with server.client() as client:
        remote, local, compare = pair(client, is_held=True, mode=mode)
        for restarts in (False, True):
            loss = remote(ids, None, weights).sin().sum()
            assert server.info().resident_tensors == 2 + (mode == "sum")
            if restarts:
                server.restart(clean=True)
            loss.backward()
            local(ids, None, weights).sin().sum().backward()
            compare()
            wait_until(lambda: server.info().resident_tensors == 0)


def test_the_gradient_for_weights_is_of_the_rows_that_forward_read(start, tmp_path):
    server, weights = start(f"--state-dir={tmp_path}"), IDS.double().requires_grad_()
    with server.client() as client:
        remote, local, _ = pair(client, mode="sum")
        slope = partial(torch.autograd.grad, inputs=weights)
        right = slope(local(IDS, None, weights).sum())
        kept, lost = (remote(IDS, None, weights).sum() for _ in range(2))
        server.restart(clean=True)
        assert_close(slope(kept), right)
        later = remote(IDS, None, weights).sum()
        client.run(remote.weight.assign(2 * remote.weight))
        for retain_graph in True, False:
            assert_close(slope(later, retain_graph=retain_graph), right)
        wait_until(lambda: server.info().resident_tensors == 0)
        with pytest.raises(gradwire.AbortedError, match="run the batch again"):
            slope(lost)


@pytest.mark.slow
def test_an_update_whose_answer_is_lost_in_a_restart_is_applied_once(start, tmp_path):
    server, ids = start(f"--state-dir={tmp_path}"), torch.randint(ROWS, (50, 100))
    with Relay(server.address) as relay, gradwire.Client(relay.address) as client:
        remote, local, compare = pair(client)
        restarts = []

        def restart_once_it_is_applied(is_reply):
            if not is_reply or restarts:
                return False
            with server.client() as direct:
                is_applied = len(direct.variables()) > 1
            if is_applied:
                restarts.append(server.restart(clean=True))
            return is_applied

        loss = remote(ids).sin().sum()
        relay.should_cut = restart_once_it_is_applied
        loss.backward()
        local(ids).sin().sum().backward()
        assert restarts
        compare()


def test_a_freed_graph_is_not_applied_again(owner):
    remote, local, compare = pair(owner)
    (loss := remote(IDS).sum()).backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    local(IDS).sum().backward()
    compare()


def test_a_new_table_is_standard_normal_and_follows_the_seed(owner):
    def make(name):
        return EmbeddingBag(owner, name, 500, 40, optimizer=None, padding_idx=-1).weight.numpy()

    torch.manual_seed(3)
    first, second = make("a"), make("b")
    torch.manual_seed(3)
    assert np.array_equal(make("b"), second) and np.array_equal(make("c"), second)
    assert first.dtype == np.float32 and not first[-1].any()
    assert abs(first.mean()) < 0.03 and abs(first.std() - 1) < 0.03
    assert abs(np.mean(first * second)) < 0.03


def test_only_ids_rows_and_their_gradients_travel(server, owner):
    with Relay(server.address) as relay, gradwire.Client(relay.address) as client:
        relay.bytes_until_pause = plenty = 10**9
        bag = EmbeddingBag(client, "table", 1_000_000, 8, optimizer=optim.Adagrad(RATE))
        bag(IDS).sum().backward()
        assert relay.request_bytes + plenty - relay.bytes_until_pause < 8000
    assert [x.numel() for x in bag.parameters()] == [1]


def test_it_survives_a_save_with_its_optimizer(owner):
    remote, local, compare = pair(owner, padding_idx=2)
    remote.optimizer = optim.Adagrad(2 * owner.variable("rate", np.float64(RATE / 2)))
    torch.save(remote, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for bag in loaded, copy.deepcopy(remote):
        for each in bag, local:
            twice(each).backward()
        compare()


def test_a_module_that_was_saved_in_the_first_format_opens(server, owner, monkeypatch):
    """It names the socket grpc.sock and any epoch, and is never written again."""
    table = owner.variable("table", np.ones((3, 2), "float32"))
    monkeypatch.chdir(server.folder)
    model = torch.load(Path(__file__).with_name("module-1.pt"), weights_only=False)
    (negated := model(torch.tensor([[0, 2]]))).sum().backward()
    assert negated.tolist() == [[-1, -1]]
    np.testing.assert_allclose(table.numpy()[:, 0], [1, 1, 1.5])


def test_weights_under_autocast(owner):
    remote, local, _ = pair(owner, dtype="float32", mode="sum")
    weights = torch.rand(2, 3).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        pooled = remote(IDS, per_sample_weights=weights)
    assert_close(pooled, local(IDS, per_sample_weights=weights.float()))


FLAT, T = IDS.flatten(), torch.tensor


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([IDS + 33], r"input holds 40, expected ids in \[0, 40\)"),
        ([-IDS], "input holds -1"),
        ([IDS + 2**32], "input holds 4294967297"),
        ([IDS * 1.0], "input is torch.float32, expected integers"),
        ([IDS[None]], "rank 1 or 2"),
        ([IDS.tolist()], "expected a plain tensor"),
        ([IDS, T([0])], "since input has rank 2"),
        ([FLAT], "offsets is None"),
        ([FLAT, T([1, 2])], "start at 0"),
        ([FLAT, T([0, 3, 2])], "never to fall"),
        ([FLAT, T([0, 7])], "nor pass input's 6 ids"),
        ([FLAT, T([[0]])], "expected rank 1"),
        ([IDS, None, FLAT.double()], r"float64\[6\], expected torch.float64\[2, 3\]"),
        ([IDS, None, IDS.float()], "per_sample_weights is torch.float32"),
    ],
)
def test_a_wrong_input_is_named(owner, inputs, message):
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        pair(owner, mode="sum")[0](*inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_embeddings": 41}, r"is float64\[40, 6\], expected floats of shape \[41, 6\]"),
        ({"embedding_dim": 0}, "a positive integer"),
        ({"mode": "max"}, "'sum' or 'mean'"),
        ({"padding_idx": 40}, r"one in \[-40, 40\)"),
        ({"optimizer": torch.optim.SGD}, "one of gradwire.optim"),
    ],
)
def test_a_wrong_setting_is_named(owner, options, message):
    pair(owner)
    usual = {"num_embeddings": ROWS, "embedding_dim": WIDTH, "optimizer": None}
    with pytest.raises(gradwire.InvalidArgumentError, match=message):
        EmbeddingBag(owner, "table", **usual | options)


def test_what_it_cannot_give_is_an_error(owner):
    bag, weights = pair(owner, mode="sum")[0], IDS.double().requires_grad_()
    pooled = partial(bag, IDS, None)
    (slope,) = torch.autograd.grad(pooled(weights).sum(), weights, create_graph=True)
    with pytest.raises(gradwire.GradwireError, match="cannot be differentiated again"):
        slope.sum().backward()
    with pytest.raises(gradwire.GradwireError, match=r"inside torch\.jit\.trace or torch\.func"):
        torch.func.jacrev(pooled)(weights)
    # Or it would reuse what an earlier test compiled, with its break.
    torch.compiler.reset()
    with pytest.raises(Exception, match="leave out fullgraph=True"):
        torch.compile(bag, backend="eager", fullgraph=True)(IDS)
    duals = torch.autograd.forward_ad
    with duals.dual_level(), pytest.raises(gradwire.GradwireError, match="no forward mode"):
        pooled(duals.make_dual(weights, weights))
    with pytest.raises(gradwire.InvalidArgumentError, match="'sum' with per_sample_weights"):
        EmbeddingBag(owner, "table", ROWS, WIDTH, optimizer=None)(IDS, None, weights)
    loss = bag(IDS).sum()
    bag.weight.delete()
    with pytest.raises(gradwire.NotFoundError):
        loss.backward()
