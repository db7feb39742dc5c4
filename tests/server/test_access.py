import grpc
import pytest
import trustme
from click.testing import CliRunner
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gradwire
from gradwire import ops
from gradwire.v1.service_pb2 import RunRequest
from gradwire_server.cli.group import gradwire as command
from gradwire_server.device.interface import StartupError
from gradwire_server.rpc.access import read_certificates, read_tokens
from gradwire_server.rpc.listeners import Listeners, missing_protection
from tests.messages import METHODS, refusal
from tests.reference import assert_same_bits, normal
from tests.servers import Server

PATHS = [f"/gradwire.v1.GradientService/{name}" for name in METHODS]
PATHS.append("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("access"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, issuer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issued = issuer.issue_cert("localhost", "127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    (folder / "tokens").write_text("first-secret\nsecond-secret\n")
    return folder


@pytest.fixture(scope="module")
def guarded(files):
    flags = (
        f"--tls-cert={files}/server.pem --tls-key={files}/server.key --token-file={files}/tokens"
    )
    with Server(*flags.split()) as server:
        yield server
        assert "secret" not in server.log


def codes(channel, metadata=None):
    return {
        refusal(list, channel.stream_stream(path)(iter([b""]), metadata=metadata, timeout=20))[0]
        for path in PATHS
    }


@pytest.mark.parametrize("address", ["address", "unix"])
def test_every_rpc_but_health_needs_a_token(guarded, files, address):
    target, roots = getattr(guarded, address), (files / "ca.pem").read_bytes()
    with grpc.secure_channel(
        target, grpc.ssl_channel_credentials(roots), [("grpc.default_authority", "localhost")]
    ) as channel:
        for header in (
            None,
            "Bearer wrong-secret",
            "Bearer ",
            "Basic first-secret",
            "Bearer first-secre",
        ):
            assert codes(channel, header and [("authorization", header)]) == {"UNAUTHENTICATED"}
        assert (
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        )
    x = normal((1_000_000,))
    with (
        gradwire.Client(target, root_certificates=roots) as client,
        pytest.raises(gradwire.UnauthenticatedError, match="missing"),
    ):
        client.put(x)
    with gradwire.Client(
        target, root_certificates=files / "ca.pem", token="second-secret\r\n"
    ) as client:
        assert_same_bits(client.put(x).numpy(), x)


def test_a_lease_is_of_no_use_under_another_token(guarded, files):
    mine, other = (
        guarded.client(root_certificates=files / "ca.pem", token=f"{n}-secret")
        for n in ("first", "second")
    )
    with mine, other:
        tensor = mine.put(1.0)
        read = RunRequest(program={"fetch": [{"resident": tensor._handle}]}).SerializeToString()
        with pytest.raises(gradwire.NotFoundError):
            other._session.connection.unary(
                "Run", read, other._session.call(None), mine._session.lease.name
            )


def test_the_command_line_reaches_a_guarded_server(guarded, files):
    line = f"info --address {guarded.address} --ca {files}/ca.pem --token-file {files}/tokens"
    assert "workers" in CliRunner().invoke(command, line).output


def test_mutual_tls(start, files):
    server = start(
        f"--tls-cert={files}/server.pem",
        f"--tls-key={files}/server.key",
        f"--client-ca={files}/ca.pem",
    )
    read = lambda name: (files / name).read_bytes()  # noqa: E731
    for target in (server.address, server.unix):
        for identity in ((), (read("stranger.key"), read("stranger.pem"))):
            credentials = grpc.ssl_channel_credentials(read("ca.pem"), *identity)
            with grpc.secure_channel(
                target, credentials, [("grpc.default_authority", "localhost")]
            ) as channel:
                assert codes(channel) == {"UNAVAILABLE"}
        with grpc.insecure_channel(target) as channel:
            assert codes(channel) == {"UNAVAILABLE"}
        own = {"certificate_chain": read("client.pem"), "private_key": read("client.key")}
        with gradwire.Client(target, root_certificates=read("ca.pem"), **own) as client:
            assert client.run(ops.add_n([1, 2])) == 3


def test_wrong_tls_files_are_named(files):
    for names, words in [
        (("server.pem", None, None), "needs both"),
        (("server.pem", "client.key", None), "are not a PEM certificate and its unencrypted key"),
        (("server.pem", "absent", None), "cannot read --tls-key"),
        (("server.pem", "server.key", "tokens"), "holds no PEM certificate"),
    ]:
        with pytest.raises(StartupError, match=words):
            read_certificates(*(name and files / name for name in names))


# The client refuses before it opens a channel, so nothing is sent to these.
@pytest.mark.parametrize(
    "address", ["server.invalid:1", "dns:///localhost.invalid:1", "ipv4:127.0.0.1:1,192.0.2.1:1"]
)
def test_a_token_is_not_sent_in_clear_text_beyond_loopback(address):
    with pytest.raises(
        gradwire.InvalidArgumentError, match="refusing to send a token in clear text"
    ):
        gradwire.Client(address, token="secret")


@pytest.mark.parametrize(
    "address", ["localhost:1", "127.0.0.2:1", "[::1]:1", "dns:///localhost:1", "unix:socket"]
)
def test_a_token_may_go_to_this_host(address):
    with gradwire.Client(address, token="secret") as client:
        assert "secret" not in repr(client)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "server.invalid"])
def test_beyond_loopback_a_server_needs_authentication_or_to_be_told(files, host):
    for flags in ({}, {"tls_cert": files, "tls_key": files}):
        with pytest.raises(StartupError, match=r"--token-file .* --allow-unauthenticated"):
            Listeners(host, **flags).require_protection()
    for flags in ({"token_file": files}, {"client_ca": files}, {"allow_unauthenticated": True}):
        Listeners(host, **flags).require_protection()


def test_metrics_on_the_network_name_no_group_or_function_unless_told_to(start, files):
    server = start("--host=0.0.0.0", "--http-port=0", f"--token-file={files}/tokens")
    with gradwire.Client(server.unix, token="first-secret") as client:
        client.function(lambda x: {"y": x}).publish("project", 1.0)
        client.call("project", x=1)
        group = client.info().group
    shown = server.metrics()
    assert shown["gradwire_memory_in_use_bytes"] > 0
    assert [name for name in shown if "project" in name or group in name] == []
    assert Listeners("0.0.0.0", token_file=files, public_metrics=True).shows_names


def test_the_server_warns_of_what_it_lacks_beyond_loopback(files):
    assert missing_protection(Listeners()) == []
    assert len(missing_protection(Listeners(host="0.0.0.0"))) == 2
    assert missing_protection(Listeners(host="::", token_file=files)) == ["TLS (--tls-cert)"]
    assert missing_protection(Listeners(host="0.0.0.0", tls_cert=files, client_ca=files)) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
@pytest.mark.parametrize(
    "text", ["a1\nb2", "a1\r\nb2\r\n\r\n", "# team\n\n  a1\t\rb2 \n", "a1 # Zoë's #1\nb2\t#"]
)
def test_token_files_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    assert list(read_tokens(tmp_path / "tokens")) == ["a1", "b2"]


@pytest.mark.parametrize(
    ("text", "words"), [("\n", "holds no token"), ("a1\nBearer secret", "line 2")]
)
def test_a_useless_token_file_stops_the_server(tmp_path, text, words):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(StartupError, match=words) as caught:
        read_tokens(tmp_path / "tokens")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["secret", "# team\nsecret\n"])
def test_a_token_file_in_another_encoding_is_refused(tmp_path, text, encoding):
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    with pytest.raises(StartupError, match=r"line \d of --token-file .* saved as UTF-8"):
        read_tokens(tmp_path / "tokens")


def test_a_hash_inside_a_token_is_part_of_it(tmp_path):
    (tmp_path / "tokens").write_text("a#1 # b\n")
    assert list(read_tokens(tmp_path / "tokens")) == ["a#1"]


def test_an_authority_with_a_byte_order_mark_and_an_https_url(guarded, files, tmp_path):
    (tmp_path / "ca").write_bytes(b"\xef\xbb\xbf" + (files / "ca.pem").read_bytes())
    options = {"root_certificates": tmp_path / "ca", "token": "first-secret"}
    for form in ("https://127.0.0.1:{}", "dns:///localhost:{}"):
        with gradwire.Client(form.format(guarded.port), **options) as client:
            assert client.put(3).numpy() == 3


@pytest.mark.parametrize(
    ("scheme", "roots", "words"),
    [
        ("", None, "if it uses TLS, give its authority as root_certificates"),
        ("https://", None, "TLS with .* failed .* signed by a public authority"),
        ("", "stranger.pem", r"TLS with .* failed .* root_certificates \(.*stranger.pem\)"),
    ],
)
def test_a_wrong_or_missing_authority_is_named(guarded, files, scheme, roots, words):
    with (
        gradwire.Client(
            scheme + guarded.address, root_certificates=roots and files / roots
        ) as client,
        pytest.raises(gradwire.UnavailableError, match=words),
    ):
        client.run(ops.add_n([1]))


def test_a_clients_wrong_file_is_named_before_it_connects(files, tmp_path):
    pem = (files / "ca.pem").read_text()
    (tmp_path / "cut").write_text(pem[:200] + pem[300:])
    (tmp_path / "wide").write_text(pem, encoding="utf-16")
    pair = {"certificate_chain": files / "client.pem", "private_key": files / "server.key"}
    for options, words in [
        ({"root_certificates": tmp_path / "cut"}, r"cut\) holds a damaged certificate"),
        ({"root_certificates": tmp_path / "wide"}, r"wide\) has no '-----BEGIN"),
        ({"root_certificates": tmp_path / "absent"}, r"absent\) cannot be read"),
        ({"root_certificates": files / "client.key"}, r"client.key\) has no '-----BEGIN"),
        (pair, r"server.key\) is not the key of certificate_chain"),
    ]:
        with pytest.raises(gradwire.InvalidArgumentError, match=words):
            gradwire.Client("127.0.0.1:1", **options)
