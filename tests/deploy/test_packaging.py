"""The distributions, installed outside the checkout."""

import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import numpy as np
import pytest

from harness.servers import ROOT
from tests.onnx_files import mlp, mlp_by_formula, mlp_weights, normal, saved

pytestmark = pytest.mark.timeout(900)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = PROJECT["dependencies"]
USE = """
import sys, numpy, gradwire
with gradwire.Client(sys.argv[1]) if sys.argv[1:] else gradwire.local() as client:
    x = client.put(numpy.ones((1, 9, 999, 99), "bfloat16"))
    print(client.run(gradwire.grad(gradwire.ops.lrn(x, alpha=0), x)).astype(int).sum())
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


@pytest.fixture
def run(tmp_path):
    """Runs a program of a new virtual environment."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return lambda program, *arguments: subprocess.check_output(
        [tmp_path / "venv" / "bin" / program, *arguments], cwd=tmp_path, env=env, text=True
    )


def assert_works(run):
    assert run("gradwire", "run", "AddN", "inputs=1", "inputs=2") == "sum: int32[] = 3\n"
    assert run("python", "-c", USE) == "890109\n"


def assert_grad_works(run, folder):
    saved(folder, mlp())
    np.save(folder / "x.npy", x := normal(0, 2, 4))
    line = "grad model.onnx x=x.npy labels=[2,0] --loss cross-entropy --out gradients.npz"
    run("gradwire", *line.split())
    expected = mlp_by_formula(mlp_weights(), x, labels=[2, 0])
    for name in expected.keys() - {"logits"}:
        np.testing.assert_allclose(np.load(folder / "gradients.npz")[name], expected[name], 0, 1e-5)


def test_grad_from_the_wheel(dist, run, tmp_path):
    run("pip", "install", "-q", f"{dist[0]}[onnx]")
    assert_grad_works(run, tmp_path)


def test_both_distributions_hold_the_cuda_and_proto_sources(dist):
    sources = [
        path
        for pattern in ("*.cu", "*.cuh", "py.typed")
        for folder in ("client", "server")
        for path in (ROOT / folder).rglob(pattern)
    ]
    sources += (ROOT / "protos").rglob("*.proto")
    with zipfile.ZipFile(dist[0]) as wheel, tarfile.open(dist[1]) as sdist:
        for names in (wheel.namelist(), sdist.getnames()):
            assert [
                path
                for path in sources
                if not any(n.endswith("/".join(path.parts[-2:])) for n in names)
            ] == []


def test_the_wheel_with_the_lowest_versions_that_it_declares(dist, run, tmp_path):
    run("pip", "install", "-q", dist[0], *(re.sub(">=", "==", line) for line in DEPENDENCIES))
    assert_works(run)
    assert "kernels agree" in run("gradwire", "selfcheck", "--scale=1")
    extra = PROJECT["optional-dependencies"]["onnx"]
    run("pip", "install", "-q", *(line.replace(">=", "==") for line in extra))
    assert_grad_works(run, tmp_path)


def test_from_a_git_url(run):
    run("pip", "install", "-q", f"git+file://{ROOT}")
    assert_works(run)


def test_the_client_alone(dist, run, server):
    run("pip", "install", "-q", "grpcio", "protobuf", "numpy", "ml_dtypes")
    run("pip", "install", "-q", "--no-deps", dist[0])
    assert run("python", "-c", USE, server.address) == "890109\n"
