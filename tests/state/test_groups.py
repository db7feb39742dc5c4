"""Who may see and change what, and how much of it."""

import os
import signal

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ops, optim
from gradwire.v1 import state_pb2
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from gradwire_server.device.interface import StartupError
from gradwire_server.rpc.access import read_tokens
from gradwire_server.state.groups import Caller
from harness.servers import free_port, wait_until
from tests.messages import refusal, shaped
from tests.servers import Server, forget_everything

TOKENS = (
    "red-1 group=red\nred-2 group=red\nviewer group=red read-only\nblue group=blue\nsolo\nother"
)
LIMITS = "--group-memory=1MiB --max-variables=4 --max-functions=2 --max-name-length=20"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    (path := tmp_path_factory.mktemp("groups") / "tokens").write_text(TOKENS)
    with Server(f"--token-file={path}", "--http-port=0", *LIMITS.split()) as server:
        yield server


def furnish(client):
    v = client.variable("v", np.float32([1, 2]))
    client.function(lambda x: {"y": v * x}).publish("read", 1.0)
    client.function(lambda x: {"update": v.assign_add(v * x)}).publish("write", 1.0)


@pytest.fixture
def red(shared):
    with shared.client(token="red-1") as client:
        yield client
        forget_everything(client)


@pytest.mark.parametrize(("first", "second"), [("red-1", "blue"), ("solo", "other")])
def test_another_group_finds_nothing(shared, first, second, tmp_path):
    with shared.client(token=first) as holder, shared.client(token=second) as other:
        furnish(holder)
        v, info = holder.variable("v"), other.info()
        assert (other.variables(), info.variables, info.functions, info.group_bytes) == (
            {},
            0,
            0,
            0,
        )
        for attempt in (
            lambda: other.variable("v"),
            lambda: other.run(v),
            lambda: other.run(v.assign([0, 0])),
            lambda: other.call("read", x=1),
            lambda: other.unpublish("write"),
            lambda: other.save(tmp_path / "taken"),
        ):
            with pytest.raises(gradwire.NotFoundError):
                attempt()
        with grpc.insecure_channel(shared.address) as channel:
            stub, metadata = GradientServiceStub(channel), [("authorization", f"Bearer {second}")]
            for rpc in ("ReadVariable", "DeleteVariable"):
                request = getattr(state_pb2, f"{rpc}Request")(name="v")
                assert refusal(getattr(stub, rpc), request, metadata=metadata)[0] == "NOT_FOUND"
            request = state_pb2.CallRequest(function="write", inputs={"x": shaped([])})
            assert refusal(stub.Call, request, metadata=metadata)[0] == "NOT_FOUND"
            listed = stub.ListFunctions(state_pb2.ListFunctionsRequest(), metadata=metadata)
            assert not listed.functions
        # The same names are free for its own use.
        furnish(other)
        other.call("write", x=9)
        forget_everything(other)
        assert holder.call("read", x=1)["y"].tolist() == [1, 2]
        assert os.listdir(tmp_path) == []
        forget_everything(holder)


def test_a_read_only_token_changes_nothing(shared, red, tmp_path):
    furnish(red)
    with shared.client(token="red-2") as colleague, shared.client(token="viewer") as viewer:
        colleague.call("write", x=1)
        v = viewer.variable("v", np.float32([0, 0]))
        assert viewer.call("read", x=2)["y"].tolist() == [4, 8]
        viewer.save(tmp_path / "weights")
        for attempt in (
            lambda: viewer.variable("new", 1.0),
            lambda: viewer.run(v.assign([0, 0])),
            lambda: viewer.run(optim.Adam(1).minimize(v)),
            lambda: viewer.call("write", x=1),
            lambda: viewer.function(lambda x: {"y": x}).publish("read", 1.0),
            lambda: viewer.unpublish("read"),
            lambda: viewer.load(tmp_path / "weights", "copy/"),
            viewer.checkpoint,
            v.delete,
        ):
            with pytest.raises(gradwire.PermissionDeniedError, match="read-only"):
                attempt()
    assert list(red.variables()) == ["v"]
    assert red.call("read", x=1)["y"].tolist() == [2, 4]


def test_each_limit_is_named_and_binds_one_group(shared, red):
    half = ops.fill([130_000], np.float32(1))
    table, constants = red.variable("table", half), np.ones(140_000, np.float32)
    for attempt in (
        lambda: red.variable("more", ops.fill([140_000], np.float32(1))),
        lambda: red.put(constants),
        lambda: red.run(optim.Adam(1).minimize(table)),
        lambda: red.function(lambda x: {"y": x + constants}).publish("f", 1.0),
    ):
        with pytest.raises(gradwire.ResourceExhaustedError, match="--group-memory"):
            attempt()
    assert red.info().group_bytes == 520_000
    np.testing.assert_array_equal(table.numpy(), 1)

    furnish(red)
    with pytest.raises(gradwire.ResourceExhaustedError, match="--max-functions"):
        red.function(lambda x: {"y": x}).publish("third", 1.0)
    with pytest.raises(gradwire.ResourceExhaustedError, match=r"5 variables.*--max-variables"):
        red.run(optim.Adam(1).minimize(red.variable("v")))
    with pytest.raises(gradwire.InvalidArgumentError, match=r"21 characters.*--max-name-length"):
        red.variable("x" * 21, 1.0)
    with shared.client(token="blue") as blue:
        blue.variable("table", ops.fill([260_000], np.float32(1))).delete()


@pytest.mark.parametrize("name", ["a\nb", "\x1b[2J", "__metadata__", "", "\ud800"])
def test_a_name_is_printable_text(red, name):
    with pytest.raises(gradwire.InvalidArgumentError):
        red.variable(name, 1.0)


def test_the_metrics_say_who_fills_the_server(shared, red):
    v = red.variable("v", np.zeros(1000, np.float32))
    red.function(lambda x: {"y": v * x}).publish('a"b\\c', 1.0)
    before = shared.metrics()['gradwire_group_calls_total{group="red"}']
    for _ in range(3):
        red.call('a"b\\c', x=1)
    with shared.client(token="solo") as solo:
        solo.variable("v", 1.0).delete()
    found = shared.metrics()
    assert found['gradwire_variables{group="red"}'] == found['gradwire_functions{group="red"}'] == 1
    assert found['gradwire_variable_bytes{group="red"}'] == 4000
    assert found['gradwire_group_bytes{group="red"}'] > 4000
    assert found['gradwire_group_calls_total{group="red"}'] >= before + 3
    assert found[r'gradwire_function_seconds_count{function="a\"b\\c",group="red"}'] == 3
    assert not any("solo" in name for name in found)


def test_a_stateless_server_says_why(start):
    server = start("--stateless", f"--port={free_port()}")
    assert not (server.folder / "state").exists()
    with server.client() as client:
        double = client.function(lambda x: {"y": 2 * x})
        assert double(np.float32(2)) == {"y": 4} and client.info().stateless
        for attempt in (
            lambda: client.variable("v", 1.0),
            client.variables,
            lambda: double.publish("double", 1.0),
        ):
            with pytest.raises(gradwire.GradwireError, match="--stateless, as one of several"):
                attempt()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_token_lines_as_people_type_them(tmp_path, encoding):
    text = "a\tGroup=red   READ-ONLY # the dashboard\r\n\r\n b read-only group=red\rc group=red "
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    expected = {"a": Caller("red", True), "b": Caller("red", True), "c": Caller("red", False)}
    assert read_tokens(tmp_path / "tokens") == expected


@pytest.mark.parametrize(
    "text",
    [
        "secret readonly",
        "secret group=",
        "secret group = red",
        "secret group=a group=b",
        "group=red",
        "secret group=red\nsecret group=blue",
        "secret group=red\nother group=Red",
    ],
)
def test_an_unclear_token_line_is_named(tmp_path, text):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(StartupError, match=r"line \d of --token-file") as caught:
        read_tokens(tmp_path / "tokens")
    assert "secret" not in str(caught.value).replace(str(tmp_path), "")


def test_a_tokens_own_group_outlasts_a_restart_and_the_token(start, tmp_path):
    (tokens := tmp_path / "tokens").write_text("first-secret\nsecond-secret\n")
    server = start(f"--token-file={tokens}", f"--port={free_port()}")

    def values(token):
        with server.client(token=token) as client:
            return [variable.numpy() for variable in client.variables().values()]

    with server.client(token="first-secret") as client:
        client.variable("v", 7.0)
        group = client.info().group
    server.restart(clean=True)
    assert (values("first-secret"), values("second-secret")) == ([7], [])
    assert not any(b"-secret" in x.read_bytes() for x in server.folder.rglob("*") if x.is_file())

    tokens.write_text("new-secret\n")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: f"no token has group={group}, which holds 4 bytes" in server.log)
    tokens.write_text(f"new-secret group={group}\n")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.count("read the tokens") == 2)
    assert values("new-secret") == [7]
