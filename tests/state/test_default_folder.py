"""A server that is given no --state-dir."""

import signal
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner

from gradwire_server.cli.group import gradwire as command
from gradwire_server.device.interface import StartupError
from gradwire_server.storage.default_folder import default_folder
from gradwire_server.storage.folder import StateFolder
from harness.servers import free_port


def test_the_same_command_comes_back_with_what_it_trained(start, tmp_path):
    port = free_port()
    folder = tmp_path / ".local" / "state" / "gradwire" / f"port-{port}"
    folder.mkdir(0o755, parents=True)
    server = start(f"--port={port}", env={"XDG_STATE_HOME": "", "HOME": str(tmp_path)})
    assert server.log.splitlines()[0].endswith(f"are kept in {folder}")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    with server.client() as client:
        v = client.variable("v", 7.0)
        client.function(lambda: {"v": v}).publish("read")
        server.restart(clean=True)
        assert v.numpy() == client.call("read")["v"] == 7


def test_a_server_on_any_free_port_keeps_nothing(server):
    assert "stay in memory" in server.log.splitlines()[0]
    assert not (server.folder / "state").exists()


def test_the_folder_depends_on_the_port_and_on_an_address_of_its_own(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    usual = {default_folder(host, 1) for host in ("127.0.0.1", "LocalHost", "0.0.0.0", "::")}
    assert usual == {Path("/state/gradwire/port-1")}
    hosts = "127.0.0.2", "127.0.0.3", "fe80::1%eth0", "../.."
    folders = usual | {default_folder("127.0.0.1", 2), *(default_folder(x, 1) for x in hosts)}
    assert len(folders) == 6 and {x.parent for x in folders} == {Path("/state/gradwire")}


def test_a_relative_state_directory_is_ignored_and_a_missing_home_is_named(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    monkeypatch.setenv("HOME", "/home/a")
    assert default_folder("::1", 1) == Path("/home/a/.local/state/gradwire/port-1")
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(StartupError, match=r"nor HOME .* --state-dir DIR, or --in-memory"):
        default_folder("::1", 1)


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("gradwire_server.cli.logs.configure", lambda *_: None)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    # There is no such device, so a start that got past its folder would end with another error.
    return lambda flags: CliRunner().invoke(command, f"serve --device=cuda:99 {flags}").output


def test_a_folder_that_cannot_be_made_stops_the_start(refusal, tmp_path):
    (tmp_path / "gradwire").touch()
    words = refusal(f"--port={free_port()}")
    assert "cannot use the default state folder" in words and "--in-memory" in words


def test_two_machines_with_one_home_do_not_share_a_folder(refusal):
    port = free_port()
    held = StateFolder(default_folder("127.0.0.1", port))
    words = refusal(f"--port={port}")
    assert f"another server is using the default state folder {held.path}; give --state" in words


def test_flags_that_contradict_each_other(refusal, tmp_path):
    for flag in ("--in-memory", "--stateless"):
        assert f"{flag} and --state-dir exclude" in refusal(f"{flag} --state-dir={tmp_path}")
        assert "--resume-from needs a state folder" in refusal(f"{flag} --resume-from=x")
