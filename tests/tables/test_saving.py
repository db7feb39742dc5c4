"""A save is one view though training goes on, a kill loses nothing saved, and reads do not wait."""

import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import gradwire
from gradwire import ops, optim
from harness import servers
from harness.servers import environment, wait_until
from tests.reference import assert_same_bits
from tests.servers import run_gradwire
from tests.tables.counting import Counting, counts_after, ids_of, keys_of
from tests.tables.dicts import saved, shard_of

KILLS = int(os.environ.get("FUZZ_KILLS", 3))


def test_a_save_during_training_holds_one_step(trainer, device, tmp_path):
    batch, rows = (1500, 60_000) if device == "cpu" else (150, 36_000)
    run, is_over = Counting(trainer, batch, rows, 64), False

    def train():
        while not is_over:
            run.step()

    with ThreadPoolExecutor(1) as thread:
        training, moments = thread.submit(train), []
        try:
            for number in range(3):
                wait_until(lambda: run.steps > 25 * (device == "cpu") + max([0, *moments]))
                trainer.save(tmp_path / str(number))
                moments.append(run.steps)
        finally:
            is_over = True
        training.result()
    for number in range(3):
        file = load_file(tmp_path / str(number))
        steps = int(file["count"])
        assert (file["plain"] == counts_after(steps, batch, rows)[:, None]).all()
        for name, limit in ("keyed", None), ("newest", run.max_rows):
            counts = counts_after(steps, batch, rows, limit)
            keys, order = keys_of(np.flatnonzero(counts)), np.argsort(file[f"{name}/keys"])
            assert_same_bits(file[f"{name}/keys"][order], np.sort(keys))
            assert (file[name][order] == counts[counts > 0][np.argsort(keys), None]).all()
        last = file["newest/keys"][np.argsort(file["newest/updated"])][-batch:]
        assert_same_bits(last, keys_of(ids_of(steps - 1, batch, rows)))
    run.assert_whole()


def test_reads_and_sparse_updates_go_on_while_a_checkpoint_is_stuck(tmp_path):
    """Its copy of the first large tensor waits at a gate, as it would for a slow disk."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pathlib, time\n"
        "from gradwire_server.storage.row_copies import RowCopy\n"
        f"gate, write = pathlib.Path({str(tmp_path)!r}, 'gate'), RowCopy.write\n"
        "def stuck(self, *arguments):\n"
        "    if self._blocks.nbytes > 1 << 20 and not gate.exists():\n"
        "        gate.touch()\n"
        "    while gate.exists() and not gate.read_text():\n"
        "        time.sleep(0.01)\n"
        "    write(self, *arguments)\n"
        "RowCopy.write = stuck\n"
    )
    paths = os.pathsep.join([environment()["PYTHONPATH"], str(tmp_path)])
    state, gate = tmp_path / "state", tmp_path / "gate"
    with (
        servers.Server(f"--state-dir={state}", env={"PYTHONPATH": paths}) as server,
        server.client() as client,
        ThreadPoolExecutor(2) as threads,
    ):
        run = Counting(client, 5000, 30_000, 32)
        for _ in range(4):
            run.step()
        checkpoint = threads.submit(client.checkpoint)
        try:
            wait_until(gate.exists)
            for _ in range(6):
                run.step()
            dense = threads.submit(client.run, optim.SGD(0).minimize(run.plain.sum()))
            wait_until(lambda: server.info().active_calls)
            run.assert_whole()
            assert not (checkpoint.done() or dense.done())
        finally:
            gate.write_text("open")
        assert checkpoint.result() and dense.result() is None
        server.restart()
        again = Counting(client, 5000, 30_000, 32)
        assert again.steps == 4
        for _ in range(3):
            again.assert_whole()
            again.step()


def test_a_read_passes_an_update_that_waits_for_a_long_one(start):
    server = start()
    with server.client() as client, server.client() as other, ThreadPoolExecutor(2) as threads:
        w, table = client.variable("w", np.zeros(4, "f")), client.table("t", 4, init_std=0)
        x = ops.fill([2000, 2000], (w + table[1]).sum())
        for _ in range(2000):
            x = x @ x
        endless = threads.submit(other.run, x.sum())
        server.wait_until_computing()
        update = threads.submit(client.run, optim.SGD(1).minimize(w + table[1]))
        wait_until(lambda: server.info().active_calls == 2)
        for _ in range(20):
            assert not client.run(w + table[1]).any()
        assert not (endless.done() or update.done())
        other.close()
        update.result()
        assert client.run(w + table[1]).tolist() == [-2] * 4


def test_a_kill_leaves_whole_tables_no_older_than_the_last_checkpoint(start, tmp_path):
    server, dice = start(f"--state-dir={tmp_path}", "--checkpoint-every=0.1"), random.Random(6)
    sizes, saved_steps, half_written = (200, 6000, 64), 0, 0

    def until_killed(work):
        with contextlib.suppress(gradwire.GradwireError):
            while True:
                work()

    def save():
        nonlocal saved_steps
        before = run.steps
        run.client.checkpoint()
        saved_steps = before

    with ThreadPoolExecutor(2) as threads:
        run = Counting(server.client(), *sizes)
        save()
        for _ in range(KILLS):
            began, workers = run.steps, [threads.submit(until_killed, x) for x in (run.step, save)]
            wait_until(lambda: run.steps > began)  # noqa: B023
            time.sleep(dice.uniform(0, 0.4))
            server.kill()
            run.client.close()
            for worker in workers:
                worker.result()
            half_written += any(name.endswith(".partial") for name in os.listdir(tmp_path))
            server.restart()
            stepped, run = run.steps, Counting(server.client(), *sizes)
            assert saved_steps <= run.steps <= stepped + 1
            run.assert_whole()
            saved_steps = run.steps
        run.client.close()
    print(f"{KILLS} kills, {half_written} of them during a checkpoint, in {run.steps} steps")


def test_a_file_loads_under_another_name_and_trains_on_alike(trainer, tmp_path):
    table = trainer.table("a", 3, dtype=np.float16, seed=5, max_rows=4)
    step = trainer.function(lambda table, keys: optim.Adam(0.1).minimize(table[keys]))
    for keys in ([1, 2, 3], [4, 1]):
        step(table, keys)
    trainer.save(tmp_path / "file", prefix="a")
    copy = trainer.table("copy/a", 3, dtype=np.float16)
    trainer.run(optim.AdamW(0.1).minimize(copy[[8, 9]]))
    trainer.load(tmp_path / "file", prefix="copy/")
    for each in (table, copy):
        step(each, [5, 1])
    file = saved(trainer, tmp_path / "both")
    assert sorted(file["a/keys"]) == [1, 3, 4, 5] and len(file) == 14
    for name in (x for x in file if x.startswith("a")):
        assert_same_bits(file[f"copy/{name}"], file[name])
    table.delete()
    assert list(trainer.variables()) == ["copy/a", "copy/a/adam/step"]
    copy.delete()
    assert trainer.info().group_bytes == trainer.info().memory_in_use == 0


def written(path, settings="{}", **changes):
    tensors = {"t": np.ones((3, 2), "f"), "t/keys": np.array([7, -8, 9])} | changes
    present = {name: x for name, x in tensors.items() if x is not None}
    save_file(present, path, {"keyed_tables": f'{{"t": {settings}}}'})
    return path


def test_a_file_from_elsewhere_goes_to_the_shards_of_its_keys(start, tmp_path):
    shards, keys = [start(), start()], np.arange(-50, 50)
    rows, head = np.arange(200, dtype="f").reshape(100, 2), np.ones(2, "f")
    path = written(tmp_path / "file", t=rows, head=head, **{"t/keys": keys})
    assert not run_gradwire(
        "load-weights", path, *(f"--address={x.address}" for x in shards)
    ).stderr
    for shard, server in enumerate(shards):
        own = np.array([shard_of(key, 2) == shard for key in keys])
        listing = run_gradwire("variables", "--address", server.address).stdout
        assert f"[{own.sum()},2] by key, shard {shard} of 2" in listing
        assert ("head" in listing) == (shard == 0)
        with server.client() as client:
            assert_same_bits(client.run(client.table("t", 2)[keys[own]]), rows[own])
            client.save(tmp_path / str(shard))
    with shards[1].client() as client:
        with pytest.raises(
            gradwire.InvalidArgumentError, match="shard 0 of 2 and the server shard 1"
        ):
            client.load(tmp_path / "0")
        client.load(tmp_path / "1")


@pytest.mark.parametrize(
    ("settings", "changes", "words"),
    [
        ("{}", {"t/keys": None}, "has 3 rows and no keys"),
        ("{}", {"t/keys": np.array([7, 8])}, r"/keys is int64\[2\], expected int64\[3\]"),
        ("{}", {"t/keys": np.array([7, 8, 7])}, "a key that comes twice is 7"),
        ("{}", {"t/adagrad/sum": np.ones((3, 1), "f")}, r"expected float32\[3, 2\]"),
        ("{}", {"t": np.ones(3, "f")}, "expected rank 2"),
        ("{}", {"t": np.ones((3, 4), "f")}, r"has rows of float32\[2\], but"),
        ('{"max_rows": 5}', {"t/updated": np.array([1, -2, 3])}, "/updated is -2"),
        ('{"init_std": -1}', {}, "init_std is -1"),
        ('{"colour": 1}', {}, "the metadata keyed_tables"),
    ],
)
def test_a_bad_file_changes_nothing(owner, tmp_path, settings, changes, words):
    table = owner.table("t", 2, init_std=0)
    owner.run(optim.SGD(1).minimize(table[[7]]))
    held = owner.info().memory_in_use
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        owner.load(written(tmp_path / "file", settings, **changes))
    assert owner.run(table[[7, 8]]).tolist() == [[-1, -1], [0, 0]]
    assert owner.info().memory_in_use == held
