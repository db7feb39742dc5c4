import os
import subprocess
import sys

import psutil
import pytest

import gradwire
from gradwire import ops
from tests.reference import assert_same_bits, normal
from tests.servers import environment, wait_until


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


def test_the_embedded_server_goes_with_a_killed_parent():
    code = (
        "import gradwire, time; client = gradwire.local('cpu'); print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment()
    ) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        folder = os.path.dirname(child.cmdline()[-2])
        parent.kill()
    wait_until(lambda: not os.path.exists(folder))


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
