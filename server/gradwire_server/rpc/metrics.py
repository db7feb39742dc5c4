"""Prometheus metrics. Every label's value is a name from the protos or a status."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gradwire_server.engine.engine import Engine
from gradwire_server.rpc.call_record import CallRecord

_BUCKETS = [scale * 10.0**power for power in range(-4, 2) for scale in (1, 2.5, 5)]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._calls = Counter(
            "gradwire_calls", "Finished calls.", ["op", "status"], registry=registry
        )
        self._bytes = Counter(
            "gradwire_bytes", "Bytes of messages.", ["direction"], registry=registry
        )
        self._seconds = Histogram(
            "gradwire_phase_seconds",
            "Time that a successful call spent in the queue, in kernels and in transfer.",
            ["op", "phase"],
            buckets=[round(bound, 6) for bound in _BUCKETS],
            registry=registry,
        )

    def watch(self, engine: Engine) -> None:
        budget = engine.budget
        for name, meaning, read in (
            ("active_calls", "Calls admitted and not yet computed.", lambda: engine.active_calls),
            (
                "queue_depth",
                "Calls waiting to upload or for a worker.",
                lambda: engine.waiting_calls,
            ),
            ("workers", "Worker threads.", lambda: engine.pool.workers),
            ("memory_limit_bytes", "The memory budget.", lambda: budget.limit),
            ("memory_in_use_bytes", "The part of the budget in use.", lambda: budget.in_use),
            ("resident_bytes", "The part that resident tensors hold.", lambda: budget.resident),
            ("resident_tensors", "Resident tensors.", lambda: engine.store.count),
        ):
            Gauge(f"gradwire_{name}", meaning, registry=self.registry).set_function(read)

    def count_refusal(self, op: str, status: str) -> None:
        self._calls.labels(op, status).inc()

    def record(self, call: CallRecord, context: Any) -> None:
        if call.status == "CANCELLED" and context.time_remaining() == 0:
            call.status = "DEADLINE_EXCEEDED"
        self._calls.labels(call.op, call.status).inc()
        job, peer = call.job, call.peer
        self._bytes.labels("received").inc(peer.bytes_received if peer else call.bytes_received)
        self._bytes.labels("sent").inc(peer.bytes_sent if peer else call.bytes_sent)
        if job is not None and call.status == "OK":
            self._seconds.labels(call.op, "queue").observe(job.queue_seconds)
            self._seconds.labels(call.op, "kernel").observe(job.kernel_seconds)
            if peer is not None:
                self._seconds.labels(call.op, "transfer").observe(peer.transfer_seconds)
