"""The cache of CUDA kernels, and filling it ahead of time."""

import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("cupy")

from click.testing import CliRunner

from gradwire import ops
from gradwire._shared.tensors import FLOAT32
from gradwire_server import ops as families
from gradwire_server.cli.precompile import precompile
from gradwire_server.cuda import launch, nvrtc
from harness.servers import GRADWIRE, ROOT, environment
from tests import devices

SOURCE = 'extern "C" __global__ void one(float* x) { *x = 1; }'
# The real command, with binaries from the other tests' cache in place of a minute of g++.
PRECOMPILE = """
import os, sys
from unittest import mock
from harness.emulator.installing import install
install()
from gradwire_server.cuda import nvrtc
from gradwire_server.cli.precompile import precompile

compile_source = nvrtc.compile_source

def borrow(source, target):
    with mock.patch.dict(os.environ, CUPY_CACHE_DIR=sys.argv[1]):
        with mock.patch.object(nvrtc, "compile_source", compile_source):
            return nvrtc.Compiled(nvrtc.cached_binary(source, target), "")

nvrtc._compiler_build()
nvrtc.compile_source = borrow
precompile(["sm_90"], standalone_mode=False)
os._exit(0)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def one_family(monkeypatch):
    families.kernels_of("cuda")
    kernels = families.part("indexing", "cuda")._KERNELS
    monkeypatch.setattr(launch, "SOURCES", [kernels])
    return kernels


@pytest.mark.skipif(bool(devices.why_missing("emulated")), reason="needs g++")
def test_a_server_with_a_filled_cache_compiles_nothing(tmp_path):
    env = {"CUPY_CACHE_DIR": str(tmp_path / "cuda"), "NUMBA_CACHE_DIR": str(tmp_path / "cpu")}
    command = [sys.executable, "-c", PRECOMPILE, devices.EMULATOR_ENV["CUPY_CACHE_DIR"]]
    subprocess.run(command, env=environment(**env), check=True)

    only_version = tmp_path / "g++"
    only_version.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec {shutil.which("g++")} "$1"\n')
    only_version.chmod(0o755)
    env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    with devices.start("emulated", "--warm", env=env) as server, server.client() as client:
        assert client.run(ops.relu(np.float32([-1, 2]))).tolist() == [0, 2]
    assert not (tmp_path / "cpu").exists()


def test_the_real_compiler_fills_a_cache_that_any_user_can_load(cache, one_family):
    count = 2 * len(one_family.dtypes)
    for compiled in (count, 0):
        output = CliRunner().invoke(precompile, ["sm_80", "SM_90", "sm_90"]).output
        assert output.startswith(f"Compiled {compiled} binaries for sm_80, sm_90 into {cache},")
    (cache.parent / "any file").touch()
    modes = [path.stat().st_mode for path in cache.iterdir()]
    assert modes == [(cache.parent / "any file").stat().st_mode] * count

    source = one_family.source(one_family.dtypes[0])
    fresh = nvrtc.compile_source(source, "sm_90").binary
    with mock.patch.object(nvrtc, "compile_source", wraps=nvrtc.compile_source) as compiles:
        assert nvrtc.cached_binary(source, nvrtc.target_for(90)) == fresh
    # An empty source asks for the compiler's version.
    assert not any(call.args[0] for call in compiles.call_args_list)


def test_a_build_fails_on_a_cache_that_cannot_be_written_or_an_unknown_target(cache, one_family):
    cache.touch()
    refused, unknown = (CliRunner().invoke(precompile, [x]) for x in ("sm_90", "sm_9"))
    assert (refused.exit_code, unknown.exit_code) == (1, 2)
    assert f"cannot write to {cache}" in refused.output
    assert "a target is 'sm_9', expected some of sm_" in unknown.output


def test_the_image_serves_from_the_cache_that_its_build_fills():
    _, *parts = re.split(r"(?m)^FROM \S+ AS (\S+)$", (ROOT / "Dockerfile").read_text())
    stages = dict(zip(parts[::2], parts[1::2], strict=True))
    (filled,) = re.findall(r"CUPY_CACHE_DIR=(\S+) \S*gradwire precompile", stages["build-cuda"])
    (copied,) = re.findall(r"COPY --from=build-cuda (\S+) \1\n", stages["cuda"])
    assert filled.startswith(f"{copied}/")
    assert re.findall(r"CUPY_CACHE_DIR=(\S+)", stages["cuda"]) == [filled]


def test_whatever_goes_into_a_binary_is_in_its_key(cache, monkeypatch):
    assert [nvrtc.fill_cache(SOURCE, "sm_90") for _ in range(2)] == [True, False]
    assert nvrtc.fill_cache(SOURCE.replace("1", "2"), "sm_90")
    assert nvrtc.fill_cache(SOURCE, "sm_80")
    monkeypatch.setattr(nvrtc, "_OPTIONS", (*nvrtc._OPTIONS, "--generate-line-info"))
    assert nvrtc.fill_cache(SOURCE, "sm_90")
    major, minor = nvrtc.nvrtc.getVersion()
    build = nvrtc._compiler_build()
    assert f"V{major}.{minor}.".encode() in build
    monkeypatch.setattr(nvrtc, "_compiler_build", lambda: build + b"patched")
    assert nvrtc.fill_cache(SOURCE, "sm_90")


def test_no_kernel_includes_a_file_that_its_key_would_miss():
    families.kernels_of("cuda")
    assert [x.path for x in launch.SOURCES if "#include" in x.source(FLOAT32)] == []


def test_a_damaged_binary_is_compiled_again(cache):
    binary = nvrtc.cached_binary(SOURCE, "sm_90")
    (path,) = cache.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert nvrtc.cached_binary(SOURCE, "sm_90") == binary
    assert not nvrtc.fill_cache(SOURCE, "sm_90")


@pytest.mark.parametrize("arguments", [["selfcheck", "--device=cuda:0"], ["precompile"]])
def test_a_cache_that_cannot_be_made_is_one_sentence(arguments):
    env = environment(CUPY_CACHE_DIR="/dev/null/cache")
    command = [*GRADWIRE, *arguments]
    (line,) = subprocess.run(command, env=env, capture_output=True, text=True).stderr.splitlines()
    assert line.endswith("set CUPY_CACHE_DIR to a folder that exists")
