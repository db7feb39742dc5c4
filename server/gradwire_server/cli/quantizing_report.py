"""What `gradwire quantize` prints."""

import heapq
import math
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from gradwire._onnx.model import Model
from gradwire._onnx.quantizing.calibrating import Calibrated
from gradwire._onnx.tuning.loop import described
from gradwire._onnx.tuning.outputs import data_files_of
from gradwire_server.scheduling.limits import format_size

_MOST_LAYERS = 5


def opening(model: Model) -> str:
    plan = model._plan
    count, grids = len(plan.layers), len(plan.activations)
    line = f"quantizing {count} layer{'s' * (count > 1)} and {grids} activation{'s' * (grids != 1)}"
    return "\n".join([line, *plan.notes])


def sizes(model: Model, file: Path, out: Path) -> str:
    plan = model._plan
    pairs = [(model.weights[name], 4 if x.bits <= 4 else 8) for name, x in plan.weights.items()]
    floats, integers = sum(x.nbytes for x, _ in pairs), sum(x.size * n // 8 for x, n in pairs)
    before, after = (sum(map(os.path.getsize, {x, *data_files_of(x)})) for x in (file, out))
    return (
        f"size: {format_size(before)} to {format_size(after)}; "
        f"the quantized weights {format_size(floats)} to {format_size(integers)}"
    )


def figures(by_stage: Mapping[str, dict[str, float]], rows: int, loss: str | None) -> str:
    lines = [f"on {rows} held-out row{'s' * (rows > 1)}:"]
    for stage, found in by_stage.items():
        words = described(found) if loss else f"error {found['loss']:#.3g}"
        lines.append(f"  {stage:<12}{words}")
    return "\n".join(lines)


def remedies(found: Calibrated) -> Iterator[str]:
    losses, total = found.losses, sum(found.losses.values())
    if not 0 < total < math.inf:
        return
    yield "the layers that lose most, with their estimated share of the calibrated error:"
    for name in heapq.nlargest(_MOST_LAYERS, filter(losses.get, losses), losses.__getitem__):
        # A pattern's ? matches what a terminal should not be sent.
        pattern = "".join(x if x.isprintable() else "?" for x in name)
        yield f"  {losses[name] / total:4.0%}  --skip {shlex.quote(pattern)}"
    share = min(1, found.of_activations / total)
    if share > 0.5 and any(x.highest < 256 for x in found.model._plan.activations.values()):
        yield f"activations make about {share:.0%} of it, which --activation-bits 16 would spare"
