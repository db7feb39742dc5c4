"""Prometheus metrics. Every label's value is a name from the protos, a status, a group, a
keyed table or a published function, so a limit bounds the number of each.
"""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import gradwire
from gradwire_server.monitoring.call_record import UNKNOWN_OP, USE_STREAM, CallRecord
from gradwire_server.runtime.engine import Engine
from gradwire_server.state.groups import Group
from gradwire_server.storage.checkpoints import Checkpoints

_BUCKETS = [round(scale * 10.0**power, 6) for power in range(-4, 2) for scale in (1, 2.5, 5)]
_STATUSES = (
    "OK",
    "ABORTED",
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
    USE_STREAM,
)


class Metrics:
    def __init__(self, *, shows_names: bool) -> None:
        self.registry = registry = CollectorRegistry()
        # For the series that name groups and functions. Nothing reads a registry of their own.
        self._named = registry if shows_names else CollectorRegistry()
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
            buckets=_BUCKETS,
            registry=registry,
        )
        self._group_calls = Counter(
            "gradwire_group_calls", "Finished calls of each group.", ["group"], registry=self._named
        )
        self._function_seconds = Histogram(
            "gradwire_function_seconds",
            "Time that a successful call of a published function took.",
            ["group", "function"],
            buckets=_BUCKETS,
            registry=self._named,
        )

    def watch(self, engine: Engine, checkpoints: Checkpoints | None, rpcs: list[str]) -> None:
        self._functions = engine.functions
        self._named.register(_Holdings(engine))
        if checkpoints is not None:
            self.registry.register(_Saved(checkpoints))
        # Prometheus sees no increase in a counter's first value, so each starts at zero.
        for op in (*rpcs, "program"):
            for status in _STATUSES:
                self._calls.labels(op, status)
        self._calls.labels(UNKNOWN_OP, "UNAUTHENTICATED")
        for direction in ("received", "sent"):
            self._bytes.labels(direction)
        budget, scheduler = engine.budget, engine.scheduler
        for name, meaning, read in (
            (
                "active_calls",
                "Calls admitted and not yet computed.",
                lambda: scheduler.active_calls,
            ),
            (
                "queue_depth",
                "Calls waiting to upload or for a worker.",
                lambda: scheduler.waiting_calls,
            ),
            ("workers", "Worker threads.", lambda: engine.pool.workers),
            ("memory_limit_bytes", "The memory budget.", lambda: budget.limit),
            ("memory_in_use_bytes", "The part of the budget in use.", lambda: budget.in_use),
            (
                "resident_bytes",
                "The part that resident tensors hold.",
                lambda: engine.residents.bytes,
            ),
            ("resident_tensors", "Resident tensors.", lambda: engine.residents.count),
        ):
            Gauge(f"gradwire_{name}", meaning, registry=self.registry).set_function(read)

    def record(self, call: CallRecord) -> None:
        self._calls.labels(call.op, call.status).inc()
        job, group = call.job, call.group
        self._bytes.labels("received").inc(call.bytes_received)
        self._bytes.labels("sent").inc(call.bytes_sent)
        if call.op != UNKNOWN_OP:
            self._group_calls.labels(group).inc()
        if call.function is not None:
            seconds = self._function_seconds.labels(group, call.function)
            if call.function not in self._functions.of(group):
                self._function_seconds.remove(group, call.function)
            elif call.status == "OK":
                seconds.observe(time.monotonic() - call.started)
        if job is not None and call.status == "OK":
            self._seconds.labels(call.op, "queue").observe(job.queue_seconds)
            self._seconds.labels(call.op, "kernel").observe(job.kernel_seconds)
            if call.is_stream:
                self._seconds.labels(call.op, "transfer").observe(call.transfer_seconds)


class _Holdings(Collector):
    """Who fills the server. It runs on the probes' threads."""

    def __init__(self, engine: Engine) -> None:
        self._groups = engine.groups
        self._functions = engine.functions

    def collect(self) -> Iterator[Metric]:
        groups, functions = self._groups.by_name.copy(), self._functions.by_group.copy()
        for name, meaning, read in (
            ("variables", "Variables, with optimizers' state.", _count_variables),
            ("variable_bytes", "The memory that they hold.", _variable_bytes),
            ("functions", "Published functions.", lambda x: len(functions.get(x.name, ()))),
            (
                "group_bytes",
                "Memory of variables, functions and resident tensors.",
                lambda x: x.bytes,
            ),
        ):
            family = GaugeMetricFamily(f"gradwire_{name}", meaning, labels=["group"])
            for group in groups.values():
                family.add_metric([group.name], read(group))
            yield family
        for kind, name, meaning, field in (
            (GaugeMetricFamily, "rows", "Rows that a keyed table holds here.", "count"),
            (CounterMetricFamily, "insertions", "Keys that it has stored.", "insertions"),
            (CounterMetricFamily, "evictions", "Rows that it has dropped.", "evictions"),
        ):
            by_table = kind(f"gradwire_table_{name}", meaning, labels=["group", "table"])
            for group in groups.values():
                for table in group.tables.copy().values():
                    by_table.add_metric([group.name, table.name], getattr(table, field))
            yield by_table


def _count_variables(group: Group) -> int:
    return len(group.variables) + len(group.tables)


def _variable_bytes(group: Group) -> int:
    return group.variable_bytes + sum([table.nbytes for table in group.tables.copy().values()])


class _Saved(Collector):
    """How much a crash would lose."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "gradwire_checkpoint_age_seconds",
            "Time since the newest checkpoint last held every update.",
            self._checkpoints.age,
        )
        yield CounterMetricFamily(
            "gradwire_checkpoint_failures", "Failed checkpoints.", self._checkpoints.failures
        )
