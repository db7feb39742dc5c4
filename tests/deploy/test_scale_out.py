"""The shipped HAProxy and Prometheus files in front of real servers on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.parse
import urllib.request
from functools import partial

import grpc
import numpy as np
import pytest
import yaml
from dnslib import QTYPE, RR, A
from dnslib.server import DNSLogger, DNSServer
from prometheus_client.parser import text_string_to_metric_families

import gradwire
from gradwire import ops
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from harness.servers import GRADWIRE, ROOT, environment, free_port, wait_until
from tests import onnx_files
from tests.messages import OpenStream, lrn_of, shaped
from tests.reference import assert_same_bits, normal


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Fleet:
    """Replicas, and a name server that lists them as Docker's would."""

    def __init__(self, start, flags):
        self.start, self.servers = partial(start, *flags), []
        self.port, self.probe_port = free_port(), free_port()
        self.dns = DNSServer(self, "127.0.0.1", 0, logger=DNSLogger(logf=lambda line: None))
        self.dns_address = f"127.0.0.1:{self.dns.server.server_address[1]}"

    def add(self):
        flags = f"--host=127.0.0.{2 + len(self.servers)} --port={self.port} --idle-timeout=1h"
        self.servers.append(self.start(*flags.split(), f"--http-port={self.probe_port}"))

    def resolve(self, request, handler):
        reply = request.reply()
        for server in self.servers if request.q.qtype == QTYPE.A else ():
            reply.add_answer(RR(request.q.qname, rdata=A(server.address.partition(":")[0]), ttl=1))
        return reply


def calls(server):
    text = urllib.request.urlopen(f"{server.http}/metrics").read().decode()
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    return sum(
        s.value for s in samples if s.name == "gradwire_calls_total" and s.labels["op"] == "AddN"
    )


def reach_all(client, servers):
    wait_until(lambda: client.run(ops.add_n([1, 2])) == 3 and all(map(calls, servers)), 60)


@pytest.fixture
def replica_flags():
    return []


@pytest.fixture
def fleet(start, replica_flags):
    fleet = Fleet(start, replica_flags)
    fleet.dns.start_thread()
    fleet.add()
    fleet.add()
    yield fleet
    fleet.dns.stop()


@pytest.fixture
def haproxy(fleet):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "GRADWIRE_BIND": address,
        "GRADWIRE_DNS": fleet.dns_address,
        "GRADWIRE_REPLICAS": f"replica:{fleet.port}",
        "GRADWIRE_PROBE_PORT": str(fleet.probe_port),
    }
    with running("haproxy", "-f", ROOT / "deploy" / "haproxy.cfg", env=os.environ | settings):
        time.sleep(2)
        with gradwire.Client(address) as client:
            reach_all(client, fleet.servers)
        yield address


def assert_spreads_and_pins(address, fleet):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(gradwire.Client(address)) for _ in range(16)]
        reach_all(clients[0], fleet.servers)
        before = list(map(calls, fleet.servers))
        for _ in range(100):
            clients[0].run(ops.add_n([1, 2]))
        assert all(
            calls(server) - old >= 30 for server, old in zip(fleet.servers, before, strict=True)
        )

        values = normal((500_000,))
        tensors = [client.put(values) for client in clients]
        assert all(server.info().resident_tensors for server in fleet.servers)
        fleet.add()
        with gradwire.Client(address) as newcomer:
            reach_all(newcomer, fleet.servers)
        time.sleep(3)
        for client, tensor in zip(clients, tensors, strict=True):
            assert_same_bits(client.run(ops.add_n([tensor, client.put(values)])), 2 * values)


def test_haproxy_spreads_calls_and_pins_leases_even_after_a_join(haproxy, fleet):
    assert_spreads_and_pins(haproxy, fleet)


def test_a_dns_target_does_the_same_with_no_proxy(fleet):
    assert_spreads_and_pins(f"dns://{fleet.dns_address}/replica:{fleet.port}", fleet)


def test_killing_a_replica_fails_no_call_and_the_dashboard_has_data(haproxy, fleet, tmp_path):
    config = yaml.safe_load((ROOT / "deploy" / "prometheus.yml").read_text())
    # Prometheus can only ask the system's own name server.
    (job,) = config["scrape_configs"]
    assert job.pop("dns_sd_configs")[0]["type"] == "A"
    job["static_configs"] = [
        {"targets": [server.http.removeprefix("http://") for server in fleet.servers]}
    ]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    subprocess.run(["promtool", "check", "config", ROOT / "deploy" / "prometheus.yml"], check=True)
    web = f"127.0.0.1:{free_port()}"

    def query(expression):
        with contextlib.suppress(OSError):
            url = f"http://{web}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            return json.load(urllib.request.urlopen(url))["data"]["result"]
        return []

    flags = f"--address={haproxy} --op=AddN,LRNGrad --size=512k --duration=30 --processes=1"
    with (
        running(
            "prometheus",
            f"--web.listen-address={web}",
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data",
        ),
        running(*GRADWIRE, "load", *flags.split(), env=environment()) as load,
    ):
        wait_until(lambda: len(query("up == 1")) == 2, 30)
        dashboard = json.loads((ROOT / "deploy" / "grafana" / "dashboard.json").read_text())
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            wait_until(lambda target=target: query(target["expr"]))
        assert load.poll() is None
        fleet.servers[0].kill()
        survivor = calls(fleet.servers[1])
        assert load.wait() == 0
    assert calls(fleet.servers[1]) > survivor + 20


def test_haproxy_ends_the_calls_of_a_replica_that_hangs_but_not_of_one_that_drains(haproxy, fleet):
    with grpc.insecure_channel(haproxy) as channel:
        stub, streams = GradientServiceStub(channel), {}
        while len(streams) < 2:
            before = [server.info().active_calls for server in fleet.servers]
            stream = OpenStream(stub, lrn_of(shaped([1] * 4, streamed=True)))
            stream.receive()
            after = [server.info().active_calls for server in fleet.servers]
            streams[int(before[0] == after[0])] = stream
        hung, draining = fleet.servers
        hung.process.send_signal(signal.SIGSTOP)
        draining.process.terminate()
        try:
            assert streams[0].call.code().name in ("UNAVAILABLE", "CANCELLED", "INTERNAL")
        finally:
            hung.process.send_signal(signal.SIGCONT)
        streams[1].send(chunk=bytes(4))
        streams[1].close()
        assert b"".join(reply.chunk for reply in streams[1].call) == bytes(4)


def test_a_dns_client_finds_a_replica_that_joins_later(fleet):
    with gradwire.Client(f"dns://{fleet.dns_address}/replica:{fleet.port}") as client:
        reach_all(client, fleet.servers)
        fleet.add()
        reach_all(client, fleet.servers)


class TestAModelOnStatelessReplicas:
    @pytest.fixture
    def replica_flags(self, tmp_path):
        path = onnx_files.saved(tmp_path, onnx_files.mlp())
        return ["--stateless", f"--model=m={path}", "--loss=cross-entropy"]

    def test_behind_haproxy_while_one_dies(self, fleet, haproxy):
        x, labels = onnx_files.normal(0, 5, 4), np.int64([0, 1, 2, 1, 0])
        expected = onnx_files.mlp_by_formula(onnx_files.mlp_weights(), x, labels=labels)

        def served(server):
            return sum(n for k, n in server.metrics().items() if 'function="m/gradients"' in k)

        with gradwire.Client(haproxy) as client:
            for number in range(200):
                if number == 100:
                    assert all(map(served, fleet.servers))
                    fleet.servers[0].kill()
                for name, came in client.call("m/gradients", x=x, labels=labels).items():
                    np.testing.assert_allclose(came, expected[name], 0, 1e-5)
