"""Draws the whole-call figures."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.workloads import LARGE

_BARS = {
    "TensorFlow remote": ("TensorFlow remote", "#b9b2a8"),
    "TensorFlow": ("TensorFlow in process", "#e8893a"),
    "TCP": ("gradwire over TCP", "#1f4e8c"),
    "shared memory": ("gradwire, shared memory", "#3f88c5"),
    "resident": ("gradwire, resident tensors", "#8cc4e8"),
}


def draw(rows: dict[str, dict[str, Any]], machine: str, path: Path) -> None:
    names = [name for name in LARGE if name in rows]
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, name in zip(figure.subplots(2, 3).flat, names, strict=False):
        ways = [way for way in _BARS if way in rows[name]]
        times = [rows[name][way].median for way in ways]
        labels, colors = zip(*(_BARS[way] for way in ways), strict=True)
        bars = axes.barh(ways, times, color=colors)
        axes.bar_label(
            bars, [f"{time:.0f}" if time >= 10 else f"{time:.1f}" for time in times], padding=3
        )
        axes.set(title=name, xticks=[], yticks=[], xlim=(0, 1.15 * max(times)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(
        bars, labels, loc="outside lower center", ncols=len(labels), frameon=False, fontsize=9
    )
    figure.suptitle(f"Median milliseconds a call, shorter is better ({machine})")
    figure.savefig(path, dpi=110)
