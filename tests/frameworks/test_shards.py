"""An EmbeddingBag with raw keys on one, two and three servers, beside PyTorch's."""

import contextlib
import copy
import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gradwire
from gradwire import optim
from gradwire.torch import EmbeddingBag
from harness.relays import Relay
from harness.servers import wait_until
from tests.servers import Server, forget_everything, run_gradwire
from tests.tables.dicts import awkward_keys, first_row, shard_of

DIM, RATE = 4, 0.1
KEYS = torch.tensor(awkward_keys(np.random.default_rng(0), 30))
EACH = KEYS[:, None]


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Server()) for _ in range(3)]


@pytest.fixture
def clients(servers):
    torch.set_default_dtype(torch.float64)
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.float32)
        yield (clients := [stack.enter_context(x.client()) for x in servers])
        for client in clients:
            forget_everything(client)


def bag_on(clients, optimizer=None, name="t", **options):
    options = {"mode": "sum", "init_std": 1, "seed": 3} | options
    return EmbeddingBag(
        clients, name, None, DIM, optimizer=optimizer or optim.Adam(RATE), **options
    )


def batches(count, seed=1):
    """Positions in KEYS, offsets and weights. Some leave a shard with no key."""
    random = np.random.default_rng(seed)
    for number in range(count):
        lengths = random.integers(0, 5, 6) if number % 3 else np.array([0, 1])
        ids, offsets = random.integers(0, len(KEYS), lengths.sum()), np.cumsum(lengths) - lengths
        yield map(torch.tensor, (ids, offsets, random.random(ids.size)))


def train(bag, steps, seed=1):
    for ids, offsets, weights in batches(steps, seed):
        (bag(KEYS[ids], offsets, weights) - 1).square().sum().backward()


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("shards", [1, 2, 3])
def test_it_trains_as_pytorchs_does(clients, shards, mode):
    remote = bag_on(clients[:shards], optim.Adagrad(RATE), mode=mode, padding_idx=2**64 - 1)
    first = torch.tensor(np.array([first_row(x, DIM, np.float64, 1, 3) for x in KEYS.tolist()]))
    local = torch.nn.EmbeddingBag.from_pretrained(first, False, mode=mode, padding_idx=2)
    steppers = torch.optim.SGD(remote.parameters()), torch.optim.Adagrad(local.parameters(), RATE)
    trained = set()
    for ids, offsets, weights in batches(9):
        results = []
        for bag, stepper, own in zip((remote, local), steppers, (KEYS[ids], ids), strict=True):
            scales = weights.clone().requires_grad_() if mode == "sum" else None
            rows = bag(own, offsets, scales) + bag(own[:2].reshape(1, -1))
            (rows - 1).square().sum().backward()
            torch.nn.utils.clip_grad_norm_(bag.parameters(), 3.0)
            stepper.step()
            stepper.zero_grad()
            results.append((rows, None if scales is None else scales.grad))
        assert_close(*results)
        trained |= set(KEYS[ids].tolist()) - {-1}
    with torch.no_grad():
        assert_close(remote(EACH.view(torch.uint64)), local(torch.arange(len(KEYS))[:, None]))
    assert remote.weight.count() == len(trained)
    for shard, client in enumerate(clients[:shards]):
        assert client.table("t", DIM, dtype="f8").count() == sum(
            shard_of(x, shards) == shard for x in trained
        )


def test_any_number_of_shards_and_a_move_give_one_model(servers, clients, tmp_path):
    bags = {count: bag_on(clients[:count], name=f"t{count}") for count in (1, 2, 3)}
    for bag in bags.values():
        train(bag, 6)
    files = [tmp_path / "b", tmp_path / "a"]
    for file, server in zip(files, servers, strict=False):
        assert not run_gradwire("save", file, "--prefix=t2", "--address", server.address).returncode
    addresses = [f"--address={server.address}" for server in servers]
    refused = run_gradwire("load-weights", files[0], *addresses)
    assert "has shard 0 of 2; expected each shard once" in refused.stderr
    refused = run_gradwire("load-weights", *files, addresses[0], f"--address={servers[0].unix}")
    assert "are one server" in refused.stderr
    moved = run_gradwire("load-weights", *files[::-1], *addresses)
    assert not moved.returncode, moved.stderr
    with pytest.raises(gradwire.InvalidArgumentError, match=r"shard . of 2 .* holds shard . of 3"):
        bags[2](EACH)
    bags[2] = bag_on(clients, name="t2")
    for bag in bags.values():
        train(bag, 6, seed=2)
    first, *others = (bag.state_dict() for bag in bags.values())
    assert [x.removeprefix("weight") for x in first] == [
        "",
        "/keys",
        "/adam/exp_avg",
        "/adam/exp_avg_sq",
        "/adam/step",
    ]
    assert first["weight/adam/step"] == 12 and len(first["weight"]) > 20
    for other in others:
        assert_close(other, first)


def test_a_state_dict_goes_to_other_shards_and_a_pickle_names_the_same(clients):
    source, target = bag_on(clients[:2], max_rows=60), bag_on(clients, name="other", max_rows=60)
    train(source, 5)
    train(target, 2, seed=9)
    target.load_state_dict(copy.deepcopy(source.state_dict()))
    for bag in (pickle.loads(pickle.dumps(source)), target):
        train(bag, 3, seed=2)
    found, expected = (bag.state_dict() for bag in (target, source))
    del found["weight/updated"], expected["weight/updated"]
    assert_close(found, expected)
    with pytest.raises(gradwire.InvalidArgumentError, match="weight/keys is NoneType"):
        target.load_state_dict({"weight": expected["weight"]})


def test_a_wrong_list_is_an_error_and_makes_no_table(clients):
    a, b, c = clients
    train(bag_on([a, b]), 3)
    for wrong in ([b, a], [a], [a, b, c], [a, a]):
        with pytest.raises(gradwire.InvalidArgumentError, match=r"holds shard . of 2, but it is"):
            bag_on(wrong)
    with pytest.raises(gradwire.AbortedError, match=r"shard 1 of 2 of 't'.* has no such table"):
        bag_on([a, c])
    assert not c.variables()
    with pytest.raises(gradwire.InvalidArgumentError, match="belongs to shard 1 of the table 't'"):
        a.run(a.table("t", DIM, dtype="f8")[KEYS.numpy()])
    with pytest.raises(gradwire.InvalidArgumentError, match="seed is 4, expected its 3"):
        bag_on([a, b], seed=4)
    with pytest.raises(gradwire.InvalidArgumentError, match="num_embeddings is 9, expected None"):
        EmbeddingBag([a, b], "plain", 9, DIM, optimizer=None)


def test_a_bad_batch_or_a_variable_rate_changes_no_shard(clients):
    bag = bag_on(clients)
    upstream = torch.ones(len(KEYS), DIM)
    upstream[0, 0] = torch.nan
    with pytest.raises(gradwire.InvalidArgumentError, match="so no server took the step"):
        bag(EACH).backward(upstream)
    bag.optimizer = optim.SGD(clients[0].variable("rate", np.float64(0.1)))
    with pytest.raises(gradwire.InvalidArgumentError, match="on one server alone"):
        bag(EACH).sum().backward()
    assert bag.weight.count() == 0


def test_a_shard_that_is_down_or_has_gone_back_is_named(clients, start, tmp_path):
    frail = start(f"--state-dir={tmp_path}")
    with frail.client(timeout=30) as client:
        bag = bag_on([clients[0], client])
        train(bag, 3)
        frail.restart(clean=True)
        train(bag, 3)
        saved, name = bag.state_dict(), f"shard 1 of 2 of 't', at {frail.address}: "
        client.checkpoint()
        rows = bag(EACH)
        frail.restart()
        with pytest.raises(gradwire.AbortedError, match=f"{name}.*other servers have taken"):
            rows.sum().backward()
        for use in (lambda: bag(EACH), bag.weight.count, bag.state_dict):
            with pytest.raises(gradwire.AbortedError, match=f"{name}.* resumed from checkpoint"):
                use()
        bag = bag_on([clients[0], client])
        own = torch.tensor([shard_of(x, 2) == 1 for x in saved["weight/keys"].tolist()])
        assert_close(bag(saved["weight/keys"][own, None]).detach(), saved["weight"][own])
        frail.kill()
        client._session._timeout = 0.5
        with pytest.raises(gradwire.UnavailableError, match=f"{name}no gradwire server answers"):
            bag(EACH)


def test_a_step_whose_answer_is_lost_is_applied_once_on_each_shard(servers, clients):
    with Relay(servers[1].address) as relay, gradwire.Client(relay.address) as relayed:
        bag, cuts = bag_on([clients[0], relayed], optim.SGD(1), init_std=0), []
        rows, direct = bag(EACH), clients[1].table("t", DIM, dtype="f8")

        def cut_once_it_is_applied(is_reply):
            cuts.extend([True] * (cutting := is_reply and not cuts and direct.count() > 0))
            return cutting

        relay.should_cut = cut_once_it_is_applied
        rows.sum().backward()
        assert cuts and (bag(EACH) == -1).all()


def test_a_kill_of_one_shard_loses_nothing_saved_and_doubles_nothing(clients, start, tmp_path):
    """Each step adds 1 to every row, so a row counts the steps that its shard has taken."""
    frail, dice = start(f"--state-dir={tmp_path}", "--checkpoint-every=0.1"), random.Random(7)
    is_frail = torch.tensor([shard_of(key, 3) == 1 for key in KEYS.tolist()])
    kills, done = int(os.environ.get("FUZZ_KILLS", 2)), {"steps": 0, "saved": 0}

    def train_until_it_is_noticed(bag):
        with pytest.raises(gradwire.AbortedError, match="shard 1 of 3 of 't'") as raised:
            while True:
                (-bag(EACH)).sum().backward()
                done["steps"] += 1
        return "have taken the step" in str(raised.value)

    with frail.client() as client, ThreadPoolExecutor(1) as thread:
        shards, before = [clients[0], client, clients[2]], torch.zeros(len(KEYS), DIM)
        for _ in range(kills):
            done["steps"] = 0
            training = thread.submit(
                train_until_it_is_noticed, bag_on(shards, optim.SGD(1), init_std=0)
            )
            wait_until(lambda: done["steps"] or training.done())  # noqa: B023
            done["saved"] = done["steps"]
            client.checkpoint()
            time.sleep(dice.uniform(0, 0.3))
            frail.restart()
            others_took_one_more = training.result()
            with torch.no_grad():
                gained = (rows := bag_on(shards, init_std=0)(EACH)) - before
            assert (gained[~is_frail] == done["steps"] + others_took_one_more).all()
            (taken,) = gained[is_frail].unique().tolist()
            assert done["saved"] <= taken <= done["steps"] + others_took_one_more
            before = rows
    print(f"{kills} kills of one shard, in {before.max():.0f} steps")
