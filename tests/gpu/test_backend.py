"""What the CUDA backend does around its kernels, on the emulated device."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests import devices
from tests.reference import assert_same_bits, normal
from tests.servers import ROOT, environment

pytestmark = pytest.mark.skipif(bool(devices.why_missing("emulated")), reason="needs CuPy and g++")


def emulator(*arguments, **env):
    return subprocess.run(
        [*devices.EMULATOR, *arguments],
        env=environment(**devices.EMULATOR_ENV) | env,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_memory_transfers_and_faults(tmp_path):
    control = {"EMULATOR_CONTROL": str(tmp_path), "EMULATOR_MEMORY": str(64 << 20)}
    with (
        devices.start("emulated", "--device=auto", env=control) as server,
        server.client(timeout=3) as client,
    ):
        assert server.info().device == "cuda:0 (emulated)"

        # Residents and intermediates never visit the host.
        values = normal((1 << 20,))
        x = client.put(values)
        before = int((tmp_path / "copied").read_text())
        doubled = ops.add_n([x, x])
        kept = client.run(gradwire.keep([ops.add_n([doubled, x]), gradwire.grad(doubled, x)]))
        assert int((tmp_path / "copied").read_text()) - before < 1000
        assert_same_bits(kept[0].numpy(), 3 * values)
        assert_same_bits(kept[1].numpy(), np.full_like(values, 2))

        with gradwire.Client(server.unix) as shared:
            assert_same_bits(shared.run(ops.add_n([values, values])), 2 * values)
            assert server.info().shared_bytes > 0

        # The budget allows these, but the device has no room.
        for too_large in (
            gradwire.constant(normal((1 << 25,))),
            ops.sparse_segment_sum_grad([1.0], [], [], 1 << 25),
        ):
            with pytest.raises(gradwire.ResourceExhaustedError, match="out of memory"):
                client.run(too_large)
        assert client.run(ops.add_n([1, 2])) == 3

        (tmp_path / "fault").write_text("700")
        with pytest.raises(gradwire.UnavailableError):
            client.run(ops.add_n([1, 2]))
        assert server.process.wait(10) == 1
        assert "cudaErrorIllegalAddress" in server.log


def test_selfcheck_prints_a_table():
    finished = emulator("selfcheck", "--scale=3")
    assert finished.returncode == 0, finished.stderr
    assert "on cuda:0 (emulated)" in finished.stdout
    assert any(
        line.split()[:2] + line.split()[-1:] == ["LRNGrad", "bfloat16", "ok"]
        for line in finished.stdout.split("\n")
    )


def test_a_wrong_kernel_stops_the_server_from_starting(tmp_path):
    # A copy with its CPU kernels' cache, which holds as long as the files keep their times.
    copy = shutil.copytree(ROOT / "server" / "gradwire_server", tmp_path / "gradwire_server")
    source = copy / "ops" / "quantize" / "kernels.cu"
    source.write_text(source.read_text().replace("rint(scaled)", "floor(scaled)"))
    path = f"{tmp_path}:{environment()['PYTHONPATH']}"
    finished = emulator("serve", "--port=0", "--device=cuda:0", PYTHONPATH=path)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "refusing to serve wrong numbers: QuantizeAndDequantizeV4 in float32" in finished.stderr


def test_a_missing_card_is_one_sentence():
    finished = emulator("serve", "--port=0", "--device=cuda:3")
    assert finished.stderr == "Error: cannot use cuda:3 because this machine shows 1 GPUs\n"


LAUNCHES = """
import os
from tests.emulator.__main__ import install
install()
import numpy as np
from gradwire._tensors import FLOAT32, INT64
from gradwire_server.backends.select import open_backend
from gradwire_server.ops.add.cuda import _KERNELS

backend = open_backend("cuda:0")
backend.load_kernels()
table, array = backend.empty((1,), INT64), backend.empty((64,), FLOAT32)
for arguments in [
    (0, table, 1, array, 0),
    (1, table, np.int32(1), array, 4),
    (1, table, 1, array[::2], 4),
    (1, table, 1, array[1:], 4),
    (1, array, 1, array, 4),
]:
    try:
        _KERNELS.launch("add_n", FLOAT32, *arguments)
    except (TypeError, ValueError) as error:
        print(error, flush=True)
os._exit(0)
"""


def test_a_launch_checks_its_arguments():
    env = environment(**devices.EMULATOR_ENV)
    assert subprocess.check_output(
        [sys.executable, "-c", LAUNCHES], env=env, text=True
    ).splitlines() == [
        "add_n: launched with 0 threads",
        "add_n: count is int32, expected int64",
        "add_n: sum is not contiguous and 16-byte aligned, expected float32*",
        "add_n: sum is not contiguous and 16-byte aligned, expected float32*",
        "add_n: terms is ndarray of float32, expected int64*",
    ]
