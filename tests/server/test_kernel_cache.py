"""The cache of compiled CPU kernels, on one small kernel in a copy of the package."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from gradwire import ops
from gradwire_server.device import binary_cache
from harness.servers import ROOT, environment

KERNEL = """
from gradwire_server.cpu import jit
from gradwire_server.ops.probe.cpu_helper import number

@jit.kernel([()])
def kernel():
    return number()
"""
HELPER = "from gradwire_server.cpu import jit\nnumber = jit.helper(lambda: {})\n"
USE = """
import sys
from gradwire_server.cli import logs
logs.configure()
sys.modules["gradwire_server.ops"] = type(sys)("ops")
sys.modules["gradwire_server.ops"].__path__ = [sys.argv[1]]
from gradwire_server.ops.probe.cpu import kernel
from gradwire_server.device.compiling import compiling_here
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    print(compiling_here(kernel), "compiled" if compiles.buffer else "cached")
"""


@pytest.fixture
def probe(tmp_path):
    (folder := tmp_path / "probe").mkdir()
    (folder / "cpu.py").write_text(KERNEL)
    (folder / "cpu_helper.py").write_text(HELPER.format(1))
    return folder


def use(probe, first=""):
    env = environment(NUMBA_CACHE_DIR=f"{probe.parent}/cache", PYTHONDONTWRITEBYTECODE="1")
    command = [sys.executable, "-c", first + USE, probe.parent]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_kernel_is_compiled_again_when_its_helper_changes(probe):
    assert use(probe).stdout == "1 compiled\n"
    os.utime(probe / "cpu.py", (0, 0))
    assert use(probe).stdout == "1 cached\n"
    (probe / "cpu_helper.py").write_text(HELPER.format(2))
    assert use(probe).stdout == "2 compiled\n"


def test_so_is_one_whose_constant_in_the_client_changes_even_while_it_runs(tmp_path, start):
    copy = tmp_path / "gradwire"
    shutil.copytree(ROOT / "client" / "gradwire", copy, ignore=shutil.ignore_patterns("__py*"))
    source = copy / "_shared" / "declarations" / "random.py"
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'server'}", "NUMBA_CACHE_DIR": f"{tmp_path}/cache"}
    servers = [start(env=env | {"PYTHONDONTWRITEBYTECODE": "1"})]
    source.write_text(source.read_text().replace("ROUNDS = 10", "ROUNDS = 7"))
    servers.append(start(env=env))
    old, new = (x.client().run(ops.stateless_random_uniform([4], [1, 2])) for x in servers)
    assert (old != new).all()


def test_a_cache_that_cannot_be_written_is_one_warning(probe):
    # Not in a preexec_fn: that forks gRPC's threads, which then may write to the child's stderr.
    finished = use(probe, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))")
    assert finished.stdout == "1 compiled\n"
    (line,) = finished.stderr.splitlines()
    assert "WARNING cannot write the kernel cache (File too large)" in line


def test_servers_that_fill_one_cache_at_once_keep_their_kernels_apart(tmp_path, start):
    def add(cache, dtype):
        with start(env={"NUMBA_CACHE_DIR": str(tmp_path / cache)}).client() as client:
            return client.run(ops.cumsum(np.array([2, 2], dtype), 0)).tolist()

    add("shared", np.float32)
    add("other", np.float64)
    # Each found the cache empty. One wrote its index last, and the other its code.
    without_indexes = shutil.ignore_patterns("*.nbi")
    shutil.copytree(
        tmp_path / "other", tmp_path / "shared", ignore=without_indexes, dirs_exist_ok=True
    )
    assert add("shared", np.float32) == add("shared", np.float64) == [2, 4]


def test_the_entrypoint_replaces_an_older_images_kernels_and_no_others(tmp_path):
    image, cache = tmp_path / "image", tmp_path / "cache"
    (image / "bin").mkdir(parents=True)
    (image / "bin" / "gradwire").symlink_to(shutil.which("true"))

    def start_image(version):
        shutil.rmtree(image / "kernels", ignore_errors=True)
        (image / "kernels" / "lrn").mkdir(parents=True)
        (image / "kernels" / "lrn" / f"{version}.nbc").touch()
        env = {"PATH": f"{image}/bin:{os.defpath}", "NUMBA_CACHE_DIR": str(cache)}
        subprocess.run(["sh", ROOT / "deploy" / "entrypoint.sh"], env=env, check=True)
        return {path.name for path in cache.rglob("*.nbc")}

    assert start_image("old") == {"old.nbc"}
    (cache / "lrn" / "for this cpu.nbc").touch()
    (cache / "another program's.nbc").touch()
    assert start_image("old") == {"old.nbc", "for this cpu.nbc", "another program's.nbc"}
    assert start_image("new") == {"new.nbc", "another program's.nbc"}


def test_a_fresh_kernel_adds_in_the_order_of_a_cached_one(start, tmp_path):
    images = np.random.default_rng(0).standard_normal((1, 5, 10, 64), np.float32)
    sums, bits = ops.lrn(images), set()
    for _ in range(2):
        with start(env={"NUMBA_CACHE_DIR": str(tmp_path)}).client() as client:
            bits.add(client.run(sums).tobytes())
    assert len(bits) == 1
    assert any(tmp_path.rglob("*.nbc"))


def test_generated_kernels_are_kept_and_a_damaged_one_is_compiled_again(start, tmp_path):
    def stored():
        with start(env={"NUMBA_CACHE_DIR": str(tmp_path)}).client() as client:
            assert client.run(ops.neg(np.float32([1, -2]))).tolist() == [-1, 2]
        return {x: (x.stat().st_ino, x.read_bytes()) for x in (tmp_path / "generated").iterdir()}

    first = stored()
    assert first
    assert stored() == first
    for path, (_, binary) in first.items():
        path.write_bytes(binary[:-200] + bytes(200))
    assert [x[1] for _, x in sorted(stored().items())] == [x[1] for _, x in sorted(first.items())]


def test_the_oldest_binaries_make_room(tmp_path):
    paths = [binary_cache.path_for(tmp_path, number) for number in range(5)]
    for age, path in enumerate([*paths, other := tmp_path / "another program's"]):
        binary_cache.store(path, b"code")
        os.utime(path, (100 - age, 100 - age))
    binary_cache.prune(tmp_path, 2)
    assert set(tmp_path.iterdir()) == {*paths[:2], other}
