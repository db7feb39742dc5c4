"""A load test's report as one HTML file, with its plots inline and no script."""

import html
import math
from typing import Any

from gradwire_server.loadtest.report import as_text

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _PAD = 460, 280, 60, 44, 16
_COLORS = ("#1f4e8c", "#e8893a")
_STYLE = (
    "body{font:15px system-ui,sans-serif;max-width:980px;margin:2em auto;color:#222}"
    "pre{background:#f4f4f2;padding:1em;overflow:auto}svg{margin:8px;font-size:12px}"
)
_Series = dict[str, list[tuple[float, float | None]]]


def render(report: dict[str, Any]) -> str:
    runs = report["runs"]
    if len(runs) > 1:
        latency = {p: [(run["rate"], run["latency_ms"][p]) for run in runs] for p in ("p50", "p99")}
        goodput = {"": [(run["rate"], run["throughput"]) for run in runs]}
        plots = _plot("offered calls/s", "latency, ms", latency) + _plot(
            "offered calls/s", "right answers/s", goodput
        )
    else:
        names, values = zip(*runs[0]["latency_ms"].items(), strict=True)
        plots = _plot("percentile", "latency, ms", {"": list(enumerate(values))}, names)
        plots += _plot("second", "right answers/s", {"": list(enumerate(runs[0]["per_second"], 1))})
    subject = f"{', '.join(report['mix'])} on {report['size']:,} bytes, against {report['address']}"
    return (
        f'<!doctype html><meta charset="utf-8"><title>gradwire load</title><style>{_STYLE}</style>'
        f"<h1>gradwire load</h1><p>{html.escape(subject)}, for {report['duration']:g} s a run.</p>"
        f"<pre>{html.escape(as_text(report))}</pre>{plots}\n"
    )


def _axis_end(largest: float) -> float:
    """The first number from `largest` up whose quarters are round."""
    unit = 10.0 ** math.floor(math.log10(largest / 4))
    return next(end for step in (1, 1.5, 2, 3, 5, 10) if (end := 4 * step * unit) >= largest)


def _plot(x_label: str, y_label: str, series: _Series, x_names: tuple[str, ...] = ()) -> str:
    known = {name: [(x, y) for x, y in line if y is not None] for name, line in series.items()}
    x_end, y_end = (
        _axis_end(max((p[axis] for line in known.values() for p in line), default=0) or 1)
        for axis in (0, 1)
    )

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (_WIDTH - _LEFT - _PAD) * x / x_end, (_HEIGHT - _BOTTOM - _PAD) * y / y_end
        return round(_LEFT + across, 1), round(_HEIGHT - _BOTTOM - up, 1)

    def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{words}</text>'

    parts = [
        text((_WIDTH + _LEFT) / 2, _HEIGHT - 6, x_label),
        text(-(_HEIGHT - _BOTTOM) / 2, 12, y_label, more='transform="rotate(-90)"'),
    ]
    for tick in range(5):
        x, y = place(x_end * tick / 4, y_end * tick / 4)
        parts.append(f'<path d="M{_LEFT} {y}H{_WIDTH - _PAD}" stroke="#ddd"/>')
        parts.append(text(_LEFT - 6, y + 4, f"{y_end * tick / 4:g}", "end"))
        parts.append(
            text(x, _HEIGHT - _BOTTOM + 18, x_names[tick] if x_names else f"{x_end * tick / 4:g}")
        )
    for number, (name, line) in enumerate(known.items()):
        color, points = _COLORS[number], [place(*point) for point in line]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{color}"/>' for x, y in points]
        parts.append(text(_LEFT + 8, 2 * _PAD + 16 * number, name, "start", f'fill="{color}"'))
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img">{"".join(parts)}</svg>'
