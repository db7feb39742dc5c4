"""A run's figures, and their picture. Drawing it needs the extra `plot`."""

import importlib.util
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gradwire._shared.atomic_files import replacing
from gradwire._shared.errors import InvalidArgumentError

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# The smooth curve is a mean over this share of the steps.
_WINDOW = 1 / 25


@dataclass
class Curves:
    # Of each optimizer step, from before its update.
    losses: list[float] = field(default_factory=list)
    # The figures by name, after each of these numbers of steps.
    validation: dict[int, dict[str, float]] = field(default_factory=dict)


def require_drawable(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidArgumentError(f"--plot is {path}, expected a file in {', '.join(_FORMATS)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise InvalidArgumentError("--plot needs matplotlib: pip install 'gradwire[plot]'")


def draw(curves: Curves, title: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    names = list(dict.fromkeys(["loss", *(k for x in curves.validation.values() for k in x)]))
    figure = Figure((1.5 + 5 * len(names), 4), dpi=120, layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = dict(zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True))

    losses, steps = np.array(curves.losses), np.arange(len(curves.losses), dtype=float)
    if (window := round(len(losses) * _WINDOW)) > 1:
        panels["loss"].plot(steps, losses, color="C0", alpha=0.25, linewidth=0.8)
        sums = np.cumsum([0, *losses])
        losses = (sums[window:] - sums[:-window]) / window
        steps = steps[: len(losses)] + (window - 1) / 2
    label = f"training, mean of {window} steps" if window > 1 else "training"
    panels["loss"].plot(steps, losses, ".-" if len(losses) < 20 else "-", color="C0", label=label)

    for name, panel in panels.items():
        if points := {step: x[name] for step, x in curves.validation.items() if name in x}:
            panel.plot(list(points), list(points.values()), "o--", color="C1", label="validation")
        if name == "accuracy":
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        panel.set(xlabel="optimizer steps", ylabel=name)
        panel.grid(alpha=0.3)
        panel.legend()
    with replacing(Path(os.path.realpath(path))) as (file,):
        figure.savefig(file, format=path.suffix.lower()[1:])
