import json
import os
import socket
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from gradwire_server.cli.group import gradwire as command
from gradwire_server.cli.values import parse_duration, parse_size
from harness.servers import GRADWIRE, environment, wait_until
from tests import devices, reference


def invoke(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def failure(*arguments):
    """All that a real process prints when it fails."""
    finished = subprocess.run(
        [*GRADWIRE, *arguments], capture_output=True, text=True, env=environment(), timeout=60
    )
    assert (finished.returncode, finished.stdout) == (1, "")
    (line,) = finished.stderr.splitlines()
    return line


def test_failures_to_start_or_connect_are_one_sentence(server):
    assert (
        failure("serve", f"--port={server.port}")
        == f"Error: cannot listen on {server.address}: address already in use"
    )
    assert "address already in use" in failure("serve", "--port=0", f"--unix={server.unix[5:]}")
    assert "--token-file" in failure("serve", "--port=0", "--host=0.0.0.0")
    assert failure("serve", "--port=0", "--device=cuda:99").startswith(
        "Error: cannot use cuda:99 because"
    )
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert (
            failure("info", f"--address={address}")
            == f"Error: no gradwire server answers at {address} (Connection refused)"
        )


def test_flags_from_the_environment_and_a_warm_start(server, start):
    flags = {"GRADWIRE_SERVE_WORKERS": "3", "GRADWIRE_SERVE_MEMORY_LIMIT": "512 MB"}
    # Kubernetes sets this one itself.
    second = start("--device=auto", env=flags | {"GRADWIRE_PORT": "tcp://127.0.0.1:1"})
    info = json.loads(invoke("info", "--address", second.address, "--json").output)
    assert (info["workers"], info["memory_limit"]) == (3, 512_000_000)
    assert "compiling" not in second.log
    assert ("using the CPU because" in second.log) == bool(devices.why_missing("cuda"))
    assert "LRNGrad" in invoke("info", "--address", second.address).output


def test_a_warm_start_says_what_it_is_doing(tmp_path):
    with (tmp_path / "log").open("w") as log:
        env = environment(NUMBA_CACHE_DIR=os.fspath(tmp_path))
        with subprocess.Popen(
            [*GRADWIRE, "serve", "--port=0", "--device=cpu", "--warm"], stderr=log, env=env
        ) as first:
            try:
                wait_until(
                    lambda: "compiling and checking every kernel" in (tmp_path / "log").read_text()
                )
            finally:
                first.terminate()
    assert first.returncode == 0


def test_run_on_files_with_the_embedded_server(tmp_path):
    x = reference.normal((1, 2, 2, 5), "bfloat16")
    np.save(tmp_path / "x.npy", x)
    result = invoke(
        "run", "LRN", f"input={tmp_path}/x.npy", "depth_radius=1", "--out", tmp_path / "y.npz"
    )
    assert result.output == "output: bfloat16[1, 2, 2, 5]\n"
    reference.assert_close(
        np.load(tmp_path / "y.npz")["output"].view("bfloat16"), reference.lrn(x, 1)
    )


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("add_n inputs=[1,2] inputs=[10,20]", 0, "sum: int32[2] = [11, 22]"),
        ("AddN inputs=-inf inputs=.5", 0, "= -inf"),
        (
            "QuantizeAndDequantizeV4 input=[2.5,NaN] input_min=-127 input_max=127 "
            "range_given=True round_mode=HALF_UP",
            0,
            "[ 3., nan]",
        ),
        ("LRNGard", 2, "expected one like LRNGrad"),
        ("LRN", 2, "missing input=VALUE"),
        ("LRN radius=2", 2, "expected NAME=VALUE with one of input, depth_radius"),
        ("LRN input=[1,", 2, "or a literal like [1,2.5]"),
        ("LRN input=absent.npy", 1, "cannot read absent.npy: No such file"),
        ("LRN input=[1]", 1, "LRN: input has rank 1"),
    ],
)
def test_run_on_literals(server, line, code, words):
    result = invoke("run", "--address", server.address, *line.split())
    assert result.exit_code == code
    assert words in result.output


def test_sizes_and_durations_as_people_type_them():
    assert {
        parse_size(text) for text in ("2GiB", "2g", " 2 Gi\n", "2048m", "2147483648", "2.0gib")
    } == {2 << 30}
    assert [parse_size(text) for text in ("512 MB", "1.5k", "100 B")] == [512_000_000, 1536, 100]
    assert [parse_duration(text) for text in ("30", "500ms", "1.5 m", "1H")] == [30, 0.5, 90, 3600]
    for text in ("1,5GB", "-1", "lots", "512"):
        assert f"'{text}'" in invoke("serve", "--memory-limit", text).output
