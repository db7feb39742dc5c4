"""`gradwire train` as a process: signals, servers that go or are too small, and neighbours."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import termios

import numpy as np
import psutil
import pytest

from gradwire._onnx.tuning.batches import shuffled_rows
from harness.servers import GRADWIRE, environment, wait_until
from tests.onnx_files import mlp, normal, parsed, saved
from tests.onnx_models.test_train import FILES, LABELS, X, assert_tuned, by_formula
from tests.servers import Server

ENDLESS = "--optimizer=sgd --lr=0.01 --batch-size=11 --epochs=1000000"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Starts a run in a process group of its own, as a terminal does."""
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, mlp())
    np.savez("train.npz", x=X, labels=LABELS)
    started = []

    def launch(flags, until="epoch 3/", stderr=subprocess.STDOUT):
        command = [*GRADWIRE, "train", *FILES, *flags.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
        started.append(subprocess.Popen(command, env=environment(), process_group=0, **pipes))
        if until:
            assert any(line.startswith(until) for line in started[-1].stdout)
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def assert_saved(process, status, cause):
    """The file has exactly the steps that the message says. Gives their number."""
    last = process.stdout.read().splitlines()[-1]
    found = re.fullmatch(
        rf"Error: {cause}; the weights after step (\d+) of \d+ are saved in (.*)", last
    )
    assert found and process.wait() == status, last
    assert not os.path.exists("tuned.onnx")
    assert_has_steps(found[2], steps := int(found[1]))
    return steps


def assert_has_steps(path, steps):
    batches = [rows for n in range(steps // 2 + 1) for rows in shuffled_rows(len(X), 11, 0, n)]
    assert_tuned(by_formula([([rows], 1) for rows in batches[:steps]], [0.01] * steps), path)


def holdings(client):
    info = client.info()
    return info.variables, info.functions


def test_ctrl_c_on_a_terminal_saves_the_weights_of_the_embedded_server(launch):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process, shown = launch(f"{ENDLESS} --device=cpu", stderr=terminal), b""
    os.close(terminal)
    while not re.search(rb"left, loss \d", shown):
        shown += os.read(screen, 1 << 16)
    os.killpg(process.pid, signal.SIGINT)
    while not (found := re.search(rb"Ctrl-C; .* after step (\d+) .* saved in (\S+)\r", shown)):
        shown += os.read(screen, 1 << 16)
    os.close(screen)
    assert process.wait() == 130 and int(found[1]) >= 6
    assert_has_steps(found[2].decode(), int(found[1]))


def test_neighbours_keep_apart_and_leave_nothing_however_they_end(launch, server, owner):
    mine = owner.variable("model/w1", np.float32(1))
    stopped, killed = (launch(f"{ENDLESS} --address={server.address}", until="") for _ in range(2))
    for process in stopped, killed:
        assert any(line.startswith("epoch 3/") for line in process.stdout)
    killed.kill()
    wait_until(lambda: holdings(owner) == (5, 1))
    stopped.terminate()
    assert assert_saved(stopped, 143, "stopped by SIGTERM") >= 6
    assert holdings(owner) == (1, 0) and mine.numpy() == 1


def test_a_lost_server_leaves_the_latest_copy(launch, tmp_path):
    with Server(f"--state-dir={tmp_path}/state") as server:
        process = launch(f"{ENDLESS} --address={server.unix} --timeout=60")
        with server.client() as client:
            client.checkpoint()
        server.restart()
        assert_saved(process, 1, r"lost the server after step \d+: .*")
        with server.client() as client:
            assert holdings(client) == (0, 0)


@pytest.mark.slow
def test_a_server_that_comes_back_late_is_cleaned_up(launch, tmp_path):
    with Server(f"--state-dir={tmp_path}/state") as server:
        process = launch(f"{ENDLESS} --address={server.unix} --timeout=2", "epoch 30/")
        assert server.stop() == 0
        assert assert_saved(process, 1, r"lost the server after step \d+: .*") >= 60
        server.start()
        with server.client() as client:
            wait_until(lambda: holdings(client) == (0, 0))
            assert client.info().resumed_from


@pytest.mark.slow
def test_an_embedded_server_that_is_killed_leaves_the_last_epoch(launch):
    process = launch(f"{ENDLESS} --device=cpu")
    (server,) = psutil.Process(process.pid).children()
    server.kill()
    assert assert_saved(process, 1, r"lost the server after step \d+: .*--batch-size") >= 6


@pytest.mark.slow
def test_a_killed_run_is_cleaned_up_with_its_token(launch, tmp_path):
    (tmp_path / "tokens").write_text(token := "0123456789abcdef" * 2)
    with Server(f"--token-file={tmp_path}/tokens") as server, server.client(token=token) as client:
        process = launch(f"{ENDLESS} --address={server.unix} --token-file=tokens")
        assert holdings(client) == (4, 1)
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: holdings(client) == (0, 0))


@pytest.mark.slow
def test_a_clean_restart_costs_no_step(launch, tmp_path):
    with Server(f"--state-dir={tmp_path}/state") as server:
        process = launch(f"{ENDLESS} --epochs=200 --address={server.unix} --timeout=60")
        server.restart(clean=True)
        assert process.stdout.read().endswith("wrote tuned.onnx\n")
        assert_has_steps("tuned.onnx", 400)


@pytest.mark.slow
def test_a_second_signal_does_not_wait_for_a_server_that_hangs(launch):
    with Server() as server:
        process = launch(f"{ENDLESS} --address={server.unix} --timeout=300")
        server.process.send_signal(signal.SIGSTOP)
        try:
            while not list(filter(re.compile("tuned.unf").match, os.listdir())):
                process.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(6)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert_saved(process, 130, "stopped by Ctrl-C")
        with server.client() as client:
            wait_until(lambda: holdings(client) == (0, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "too large for the server: its weights take 512 KiB and the optimizer's state 1 MiB"),
        ("--optimizer=sgd", "memory limit.*; lower --batch-size"),
    ],
)
def test_a_model_too_large_for_the_server(launch, tmp_path, flags, message):
    text = "(float[batch, 4] x) => (float[batch, 32768] y) { y = MatMul(x, w) }"
    saved(tmp_path, parsed(text, w=normal(0, 4, 32768)))
    process = launch(f"--memory-limit=1200KiB --device=cpu {flags}", until="")
    assert re.search(f"Error: .*{message}.*--lora", process.stdout.read()) and process.wait() == 1
    assert sorted(os.listdir()) == ["model.onnx", "train.npz"]
