"""The classifier that examples/fine_tune_minilm.py trains, and its accuracy in ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.quantizing import errors
from benchmarks.quantizing.models import Subject, kept, made
from harness.servers import ROOT

_ROWS, _QUICK_ROWS = (512, 4096), (64, 128)


def subject(cache: Path, quick: bool) -> Subject:
    """It is quantized on the first rows that it trained on, without their labels."""
    example = cache / "classifier" / "example"
    if not (example / "tuned.onnx").exists():
        command = [sys.executable, ROOT / "examples" / "fine_tune_minilm.py", example]
        subprocess.run(command, stdout=sys.stderr, check=True)
    found = Subject("classifier", example.parent / ("quick" if quick else ""), quick)
    samples, held = _QUICK_ROWS if quick else _ROWS
    train = {k: x[:samples] for k, x in np.load(example / "train.npz").items() if k != "labels"}
    test = {k: x[:held] for k, x in np.load(example / "test.npz").items()}
    made(found.model, lambda path: path.hardlink_to(example / "tuned.onnx"))
    made(found.train, lambda path: np.savez(path, **train))
    made(found.held, lambda path: np.savez(path, **test))
    return found


def percent_right(subject: Subject, file: Path) -> float:
    def measure() -> dict[str, float]:
        hits = errors.first_output(file, subject.held).argmax(1) == np.load(subject.held)["labels"]
        return {"accuracy": float(hits.mean())}

    return 100 * kept(file.with_suffix(".json"), measure)["accuracy"]
