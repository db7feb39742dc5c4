"""Prometheus metrics. Every label's value is a name from the protos or a status."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

import gradwire
from gradwire_server.engine.engine import Engine
from gradwire_server.rpc.call_record import UNKNOWN_OP, USE_STREAM, CallRecord

_BUCKETS = [scale * 10.0**power for power in range(-4, 2) for scale in (1, 2.5, 5)]
_STATUSES = (
    "OK",
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
    USE_STREAM,
)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        build = Gauge("gradwire_build_info", "Always 1.", ["version"], registry=registry)
        build.labels(gradwire.__version__).set(1)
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

    def watch(self, engine: Engine, rpcs: list[str]) -> None:
        # Prometheus sees no increase in a counter's first value, so each starts at zero.
        for op in (*rpcs, "program"):
            for status in _STATUSES:
                self._calls.labels(op, status)
        self._calls.labels(UNKNOWN_OP, "UNAUTHENTICATED")
        for direction in ("received", "sent"):
            self._bytes.labels(direction)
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
            ("resident_tensors", "Resident tensors.", lambda: engine.residents.count),
        ):
            Gauge(f"gradwire_{name}", meaning, registry=self.registry).set_function(read)

    def record(self, call: CallRecord) -> None:
        self._calls.labels(call.op, call.status).inc()
        job, peer = call.job, call.peer
        self._bytes.labels("received").inc(peer.bytes_received)
        self._bytes.labels("sent").inc(peer.bytes_sent)
        if job is not None and call.status == "OK":
            self._seconds.labels(call.op, "queue").observe(job.queue_seconds)
            self._seconds.labels(call.op, "kernel").observe(job.kernel_seconds)
            if peer.is_stream:
                self._seconds.labels(call.op, "transfer").observe(peer.transfer_seconds)
