"""What each released commit stored, and its manual and demo, on today's package."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.servers import ROOT, environment
from tests import docs
from tests.releases import storing
from tests.servers import Server

RELEASES = ["984334c"]


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    """Under build/, where its compiled kernels outlast the run."""
    folder = ROOT / "build" / "releases" / request.param
    if not folder.exists():
        archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this copy of the repository lacks the commit {request.param}")
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def code_of(tree):
    return {"PYTHONPATH": os.pathsep.join([str(tree / "client"), str(tree / "server")])}


def trained_in_pytorch(steps):
    table, head = (torch.tensor(x, requires_grad=True) for x in (storing.TABLE, storing.HEAD))
    optimizers = torch.optim.Adagrad([table], 0.1), torch.optim.Adam([head], 0.1)
    for _ in range(steps):
        bags = torch.stack([table[[1, 4]].mean(0), table[4]])
        ((bags @ head - 1) ** 2).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return table.detach().numpy(), head.detach().numpy()


def test_its_checkpoint_and_its_pickles_open_and_train_on(release, tmp_path, monkeypatch):
    (tmp_path / "tokens").write_text(f"{storing.TOKEN} group=red\n")
    flags = f"--state-dir={tmp_path}/state", f"--token-file={tmp_path}/tokens"
    with Server(*flags, env=code_of(release)) as released:
        command = [sys.executable, storing.__file__, released.address, tmp_path / "pickle"]
        used = subprocess.check_output(command, env=environment(**code_of(release)), text=True)
        assert Path(used.strip()).is_relative_to(release / "client")
        assert released.stop() == 0

    monkeypatch.setenv("GRADWIRE_TOKEN", storing.TOKEN)
    with Server(*flags, f"--port={released.port}"):
        stored = pickle.loads((tmp_path / "pickle").read_bytes())
        with stored["client"] as client:
            for _ in range(40):
                client.call("step", **storing.BATCH)
            found = client.variable("table").numpy(), stored["head"].numpy()
            for came, right in zip(found, trained_in_pytorch(storing.STEPS + 40), strict=True):
                np.testing.assert_allclose(came, right, rtol=1e-4)
            # Each of these steps is too small for float16 alone.
            assert client.variable("half").numpy().tolist() == np.float16([0.996, 1.996]).tolist()
            client.run(stored["adam"].apply(storing.HEAD, stored["head"]))
            assert client.variable("head/adam/step").numpy() == storing.STEPS + 41


def test_its_manual_runs_on_todays_package(release, server, tmp_path):
    pages = docs.pages_of(release)
    programs = [page for page in pages if docs.blocks(page, "python")]
    assert programs and docs.commands(pages)
    for page in programs:
        docs.run_python(page, server)
    for line in docs.commands(pages):
        docs.run_command(line, server, tmp_path)


def test_its_demo_runs_on_todays_package(release, tmp_path):
    command = [sys.executable, release / "examples" / "demo.py"]
    subprocess.run(command, cwd=tmp_path, env=environment(), check=True)
