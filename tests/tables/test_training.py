"""A keyed table gives the bits of a plain one with the same rows."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gradwire
from gradwire import nn, ops, optim
from tests import devices
from tests.reference import assert_same_bits
from tests.tables.dicts import PlainTwin, awkward_keys, first_row, saved

OPTIMIZERS = {
    "sgd": optim.SGD(0.1, weight_decay=0.01),
    "momentum": optim.SGD(0.1, momentum=0.9),
    "nesterov": optim.SGD(0.1, momentum=0.9, nesterov=True),
    "adagrad": optim.Adagrad(0.1, initial_accumulator_value=0.5),
    "adam": optim.Adam(0.1),
    "adamw": optim.AdamW(0.1),
}
DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def bag_step(client, optimizer, combiner="sum"):
    @client.function
    def step(table, keys, bags, weights):
        weights = weights if combiner == "sum" else None
        rows = nn.embedding_bag(
            table, keys, bags, num_segments=4, weights=weights, combiner=combiner
        )
        return rows, optimizer.minimize(ops.square(rows - 1))

    return step


def train_both(step, table, twin, keys, random, steps):
    for _ in range(steps):
        batch = random.choice(keys, size := random.choice([0, 5, 12, 12]))
        bags, weights = (
            np.sort(random.integers(0, 4, size)),
            random.random(size).astype(table.dtype),
        )
        rows = step(table, batch, bags, weights)[0]
        assert_same_bits(rows, step(twin.variable, twin.rows_of(batch), bags, weights)[0])
        twin.note_update(batch)


def assert_alike(client, table, twin, keys, path):
    """Rows and state, of the stored keys and of the others."""
    assert table.count() == len(twin.stored)
    assert_same_bits(client.run(table[keys]), twin.variable.numpy()[twin.rows_of(keys)])
    file = saved(client, path)
    stored = file[f"{table.name}/keys"]
    assert sorted(stored) == sorted(twin.stored)
    for name in (x for x in file if x.startswith(twin.variable.name)):
        plain, keyed = file[name], file[name.replace(twin.variable.name, table.name)]
        assert_same_bits(keyed, plain[twin.rows_of(stored)] if plain.ndim else plain)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_unseen_key_reads_by_the_formula_and_is_not_stored(trainer, dtype):
    keys = awkward_keys(np.random.default_rng(0), 20)
    for dim, seed in [(1, 0), (21, 2**64 - 1), (32, 7)]:
        table = trainer.table(f"t{dim}", dim, dtype=dtype, init_std=0.3, seed=seed)
        expected = np.array([first_row(key, dim, dtype, 0.3, seed) for key in keys])
        assert_same_bits(trainer.run(ops.gather_v2(table, keys, 0)), expected)
        assert_same_bits(
            trainer.run(table[keys.view(np.uint64).reshape(4, 5)]), expected.reshape(4, 5, dim)
        )
        assert table.count() == 0


def test_unseen_rows_have_the_deviation_and_are_unrelated(owner):
    rows = owner.run(owner.table("t", 16, init_std=2)[np.arange(50_000)])
    assert abs(rows.mean()) < 0.01 and abs(rows.std() - 2) < 0.01
    neighbours = np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T)
    assert np.abs(neighbours - np.eye(32)).max() < 0.025
    assert not owner.run(owner.table("zeros", 3, init_std=0)[[1, 2]]).view(np.int32).any()


@pytest.mark.parametrize("max_rows", [None, 20])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer(trainer, tmp_path, name, max_rows):
    random = np.random.default_rng(1)
    keys = awkward_keys(random, 40)
    table = trainer.table("keyed", 5, max_rows=max_rows)
    twin = PlainTwin(trainer, "plain", keys, 5, lives=20, max_rows=max_rows)
    train_both(bag_step(trainer, OPTIMIZERS[name]), table, twin, keys, random, 16)
    assert bool(twin.evictions) == bool(max_rows)
    assert_alike(trainer, table, twin, keys, tmp_path / "file")


@pytest.mark.parametrize(
    ("dtype", "combiner"), [*zip(DTYPES[1:], ["sqrtn", "mean", "sum"], strict=True)]
)
def test_other_dtypes_and_optimizers_in_turn(trainer, tmp_path, dtype, combiner):
    random = np.random.default_rng(2)
    keys = awkward_keys(random, 60)
    table = trainer.table("keyed", 3, dtype=dtype, max_rows=30)
    twin = PlainTwin(trainer, "plain", keys, 3, lives=20, max_rows=30, dtype=dtype)
    for name in ("sgd", "adagrad", "adam", "adagrad"):
        train_both(bag_step(trainer, OPTIMIZERS[name], combiner), table, twin, keys, random, 6)
    assert twin.evictions
    assert_alike(trainer, table, twin, keys, tmp_path / "file")


def test_every_optimizer_across_eviction_and_restarts(device, tmp_path):
    if reason := devices.why_missing(device):
        pytest.skip(reason)
    random = np.random.default_rng(3)
    keys = awkward_keys(random, 50)
    flags = f"--state-dir={tmp_path}/state", "--http-port=0"
    with devices.start(device, *flags) as server, server.client(timeout=300) as client:
        twins = {x: PlainTwin(client, f"plain-{x}.", keys, 4, 30, 25) for x in OPTIMIZERS}
        for is_clean in (True, False, True):
            for name, twin in twins.items():
                twin.variable = client.variable(twin.variable.name)
                twin.insertions = twin.evictions = 0
                table = client.table(f"keyed-{name}.", 4, max_rows=25)
                train_both(bag_step(client, OPTIMIZERS[name]), table, twin, keys, random, 7)
                assert_alike(client, table, twin, keys, tmp_path / "file")
                counts = {"rows": len(twin.stored), "insertions_total": twin.insertions}
                labels, metrics = f'{{group="default",table="{table.name}"}}', server.metrics()
                for metric, count in (counts | {"evictions_total": twin.evictions}).items():
                    assert metrics[f"gradwire_table_{metric}{labels}"] == count
            client.checkpoint()
            server.restart(clean=is_clean)
        assert all(twin.evictions for twin in twins.values())


def test_several_lookups_gathers_and_clipping(trainer, tmp_path):
    random = np.random.default_rng(4)
    keys = awkward_keys(random, 30)
    table, twin = (
        trainer.table("keyed", 4, init_std=1),
        PlainTwin(trainer, "plain", keys, 4, init_std=1),
    )

    @trainer.function
    def step(table, users, items):
        bags = nn.embedding_bag(table, items, [0, 0, 1, 2])
        loss = ops.square(ops.gather_v2(table, users, 0).sum(1) * bags)
        return loss, optim.Adam(0.1).minimize(loss)

    for _ in range(5):
        users, items = random.choice(keys, (3, 2)), random.choice(keys, 4)
        plain = step(twin.variable, twin.rows_of(users), twin.rows_of(items))[0]
        assert_same_bits(step(table, users, items)[0], plain)
        twin.note_update([*users.ravel(), *items])
    assert_alike(trainer, table, twin, keys, tmp_path / "file")

    before, chosen = trainer.run(table[keys[:3]]), keys[[2, 0, 2]]
    gradient = gradwire.grad(3 * table[chosen], table)
    rows, found = trainer.run(gradient)
    assert (rows.tolist(), found.tolist()) == ([[6] * 4, [3] * 4], chosen[:2].tolist())
    trainer.run(optim.SGD(1).apply(nn.clip_by_global_norm(gradient, 1), table))
    expected = before - np.array([[3], [0], [6]]) / np.sqrt(180)
    np.testing.assert_allclose(trainer.run(table[keys[:3]]), expected, rtol=1e-5, atol=1e-6)


def test_a_large_gradient_keeps_its_order_and_may_go_to_another_table(trainer):
    keys = np.random.default_rng(6).integers(-(2**63), 2**63, 9000)
    table, other = (trainer.table(name, 1, init_std=0) for name in "ab")
    trainer.run(optim.SGD(1).minimize(table[keys[::-2]]))
    factors = np.arange(keys.size, dtype=np.float32)[:, None]
    gradient = gradwire.grad(table[keys] * factors, table)
    assert_same_bits(trainer.run(gradient)[1], keys)
    trainer.run(optim.SGD(1).apply(gradient, other))
    assert (trainer.run(other[keys]) == -factors).all()


def test_keys_that_the_program_works_out_from_the_table(trainer):
    table = trainer.table("t", 2, init_std=1)
    second = ops.cast(1000 * table[[5, 6]][:, 0], np.int64)
    trainer.run(optim.SGD(1).minimize(table[second]))
    keys = [int(1000 * first_row(key, 2, init_std=1)[0]) for key in (5, 6)]
    expected = np.array([first_row(key, 2, init_std=1) - 1 for key in keys])
    assert_same_bits(trainer.run(table[keys]), expected)
    assert_same_bits(trainer.run(gradwire.vmap(lambda key: table[key])(np.array(keys))), expected)


def test_growth_through_many_blocks_and_splits(trainer):
    """With a gradient of -1 and no first values, each row counts its key's updates."""
    random = np.random.default_rng(5)
    table = trainer.table("t", 64, init_std=0)
    keys = np.unique(
        np.concatenate([random.integers(-(2**63), 2**63, 20_000), np.arange(20_000) << 32])
    )
    counts, step = np.zeros(keys.size), trainer.function(lambda x: optim.SGD(1).minimize(-table[x]))
    for size in (1, 900, 9_000, 30_000, 30_000):
        np.add.at(counts, chosen := random.integers(0, keys.size, size), 1)
        step(keys[chosen])
    assert table.count() == np.count_nonzero(counts) > 2**14
    assert (trainer.run(table[keys]) == counts[:, None]).all()


@settings(max_examples=12)
@given(st.integers(1, 3000), st.integers(0, 2**32))
@example(20_000, 0)
def test_the_rows_that_stay_are_those_that_a_dict_keeps(server, max_rows, seed):
    random, kept = np.random.default_rng(seed), {}
    keys = random.integers(-(2**63), 2**63, 3 * max_rows)
    with server.client() as client:
        table = client.table("newest", 1, init_std=0, max_rows=max_rows)
        for _ in range(12):
            batch = random.choice(keys, random.integers(0, max_rows + 1))
            client.run(optim.SGD(1).apply((-np.ones((batch.size, 1), np.float32), batch), table))
            for key, count in Counter(batch.tolist()).items():
                kept[key] = kept.pop(key, 0) + count
            kept = dict(list(kept.items())[-max_rows:])
        found, count = client.run(table[keys])[:, 0], table.count()
        table.delete()
    assert (found.tolist(), count) == ([kept.get(key, 0) for key in keys.tolist()], len(kept))
