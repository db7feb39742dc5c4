"""A plan's later calls are replayed, and give what the interpreter gives."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradwire
from gradwire import constant, keep, ops
from gradwire._shared.structure import leaves
from harness import models
from tests.declared import builder, each_op, examples, float_inputs
from tests.reference import assert_same_bits, normal
from tests.servers import Server, forget_everything

TELLING = """
import sys
from gradwire_server.cli import main
from gradwire_server.runtime.execution import Execution

def run(self, step, checked, run=Execution._run):
    print("interprets", step.op.name, file=sys.stderr, flush=True)
    return run(self, step, checked)

Execution._run = run
main()
"""


@pytest.fixture(scope="module")
def telling():
    flags = "--workers=2", "--memory-limit=256MiB"
    with Server(*flags, command=[sys.executable, "-c", TELLING]) as server:
        yield server


def interpreted(server, function):
    before = len(server.log)
    function()
    return [x.split()[1] for x in server.log[before:].splitlines() if x.startswith("interprets")]


@each_op()
def test_every_op_gives_the_same_bits_when_it_is_replayed_on_other_values(cpu, op):
    compare_with_the_interpreter(cpu, op)


@pytest.mark.slow
@each_op()
def test_so_does_every_op_on_every_device(client, op):
    compare_with_the_interpreter(client, op)


def alike(example, inputs):
    """Another seed may draw another number of a sparse tensor's values."""

    def shapes(value):
        return list(map(np.shape, leaves(value)))

    return {name: x for name, x in inputs.items() if shapes(x) == shapes(example[name])}


def compare_with_the_interpreter(client, op):
    """Alone, an op is always interpreted."""
    dtype = op.dtypes[0]
    found, others = examples(op, dtype, size=200), examples(op, dtype, size=200, seed=1)
    changed = [x | alike(x, float_inputs(op, y)) for x, y in zip(found, others, strict=True)]

    def among_others(uses):
        return client.run([[builder(op)(**x) for x in uses], ops.exp(ops.neg(1.0))])[0]

    for _ in range(2):
        among_others(found)
    for example, came in zip(changed, among_others(changed), strict=True):
        for pair in zip(leaves(came), leaves(client.run(builder(op)(**example))), strict=True):
            assert_same_bits(*pair)


def test_a_repeated_step_runs_no_kernel_from_python(telling):
    with telling.client() as client:
        table, weights = client.variable("t", normal((9, 8))), client.variable("w", normal((8, 3)))
        ids, labels = np.int32([1, 4, 4, 0]), np.int32([0, 2, 1, 1])

        def step():
            x = ops.quantize_and_dequantize_v4(
                ops.gather_v2(table, ids, 0), -1, 1, range_given=True
            )
            logits = ops.transpose(ops.transpose(ops.tanh(x), [1, 0]) * 2, [1, 0]) @ weights
            loss = ops.mean(ops.sparse_softmax_cross_entropy_with_logits(logits, labels).loss, 0)
            return client.run([loss, gradwire.optim.Adam(0.1).minimize(loss, [weights])])[0]

        losses = [step()]
        assert "AdamUpdate" in interpreted(telling, lambda: losses.append(step()))
        assert interpreted(telling, lambda: losses.extend([step(), step()])) == []
        assert losses == sorted(losses, reverse=True)

        before, ids[2] = weights.numpy(), 9
        with pytest.raises(
            gradwire.InvalidArgumentError, match=r"GatherV2.*indices\[2\] is 9"
        ) as e:
            step()
        assert "test_replay.py" in str(e.value)
        assert_same_bits(weights.numpy(), before)
        forget_everything(client)


def test_steps_that_depend_on_values_run_between_replayed_ones(telling):
    def positives(x):
        doubled = ops.reshape(2 * constant(x), [-1])
        places = ops.reshape(ops.where(doubled > 0), [-1])
        taken = ops.gather_v2(doubled, places, 0)
        late_view = ops.reshape(doubled + 1, [ops.shape(places)[0] * 0 + 2, -1])
        return taken, late_view, ops.exp(doubled) - doubled, keep(ops.reshape(doubled * 3, [1, -1]))

    with telling.client() as client:
        results = []
        for seed in range(4):
            x = np.random.default_rng(seed).standard_normal((6, 5), np.float32)
            names = interpreted(
                telling, lambda x=x: results.append((2 * x, client.run(positives(x))))
            )
            assert ("Exp" in names, "Where" in names) == (seed == 0, True)
        for doubled, (taken, late_view, other, kept) in results:
            assert_same_bits(taken, doubled[doubled > 0])
            assert_same_bits(late_view, doubled.reshape(2, -1) + 1)
            np.testing.assert_allclose(other, (np.exp(doubled) - doubled).ravel(), 1e-5)
            assert_same_bits(kept.numpy(), 3 * doubled.reshape(1, -1))


def chain(x, steps):
    x = constant(x)
    for _ in range(steps):
        x = ops.transpose(x, [1, 0]) + 1
    return x


def test_calls_on_one_plan_do_not_share_an_arena(telling):
    def call(number):
        x = np.full((400, 400), number, np.float32)
        assert_same_bits(client.run(chain(x, 12)), x + 12)

    with telling.client() as client, ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(24)))
    telling.wait_until_empty()


def test_a_replay_lets_small_calls_in_and_stops_at_its_deadline(start):
    server = start("--workers=1")
    with server.client() as client, ThreadPoolExecutor(1) as thread:
        small, x = normal((1 << 17,)), ops.fill([6000, 6000], 0.0)
        client.run([ops.neg(small), chain(normal((600, 600)), 3)])
        for _ in range(8000):
            x = ops.transpose(x, [1, 0]) + 1
        endless = thread.submit(client.run, ops.max(x, [0, 1]), timeout=4)
        while server.info().memory_in_use < 100 << 20 and not endless.done():
            time.sleep(0.02)
        assert_same_bits(client.run(ops.neg(small)), -small)
        with pytest.raises(gradwire.DeadlineExceededError):
            endless.result()
    server.wait_until_empty()


def test_a_plan_whose_arena_would_crowd_the_budget_is_interpreted(telling):
    x = ops.fill([3, 8 << 20], 1.0)
    total = ops.max(ops.transpose(x, [1, 0]), [0, 1])
    with telling.client() as client:
        for _ in range(2):
            assert "Transpose" in interpreted(telling, lambda: client.run(total))


@pytest.mark.parametrize("sizes", [(9, 9, 9, 9, 5, 9, 9), (7, 4, 9, 9, 5, 6, 9)])
def test_steps_that_keep_their_shapes_are_replayed_while_the_number_of_ids_changes(telling, sizes):
    def train(client, prefix, batches):
        head = models.layers((models.HEAD_WIDTHS[0], 8, 8, 1), np.random.default_rng(1))
        step = models.recommender_step(client, normal((50, models.ROW_WIDTH)), head, prefix)
        losses = []
        names = [interpreted(telling, lambda x=x: losses.append(step(*x))) for x in batches]
        state = client.run(client.variables(prefix))
        return step, names, losses, [state[name].tobytes() for name in sorted(state)]

    chance = np.random.default_rng(0)
    batches = [models.recommender_batch(chance, 50, size) for size in sizes]
    with telling.client() as client, Server("--optimize=never") as plain, plain.client() as other:
        step, names, *results = train(client, "bags", batches)
        assert results == list(train(other, "bags", batches)[2:])
        lookups = ["SparseSegmentWeightedSum", "SortEntries", "SummingAdagradUpdate"]
        assert names[3] == names[-1] == lookups
        # A batch of another length leaves only the dense updates as they were.
        assert "MatMul" in names[4] and "AdagradUpdate" not in names[4]
        ids, bags, weights, labels = batches[0]
        with pytest.raises(gradwire.InvalidArgumentError, match="would write a NaN"):
            step(ids[1:], bags[1:], weights[1:], labels * np.nan)
        forget_everything(client)
