"""`gradwire load`, against a real server and against one with a known delay in front of it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from click.testing import CliRunner

from gradwire._shared.declarations import OPS
from gradwire_server.cli.group import gradwire as command
from gradwire_server.loadtest.cases import case_for
from gradwire_server.loadtest.runner import Outcome, Runner
from gradwire_server.loadtest.tally import Latencies, Tally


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
    assert report["runs"][0]["calls"] > 0
    with server.client() as client:
        for op in OPS:
            case = case_for(op, 40 << 10)
            assert case.is_right(case.send(client, client._session.call(None))), op
    assert (tmp_path / "out.html").read_text().count("<polyline") == 2


def test_a_known_delay_is_reported(relay, tmp_path):
    relay.before = lambda: time.sleep(0.3)
    result, report = load(
        relay.address, tmp_path, "--size 1k --concurrency 6 --duration 3 --max-p99 250ms"
    )
    (run,) = report["runs"]
    # A busy machine can only add to the delay.
    assert run["latency_ms"]["p50"] >= 300
    assert 0 < run["throughput"] <= 6 * 11 / 3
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
    # A closed loop would show one slow call, and not the 50 that were due meanwhile.
    assert run["latency_ms"]["p90"] > 450
    assert run["latency_ms"]["p99"] > 900


def test_a_wrong_answer_fails_the_test(relay, tmp_path):
    relay.after = lambda reply: reply[:-1] + b"\x7f"
    result, report = load(relay.address, tmp_path, "--size 1k --duration 0.5 --max-error-rate 1")
    assert (result.exit_code, list(report["runs"][0]["errors"])) == (1, ["WRONG_ANSWER"])


def test_a_sweep_reports_the_highest_rate_that_meets_its_target(server, tmp_path, monkeypatch):
    def queue_of_100_a_second(runner, load):
        tally = Tally()
        tally.per_second[0] = min(load.rate or 100, 100)
        tally.latencies.record(1 / max(100 - (load.rate or 0), 1e-3))
        return Outcome(load, tally)

    monkeypatch.setattr(Runner, "run", queue_of_100_a_second)
    flags = f"--sweep --max-p99 100ms --duration 1 --html {tmp_path}/out.html"
    result, report = load(server.address, tmp_path, flags)
    # Its latency reaches 100 ms at 90 calls a second, and three bisections come within 25 / 8.
    assert (result.exit_code, report["best_rate"]) == (0, 87.5)
    assert report["runs"][-1]["latency_ms"]["p99"] > 100


def test_percentiles_have_three_digits():
    seconds, halves = (
        np.random.default_rng(0).lognormal(-3, 1.5, 10_000),
        [Latencies(), Latencies()],
    )
    for position, value in enumerate(seconds):
        halves[position % 2].record(value)
    halves[0].add(halves[1])
    for percentile in (50, 90, 99, 99.9, 100):
        expected = 1000 * np.sort(seconds)[round(100 * percentile) - 1]
        assert halves[0].milliseconds_at(percentile) == pytest.approx(expected, rel=1.1e-3)
    assert Latencies().milliseconds_at(50) is None
