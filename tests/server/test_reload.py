"""SIGHUP, and the settings that protect a server."""

import signal

import pytest
import trustme
from click.testing import CliRunner

import gradwire
from gradwire import ops
from gradwire_server.cli.group import gradwire as command
from harness.servers import wait_until


def issue(folder):
    """Writes a new certificate with a byte-order mark, and returns its authority."""
    authority = trustme.CA()
    issued = authority.issue_cert("localhost", "127.0.0.1")
    for name, pem in (("cert", issued.cert_chain_pems[0]), ("key", issued.private_key_pem)):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + pem.bytes().replace(b"\n", b"\r\n"))
    return authority.cert_pem.bytes()


def test_sighup_takes_good_files_and_keeps_the_old_ones_otherwise(start, tmp_path):
    old, tokens = issue(tmp_path), tmp_path / "tokens"
    tokens.write_text("old-secret\n")
    server = start(
        f"--tls-cert={tmp_path}/cert", f"--tls-key={tmp_path}/key", f"--token-file={tokens}"
    )
    assert server.log.splitlines()[1].endswith(
        "TLS is on, client certificates are off, tokens are on"
    )

    def hang_up(words):
        before = server.log.count(words)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.log.count(words) > before)

    def add(authority, token):
        for address in (server.address, server.unix):
            with gradwire.Client(address, root_certificates=authority, token=token) as client:
                assert client.run(ops.add_n([1, 2])) == 3

    new = issue(tmp_path)
    tokens.write_text("two words\n")
    hang_up("keeping the old tokens and certificates: line 1")
    add(old, "old-secret")

    with server.client(root_certificates=old, token="old-secret") as connected:
        connected.run(ops.add_n([1]))
        tokens.write_text("new-secret # since today\n")
        hang_up("read the tokens and certificates again")
        add(new, "new-secret")
        with pytest.raises(gradwire.UnauthenticatedError):
            connected.run(ops.add_n([1]))

    (tmp_path / "key").unlink()
    hang_up("cannot read --tls-key")
    add(new, "new-secret")
    assert "secret" not in server.log


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        *(
            (f"GRADWIRE_SERVE_{name}", "", "is empty")
            for name in ("TOKEN_FILE", "TLS_CERT", "TLS_KEY", "CLIENT_CA")
        ),
        ("GRADWIRE_SERVE_TOKEN_FILE", " ", "the path is empty"),
        *(
            (name, "file", f"did you mean GRADWIRE_SERVE_{meant}?")
            for name, meant in [
                ("GRADWIRE_SERVE_TOKENS_FILE", "TOKEN_FILE"),
                ("GRADWIRE_SERVE_TOKENFILE", "TOKEN_FILE"),
                ("GRADWIRE_SERVE_TOEKN_FILE", "TOKEN_FILE"),
                ("GRADWIRE_SERVE_TOKEN", "TOKEN_FILE"),
                ("GRADWIRE_SERVER_TOKEN_FILE", "TOKEN_FILE"),
                ("GRADWRIE_SERVE_TOKEN_FILE", "TOKEN_FILE"),
                ("GRADWIRE_TOKEN_FILE", "TOKEN_FILE"),
                ("gradwire_serve_token_file", "TOKEN_FILE"),
                ("GRADWIRE_SERVE_TLS_CRT", "TLS_CERT"),
                ("GRADWIRE_SERVE_SSL_CERTIFICATE", "TLS_CERT"),
                ("GRADWIRE_SERVE_CLIENT_CA_FILE", "CLIENT_CA"),
                ("GRADWIRE_SERVE_CA", "CLIENT_CA"),
            ]
        ),
    ],
)
def test_a_setting_that_would_leave_the_server_open_is_refused(
    monkeypatch, server, variable, value, words
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("gradwire_server.cli.logs.configure", lambda *_: None)
    # The port is taken, so a start that got past the check would end with another error.
    result = CliRunner().invoke(command, f"serve --port={server.port}", env={variable: value})
    assert result.exit_code != 0
    assert words in result.output


def test_other_unknown_settings_are_warnings(start):
    harmless = {"GRADWIRE_TOKEN": "a client's", "GRADWIRE_INFO_TOKEN_FILE": "another command's"}
    # Kubernetes sets these for a Service named gradwire.
    harmless |= {f"GRADWIRE_{name}": "1" for name in ("SERVICE_HOST", "SERVICE_PORT", "PORT")}
    server = start(env={"GRADWIRE_SERVE_WORKRES": "3", "GRADWIRE_SERVE_HTTP_PORT": ""} | harmless)
    _, first, second, _ = server.log.splitlines()
    assert first.endswith("TLS is off, client certificates are off, tokens are off")
    assert second.endswith("WARNING GRADWIRE_SERVE_WORKRES is not a setting, and is ignored")
    server.process.send_signal(signal.SIGHUP)
    assert server.info().workers
