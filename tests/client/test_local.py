import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import gradwire
import gradwire_server
from gradwire import ops
from harness.servers import environment, wait_until
from tests.reference import assert_same_bits, normal


def test_the_embedded_server_is_private_and_leaves_nothing(server, monkeypatch, capfd):
    monkeypatch.setenv("GRADWIRE_SERVE_TOKEN_FILE", "not for the embedded server")
    others = set(psutil.Process().children())
    with gradwire.local("cpu") as client:
        (child,) = set(psutil.Process().children()) - others
        x = normal((1_000_000,))
        assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)
        assert client._session.info(client._session.call(None)).shared_bytes > 0
        assert child.net_connections("inet") == []
    assert not child.is_running()
    assert not os.path.exists(os.path.dirname(client._session.connection.address[5:]))
    assert capfd.readouterr() == ("", "")


def test_a_connection_that_is_still_open_ends_without_a_line_from_grpc(capfd):
    # The owner's own may be, since gRPC closes it in the background.
    for _ in range(4):
        with gradwire.local("cpu") as client:
            other = pickle.loads(pickle.dumps(client))
            other.info()
        with other, pytest.raises(gradwire.UnavailableError):
            other.info(timeout=0.2)
    assert capfd.readouterr() == ("", "")


def test_shared_memory_works_on_a_python_built_like_condas(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import fcntl, os\n"
        "for module in fcntl, os:\n"
        "    for name in dir(module):\n"
        "        if name.startswith(('memfd', 'MFD_')) or 'SEAL' in name:\n"
        "            delattr(module, name)\n"
    )
    code = (
        "import os, gradwire; client = gradwire.local('cpu'); client.put([1.0] * 10**6)\n"
        "info = client._session.info(client._session.call(None))\n"
        "print(hasattr(os, 'memfd_create'), info.shared_bytes > 0)"
    )
    env = environment()
    env["PYTHONPATH"] += f"{os.pathsep}{tmp_path}"
    assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"False True\n"


PARENT = """
import os, sys, time, gradwire
client = gradwire.local("cpu")
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print(client._session.connection.address, flush=True)
time.sleep(600)
"""


def test_the_embedded_server_goes_with_a_killed_parent_whose_fork_lives_on():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", PARENT]
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as parent:
        folder = os.path.dirname(parent.stdout.readline().removeprefix("unix:"))
        assert os.path.exists(folder)
        parent.kill()
        wait_until(lambda: not os.path.exists(folder))


def test_any_characters_in_the_folders_names(tmp_path, monkeypatch):
    odd = tempfile.TemporaryDirectory(prefix="a:%41 ?#,é\udcff")
    with odd as folder:
        # The child can find this stand-in for its own code only through that folder.
        package = Path(folder, "gradwire_server")
        package.mkdir()
        (package / "__init__.py").write_text(
            f"__path__ = {list(gradwire_server.__path__)!r}\nopen({str(tmp_path / 'seen')!r}, 'x')"
        )
        monkeypatch.setattr(sys, "path", [folder, *sys.path])
        monkeypatch.setattr(tempfile, "tempdir", folder)
        with gradwire.local("cpu") as client:
            assert client.put(np.ones(10**6)).numpy().sum() == 10**6
            assert client._session.info(client._session.call(None)).shared_bytes > 0
    assert (tmp_path / "seen").exists()


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("gpu", gradwire.InvalidArgumentError, "expected auto, cpu or cuda:N"),
        ("cuda:99", gradwire.UnavailableError, "cannot use cuda:99 because"),
    ],
)
def test_a_wrong_device_is_a_clear_error(name, error, message):
    with pytest.raises(error, match=message):
        gradwire.local(name)
