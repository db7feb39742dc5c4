"""How far a file's outputs are from the float model's, in ONNX Runtime with its default options."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.quantizing.models import Subject, kept, made

BATCH_SIZE = 16


def batches(data: Path) -> Iterator[dict[str, np.ndarray]]:
    inputs = {name: x for name, x in np.load(data).items() if name != "labels"}
    for start in range(0, len(next(iter(inputs.values()))), BATCH_SIZE):
        yield {name: x[start : start + BATCH_SIZE] for name, x in inputs.items()}


def first_output(file: Path, data: Path) -> np.ndarray:
    session = onnxruntime.InferenceSession(file)
    return np.concatenate([session.run(None, batch)[0] for batch in batches(data)])


def held_out(subject: Subject, file: Path) -> dict[str, float]:
    """The `error`, and for a classifier the top-1 `agreement`. They are kept beside the file."""
    return kept(file.with_suffix(".json"), lambda: _run(subject, file))


def _run(subject: Subject, file: Path) -> dict[str, float]:
    outputs = subject.folder / "held-outputs.npy"
    made(outputs, lambda path: np.save(path, first_output(subject.model, subject.held)))
    wanted, found = np.load(outputs).astype(np.float64), first_output(file, subject.held)
    if (mask := np.load(subject.held).get("attention_mask")) is not None:
        wanted, found = wanted[mask > 0], found[mask > 0]
    figures = {"error": float(np.square(found - wanted).sum() / np.square(wanted).sum())}
    if subject.name == "resnet18":
        figures["agreement"] = float(np.mean(found.argmax(1) == wanted.argmax(1)))
    return figures
