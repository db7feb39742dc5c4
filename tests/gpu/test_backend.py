"""What the CUDA backend does around its kernels, on the emulated device."""

import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ops
from gradwire._shared.errors import DeviceLostError
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from gradwire_server.runtime import devices as select
from harness.servers import ROOT, environment, wait_until
from tests import devices
from tests.messages import lrn_of, shaped
from tests.reference import assert_same_bits, normal

pytestmark = pytest.mark.skipif(bool(devices.why_missing("emulated")), reason="needs CuPy and g++")


def emulator(*arguments, **env):
    return subprocess.run(
        [*devices.EMULATOR, *arguments],
        env=environment(**devices.EMULATOR_ENV) | env,
        capture_output=True,
        text=True,
        timeout=300,
    )


def seen(control):
    return json.loads((control / "seen").read_text())


def test_memory_transfers_and_faults(tmp_path):
    control = {"EMULATOR_CONTROL": str(tmp_path), "EMULATOR_MEMORY": str(64 << 20)}
    with (
        devices.start("emulated", "--device=auto", env=control) as server,
        server.client() as client,
    ):
        assert server.info().device == "cuda:0 (emulated)"

        # The first use of a kernel checks it.
        values, one = normal((1 << 20,)), gradwire.constant([1.0])
        client.run(gradwire.grad(ops.add_n([one, one]), one))
        at_start = seen(tmp_path)

        # Residents and intermediates never visit the host.
        x = client.put(values)
        doubled = ops.add_n([x, x])
        results = gradwire.keep([ops.add_n([doubled, x]), gradwire.grad(doubled, x)])
        # At this size it is fused, so another kernel is checked.
        for tensor in client.run(results):
            tensor.free()
        before = seen(tmp_path)
        kept = client.run(results)
        assert seen(tmp_path)["copied"] - before["copied"] < 1000
        assert_same_bits(kept[0].numpy(), 3 * values)
        assert_same_bits(kept[1].numpy(), np.full_like(values, 2))

        with gradwire.Client(server.unix) as shared:
            assert_same_bits(shared.run(ops.add_n([values, values])), 2 * values)
            assert server.info().shared_bytes > 0

        # Transfers of every kind use the same few pinned buffers, and no wait spins.
        assert client.run(ops.add_n([1, 2])) == 3
        after = seen(tmp_path)
        assert after["pinned"] == before["pinned"]
        assert after["pageable copies"] == after["spinning waits"] == 0
        assert after["main thread's mallocs"] == at_start["main thread's mallocs"]

        # The budget allows these, but the device has no room.
        for too_large in (
            gradwire.constant(normal((1 << 25,))),
            ops.sparse_segment_sum_grad([1.0], [], [], 1 << 25),
        ):
            with pytest.raises(gradwire.ResourceExhaustedError, match="out of memory"):
                client.run(too_large)
        assert client.run(ops.add_n([1, 2])) == 3

        (tmp_path / "fault").write_text("700")
        with grpc.insecure_channel(server.address) as channel:
            call = GradientServiceStub(channel).Run.future(lrn_of(shaped([1] * 4)))
            assert call.code().name == "UNAVAILABLE"
            assert "gradwire-device-lost" in dict(call.trailing_metadata())
        assert server.process.wait() == 1
        assert "cudaErrorIllegalAddress" in server.log


@pytest.mark.parametrize("status", [700, 721, 810, 911])
def test_errors_that_end_the_process(status):
    from cupy.cuda import runtime

    from gradwire_server.cuda.errors import translated

    with pytest.raises(DeviceLostError), translated():
        raise runtime.CUDARuntimeError(status)


@pytest.fixture(scope="module")
def controlled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    # The device has no more than the budget and its margin for rounding.
    env = {"EMULATOR_MEMORY": str(72 << 20), "EMULATOR_STUCK_SECONDS": "1"}
    env["EMULATOR_CONTROL"] = str(folder)
    with devices.start("emulated", "--memory-limit=64MiB", "--http-port=0", env=env) as server:
        yield server, folder


def long_program(x, ids, layers):
    for _ in range(layers):
        x = ops.gather_v2(ops.tanh(ops.add_n([x @ np.eye(8, dtype=np.float32), x])), ids, 0)
        x = ops.quantize_and_dequantize_v4(x, -1.0, 1.0, range_given=True)
        x = ops.sparse_segment_sum(x, [0, 1, 2], [0, 1, 2], num_segments=3)
    return x


def test_the_host_does_not_wait_at_each_step(controlled):
    (server, folder), x, waits = controlled, gradwire.constant(normal((3, 8))), []
    with server.client() as client:
        for layers in (1, 2, 20):
            before = seen(folder)["waits"] if waits else 0
            client.run(gradwire.grad(long_program(x, [2, 0, 1], layers), x))
            waits.append(seen(folder)["waits"] - before)
        assert waits[2] <= waits[1] + 1 < 12

        # The first fault is the one reported, though the host hears of it last.
        faulty = long_program(long_program(x, [2, 5, 1], 1), [9, 0, 1], 1)
        late = ops.reshape(faulty, client.put([7]))
        with pytest.raises(gradwire.InvalidArgumentError, match=r"GatherV2: indices\[1\] is 5"):
            client.run(late)


def test_blocks_that_a_stream_still_holds_make_way_within_a_program(controlled):
    with controlled[0].client() as client:
        # Each is in a size class of its own, and together they are more than the device has.
        total = ops.add_n([ops.fill([size << 18], 1)[-1] for size in (30, 22, 26)])
        assert client.run(total) == 3


@pytest.mark.slow
def test_whatever_fits_the_budget_can_be_allocated(controlled):
    chance, held = np.random.default_rng(0), []
    with controlled[0].client() as client:
        client.put(np.zeros(45 << 18, np.float32)).free()
        held += [client.put(np.zeros(size << 18, np.float32)) for size in (1, 45)]
        for _ in range(40):
            held.pop(chance.integers(len(held))).free()
            room = (16 << 20) - sum(tensor.shape[0] for tensor in held)
            for size in (chance.integers(1, 1 + room // 2), None):
                size = size or room - held[-1].shape[0]
                held.append(client.put(np.zeros(size, np.float32)))
            assert controlled[0].info().memory_in_use == 64 << 20
            held.pop().free()


@pytest.mark.parametrize(("size", "words"), [(1, "device"), (1 << 21, "event loop")])
def test_a_hung_device_or_event_loop_fails_the_liveness_probe(controlled, size, words):
    # A small call waits for the device on a worker, and a stream's upload on the event loop.
    (server, folder), x = controlled, np.ones(size, np.float32)

    def ailment():
        try:
            return urllib.request.urlopen(f"{server.http}/healthz").read().decode()
        except urllib.error.HTTPError as error:
            return error.read().decode()

    with server.client(timeout=None) as client, ThreadPoolExecutor(1) as thread:
        (folder / "hang").touch()
        try:
            call = thread.submit(client.run, ops.add_n([x]))
            wait_until(lambda: ailment() == f"the {words} does not answer\n")
        finally:
            (folder / "hang").unlink()
        assert_same_bits(call.result(), x)
    assert server.probe("/healthz") == 200


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"EMULATOR_DRIVER": "12040"}, "the driver is for CUDA 12.4, and CUDA 13 needs driver 580"),
        ({"EMULATOR_CAPABILITY": "70"}, "is sm_70, and CUDA 13 needs sm_75 or newer; the cuda12"),
    ],
)
def test_an_old_driver_or_card_is_named(env, words):
    assert words in emulator("serve", "--port=0", "--device=cuda:0", **env).stderr


@pytest.mark.parametrize(("files", "level"), [([], "INFO"), (["nvidia0"], "WARNING")])
def test_passing_a_gpu_over_is_a_warning(tmp_path, monkeypatch, caplog, files, level):
    monkeypatch.setattr(select, "_DEVICE_FILES", tmp_path)
    for name in files:
        (tmp_path / name).touch()
    with caplog.at_level("INFO", "gradwire_server"):
        select.report_fallback("of a reason")
    assert [record.levelname for record in caplog.records] == [level]


def test_selfcheck_prints_a_table():
    finished = emulator("selfcheck", "--scale=3", "--op=LRNGrad", "--op=mat_mul")
    assert finished.returncode == 0, finished.stderr
    assert "on cuda:0 (emulated)" in finished.stdout
    assert any(
        line.split()[:2] + line.split()[-1:] == ["LRNGrad", "bfloat16", "ok"]
        for line in finished.stdout.split("\n")
    )


def test_a_wrong_kernel_never_serves(tmp_path):
    package, no_caches = ROOT / "server" / "gradwire_server", shutil.ignore_patterns("*.nb?")
    copy = shutil.copytree(package, tmp_path / "gradwire_server", ignore=no_caches)
    source = copy / "ops" / "quantize" / "kernels.cu"
    source.write_text(source.read_text().replace("rint(scaled)", "floor(scaled)"))
    path = f"{tmp_path}:{environment()['PYTHONPATH']}"
    words = "refusing to serve wrong numbers: QuantizeAndDequantizeV4 in float32"
    with devices.start("emulated", env={"PYTHONPATH": path}) as server, server.client() as client:
        for _ in range(2):
            with pytest.raises(gradwire.GradwireError, match=f"INTERNAL: {words}"):
                client.run(ops.quantize_and_dequantize_v4([0.5], -1.0, 1.0))
        assert client.run(ops.add_n([1, 2])) == 3
        assert server.log.count(words) == 1
    finished = emulator("serve", "--port=0", "--device=cuda:0", "--warm", PYTHONPATH=path)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert words in finished.stderr


def test_a_missing_card_is_one_sentence():
    finished = emulator("serve", "--port=0", "--device=cuda:3")
    assert finished.stderr == "Error: cannot use cuda:3 because this machine shows 1 GPUs\n"


LAUNCHES = """
import os
from harness.emulator.installing import install
install()
import numpy as np
from gradwire._shared.tensors import FLOAT32, INT64
from gradwire_server.runtime.devices import open_backend
from gradwire_server.ops.add.cuda import _KERNELS

backend = open_backend("cuda:0")
_KERNELS.compile(FLOAT32)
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
