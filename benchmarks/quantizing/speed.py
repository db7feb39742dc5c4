"""The time of a batch in ONNX Runtime, for the float file and the 8-bit ones."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnxruntime

from benchmarks.quantizing import command, errors, peer
from benchmarks.quantizing.models import Subject, kept
from benchmarks.timing import race, timed

_ROUNDS, _CALLS = 3, 3


def files(subject: Subject) -> dict[str, Path]:
    theirs = {f"quantize_static, {scope}": x for scope, x in peer.for_speed(subject).items()}
    # Training changes a file's numbers and not its graph.
    ours = command.quantized(subject, 8, "calibrated")
    return {"float": subject.model, **theirs, "gradwire": ours}


def milliseconds(subject: Subject, run: int) -> dict[str, float]:
    path = subject.folder / "speed" / f"{run}.json"
    return kept(path, partial(_race, files(subject), subject.held))


def _race(files: Mapping[str, Path], data: Path) -> dict[str, float]:
    batch = next(errors.batches(data))
    sessions = {name: onnxruntime.InferenceSession(file) for name, file in files.items()}
    contenders = {name: timed(partial(x.run, None, batch)) for name, x in sessions.items()}
    for warm_up in contenders.values():
        warm_up(1)
    return race(contenders, _ROUNDS, _CALLS)
