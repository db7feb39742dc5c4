"""A load test's outcomes as data and as text."""

from typing import Any

from gradwire_server.loadtest.runner import Outcome

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}


def summary(outcome: Outcome) -> dict[str, Any]:
    load, tally = outcome.load, outcome.tally
    return {
        "rate": load.rate,
        "concurrency": None if load.rate else load.concurrency,
        "calls": tally.latencies.count + tally.errors.total(),
        "throughput": outcome.throughput,
        "latency_ms": {name: tally.latencies.milliseconds_at(p) for name, p in PERCENTILES.items()},
        "errors": dict(tally.errors),
        "first_errors": tally.first_errors,
        "per_second": [tally.per_second[second] for second in range(int(load.duration))],
        "generator_limited": outcome.generator_limited,
    }


def as_text(report: dict[str, Any]) -> str:
    lines = [
        f"{'load':>12}{'calls/s':>10}"
        + "".join(f"{f'{name} ms':>10}" for name in PERCENTILES)
        + "  errors"
    ]
    notes: dict[str, str] = {}
    for run in report["runs"]:
        load = f"{run['rate']:.4g}/s" if run["rate"] else f"{run['concurrency']} at once"
        latencies = "".join(
            f"{'-' if ms is None else f'{ms:.1f}':>10}" for ms in run["latency_ms"].values()
        )
        errors = ", ".join(f"{count} {status}" for status, count in run["errors"].items()) or "none"
        mark = " *" if run["generator_limited"] else ""
        lines.append(f"{load:>12}{run['throughput']:10.1f}{latencies}  {errors}{mark}")
        notes |= {status: f"{status}: {message}" for status, message in run["first_errors"].items()}
        if mark:
            notes["*"] = (
                "* The load generator was the limit: raise --processes, or give it more cores."
            )
    if report.get("best_rate"):
        notes["best"] = f"The highest rate that met the target: {report['best_rate']:.4g} calls/s."
    return "\n".join([*lines, *notes.values()])
