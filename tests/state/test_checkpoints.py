"""The --state-dir: what it keeps, and what happens when it is full, shared, damaged or newer."""

import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradwire
from gradwire import optim
from gradwire_server.device.interface import StartupError
from gradwire_server.storage.folder import DamagedError, StateFolder
from harness.servers import wait_until
from tests import devices
from tests.tables.dicts import first_row

# Written once by a server, and never again: every later release must open them.
FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format-{number}" for number in (1, 2))
NEWEST = "checkpoint-00000002"


def contents(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file() and x.name != "lock"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "state")


def test_format_1_opens_whole(device, device_server, stored, tmp_path):
    (tmp_path / "tokens").write_text("first group=red\nsecond group=blue\n")
    flags = f"--state-dir={stored}", f"--token-file={tmp_path}/tokens"
    with devices.start(device, *flags) as server:
        with server.client(token="first") as red:
            found = red.variables()
            assert {name: (x.dtype.name, x.shape, x.trainable) for name, x in found.items()} == {
                "../é w": ("float32", (2,), True),
                "../é w/adagrad/sum": ("float32", (2,), False),
                "frozen": ("bfloat16", (), False),
            }
            # One step of Adagrad at a rate of 0.5 from [1, 2], with a gradient of [3, -4].
            values = [x.numpy().tolist() for x in found.values()]
            assert values == [[0.5, 2.5], [9, 16], 1.5]
            assert red.call("look up", ids=[0, 199])["rows"].tolist() == [0.5, 199.5]
            red.call("step", gradient=[4, 3])
            assert found["../é w"].numpy() == pytest.approx([0.5 - 0.4, 2.5 - 0.3])
            assert red.checkpoint() == "checkpoint-00000003"
        server.restart()
        with server.client(token="second") as blue, server.client(token="first") as red:
            assert {k: x.numpy().tolist() for k, x in blue.variables().items()} == {
                "empty": [],
                "flags": [[True, False]],
            }
            assert red.variable("../é w/adagrad/sum").numpy().tolist() == [25, 25]
            assert red.call("look up", ids=[7])["rows"] == pytest.approx(7.1)
    assert sorted(os.listdir(tmp_path)) == ["state", "tokens"]


def test_format_2_opens_whole(device, device_server, tmp_path):
    folder = shutil.copytree(FORMAT_2, tmp_path / "state")
    with devices.start(device, f"--state-dir={folder}") as server, server.client() as client:
        found = client.variables()
        assert {name: (x.dtype.name, x.shape) for name, x in found.items()} == {
            "../é items": ("float32", (None, 2)),
            "drawn": ("float64", (None, 2)),
            "empty": ("bfloat16", (None, 1)),
            "plain": ("float32", (2,)),
        }
        assert [found[x].count() for x in ("../é items", "drawn", "empty")] == [3, 1, 0]
        drawn = [first_row(key, 2, np.float64, 0.5, 7) - (key == 1) for key in (1, 2)]
        np.testing.assert_array_equal(client.run(found["drawn"][[1, 2]]), drawn)
        # With room for 3 rows, Adagrad at a rate of 0.5 took each of these keys from 0 by a
        # gradient of [3, -4]. Then it took the second by [4, 3].
        keys = [9, -(2**63), 5, 2**63 - 1]
        once, twice = [-0.5, 0.5], [-0.5 - 0.4, 0.5 - 0.3]
        rows = client.call("look up", keys=keys)["rows"]
        np.testing.assert_allclose(rows, [[0, 0], twice, once, once], rtol=1e-6)
        for key, gradient in (2**63 - 1, [4, 3]), (9, [3, -4]):
            client.call("step", keys=[key], gradient=gradient)
        rows = client.call("look up", keys=keys)["rows"]
        np.testing.assert_allclose(rows, [once, twice, [0, 0], twice], rtol=1e-6)


def test_older_checkpoints_let_an_operator_go_back(start, tmp_path):
    server = start(f"--state-dir={tmp_path}", "--keep-checkpoints=2")
    with server.client() as client:
        v, names = client.variable("v", np.int32(0)), []
        for _ in range(3):
            client.run(v.assign_add(1))
            names.append(client.checkpoint())
        # With nothing new to save, no older one is pushed out.
        assert client.checkpoint() == names[-1]
        assert sorted(os.listdir(tmp_path)) == [*names[1:], "lock"]
        with pytest.raises(RuntimeError, match="another server is using --state-dir"):
            start(f"--state-dir={tmp_path}")
        with pytest.raises(RuntimeError, match=f"expected a checkpoint .*{names[1]}, {names[2]}"):
            server.restart(f"--resume-from={names[0]}", clean=True)
        server.restart(f"--resume-from={names[1]}")
        with pytest.raises(gradwire.AbortedError, match=names[1]):
            v.numpy()
        # The choice outlasts a crash.
        server.restart()
        assert client.variable("v").numpy() == 2


def test_a_full_disk_fails_the_checkpoint_and_keeps_the_last(start, tmp_path):
    server = start(f"--state-dir={tmp_path}/state", "--http-port=0", "--checkpoint-every=0.2")
    with server.client() as client:
        v = client.variable("v", np.zeros(2_000_000, np.float32))
        client.run(update := optim.SGD(1).minimize(v))
        last, before = client.checkpoint(), contents(tmp_path)
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, unlimited))
        client.run(update)
        with pytest.raises(gradwire.ResourceExhaustedError, match=f"failed: .*one is {last}"):
            client.checkpoint()
        with pytest.raises(gradwire.ResourceExhaustedError, match="cannot copy the variables"):
            client.save(tmp_path / "weights")
        wait_until(lambda: server.metrics()["gradwire_checkpoint_failures_total"] >= 3)
        assert server.metrics()["gradwire_checkpoint_age_seconds"] > 0.2
        assert "ERROR" in server.log
        np.testing.assert_array_equal(v.numpy(), -2)

        assert server.stop() == 1
        assert contents(tmp_path) == before
        server.restart()
        np.testing.assert_array_equal(client.variable("v").numpy(), -1)


def test_a_damaged_checkpoint_is_named_and_left_alone(start, stored):
    path = stored / NEWEST / "variables-0.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    before = contents(stored)
    words = f"{NEWEST} is damaged: 'variables-0.safetensors' does not match.*checkpoint-00000001"
    with pytest.raises(RuntimeError, match=words):
        start(f"--state-dir={stored}")
    assert contents(stored) == before
    assert start(f"--state-dir={stored}", "--resume-from=checkpoint-00000001").info().resumed_from


def test_a_newer_format_is_refused(start, stored):
    (stored / NEWEST / "manifest.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(RuntimeError, match="has format 3, and this gradwire reads only up to"):
        start(f"--state-dir={stored}")


def test_no_damage_to_any_file_passes_unnoticed(stored):
    folder = StateFolder(stored)
    whole, files = folder.read(NEWEST), sorted((stored / NEWEST).iterdir())

    @settings(max_examples=int(os.environ.get("FUZZ_REQUESTS", 1500)) // 5)
    @given(st.sampled_from([*files, *[stored / NEWEST / "manifest.json"] * 5]), st.data())
    def damage(path, data):
        before = path.read_bytes()
        at = data.draw(st.integers(0, len(before) - 1))
        end = at + data.draw(st.sampled_from([0, 1, 1, 9, len(before)]))
        patch = data.draw(st.binary(max_size=3) | st.sampled_from([b"7", b'"', b"[" * 9999, b" "]))
        path.write_bytes(after := before[:at] + patch + before[end:])
        try:
            found = folder.read(NEWEST)
        except (DamagedError, StartupError):
            assert after != before
        else:
            # A manifest's white space means nothing.
            assert found == whole and (after == before or path.name == "manifest.json")
        finally:
            path.write_bytes(before)

    damage()
    for path in files:
        path.rename(stored / "aside")
        with pytest.raises(DamagedError, match=path.name):
            folder.read(NEWEST)
        (stored / "aside").rename(path)
