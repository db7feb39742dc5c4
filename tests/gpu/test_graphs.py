"""A plan's later calls run as CUDA graphs, on the emulated device."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest

import gradwire
from benchmarks.host_time import WORKLOADS
from gradwire import InvalidArgumentError, constant, keep, ops, optim
from harness.servers import wait_until
from tests import devices
from tests.compiler.test_replay import chain
from tests.gpu.cards import started
from tests.reference import assert_same_bits, normal
from tests.servers import forget_everything

pytestmark = pytest.mark.skipif(bool(devices.why_missing("emulated")), reason="needs CuPy and g++")


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    # The device has no more than the budget and its margin.
    flags = "--memory-limit=64MiB", "--optimize=always"
    with started(tmp_path_factory.mktemp("card"), *flags, EMULATOR_MEMORY=str(72 << 20)) as card:
        yield card
        assert "a capture failed" not in card.server.log


@pytest.fixture
def gpu(card):
    with card.server.client(timeout=300) as client:
        yield client
        forget_everything(client)
    card.server.wait_until_empty()


def state(client):
    return {name: x.tobytes() for name, x in client.run(client.variables()).items()}


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_repeated_step_waits_once_and_gives_the_interpreters_bits(card, gpu, name):
    step, batch, *_ = WORKLOADS[name](gpu, np.random.default_rng(0))
    # The first call makes the optimizer's state, so it has a plan of its own.
    batches = [batch(2) for _ in range(5)]
    losses = [step(*x) for x in batches[:3]]
    for x in batches[3:]:
        counts = card.counts(lambda x=x: losses.append(step(*x)))
        assert (counts["waits"], counts["launches"], counts["graph launches"]) == (1, 0, 2)
        # One goes up, and the reports and the loss come down.
        assert counts["copies"] == 3
    replayed = state(gpu)

    forget_everything(gpu)
    step = WORKLOADS[name](gpu, np.random.default_rng(0)).step
    before = card.seen()
    with gpu.profile():
        assert [step(*x) for x in batches] == losses
    assert card.seen()["graph launches"] == before["graph launches"]
    assert state(gpu) == replayed


def test_cublas_solves_inside_a_graph_and_cusolver_between_graphs(card, gpu):
    def around(op):
        return gpu.function(lambda x: ops.cumsum(ops.cumsum(ops.cumsum(op(x), 0), 0), 1))

    x = 4 * np.eye(3)
    for op, plain, calls in (ops.matrix_inverse, np.linalg.inv, 0), (ops.cholesky, np.sqrt, 1):
        function = around(op)
        for _ in range(3):
            assert_same_bits(function(x), plain(x).cumsum(0).cumsum(0).cumsum(1))
        counts = card.counts(function, x)
        assert (counts["graph launches"], counts["calls of cuSOLVER"]) == (1, calls)
        assert bool(counts["launches"]) == bool(calls)


def test_a_fault_in_a_graph_names_its_op_and_line_and_changes_nothing(card, gpu):
    table, w = gpu.variable("table", normal((9, 8))), gpu.variable("w", normal((8,)))
    total = gpu.variable("total", np.float32([0, np.inf]), trainable=False)

    @gpu.function
    def step(ids, scale, extra):
        loss = ops.sum(ops.gather_v2(table, ids, 0) * w, [0, 1])
        update = optim.Adam(0.1).apply(gradwire.grad(loss, w) * scale, w)
        return loss, update, total.assign(total + extra)

    ids, one = np.int32([1, 4, 0]), np.float32(1)
    for _ in range(3):
        step(ids, one, one)
    for arguments, words in [
        ((np.int32([1, 9, 0]), one, one), r"(?s)GatherV2: indices\[1\] is 9.*test_graphs.py"),
        ((ids, np.float32("nan"), one), "AdamUpdate.*would write a NaN.*'w'"),
        ((ids, one, np.float32("inf")), "would write a NaN.*'total'"),
    ]:
        before, held, launched = state(gpu), gpu.info().group_bytes, card.seen()["graph launches"]
        with pytest.raises(InvalidArgumentError, match=words):
            step(*arguments)
        assert card.seen()["graph launches"] == launched + 2
        assert (state(gpu), gpu.info().group_bytes) == (before, held)

    # The infinity that is there already may stay. The device cannot tell, so the host commits.
    before = w.numpy()
    step(ids, one, one)
    assert total.numpy().tolist() == [4, np.inf]
    np.testing.assert_allclose(np.abs(w.numpy() - before), 0.1, 1e-4)


def test_graphs_follow_variables_that_get_new_memory(card, gpu):
    w, count = gpu.variable("w", np.float32([1, 2])), gpu.variable("count", np.float32(0))

    @gpu.function
    def step(x):
        return ops.sum(w * x, 0) + count, optim.SGD(1.0).apply(x, w), count.assign(count + 1)

    mirror, x = np.float32([1, 2]), np.float32([1, 3])
    for turn in range(12):
        if turn in (4, 5, 8):
            gpu.run(w.assign(mirror := np.float32([turn, -turn])))
        assert step(x)[0] == mirror @ x + turn
        mirror = mirror - x
    assert_same_bits(w.numpy(), mirror)
    assert card.counts(step, x)["waits"] == 1


def test_captures_that_do_not_last_grow_rare(card, gpu):
    w = gpu.variable("w", np.float32([1, 2]))
    step = gpu.function(lambda x: optim.SGD(1.0).apply(ops.cumsum(ops.cumsum(x, 0), 0) + 1, w))
    before, others = card.seen()["captures"], []
    for turn in range(24):
        gpu.run(w.assign(np.float32([turn, 0])))
        # It takes the block that the variable has left.
        others.append(gpu.put(np.float32([0, 0])))
        step(np.float32([0, 0]))
        assert w.numpy().tolist() == [turn - 1, -1]
    assert 0 < card.seen()["captures"] - before <= 2 * 5


def test_arguments_may_come_in_any_way_and_results_outlive_the_call(card, gpu):
    def call(client, x):
        y = chain(x, 2) if isinstance(x, np.ndarray) else ops.neg(ops.neg(x + 1)) + 1
        return client.run([ops.max(y, [0, 1]), keep(y), keep(ops.reshape(y, [-1]))])

    results = []
    with gradwire.Client(card.server.unix) as near:
        # Packed with others, copied alone, streamed, and through shared memory.
        for client, side in (gpu, 4), (gpu, 100), (gpu, 520), (near, 520):
            for turn in range(3):
                x = np.full((side, side), turn, np.float32)
                counts = card.counts(lambda c=client, x=x: results.append((x, call(c, x))))
            assert (counts["launches"], counts["graph launches"]) == (0, 1)
        residents = [(x, gpu.put(x)) for x in normal((6, 4, 4))]
        for x, resident in residents:
            counts = card.counts(lambda x=x, y=resident: results.append((x, call(gpu, y))))
        assert (counts["launches"], counts["captures"]) == (0, 0)
        for x, (greatest, kept, flat) in results:
            assert greatest == (x + 1 + 1).max()
            assert_same_bits(kept.numpy(), x + 1 + 1)
            assert_same_bits(flat.numpy(), (x + 1 + 1).ravel())


def test_steps_that_read_values_run_between_graphs(card, gpu):
    def call(x, ids):
        doubled = ops.gather_v2(ops.reshape(2 * constant(x), [-1]), ids, 0) + 1 - 1
        places = ops.reshape(ops.where(doubled > 0), [-1])
        total = ops.sum(ops.gather_v2(doubled, places, 0), 0)
        return gpu.run([places, ops.abs(doubled * total) - doubled])

    chance = np.random.default_rng(0)
    for _ in range(4):
        x, ids = chance.integers(-9, 9, (6, 5)).astype(np.float32), chance.permutation(30)
        counts = card.counts(call, x, ids)
        doubled, (places, mixed) = 2 * x.ravel()[ids], call(x, ids)
        assert places.tolist() == np.flatnonzero(doubled > 0).tolist()
        assert mixed.tolist() == (np.abs(doubled * doubled[places].sum()) - doubled).tolist()
    assert counts["graph launches"] and counts["launches"]
    with pytest.raises(InvalidArgumentError, match=r"GatherV2: indices\[0\] is 30"):
        call(x, ids * 0 + 30)


def test_calls_on_one_plan_do_not_share_an_arena(gpu):
    def call(number):
        x = np.full((40, 40), number, np.float32)
        assert_same_bits(gpu.run(chain(x, 12)), x + 12)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(32)))


def test_idle_graphs_are_bounded_and_give_their_memory_up(card, gpu):
    def call(size):
        assert gpu.run(ops.neg(ops.fill([size], constant(1.0) + 1))[-1]) == -2

    for size in [*range(1, 70), 3 << 20]:
        call(size)
        call(size)
    assert card.seen()["live graphs"] <= 2 * 64
    assert card.counts(call, 3 << 20)["graph launches"] == 1
    assert gpu.info().memory_in_use == 0
    assert gpu.run(ops.fill([62 << 18], 1)[-1]) == 1
    assert card.seen()["live graphs"] == 0
    call(3 << 20)


def test_a_long_plan_is_several_graphs_and_still_one_wait(card, gpu):
    x = np.float32([[1, 2], [3, 4]])
    call = gpu.function(lambda x: reduce(lambda y, _: ops.transpose(y, [1, 0]) + 1, range(520), x))
    for _ in range(2):
        assert_same_bits(call(x), x + 520)
    counts = card.counts(call, x)
    assert (counts["waits"], counts["graph launches"]) == (1, 2)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    env = {"EMULATOR_SPOILED_CAPTURES": "2", "EMULATOR_GRAPH_WORK": str(1 << 17)}
    with started(tmp_path_factory.mktemp("troubled"), "--http-port=0", **env) as card:
        yield card


def test_a_failed_capture_leaves_the_call_to_the_interpreter(troubled):
    with troubled.server.client() as client:
        w = client.variable("w", np.float32([0, 0]))
        step = client.function(lambda x: optim.SGD(1.0).apply(ops.abs(ops.neg(x)), w))
        for turn in range(1, 8):
            counts = troubled.counts(step, np.float32([1, 2]))
            assert w.numpy().tolist() == [-turn, -2 * turn]
    assert troubled.server.log.count("cudaErrorStreamCaptureInvalidated") == 2
    assert counts["waits"] == 1


def test_a_call_with_much_work_waits_between_graphs_and_can_be_stopped_there(troubled):
    with troubled.server.client() as client:
        w = client.variable("long", np.zeros((128, 128), np.float32))

        def step(**options):
            gradient = chain(np.zeros(w.shape, np.float32), 6)
            client.run(optim.SGD(1.0).apply(gradient, w), **options)

        for _ in range(7):
            counts = troubled.counts(step)
        assert counts["waits"] > counts["graph launches"] > 2
        before, metrics = troubled.seen()["graph launches"], troubled.server.metrics
        ends = "DEADLINE_EXCEEDED|CANCELLED"
        with troubled.hanging():
            with pytest.raises(gradwire.DeadlineExceededError):
                step(timeout=0.5)
            # The server counts a call once it has given it up.
            wait_until(lambda: sum([n for x, n in metrics().items() if re.search(ends, x)]))
        wait_until(lambda: not client.info().active_calls)
        assert (w.numpy() == -42).all()
        assert troubled.seen()["graph launches"] <= before + 1


def test_one_launch_updates_many_variables(card, gpu):
    def launches(count):
        starts = [normal((size**2,), seed=size) for size in range(count)]
        weights = [gpu.variable(f"{count}/{at}", start) for at, start in enumerate(starts)]
        gradients = [np.ones_like(start) for start in starts]
        gpu.run(optim.Adam(0.5).apply(gradients, weights))
        counts = card.counts(gpu.run, optim.Adam(0.25).apply(gradients, weights))
        for start, values in zip(starts, gpu.run(weights), strict=True):
            np.testing.assert_allclose(values, start - 0.75, atol=1e-5)
        gradients[-1][-1] = np.inf
        with pytest.raises(InvalidArgumentError, match=f"would write a NaN.*'{count}/{count - 1}'"):
            gpu.run(optim.Adam(1).apply(gradients, weights))
        return counts["launches"]

    assert (launches(32), launches(40)) == (3, 6)


def test_each_turn_of_a_loop_is_one_graph(card, gpu):
    weights = normal((5, 5), "float32") / 3

    def turn(state, x):
        state = np.cumsum(np.tanh(np.cumsum(state @ weights + x, 0)), 1)
        return state, state

    looped, xs = (
        gpu.function(lambda xs: gradwire.scan(turn, xs[0], xs)[1]),
        normal((40, 3, 5), "float32"),
    )
    state, expected = xs[0], []
    for x in xs:
        expected.append(state := turn(state, x)[0])
    for _ in range(3):
        np.testing.assert_allclose(looped(xs)[:4], expected[:4], rtol=1e-4, atol=1e-4)
    first = looped(xs)
    counts = card.counts(lambda: assert_same_bits(looped(xs), first))
    assert counts["graph launches"] >= 36
    assert counts["launches"] < 30
