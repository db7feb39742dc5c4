"""Each released commit's client, server, manual and demo, against today's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gradwire
from gradwire import ops
from tests import docs
from tests.servers import ROOT, Server, environment

RELEASES = ["f4f632e"]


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


@pytest.fixture(scope="session")
def released_server(release):
    with Server(env=code_of(release)) as server:
        yield server


def call_with_the_client_of(tree, address):
    command = [sys.executable, Path(__file__).with_name("caller.py"), address]
    used = subprocess.check_output(command, env=environment(**code_of(tree)), text=True)
    assert Path(used.strip()).is_relative_to(tree / "client")


@pytest.mark.parametrize("route", ["address", "unix"])
def test_its_client_works_with_todays_server(release, server, route):
    call_with_the_client_of(release, getattr(server, route))


@pytest.mark.parametrize("route", ["address", "unix"])
def test_todays_client_works_with_its_server(released_server, route):
    call_with_the_client_of(ROOT, getattr(released_server, route))


def test_its_server_refuses_what_it_lacks(released_server):
    with released_server.client() as client:
        with pytest.raises(gradwire.InvalidArgumentError):
            client.run(ops.relu([1.0]))
        with pytest.raises(gradwire.InvalidArgumentError):
            client.run(ops.add_n([[1.0]]), check_numerics=True)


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
