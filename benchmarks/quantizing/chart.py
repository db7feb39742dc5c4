"""Draws error against the weights' bits, in a panel for each model."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

# By model, contender and bits: each seed's error.
Errors = Mapping[str, Mapping[str, Mapping[int, list[float]]]]

_LINES = {
    "quantize_static": {"label": "quantize_static, at its best", "color": "#e8893a", "marker": "s"},
    "calibrated": {"label": "gradwire, calibrated", "color": "#8cc4e8", "marker": "^"},
    "trained": {"label": "gradwire, trained", "color": "#1f4e8c", "marker": "o"},
}


def draw(errors: Errors, path: Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(errors), squeeze=False)[0]
    for axes, (title, lines) in zip(panels, errors.items(), strict=True):
        for name, by_bits in lines.items():
            axes.plot([*by_bits], [*map(statistics.median, by_bits.values())], **_LINES[name])
        axes.set(title=title, xlabel="bits of a weight", xticks=[4, 8], xlim=(3.4, 8.6))
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        axes.grid(axis="y", color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("squared error, as a share of the signal")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("Error on held-out rows in ONNX Runtime, lower is better")
    figure.savefig(path, dpi=110)
