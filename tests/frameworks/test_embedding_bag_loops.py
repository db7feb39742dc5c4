"""Whole training loops, run on a table on the server and on torch.nn.EmbeddingBag."""

import copy
import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.testing import assert_close

import gradwire
from gradwire import optim
from gradwire._adapters.pytorch import table_state
from gradwire.torch import EmbeddingBag
from harness.servers import ROOT, environment
from tests.frameworks.tables import RATE, ROWS, WIDTH, assert_alike, batches, loss_of, twins

IDS = batches(1)[0]


def plain(model, optimizer, between=lambda parameters: None):
    found = []
    for ids in batches(3):
        optimizer.zero_grad()
        loss_of(model, ids).backward()
        found.append(between(list(model.parameters())))
        optimizer.step()
    return found


def accumulating(model, optimizer):
    for i, ids in enumerate(batches(8)):
        (loss_of(model, ids) / 4).backward()
        if i % 4 == 3:
            optimizer.step()
            model.zero_grad()


def discarding(model, optimizer, **options):
    for i, ids in enumerate(batches(4)):
        loss_of(model, ids).backward()
        if i % 2:
            optimizer.step()
        optimizer.zero_grad(**options)


def scaling(model, optimizer, clips=False):
    """The second step overflows, and only in the table's gradient."""
    scaler, found = torch.amp.GradScaler("cpu"), []
    for i, ids in enumerate(batches(4)):
        optimizer.zero_grad()
        pooled = model[0](ids)
        if i == 1:
            pooled.register_hook(lambda x: x * torch.inf)
        scaler.scale(loss_of(model[1], pooled)).backward()
        if clips:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        found.append(scaler.get_scale())
    assert found[1] < found[0]
    return found


def with_a_closure(model, optimizer):
    def closure(ids):
        optimizer.zero_grad()
        (loss := loss_of(model, ids)).backward()
        return loss.detach()

    first, second = (partial(closure, ids) for ids in batches(2))
    return optimizer.step(first), optimizer.step(closure=second)


def clipping_in_a_hook(model, optimizer):
    optimizer.step()
    optimizer.register_step_pre_hook(lambda *_: clip_grad_value_(model.parameters(), 0.01))
    plain(model, optimizer)


def by_autograd_grad(model, optimizer):
    parameters = list(model.parameters())
    found = [torch.autograd.grad(loss_of(model, ids), parameters) for ids in batches(2)]
    optimizer.step()
    for parameter, first, second in zip(parameters, *found, strict=True):
        parameter.grad = (first - 3 * second) / 2
    optimizer.step()


def through_data(parameters):
    for parameter in parameters:
        parameter.grad.data.mul_(3)
        parameter.grad.data = parameter.grad.data / 7
    return [(x.grad.data.norm(), x.grad.pow(2).sum(), x.grad.isfinite().all()) for x in parameters]


def freezing(model, optimizer):
    x = torch.ones((), requires_grad=True)
    for freeze in model.requires_grad_, next(model.parameters()).requires_grad_:
        freeze(False)
        optimizer.zero_grad()
        (x * loss_of(model, IDS)).backward()
        optimizer.step()
        freeze(True)
        plain(model.eval(), optimizer)


def with_a_reused_upstream(model, optimizer):
    upstream = torch.empty(len(IDS), WIDTH, dtype=torch.float64)
    for i, ids in enumerate(batches(3)):
        model[0](ids).backward(upstream.fill_(i + 1))
    optimizer.step()


def with_an_upstream_that_a_parameter_shares(model, optimizer):
    shift = torch.zeros(len(IDS) * WIDTH, dtype=torch.float64, requires_grad=True)
    loss_of(model[1], model[0](IDS) + shift.view(-1, WIDTH)).backward()
    clip_grad_norm_([shift, *model.parameters()], 0.1)
    optimizer.step()


def compiled(model, optimizer):
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for ids in batches(2):
        optimizer.zero_grad()
        loss_of(torch.compile(model, backend="aot_eager"), ids).backward()
        step()


def stopping_early(model, optimizer):
    plain(model, optimizer)
    torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
    accumulating(model, optimizer)
    states = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for each, state in zip((model, optimizer), states, strict=True):
        each.load_state_dict(state)
    plain(model, optimizer)


def starting_over(model, optimizer):
    states = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    plain(model, optimizer)
    model.load_state_dict(states[0])
    optimizer.load_state_dict(states[1])
    plain(model, optimizer)


def clipped(clip, limit, **options):
    return partial(plain, between=lambda parameters: clip(parameters, limit, **options))


LOOPS = {
    "plain": plain,
    "accumulating": accumulating,
    "zero_grad with no step": discarding,
    "zeroing in place": partial(discarding, set_to_none=False),
    "GradScaler": scaling,
    "GradScaler and clipping": partial(scaling, clips=True),
    "clipping the norm": clipped(clip_grad_norm_, 0.1),
    "clipping the largest": clipped(clip_grad_norm_, 0.1, norm_type="inf"),
    "clipping the norm at once": clipped(clip_grad_norm_, 0.1, foreach=True),
    "clipping values": clipped(clip_grad_value_, 0.05),
    "clipping values at once": clipped(clip_grad_value_, 0.05, foreach=True),
    "clipping in a hook": clipping_in_a_hook,
    "a closure": with_a_closure,
    "autograd.grad": by_autograd_grad,
    "through data": partial(plain, between=through_data),
    "freezing": freezing,
    "a reused upstream": with_a_reused_upstream,
    "a shared upstream": with_an_upstream_that_a_parameter_shares,
    "compiled": compiled,
    "stopping early": stopping_early,
    "starting over": starting_over,
}


def compare(models, loop, make):
    assert_close(*[loop(model, make(model.parameters(), RATE)) for model in models])
    assert_alike(*models)


# Only SGD shows a wrong scale, and only Adagrad a wrong number of steps or stale state.
@pytest.mark.parametrize("kind", ["SGD", "Adagrad"])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_trains_as_in_pytorch(owner, name, kind):
    compare(twins(owner, getattr(optim, kind)(RATE)), LOOPS[name], getattr(torch.optim, kind))


@pytest.mark.parametrize("name", ["GradScaler", "GradScaler and clipping", "zeroing in place"])
def test_under_a_fused_optimizer(owner, name):
    models = twins(owner, dtype="float32", mode="sum")
    compare(models, LOOPS[name], partial(torch.optim.SGD, fused=True))


def test_the_norm_counts_weights_padding_and_each_use(owner):
    def loop(model, optimizer):
        weights = torch.linspace(-1, 2, IDS.numel(), dtype=torch.float64).view_as(IDS)
        loss_of(model[1], model[0](IDS, None, weights) * model[0](IDS.flip(0))).backward()
        norm = clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        return norm

    compare(twins(owner, mode="sum", padding_idx=int(IDS[0, 0])), loop, torch.optim.SGD)


def test_two_modules_of_one_table_are_clipped_once_they_are_tied(owner):
    remote, local = twins(owner)
    second = EmbeddingBag(owner, "table", ROWS, WIDTH, optimizer=optim.SGD(RATE))

    def loop(model, other):
        optimizer = torch.optim.SGD(torch.nn.ModuleList([model, other]).parameters(), RATE)
        optimizer.zero_grad()
        loss_of(model[1], model[0](IDS) * other(IDS.flip(0))).backward()
        clip_grad_norm_(optimizer.param_groups[0]["params"], 0.1)
        optimizer.step()

    with pytest.raises(gradwire.GradwireError, match="tie them"):
        loop(remote, second)
    second.stand_in = remote[0].stand_in
    loop(remote, second)
    loop(local, local[0])
    assert_alike(remote, local)


def test_a_rate_that_is_set_just_before_the_step_counts(owner):
    remote, local = twins(owner, optim.SGD(5.0))
    set_rate = partial(setattr, remote[0], "optimizer", optim.SGD(RATE))
    plain(remote, torch.optim.SGD(remote.parameters(), RATE), lambda _: set_rate())
    plain(local, torch.optim.SGD(local.parameters(), RATE))
    assert_alike(remote, local)


def test_a_model_and_its_optimizer_train_on_after_a_pickle_and_a_cast(owner):
    remote, local = twins(owner)
    torch.save([remote, torch.optim.SGD(remote.parameters(), RATE)], file := io.BytesIO())
    remote, optimizer = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    accumulating(remote, optimizer)
    plain(remote, optimizer, lambda _: remote[0].float().double())
    for loop in accumulating, plain:
        loop(local, torch.optim.SGD(local.parameters(), RATE))
    assert_alike(remote, local)


def test_the_ordinary_step_copies_no_gradient_and_makes_two_calls(owner):
    remote, _ = twins(owner, mode="sum")
    optimizer, addresses = torch.optim.SGD(remote.parameters(), RATE), []
    with owner.profile() as profile:
        (pooled := remote[0](IDS)).register_hook(lambda x: addresses.append(x.data_ptr()))
        loss_of(remote[1], pooled.view(-1).view(-1, WIDTH)).backward()
        assert [x.upstream.tensor().data_ptr() for x in remote[0].stand_in.grad.terms] == addresses
        optimizer.step()
    assert "\n2 calls in" in str(profile)


def test_a_refused_update_stops_the_whole_step(owner):
    remote, local = twins(owner)
    optimizer = torch.optim.SGD(remote.parameters(), RATE)
    (loss_of(remote, IDS) * torch.nan).backward()
    with pytest.raises(gradwire.InvalidArgumentError, match="NaN"):
        optimizer.step()
    assert_alike(remote, local)


def only_the_head_is_held(model):
    plain(model, torch.optim.SGD(model[1].parameters(), RATE))


def penalized(model):
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    (loss_of(model, IDS) + sum(x.square().sum() for x in model.parameters())).backward()
    optimizer.step()


def by_hand(parameters):
    for parameter in parameters:
        parameter.data.add_(parameter.grad, alpha=-RATE)


def differentiating_twice(model):
    (slope,) = torch.autograd.grad(loss_of(model, IDS), model[0].stand_in, create_graph=True)
    slope.sum().backward()


def held(loop, make=torch.optim.SGD):
    return lambda model: loop(model, make(model.parameters(), RATE))


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        (only_the_head_is_held, "no optimizer holds the parameter of 'table', and one holds"),
        (lambda model: loss_of(model.eval(), IDS).backward(), "in eval mode"),
        (penalized, "Leave stand_in out of a penalty"),
        (held(partial(plain, between=by_hand)), "add_ cannot be applied"),
        (held(partial(plain, between=lambda x: x[0].grad.sign_())), "sign_ cannot be applied"),
        (held(with_a_closure, torch.optim.LBFGS), "LBFGS takes several gradients"),
        (differentiating_twice, "the table cannot be differentiated again"),
    ],
)
def test_a_loop_that_it_cannot_follow_is_refused_and_changes_nothing(owner, loop, message):
    remote, local = twins(owner)
    with pytest.raises(gradwire.GradwireError, match=message):
        loop(remote)
    assert_alike(remote, local)


def test_it_is_too_late_to_clip_where_backward_was_the_step(owner):
    remote, _ = twins(owner)
    loss_of(remote, IDS).backward()
    with pytest.raises(gradwire.GradwireError, match="has stepped in backward"):
        clip_grad_norm_(remote.parameters(), 0.1)
    remote.zero_grad(set_to_none=False)


def test_a_deep_copy_is_refused_once_the_table_has_moved_on_unless_it_has_its_own(owner):
    remote, local = twins(owner)
    shared, own, frozen = copy.deepcopy(remote), copy.deepcopy(remote), copy.deepcopy(local)
    own[0].weight = owner.variable("own", remote[0].weight)
    assert_close(shared(IDS), local(IDS))
    compare([remote, local], plain, torch.optim.SGD)
    for use in partial(shared, IDS), shared.state_dict, partial(copy.deepcopy(shared), IDS):
        with pytest.raises(gradwire.GradwireError, match="deep copies share the table 'table'"):
            use()
    assert_close(own(IDS), frozen(IDS))
    compare([own, frozen], accumulating, torch.optim.SGD)
    assert_close(remote(IDS), local(IDS))


def test_state_dicts_pass_to_and_from_pytorch(owner):
    remote, local = twins(owner)
    held(plain)(remote)
    local.load_state_dict(remote.state_dict())
    assert_alike(remote, local)
    held(plain)(local)
    remote.load_state_dict(local.state_dict(), assign=True)
    assert_alike(remote, local)


def test_a_state_dict_restores_a_16_bit_table_with_all_its_state(owner):
    def make(name):
        owner.variable(name, np.ones((ROWS, WIDTH), np.float16))
        return EmbeddingBag(owner, name, ROWS, WIDTH, optimizer=optim.Adam(1e-4))

    first, second = make("first"), make("second")
    first(IDS).sum().backward()
    second.load_state_dict(first.state_dict())
    for bag in first, second:
        bag(IDS).square().sum().backward()
    assert {"weight/adam/step", "weight/master/float32"} < second.state_dict().keys()
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_state_dict_that_does_not_fit_is_refused(owner):
    remote, local = twins(owner)
    with pytest.raises(RuntimeError, match=r'Missing key.*"weight"'):
        remote[0].load_state_dict({})
    wrong = {"weight": torch.zeros(ROWS, WIDTH), "weight/adagrad/sum": torch.zeros(2)}
    with pytest.raises(gradwire.InvalidArgumentError, match=r"weight/adagrad/sum is \[2\]"):
        remote[0].load_state_dict(wrong)
    # One of the first version, which had no table.
    remote[0].load_state_dict(torch.nn.Module().state_dict())
    assert_alike(remote, local)


def test_a_large_table_is_in_a_state_dict_only_if_asked_for(owner, monkeypatch):
    monkeypatch.setattr(table_state, "MOST_BYTES_UNASKED", ROWS * WIDTH)
    bag = twins(owner)[0][0]
    with pytest.raises(gradwire.GradwireError, match="in_state_dict"):
        bag.state_dict()
    bag.in_state_dict = True
    whole = bag.state_dict()
    assert list(whole) == ["weight"]
    bag.in_state_dict = False
    assert not bag.state_dict() and not bag.load_state_dict({}).missing_keys
    with pytest.raises(RuntimeError, match="Unexpected key"):
        bag.load_state_dict(whole)


@pytest.mark.slow
def test_two_workers_train_as_under_distributed_data_parallel(server, owner, start, tmp_path):
    addresses = server.address, start().address
    command = [sys.executable, "-m", "tests.frameworks.table_workers", *addresses, tmp_path]
    subprocess.run(command, cwd=ROOT, env=environment(GLOO_SOCKET_IFNAME="lo"), check=True)
