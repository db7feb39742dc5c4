"""What `client.profile()` records."""

import json
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from gradwire._graph.nodes import Step
from gradwire._graph.origins import Origin
from gradwire.v1 import service_pb2

_WIRE = "(wire)"


class _Span(NamedTuple):
    name: str
    seconds: float
    origin: Origin | None = None


class _Call(NamedTuple):
    started: float
    thread: int
    spans: list[_Span]


class Profile:
    """Prints as a table. The wire's share includes all that the client does."""

    def __init__(self, open_profiles: list["Profile"]) -> None:
        self._open_profiles = open_profiles
        self._calls: list[_Call] = []
        self._peak_bytes = 0

    def __enter__(self) -> Self:
        self._open_profiles.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open_profiles.remove(self)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __str__(self) -> str:
        seconds: dict[str, float] = {}
        counts: Counter[str] = Counter()
        for span in (span for call in self._calls for span in call.spans):
            seconds[span.name] = seconds.get(span.name, 0.0) + span.seconds
            counts[span.name] += 1
        total, width = sum(seconds.values()), max(map(len, ["op", *seconds]))
        lines = [f"{'op':{width}}  {'count':>7}  {'ms':>10}  {'share':>6}"]
        lines += [
            f"{name:{width}}  {counts[name]:7}  {1e3 * spent:10.3f}  {spent / total:6.1%}"
            for name, spent in sorted(seconds.items(), key=lambda entry: -entry[1])
        ]
        calls = f"{len(self._calls)} call{'s' * (len(self._calls) != 1)}"
        peak = f"{self._peak_bytes / 2**20:.2f} MiB"
        return "\n".join([*lines, f"{calls} in {1e3 * total:.3f} ms; peak memory {peak}"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the Chrome trace format, which Perfetto opens."""
        events = [event for call in self._calls for event in self._events(call)]
        trace = {"traceEvents": events, "otherData": {"peak_bytes": self._peak_bytes}}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")

    def _record(
        self, steps: Sequence[Step], server: service_pb2.Profile, started: float, ended: float
    ) -> None:
        spans = [_Span("(queue)", server.queue_seconds)]
        if server.compile_seconds:
            spans.append(_Span("(compiling)", server.compile_seconds))
        if server.step_seconds and not steps:
            spans.append(_Span("(published)", sum(server.step_seconds)))
        timed = zip(steps, server.step_seconds, strict=False)
        spans += [_Span(step.op.name, seconds, step.origin) for step, seconds in timed]
        wire = max(0.0, ended - started - sum(span.seconds for span in spans))
        self._calls.append(_Call(started, threading.get_native_id(), [_Span(_WIRE, wire), *spans]))
        self._peak_bytes = max(self._peak_bytes, server.peak_bytes)

    def _events(self, call: _Call) -> Iterator[dict[str, Any]]:
        """Only durations are measured, so a call's spans are drawn end to end."""

        def event(name: str, start: float, seconds: float, **more: Any) -> dict[str, Any]:
            times = {"ts": 1e6 * start, "dur": 1e6 * seconds}
            return {
                "name": name,
                "ph": "X",
                **times,
                "pid": os.getpid(),
                "tid": call.thread,
                **more,
            }

        start = call.started
        yield event("call", start, sum(span.seconds for span in call.spans))
        for name, seconds, origin in call.spans:
            yield event(name, start, seconds, args={"built": str(origin)} if origin else {})
            start += seconds
