"""What `client.profile()` records."""

import json
import os
import textwrap
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from gradwire._graph.nodes import Step
from gradwire.v1 import service_pb2

_WIRE = "(wire)"
_TITLES = f"{'count':>7}  {'ms':>10}  {'share':>6}"
# The table of places shows the slowest, and cuts a long list of ops short.
_MOST_PLACES, _WIDEST_OPS = 20, 60


class _Span(NamedTuple):
    name: str
    seconds: float
    # The ops of the steps whose work it did, and the distinct places where those were built.
    ops: tuple[str, ...] = ()
    places: tuple[str, ...] = ()


class _Call(NamedTuple):
    started: float
    thread: int
    spans: list[_Span]


class Profile:
    """Prints as tables, by op and by place. The wire's share includes all that the client does."""

    def __init__(self, open_profiles: list["Profile"], thread: int | None = None) -> None:
        """With a `thread`, it leaves out the calls of all others."""
        self._open_profiles, self._thread = open_profiles, thread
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
        spans = [span for call in self._calls for span in call.spans]
        total = sum(span.seconds for span in spans)
        by_op = _added_up([(span.name, span.seconds) for span in spans], total)
        width = max(map(len, ["op", *by_op]))
        lines = [f"{name:{width}}  {x}" for name, x in [("op", _TITLES), *by_op.items()]]
        if placed := [(_described(span), span.seconds) for span in spans if span.places]:
            rows = [f"{x}  {place}" for place, x in _added_up(placed, total).items()]
            lines += ["", f"{_TITLES}  op and place", *rows[:_MOST_PLACES]]
            lines += [f"and {len(rows) - _MOST_PLACES} more"] * (len(rows) > _MOST_PLACES)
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
        if self._thread not in (None, threading.get_native_id()):
            return
        spans = [_Span("(queue)", server.queue_seconds)]
        if server.compile_seconds:
            spans.append(_Span("(compiling)", server.compile_seconds))
        ops, places = server.step_ops, _places_of(steps, server)
        for entry in server.entries:
            own = dict.fromkeys(places[x] for x in entry.steps if x in places)
            spans.append(
                _Span(entry.op, entry.seconds, tuple(ops[x] for x in entry.steps), (*own,))
            )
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
        for name, seconds, ops, places in call.spans:
            details = {"built": "; ".join(places)} if places else {}
            details |= {"ops": " ".join(ops)} if len(ops) > 1 else {}
            yield event(name, start, seconds, args=details)
            start += seconds


def _places_of(steps: Sequence[Step], server: service_pb2.Profile) -> dict[int, str]:
    """By step. A call by name has no steps of its own, so the server's labels stand in."""
    places = {number: str(step.origin) for number, step in enumerate(steps) if step.origin}
    for label in server.labels:
        places |= dict.fromkeys(label.steps, label.text)
        places |= dict.fromkeys(label.gradient_steps, f"the gradient of {label.text}")
    return places


def _described(span: _Span) -> str:
    ops = textwrap.shorten(" ".join(span.ops), _WIDEST_OPS, placeholder=" ...")
    name, others = span.name + f"[{ops}]" * (len(span.ops) > 1), len(span.places) - 1
    return f"{name}: {span.places[0]}" + f", and {others} more" * bool(others)


def _added_up(timed: Sequence[tuple[str, float]], total: float) -> dict[str, str]:
    """The figures of each distinct row, the slowest first."""
    seconds: dict[str, float] = defaultdict(float)
    for row, spent in timed:
        seconds[row] += spent
    counts = Counter(row for row, _ in timed)
    return {
        row: f"{counts[row]:7}  {1e3 * spent:10.3f}  {spent / total:6.1%}"
        for row, spent in sorted(seconds.items(), key=lambda entry: -entry[1])
    }
