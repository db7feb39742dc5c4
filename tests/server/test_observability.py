import json
import logging
import urllib.request

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import gradwire
from gradwire import ops
from gradwire_server.cli.logs import LineFormatter
from gradwire_server.monitoring.call_log import CallLog
from gradwire_server.monitoring.call_record import CallRecord
from tests.reference import normal


def test_metrics_probes_and_json_logs(start):
    server = start("--http-port=0", "--log-format=json", "--slow-call=1h")
    with server.client() as client:
        x = client.put(normal((1, 1, 1000, 1000)))
        client.run(ops.lrn(x))
        with pytest.raises(gradwire.InvalidArgumentError):
            client.run(ops.quantize_and_dequantize_v4(1.0, 0, 1, round_mode="forged\nline"))
        text = urllib.request.urlopen(f"{server.http}/metrics").read().decode()
    found = {
        (sample.name.removeprefix("gradwire_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["calls_total", "LRN", "OK"] == 1
    assert found["calls_total", "QuantizeAndDequantizeV4", "INVALID_ARGUMENT"] == 1
    # The client's first try, in one message, is no sign of overload.
    assert found["calls_total", "LRN", "RESOURCE_EXHAUSTED"] == 0
    assert (
        found["calls_total", "AddN", "OK"]
        == found["calls_total", "unknown", "UNAUTHENTICATED"]
        == 0
    )
    assert found["build_info", gradwire.__version__] == 1
    assert all(
        found["phase_seconds_sum", "LRN", phase] > 0 for phase in ("queue", "kernel", "transfer")
    )
    assert 4e6 < found["bytes_total", "received"] < 4.1e6
    assert 4e6 < found["bytes_total", "sent"] < 4.1e6
    assert [
        found[name,] for name in ("resident_tensors", "memory_in_use_bytes", "queue_depth")
    ] == [1, 4e6, 0]
    assert "forged" not in text + server.log
    assert urllib.request.urlopen(f"{server.http}/healthz").status == 200
    assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"INFO"}


@pytest.mark.parametrize("as_json", [False, True])
def test_no_text_can_start_a_log_line(as_json):
    error = ValueError("a\nb\r\x1b[2K\u2028c")
    record = logging.LogRecord("x", logging.ERROR, "", 0, "%s", (error,), (ValueError, error, None))
    line = LineFormatter(as_json).format(record)
    assert line.isprintable()
    assert "ValueError" in line


def test_refused_logins_and_slow_calls_are_logged_at_a_bounded_rate(start, tmp_path):
    (tmp_path / "tokens").write_text("secret\n")
    server = start(f"--token-file={tmp_path}/tokens", "--slow-call=1ms")
    with server.client(token="not-the-secret") as stranger, server.client(token="secret") as known:
        for _ in range(30):
            known.run(ops.lrn(normal((1, 1, 1000, 1000))))
            with pytest.raises(gradwire.UnauthenticatedError):
                stranger.run(ops.add_n([1]))
    # A minute may end among them.
    assert 10 <= server.log.count("WARNING refused a call from ipv4:127.0.0.1:") <= 20
    assert 10 <= server.log.count(": LRN ended OK after") <= 20
    assert "secret" not in server.log


def test_refused_updates_are_logged_at_a_bounded_rate(start):
    server = start()
    with server.client() as client:
        w = client.variable("wx", [1.0])
        for update in [w.assign([np.nan]), gradwire.optim.SGD(1).apply([np.inf], w)] * 15:
            with pytest.raises(gradwire.InvalidArgumentError, match="NaN or an infinity"):
                client.run(update)
    lines = [x for x in server.log.splitlines() if "WARNING refused an update from ipv4:" in x]
    assert 10 <= len(lines) <= 20
    assert all("the variable 'wx'" in line for line in lines)
    assert any("SgdUpdate" in line for line in lines)


def test_what_was_not_logged_is_counted(caplog):
    log = CallLog(10)
    for _ in range(2):
        for _ in range(25):
            log.note(CallRecord("Run", lambda: "somewhere", status="UNAUTHENTICATED"))
        log.pass_time(60)
    assert len(caplog.messages) == 22
    assert caplog.messages[10::11] == ["15 more refused logins in the last minute"] * 2
