"""`gradwire load`, against a real server and against one with a known delay in front of it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from click.testing import CliRunner

from gradwire_server.cli.group import gradwire as command
from gradwire_server.ops import OPS


def load(address, folder, flags):
    line = f"load --address {address} --warm-up 0.5 --processes 1 --json {folder}/out.json {flags}"
    result = CliRunner().invoke(command, line, catch_exceptions=False)
    return result, json.loads((folder / "out.json").read_text())


class Relay(grpc.GenericRpcHandler):
    """Passes unary calls on to the real server, after whatever `before` does."""

    def __init__(self, channel):
        self.channel, self.before, self.after = channel, lambda: None, lambda reply: reply

    def service(self, details):
        def relay(request, context):
            if not details.method.endswith("/Run"):
                return self.channel.unary_unary(details.method)(request)
            self.before()
            return self.after(self.channel.unary_unary(details.method)(request))

        return grpc.unary_unary_rpc_method_handler(relay)


@pytest.fixture
def relay(channel):
    relay = Relay(channel)
    server = grpc.server(ThreadPoolExecutor(64), [relay])
    relay.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield relay
    server.stop(0)


def test_every_op_gives_the_answer_that_the_tester_expects(server, tmp_path):
    flags = f"--op {','.join(OPS)} --size 40k --duration 2 --processes 2 --html {tmp_path}/out.html"
    result, report = load(server.address, tmp_path, flags)
    assert (result.exit_code, report["runs"][0]["errors"]) == (0, {})
    assert report["runs"][0]["calls"] > 5 * len(OPS)
    assert (tmp_path / "out.html").read_text().count("<polyline") == 2


def test_a_known_delay_is_reported(relay, tmp_path):
    relay.before = lambda: time.sleep(0.3)
    result, report = load(
        relay.address, tmp_path, "--size 1k --concurrency 6 --duration 3 --max-p99 250ms"
    )
    (run,) = report["runs"]
    assert 300 <= run["latency_ms"]["p50"] < 375
    assert run["throughput"] == pytest.approx(6 / 0.3, rel=0.25)
    assert (result.exit_code, "above 250 ms" in result.output) == (1, True)


def test_a_stall_shows_in_the_open_loop_p99(relay, tmp_path):
    calls, lock = [], threading.Lock()

    def stall_once():
        with lock:
            calls.append(None)
            time.sleep(1 if len(calls) == 75 else 0)

    relay.before = stall_once
    (run,) = load(relay.address, tmp_path, "--size 1k --rate 50 --duration 4")[1]["runs"]
    assert run["calls"] == pytest.approx(200, abs=1)
    assert run["latency_ms"]["p50"] < 400 < 900 < run["latency_ms"]["p99"]


def test_a_wrong_answer_fails_the_test(relay, tmp_path):
    relay.after = lambda reply: reply[:-1] + b"\x7f"
    result, report = load(relay.address, tmp_path, "--size 1k --duration 0.5 --max-error-rate 1")
    assert (result.exit_code, list(report["runs"][0]["errors"])) == (1, ["WRONG_ANSWER"])


def test_a_sweep_finds_the_capacity(relay, tmp_path):
    lock = threading.Lock()

    def one_at_a_time():
        with lock:
            time.sleep(0.05)

    relay.before = one_at_a_time
    flags = (
        f"--size 1k --sweep --max-p99 250ms --duration 1 --warm-up 0.3 --html {tmp_path}/out.html"
    )
    result, report = load(relay.address, tmp_path, flags)
    assert result.exit_code == 0
    # It serves 20 calls a second, and so short a run can go a little past that.
    assert 14 <= report["best_rate"] <= 25
    assert report["runs"][-1]["latency_ms"]["p99"] > 250
